"""Reports pytest's results in the Test Anything Protocol, so that `make check` counts each test."""

import os

import pytest

pytest.register_assert_rewrite("program", "server")

reports = []


def write_tap(line):
    if "MOE_TEST_TAP_FD" in os.environ:
        os.write(int(os.environ["MOE_TEST_TAP_FD"]), f"{line}\n".encode())


def pytest_runtest_logreport(report):
    if report.when == "call" or not report.passed:
        reports.append(report)
        name = report.nodeid.split("::")[-1].replace("#", "")
        reason = f" # SKIP {report.longrepr[2]}" if report.skipped else ""
        write_tap(f"{'not ok' if report.failed else 'ok'} {len(reports)} - {name}{reason}")


def pytest_sessionfinish():
    if reports:
        write_tap(f"1..{len(reports)}")
