"""Fixtures for every black-box test. They need root, and the set-up that scripts/test does."""

import contextlib
import os

import pytest

from harness.server import Server


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="also run the slow tests")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--long"):
        items[:] = [item for item in items if not item.get_closest_marker("long")]


def forbid_skipping(report):
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"CI skips nothing: {report.longrepr}"


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    forbid_skipping((yield).get_result())


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report():
    forbid_skipping((yield).get_result())


@pytest.fixture
def start_server():
    """Starts servers with settings of the test's own, and stops them after it."""
    with contextlib.ExitStack() as stack:
        def start(*arguments, **options):
            return stack.enter_context(contextlib.closing(Server(*arguments, **options))).start()
        yield start


@pytest.fixture(scope="session")
def server():
    """One gVisor server with the default settings, for tests that do not disturb it."""
    with contextlib.closing(Server()) as shared:
        yield shared.start()


@pytest.fixture
def run(server):
    with server.api.start_run() as started:
        yield started
