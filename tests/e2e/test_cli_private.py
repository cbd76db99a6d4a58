"""The private server of `glovebox run`. Each test gives a --config or has a /run of its own, so
that it never meets a server that the host is running."""

import contextlib
import json
import os
import secrets
import signal
from pathlib import Path

import pytest

from harness.cli import Cli
from harness.server import Server, descendants, has_ended, program_of, started_by
from harness.waiting import wait_for

RUN = ("run", "--config", "glovebox.yaml")
OWN_RUN = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs tmpfs /run && exec "$@"', "sh"]


@pytest.fixture
def cli(tmp_path):
    (tmp_path / "glovebox.yaml").write_text("{}")
    return Cli(tmp_path)


class Traces:
    """The processes and the directory of a `glovebox run` whose command has started."""

    def __init__(self, process):
        assert process.stdout.readline() == b"y\n"
        self.programs = {pid: program_of(pid) for pid in descendants(process.pid)}
        (executor,) = [pid for pid in started_by(process.pid)
                       if program_of(pid) == "glovebox-execd"]
        arguments = Path(f"/proc/{executor}/cmdline").read_text().split("\0")
        (state,) = [word for word in arguments if word.startswith("state_dir=")]
        self.directory = Path(state.removeprefix("state_dir=")).parent
        assert self.directory.parent == Path("/var/tmp") and self.directory.is_dir()

    def survivors(self):
        return [name for pid, name in self.programs.items() if name and program_of(pid) == name]


def test_it_is_started_only_if_the_default_socket_has_no_server(cli):
    assert cli.ok("run", "echo", "private", prefix=OWN_RUN) == b"private\n"
    with contextlib.closing(Server(prefix=OWN_RUN)) as server:
        server.configure({"listen": [server.url, "unix:/run/glovebox/api.sock"],
                          "sandbox": {"pool": 0}})
        beside_it = ["nsenter", "--mount", f"--target={server.start().process.pid}"]
        assert cli.ok("run", "echo", "shared", prefix=beside_it) == b"shared\n"
        runs = json.loads(cli.ok("ps", "--all", "--json", prefix=beside_it))["runs"]
        assert [run["state"] for run in runs] == ["finished"]


def test_it_is_silent_and_lists_more_files_than_a_shared_server(cli):
    result = json.loads(cli.ok(*RUN, "--json", "sh", "-c", "seq 1100 | xargs touch"))
    assert len(result["files_changed"]) == 1100


def test_it_takes_limits_from_the_file_but_not_its_state_or_listeners(cli, tmp_path):
    (tmp_path / "glovebox.yaml").write_text(f"""
        deployment_mode: production
        auth_mode: token
        state_dir: {tmp_path}/state
        listen: ["unix:{tmp_path}/api.sock"]
        sandbox: {{limits: {{wall_clock_seconds: 1}}}}
    """)
    assert "after 1 s" in cli.fails(124, *RUN, "sleep", "600")
    assert os.listdir(tmp_path) == ["glovebox.yaml"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGPIPE])
def test_nothing_is_left_behind(cli, number):
    script = "yes" if number == signal.SIGPIPE else "echo y; sleep 600"
    with cli.start(*RUN, "sh", "-c", script, start_new_session=True) as process:
        traces = Traces(process)
        if number == signal.SIGPIPE:
            process.stdout.close()
        else:
            os.killpg(process.pid, number)
        assert process.wait(60) == 128 + number
    assert traces.survivors() == [] and not traces.directory.exists()


def test_the_next_one_removes_what_a_killed_one_left_and_nothing_else(cli, request):
    foreign = Path(f"/var/tmp/glovebox-private-{secrets.token_hex(3)}")
    foreign.mkdir(0o750)
    request.addfinalizer(foreign.rmdir)
    os.chown(foreign, 4242, 4242)
    foreign.chmod(0o700)
    with cli.start(*RUN, "sh", "-c", "echo y; sleep 600") as living:
        kept = Traces(living)
        with cli.start(*RUN, "sh", "-c", "echo y; sleep 600") as killed:
            left = Traces(killed)
        wait_for(lambda: all(map(has_ended, left.programs)), "the daemons to follow their parent")
        cli.ok(*RUN, "true")
        wait_for(lambda: not left.directory.exists(), "the abandoned state to go")
        assert kept.directory.exists() and foreign.exists() and living.poll() is None
        living.terminate()
        living.wait(60)


def test_a_failure_to_start_is_shown(cli, tmp_path):
    (tmp_path / "glovebox.yaml").write_text("sandbox:\n  pol: 1\n")
    assert "glovebox.yaml:2" in cli.fails(125, *RUN, "true")
    (tmp_path / "glovebox.yaml").write_text(f"sandbox: {{image_dir: {tmp_path}/glovebox.yaml}}")
    message = cli.fails(125, *RUN, "true")
    assert "Not a directory" in message and "the private server did not start" in message
    assert '"event"' not in message


def test_it_needs_root(cli):
    # In a new user namespace with no map, a process is nobody, but can still read the build.
    nobody = [*OWN_RUN, "unshare", "--user"]
    assert "no server is running, and starting a private server needs root" in cli.fails(
        125, "run", "true", prefix=nobody)
    assert "needs root" in cli.fails(1, "serve", "--config", "glovebox.yaml", prefix=nobody)
