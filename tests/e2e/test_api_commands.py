"""Commands through the API, on gVisor: streams, input, cancellation and lost sandboxes."""

import base64
import contextlib
import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.openapi import DocumentedApi
from harness.waiting import wait_for

MIB = 1 << 20


def output_of(stream):
    *pieces, (event, result) = stream
    stream.close()
    assert event == "result", result
    return b"".join(data for name, data in pieces if name == "stdout"), result


def test_every_operation_answers_as_the_openapi_document_says(server):
    api = DocumentedApi(server.url)
    run = api.start_run(labels={"a": "b"}, deadline_seconds=600, limits={"pids_max": 64})
    run.put("gone", b"x").ok()
    run.sh("rm gone; echo x >new", timeout_seconds=60)
    run.command("yes", maximum_output_bytes=10)
    run.tool("workspace.write_text", path="a", content="x").ok()
    run.tool("workspace.edit_text", path="a", old="x", new="y").ok()
    run.tool("workspace.read_text", path="a").ok()
    run.tool("workspace.list_files").ok()
    run.get("none").error(404, "not_found")
    stream = run.stream("cat", stdin_stream=True)
    api.request("PUT", f"{run.path}/stdin", b"x").ok()
    stream.result()
    for path in (f"{run.path}/files/a", run.path, "/v1/runs", "/v1/audit", "/v1/tools", "/healthz",
                 "/readyz", "/metrics", "/v1/status", "/openapi.json"):
        assert api.request("GET", path).status == 200
    api.request("POST", "/v1/drain", {"draining": False}).ok()
    for action in ("heartbeat", "interrupt", "suspend", "resume", "finish", "cancel"):
        run.post(action).ok()


def test_input_and_output_keep_their_bytes(run):
    assert run.command("cat", stdin="é\0z")["stdout"] == "é\0z"
    every = base64.b64encode(bytes(range(256))).decode()
    assert run.command("cat", stdin_base64=every, output_encoding="base64")["stdout"] == every
    assert run.sh(r"printf 'a\377' >&2")["stderr"] == "a\ufffd"


def test_output_over_the_budget_becomes_its_head_and_tail(run):
    result = run.py("import sys; print('<' + '€' * 700000 + '>'); print('note', file=sys.stderr)")
    head, left_out, tail = re.fullmatch(
        r"(<€+)\n\[\.\.\. (\d+) bytes left out; .+ \.\.\.\]\n(€+>\n)", result["stdout"]).groups()
    sizes = len(head.encode()), len(tail.encode())
    assert sizes == pytest.approx((0.6 * MIB, 0.2 * MIB), abs=10)
    assert sum(sizes) + int(left_out) == 2100003
    assert (result["exit_code"], result["stderr"]) == (0, "note\n")
    assert (result["stdout_truncated"], result["stderr_truncated"]) == (True, False)


def test_only_a_stream_can_raise_the_output_limit(run):
    argv = "head", "-c", str(6 * MIB), "/dev/zero"
    assert run.command(*argv, maximum_output_bytes=8 * MIB)["killed_by"] == "OUTPUT_LIMIT"
    assert run.stream(*argv).result()["killed_by"] == "OUTPUT_LIMIT"
    data, result = output_of(run.stream(*argv, maximum_output_bytes=1 << 60))
    assert (data, result["exit_code"], result["stdout"]) == (bytes(6 * MIB), 0, "")


def test_a_reader_that_stalls_holds_the_command_back_but_not_an_interrupt(run):
    stream = run.start("head -c 200M /dev/zero; touch done", maximum_output_bytes=1 << 30)
    run.put("meanwhile", b"x").ok()
    run.post("interrupt").ok()
    assert run.command("ls")["stdout"] == "meanwhile\n"
    data, result = output_of(stream)
    assert len(data) < 20 * MIB and result["killed_by"] == "CANCELLED"


