"""Sandboxes that end without the worker's asking."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.api import Reply
from harness.executor import Executor
from harness.waiting import wait_for


def has_sandbox(run):
    return run.show()["has_sandbox"]


def outcomes(run):
    calls = run.audit()
    return [call["outcome"] for call in calls]


def start_after_a_loss(server, run):
    run.put("a", b"x").ok()
    executor = Executor(server)
    executor.ask("destroy", handle=executor.handle_of(run))
    return run.start()


def test_a_loss_is_not_reported_again_by_a_command_that_waited(server, run):
    first = start_after_a_loss(server, run)
    with ThreadPoolExecutor(1) as pool:
        # It ends only after the first has answered, since the loss goes to whichever answers first.
        second = pool.submit(run.sh, "until [ -e go ]; do sleep 0.05; done")
        wait_for(lambda: outcomes(run).count(None) == 2, "the second command to wait")
        run.post("interrupt").ok()
        interrupted = first.result()
        run.put("go", b"").ok()
        assert interrupted["workspace_fresh"]
        assert not second.result()["workspace_fresh"]


def test_a_loss_is_still_reported_after_a_caller_hung_up(server, run):
    start_after_a_loss(server, run).close()
    wait_for(lambda: None not in outcomes(run), "the command to be cancelled")
    assert [run.command("true")["workspace_fresh"] for _ in range(2)] == [True, False]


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


@pytest.mark.parametrize("action, code", [("cancel", "run_not_active"), ("resume", "lease_lost")])
def test_an_upload_that_its_lease_cuts_short_is_not_retryable(server, run, action, code):
    run.put("first", b"x").ok()
    executor = Executor(server)
    staging = executor.footprint(executor.handle_of(run)).volume / "staging"
    upload = run.api.send("PUT", f"{run.path}/files/a", b"half", {"Content-Length": "8"})
    wait_for(lambda: any(staging.iterdir()), "the upload to begin")
    run.post(action).ok()
    upload.send(b"rest")
    response = upload.getresponse()
    Reply(response.status, response.headers, response.read()).error(409, code)
    upload.close()


@pytest.mark.long
def test_a_destroy_that_hangs_delays_no_other_lease(start_server):
    server = start_server({"sandbox": {"pool": 0}})

    def await_lapse(run):
        wait_for(lambda: run.show()["state"] == "suspended", "a lapse")
    stuck, executor = server.api.start_run(lease_seconds=2), server.pid("glovebox-execd")
    stuck.put("a", b"x").ok()
    os.kill(executor, signal.SIGSTOP)
    try:
        await_lapse(stuck)
        await_lapse(server.api.start_run(lease_seconds=1))
    finally:
        os.kill(executor, signal.SIGCONT)
    wait_for(lambda: not server.pids("glovebox-keeper"), "the sandbox to go")
