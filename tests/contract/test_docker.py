"""The docker mechanism, on a real Docker Engine: the contract, and what is special to it."""

import contextlib
import json
import os
import signal
from pathlib import Path

import pytest

from harness.cells import cell, value
from harness.docker import private_engine
from harness.executor import Executor, executor_cgroups, read_or_empty
from harness.host import altered, glovebox, hiding
from harness.images import archive, busybox, entry
from harness.processes import check_in_short
from harness.programs import executor_of, run_program
from harness.reach import check_files_and_ports
from harness.sealed import SealedNetwork, allowlist
from harness.server import Server
from harness.waiting import wait_for

LIMITS = {"memory_bytes": 128 << 20, "pids_max": 32, "workspace_bytes": 32 << 20}


@pytest.fixture(scope="module")
def engine():
    with private_engine() as started:
        yield started


@pytest.fixture
def on_docker(engine, start_server):
    return lambda **sandbox: start_server(engine.settings(**{"pool": 0, **sandbox}),
                                          **engine.options)


class LoopDevice:
    """The one under a path. A mount holds it, and its sequence number moves when it is let go."""

    def __init__(self, path):
        device = os.stat(path).st_dev
        self.sequence = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/diskseq")
        self.first = self.sequence.read_text()

    def is_held(self):
        return read_or_empty(self.sequence) == self.first


class Container:
    """A run's container, as the daemon and the host see it."""

    def __init__(self, engine, server, run):
        assert run.command("true")["exit_code"] == 0
        self.engine, self.id = engine, Executor(server).handle_of(run)["environment_id"]
        (self.details,) = json.loads(engine("inspect", f"glovebox-{self.id}").stdout)
        self.pid = self.details["State"]["Pid"]
        self.cgroups = [root / self.id for root in executor_cgroups(server)]
        self.image, self.volume = (LoopDevice(f"/proc/{self.pid}/root/{path}")
                                   for path in ("", "workspace"))

    def setting(self, *names):
        return next(int(path.read_text()) for name in names for cgroup in self.cgroups
                    if (path := cgroup / name).exists())

    def remains(self):
        """The image's device is not among them, since the executor keeps it for the next."""
        return ([name for name in self.engine.containers() if self.id in name]
                + [cgroup for cgroup in self.cgroups if cgroup.exists()]
                + [self.volume] * self.volume.is_held())


@pytest.mark.parametrize("suite", ["execution_test", "workspace_test"])
def test_contract(engine, on_docker, suite):
    server = on_docker()
    run_program(suite, *executor_of(server))
    server.stop()
    assert engine.containers() == []


def test_processes_files_and_ports(on_docker):
    with on_docker().api.start_run() as run:
        check_in_short(run)
        check_files_and_ports(run)


def test_the_container_is_hardened_and_leaves_nothing(engine, on_docker):
    server = on_docker()
    with server.api.start_run() as run, server.api.start_run() as other:
        container = Container(engine, server, run)
        given = container.details["HostConfig"]
        assert (given["NetworkMode"], given["ReadonlyRootfs"], given["SecurityOpt"],
                given["CapDrop"]) == ("none", True, ["no-new-privileges"], ["ALL"])
        for cgroup in container.cgroups:
            assert str(container.pid) in (cgroup / "cgroup.procs").read_text().split()
        assert "CapPrm:\t00000000000000e1" in Path(f"/proc/{container.pid}/status").read_text()
        assert run.sh("""whoami; id -gn; hostname; ls /sys/class/net; ls -d /handover /volume
            grep -E '^(CapPrm|NoNewPrivs|Seccomp):' /proc/self/status | cut -f2
            grep ' / ' /proc/mounts | cut -d' ' -f3-4 | cut -d, -f1-3
            python3 -c 'import multiprocessing as m; print(m.Pool(2).map(abs, [-1]))'
            cp /bin/echo /tmp && /tmp/echo ran >/dev/stdout""")["stdout"].split() == [
                "sandbox", "sandbox", "sandbox", "lo", "0" * 16, "1", "2", "erofs",
                "ro,nosuid,nodev", "[1]", "ran"]
        users = {int(each.command("id", "-u")["stdout"]) for each in (run, other)}
        assert len(users) == 2 and min(users) > 65535
        assert len(container.remains()) == 2 + len(container.cgroups)
    wait_for(lambda: not container.remains(), "the container to go")
    assert container.image.is_held()
    server.stop()
    wait_for(lambda: not container.image.is_held(), "the image to be let go")


