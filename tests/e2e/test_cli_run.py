"""`glovebox run` against a running gVisor server: streams, signals, limits and exit codes."""

import json
import os
import random
import signal
import subprocess

import pytest

from harness.cli import Cli
from harness.waiting import wait_for


def active_runs(server):
    reply = server.api.request("GET", "/v1/runs?state=active").ok()
    return {run["run_id"]: run for run in reply["runs"]}


@pytest.fixture
def cli(server, tmp_path):
    before = active_runs(server).keys()
    yield Cli(tmp_path, GLOVEBOX_URL=server.url)
    assert active_runs(server).keys() <= before, "a run was left unfinished"


def test_the_kernel_is_gvisor(cli):
    assert b"gVisor" in cli.ok("run", "--", "dmesg")


def test_exact_bytes_and_exit_status(cli):
    done = cli("run", "sh", "-c", r"printf '\342\202'; printf '\377e' >&2; printf '\254\0'; exit 7")
    assert (done.returncode, done.stdout, done.stderr) == (7, "€\0".encode(), b"\xffe")


def test_arguments_arrive_as_given(cli):
    words = ["--help", "", "a b", "$HOME", "é\n", "--"]
    assert cli.ok("run", "printf", "%s|", *words).decode() == "|".join(words) + "|"


def test_a_missing_program(cli):
    assert "nosuchcmd" in cli.fails(127, "run", "nosuchcmd")


def test_output_may_exceed_the_tools_budget(cli):
    expected = subprocess.run(["seq", "1500000"], capture_output=True, check=True).stdout
    assert len(expected) > 8 << 20
    assert cli.ok("run", "seq", "1500000") == expected


def test_stdin_is_left_alone_without_i(cli, tmp_path):
    (tmp_path / "list").write_text("next item\n")
    with open(tmp_path / "list") as stdin:
        assert cli.ok("run", "cat", stdin=stdin) == b""
        assert stdin.read() == "next item\n"


@pytest.mark.parametrize("size", [0, 6 << 20])
def test_stdin_passes_whole(cli, size):
    data = random.Random(1).randbytes(size)
    assert cli.ok("run", "-i", "cat", input=data) == data


def test_stdin_and_stdout_are_live(cli):
    with cli.start("run", "-i", "sh", "-c", "read a; echo got $a; read b; echo got $b",
                   stdin=subprocess.PIPE, bufsize=0) as process:
        for word in (b"one\n", b"two\n"):
            process.stdin.write(word)
            assert process.stdout.readline() == b"got " + word
        assert process.wait(60) == 0


@pytest.mark.parametrize("script", ["head -1", "head -1; exec <&-; sleep 0.5"])
def test_endless_stdin_ends_with_the_command(cli, script):
    with subprocess.Popen(["yes"], stdout=subprocess.PIPE) as yes:
        assert cli.ok("run", "-i", "sh", "-c", script, stdin=yes.stdout) == b"y\n"


def test_unreadable_stdin_is_no_empty_input(cli, tmp_path):
    directory = os.open(tmp_path, os.O_RDONLY)
    done = cli("run", "-i", "wc", "-c", stdin=directory)
    os.close(directory)
    assert (done.returncode, done.stdout) == (125, b"")
    assert b"cannot pass on stdin" in done.stderr


def test_json(cli):
    done = cli("run", "--json", "-i", "sh", "-c", r"cat; printf '\377' >&2; echo >f; exit 3",
               input="é".encode())
    result = json.loads(done.stdout)
    assert (done.returncode, done.stderr) == (3, b"")
    assert (result["exit_code"], result["stdout"], result["stderr"]) == (3, "é", "\ufffd")
    assert [change["path"] for change in result["files_changed"]] == ["f"]


def test_json_reports_a_failure_too(cli):
    done = cli("run", "--json", "--image", "no-such-image", "true")
    assert done.returncode == 125
    assert "no-such-image" in json.loads(done.stdout)["error"]["message"]


