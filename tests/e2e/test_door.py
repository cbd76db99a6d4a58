"""Who gets through an executor's door, what the others are told, and what the door can reach."""

import contextlib
import os
import shutil
import signal
import socket
import ssl
import struct
import subprocess
import threading
from pathlib import Path

import pytest

from harness import probes
from harness.build import BUILD
from harness.cluster import Cluster
from harness.door import ExecutorHost, Keys
from harness.executor import Connection, Refused
from harness.host import glovebox
from harness.programs import run_program
from harness.server import Server, program_of
from harness.tenants import FAKE, free_port
from harness.waiting import wait_for

FLAWED = {
    "expired": ("{own}", -1, "has expired", "has expired"),
    "of the other role": ("{other}", 1, "for another role", "it is not for a"),
    "of both roles": ("serverAuth,clientAuth", 1, "for another role", "it is not for a"),
    "of no role": ("", 1, "for another role", "it is not for a"),
}


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    return Keys(tmp_path_factory.mktemp("door") / "keys")


@pytest.fixture(scope="module")
def host(keys):
    with contextlib.closing(ExecutorHost(keys, {"sandbox": {"pool": 0}})) as made:
        yield made.start()


@contextlib.contextmanager
def logged(host, text):
    before = len(host.events("door.refused"))
    yield
    wait_for(lambda: any(text in event["message"] and event["peer"].startswith("127.0.0.")
                         for event in host.events("door.refused")[before:]), text)


def status_through(host, context):
    with Connection(connected=context.wrap_socket(host.connect())) as connection:
        connection.send({"protocol": 1, "op": "status"})
        return connection.reply()


@contextlib.contextmanager
def impostor(serve):
    """A server on loopback that gives one connection to `serve`. Yields its address."""
    def accept():
        with listener.accept()[0] as peer, contextlib.suppress(OSError):
            serve(peer)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(60)
        thread = threading.Thread(target=accept)
        thread.start()
        yield f"127.0.0.1:{listener.getsockname()[1]}"
        thread.join()


def until_closed(peer):
    while peer.recv(4096):
        pass


def tls_with(files, protocol="glovebox/1"):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*files[1:])
    context.set_alpn_protocols([protocol])

    def serve(peer):
        with context.wrap_socket(peer, server_side=True) as secured:
            until_closed(secured)
    return serve


def test_a_worker_gets_in(host, keys):
    run_program("door_test", host.address, *keys.files("worker"))
    run_program("door_test", f"localhost:{host.port}", *keys.issue("other", "clientAuth"))


@pytest.mark.parametrize("flaw", FLAWED)
def test_a_flawed_credential_is_refused_by_either_side(host, keys, flaw):
    purposes, days, told, found = FLAWED[flaw]
    files = keys.issue("flawed", purposes.format(own="clientAuth", other="serverAuth"), days)
    with logged(host, found):
        run_program("door_test", host.address, *files, told)
    files = keys.issue("flawed", purposes.format(own="serverAuth", other="clientAuth"), days)
    with impostor(tls_with(files)) as address:
        run_program("door_test", address, *keys.files("worker"), found)


def test_an_executors_own_key_opens_no_door(host, keys):
    with logged(host, "it is not for a worker"):
        run_program("door_test", host.address, *keys.files("executor"), "for another role")


def test_another_clusters_keys_are_refused_by_either_side(host, keys, tmp_path):
    foreign = Keys(tmp_path / "keys").files("worker")
    with logged(host, "it is not from cluster.ca_file"):
        run_program("door_test", host.address, keys.ca, *foreign[1:], "it refuses our certificate")
    run_program("door_test", host.address, *foreign, "it is not from cluster.ca_file")


def test_renewed_keys_open_the_old_door(host, keys, tmp_path):
    renewed = Keys(tmp_path / "keys", "--authority", keys.directory, "--days", "2")
    assert not (renewed.directory / "ca.key").exists()
    run_program("door_test", host.address, *renewed.files("worker"))


def test_two_authorities_are_trusted_while_one_replaces_the_other(keys, tmp_path):
    new, both = Keys(tmp_path / "keys"), tmp_path / "both.crt"
    both.write_text(keys.ca.read_text() + new.ca.read_text())
    settings = {"cluster": {"ca_file": str(both)}, "sandbox": {"pool": 0}}
    with contextlib.closing(ExecutorHost(new, settings)) as host:
        host.start()
        for each in (keys, new):
            run_program("door_test", host.address, both, *each.files("worker")[1:])


