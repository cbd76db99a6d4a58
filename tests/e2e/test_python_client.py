"""The Python client, against real servers."""

import asyncio
import contextlib
import hashlib
import inspect
import io
import os
import pickle
import random
import re
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.build import ROOT
from harness.sdk import Relay, glovebox
from harness.sealed import SealedNetwork, allowlist
from harness.server import Server
from harness.tenants import FAKE, client, free_port
from harness.waiting import wait_for

errors, Glovebox = glovebox.errors, glovebox.Glovebox
NOISE = random.Random(1).randbytes(3 << 20)


@pytest.fixture
def box(server):
    with Glovebox(server.url) as made:
        yield made


@pytest.fixture
def run(box):
    with box.run() as started:
        yield started


@pytest.fixture
def relay(server):
    with contextlib.closing(Relay(server)) as started:
        yield started


def pipe_of(data):
    reading, writing = os.pipe()

    def feed():
        with open(writing, "wb") as file:
            file.write(data)
    threading.Thread(target=feed).start()
    return open(reading, "rb")


def exercise(box):
    with box.run(labels={"by": "a&b=c é"}) as run:
        run.write("noise", NOISE)
        assert run.read("noise") == NOISE
        with run.stream(["cat", "noise"]) as output:
            assert b"".join(chunk.data for chunk in output) == NOISE
        assert box.read_artifact(run.export("noise")) == NOISE
        assert [found.run_id for found in box.runs(state="active", labels={"by": "a&b=c é"})] == [
            run.id]
    assert box.run_info(run.id).state == "finished"


@pytest.fixture
def listening():
    """A server that is yet to be started, and the address of its TCP listener."""
    address = f"127.0.0.1:{free_port()}"
    with contextlib.closing(Server()) as server:
        server.configure({"listen": [server.url, address], "sandbox": {"pool": 0}})
        yield server, address


def test_it_works_over_the_socket_and_tcp(listening, monkeypatch):
    server, address = listening
    monkeypatch.setenv("GLOVEBOX_URL", server.start().url)
    exercise(Glovebox())
    exercise(Glovebox(f"http://{address}/"))


