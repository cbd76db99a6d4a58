"""The process tools, on gVisor."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.api import output
from harness.processes import TERMINAL, Attached, Process, check_in_short, listing, start
from harness.waiting import wait_for

MIB = 1 << 20


def numbers(first, last):
    return "".join(f"{number}\n" for number in range(first, last + 1))


def await_call(run, tool):
    wait_for(lambda: any(call["tool"] == tool and not call["outcome"] for call in run.audit()),
             tool)


def test_in_short(run):
    check_in_short(run)


def test_a_server_runs_beside_the_curl_that_tests_it(run):
    run.put("site/index.html", b"served\n").ok()
    web = start(run, ["python3", "-u", "-m", "http.server", "-b", "127.0.0.1", "8000"],
                working_directory="site")
    web.expect("Serving HTTP")
    assert output(run.command("curl", "-sS", "http://127.0.0.1:8000/")) == "served\n"
    # A list waits only a second for the guest to measure.
    entry = wait_for(lambda: (found := web.listed())["usage"]["memory_bytes"] and found, "its size")
    assert (entry["pid"], entry["command"][0]) == (web.started["pid"], "python3")
    assert entry["usage"]["memory_bytes"] > MIB and entry["ended_at"] is None
    web.signal("TERM")
    ended = web.finish()
    assert (ended["exit_code"], ended["killed_by"]) == (143, None)
    assert '"GET / HTTP/1.1" 200' in web.read(cursor=0)["stderr"]


def test_a_hundred_deliver_exactly_while_one_reader_is_stalled(server):
    with server.api.start_run(limits={"pids_max": 512}) as run:
        flood = {"command": ["seq", "1000000"]}
        with Attached(run, start=flood) as stalled, ThreadPoolExecutor(4) as pool:
            many = list(pool.map(lambda n: start(run, f"read go; echo {n} >&2; exec seq {n} 9000"),
                                 range(100)))
            assert [entry["state"] for entry in listing(run)] == ["running"] * 101
            assert many.pop().signal("KILL") == "ended"
            assert [entry["state"] for entry in listing(run)].count("running") == 100
            list(pool.map(lambda process: process.write("\n"), many))
            for n, ended in enumerate(pool.map(Process.finish, many)):
                assert (ended["stdout"], ended["stderr"], ended["exit_code"]) == (
                    numbers(n, 9000), f"{n}\n", 0)
            assert stalled.process.listed()["state"] == "running"
            assert stalled.finish()["exit_code"] == 0
            assert stalled.stdout == numbers(1, 1000000).encode()


def test_cursors(run):
    process = start(run, r"printf 'one\303'; read go; printf '\251'; echo two >&2; >made; exit 3")
    first = process.read()
    assert (first["stdout"], first["cursor"], first["state"]) == ("one", 3, "running")
    assert process.read(wait_seconds=0)["stdout"] == ""
    exact = process.read(cursor=0, output_encoding="base64")
    assert base64.b64decode(exact["stdout"]) == b"one\xc3"
    assert "past the 4 bytes" in process.tool("read", cursor=5).error(400, "tool_validation")
    process.write("\n")
    process.await_end()
    rest = process.read(cursor=3)
    assert rest.items() >= {"stdout": "é", "stderr": "two\n", "cursor": 9, "dropped_bytes": 0,
                            "state": "ended", "exit_code": 3}.items()
    assert [change["path"] for change in rest["files_changed"]] == ["made"]
    assert process.read().items() >= {"stdout": "", "state": "ended", "files_changed": []}.items()
    assert process.write("late") == 0 and process.signal("TERM") == "ended"
    assert [call["exit_code"] for call in run.audit() if call["exit_code"] is not None] == [3]


def test_both_caps_on_output(run):
    quiet, loud = start(run, "echo quiet"), start(run, ["seq", "500000"])
    whole = numbers(1, 500000)
    assert loud.await_end()["output_bytes"] == len(whole)
    kept = loud.read()
    assert (kept["dropped_bytes"], kept["stdout"]) == (len(whole) - MIB, whole[-MIB:])
    assert (kept["cursor"], kept["exit_code"]) == (len(whole), 0)

    crowd = [start(run, f"head -c {MIB} /dev/zero") for _ in range(19)]
    for process in crowd:
        process.await_end()
    reads = [process.read(cursor=0, output_encoding="base64") for process in (loud, *crowd)]
    assert 14 * MIB < sum(read["cursor"] - read["dropped_bytes"] for read in reads) <= 16 * MIB
    assert quiet.read().items() >= {"stdout": "quiet\n", "dropped_bytes": 0}.items()


def test_a_small_budget_pages_the_output_and_the_end_comes_last(start_server):
    with start_server({"tools": {"output_bytes": 4096}, "sandbox": {"pool": 0}}
                      ).api.start_run() as run:
        process = start(run, ["seq", "1500"])
        process.await_end()
        first, last = process.read(), process.read()
        assert (first["state"], first["exit_code"], last["state"]) == ("running", None, "ended")
        assert first["stdout"] + last["stdout"] == numbers(1, 1500)


@pytest.mark.long
def test_the_caps_on_processes(server):
    with server.api.start_run(limits={"pids_max": 512}) as run:
        running = [start(run, ["sleep", "600"]) for _ in range(128)]
        assert "128 processes" in run.tool("process.start", command=["true"]).error(
            507, "quota_exceeded")
        assert output(run.sh("echo still")) == "still\n"
        for process in running[:16]:
            process.signal("KILL")
        for _ in range(385):
            start(run, ["true"]).finish()
        assert len(listing(run)) == 512
        running[0].tool("read").error(404, "not_found")
        assert running[1].read()["exit_code"] == 137


def test_only_its_own_timeout_ends_a_process(server):
    with server.api.start_run(limits={"wall_clock_seconds": 1}) as run:
        unlimited, limited = start(run, ["cat"]), start(run, "sleep 600", timeout_seconds=2)
        assert limited.finish().items() >= {"killed_by": "TIMEOUT", "exit_code": None}.items()
        assert unlimited.listed()["state"] == "running"


def test_signals(run):
    process = start(run, "trap 'echo heard' USR1; trap '' TERM; "
                         "setsid sh -c 'echo up; exec sleep 601' & while :; do read line; done")
    process.expect("up")
    process.signal("USR1")
    process.expect("heard")
    assert process.signal("TERM") == "running"
    assert "INT" in process.tool("signal", signal="9").error(400, "tool_validation")
    left = "cat /proc/[0-9]*/cmdline | tr -d '\\0' | grep -c 'sleep60[1]'"
    wait_for(lambda: run.sh(left)["stdout"] == "1\n", "the child in another session")
    assert process.signal("KILL") == "ended"
    assert process.finish().items() >= {"exit_code": 137, "killed_by": None}.items()
    assert run.sh(left)["stdout"] == "0\n"


def test_a_kill_reaches_what_an_ended_process_left_behind(run):
    parent, bystander = start(run, "sleep 600 & echo $!; exit 5"), start(run, ["cat"])
    is_alive = f"kill -0 {parent.finish()['stdout']}"
    before = parent.listed()
    assert run.sh(is_alive)["exit_code"] == 0
    assert parent.signal("KILL") == "ended"
    wait_for(lambda: run.sh(is_alive)["exit_code"] == 1, "the child to go")
    assert parent.listed() == before and bystander.listed()["state"] == "running"


def test_input_of_any_bytes_and_a_missing_program(run):
    data = bytes(range(256)) * 4096
    counter = start(run, "cat > copy")
    assert counter.write(input_base64=base64.b64encode(data).decode(), end=True) == len(data)
    assert counter.finish()["exit_code"] == 0 and run.get("copy").body == data
    for wrong in ({"input": "x" * (MIB + 1)}, {"input": "a", "input_base64": "YQ=="},
                  {"input_base64": "?"}, {"terminal": TERMINAL}):
        counter.tool("write", **wrong).error(400, "tool_validation")
    missing = start(run, ["nowhere"]).finish()
    assert (missing["exit_code"], missing["stderr"]) == (127, "nowhere: command not found\n")
    run.tool("process.start", command=["true"], working_directory="no").error(
        400, "tool_validation")


def test_closing_a_terminal_hangs_up(run):
    sleeper = start(run, "tty; exec sleep 60", terminal=TERMINAL)
    sleeper.expect("/dev/pts/")
    sleeper.write(end=True)
    assert sleeper.finish()["exit_code"] == 129


def test_a_shell_on_a_terminal_has_job_control(run):
    shell = start(run, ["bash", "--norc"], terminal=TERMINAL, env={"PS1": "ready> "})
    shell.expect("ready> ")
    shell.write("sh -c 'echo $((6 * 7)); exec cat'\n")
    shell.expect("42")
    shell.write("first\n")  # Its copy shows that the exec is over.
    shell.expect("first\r\nfirst")
    shell.write("\x1a")
    shell.expect("Stopped")
    shell.write("fg\n")
    shell.expect("exec cat")
    shell.expect("exec cat")
    shell.write("echoed\n")
    shell.expect("echoed\r\nechoed")
    shell.write("\x03")
    shell.expect("ready> ")
    shell.write("echo status $?\n")
    shell.expect("status 130")
    shell.expect("ready> ")
    shell.write("\x04")
    assert shell.finish()["exit_code"] == 0


def test_passing_the_pids_limit_spares_a_command(server):
    with server.api.start_run(limits={"pids_max": 48}) as run:
        greedy = start(run, "read go; for i in $(seq 80); do sleep 600 & done; wait")
        innocent = run.start("until [ -e go ]; do sleep 0.1; done")
        greedy.write("\n")
        assert greedy.await_end()["killed_by"] == "PIDS"
        run.put("go", b"").ok()
        result = innocent.result()
        assert result["exit_code"] == 0
        assert [event["kind"] for event in result["sandbox_events"]] == ["PIDS"]


def test_a_commands_leftovers_that_pass_the_pids_limit_spare_a_process(server):
    with server.api.start_run(limits={"pids_max": 16}) as run:
        innocent = start(run, ["cat"])
        run.sh("(until [ -e go ]; do :; done; for i in $(seq 40); do sleep 600 & done; wait) &")
        run.put("go", b"").ok()
        (event,) = wait_for(lambda: innocent.read(wait_seconds=0)["sandbox_events"], "the kill")
        assert event["kind"] == "PIDS" and innocent.listed()["state"] == "running"


def test_passing_the_memory_limit_ends_all_and_says_why(server):
    with server.api.start_run(limits={"memory_bytes": 128 * MIB}) as run:
        greedy = start(run, "echo kept > file; read go; exec python3 -c 'b\"x\" * (400 << 20)'")
        innocent = run.start()
        greedy.write("\n")
        result = innocent.result()
        assert result["killed_by"] == greedy.await_end()["killed_by"] == "MEMORY"
        assert [event["kind"] for event in result["sandbox_events"]] == ["MEMORY"]
        assert start(run, "cat file").finish()["stdout"] == "kept\n"


def test_only_a_start_makes_a_sandbox(run):
    assert listing(run) == []
    nobody = Process(run, {"process_id": "nobody"})
    for name, arguments in (("read", {}), ("write", {"input": "a"}), ("signal", {"signal": "INT"})):
        nobody.tool(name, **arguments).error(404, "not_found")
    assert start(run, ["true"]).started["workspace_fresh"]
    assert not start(run, ["true"]).started["workspace_fresh"]
    nobody.tool("read").error(404, "not_found")


def test_a_key_starts_a_process_once(run):
    def send(*command):
        return run.post("tools/process.start", {"command": command}, {"Idempotency-Key": "once"})
    first = send("cat").ok()
    assert first["workspace_fresh"] and send("cat").ok() == first
    assert "Idempotency-Key" in send("true").error(400, "bad_request")
    assert [entry["process_id"] for entry in listing(run)] == [first["process_id"]]


def test_the_audit_trail_has_no_values_and_no_input(server):
    with server.api.start_run(env={"A": "of-the-run"}) as run:
        process = start(run, 'read line; echo "$A $B $line"', env={"B": "of-the-call"})
        process.write("typed-in\n")
        assert process.finish()["stdout"] == "of-the-run of-the-call typed-in\n"
        calls = run.audit()
    assert {call["tool"] for call in calls} == {"process.start", "process.write", "process.read"}
    for secret in ("of-the-run", "of-the-call", "typed-in"):
        assert secret not in json.dumps(calls) + server.log_file.read_text()


def test_a_finish_ends_a_waiting_read(run):
    process = start(run, ["cat"])
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(process.tool, "read", wait_seconds=100)
        await_call(run, "process.read")
        run.post("finish").ok()
        reply = waiting.result().json
    assert reply.get("killed_by") == "CANCELLED" or reply["error"]["code"] == "run_not_active"


def test_a_script_reads_processes_but_starts_none(run):
    process = start(run, ["cat"])
    source = (f"glovebox-call process.write process_id={process.id} input=hello >/dev/null; "
              f"glovebox-call --get stdout process.read process_id={process.id}; "
              "glovebox-call process.start 'command:=[\"true\"]'")
    result = run.tool("sandbox.run_script", language="bash", source=source).ok()
    assert result["stdout"].startswith("hello") and "cannot call" in result["stderr"]


def test_the_fake_refuses_by_name(start_server):
    with start_server({"sandbox": {"mechanism": "fake"}}).api.start_run() as run:
        refused = run.tool("process.start", command=["true"])
        assert "fake" in refused.error(422, "execution_rejected")
