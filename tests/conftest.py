"""Reports pytest's results in the Test Anything Protocol, so that `make check` counts each test."""

import os

import pytest

pytest.register_assert_rewrite("program", "server")

# Taken out of the environment, so that pytest-xdist's workers do not report their cases as well.
TAP_FD = os.environ.pop("MOE_TEST_TAP_FD", None)

reports = []


def write_tap(line):
    if TAP_FD:
        os.write(int(TAP_FD), f"{line}\n".encode())


def write_result(report):
    reports.append(report)
    name = report.nodeid.split("::")[-1].replace("#", "")
    reason = f" # SKIP {report.longrepr[2].removeprefix('Skipped: ')}" if report.skipped else ""
    write_tap(f"{'not ok' if report.failed else 'ok'} {len(reports)} - {name}{reason}")


def pytest_collectreport(report):
    if not report.passed:
        write_result(report)


def pytest_runtest_logreport(report):
    if report.when == "call" or not report.passed:
        write_result(report)


def pytest_sessionfinish():
    if reports:
        write_tap(f"1..{len(reports)}")
