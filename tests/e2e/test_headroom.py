"""A host that is short of memory or disk starts no more sandboxes."""

import pytest

from harness.waiting import wait_for


@pytest.mark.parametrize("key", ["min_free_memory_bytes", "min_free_disk_bytes"])
def test_neither_a_run_nor_the_pool_gets_a_sandbox(start_server, key):
    server = start_server({"sandbox": {key: 1 << 50}})
    refusal = server.api.start_run().tool("sandbox.run_command", command=["true"])
    assert key in refusal.error(503, "execution_unavailable")
    assert key in wait_for(lambda: server.events("pool.not_filled"), "the pool")[0]["message"]
    assert not server.pids("glovebox-keeper")
