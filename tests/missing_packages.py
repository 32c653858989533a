"""A plugin of pytest for a Python with few packages: a test that imports another one is skipped."""

import re

import pytest

_OWN = ("typedgrad", "tests", "benchmarks")


def _skipped_if_missing(report):
    missing = report.failed and re.search(r"No module named '(\w+)", report.longreprtext)
    if missing and missing[1] not in _OWN:
        report.outcome, report.longrepr = "skipped", (report.nodeid, 0, f"{missing[1]} is missing")
        report.missing_package = missing[1]
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _skipped_if_missing((yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _skipped_if_missing((yield))
