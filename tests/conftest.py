"""Reports pytest's results in the Test Anything Protocol, so that `make check` counts each test."""

import os
import sys

reported = 0


def report_tap(report):
    global reported  # noqa: PLW0603
    if not os.environ.get("MOE_TEST_TAP"):
        return
    reported += 1
    name = report.nodeid.split("::")[-1].replace("#", "")
    lines = [f"{'not ok' if report.failed else 'ok'} {reported} - {name}"]
    if report.skipped:
        lines[0] += f" # SKIP {report.longrepr[2]}"
    elif report.failed:
        lines += [f"# {line}" for line in str(report.longrepr).splitlines()]
    print(*lines, sep="\n", file=sys.__stdout__, flush=True)


def pytest_runtest_logreport(report):
    if report.when == "call" or not report.passed:
        report_tap(report)


def pytest_sessionfinish():
    if reported:
        print(f"1..{reported}", file=sys.__stdout__, flush=True)
