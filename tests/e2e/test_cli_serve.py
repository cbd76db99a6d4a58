"""`glovebox serve`, and the operator's commands: ps, cancel and drain."""

import json
import os
import signal
from pathlib import Path

import pytest

from harness.cli import Cli
from harness.server import program_of
from harness.waiting import wait_for

DAEMONS = ["glovebox-execd", "glovebox-worker"]
FAKE = {"sandbox": {"mechanism": "fake"}}
NO_POOL = {"sandbox": {"pool": 0}}


def variables_of(pid):
    entries = Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
    return {entry.partition(b"=")[0].decode() for entry in entries if entry}


def test_the_daemons_are_set_apart(start_server):
    server = start_server(NO_POOL, {"INVENTED_SECRET": "s3cr3t"})
    executor, worker = map(server.pid, DAEMONS)
    assert variables_of(executor) <= {"ASAN_OPTIONS", "UBSAN_OPTIONS"}
    assert "INVENTED_SECRET" in variables_of(worker)
    assert (os.getsid(executor), os.getsid(worker)) == (executor, worker)


def test_the_fake_needs_no_executor_and_ctrl_c_stops_it(start_server):
    server = start_server(FAKE)
    assert server.pids("glovebox-execd") == []
    server.process.send_signal(signal.SIGINT)
    assert server.process.wait(60) == 0


def test_a_dead_daemon_is_restarted_alone_and_sighup_ends_nothing(start_server):
    server = start_server(NO_POOL)
    for restarts, (victim, other) in enumerate([DAEMONS, DAEMONS[::-1]], 1):
        spared = server.pid(other)
        server.process.send_signal(signal.SIGHUP)
        os.kill(server.pid(victim), signal.SIGKILL)
        wait_for(lambda: len(server.events("daemon.restarted")) == restarts, "the restart")
        assert server.pid(other) == spared
    server.wait_until_ready()
    assert server.cli("run", "echo", "back").stdout == b"back\n"
    assert [(event["daemon"], event["status"]) for event in server.events("daemon.exited")] == [
        (daemon, 137) for daemon in DAEMONS]


def test_restarts_back_off_and_a_missing_daemon_fails_the_stop(start_server):
    server = start_server(FAKE)
    server.config.write_text("broken: [")
    os.kill(server.pid("glovebox-worker"), signal.SIGKILL)
    wait_for(lambda: len(server.events("daemon.restart_failed")) >= 3, "three attempts")
    delays = [event["restart_in_ms"] for event in server.events("daemon.restart_failed")]
    assert delays[:3] == [100, 200, 400]
    process, server.process = server.process, None
    process.terminate()
    assert process.wait(60) == 1


def test_the_daemons_follow_a_killed_launcher(start_server):
    server = start_server(NO_POOL)
    daemons = [server.pid(name) for name in DAEMONS]
    process, server.process = server.process, None
    process.kill()
    process.wait()
    wait_for(lambda: not any(map(program_of, daemons)), "the daemons to stop")


def test_a_failure_to_start_is_plain(start_server, tmp_path):
    server, cli = start_server(NO_POOL), Cli(tmp_path)
    assert "already using state_dir" in cli.fails(1, "serve", "--config", server.config)
    (tmp_path / "a.yaml").write_text(f'{{state_dir: state, listen: "{server.url}"}}')
    message = cli.fails(1, "serve", "--config", "a.yaml")
    assert "api.sock" in message and "glovebox-worker did not start" in message
    assert "missing.yaml" in cli.fails(1, "serve", "--config", "missing.yaml")
    server.wait_until_ready()


@pytest.fixture
def fake(start_server):
    return start_server(FAKE)


@pytest.fixture
def cli(fake, tmp_path):
    return Cli(tmp_path, GLOVEBOX_URL=fake.url)


def states(cli, *options):
    runs = json.loads(cli.ok("ps", "--json", *options))["runs"]
    return {run["run_id"]: run["state"] for run in runs}


def test_ps(fake, cli):
    active, suspended, finished = (fake.api.start_run(labels={"job": name}) for name in "abc")
    suspended.post("suspend").ok()
    finished.post("finish").ok()
    assert states(cli) == {active.id: "active", suspended.id: "suspended"}
    assert states(cli, "--all") == {**states(cli), finished.id: "finished"}
    heading, *rows = (line.split() for line in cli.ok("ps").decode().splitlines())
    table = {row[0]: dict(zip(heading, row, strict=True)) for row in rows}
    assert table.keys() == {active.id, suspended.id}
    assert (table[active.id]["STATE"], table[active.id]["LABELS"]) == ("active", "job=a")


def test_cancel_by_id_goes_on_past_an_unknown_one(fake, cli):
    chosen, spared = fake.api.start_run(), fake.api.start_run()
    done = cli("cancel", "unknown", chosen.id)
    assert (done.returncode, done.stdout.decode()) == (1, f"{chosen.id}\n")
    assert done.stderr.startswith(b"glovebox: unknown: ")
    assert states(cli, "--all") == {chosen.id: "cancelled", spared.id: "active"}


def test_cancel_by_label_takes_every_run_with_all_the_labels(fake, cli):
    chosen = {fake.api.start_run(labels={"team": "a&b =c", "job": "1"}).id for _ in range(101)}
    spared = {fake.api.start_run(labels=labels).id
              for labels in ({"team": "a&b =c", "job": "2"}, {"job": "1"}, {})}
    command = ("cancel", "--label", "team=a&b =c", "--label", "job=1")
    assert set(cli.ok(*command).decode().split()) == chosen
    assert states(cli).keys() == spared
    assert "no active or suspended run matches" in cli.fails(0, *command)


def test_drain_refuses_new_runs_and_waits_for_the_rest(fake, cli):
    first, second = fake.api.start_run(), fake.api.start_run()
    with cli.start("drain") as drain:
        assert drain.stderr.readline() == b"Waiting for 2 active runs to end.\n"
        fake.api.request("POST", "/v1/runs", {}).error(503, "execution_unavailable")
        first.post("finish").ok()
        assert drain.stderr.readline() == b"Waiting for 1 active run to end.\n"
        second.post("finish").ok()
        done = cli.wait(drain)
    assert done.returncode == 0 and done.stdout.startswith(b"Drained.")
    cli.ok("drain", "--undo")
    assert fake.api.start_run().created["state"] == "active"


def test_a_drain_that_is_undone_fails(fake, cli):
    fake.api.start_run()
    with cli.start("drain") as drain:
        assert drain.stderr.readline().startswith(b"Waiting")
        cli.ok("drain", "--undo")
        done = cli.wait(drain)
    assert done.returncode == 1 and b"admits runs again" in done.stderr