def test_a_missing_directory_is_a_plain_error_even_for_a_stream(run):
    for accept in ("application/json", "text/event-stream"):
        reply = run.post("tools/sandbox.run_command",
                         {"command": ["ls"], "working_directory": "nope"}, {"Accept": accept})
        assert "nope" in reply.error(400, "tool_validation")


def start_input(run):
    return run.api.send("PUT", f"{run.path}/stdin", None, {"Content-Length": "6"})


def test_live_input_reaches_the_command_as_it_is_sent(run):
    stream = run.stream("cat", stdin_stream=True)
    with contextlib.closing(start_input(run)) as feed:
        for piece in (b"one", b"two"):
            feed.send(piece)
            assert next(stream) == ("stdout", piece)
        assert feed.getresponse().status == 200
    assert stream.result()["exit_code"] == 0


def test_input_that_is_cut_off_does_not_pass_for_complete(run):
    stream = run.stream("sh", "-c", "cat; touch complete", stdin_stream=True)
    with contextlib.closing(start_input(run)) as feed:
        feed.send(b"one")
        assert next(stream) == ("stdout", b"one")
    result = stream.result()
    assert (result["killed_by"], result["files_changed"]) == ("CANCELLED", [])


def test_a_command_need_not_read_all_its_input(run):
    stream = run.stream("head", "-c", "1", stdin_stream=True)
    assert run.api.request("PUT", f"{run.path}/stdin", bytes(20 * MIB)).ok()["byte_count"] > 0
    assert output_of(stream)[0] == b"\0"


@pytest.mark.parametrize("accept", ["application/json", "text/event-stream"])
def test_a_caller_that_hangs_up_cancels_its_command(run, accept):
    connection = run.api.send("POST", f"{run.path}/tools/sandbox.run_command",
                              {"command": ["sh", "-c", "touch up; sleep 600"]}, {"Accept": accept})
    wait_for(lambda: run.get("up").status == 200, "the command to start")
    connection.close()
    assert run.command("pgrep", "sleep")["exit_code"] == 1
    assert [call["killed_by"] for call in run.ended_calls() if call["killed_by"]] == ["CANCELLED"]


def test_an_interrupt_spares_the_command_that_waits_its_turn(run):
    stream = run.start()
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(run.command, "echo", "next")
        wait_for(lambda: run.audit()[0]["argv"] == ["echo", "next"], "the second call")
        run.post("interrupt").ok()
        assert waiting.result()["stdout"] == "next\n"
    result = stream.result()
    assert (result["killed_by"], result["exit_code"]) == ("CANCELLED", None)


@pytest.mark.parametrize("action", ["finish", "cancel", "suspend", "resume"])
def test_the_end_of_a_lease_ends_its_calls_and_its_sandbox(server, run, action):
    stream = run.start()
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(run.tool, "sandbox.run_command", command=["true"])
        wait_for(lambda: run.audit()[0]["argv"] == ["true"], "the second call")
        run.post(action).ok()
        assert waiting.result().status == 409
    assert stream.result()["killed_by"] == "CANCELLED"
    sandboxes = server.api.request("GET", "/v1/status").ok()["executor"]["sandboxes"]
    assert run.id not in [sandbox["run_id"] for sandbox in sandboxes]


def test_the_deadline_bounds_a_command(start_server):
    server = start_server({"runs": {"deadline_floor_seconds": 1}})
    wait_for(lambda: server.api.request("GET", "/v1/status").ok()["executor"]["pooled"], "the pool")
    result = server.api.start_run(deadline_seconds=5).command("sleep", "600")
    assert (result["killed_by"], result["timed_out"]) == ("TIMEOUT", True)


