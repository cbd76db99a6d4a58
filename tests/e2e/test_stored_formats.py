"""Every released store still opens, and one from a later version is refused."""

import contextlib
import json
import shutil
import sqlite3
import subprocess

import pytest

from harness.api import Api, Run
from harness.build import ROOT
from harness.postgres import program, query
from harness.released import assert_holds
from harness.storage import (KEEP_EVERYTHING, StorageServer, download, listed, serving, sha256,
                             upload)
from harness.tenants import FAKE, edit_database, token_command

STORES = sorted((ROOT / "tests/fixtures/stores").glob("*.tar.gz"))
RELEASES = sorted((ROOT / "tests/fixtures/releases").iterdir())


@pytest.mark.parametrize("archive", STORES, ids=lambda path: path.name)
def test_a_released_store_opens(archive):
    with serving(settings=FAKE) as server:
        server.stop()
        worker = server.state_dir / "worker"
        subprocess.run(["sh", "-ec", 'rm -r ./*; tar -xf "$0"; chown -R --reference=. .', archive],
                       cwd=worker, check=True)
        server.start()
        expected = json.loads((worker / "manifest.json").read_text())["artifacts"]
        found = listed(server.api)
        assert len(found) == len(expected) > 0
        for now, then in zip(found, expected):
            assert then.items() <= now.items()
            assert sha256(download(server.api, then).body) == then["sha256"]
        assert server.metric("glovebox_artifact_bytes{") == sum(x["size_bytes"] for x in expected)
        assert b"fixture" in token_command(server, "list").stdout
        upload(server.api, b"new", run_id=server.api.start_run().id).ok()


def restore(server, archive):
    """Puts a store under a server that has not started, and returns its manifest."""
    worker = server.state_dir / "worker"
    assert token_command(server, "list").returncode == 0  # which makes the directory
    subprocess.run(["sh", "-ec", 'rm -rf ./*; tar -xf "$0"; chown -R --reference=. .', archive],
                   cwd=worker, check=True)
    if server.database_url:
        query(server.database_url, "DROP OWNED BY current_user")
        subprocess.run([program("psql"), "-Xq", "-v", "ON_ERROR_STOP=1", "-f", worker / "dump.sql",
                        server.database_url], check=True, stdout=subprocess.DEVNULL)
    return json.loads((worker / "manifest.json").read_text())


def count_bridge_records(server):
    """No route shows them. The server must be stopped."""
    sql = "SELECT COUNT(*) FROM bridge_records"
    if server.database_url:
        return int(query(server.database_url, sql))
    copy = shutil.copy(server.state_dir / "worker/glovebox.db", server.directory)
    with contextlib.closing(sqlite3.connect(copy)) as database:
        return database.execute(sql).fetchone()[0]


@pytest.mark.parametrize("backend", ["sqlite", "postgres"])
@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_all_that_a_release_stored_is_there(release, backend):
    settings = {**KEEP_EVERYTHING, "auth_mode": "token", "sandbox": {"pool": 0}}
    with contextlib.closing(StorageServer(backend, settings)) as server:
        manifest = restore(server, release / f"{backend}.tar.gz")
        server.start()
        clients = {name: Api(server.url, token) for name, token in manifest["tokens"].items()}
        assert clients["revoked"].request("GET", "/v1/runs").status == 401
        assert clients["other"].request("GET", "/v1/egress").status == 403
        kinds = set()
        for name, path, then in manifest["replies"]:
            assert_holds(clients[name].request("GET", path).ok(), then, f"{name} {path}")
            kinds |= {key for key, value in then.items() if value}
            for artifact in then.get("artifacts", []):
                assert sha256(download(clients[name], artifact).body) == artifact["sha256"]
        assert kinds == {"runs", "calls", "approvals", "artifacts", "decisions"}

        acme = clients["acme"]
        (suspended,) = acme.request("GET", "/v1/runs?state=suspended").ok()["runs"]
        run = Run(acme, suspended)
        assert run.post("resume").ok()["lease_epoch"] > suspended["lease_epoch"]
        upload(acme, b"new", run_id=acme.start_run().id).ok()
        server.stop()
        assert count_bridge_records(server) == 2


def test_a_newer_schema_stops_the_start():
    with serving(settings=FAKE) as server:
        server.stop()
        edit_database(server, "INSERT INTO schema_versions VALUES (9999)")
        refused = server.cli("serve", "--config", server.config)
        assert refused.returncode == 1 and b"from a newer Glovebox" in refused.stderr
