"""The `--no-skips` option, with which CI fails a test that would be skipped."""

import platform

import pytest


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="Fail a test that would be skipped.")


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    if report.skipped and item.config.getoption("--no-skips") and not _is_allowed(report):
        report.outcome = "failed"
        report.longrepr = f"skipped, which --no-skips forbids: {report.longrepr[2]}"


def _is_allowed(report):
    """Whether the test needs something that no package registry can supply."""
    reason = report.longrepr[2]
    no_wheels = "needs ROS 2" in reason and platform.machine() != "x86_64"
    return no_wheels or "no reference data" in reason or "needs launch_pytest" in reason
