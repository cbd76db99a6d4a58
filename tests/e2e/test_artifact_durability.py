"""What is acknowledged lasts, and what fails leaves nothing."""

import contextlib
import http.client
import json
import os
import random
import signal
import socket
import subprocess
import time

import pytest

from harness.host import altered
from harness.storage import MIB, download, listed, path_of, serving, sha256, upload
from harness.tenants import FAKE
from harness.waiting import wait_for


def upload_and_kill(server, rng, data, commit_seconds):
    """Kills the worker in the body, or around its commit. Returns the reference, if one came."""
    worker = server.pid("glovebox-worker")
    sent = data if rng.random() < 0.7 else data[:rng.randrange(len(data))]
    connection = server.api.send("POST", f"/v1/artifacts?filename={sha256(data)}", sent,
                                 {"Content-Length": str(len(data))})
    with contextlib.closing(connection):
        time.sleep(rng.random() ** 2 * 2 * commit_seconds)
        os.kill(worker, signal.SIGKILL)
        try:
            reply = connection.getresponse()
            assert reply.status == 201
            return json.load(reply)
        except (OSError, http.client.HTTPException):
            return None


@pytest.mark.parametrize("backend, kills", [
    ("sqlite+filesystem", 12),
    pytest.param("sqlite+filesystem", 200, marks=pytest.mark.long),
    pytest.param("postgres+s3", 200, marks=pytest.mark.long)])
def test_killing_the_worker_loses_nothing_and_shows_nothing_partial(backend, kills):
    acknowledged, cut_off = set(), 0
    with serving(backend, FAKE) as server:
        for seed in range(kills):
            rng = random.Random(seed)
            started = time.monotonic()
            acknowledged.add(upload(server.api, b"", filename=sha256(b"")).ok()["artifact_id"])
            commit_seconds = min(time.monotonic() - started, 0.2)
            data = rng.randbytes(rng.randrange(1, rng.choice([1000, MIB, MIB, 7 * MIB])))
            if ref := upload_and_kill(server, rng, data, commit_seconds):
                acknowledged.add(ref["artifact_id"])
            cut_off += not ref
            wait_for(lambda: len(server.events("daemon.restarted")) > seed, "the next worker")
            server.restart()
        shown = {item["artifact_id"]: item for item in listed(server.api)}
        print(f"{cut_off} cut off; {len(shown) - len(acknowledged)} committed without a reply")
        assert cut_off and acknowledged <= shown.keys()
        for item in shown.values():
            assert sha256(download(server.api, item).body) == item["filename"] == item["sha256"]
        if server.database_url:  # where a dead writer is told from a live one only by its lapse
            server.restart("UPDATE artifacts SET expires_at = 1 WHERE state = 'writing'")
        wait_for(lambda: server.objects() == sorted(shown), "the leftovers to be swept")
        wait_for(lambda: server.metric("glovebox_artifact_bytes{")
                 == sum(item["size_bytes"] for item in shown.values()), "the cap to be given back")


def test_an_acknowledged_artifact_survives_a_loss_of_power(tmp_path):
    """A copy of a mounted filesystem's image holds only what has reached its disk."""
    image, copy, mount = (tmp_path / name for name in ("image", "copy", "mount"))
    mount.mkdir()
    subprocess.run(["mke2fs", "-q", "-t", "ext4", image, "32M"], check=True)
    settings, data = {**FAKE, "state_dir": str(mount / "state")}, os.urandom(MIB)
    with serving(settings=settings, prefix=altered(f"mount -o loop {image} {mount}")) as server:
        ref = upload(server.api, data).ok()
        copy.write_bytes(image.read_bytes())
    with serving(settings=settings, prefix=altered(f"mount -o loop {copy} {mount}")) as server:
        assert download(server.api, ref).body == data


def test_an_object_without_a_row_is_swept_and_a_row_without_one_is_an_error():
    with serving(settings=FAKE) as server:
        orphan, hollow = (upload(server.api, b"x").ok() for _ in range(2))
        next(server.objects_dir.rglob(hollow["artifact_id"])).unlink()
        assert "missing" in download(server.api, hollow).error(422, "artifact_integrity")
        (server.objects_dir / "notes.txt").write_text("the operator's")
        server.restart(f"DELETE FROM artifacts WHERE artifact_id = '{orphan['artifact_id']}'")
        wait_for(lambda: server.metric('glovebox_artifact_deletions_total{cause="orphaned"}'),
                 "the sweep")
        assert server.objects() == [] and (server.objects_dir / "notes.txt").exists()


def test_a_lost_database_does_not_cost_the_objects():
    with serving(settings=FAKE) as server:
        ref = upload(server.api, b"x").ok()
        server.stop()
        (server.state_dir / "worker/glovebox.db").unlink()
        server.start()
        warnings = wait_for(lambda: server.events("sweep.failed"), "the sweep to refuse")
        assert all("another database" in warning["message"] for warning in warnings)
        assert server.objects() == [ref["artifact_id"]]


@pytest.mark.parametrize("key", ["directory", "state_dir"])
def test_a_full_disk_is_a_clear_error_and_passes(tmp_path, key):
    place = str(tmp_path / "made")
    settings = {"artifacts": {key: place}} if key == "directory" else {key: place}
    small = altered(f"mount -t tmpfs -o size=4m,mode=755 none {tmp_path}")
    with serving(settings={**FAKE, **settings}, prefix=small) as server:
        ref = upload(server.api, bytes(2 * MIB)).ok()
        assert "disk is full" in upload(server.api, bytes(3 * MIB)).error(507, "quota_exceeded")
        assert len(listed(server.api)) == 1
        server.api.request("DELETE", path_of(ref)).ok()
        upload(server.api, bytes(2 * MIB + MIB // 2)).ok()


def test_an_unreachable_store_is_a_clear_error_and_runs_go_on():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        with serving("s3", {**FAKE, "artifacts": {"s3": {"endpoint": endpoint}}}) as server:
            assert "cannot reach" in upload(server.api, b"x").error(503, "store_unavailable")
            assert listed(server.api) == [] and server.metric("glovebox_artifact_bytes{") == 0
            server.api.start_run().put("a", b"x").ok()
