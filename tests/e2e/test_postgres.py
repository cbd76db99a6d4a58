"""The worker on PostgreSQL."""

import contextlib
import os
import subprocess
import sys

import pytest

from harness.build import ROOT
from harness.cli import Cli
from harness.postgres import PASSWORD, Postgres, pooled, query, shared_postgres
from harness.programs import run_program
from harness.storage import StorageServer, download, serving, upload
from harness.tenants import FAKE
from harness.waiting import wait_for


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


def is_ready(server):
    return server.api.request("GET", "/readyz").status == 200


@pytest.mark.parametrize("options", ["", "?target_session_attrs=any"])
def test_the_worker_keeps_to_the_primary(options):
    with contextlib.ExitStack() as stack:
        primary = stack.enter_context(contextlib.closing(Postgres())).start()
        url = primary.new_database()
        standby = stack.enter_context(contextlib.closing(Postgres(primary))).start()
        both = url.replace(f":{primary.port}/", f":{primary.port},127.0.0.1:{standby.port}/")
        server = stack.enter_context(serving(settings=FAKE, database_url=both + options))
        ref = upload(server.api, b"kept").ok()
        written = query(url, "SELECT pg_current_wal_lsn()")
        follower = url.replace(f":{primary.port}/", f":{standby.port}/")
        wait_for(lambda: query(follower, f"SELECT pg_last_wal_replay_lsn() >= '{written}'") == "t",
                 "the standby to catch up")
        primary.stop()
        server.api.request("POST", "/v1/runs").error(503, "store_unavailable")
        assert not is_ready(server)
        primary.start()
        server.api.start_run()
        assert is_ready(server)
        if not options:
            primary.stop()
            standby.administer("SELECT pg_promote()")
            server.api.start_run()
            assert download(server.api, ref).body == b"kept"


def test_a_server_that_turns_read_only_is_left():
    def set_read_only(value):
        shared_postgres().administer(f"ALTER SYSTEM SET default_transaction_read_only = {value}",
                                     "SELECT pg_reload_conf()")
    with serving("postgres", FAKE) as server:
        try:
            set_read_only("on")
            wait_for(lambda: not is_ready(server), "the worker to notice")
        finally:
            set_read_only("off")
        wait_for(lambda: server.api.request("POST", "/v1/runs").status == 201, "a write")


def test_the_contract_and_the_worker_hold_behind_pgbouncer():
    with pooled(shared_postgres()) as url:
        run_program("db_test", url, "pooled")
    with pooled(shared_postgres()) as url, serving(settings=FAKE, database_url=url) as server:
        ref = upload(server.api, b"pooled", run_id=server.api.start_run().id).ok()
        assert download(server.api, ref).body == b"pooled"


@pytest.mark.long
def test_both_timeouts_fire_behind_pgbouncer():
    with pooled(shared_postgres()) as url:
        run_program("db_test", url, "timeouts")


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
