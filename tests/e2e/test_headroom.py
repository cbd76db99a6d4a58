"""A host that is short of memory or disk starts no more sandboxes."""

import pytest

from harness.executor import Executor
from harness.waiting import wait_for


@pytest.mark.parametrize("key", ["min_free_memory_bytes", "min_free_disk_bytes"])
def test_neither_a_run_nor_the_pool_gets_a_sandbox(start_server, key):
    server = start_server({"sandbox": {key: 1 << 50}})
    refusal = server.api.start_run().tool("sandbox.run_command", command=["true"])
    assert key in refusal.error(503, "execution_unavailable")
    assert key in wait_for(lambda: server.events("pool.not_filled"), "the pool")[0]["message"]
    assert not server.pids("glovebox-keeper")
    assert Executor(server).ask("status")["has_room"] is False


def test_the_status_says_whether_there_is_room(start_server):
    executor = Executor(start_server({"sandbox": {"max_sandboxes": 1}}))
    wait_for(lambda: executor.ask("status")["pooled"], "the pool")
    assert executor.ask("status")["has_room"] is True
    handle = executor.provision()
    assert executor.ask("status")["has_room"] is False
    executor.ask("destroy", handle=handle)
    assert executor.ask("status")["has_room"] is True
