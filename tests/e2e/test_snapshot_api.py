"""Snapshots and forks through the worker: the API, the store, the CLI and the Python client."""

import asyncio
import contextlib
import hashlib
import json
import os
import random

import pytest

from harness import snapshots
from harness.cluster import holds_sandbox
from harness.mock_s3 import MockS3, error
from harness.sdk import glovebox
from harness.server import NO_QUARANTINE, peak_kib
from harness.snapshots import fork, listed, read, stored_files, take
from harness.storage import MIB, serving
from harness.storage import listed as artifacts
from harness.tenants import FAKE, client
from harness.waiting import wait_for

CAP = 8 * MIB
SETTINGS = {"snapshots": {"max_bytes": CAP}, "tenants": {"max_sandboxes": 4}}
COUNTER = """
import sys
count = 0
for line in sys.stdin:
    count += int(line)
    print(count, flush=True)
"""


@pytest.fixture(scope="module")
def shared():
    with serving(settings=SETTINGS) as started:
        yield started


@pytest.fixture
def server(shared):
    yield shared
    for run in shared.api.request("GET", "/v1/runs?state=active,suspended").ok()["runs"]:
        shared.api.request("POST", f"/v1/runs/{run['run_id']}/cancel", {}).ok()
    for snapshot in listed(shared.api):
        shared.api.request("DELETE", path_of(snapshot)).ok()


def path_of(snapshot):
    return f"/v1/snapshots/{snapshot['snapshot_id']}"


def test_a_run_starts_from_a_snapshot_with_its_files_and_limits(server):
    run = server.api.start_run(limits={"pids_max": 77})
    run.sh("echo one >a; echo two >/tmp/b")
    reply = take(run, name="first")
    snapshot = reply.ok()
    run.sh("echo later >a")
    run.post("finish").ok()
    assert reply.status == 201 and not snapshot["memory"] and snapshot["expires_at"] is None
    assert stored_files(server)[snapshot["snapshot_id"]].stat().st_size == snapshot["byte_count"]
    for named in (snapshot["snapshot_id"], "first"):
        assert server.api.request("GET", f"/v1/snapshots/{named}").ok() == snapshot
        copy = server.api.start_run(snapshot=named)
        result = copy.sh("cat a /tmp/b; echo mine >a")
        assert result["stdout"] == "one\ntwo\n" and not result["workspace_fresh"]
        assert copy.created["limits"]["pids_max"] == 77 and not snapshots.note(result)
    copy.post("resume").ok()
    result = copy.sh("cat a")
    assert result["stdout"] == "one\n" and result["workspace_fresh"]
    assert "as the run began" in snapshots.note(result)
    assert [call["outcome"] for call in run.audit() if call["tool"] == "snapshots.create"] == ["ok"]
    assert server.metric("glovebox_snapshot_bytes") == snapshot["byte_count"]
    tenant = server.api.request("GET", "/v1/tenant").ok()
    assert tenant["usage"]["snapshot_bytes"] == snapshot["byte_count"]
    assert tenant["settings"]["snapshot_bytes"] == CAP and artifacts(server.api) == []
    server.api.request("GET", f"/v1/artifacts/{snapshot['snapshot_id']}").error(404, "not_found")


def test_keys_names_and_pages(server, run):
    first = take(run, "key").ok()
    assert take(run, "key").ok() == first and first["expires_at"]
    take(run, "key", name="other").error(400, "bad_request")
    second = take(run, name="taken").ok()
    assert "delete it" in take(run, name="taken").error(400, "bad_request")
    take(run, name="../a").error(400, "bad_request")
    page = server.api.request("GET", "/v1/snapshots?limit=1").ok()
    assert page["snapshots"] == [second]
    assert listed(server.api, f"cursor={page['next_cursor']}&run={run.id}") == [first]
    server.api.request("POST", "/v1/runs", {"snapshot": "missing"}).error(404, "not_found")


