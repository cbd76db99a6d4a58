"""What the executor checks, keeps ready and cleans up, whatever its client does."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from harness.executor import STDOUT, Connection, Executor, Refused, executor_cgroups, frozen
from harness.server import STATE, Server, open_files, stat_of
from harness.waiting import wait_for

CANCELLED, EXPIRED, SERVICE_SHUTDOWN = 6, 7, 8


@pytest.fixture(scope="module")
def executor():
    settings = {"pool": 0, "max_sandboxes": 3, "reaper_interval_seconds": 600}
    with contextlib.closing(Server({"sandbox": settings})) as server:
        yield Executor(server.start())


@pytest.fixture
def handle(executor):
    provisioned = executor.provision()
    yield provisioned
    executor.ask("destroy", handle=provisioned)


def started(executor, handle):
    connection = executor.start(handle, "sh", "-c", "echo a; sleep 600")
    assert connection.until(STDOUT) == b"a\n"
    return connection


def alerts(executor, event):
    return [record for record in executor.server.events(event) if record["level"] == "alert"]


@pytest.mark.parametrize("change, words", [
    ({"image_digest": "sha256:" + "0" * 64}, "sha256:000"),
    ({"image_digest": "base"}, "not a name"),
    ({"memory_bytes": 17 << 30}, "ceiling"),
    ({"pids_max": 0}, "at least"),
    ({"wall_clock_seconds": None}, "wall_clock_seconds"),
    ({"tenant_id": "../a"}, "tenant_id"),
    ({"environment": ["PATH=/workspace"]}, "PATH"),
    ({"egress_mode": 1, "destinations": [{"host": "a.example.com", "port": 443}]}, "a.example.com"),
])
def test_a_bad_spec_is_rejected(executor, change, words):
    with pytest.raises(Refused, match=f"execution_rejected: .*{words}"):
        executor.provision(**change)


def test_a_bad_request_is_rejected(executor):
    with pytest.raises(Refused, match="speaks protocol 1"):
        executor.ask("status", protocol=2)
    with pytest.raises(Refused, match="no such operation"):
        executor.ask("shell")
    with Connection(executor.path) as connection, pytest.raises(Refused, match="malformed"):
        connection.socket.sendall(b"GET / HTTP/1.1\r\n\r\n")
        connection.reply()


def test_another_user_is_refused_even_past_the_sockets_mode(executor):
    source = ("import socket; s = socket.socket(socket.AF_UNIX); s.connect('execd.sock'); "
              "print(s.recv(999)[8:])")

    def ask():
        return subprocess.run([sys.executable, "-c", source], cwd=executor.path.parent, user=65534,
                              capture_output=True, text=True, timeout=60)
    assert "PermissionError" in ask().stderr
    executor.path.chmod(0o666)
    try:
        assert "serves only root and worker_user" in ask().stdout
    finally:
        executor.path.chmod(0o600)


def test_a_damaged_image_is_rejected(start_server, tmp_path):
    real = Path("/var/lib/glovebox/images/base").resolve()
    tmp_path.chmod(0o755)
    shutil.copy(real, tmp_path)
    (tmp_path / "base").symlink_to(real.name)
    executor = Executor(start_server({"sandbox": {"image_dir": str(tmp_path), "pool": 0}}))
    with (tmp_path / real.name).open("r+b") as image:
        image.write(b"x")
    with pytest.raises(Refused, match="execution_rejected: .*damaged"):
        executor.provision()
    (tmp_path / real.name).unlink()


def test_max_sandboxes(executor, handle):
    others = [executor.provision(), executor.provision()]
    with pytest.raises(Refused, match="execution_unavailable: .*max_sandboxes"):
        executor.provision()
    executor.ask("destroy", handle=others.pop())
    for other in [*others, executor.provision()]:
        executor.ask("destroy", handle=other)


def test_the_start_budget(start_server):
    settings = {"start_budget_seconds": 1, "pool": 0, "trial_boot": False}
    executor = Executor(start_server({"sandbox": settings}))
    with frozen(executor.server) as root:
        with pytest.raises(Refused, match="execution_unavailable: .*start_budget_seconds"):
            executor.provision()
    wait_for(lambda: not any(path.is_dir() for path in root.iterdir()), "the clean-up")


def test_destroy_leaves_nothing_and_erases_the_volume(executor, handle):
    with started(executor, handle) as command:
        host = executor.footprint(handle)
        held = open_files(executor.server.pid("glovebox-execd"))
        (backing,) = [link for link in held if held[link].endswith(f"{host.id} (deleted)")]
        with backing.open("rb") as volume:
            assert os.fstat(volume.fileno()).st_blocks > 0
            executor.ask("destroy", handle=handle)
            assert os.fstat(volume.fileno()).st_blocks == 0
        assert command.reply()["killed_by"] == CANCELLED
    assert [thing for thing in host.remains() if thing != host.loop] == []
    wait_for(lambda: not host.remains(), "the loop device, which udev may have open")
    with pytest.raises(Refused, match="workspace_lost"):
        executor.start(handle, "true")


def test_the_hard_cap(start_server):
    executor = Executor(start_server({"sandbox": {"hard_cap_seconds": 3, "pool": 0}}))
    handle = executor.provision()
    assert handle["expires_at_ms"] - handle["created_at_ms"] == 3000
    with executor.start(handle, "sleep", "600") as command:
        assert command.reply()["killed_by"] == EXPIRED
    wait_for(lambda: executor.sandboxes() == [], "the sandbox to go")


def test_shutdown_reports_itself_and_leaves_nothing(start_server):
    server = start_server({"sandbox": {"pool": 1}})
    executor = Executor(server)
    handle = executor.provision()
    with started(executor, handle) as command:
        host = executor.footprint(handle)
        server.stop()
        assert command.reply()["killed_by"] == SERVICE_SHUTDOWN
    wait_for(lambda: not host.remains(), "the clean-up")
    assert not any(root.exists() for root in executor_cgroups(server))


def test_the_pool_is_warm_refilled_and_frozen(start_server):
    executor = Executor(start_server({"sandbox": {"pool": 1}}))
    handles = []
    for change in ({}, {}, {"pids_max": 100}):
        wait_for(lambda: executor.ask("status")["pooled"] == 1, "the pool")
        handles.append(executor.provision(**change))
    events = executor.server.events("sandbox.provisioned")
    assert [event["from"] for event in events] == ["pool", "pool", "boot"]
    assert len({handle["environment_id"] for handle in handles}) == 3

    state = executor.footprint(handles[0]).cgroup_file("cgroup.events", "freezer.state")
    for _ in range(2):
        wait_for(lambda: {"FROZEN", "frozen 1"} & set(state.read_text().splitlines()), "the freeze")
        with executor.start(handles[0], "true") as command:
            assert command.reply()["exit_code"] == 0


def test_a_dead_kernel_is_an_unknown_outcome_and_keeps_the_files(executor, handle):
    with executor.start(handle, "sh", "-c", "echo kept >f; echo a; sleep 600") as command:
        command.until(STDOUT)
        os.kill(executor.footprint(handle).kernel, signal.SIGKILL)
        with pytest.raises(Refused, match="outcome_unknown"):
            command.reply()
    with executor.start(handle, "cat", "f") as command:
        assert command.until(STDOUT) == b"kept\n"


def test_a_guest_that_does_not_answer_is_killed_from_the_host(executor, handle):
    with started(executor, handle) as command:
        kernel = executor.footprint(handle).kernel
        os.kill(kernel, signal.SIGSTOP)
        # Its other threads run on, and could answer, until one has taken the signal.
        wait_for(lambda: stat_of(kernel)[STATE] == b"T", "the kernel to stop")
        command.socket.sendall(bytes([0, 0, 0, 0, 0, 0, 0, 11]))
        assert command.reply()["killed_by"] == CANCELLED
    assert not Path(f"/proc/{kernel}").exists()


def test_a_dead_keeper_ends_its_sandbox(executor, handle):
    host = executor.footprint(handle)
    os.kill(host.keeper, signal.SIGKILL)
    wait_for(lambda: not host.remains(), "the clean-up")


def test_a_restarted_executor_cleans_up_after_itself_alone(start_server, executor, handle):
    crashing = Executor(start_server({"sandbox": {"pool": 0}}))
    idle, busy = crashing.provision(), crashing.provision()
    with started(crashing, busy):
        left = [crashing.footprint(each) for each in (idle, busy)]
        wait_for(lambda: any(row["frozen"] for row in crashing.sandboxes()), "the freeze")
        os.kill(crashing.server.pid("glovebox-execd"), signal.SIGKILL)
    wait_for(lambda: len(crashing.server.events("executor.started")) == 2, "the restart")
    wait_for(lambda: not any(host.remains() for host in left), "the clean-up")
    with executor.start(handle, "true") as command:
        assert command.reply()["exit_code"] == 0


def assert_suspected(executor, host, action, words):
    with pytest.raises(Refused, match=f"sandbox_escape_suspected: .*{words}"):
        action()
    (alert,) = [record for record in alerts(executor, "sandbox.escape_suspected")
                if record["environment"] == host.id]
    assert words in alert["cause"]
    wait_for(lambda: not host.remains(), "the sandbox to be destroyed")


def test_another_tenants_handle_raises_the_alert(executor, handle):
    assert_suspected(executor, executor.footprint(handle),
                     lambda: executor.start({**handle, "tenant_id": "other"}, "true"), "tenant")


def test_a_swapped_workspace_raises_the_alert(executor, handle):
    host = executor.footprint(handle)
    (host.volume / "workspace").rename(host.volume / "moved")
    (host.volume / "tmp").rename(host.volume / "workspace")
    assert_suspected(executor, host, lambda: executor.start(handle, "true"), "inode")


def test_a_surviving_process_raises_the_alert_and_is_killed(executor, handle):
    host = executor.footprint(handle)
    with subprocess.Popen(["sleep", "60"]) as survivor:
        (host.cgroups[0] / "cgroup.procs").write_text(str(survivor.pid))
        assert_suspected(executor, host, lambda: executor.ask("destroy", handle=handle), "survived")
        assert survivor.wait() == -signal.SIGKILL


def test_a_destroy_that_keeps_failing_raises_an_alert_and_is_retried(start_server):
    settings = {"reaper_interval_seconds": 1, "destroy_failures_before_alert": 2, "pool": 0}
    executor = Executor(start_server({"sandbox": settings}))
    # Without keep, so short an interval has the sandbox reaped if its worker stalls for 1.5 s.
    with executor.server.api.start_run(keep="files") as run:
        run.command("true")
        handle = executor.handle_of(run)
        host = executor.footprint(handle)
        (obstacle := host.cgroups[0] / "obstacle").mkdir()
        try:
            with pytest.raises(Refused, match="execution_unavailable: .*keeps trying"):
                executor.ask("destroy", handle=handle)
            (alert,) = wait_for(lambda: alerts(executor, "sandbox.destroy_failed"), "the alert")
            assert alert["attempts"] == 2
        finally:
            obstacle.rmdir()
    wait_for(lambda: not host.remains(), "the retry")
