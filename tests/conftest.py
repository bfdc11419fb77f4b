"""Reports pytest's results in the Test Anything Protocol, so that `make check` counts each test,
and chooses the cases of the quick check."""

import os

import pytest

pytest.register_assert_rewrite("program", "server")

# Taken out of the environment, so that pytest-xdist's workers do not report their cases as well.
TAP_FD = os.environ.pop("MOE_TEST_TAP_FD", None)

reports = []


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="one case of each test that is not slow")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--quick"):
        items[:] = quick_cases(items)


def quick_cases(items):
    """The first case of each test, on the best kernels here if the test tries several devices."""
    from program import PLACES, kernel_sets_here  # after register_assert_rewrite

    elsewhere = set(PLACES) - {kernel_sets_here()[-1]}
    chosen = {}
    for item in items:
        values = item.callspec.params.values() if hasattr(item, "callspec") else []
        is_elsewhere = any(isinstance(value, str) and value in elsewhere for value in values)
        if not is_elsewhere and not item.get_closest_marker("slow"):
            test = item.nodeid if item.get_closest_marker("every_case") else item.function
            chosen.setdefault(test, item)
    return list(chosen.values())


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
