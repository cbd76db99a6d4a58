"""Everyday commands, on real gVisor."""

import base64
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness.server import NO_QUARANTINE
from harness.waiting import wait_for


def outcome(result):
    return result["exit_code"], result["killed_by"], result["stdout"]


def user_processes(run):
    return run.command("ps", "-o", "comm=", "-u", "sandbox")["stdout"].split()


def test_a_background_process_does_not_hold_the_call(run):
    assert outcome(run.sh("setsid sleep 600 & echo hi")) == (0, None, "hi\n")
    wait_for(lambda: "sleep" in user_processes(run), "the background process")


def test_a_server_lives_on(run):
    run.sh("touch page; python3 -m http.server 8123 &")
    fetched = run.sh("curl -sS --retry 60 --retry-delay 1 --retry-connrefused localhost:8123")
    assert 'href="page"' in fetched["stdout"]


def test_a_background_loop_is_neither_frozen_nor_blocked_by_its_output(run):
    run.sh("while :; do head -c 100000 /dev/zero; echo >>count; sleep 0.1; done &")
    # Files are read from the host, so nothing here wakes the sandbox.
    wait_for(lambda: (reply := run.get("count")).status == 200 and len(reply.body) > 15,
             "the count to advance", 90)
    assert outcome(run.command("true")) == (0, None, "")


def test_stdin(run):
    data = os.urandom(512 << 10)
    given = {"stdin_base64": base64.b64encode(data).decode(), "output_encoding": "base64"}
    assert outcome(run.command("cat")) == (0, None, "")
    assert outcome(run.command("cat", stdin="")) == (0, None, "")
    assert base64.b64decode(run.command("cat", **given)["stdout"]) == data
    assert run.command("true", **given)["exit_code"] == 0
    assert outcome(run.sh("cat /dev/stdin >/dev/stdout", stdin="a")) == (0, None, "a")


def test_no_output_is_lost_at_exit(run):
    assert {len(run.command("seq", "1", "90000")["stdout"]) for _ in range(100)} == {528894}


def test_a_character_split_between_writes(run):
    script = r"printf '\342\202'; sleep 0.2; printf '\254\377\000z'"
    exact = b"\xe2\x82\xac\xff\0z"
    assert run.sh(script)["stdout"] == "€\ufffd\0z"
    assert base64.b64decode(run.sh(script, output_encoding="base64")["stdout"]) == exact
    assert b"".join(data for event, data in run.stream("sh", "-c", script)
                    if event == "stdout") == exact


def resident_kib(pid):
    return int(Path(f"/proc/{pid}/status").read_text().split("RssAnon:")[1].split()[0])


def test_endless_output_grows_no_daemon(start_server):
    server = start_server({"sandbox": {"pool": 0}}, environment=NO_QUARANTINE)
    with server.api.start_run() as run:
        assert run.command("yes")["killed_by"] == "OUTPUT_LIMIT"
        daemons = [server.pid(f"glovebox-{name}") for name in ("worker", "execd", "keeper")]
        # AddressSanitizer holds on to freed memory, and a keeper has no environment to say not to.
        if "libasan" in Path(f"/proc/{daemons[-1]}/maps").read_text():
            daemons.pop()
        before = {pid: resident_kib(pid) for pid in daemons}
        stream = run.stream("yes", maximum_output_bytes=100 << 20)
        size, growth = 0, 0
        for event, data in stream:
            if event == "stdout":
                size += len(data)
                growth = max(growth, *(resident_kib(pid) - old for pid, old in before.items()))
        assert size == 100 << 20
        assert (data["killed_by"], data["stdout_truncated"]) == ("OUTPUT_LIMIT", True)
        assert growth < 16 << 10


def test_a_timeout_leaves_no_survivor_and_spares_earlier_commands(run):
    run.sh("cp /bin/sleep /tmp/earlier; /tmp/earlier 600 &")
    script = "trap '' TERM; echo a; (setsid sleep 600 &); until pgrep -xc sleep; do :; done"
    result = run.time_out(script, "sleep 600", 4)
    assert (result["killed_by"], result["timed_out"]) == ("TIMEOUT", True)
    assert result["stdout"].startswith("a\n") and result["stdout"].endswith("1\n")
    assert sorted(user_processes(run)) == ["earlier", "ps"]


@pytest.mark.parametrize("argv, status, words", [
    (["nosuchcmd"], 127, "nosuchcmd: command not found"),
    (["/no/such"], 127, "/no/such: command not found"),
    (["/etc/passwd"], 126, "/etc/passwd: Permission denied"),
    (["/workspace/dos"], 126, "interpreter"),
    (["sh", "-c", "exit 137"], 137, ""),
    (["sh", "-c", "kill -SEGV $$"], 139, ""),
    (["sh", "-c", "kill -KILL -1; kill -KILL 0"], 137, ""),
])
def test_failures_that_are_not_kills(run, argv, status, words):
    run.put("dos", b"#!/bin/sh\r\n", "?mode=755").ok()
    result = run.command(*argv)
    assert (result["exit_code"], result["killed_by"]) == (status, None)
    assert words in result["stderr"]


def test_working_directory(run):
    reply = run.tool("sandbox.run_command", command=["true"], working_directory="nope")
    assert "nope" in reply.error(400, "tool_validation")
    run.sh("mkdir -p a/b; ln -s a/b link")
    assert run.sh("pwd; printenv PWD", working_directory="link")["stdout"] == "/workspace/a/b\n" * 2


def test_a_workspace_without_permissions_can_be_mended(run):
    assert run.command("chmod", "0", "/workspace")["exit_code"] == 0
    assert run.command("chmod", "755", "/workspace")["exit_code"] == 0


def test_a_broken_pipe_ends_its_writer(run):
    result = run.sh("yes | head -1")
    assert (outcome(result), result["stderr"]) == ((0, None, "y\n"), "")


def test_many_processes_under_the_limit(run):
    result = run.sh("for i in $(seq 400); do sleep 600 & done; set -- /proc/[0-9]*; echo $#")
    assert outcome(result) == (0, None, "402\n")


@pytest.mark.parametrize("pids_max", [1, 16])
def test_a_small_process_limit_is_usable(server, pids_max):
    with server.api.start_run(limits={"pids_max": pids_max}) as run:
        assert outcome(run.command("true")) == (0, None, "")


def test_finishing_the_run_under_a_command(run):
    stream = run.stream("sh", "-c", "echo a; sleep 600")
    assert next(stream) == ("stdout", b"a\n")
    run.post("finish").ok()
    assert stream.result()["killed_by"] == "CANCELLED"


def test_commands_of_one_run_take_turns(run):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda n: run.sh(f"mkdir lock && echo >{n} && rmdir lock"), "abcd"))
    assert [(result["exit_code"], [change["path"] for change in result["files_changed"]])
            for result in results] == [(0, [name]) for name in "abcd"]