@pytest.mark.parametrize("change, message", [
    ({"credential": None}, "it showed no certificate"),
    ({"protocol": "glovebox/2"}, "another version of the protocol"),
    ({"protocol": None}, "does not speak Glovebox's protocol"),
    ({}, "does not speak TLS 1.3"),
])
def test_another_kind_of_client_is_refused(host, keys, change, message):
    assert status_through(host, keys.client_context())["sandboxes"] == []
    context = keys.client_context(**change)
    if not change:
        context.maximum_version = ssl.TLSVersion.TLSv1_2
    with logged(host, message), pytest.raises((OSError, struct.error)):
        status_through(host, context)


def test_plain_text_is_refused_by_either_side(host, keys):
    with logged(host, "it does not speak TLS"), Connection(connected=host.connect()) as connection:
        connection.send({"protocol": 1, "op": "status"})
        assert b"sandboxes" not in connection.file.read()

    def answer(peer):
        peer.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")
        until_closed(peer)
    with impostor(answer) as address:
        run_program("door_test", address, *keys.files("worker"), "it does not speak TLS")


def test_a_worker_is_told_of_another_version(keys):
    port = free_port()
    _, certificate, key = keys.files("executor")
    with subprocess.Popen(["openssl", "s_server", "-accept", f"127.0.0.1:{port}", "-alpn",
                           "glovebox/2", "-cert", certificate, "-key", key],
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE) as later:
        try:
            assert b"ACCEPT\n" in iter(later.stdout.readline, b"")
            run_program("door_test", f"127.0.0.1:{port}", *keys.files("worker"),
                        "another version of the protocol")
        finally:
            later.kill()


def test_a_worker_is_told_of_a_closed_port(keys):
    run_program("door_test", f"127.0.0.1:{free_port()}", *keys.files("worker"), "cannot connect")


def test_a_worker_is_told_of_a_door_without_an_executor(host, keys):
    path = host.state_dir / "execd/execd.sock"
    moved = path.rename(path.with_name("moved"))
    try:
        with logged(host, "cannot reach its executor"), pytest.raises(Refused) as refusal:
            status_through(host, keys.client_context())
        assert refusal.value.code == "execution_unavailable"
    finally:
        moved.rename(path)


@pytest.mark.long
def test_a_worker_gives_up_on_a_silent_door(keys):
    with impostor(until_closed) as address:
        run_program("door_test", address, *keys.files("worker"), "took more than 3 s")


@pytest.mark.long
def test_silent_strangers_are_bounded_and_keep_no_worker_out(keys):
    with contextlib.ExitStack() as stack:
        host = stack.enter_context(contextlib.closing(
            ExecutorHost(keys, {"sandbox": {"pool": 0}}))).start()
        door = host.pid("glovebox-door")
        os.kill(door, signal.SIGSTOP)  # So that they all arrive at once, however slow we are.
        strangers = [stack.enter_context(host.connect("127.0.0.2")) for _ in range(140)]
        strangers[0].sendall(b"\x16")  # The first byte of a handshake.
        with logged(host, "too many handshakes"), logged(host, "took more than 3 s"):
            os.kill(door, signal.SIGCONT)
            run_program("door_test", host.address, *keys.files("worker"))
        assert [stranger.recv(1) for stranger in strangers] == [b""] * 140
        assert len(host.events("door.refused")) == 140 - 128 + 1


def test_the_door_is_confined_and_alone_with_the_executor(host):
    assert host.pids("glovebox-worker") == [] and not (host.state_dir / "worker").exists()
    door = Path(f"/proc/{host.pid('glovebox-door')}")
    status = dict(line.split(":\t") for line in (door / "status").read_text().splitlines())
    assert "0" not in (status["Uid"] + " " + status["Gid"]).split()
    assert (int(status["CapPrm"], 16), status["NoNewPrivs"], status["Seccomp"]) == (0, "1", "2")
    assert (door / "root").resolve() == host.state_dir / "execd"
    assert os.readlink(door / "ns/net") != os.readlink("/proc/self/ns/net")
    assert b"PATH=" not in (door / "environ").read_bytes()


def test_only_the_door_links_tls():
    def links_tls(name):
        return b"libssl" in subprocess.check_output(["ldd", BUILD / f"bin/glovebox-{name}"])
    assert [name for name in ("execd", "keeper", "proxy", "door") if links_tls(name)] == ["door"]


FIND_KEY = """
def probe():
    roots = ["", *(f"/proc/{pid}/root" for pid in pids())]
    places = [root + given["path"] for root in roots]
    places += [f"/proc/{pid}/environ" for pid in pids()]
    return any(given["secret"] in contents(place) for place in places)
"""


