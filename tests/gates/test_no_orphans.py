"""Gate no_orphans: a sandbox does not outlive the worker that held its lease."""

import os
import signal

import pytest

from harness.executor import Executor, Refused
from harness.waiting import wait_for


@pytest.fixture
def interval():
    return 3


@pytest.fixture
def busy(start_server, interval):
    """A server with one run in the middle of a command and one idle."""
    server = start_server({"sandbox": {"reaper_interval_seconds": interval, "pool": 0}})
    executor = Executor(server)
    working, idle = server.api.start_run(), server.api.start_run()
    assert idle.sh("echo old >file")["exit_code"] == 0
    stream = working.stream("sh", "-c", "echo started; sleep 600")
    assert next(stream) == ("stdout", b"started\n")
    footprints = [executor.footprint(executor.handle_of(run)) for run in (working, idle)]
    for each in footprints:
        assert {each.keeper, each.kernel, each.loop, *each.cgroups} <= set(each.remains())
    yield server, executor, idle, footprints
    stream.close()


def await_removal(footprints):
    wait_for(lambda: not any(each.remains() for each in footprints), "the orphans to go")


def test_no_orphans_after_a_kill(busy):
    server, executor, _, footprints = busy
    # The launcher would start another worker, and this must not depend on that.
    os.kill(server.process.pid, signal.SIGSTOP)
    try:
        os.kill(server.pid("glovebox-worker"), signal.SIGKILL)
        await_removal(footprints)
        wait_for(lambda: executor.sandboxes() == [], "the executor to forget them")
        assert executor.ask("status")["reaped"] == 2
    finally:
        os.kill(server.process.pid, signal.SIGCONT)
    server.wait_until_ready()


def test_no_orphans_after_a_stop(busy):
    server, executor, idle, footprints = busy
    stale = executor.handle_of(idle)
    worker = server.pid("glovebox-worker")
    os.kill(worker, signal.SIGSTOP)
    try:
        # Another worker takes one run over, which fences this one out of it at once.
        taken = executor.provision(tenant_id=stale["tenant_id"], run_id=stale["run_id"],
                                   lease_epoch=stale["lease_epoch"] + 1)
        with executor.start(taken, "true") as accepted:
            accepted.reply()
        for epoch in (stale["lease_epoch"], taken["lease_epoch"] + 1):
            with pytest.raises(Refused, match="lease_lost"):
                executor.start({**taken, "lease_epoch": epoch}, "true")
        with pytest.raises(Refused, match="lease_lost"):
            executor.start(stale, "true")
        await_removal(footprints)
        wait_for(lambda: executor.sandboxes() == [], "the last sandbox to go")
    finally:
        os.kill(worker, signal.SIGCONT)
    causes = {event["environment"]: event["cause"] for event in server.events("sandbox.destroyed")}
    assert causes[footprints[0].id] == "not_vouched_for"
    assert causes[footprints[1].id] in ("stale_epoch", "not_vouched_for")


@pytest.mark.parametrize("interval", [6])
def test_only_an_unvouched_sandbox_is_reaped_and_within_two_intervals(busy, interval):
    """The reaper has half an interval to spare, which must outlast a stall of the host."""
    server, executor, idle, _ = busy
    orphan = executor.provision()
    (reaped,) = wait_for(lambda: server.events("sandbox.reaped"), "the reaper")
    assert reaped["environment"] == orphan["environment_id"]
    assert interval * 1000 < reaped["unvouched_ms"] <= 2 * interval * 1000
    assert idle.command("cat", "file")["stdout"] == "old\n"
