"""What only the S3 store has: TLS, keys in files, and listings in pages."""

import pytest

from harness.s3 import shared_s3
from harness.storage import download, serving, upload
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


@pytest.mark.long
def test_orphans_are_found_on_every_page():
    with serving("s3", FAKE) as server:
        for _ in range(1001):
            upload(server.api, b"").ok()
        last = upload(server.api, b"").ok()["artifact_id"]
        server.restart(f"DELETE FROM artifacts WHERE artifact_id = '{last}'")
        wait_for(lambda: server.events("artifact.orphan_deleted"), "the sweep", 120)
        assert [event["artifact"] for event in server.events("artifact.orphan_deleted")] == [last]