def test_limits_hold_and_a_kill_spares_earlier_commands(engine, on_docker):
    server = on_docker()
    with server.api.start_run(limits=LIMITS) as run:
        container = Container(engine, server, run)
        assert container.setting("memory.max", "memory.limit_in_bytes") == LIMITS["memory_bytes"]
        assert container.setting("pids.max") < 1000
        assert run.sh("echo kept >f; tail -f /dev/null & ulimit -p")["stdout"] == "96\n"
        assert run.sh("for i in $(seq 25); do sleep 0.2 & done; wait")["exit_code"] == 0
        assert run.sh("for i in $(seq 60); do setsid sleep 600 & done")["killed_by"] == "PIDS"
        assert run.command("ps", "-o", "comm=", "-u", "sandbox")["stdout"] == "tail\nps\n"
        assert run.py("x = b'x' * (1 << 30)")["killed_by"] == "MEMORY"
        assert run.command("cat", "f")["stdout"] == "kept\n"
        assert engine.containers() == [f"glovebox-{container.id}"]


def test_a_restarted_executor_removes_a_frozen_container(engine, on_docker):
    server = on_docker()
    run = server.api.start_run()
    container = Container(engine, server, run)
    wait_for(lambda: Executor(server).handle_of(run)["frozen"], "the sandbox to freeze")
    os.kill(server.pid("glovebox-execd"), signal.SIGKILL)
    wait_for(lambda: len(server.events("executor.started")) == 2, "another executor")
    assert engine.containers() == []
    wait_for(lambda: not container.remains(), "the container's devices to go")


def test_ipv6_loopback_and_the_bridge(on_docker):
    with on_docker().api.start_run() as run:
        listen = "import socket; socket.create_server(('::1', 0), family=socket.AF_INET6)"
        assert run.py(listen)["exit_code"] == 0
        result = run.tool("sandbox.run_script", language="bash", source="""
            glovebox-call --get byte_count workspace.write_text path=f content=abc""").ok()
        assert result["stdout"] == "3\n", result
        cell(run, "x = 41")
        assert value(run, "x + 1") == "42"


def test_egress_goes_through_the_proxy(engine, start_server):
    settings = {**engine.settings(pool=0), "policy": {"sandbox_network": "allow"},
                "egress": {"mode": "allowlist", "destinations": allowlist("api.example.com")}}
    with SealedNetwork() as network:
        server = start_server(settings, prefix=[*network.prefix, *engine.options["prefix"]])
        with server.api.start_run() as run:
            fetch = ("curl", "-s", "http://api.example.com/hello")
            assert run.command(*fetch, network=True)["stdout"] == "hello\n"
            assert run.command(*fetch)["exit_code"] != 0
        server.stop()


def test_an_image_from_docker_save_with_a_project(engine, on_docker, tmp_path):
    (tmp_path / "root").write_bytes(archive([*busybox(), entry("app/f", b"1")]))
    assert engine("import", "--change=ENV A=2", tmp_path / "root", "mine").returncode == 0
    assert engine("save", "--output", tmp_path / "saved", "mine").returncode == 0
    (tmp_path / "config").write_text("sandbox.image_dir: images")
    assert glovebox("image", "import", "--config", tmp_path / "config", "--workspace-from=/app",
                    tmp_path / "saved", "base").returncode == 0
    with on_docker(image_dir=str(tmp_path / "images")).api.start_run() as run:
        result = run.sh("echo $A >>/app/f; cat f")
        assert (result["stdout"], result["files_changed"][0]["change"]) == ("12\n", "MODIFIED")


def test_a_pruned_empty_image_is_made_again(engine, on_docker):
    server = on_docker()
    assert engine("rmi", "glovebox-empty:1").returncode == 0
    with server.api.start_run() as run:
        assert run.command("true")["exit_code"] == 0


def test_the_doctor_finds_the_engine(engine):
    with contextlib.closing(Server(engine.settings())) as server:
        done = glovebox("doctor", "--config", server.config, **engine.options)
    version = engine("version", "--format={{.Server.Version}}").stdout.strip()
    assert done.returncode == 0 and f"Docker Engine {version} at {engine.socket}" in done.stdout


OLD_ENGINE = altered("""mount -t tmpfs none /usr/local/sbin
    printf '#!/bin/sh\\necho 1.40 19.03.15' | install /dev/stdin /usr/local/sbin/docker""")


@pytest.mark.parametrize("change, words", [
    ([], "sandbox.docker.daemon_socket"), (hiding("docker"), "install Docker Engine"),
    (OLD_ENGINE, "20.10 or later")], ids=["daemon", "client", "version"])
def test_a_lack_is_named(engine, tmp_path, change, words):
    settings = engine.settings(docker={"daemon_socket": str(tmp_path / "none")})
    prefix = engine.options["prefix"] + change
    with contextlib.closing(Server(settings)) as server:
        examined = glovebox("doctor", "--config", server.config, prefix=prefix)
        served = glovebox("serve", "--config", server.config, prefix=prefix)
    assert examined.returncode == 1 and words in examined.stdout
    assert served.returncode != 0 and words in served.stderr
