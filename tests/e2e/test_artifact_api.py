"""Artifacts over HTTP and from the command line."""

import os
import re
import subprocess
from datetime import datetime, timedelta

import pytest

from harness.cli import Cli
from harness.openapi import DocumentedApi
from harness.storage import (BACKENDS, MIB, download, listed, metadata, path_of, serving, sha256,
                             upload)
from harness.tenants import FAKE, client
from harness.waiting import wait_for


@pytest.fixture(scope="module")
def server():
    with serving(settings={**FAKE, "artifacts": {"max_bytes": "2MiB"}}) as started:
        yield started


@pytest.fixture
def cli(server, tmp_path):
    return Cli(tmp_path, GLOVEBOX_URL=server.url)


def lifetime(api, ref):
    about = metadata(api, ref)
    return about["expires_at"] and (datetime.fromisoformat(about["expires_at"])
                                    - datetime.fromisoformat(about["created_at"]))


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_life_of_an_artifact(backend):
    with serving(backend, FAKE) as server:
        api = DocumentedApi(server.url)
        run = api.start_run()
        claimed, unclaimed, deleted = (upload(api, b"abc").ok() for _ in range(3))
        source = upload(api, b"s", origin="KNOWLEDGE_SOURCE").ok()
        trajectory = upload(api, b"t", origin="TRAJECTORY_EXPORT", run_id=run.id).ok()
        attached, loose = (run.tool("artifact.export", text=text).ok() for text in "al")
        api.request("POST", f"{path_of(claimed)}/claim", {"run_id": run.id}).ok()
        run.post("finish", {"attach": [claimed["artifact_id"]]}).error(400, "bad_request")
        run.post("finish", {"attach": [attached["artifact_id"]]}).ok()
        kept = [claimed, source, attached]
        assert [lifetime(api, ref) for ref in (*kept, unclaimed, trajectory, loose)] == [
            None, None, None, timedelta(hours=24), timedelta(days=30), timedelta(days=30)]
        assert len(listed(api, run=run.id)) == 4
        assert listed(api, run=run.id, origin="UPLOAD") == [metadata(api, claimed)]

        api.request("DELETE", path_of(deleted)).ok()
        api.request("GET", path_of(deleted)).error(404, "not_found")
        assert deleted["artifact_id"] not in server.objects()
        assert server.metric('glovebox_artifact_deletions_total{cause="requested"}') == 1

        server.restart("UPDATE artifacts SET expires_at = 1 WHERE expires_at IS NOT NULL")
        download(api, loose).error(404, "not_found")
        wait_for(lambda: server.objects() == sorted(ref["artifact_id"] for ref in kept), "a sweep")
        wait_for(lambda: server.metric('glovebox_artifact_deletions_total{cause="expired"}') == 3,
                 "the count")
        assert server.metric("glovebox_artifact_bytes{tenant=") == 5


def test_a_list_is_paged(server, run):
    made = {upload(server.api, b"", run_id=run.id).ok()["artifact_id"] for _ in range(3)}
    page = server.api.request("GET", f"/v1/artifacts?run_id={run.id}&limit=2").ok()
    rest = listed(server.api, run=run.id, cursor=page["next_cursor"])
    assert [item["artifact_id"] for item in page["artifacts"] + rest] == sorted(made, reverse=True)


def test_another_tenant_finds_nothing():
    with serving(settings={"auth_mode": "token"}) as server:
        owner, stranger = client(server, "owner"), client(server, "stranger")
        ref, run = upload(owner, b"private").ok(), stranger.start_run()
        name = ref["artifact_id"]
        for reply in (stranger.request("GET", path_of(ref)), download(stranger, ref),
                      stranger.request("DELETE", path_of(ref)),
                      stranger.request("POST", f"{path_of(ref)}/claim", {"run_id": run.id}),
                      owner.request("POST", f"{path_of(ref)}/claim", {"run_id": run.id}),
                      upload(owner, b"", run_id=run.id), run.post("finish", {"attach": [name]}),
                      run.tool("artifact.read", artifact_id=name),
                      run.tool("artifact.import", artifact_id=name, path="a")):
            reply.error(404, "not_found")
        assert listed(stranger) == listed(stranger, tenant="owner") == []
        assert listed(client(server, "admin", "operator")) == [metadata(owner, ref)]
        narrow = client(server, "owner", "artifact.read", "artifact.write")
        tools = f"{owner.start_run().path}/tools"
        narrow.request("POST", f"{tools}/artifact.export", {"path": "a"}).error(403, "forbidden")
        narrow.request("POST", f"{tools}/artifact.import",
                       {"artifact_id": name, "path": "a"}).error(403, "forbidden")


@pytest.mark.parametrize("filename, media_type, ascii_name, served_type", [
    ("a.csv", "text/csv; charset=utf-8", "a.csv", "text/csv; charset=utf-8"),
    ("../../etc/passwd", "html", "_._.._etc_passwd", "application/octet-stream"),
    ('a"\r\nSet-Cookie: b', "text/html\r\nX: y", "a___Set-Cookie_ b", "application/octet-stream"),
    ("é" * 512, "text/é", "_" * 512, "application/octet-stream")], ids=range(4))
def test_names_are_stored_as_given_and_sent_safely(server, filename, media_type, ascii_name,
                                                   served_type):
    ref = upload(server.api, b"<script>", filename=filename, media_type=media_type).ok()
    about, headers = metadata(server.api, ref), download(server.api, ref).headers
    assert (about["filename"], about["media_type"]) == (filename, media_type)
    assert re.fullmatch(f"attachment; filename=\"{re.escape(ascii_name)}\"; "
                        r"filename\*=UTF-8''[\w.%-]+", headers["Content-Disposition"], re.ASCII)
    assert headers["Content-Type"] == served_type
    assert headers["X-Content-Type-Options"] == "nosniff"


