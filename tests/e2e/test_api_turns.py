"""The order of commands, and what is left when a caller hangs up, stalls or is fenced."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.executor import Executor, frozen
from harness.server import open_files
from harness.waiting import wait_for

WAIT = "until [ -e go ]; do sleep 0.05; done"


def in_flight(run):
    return sum(call["outcome"] is None for call in run.audit())


def changed(result):
    return [change["path"] for change in result["files_changed"]]


def submit_in_order(pool, run, count_waiting):
    calls = []
    for n in range(8):
        calls.append(pool.submit(run.sh, f"{WAIT}; printf {n} >>order"))
        wait_for(lambda: count_waiting() == n + 1, "the call")
    return calls


def assert_ran_in_order(run, calls):
    run.put("go", b"").ok()
    assert [call.result()["workspace_fresh"] for call in calls[1:]] == [False] * 7
    assert run.get("order").body == b"01234567"


def test_commands_run_in_order_of_arrival_at_the_keeper(server):
    def sockets():
        return {target for target in open_files(keeper).values() if target.startswith("socket:")}
    with ThreadPoolExecutor(8) as pool, server.api.start_run() as run:
        run.command("true")
        executor = Executor(server)
        keeper = executor.footprint(executor.handle_of(run)).keeper
        earlier = sockets()
        assert_ran_in_order(run, submit_in_order(pool, run, lambda: len(sockets() - earlier)))


def test_commands_that_arrive_during_the_boot_run_in_order(start_server):
    def count_waiting():
        """The first is in the audit before it has its turn, but its boot begins after."""
        return in_flight(run) if any(path.is_dir() for path in cgroup.iterdir()) else 0
    server = start_server({"sandbox": {"pool": 0}})
    with ThreadPoolExecutor(8) as pool, server.api.start_run() as run:
        with frozen(server) as cgroup:
            calls = submit_in_order(pool, run, count_waiting)
        assert_ran_in_order(run, calls)


@pytest.mark.parametrize("streamed", [True, False])
def test_the_changes_of_a_caller_that_hung_up_are_in_the_next_result(run, streamed):
    headers = {"Accept": "text/event-stream"} if streamed else {}
    calling = run.api.send("POST", f"{run.path}/tools/sandbox.run_command",
                           {"command": ["sh", "-c", "echo x >f; sleep 600"]}, headers)
    wait_for(lambda: run.get("f").body == b"x\n", "the file")
    calling.close()
    assert [changed(run.command("true")) for _ in range(2)] == [["f"], []]


def test_a_stalled_reader_keeps_the_run_no_longer_than_its_timeout(run):
    with contextlib.closing(run.stream("yes", timeout_seconds=3,
                                       maximum_output_bytes=1 << 30)) as stalled:
        assert run.sh("echo next")["stdout"] == "next\n"
        assert stalled.result()["killed_by"] == "TIMEOUT"


@pytest.mark.parametrize("action, code", [("resume", "lease_lost"), ("suspend", "run_not_active")])
def test_a_call_that_waits_is_told_how_its_lease_ended(run, action, code):
    running = run.start()
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(run.tool, "sandbox.run_command", command=["true"])
        wait_for(lambda: in_flight(run) == 2, "the second call")
        run.post(action).ok()
        waiting.result().error(409, code)
    assert running.result()["killed_by"] == "CANCELLED"


def test_one_result_after_a_restart_says_that_the_workspace_is_fresh(start_server):
    server = start_server({"sandbox": {"pool": 0}})
    run = server.api.start_run()
    run.put("a", b"x").ok()
    server.stop()
    server.start()
    run.post("resume").ok()
    run.tool("workspace.read_text", path="a").error(404, "not_found")
    assert [run.command("true")["workspace_fresh"] for _ in range(2)] == [True, False]


def test_a_waiting_call_whose_caller_hangs_up_never_runs(run):
    running = run.start(WAIT)
    waiting = run.api.send("POST", f"{run.path}/tools/sandbox.run_command",
                           {"command": ["touch", "ran"]})
    wait_for(lambda: in_flight(run) == 2, "the second call")
    waiting.close()
    wait_for(lambda: in_flight(run) == 1, "its end")
    run.put("go", b"").ok()
    assert running.result()["exit_code"] == 0 and run.command("ls")["stdout"] == "go\n"


@pytest.mark.long
def test_the_deadline_is_weighed_when_the_turn_comes(start_server):
    run = start_server({"runs": {"deadline_floor_seconds": 50}}).api.start_run(deadline_seconds=60)
    with contextlib.closing(run.start("sleep 10")):
        reply = run.tool("sandbox.run_command", command=["true"])
    assert "deadline" in reply.error(422, "execution_rejected")