def test_it_works_over_tls_with_a_token(listening, monkeypatch, tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    subprocess.run(["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=test",
                    "-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key],
                   check=True, capture_output=True)
    server, address = listening
    server.configure({**server.settings, "auth_mode": "token",
                      "tls": {"certificate_file": str(certificate), "key_file": str(key)}})
    url = f"https://{address}"
    monkeypatch.setenv("GLOVEBOX_TOKEN", client(server.start(), "acme").token)
    with pytest.raises(errors.ExecutionUnavailable, match="GLOVEBOX_CA_FILE"):
        Glovebox(url).run()
    with pytest.raises(errors.Unauthenticated):
        Glovebox(url, "wrong", ca_file=certificate).upload_artifact(NOISE)
    monkeypatch.setenv("GLOVEBOX_CA_FILE", str(certificate))
    exercise(Glovebox(url))
    asyncio.run(cancel_a_command(glovebox.AsyncGlovebox(url)))


def test_bad_settings_are_explained(tmp_path):
    for url in ("localhost:7480", "unix:", "http://user:secret@localhost", "http://a:99999"):
        with pytest.raises(errors.Configuration, match="^the URL must be"):
            Glovebox(url)
    with pytest.raises(errors.Configuration, match="line break"):
        Glovebox("unix:x", "token\n")
    with pytest.raises(errors.Configuration, match="none.pem"):
        Glovebox("https://127.0.0.1", ca_file=tmp_path / "none.pem")
    with pytest.raises(errors.ExecutionUnavailable, match="glovebox serve"):
        Glovebox(f"unix:{tmp_path}/none").run()


def test_every_error_code_has_an_exception():
    codes = set(re.findall(r'\] = "(\w+)"', (ROOT / "src/base/error.c").read_text()))
    known = {kind.code for kind in errors.GloveboxError.__subclasses__()}
    assert codes - known == {"ok", "workspace_escape"}  # The API calls that tool_validation.


def test_results_are_values_and_errors_are_exceptions(box, run):
    result = run.command("cat >a; echo é; exit 3", stdin=b"\xff")
    assert (result.exit_code, result.ok, result.stdout) == (3, False, "é\n")
    assert result.files_changed == [
        glovebox.FileChange("a", "CREATED", 1, hashlib.sha256(b"\xff").hexdigest())]
    assert result.expires_at > run.info.created_at
    assert run.script("print(input())", stdin="typed\n", check=True).stdout == "typed\n"
    whole = run.command(["seq", "300000"]).output_artifacts.stdout
    assert box.read_artifact(whole).endswith(b"\n300000\n")
    with pytest.raises(errors.CommandFailed, match="exited with 1\nwhy") as failed:
        run.command("echo why >&2; false", check=True)
    assert pickle.loads(pickle.dumps(failed.value)).result.stderr == "why\n"
    for kind, attempt in [(errors.ToolValidation, lambda: run.command([])),
                          (errors.ToolValidation, lambda: run.stream([])),
                          (errors.ToolValidation, lambda: run.write("../a", NOISE)),
                          (errors.NotFound, lambda: run.read("none")),
                          (errors.NotFound, lambda: run.call("../finish")),
                          (errors.PolicyDenied, lambda: run.fetch("https://api.example.com/")),
                          (errors.ExecutionRejected, lambda: box.run(image="none"))]:
        with pytest.raises(kind):
            attempt()


def test_a_run_is_always_finished(box):
    with pytest.raises(KeyboardInterrupt), box.run() as run:
        raise KeyboardInterrupt
    with box.run() as suspended:
        suspended.suspend()
    with box.run() as cancelled:
        cancelled.cancel()
    assert [box.run_info(each.id).state for each in (run, suspended, cancelled)] == [
        "finished", "finished", "cancelled"]


def test_a_fenced_holder_leaves_the_run_to_the_next(box):
    with box.run() as first:
        second = box.resume(first.id)
        for attempt in (first.list_files, first.resume):
            with pytest.raises(errors.LeaseLost):
                attempt()
    with second:
        assert second.info.lease_epoch == 2 and second.list_files().entries == []


def test_heartbeats_keep_a_run_until_it_is_dropped(box):
    earlier = set(threading.enumerate())  # Other tests' runs may still await the collector.
    with box.run(lease_seconds=3) as kept:
        dropped = box.run(lease_seconds=3).id
        wait_for(lambda: box.run_info(dropped).state == "suspended", "the lapse")
        assert box.run_info(kept.id).state == "active"
    wait_for(lambda: all(thread.name != "glovebox-heartbeat" or thread in earlier
                         for thread in threading.enumerate()), "the heartbeats to stop")


def test_output_comes_as_it_is_written_and_leaving_kills(run):
    source = r"printf '\342\202'; until [ -e go ]; do sleep 0.02; done; printf '\254'; echo e >&2"
    with run.stream_script(source, language="bash") as output:
        assert next(output) == glovebox.Chunk("stdout", b"\342\202", "")
        run.write("go", "")
        assert {chunk.stream: chunk.text for chunk in output} == {"stdout": "€", "stderr": "e\n"}
    assert output.result.ok
    with run.stream("echo started; sleep 600") as output:
        next(output)
    assert run.command(["pgrep", "sleep"]).exit_code == 1


def test_a_directory_goes_there_and_back(run, tmp_path):
    names = ["a/b/報告 %41?#.txt", os.fsdecode(b"latin\xe9"), r"back\xe9slash", "line\nbreak"]
    source, target = tmp_path / "tree", tmp_path / "copy"
    for directory in ("a/b", "empty", ".git"):
        (source / directory).mkdir(parents=True)
    for name in [*names, ".git/HEAD"]:
        (source / name).write_bytes(os.fsencode(name))
    (source / names[1]).chmod(0o755)
    (source / "link").symlink_to("a")
    run.upload(source, exclude=[".git"])
    assert run.command("readlink tree/link").stdout == "a\n"
    with pytest.warns(UserWarning, match="tree/link"):
        assert sorted(run.download("tree", target)) == sorted(target / name for name in names)
    assert all((target / name).read_bytes() == os.fsencode(name) for name in names)
    assert [os.access(target / name, os.X_OK) for name in names] == [False, True, False, False]
    assert (target / "empty").is_dir() and not os.path.lexists(target / "link")
    run.command("ln -s tree/a short", check=True)
    assert run.download("short", tmp_path / "a") == [tmp_path / names[0]]
    assert run.download(f"tree/{names[0]}", tmp_path / "one") == [tmp_path / "one"]


def test_a_download_is_complete_and_stays_in_its_directory(run, tmp_path):
    run.command("mkdir many; cd many; seq 1200 | xargs mkdir; echo last >999/file", check=True)
    assert run.download(".", tmp_path / "all") == [tmp_path / "all/many/999/file"]
    assert len(os.listdir(tmp_path / "all/many")) == 1200
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "linked").mkdir()
    (tmp_path / "linked/999").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(errors.ToolValidation, match="leads out"):
        run.download("many", tmp_path / "linked")
    run.command("truncate -s 1T sparse", check=True)
    with pytest.raises(errors.TooLarge):
        run.download("sparse", tmp_path / "elsewhere/sparse")
    assert os.listdir(tmp_path / "elsewhere") == []


def test_a_file_that_is_replaced_stays_private(run, tmp_path):
    target = tmp_path / "private"
    target.write_text("old")
    target.chmod(0o600)
    for mode, expected in ((0o644, 0o600), (0o755, 0o700), (0o644, 0o600)):
        run.write("file", "new", mode=mode)
        run.download("file", target)
        assert (target.read_text(), target.stat().st_mode & 0o777) == ("new", expected)


def test_a_file_goes_into_a_directory_that_is_named_as_one(run, tmp_path):
    (tmp_path / "a.csv").write_text("1")
    run.upload(tmp_path / "a.csv", "data/")
    run.upload(tmp_path / "a.csv", ".")
    assert run.read("data/a.csv") == run.read("a.csv") == b"1"
    assert run.download("data/a.csv", f"{tmp_path}/out/") == [tmp_path / "out/a.csv"]
    assert run.download("data", f"{tmp_path}/copy/") == [tmp_path / "copy/a.csv"]


def test_artifacts_come_from_files_pipes_and_runs(box, run, tmp_path):
    (tmp_path / "a&b é.csv").write_text("x,y\n")
    table = box.artifact(box.upload_artifact(tmp_path / "a&b é.csv", run_id=run.id))
    assert (table.filename, table.media_type) == ("a&b é.csv", "text/csv")
    assert box.artifacts(run_id=run.id) == [table]
    with pipe_of(NOISE) as pipe:
        piped = box.upload_artifact(pipe)
    run.import_artifact(piped.artifact_id, "noise")
    kept = run.export("noise")
    run.finish(attach=[kept])
    box.download_artifact(kept.artifact_id, tmp_path / "noise")
    assert (tmp_path / "noise").read_bytes() == NOISE and box.artifact(kept).expires_at is None
    box.delete_artifact(piped)
    with pytest.raises(errors.NotFound):
        box.read_artifact(piped)


def test_damage_on_the_way_is_caught(relay, tmp_path):
    box = Glovebox(relay.url)
    (tmp_path / "file").write_text("mine")
    with box.run() as run:
        run.write("a", "intact")
        artifact = run.export("a")
        relay.damage = (b"intact", b"broken")
        for attempt in (lambda: run.read("a"), lambda: run.download("a", tmp_path / "file"),
                        lambda: box.download_artifact(artifact, tmp_path / "file"),
                        lambda: run.write("b", "intact"), lambda: box.upload_artifact(b"intact")):
            with pytest.raises(errors.ArtifactIntegrity):
                attempt()
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("file", "mine")]
    assert relay.connections < 6  # for a dozen requests