def test_a_lost_workspace_is_replaced_or_reported_as_the_run_asked(start_server):
    api = start_server({"sandbox": {"hard_cap_seconds": 3, "reaper_interval_seconds": 2}}).api
    direct, indirect = api.start_run(), api.start_run()
    strict = api.start_run(on_workspace_loss="fail")
    for run in (direct, indirect, strict):
        run.put("old", b"x").ok()
    wait_for(lambda: not api.request("GET", "/v1/status").ok()["executor"]["sandboxes"], "expiry")
    result = direct.command("ls")
    assert (result["workspace_fresh"], result["stdout"]) == (True, "")
    indirect.get("old").error(404, "not_found")
    assert indirect.command("true")["workspace_fresh"]
    for _ in range(2):
        strict.tool("sandbox.run_command", command=["ls"]).error(410, "workspace_lost")
        strict.get("old").error(410, "workspace_lost")
    strict.post("resume").ok()
    assert strict.command("true")["workspace_fresh"]


def test_a_command_whose_executor_dies_is_not_run_again(start_server):
    server = start_server()
    run = server.api.start_run()
    with contextlib.closing(run.start()) as stream:
        os.kill(server.pid("glovebox-execd"), signal.SIGKILL)
        ((event, data),) = stream
    assert event == "error"
    assert (data["error"]["code"], data["error"]["retryable"]) == ("outcome_unknown", False)
    server.wait_until_ready()
    assert run.command("true")["workspace_fresh"]


def test_a_quiet_command_and_its_input_outlast_the_idle_time(start_server):
    api = start_server({"http": {"idle_seconds": 1}}).api
    streamed = api.start_run()
    stream = streamed.stream("cat", stdin_stream=True)
    with contextlib.closing(start_input(streamed)) as feed:
        assert api.start_run().command("sleep", "2")["exit_code"] == 0
        feed.send(b"at six")
        assert output_of(stream)[0] == b"at six"


@pytest.mark.long
def test_a_quiet_stream_carries_comments(run):
    with contextlib.closing(run.stream("sleep", "600")) as stream:
        assert [stream.response.readline() for _ in range(2)] == [b":\n"] * 2


@pytest.mark.long
def test_stalled_clients_do_not_keep_a_server_from_stopping(start_server):
    server = start_server()
    run = server.api.start_run()
    run.put("large", bytes(20 * MIB)).ok()
    stalled = [run.start("yes", maximum_output_bytes=1 << 30, stdin_stream=True),
               start_input(run), run.api.send("GET", f"{run.path}/files/large"),
               run.api.send("PUT", f"{run.path}/files/a", None, {"Content-Length": "1"})]
    wait_for(lambda: len(run.api.request("GET", "/v1/audit").ok()["calls"]) == 4, "the calls")
    server.stop()
    assert len(server.events("call.ended")) == 4
    for client in stalled:
        client.close()


def test_a_stopping_server_says_so_and_the_run_can_be_resumed(start_server):
    server = start_server()
    run = server.api.start_run()
    stream = run.start()
    server.process.send_signal(signal.SIGTERM)
    assert stream.result()["killed_by"] == "SERVICE_SHUTDOWN"
    server.stop()
    server.start()
    assert run.audit()[0]["killed_by"] == "SERVICE_SHUTDOWN"
    run.post("heartbeat").error(409, "lease_lost")
    run.post("resume").ok()
    assert run.command("true")["workspace_fresh"]


@pytest.mark.parametrize("names, passed", [
    ("\ufeff# locale\r\nREGION  # ours\r\n\r\nUNSET\r\n", True),
    ("REGION\nOTHER=1\n", False),
    (None, False),
], ids=["good", "malformed", "missing"])
def test_tier_one_is_what_the_operator_named_or_nothing(start_server, tmp_path, names, passed):
    if names:
        (tmp_path / "names").write_text(names)
    server = start_server({"sandbox": {"environment_passthrough_file": str(tmp_path / "names")}},
                          environment={"REGION": "north", "OTHER": "private"})
    variables = server.api.start_run().command("env")["stdout"].splitlines()
    assert ("REGION=north" in variables) == passed
    assert "HOME=/workspace" in variables and "OTHER=private" not in variables
    assert bool(server.events("environment.passthrough_ignored")) != passed
