"""One suite for each port, unchanged on each of its adapters."""

import contextlib

import pytest

from harness.door import ExecutorHost, Keys
from harness.programs import executor_of, on_ext4, run_program


@pytest.mark.parametrize("suite", ["execution_test", "workspace_test"])
def test_fake(suite):
    run_program(suite, "fake")


@pytest.mark.parametrize("adapter", ["directory", "volume"])
def test_workspace_without_a_sandbox(tmp_path, adapter):
    mount, prefix = on_ext4(tmp_path)
    run_program("workspace_test", adapter, mount, prefix=prefix)


@pytest.mark.parametrize("suite", ["execution_test", "workspace_test"])
def test_gvisor(start_server, suite):
    run_program(suite, *executor_of(start_server()))


@pytest.mark.long
@pytest.mark.parametrize("suite", ["execution_test", "workspace_test"])
def test_through_the_door(tmp_path, suite):
    keys = Keys(tmp_path / "keys")
    with contextlib.closing(ExecutorHost(keys)) as host:
        *_, digest = executor_of(host.start())
        run_program(suite, "door", host.address, digest, *keys.files("worker"))
        assert host.events("door.refused") == []