def test_timeout(cli, tmp_path):
    for seconds in (2, 10, 50):  # On a slow host, the first may come before the command has begun.
        done = cli("run", f"--timeout={seconds}", "--out", ".", "sh", "-c",
                   "printf half >&2; : >begun; sleep 600")
        if (tmp_path / "begun").exists():
            break
    assert (done.returncode, done.stderr.decode().splitlines()) == (124, [
        "half", f"glovebox: killed (TIMEOUT): the command was still running after {seconds} s; "
        "raise --timeout"])


def test_memory(cli):
    done = cli("run", "--memory", "128MiB", "python3", "-uc", "print('a'); x = b'x' * (1 << 30)")
    assert (done.returncode, done.stdout) == (137, b"a\n")
    assert done.stderr.endswith(b"(MEMORY): the command needed more than 128 MiB; raise --memory\n")


def test_limits_above_the_ceiling_are_refused(cli):
    assert "wall_clock_seconds" in cli.fails(125, "run", "--timeout", "99999", "true")
    assert "memory_bytes" in cli.fails(125, "run", "--memory", "1TiB", "true")


def test_a_long_timeout_raises_the_runs_limit_and_cancel_is_explained(cli, server):
    before = active_runs(server).keys()
    with cli.start("run", "--timeout", "1800", "sh", "-c", "echo up; sleep 600") as process:
        assert process.stdout.readline() == b"up\n"
        (run,) = [run for run_id, run in active_runs(server).items() if run_id not in before]
        assert run["limits"]["wall_clock_seconds"] == 1800
        cli.ok("cancel", run["run_id"])
        done = cli.wait(process)
    assert done.returncode == 137 and b"(CANCELLED): another client" in done.stderr


def test_the_operators_limits(start_server, tmp_path):
    limits = {"wall_clock_seconds": 1, "pids_max": 32, "workspace_bytes": "64MiB"}
    cli = Cli(tmp_path, GLOVEBOX_URL=start_server({"sandbox": {"pool": 0, "limits": limits}}).url)
    script = ("run", "--timeout", "60", "sh", "-c")
    assert cli.ok(*script, "sleep 1.5; echo outlived") == b"outlived\n"
    assert "pids_max" in cli.fails(137, *script, "for i in $(seq 60); do sleep 50 & done; wait")
    assert "the 64 MiB or" in cli.fails(137, *script, "head -c 100M /dev/zero >big")


def test_ctrl_c_kills_the_command_and_keeps_its_files(cli, tmp_path):
    with cli.start("run", "--out", "out", "sh", "-c", "echo 1 >f; echo up; sleep 600") as process:
        assert process.stdout.readline() == b"up\n"
        process.send_signal(signal.SIGINT)
        done = cli.wait(process)
    assert (done.returncode, done.stderr) == (130, b"glovebox: killed (CANCELLED): interrupted\n")
    assert (tmp_path / "out/f").read_text() == "1\n"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_stalled_reader_holds_the_command_back_but_no_signal(cli, server, number):
    before = active_runs(server).keys()
    with cli.start("run", "sh", "-c", "(sleep 0.5; touch later) & head -c 200M /dev/zero; "
                   "touch finished") as process:
        assert process.stdout.read(1) == b"\0"
        (run_id,) = active_runs(server).keys() - before
        files = f"/v1/runs/{run_id}/files"
        wait_for(lambda: server.api.request("GET", f"{files}/later").status == 200, "the marker")
        assert server.api.request("GET", f"{files}/finished").status == 404
        process.send_signal(number)
        assert process.wait(60) == 128 + number


def test_a_closed_stdout_ends_it_quietly(cli):
    with cli.start("run", "yes") as process:
        assert process.stdout.readline() == b"y\n"
        process.stdout.close()
        assert (process.wait(60), process.stderr.read()) == (128 + signal.SIGPIPE, b"")


def test_a_full_disk_under_stdout_is_a_failure(cli):
    with open("/dev/full", "wb") as full:
        assert "No space left" in cli.fails(125, "run", "echo", "hi", stdout=full)