def test_only_what_is_safe_is_tried_again(relay):
    with Glovebox(relay.url).run() as run:
        for lose, attempt in [(b"run_command", lambda: run.command("echo once >>log")),
                              (b"run_command", lambda: run.stream("true"))]:
            relay.lose, relay.losses = lose, 2
            with pytest.raises(errors.OutcomeUnknown):
                attempt()
            assert relay.losses == 1
        source = io.BytesIO(b"skipped, kept")
        source.seek(9)
        relay.lose, relay.losses = b"PUT", 2
        run.write("a", source)
        relay.lose, relay.losses = b"GET", 2
        assert (run.read("a"), run.read("log"), relay.losses) == (b"kept", b"once\n", 0)
        relay.lose, relay.losses = b"PUT", 2
        with pytest.raises(errors.OutcomeUnknown), pipe_of(b"once") as pipe:
            run.write("b", pipe)
        relay.lose, relay.losses = b"finish", 1
    assert run.info.state == "finished" and relay.losses == 0


def test_it_waits_for_capacity(start_server):
    server = start_server({**FAKE, "tenants": {"max_sandboxes": 1}})
    box = Glovebox(server.url)
    with box.run() as first, box.run() as second, ThreadPoolExecutor() as pool:
        first.write("a", "")
        with pytest.raises(errors.ExecutionUnavailable) as refused:
            with Glovebox(server.url, capacity_timeout=0).run() as hasty:
                hasty.list_files()
        assert refused.value.retryable
        waiting = pool.submit(second.write, "noise", NOISE)
        wait_for(lambda: len(server.events("request.failed")) > 2, "two more refusals")
        first.finish()
        waiting.result()
        assert second.read("noise") == NOISE


