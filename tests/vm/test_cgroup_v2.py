"""gVisor on a host with cgroup v2 and systemd, whatever this machine has."""

import pytest

from harness.build import BUILD, GLOVEBOX
from harness.machine import run_on_virtual_host

SYSTEMD = "tests/vm/inside_systemd.py"
LIMITS = "tests/gates/test_limits_enforced.py"
ROOT = ["tests/e2e/test_root.py::test_commands_run_as_any_account_in_any_directory",
        "tests/e2e/test_root.py::test_sudo_follows_the_images_own_rules",
        "tests/e2e/test_root.py::test_root_that_kills_the_guest_loses_its_processes_and_no_file",
        "tests/gates/test_root_confined.py::test_root_owns_nothing_on_the_host",
        "tests/gates/test_root_confined.py::test_several_accounts_share_each_limit"]
SNAPSHOTS = [f"tests/e2e/test_snapshot_api.py::{name}" for name in (
    "test_a_run_starts_from_a_snapshot_with_its_files_and_limits",
    "test_copies_go_their_own_ways_without_the_store",
    "test_memory_goes_on_in_a_copy_and_from_a_snapshot")]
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
    (as_a_unit, [LIMITS]),
    (as_a_unit, ["tests/contract/test_ports.py::test_gvisor"]),
    (as_a_unit, ROOT),
    (as_a_unit, SNAPSHOTS),
    (from_a_shell, [SYSTEMD]),
], ids=["limits", "contract", "root", "snapshots", "undelegated"])
def test_in_full(tmp_path, start, tests):
    check(tmp_path, start(*tests), 3600)
