"""The artifact tools, and large output, on the real runtime."""

import os
import re

import pytest

from harness.server import NO_QUARANTINE, peak_kib
from harness.storage import BACKENDS, MIB, download, listed, metadata, serving, sha256, upload


@pytest.mark.parametrize("size", [0, 100 * MIB])
def test_one_digest_from_upload_to_download(server, run, size):
    data = os.urandom(size)
    digest = run.put("f", data).ok()["checksum"]
    ref = run.tool("artifact.export", path="f").ok()
    assert ref["sha256"] == digest == sha256(data) == sha256(download(server.api, ref).body)


def test_a_name_outside_ascii_is_sent_in_both_forms(server, run):
    run.put('out/報告 "é".txt', b"x").ok()
    ref = run.tool("artifact.export", path='out/報告 "é".txt').ok()
    assert download(server.api, ref).headers["Content-Disposition"] == (
        "attachment; filename=\"__ ___.txt\"; "
        "filename*=UTF-8''%E5%A0%B1%E5%91%8A%20%22%C3%A9%22.txt")


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_export_comes_back_after_a_suspend_a_restart_and_a_resume(backend):
    with serving(backend) as server:
        run = server.api.start_run()
        digest = run.sh("head -c 6M /dev/urandom >a; sha256sum <a")["stdout"]
        ref = run.tool("artifact.export", path="a").ok()
        run.post("suspend").ok()
        server.restart()
        run.post("resume").ok()
        run.tool("artifact.import", artifact_id=ref["artifact_id"], path="back/b").ok()
        assert run.sh("test ! -e a && sha256sum <back/b")["stdout"] == digest


def test_repeating_an_export_returns_the_same_artifact(server, run):
    def export(**arguments):
        return run.tool("artifact.export", **arguments).ok()["artifact_id"]
    run.sh("echo 1 >a")
    first = export(path="a")
    assert export(path="a") == first != export(path="a", filename="b")
    assert export(text="1\n") == export(text="1\n") != first
    run.sh("echo 2 >a")
    assert export(path="a") != first
    assert sorted(item["origin"] for item in listed(server.api, run=run.id)) == [
        "MODEL_OUTPUT", *["SANDBOX_EXPORT"] * 3]


def test_trust_is_inherited_and_an_import_has_none(server, run):
    def trust_of_export(path):
        ref = run.tool("artifact.export", path=path).ok()
        trust = run.tool("artifact.read", artifact_id=ref["artifact_id"]).ok()["trust"]
        assert trust == metadata(server.api, ref)["trust"]
        return ref["artifact_id"], trust
    run.tool("workspace.write_text", path="a", content="mine").ok()
    name, trust = trust_of_export("a")
    assert trust == "INTERNAL_TOOL"
    run.sh("cp a b")
    run.tool("artifact.import", artifact_id=name, path="c").ok()
    assert trust_of_export("b")[1] == trust_of_export("c")[1] == "EXTERNAL_UNTRUSTED"


def test_bad_exports_say_why(run):
    run.sh("mkdir d; truncate -s 513M huge; ln -s /etc/passwd l")
    for arguments in ({}, {"path": "d", "text": "a"}, *({"path": p} for p in ("d", "l", "/a"))):
        run.tool("artifact.export", **arguments).error(400, "tool_validation")
    run.tool("artifact.export", path="gone").error(404, "not_found")
    assert "max_bytes" in run.tool("artifact.export", path="huge").error(413, "too_large")


def test_slices_end_between_characters(server, run):
    name = upload(server.api, "a€b€".encode() + b"\xff\0").ok()["artifact_id"]
    pieces, offset = [], 0
    while offset is not None:
        piece = run.tool("artifact.read", artifact_id=name, offset=offset, length=3).ok()
        pieces.append(piece["content"])
        offset = piece["next_offset"]
    assert pieces == ["a", "€", "b", "€", "\ufffd\0"]
    past = run.tool("artifact.read", artifact_id=name, offset=11)
    assert "10 bytes" in past.error(400, "tool_validation")


def test_large_output_becomes_an_excerpt_and_an_artifact(server, run):
    assert run.sh("echo hi")["output_artifacts"] == {"stdout": None, "stderr": None}
    result = run.sh("seq 300000; echo small >&2")
    ref = result["output_artifacts"]["stdout"]
    assert result["stdout_truncated"] and result["output_artifacts"]["stderr"] is None
    assert re.search(f"bytes left out.*{ref['artifact_id']}", result["stdout"])
    assert download(server.api, ref).body == b"".join(b"%d\n" % n for n in range(1, 300001))
    about = metadata(server.api, ref)
    assert (about["origin"], about["run_id"]) == ("TOOL_OUTPUT", run.id)


def test_a_command_keeps_its_result_when_its_output_cannot_be_stored(start_server):
    result = start_server({"artifacts": {"tenant_bytes": 1}}).api.start_run().sh("seq 300000")
    assert (result["exit_code"], result["output_artifacts"]["stdout"]) == (0, None)
    assert "quota_exceeded" in result["stdout"]


@pytest.mark.parametrize("backend", ["filesystem", pytest.param("s3", marks=pytest.mark.long)])
def test_512_mib_go_out_and_back_in_constant_memory(backend):
    with serving(backend, environment=NO_QUARANTINE) as server:
        run = server.api.start_run()
        run.sh("truncate -s 512M big; echo >small")
        run.tool("artifact.export", path="small").ok()
        daemons = [server.pid("glovebox-worker"), server.pid("glovebox-execd")]
        before = [peak_kib(pid) for pid in daemons]
        ref = run.tool("artifact.export", path="big").ok()
        assert ref["size_bytes"] == 512 * MIB
        got = server.cli("artifact", "get", ref["artifact_id"], "--out", "/dev/null")
        assert got.returncode == 0, got.stderr
        growth = [peak_kib(pid) - earlier for pid, earlier in zip(daemons, before)]
        print("growth in KiB:", growth)
        assert max(growth) <= 16 * 1024
