"""Sandboxes that end without the worker's asking."""

import os
import signal

from harness.waiting import wait_for


def has_sandbox(run):
    return run.api.request("GET", run.path).ok()["has_sandbox"]


def test_a_lost_sandbox_gives_up_its_place_and_a_live_one_does_not(start_server):
    server = start_server({"tenants": {"max_sandboxes": 2}, "sandbox": {"pool": 0}})
    lost, live, *later = (server.api.start_run() for _ in range(4))
    lost.put("a", b"x").ok()
    os.kill(server.pid("glovebox-execd"), signal.SIGKILL)
    wait_for(lambda: len(server.events("executor.started")) == 2, "a new executor")
    live.put("a", b"x").ok()
    wait_for(lambda: not has_sandbox(lost), "the loss to be noticed")
    later[0].put("a", b"x").ok()
    assert "tenants.max_sandboxes" in later[1].put("a", b"x").error(503, "execution_unavailable")
    live.post("finish").ok()
    assert lost.command("true")["workspace_fresh"]
