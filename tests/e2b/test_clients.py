"""E2B's own clients, unchanged, against the front."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from harness.build import ROOT
from harness.e2b import RELEASES, Front

pytest_plugins = ["harness.sealed_fixture"]
SESSIONS = Path(__file__).with_name("clients")


@pytest.fixture(scope="module")
def front(network):
    with Front(network) as started:
        yield started


@pytest.mark.parametrize("release", RELEASES)
def test_a_python_session(front, release):
    front.python(release, (SESSIONS / "session.py").read_text(), front.key(f"python-{release}"))


@pytest.mark.parametrize("release", RELEASES)
def test_a_javascript_session(front, release):
    front.node(release, (SESSIONS / "session.mjs").read_text(), front.key(f"node-{release}"))


@pytest.mark.long
def test_the_sessions_pass_on_postgresql():
    done = subprocess.run(
        [sys.executable, "-B", "-m", "pytest", "-q", "-p", "harness.on_postgres", __file__],
        env={**os.environ, "PYTHONPATH": str(ROOT / "tests")}, cwd=ROOT, timeout=1200)
    assert done.returncode == 0
