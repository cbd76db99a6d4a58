"""What only the S3 store has: TLS, keys in files, versions, and listings in pages."""

import re

import pytest

from harness.s3 import shared_s3
from harness.storage import MIB, download, path_of, serving, upload
from harness.tenants import FAKE
from harness.waiting import wait_for


def test_the_endpoints_certificate_is_checked():
    s3 = {"endpoint": shared_s3().tls_endpoint}
    with serving("s3", {**FAKE, "artifacts": {"s3": s3}}) as server:
        assert "certificate" in upload(server.api, b"x").error(503, "store_unavailable")
        s3["ca_file"] = str(shared_s3().certificate)
        server.configure({**FAKE, "artifacts": {"s3": s3}})
        server.restart()
        assert download(server.api, upload(server.api, b"x").ok()).body == b"x"


def test_a_wrong_key_is_named_and_never_shown(tmp_path):
    (tmp_path / "key").write_text("\ufeffnot-the-key\n")
    s3 = {"secret_access_key_file": str(tmp_path / "key")}
    with serving("s3", {**FAKE, "artifacts": {"s3": s3}}) as server:
        assert "SignatureDoesNotMatch" in upload(server.api, b"x").error(503, "store_unavailable")
        assert "not-the-key" not in server.log_file.read_text()


def versions(bucket, prefix):
    """The ids of the versions that hold bytes, and the number of delete markers."""
    status, page = shared_s3().request("GET", f"{bucket}?prefix={prefix}&versions=")
    assert status == 200, page
    return (re.findall(r"<Version>.*?<VersionId>(.*?)<", page.decode()),
            page.count(b"<DeleteMarker>"))


def test_deleting_frees_the_bytes_in_a_versioned_bucket():
    s3, enabled = shared_s3(), b"<VersioningConfiguration><Status>Enabled</Status>"
    assert s3.request("PUT", "versioned")[0] == 200
    assert s3.request("PUT", "versioned?versioning=",
                      enabled + b"</VersioningConfiguration>")[0] == 200
    with serving("s3", {**FAKE, "artifacts": {"s3": {"bucket": "versioned"}}}) as server:
        refs = [upload(server.api, data).ok() for data in (b"x", bytes(6 * MIB))]
        name = refs[0]["artifact_id"]
        assert s3.request("PUT", f"versioned/dev/{name[:2]}/{name}.copy", b"not ours")[0] == 200
        assert len(versions("versioned", "dev")[0]) == 3
        for ref in refs:
            assert server.api.request("DELETE", path_of(ref)).status < 300
        kept, markers = versions("versioned", "dev")
        assert (len(kept), markers) == (1, 0)


def test_a_locked_object_is_hidden_at_once_and_freed_after_its_lock():
    s3 = shared_s3()
    assert s3.request("PUT", "locked", headers=["x-amz-bucket-object-lock-enabled: true"])[0] == 200
    with serving("s3", {**FAKE, "artifacts": {"s3": {"bucket": "locked"}}}) as server:
        ref = upload(server.api, b"held").ok()
        key = f"locked/dev/{ref['artifact_id'][:2]}/{ref['artifact_id']}"
        (version,), _ = versions("locked", "dev")

        def hold(status):
            body = f"<LegalHold><Status>{status}</Status></LegalHold>".encode()
            assert s3.request("PUT", f"{key}?legal-hold=&versionId={version}", body)[0] == 200
        hold("ON")
        assert server.api.request("DELETE", path_of(ref)).status < 300
        assert download(server.api, ref).status == s3.request("GET", key)[0] == 404
        assert versions("locked", "dev") == ([version], 1)
        server.restart()
        wait_for(lambda: server.events("artifact.orphan_kept"), "the sweep")
        assert versions("locked", "dev") == ([version], 1)
        assert not server.events("artifact.orphan_deleted")
        hold("OFF")
        server.restart()
        wait_for(lambda: server.events("artifact.orphan_deleted"), "the sweep")
        assert versions("locked", "dev") == ([], 0)


@pytest.mark.long
def test_orphans_are_found_on_every_page():
    with serving("s3", FAKE) as server:
        for _ in range(1001):
            upload(server.api, b"").ok()
        last = upload(server.api, b"").ok()["artifact_id"]
        server.restart(f"DELETE FROM artifacts WHERE artifact_id = '{last}'")
        wait_for(lambda: server.events("artifact.orphan_deleted"), "the sweep", 120)
        assert [event["artifact"] for event in server.events("artifact.orphan_deleted")] == [last]
