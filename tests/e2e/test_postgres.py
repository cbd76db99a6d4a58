"""The worker on PostgreSQL."""

import contextlib
import os
import subprocess
import sys

import pytest

from harness.build import ROOT
from harness.cli import Cli
from harness.postgres import PASSWORD, query, shared_postgres
from harness.storage import StorageServer, download, serving, upload
from harness.tenants import FAKE


@pytest.mark.parametrize("topics", [
    "api_runs", pytest.param("api_* approvals egress fetch", marks=pytest.mark.long)])
def test_the_api_tests_pass_on_it(topics):
    files = [path for topic in topics.split() for path in ROOT.glob(f"tests/e2e/test_{topic}.py")]
    done = subprocess.run(
        [sys.executable, "-B", "-m", "pytest", "-q", "-p", "harness.on_postgres", *files],
        env={**os.environ, "PYTHONPATH": str(ROOT / "tests")}, cwd=ROOT, timeout=1200)
    assert done.returncode == 0


def test_the_worker_rides_out_a_restart_and_never_shows_the_password():
    with serving("postgres", FAKE) as server:
        ref = upload(server.api, b"kept").ok()
        shared_postgres().stop()
        try:
            for refusal in (upload(server.api, b"lost"), server.api.request("POST", "/v1/runs")):
                assert PASSWORD not in refusal.error(503, "store_unavailable")
            unready = server.api.request("GET", "/readyz").error(503, "store_unavailable")
            assert "127.0.0.1" not in unready
            assert "127.0.0.1" in server.events("database.unreachable")[-1]["message"]
        finally:
            shared_postgres().start()
        assert download(server.api, ref).body == b"kept"
        assert server.objects() == [ref["artifact_id"]]
        assert not (server.state_dir / "worker/glovebox.db").exists()
        assert PASSWORD not in server.log_file.read_text()


def test_two_workers_share_artifacts_and_a_cap(start_server):
    with serving("postgres+s3", {**FAKE, "artifacts": {"tenant_bytes": 10}}) as first:
        shared = {key: first.settings[key] for key in ("database", "artifacts")}
        second = start_server({**FAKE, **shared})
        ref = upload(first.api, b"123456").ok()
        assert download(second.api, ref).body == b"123456"
        upload(second.api, b"123456").error(507, "quota_exceeded")


def test_a_private_server_keeps_out_of_the_configured_stores():
    with contextlib.closing(StorageServer("postgres+s3")) as unstarted:
        Cli(unstarted.directory).ok("run", "--config", unstarted.config, "--", "true")
        tables = "SELECT COUNT(*) FROM pg_tables WHERE schemaname = 'public'"
        assert query(unstarted.database_url, tables) == "0" and unstarted.s3.keys() == []