def test_no_sandbox_can_read_the_key(start_server, keys):
    server = start_server({"cluster": {"listen": f"127.0.0.1:{free_port()}",
                                       **keys.settings("executor")}, "sandbox": {"pool": 0}})
    assert server.pids("glovebox-door")
    key = keys.files("executor")[2]
    given = {"path": str(key), "secret": key.read_text().splitlines()[2]}
    assert probes.outside(FIND_KEY, given)
    with server.api.start_run() as run:
        assert not probes.inside(run, FIND_KEY, given)


def test_the_door_is_restarted_and_ends_with_serve(keys):
    with contextlib.closing(ExecutorHost(keys, {"sandbox": {"pool": 0}})) as host:
        executor = host.start().pid("glovebox-execd")
        os.kill(host.pid("glovebox-door"), signal.SIGKILL)
        wait_for(lambda: host.events("daemon.restarted"), "the restart")
        run_program("door_test", host.address, *keys.files("worker"))
        daemons = [host.pid("glovebox-door"), host.pid("glovebox-execd")]
        assert daemons[1] == executor
        process, host.process = host.process, None
        process.kill()
        process.wait()
        wait_for(lambda: not any(map(program_of, daemons)), "the daemons to end")


def test_keys_are_private_and_never_overwritten(tmp_path):
    directory = Keys(tmp_path / "keys").directory
    private = [directory, *directory.glob("*.key")]
    modes = {path.name: path.stat().st_mode & 0o777 for path in private}
    assert modes == {"keys": 0o700, "ca.key": 0o600, "executor.key": 0o600, "worker.key": 0o600}
    for path in directory.glob("[ew]*"):
        path.unlink()
    (directory / "ca.crt").unlink()
    kept = (directory / "ca.key").read_bytes()
    again = glovebox("cluster", "keys", directory)
    assert again.returncode == 1 and "ca.key cannot be created: File exists" in again.stderr
    assert {path.name: path.read_bytes() for path in directory.iterdir()} == {"ca.key": kept}


@pytest.mark.parametrize("options, message", [
    (["--days", "0"], "--days takes"), (["--days", "1y"], "--days takes"),
    (["--authority", "/nonexistent"], "/nonexistent/ca.crt is missing"),
])
def test_keys_refuses_bad_options(tmp_path, options, message):
    assert message in glovebox("cluster", "keys", *options, tmp_path / "keys").stderr
    assert not (tmp_path / "keys").exists()


@pytest.mark.parametrize("flaw, message", [
    ("open", "chmod 600"), ("mismatched", "as the certificate's key"),
    ("missing", "No such file"), ("no port", "needs cluster.listen"), ("role", "--role takes"),
])
def test_an_executor_does_not_start_on_a_mistake(tmp_path, flaw, message):
    keys = Keys(tmp_path / "keys")
    key = keys.files("executor")[2]
    with contextlib.closing(ExecutorHost(keys, {"sandbox": {"pool": 0}})) as host:
        {"open": lambda: key.chmod(0o644), "missing": key.unlink,
         "mismatched": lambda: key.write_bytes(keys.files("worker")[2].read_bytes()),
         "no port": lambda: host.config.write_text(f"state_dir: {host.state_dir}"),
         "role": lambda: host.arguments.__setitem__(-1, "door")}[flaw]()
        done = glovebox("serve", *host.arguments)
        assert done.returncode != 0 and message in done.stderr


def test_a_worker_needs_no_root():
    with contextlib.closing(Server(FAKE, role="worker")) as server:
        for name in ("glovebox", "glovebox-worker"):  # The checkout may be out of its reach.
            shutil.copy(BUILD / "bin" / name, server.directory)
        shutil.chown(server.directory, 65534)
        server.prefix = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "sh", "-c",
                         'shift; exec "$0" "$@"', server.directory / "glovebox"]
        with server.start().api.start_run() as run:
            run.put("a", b"kept").ok()
            assert run.get("a").body == b"kept"
        assert server.events("worker.started")[0]["uid"] == 65534


@pytest.mark.long
@pytest.mark.once
def test_neither_a_quiet_command_nor_a_stalled_reader_counts_as_a_dead_peer(tmp_path):
    size = 100_000_000  # More than all the buffers on the way hold.
    with Cluster(tmp_path) as cluster:
        cluster.add_executor()
        api = cluster.add_worker().api
        with api.start_run() as quiet, api.start_run() as loud:
            asleep = quiet.stream("sh", "-c", "echo up; sleep 45; echo done")
            stalled = loud.stream("head", "-c", str(size), "/dev/zero", maximum_output_bytes=size)
            received = len(next(stalled)[1])
            assert asleep.result()["exit_code"] == 0
            for event, data in stalled:
                received += len(data) * (event == "stdout")
            assert (event, data.get("exit_code"), received) == ("result", 0, size)