def test_a_deleted_snapshot_lasts_for_the_runs_that_start_from_it(server, run):
    run.put("a", b"kept").ok()
    unused, used = take(run).ok(), take(run, name="used").ok()
    copy = server.api.start_run(snapshot="used")
    for snapshot in (unused, used):
        server.api.request("DELETE", path_of(snapshot)).ok()
        server.api.request("GET", path_of(snapshot)).error(404, "not_found")
    assert unused["snapshot_id"] not in stored_files(server)
    assert copy.get("a").body == b"kept"
    assert run.audit()[0]["arguments"] == {"snapshot_id": used["snapshot_id"]}


def test_the_cap_refuses_a_snapshot_and_harms_nothing(server, run):
    run.put("a", random.randbytes(5 * MIB)).ok()
    first = take(run).ok()
    assert "snapshots.max_bytes" in take(run).error(507, "quota_exceeded")
    assert listed(server.api) == [first] and read(run, "stat -c %s a") == f"{5 * MIB}\n"
    server.api.request("DELETE", path_of(first)).ok()
    take(run).ok()


@pytest.mark.parametrize("damage", [
    pytest.param(lambda data: data[:-1] + bytes([data[-1] ^ 1]), id="bit"),
    pytest.param(lambda data: data[:-1], id="cut", marks=pytest.mark.long),
    pytest.param(None, id="missing", marks=pytest.mark.long)])
def test_a_damaged_snapshot_is_not_used(server, run, damage):
    run.put("a", random.randbytes(2 * MIB)).ok()
    snapshot = take(run).ok()
    file = stored_files(server)[snapshot["snapshot_id"]]
    sound, aside = file.read_bytes(), file.with_name("aside")
    file.write_bytes(damage(sound)) if damage else file.rename(aside)
    copy = server.api.start_run(snapshot=snapshot["snapshot_id"])
    reply = copy.tool("sandbox.run_command", command=["true"])
    assert reply.json["error"]["code"] == "artifact_integrity", reply.body
    assert snapshot["snapshot_id"] in reply.json["error"]["message"]
    assert not holds_sandbox(server, copy)
    file.write_bytes(sound) if damage else aside.rename(file)
    assert copy.get("a").body == run.get("a").body


def test_copies_go_their_own_ways_without_the_store(server):
    run = server.api.start_run(env={"WHO": "parent"}, keep="files")
    run.sh("echo base >log")
    before = set(stored_files(server))
    copies = fork(run, count=2)
    assert set(stored_files(server)) <= before
    for number, each in enumerate([run, *copies]):
        result = each.sh(f"echo {number} $WHO >>log; cat log")
        assert result["stdout"] == f"base\n{number} parent\n" and not result["workspace_fresh"]
    assert all(copy.created["keep"] == "files" and copy.created["has_sandbox"] for copy in copies)
    assert "max_sandboxes" in run.post("fork", {"count": 2}).error(503, "execution_unavailable")
    assert len(server.api.request("GET", "/v1/runs?state=active").ok()["runs"]) == 3
    run.post("fork", {"count": 65}).error(400, "bad_request")


def test_memory_goes_on_in_a_copy_and_from_a_snapshot(server, run):
    process = run.tool("process.start", command=["python3", "-c", COUNTER]).ok()["process_id"]

    def add(where, number):
        where.tool("process.write", process_id=process, input=f"{number}\n").ok()
        return int(wait_for(lambda: where.tool("process.read", process_id=process,
                                               wait_seconds=5).ok()["stdout"], "the sum"))
    assert add(run, 5) == 5
    (copy,) = fork(run, memory=True)
    snapshot = take(run, memory=True).ok()
    later = server.api.start_run(snapshot=snapshot["snapshot_id"])
    assert snapshot["memory"] and [add(run, 1), add(copy, 2), add(later, 3)] == [6, 7, 8]