def test_an_approval_is_asked_for_given_and_used(start_server):
    egress = {"mode": "allowlist", "destinations": allowlist("api.example.com", ports=[443])}
    url = "https://api.example.com/hello"
    with SealedNetwork() as network:
        box = Glovebox(start_server({**FAKE, "egress": egress}, prefix=network.prefix).url)
        with box.run() as run:
            with pytest.raises(errors.ApprovalRequired) as asked:
                run.fetch(url)
            (approval,) = box.approvals(run_id=run.id)
            assert asked.value.destinations == approval.destinations == [
                glovebox.Destination("api.example.com", 443)]
            assert box.approve(asked.value.approval_id).state == "approved"
            run.resume()
            assert run.fetch(url, approval_id=approval.approval_id).body == "hello\n"
            with pytest.raises(errors.ApprovalRequired) as asked:
                run.fetch(url)
            assert box.deny(asked.value.approval_id).state == "denied"
        with box.run(approve=["sandbox_network"]) as run:
            assert run.fetch(url).status == 200


@pytest.mark.parametrize("name", ["Glovebox", "Run", "Output", "Process", "Attachment", "Forward",
                                  "FileSystem", "Watch"])
def test_the_async_classes_have_every_member(name):
    def members(kind):
        return {name: callable(member) and inspect.signature(member)
                for name, member in inspect.getmembers(kind) if not name.startswith("_")}
    assert members(getattr(glovebox, f"Async{name}")) == members(getattr(glovebox, name))


async def until_exists(run, path):
    deadline = time.monotonic() + 60
    while path not in [entry.path for entry in (await run.list_files()).entries]:
        assert time.monotonic() < deadline
        await asyncio.sleep(0.02)


async def cancel_a_command(box):
    async with box.run() as run:
        task = asyncio.create_task(run.command("touch started; sleep 600"))
        await until_exists(run, "started")
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled() and (await run.command(["pgrep", "sleep"])).exit_code == 1


def test_cancelling_a_task_kills_its_command(server):
    asyncio.run(cancel_a_command(glovebox.AsyncGlovebox(server.url)))


def test_a_cancelled_task_still_finishes_its_run(server, box):
    async def work(reading):
        async with glovebox.AsyncGlovebox(server.url).run() as run:
            async with run.stream("echo one; sleep 600") as output:
                async for chunk in output:
                    reading.set_result((run.id, chunk.text))

    async def cancel_it():
        reading = asyncio.get_running_loop().create_future()
        task = asyncio.create_task(work(reading))
        await reading
        while task.cancel():
            await asyncio.sleep(0)
        return reading.result()

    run_id, text = asyncio.run(cancel_it())
    assert text == "one\n" and box.run_info(run_id).state == "finished"


def test_many_waiting_calls_do_not_block_the_others(server):
    async def crowd():
        run = await glovebox.AsyncGlovebox(server.url).run()
        first = asyncio.create_task(run.command("touch on; until [ -e go ]; do sleep 0.02; done"))
        await until_exists(run, "on")
        others = asyncio.gather(*(run.command(["echo", str(number)]) for number in range(40)))
        await asyncio.sleep(0)
        await run.write("go", "")
        assert (await first).ok
        assert [int(result.stdout) for result in await others] == list(range(40))
        await run.finish()

    asyncio.run(crowd())
