"""A pytest plugin. With TANDEM_STRICT_TESTS=1, a test that skips for want of a program, a package or a download fails.

A skip stands only if it is for want of a GPU, of privileges, of a checkout's history or of the optional folder beside
the checkout, or if the test must be asked for.
"""

import os
import re
from collections.abc import Generator
from pathlib import Path
from typing import TypeVar

import pytest

SHARED = Path(__file__).resolve().parents[3] / "shared"
EXPECTED = re.compile(r"\bGPUs?\b|TANDEM_TEST_|too slow on the CPU|not a git checkout|needs root|trace the worker")

Report = TypeVar("Report", pytest.TestReport, pytest.CollectReport)


def judge(report: Report) -> Report:
    if os.environ.get("TANDEM_STRICT_TESTS") != "1" or not report.skipped or not isinstance(report.longrepr, tuple):
        return report
    reason = report.longrepr[2]
    if not EXPECTED.search(reason) and (SHARED.exists() or SHARED.name not in reason):
        report.outcome, report.longrepr = "failed", f"TANDEM_STRICT_TESTS does not allow this skip. {reason}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport() -> Generator[None, pytest.TestReport, pytest.TestReport]:
    return judge((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report() -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    return judge((yield))