def test_an_image_is_not_removed_from_under_a_snapshot(server, run, tmp_path):
    """A stand-in for the image lies in a directory of the test's own."""
    file = tmp_path / "images" / os.readlink("/var/lib/glovebox/images/base")
    config = tmp_path / "glovebox.yaml"
    config.write_text(f"state_dir: {server.state_dir}\nsandbox.image_dir: {file.parent}")

    def remove(*options):
        file.parent.mkdir(exist_ok=True)
        file.touch()
        done = server.cli("image", "rm", "--config", config, *options, run.created["image_digest"],
                          text=True)
        assert file.exists() == (done.returncode != 0)
        return done.stderr
    take(run).ok()
    assert "cannot be restored without this image" in remove()
    assert remove("--force") == ""


def test_the_command_line(server):
    def cli(*arguments):
        done = server.cli(*arguments, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip(), done.stderr
    _, said = cli("run", "--keep", "files", "sh", "-c", "echo hello >a")
    (run,) = [each["run_id"] for each in server.api.request(
        "GET", "/v1/runs?state=suspended").ok()["runs"]]
    assert f"glovebox resume {run}" in said
    assert 'kept (use "glovebox resume")' in server.cli("exec", run, "true", text=True).stderr
    cli("resume", run)
    shown, said = cli("exec", run, "cat", "a")
    assert shown == "hello" and "back with its files" in said
    made, _ = cli("snapshot", "create", run, "--name", "greeting")
    assert made in cli("snapshot", "list")[0]
    assert json.loads(cli("snapshot", "list", "--json")[0])["snapshots"][0]["name"] == "greeting"
    assert cli("run", "--snapshot", "greeting", "cat", "a")[0] == "hello"
    copies = cli("fork", run, "--count", "2")[0].split()
    assert [cli("exec", copy, "cat", "a")[0] for copy in copies] == ["hello"] * 2
    cli("suspend", run)
    assert cli("snapshot", "rm", "greeting")[0] == "greeting"
    assert server.cli("snapshot", "rm", "greeting").returncode == 1


def test_the_python_client(server):
    async def go_on(name):
        async with glovebox.AsyncGlovebox(server.url) as box:
            async with box.run(snapshot=name) as run:
                (copy,) = await run.fork()
                async with copy:
                    await box.delete_snapshot(await copy.snapshot())
                    return await copy.read("a")
    with glovebox.Glovebox(server.url) as box, box.run(keep="files") as run:
        run.write("a", "hello")
        snapshot = run.snapshot(name="greeting")
        assert box.snapshots(run_id=run.id) == [snapshot] == [box.snapshot("greeting")]
        run.suspend()
        assert run.info.keep == "files" and run.info.saved_at
        run.resume()
        assert run.read("a") == asyncio.run(go_on(snapshot)) == b"hello"


def test_leaving_with_finishes_a_kept_run_only_when_its_work_is_done(server):
    with glovebox.Glovebox(server.url) as box:
        with pytest.raises(KeyError), box.run(keep="files") as run:
            run.write("a", "hello")
            raise KeyError
        with box.resume(run.id) as run:
            run.suspend()
        with box.resume(run.id) as run:
            assert run.read("a") == b"hello"
        assert run.info.state == "finished"


def test_the_fake_refuses_by_name(start_server):
    api = start_server(FAKE).api
    reply = api.request("POST", "/v1/runs", {"keep": "files"})
    assert "fake" in reply.json["error"]["message"]
    assert "fake" in take(api.start_run()).json["error"]["message"]


@pytest.mark.long
@pytest.mark.parametrize("backend", ["sqlite+filesystem", "postgres+s3"])
def test_a_large_snapshot_streams_and_sweeps_spare_it(backend):
    def objects():
        if server.s3:
            return {key.split("/")[-1] for key in server.s3.keys() if key.startswith(".snapshots/")}
        return set(stored_files(server))
    with serving(backend, environment=NO_QUARANTINE) as server:
        run = server.api.start_run()
        old, orphan, named = take(run).ok(), take(run).ok(), take(run, name="n").ok()
        digest = read(run, "head -c 200M /dev/urandom >a; sha256sum a")
        worker = server.pid("glovebox-worker")
        before = peak_kib(worker)
        large = take(run, "key").ok()
        assert read(server.api.start_run(snapshot=large["snapshot_id"]), "sha256sum a") == digest
        assert peak_kib(worker) - before < 100 * 1024 and take(run, "key").ok() == large
        assert listed(server.api, f"run={run.id}") == [large, named, orphan, old]
        server.restart(f"DELETE FROM snapshots WHERE snapshot_id = '{orphan['snapshot_id']}';"
                       "UPDATE snapshots SET expires_at = 1 "
                       f"WHERE snapshot_id = '{old['snapshot_id']}'")
        wait_for(lambda: objects() == {large["snapshot_id"], named["snapshot_id"]}, "the sweeps")
        assert listed(server.api) == [large, named]


@pytest.mark.long
def test_an_unreachable_store_costs_neither_the_sandbox_nor_the_earlier_snapshot():
    with contextlib.closing(MockS3()) as mock, serving(s3=mock) as server:
        run = server.api.start_run(keep="files")
        run.put("a", b"first").ok()
        run.post("resume").ok()
        data = random.randbytes(6 * MIB)
        run.put("a", data).ok()
        earlier = listed(server.api)
        mock.fault = lambda request: error(500, "InternalError")
        take(run).error(503, "store_unavailable")
        assert "stays active" in run.post("suspend").error(503, "store_unavailable")
        assert "failed" in run.show()["save_problem"] and listed(server.api) == earlier
        assert read(run, "sha256sum a").split()[0] == hashlib.sha256(data).hexdigest()
        mock.fault = lambda request: None
        assert server.api.start_run(snapshot=earlier[0]["snapshot_id"]).get("a").body == b"first"
        run.post("resume").ok()
        mock.fault = lambda request: error(500, "InternalError")
        run.get("a").error(503, "store_unavailable")
        mock.fault = lambda request: None
        assert run.get("a").body == data


@pytest.mark.long
def test_a_snapshot_must_pass_the_present_policy(start_server):
    server = start_server({"auth_mode": "token", "policy": {"root": "allow"}})
    api = client(server, "acme")
    run = api.start_run(root=True, limits={"pids_max": 300})
    run.sh("echo mine >/etc/changed")
    take(run, name="rooted").ok()
    copy = api.start_run(snapshot="rooted")
    assert copy.created["root"] and read(copy, "cat /etc/changed") == "mine\n"
    api.request("POST", "/v1/runs", {"snapshot": "rooted", "root": False}).error(400, "bad_request")
    api.request("POST", "/v1/runs", {"snapshot": "rooted", "image": "data"}).error(
        400, "bad_request")

    def refusal(**override):
        server.stop()
        server.configure({**server.settings, "tenants": {"overrides": {"acme": override}}})
        server.start()
        return api.request("POST", "/v1/runs", {"snapshot": "rooted"}).json["error"]["message"]
    assert "no root" in refusal(policy={"root": "deny"})
    assert "pids_max" in refusal(limits={"pids_max": 100}, ceilings={"pids_max": 200},
                                 snapshot_bytes=1)
    take(api.start_run()).error(507, "quota_exceeded")


@pytest.mark.long
def test_a_copy_that_finds_no_room_starts_later_from_the_store(start_server):
    server = start_server({"sandbox": {"max_sandboxes": 2, "pool": 0},
                           "tenants": {"max_sandboxes": 8}})
    run = server.api.start_run()
    run.put("a", b"then").ok()
    waiting, placed = sorted(fork(run, count=2), key=lambda copy: copy.created["has_sandbox"])
    assert placed.created["has_sandbox"] and not waiting.created["has_sandbox"]
    run.put("a", b"later").ok()
    run.post("finish").ok()
    assert listed(server.api) == [] and waiting.get("a").body == placed.get("a").body == b"then"