@pytest.mark.parametrize("wanted, status, body, content_range", [
    ("bytes=2-4", 206, b"234", "bytes 2-4/10"), ("bytes=7-", 206, b"789", "bytes 7-9/10"),
    ("bytes=-2", 206, b"89", "bytes 8-9/10"), ("bytes=-20", 206, b"0123456789", "bytes 0-9/10"),
    (f"bytes=9-{'9' * 30}", 206, b"9", "bytes 9-9/10"),
    ("bytes=10-", 416, None, "bytes */10"), ("bytes=-0", 416, None, "bytes */10"),
    *((odd, 200, b"0123456789", None) for odd in ("bytes=4-2", "bytes=0-1,3-4", "bytes=", "x"))])
def test_ranges(server, wanted, status, body, content_range):
    reply = download(server.api, upload(server.api, b"0123456789").ok(), Range=wanted)
    assert (reply.status, reply.headers["Content-Range"]) == (status, content_range)
    assert reply.body == body or reply.error(416, "bad_request")


def test_the_etag_is_the_digest(server):
    ref, etag = upload(server.api, b"abc").ok(), f'"{sha256(b"abc")}"'
    assert download(server.api, ref).headers["ETag"] == etag
    held = download(server.api, ref, If_None_Match=f'"x", W/{etag}')
    assert (held.status, held.headers.get("Content-Length", "3")) == (304, "3")
    assert download(server.api, ref, If_Range=etag, Range="bytes=1-").body == b"bc"
    assert download(server.api, ref, If_Range='"x"', Range="bytes=1-").body == b"abc"
    head = server.api.request("HEAD", f"{path_of(ref)}/content")
    assert (head.headers["Content-Length"], head.body) == ("3", b"")


def test_bad_uploads_are_refused_and_leave_nothing(server):
    before = server.objects(), server.metric("glovebox_artifact_bytes{")
    for body in (bytes(2 * MIB + 1), iter([bytes(MIB)] * 3)):
        assert "artifacts.max_bytes" in upload(server.api, body).error(413, "too_large")
    for name, value in (("origin", "SANDBOX_EXPORT"), ("filename", "a" * 1025), ("sha256", "x"),
                        ("media_type", "a" * 256)):
        assert name in upload(server.api, b"x", **{name: value}).error(400, "bad_request")
    form = upload(server.api, b"--b", {"Content-Type": "multipart/form-data; boundary=b"})
    assert "--data-binary" in form.error(400, "bad_request")
    connection = server.api.send("POST", "/v1/artifacts", b"half", {"Content-Length": "8"})
    wait_for(lambda: server.objects() != before[0], "the upload to start")
    connection.close()
    wait_for(lambda: (server.objects(), server.metric("glovebox_artifact_bytes{")) == before,
             "the upload to be dropped")


def test_a_stream_refused_at_the_tenants_cap_leaves_no_object():
    with serving(settings={**FAKE, "artifacts": {"tenant_bytes": "1MiB"}}) as server:
        kept = upload(server.api, iter([bytes(MIB)])).ok()
        for _ in range(3):
            upload(server.api, iter([bytes(MIB)])).error(507, "quota_exceeded")
        wait_for(lambda: server.objects() == [kept["artifact_id"]], "the streams to be dropped", 30)
        wait_for(lambda: server.metric("glovebox_artifact_bytes{") == MIB, "the room to come back")


def test_put_get_list_and_rm(server, cli, tmp_path):
    data = os.urandom(MIB)
    (tmp_path / "a b+\033.bin").write_bytes(data)
    name = cli.ok("artifact", "put", "-q", "a b+\033.bin").decode().strip()
    assert cli.ok("artifact", "get", "-q", name) == data
    (tmp_path / "copy").touch(0o600)
    cli.ok("artifact", "get", "-q", name, "-o", "copy")
    assert (tmp_path / "copy").read_bytes() == data
    assert (tmp_path / "copy").stat().st_mode & 0o777 == 0o600
    table = cli.ok("artifact", "list").decode()
    assert re.search(rf"{name} +UPLOAD +{MIB} .* a b\+\\x1b.bin\n", table)
    cli.ok("artifact", "rm", name)
    assert "no such artifact" in cli.fails(1, "artifact", "get", name, "-o", "copy")
    assert (tmp_path / "copy").read_bytes() == data
    assert "directory" in cli.fails(1, "artifact", "put", ".")
    (tmp_path / "big").write_bytes(bytes(3 * MIB))
    assert "artifacts.max_bytes" in cli.fails(1, "artifact", "put", "big")


def test_a_long_transfer_shows_progress(cli):
    with cli.start("artifact", "put", "-", stdin=subprocess.PIPE) as process:
        os.set_blocking(process.stderr.fileno(), False)

        def trickle():
            os.write(process.stdin.fileno(), b"x")
            return process.stderr.read()
        assert b"MiB" in wait_for(trickle, "progress")
        assert cli.wait(process).returncode == 0


def test_get_checks_the_digest_for_itself(tmp_path):
    with serving(settings=FAKE) as server:
        name = upload(server.api, b"abc").ok()["artifact_id"]
        server.restart(f"UPDATE artifacts SET sha256 = '{sha256(b'other')}'")
        cli = Cli(tmp_path, GLOVEBOX_URL=server.url)
        assert "SHA-256" in cli.fails(1, "artifact", "get", name, "--out", "copy")
        assert not list(tmp_path.iterdir())
