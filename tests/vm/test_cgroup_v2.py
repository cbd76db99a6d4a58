"""gVisor on a host with cgroup v2 and systemd, whatever this machine has."""

import pytest

from harness.build import BUILD, GLOVEBOX
from harness.machine import run_on_virtual_host

SYSTEMD = "tests/vm/inside_systemd.py"
LIMITS = "tests/gates/test_limits_enforced.py"
UNIT = """[Unit]
DefaultDependencies=no
[Service]
Type=oneshot
Delegate=yes
ExecStart=/bin/sh -e /tmp/delegated
StandardOutput=append:/host/results/log
"""


def pytest_of(tests, parent):
    arguments = " ".join(f"'{test}'" for test in tests)
    return (f"GLOVEBOX_BUILD='{BUILD}' EXPECTED_PARENT={parent} "
            f"python3 -B -m pytest -v --durations=5 --assert=plain {arguments}\n")


def from_a_shell(*tests):
    return pytest_of(tests, ".")


def as_a_unit(*tests):
    command = pytest_of(tests, "system.slice/delegated.service")
    return (f"cat >/tmp/delegated <<END\ncd '$PWD'\n{command}END\n"
            "systemctl start delegated\n")


def check(directory, script, seconds):
    output = run_on_virtual_host(directory, f"'{GLOVEBOX}' doctor\n{script}"
                                 "test -z \"$(find /sys/fs/cgroup -name 'glovebox-*')\"\n",
                                 {"delegated.service": UNIT}, seconds)
    assert "version 2, with cpu, memory, pids and freezer" in output
    assert " passed in " in output


@pytest.mark.once
def test_in_short(tmp_path):
    check(tmp_path, as_a_unit(SYSTEMD), 600)


@pytest.mark.long
@pytest.mark.once
@pytest.mark.parametrize("start, tests", [
    (as_a_unit, LIMITS),
    (as_a_unit, "tests/contract/test_ports.py::test_gvisor"),
    (from_a_shell, SYSTEMD),
], ids=["limits", "contract", "undelegated"])
def test_in_full(tmp_path, start, tests):
    check(tmp_path, start(tests), 3600)
