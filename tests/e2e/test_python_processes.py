"""The Python client's processes, ports and fs, against a real server."""

import asyncio
import base64
import contextlib
import http.client
import io
import os
import random
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest

from harness.sdk import Relay, glovebox
from harness.server import Server
from harness.tenants import free_port
from harness.waiting import wait_for

errors, Glovebox = glovebox.errors, glovebox.Glovebox
NOISE = random.Random(1).randbytes(3 << 20)
ECHO = """
import socket, threading
def echo(client):
    client.sendall(b"hello\\n")
    while data := client.recv(65536):
        client.sendall(data)
    client.sendall(b"bye")
    client.close()
server = socket.create_server(("127.0.0.1", 7000))
while True:
    threading.Thread(target=echo, args=(server.accept()[0],)).start()
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """With an ingress, and TLS beside its socket."""
    directory = tmp_path_factory.mktemp("tls")
    certificate, key = directory / "certificate.pem", directory / "key.pem"
    subprocess.run(["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=test",
                    "-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key],
                   check=True, capture_output=True)
    with contextlib.closing(Server()) as shared:
        address = f"127.0.0.1:{free_port()}"
        shared.configure({"listen": [shared.url, address],
                          "tls": {"certificate_file": str(certificate), "key_file": str(key)},
                          "ingress": {"listen": f"127.0.0.1:{free_port()}"}})
        shared.over_tls = Glovebox(f"https://{address}", ca_file=certificate)
        yield shared.start()


@pytest.fixture
def run(server):
    with Glovebox(server.url).run() as started:
        yield started


def read_until(attachment, text):
    seen = ""
    while text not in seen:
        seen += next(attachment).text


def test_commands_take_env_user_and_truncate(server):
    with Glovebox(server.url).run(env={"A": "run", "B": "run"}) as run:
        result = run.command("echo $A $B", env={"B": "é own"}, user="sandbox")
        assert (result.stdout, result.sandbox_events) == ("run é own\n", [])
        result = run.command("seq 100000; exit 3", maximum_output_bytes=1000,
                             on_output_limit="truncate")
        assert result.exit_code == 3 and result.stdout_truncated
        assert run.script("echo $B", language="bash", env={"B": "own"}).stdout == "own\n"
        assert run.start("echo $A $B", env={"A": "own"}).wait().stdout == "own run\n"
        with pytest.raises(errors.GloveboxError, match="user"):
            run.start("true", user="nobody")


def test_an_event_of_the_sandbox_is_a_value(server):
    with Glovebox(server.url).run(limits={"memory_bytes": 96 << 20}) as run:
        ended = run.start("dd if=/dev/zero of=/dev/null count=1 bs=200M").wait()
        assert ended.killed_by == "MEMORY"
        assert "MEMORY" in [event.kind for event in ended.sandbox_events]


def test_workspace_paths_may_be_spelled_in_full(run, tmp_path):
    run.write("/workspace/d/.a", "1")
    (tmp_path / "b").write_text("2")
    run.upload(tmp_path / "b", "/workspace")
    run.import_artifact(run.export("./d/.a"), "/workspace/./c")
    assert [run.read(path) for path in ("./d/.a", "/workspace/b", "c")] == [b"1", b"2", b"1"]
    assert [entry.path for entry in run.list_files("/workspace/").entries] == ["b", "c", "d"]
    assert run.command("pwd", working_directory="/workspace/d").stdout == "/workspace/d\n"
    assert run.download("./d/", tmp_path / "d") == [tmp_path / "d/.a"]
    for path in ("/workspaceb", "/b", "./../b", "/workspace/../b"):
        with pytest.raises(errors.ToolValidation):
            run.read(path)


def test_a_process_is_read_written_signalled_and_listed(run):
    process = run.start("echo up; cat >in; echo done >&2; exit 4")
    assert process.read(wait_seconds=30).stdout == "up\n"
    assert process.write(NOISE, end=True) == len(NOISE)
    ended = process.wait()
    assert (ended.exit_code, ended.stdout, ended.stderr) == (4, "", "done\n")
    assert run.read("in") == NOISE and "in" in [change.path for change in ended.files_changed]
    again = run.process(process.id).read(cursor=1, output_encoding="base64")
    assert base64.b64decode(again.stdout) == b"p\n"
    with run.start("trap 'exit 9' TERM; echo one; sleep 600 & wait") as patient:
        patient.read(wait_seconds=30)
        patient.signal("SIGTERM")
        assert patient.wait().exit_code == 9
    with run.start(["sleep", "600"]) as left:
        pass
    assert left.wait().exit_code == 137
    assert {each.pid: each.command for each in run.processes()}[left.pid] == ["sleep", "600"]
    with pytest.raises(errors.NotFound):
        run.process("none")


def test_a_wait_that_times_out_loses_no_output(run):
    process = run.start("echo one; touch said; read; echo two")
    run.command("until [ -e said ]; do sleep 0.02; done")
    with pytest.raises(TimeoutError):
        process.wait(1)
    process.write("\n")
    assert process.wait().stdout == "one\ntwo\n"
    with run.start("echo one; sleep 600") as process:
        process.read(wait_seconds=30)
        again = run.process(process.id)
        with pytest.raises(TimeoutError):
            again.wait(0)
        assert base64.b64decode(again.read(output_encoding="base64").stdout) == b"one\n"


def test_a_start_whose_answer_is_lost_happens_once(server):
    with contextlib.closing(Relay(server)) as relay:
        box = Glovebox(relay.url)
        relay.lose, relay.losses = b"POST /v1/runs ", 2
        with box.run(labels={"lost": "twice"}) as run:
            assert not relay.losses and len(box.runs(labels={"lost": "twice"})) == 1
            relay.lose, relay.losses = b"process.start", 2
            run.start("echo once >>log").wait()
            assert (relay.losses, run.read("log"), len(run.processes())) == (0, b"once\n", 1)
            assert len({run.start("true", idempotency_key="k").id for _ in range(2)}) == 1
            with pytest.raises(errors.BadRequest):
                run.start("true", idempotency_key="a\r\nb: c")


def test_an_attachment_carries_exact_bytes_both_ways(server):
    for box in (Glovebox(server.url), server.over_tls):
        with box.run() as run, run.start_attached("cat; echo e >&2; exit 2") as cat:
            assert cat.write(NOISE, end=True) == len(NOISE)  # with nobody reading yet
            chunks = list(cat)
            assert b"".join(each.data for each in chunks if each.stream == "stdout") == NOISE
            assert (cat.result.exit_code, cat.cursor) == (2, len(NOISE) + 2)


def test_detaching_kills_only_if_asked(run):
    process = run.start("echo one; read; echo two; sleep 600")
    with process.attach() as first:
        read_until(first, "one\n")
    with process.attach(cursor=first.cursor, kill_on_detach=True) as second:
        second.write("\n")
        assert next(second).text == "two\n"
    assert process.wait().killed_by == "CANCELLED"
    with run.start_attached("sleep 600") as attached:
        run.suspend()
        with pytest.raises(errors.GloveboxError):
            list(attached)


def test_a_terminal_is_resized_and_signalled(run):
    # It does not end in a read, where a shell would sit on a signal that came just before.
    script = ("trap 'exit 7' INT; stty size; read line; stty size; read line; stty size; "
              "while :; do sleep 0.1; done")
    with run.start_attached(["sh", "-c", script], terminal=(80, 24)) as shell:
        read_until(shell, "24 80")
        shell.resize(100, 30)
        shell.write("\n")
        read_until(shell, "30 100")
        run.process(shell.process_id).resize(90, 20)
        shell.write("\n")
        read_until(shell, "20 90")
        for attempt in (lambda: shell.signal("NONE"), lambda: shell.resize(65536, 1)):
            with pytest.raises(errors.ToolValidation):
                attempt()
        shell.signal("INT")
        list(shell)
    assert shell.result.exit_code == 7


def echoed(address):
    with socket.create_connection(address, 60) as connection, ThreadPoolExecutor() as pool:
        reading = pool.submit(connection.makefile("rb").read)
        connection.sendall(NOISE)
        connection.shutdown(socket.SHUT_WR)
        return reading.result() == b"hello\n" + NOISE + b"bye"


def test_a_port_is_forwarded(server, caplog):
    with server.over_tls.run() as run, run.forward(7000) as forward:
        with pytest.raises(TimeoutError, match="nothing listens"):
            run.wait_for_port(7000, timeout=0)
        with pytest.raises(ConnectionResetError):
            socket.create_connection(forward.address, 60).recv(1)
        assert "nothing listens" in caplog.text
        run.start(["python3", "-c", ECHO])
        run.wait_for_port(7000)
        with ThreadPoolExecutor() as pool:
            assert list(pool.map(echoed, [forward.address] * 3)) == [True] * 3
        with socket.create_connection(forward.address, 60) as idle:
            assert idle.recv(6) == b"hello\n"
            forward.close()
            with contextlib.suppress(ConnectionResetError):
                assert idle.recv(1) == b""
        wait_for(lambda: all(each.name != "glovebox-forward" for each in threading.enumerate()),
                 "its threads to end")


def test_a_port_gets_a_url(run):
    def get(url):
        parts = urlsplit(url)
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", parts.port)) as ingress:
            ingress.request("GET", "/page", headers={"Host": parts.netloc})
            return ingress.getresponse().read()
    run.write("page", "served")
    run.start("python3 -m http.server -b 127.0.0.1 8000")
    run.wait_for_port(8000)
    opened = run.open_port(8000)
    assert [each.port for each in run.ports()] == [8000] and get(opened.url) == b"served"
    run.close_port(8000)
    assert run.ports() == [] and get(opened.url) != b"served"


def test_fs_reaches_any_path(run, tmp_path):
    fs, name = run.fs, "/tmp/a b/報告 &%41+?#"
    written = fs.write(name, io.BytesIO(NOISE), mode=0o700)
    assert (written.kind, written.size_bytes, written.mode) == ("file", len(NOISE), 0o700)
    assert fs.read(name) == NOISE and fs.stat(name).path == name
    assert fs.download(name, tmp_path / "one") == [tmp_path / "one"]
    assert (tmp_path / "one").read_bytes() == NOISE
    fs.upload(tmp_path / "one", fs.mkdir("d/e").path + "/")
    assert fs.move("d/e/one", "d/two").path == "/workspace/d/two"
    assert sorted(each.kind for each in fs.list("d", depth=2).entries) == ["directory", "file"]
    assert fs.list("/etc", limit=1).truncated
    run.command("ln -s d link", check=True)
    assert (fs.stat("link").link_target, fs.stat("link", follow=True).kind) == ("d", "directory")
    for attempt in (lambda: fs.remove("d"), lambda: fs.write("/etc/new", ""),
                    lambda: fs.read(name, max_bytes=1000)):
        with pytest.raises(errors.GloveboxError):
            attempt()
    fs.remove("d", recursive=True)
    with pytest.raises(errors.NotFound):
        fs.stat("d")


def test_a_tree_goes_there_and_back(run, tmp_path):
    names = ["a/" + "報告" * 30, os.fsdecode(b"latin\xe9"), r"back\xe9slash", "line\nbreak"]
    source, target = tmp_path / "tree", tmp_path / "copy"
    for directory in ("a", "empty", ".git"):
        (source / directory).mkdir(parents=True)
    for name in [*names, ".git/HEAD"]:
        (source / name).write_bytes(os.fsencode(name) + NOISE[:300000])
    (source / names[1]).chmod(0o755)
    (source / "a/near").symlink_to("../empty")
    (source / "far").symlink_to(tmp_path)
    run.fs.upload(source, "/tmp/tree", exclude=[".git"])
    with pytest.warns(UserWarning, match="far"):
        assert sorted(run.fs.download("/tmp/tree", target)) == sorted(target / n for n in names)
    assert all((target / name).read_bytes() == (source / name).read_bytes() for name in names)
    assert [os.access(target / name, os.X_OK) for name in names] == [False, True, False, False]
    assert os.readlink(target / "a/near") == "../empty" and (target / "empty").is_dir()


def test_a_watch_tells_of_changes_until_it_is_closed(run):
    run.fs.mkdir("d")
    with ThreadPoolExecutor() as pool, run.fs.watch(recursive=True) as watch:
        run.command("mkdir d/new", check=True)
        assert next(watch) == glovebox.FileEvent("/workspace/d/new", "CREATED")
        rest = pool.submit(list, watch)
        run.command("true")
    assert rest.result() == []


def test_asyncio_has_it_all(server):
    async def work():
        async with glovebox.AsyncGlovebox(server.url).run() as run:
            async with run.fs.watch() as watch:
                await run.fs.write("echo.py", ECHO)
                assert (await anext(watch)).change == "CREATED"
            async with run.start("python3 echo.py") as echo, run.forward(7000) as forward:
                await run.wait_for_port(7000)
                assert await asyncio.to_thread(echoed, forward.address)
                with pytest.raises(asyncio.TimeoutError):
                    await asyncio.wait_for(echo.wait(), 0.1)
            assert (await (await run.process(echo.id)).wait()).exit_code == 137
            async with run.start_attached(["cat"]) as cat:
                with pytest.raises(asyncio.TimeoutError):
                    await asyncio.wait_for(anext(cat), 0.1)
                await cat.write("still here", end=True)
                assert "".join([chunk.text async for chunk in cat]) == "still here"
            assert cat.result.ok

    asyncio.run(work())
