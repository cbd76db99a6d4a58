"""What one tenant can cost in the database: rows examined, bytes stored and bytes in a page."""

import contextlib
import json
import os
import re
import signal
import sqlite3
import time

import pytest

from harness.postgres import query, shared_postgres
from harness.storage import StorageServer, serving, upload
from harness.tenants import FAKE, client
from harness.waiting import wait_for

BACKENDS = ["sqlite", "postgres"]
SETTINGS = {"auth_mode": "token", "sandbox": {"pool": 0}}
ROWS = 20000
MOST_EXAMINED = 1000  # by one statement
PAGE_BYTES = 256 << 10
DAY_MS = 86400000


def sql(server, statement):
    """The first column of the result, while the server runs."""
    if server.database_url:
        return query(server.database_url, statement).splitlines()
    file = server.state_dir / "worker/glovebox.db"
    with contextlib.closing(sqlite3.connect(file, 30, isolation_level=None)) as database:
        return [str(row[0]) for row in database.execute(statement)]


def id_of(n):
    """The ids of filled rows sort by `n`, and before any that the server makes."""
    return f"00000000-0000-7000-8000-{10 ** 11 + n}"


def filling(table, count, **columns):
    """Each column is SQL in `n`, which counts from 1, and `id`."""
    return (f"INSERT INTO {table} ({', '.join(columns)}) WITH RECURSIVE numbers (n) AS "
            f"(SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count}) "
            f"SELECT {', '.join(map(str, columns.values()))} FROM (SELECT n, "
            f"'{id_of(0)[:-12]}' || CAST({10 ** 11} + n AS TEXT) AS id FROM numbers) AS filled;")


def rarely(value, otherwise):
    return f"CASE WHEN n % 3000 = 0 THEN '{value}' ELSE {otherwise} END"


RARE = [id_of(n) for n in (9000, 6000, 3000)]  # those of the tenant `old`


def fill():
    """The older half of each table is the tenant `old`'s, and the newer half `new`'s."""
    now = int(time.time() * 1000)
    tenant = f"CASE WHEN n <= {ROWS // 2} THEN 'old' ELSE 'new' END"
    run = f"CASE WHEN n <= {ROWS // 2} THEN '{id_of(1)}' ELSE '{id_of(ROWS)}' END"
    limits = "cpu_millicores memory_bytes pids_max workspace_bytes inodes_max wall_clock_seconds"
    return "".join([
        filling("runs", ROWS, run_id="id", tenant_id=tenant, image="'base'", image_digest="''",
                state=rarely("cancelled", "CASE n % 2 WHEN 0 THEN 'finished' ELSE 'active' END"),
                state_changed_at=now, created_at=now, labels="'{}'", on_workspace_loss="'fail'",
                lease_epoch=1, lease_seconds=86400, lease_expires_at=now + DAY_MS,
                worker_id="'other'", **dict.fromkeys(limits.split(), 1)),
        filling("run_labels", ROWS, run_id="id", tenant_id=tenant, label="'even=' || (1 - n % 2)"),
        filling("run_labels", ROWS, run_id="id", tenant_id=tenant,
                label=rarely("kind=rare", "'odd=' || (n % 2)")),
        filling("audit", ROWS, call_id="id", tenant_id=tenant, run_id=run, lease_epoch=1,
                tool="'files.get'", arguments="'{}'", started_at=now),
        filling("artifacts", ROWS, artifact_id="id", tenant_id=tenant, run_id=run, state="'stored'",
                origin=rarely("TOOL_OUTPUT", "'UPLOAD'"), filename="'f'", media_type="'a/b'",
                trust=0, size_bytes=0, sha256="''", created_at=now),
        filling("approvals", ROWS, approval_id="id", tenant_id=tenant, run_id=run, call_id="id",
                tool="'t'", arguments_sha256="id", grants=1, destinations="'[]'",
                state=rarely("pending", "'denied'"), created_at=now, expires_at=now + DAY_MS),
        filling("egress_decisions", ROWS, decision_id=f"'{now - DAY_MS:012x}' || id",
                decided_at=now - DAY_MS, tenant_id=tenant,
                run_id=run, call_id=rarely("rare", tenant), tool="'t'", port="n", reason="'r'",
                host=rarely("b.example.com", "'a.example.com'"),
                outcome=rarely("refused", "'allowed'"))])


class Plans:
    """The statements that examined many rows, as the database itself reports them."""

    def __init__(self, server):
        self.server = server
        if server.database_url:
            name = server.database_url.rsplit("/", 1)[1]
            shared_postgres().administer(*(f"ALTER DATABASE {name} SET {setting}" for setting in [
                "session_preload_libraries = auto_explain", "auto_explain.log_min_duration = 0",
                "auto_explain.log_analyze = on", "auto_explain.log_timing = off"]))
            self.log = shared_postgres().directory / "log"
            self.start = self.log.stat().st_size

    def assert_cheap(self):
        costly = [event["sql"] for event in self.server.events("database.costly_statement")]
        if self.server.database_url:
            plans = self.log.read_bytes()[self.start:].decode().split("Query Text:")[1:]
            assert plans
            counts = r"(?:actual rows=|Rows Removed by [A-Za-z ]+: |loops=)(\d+)"
            costly = [plan for plan in plans
                      if any(int(count) > MOST_EXAMINED for count in re.findall(counts, plan))]
        # A worker looks through the active runs for its own once, when it starts or stops.
        costly = [text for text in costly if "keep = 0 AND worker_id = $2 RETURNING" not in text]
        assert not costly, "\n".join(costly[:5])


@pytest.fixture(scope="module", params=BACKENDS)
def filled(request):
    with serving(request.param, SETTINGS) as server:
        server.clients = {"old": client(server, "old"), "new": client(server, "new"),
                          "operator": client(server, "staff", "operator")}
        server.restart(fill() + ("ANALYZE" if server.database_url else ""))
        server.plans = Plans(server)
        server.restart()  # so that every sweep runs under watch
        yield server


def pages(api, path, limit=100):
    cursor = ""
    while cursor is not None:
        reply = api.request("GET", f"{path}&limit={limit}&cursor={cursor}")
        page = reply.ok()
        cursor = page.pop("next_cursor")
        (items,) = page.values()
        assert len(reply.body) < PAGE_BYTES + 200 or len(items) == 1
        yield items, cursor


def everything(api, path, limit=100):
    return [item for items, _ in pages(api, path, limit) for item in items]


def ids(items):
    return [id_of(item["port"]) if "port" in item else
            next(item[key] for key in ("artifact_id", "approval_id", "call_id", "run_id")
                 if key in item) for item in items]


def test_an_index_finds_what_is_rare_on_the_first_page(filled):
    egress = f"/v1/runs/{id_of(1)}/egress?"
    everyones = [id_of(n) for n in range(18000, 0, -3000)]
    for name, path, expected in [
        ("old", "/v1/runs?state=cancelled,suspended,expired", RARE),
        ("old", "/v1/runs?label=even=1&label=kind=rare", RARE),
        ("old", "/v1/runs?label=even=1&state=cancelled", RARE),
        ("old", "/v1/runs?label=kind=rare&state=finished,active", []),
        ("old", "/v1/artifacts?origin=TOOL_OUTPUT", RARE),
        ("old", f"/v1/artifacts?origin=TOOL_OUTPUT&run={id_of(1)}", RARE),
        ("old", "/v1/approvals?state=pending", RARE),
        ("old", "/v1/approvals?state=expired", []),
        ("old", egress + "outcome=refused", RARE),
        ("old", egress + "since=1h", []),
        ("operator", "/v1/runs?state=cancelled", everyones),
        ("operator", "/v1/runs?label=kind=rare", everyones),
        ("operator", "/v1/runs?label=kind=rare&tenant=old", RARE),
        ("operator", "/v1/artifacts?origin=TOOL_OUTPUT", everyones),
        ("operator", "/v1/approvals?state=pending", everyones),
        ("operator", "/v1/egress?host=b.example.com", everyones),
        ("operator", "/v1/egress?outcome=refused", everyones),
        ("operator", "/v1/egress?call=rare", everyones),
        ("operator", "/v1/egress?tenant=nobody", []),
    ]:
        items, cursor = next(pages(filled.clients[name], path))
        assert (ids(items), cursor) == (expected, None), path
    filled.plans.assert_cheap()


def test_a_tenant_is_found_behind_the_rows_of_another(filled):
    for path in ["/v1/runs?", "/v1/audit?", "/v1/artifacts?", "/v1/approvals?",
                 f"/v1/audit?run={id_of(1)}", f"/v1/runs/{id_of(1)}/egress?"]:
        items, _ = next(pages(filled.clients["old"], path, 3))
        assert ids(items) == [id_of(ROWS // 2 - n) for n in range(3)], path
    filled.plans.assert_cheap()


def test_short_pages_together_hold_everything(filled):
    old = filled.clients["old"]
    never_together = list(pages(old, "/v1/runs?label=even=1&label=odd=1"))
    assert len(never_together) > 1 and not any(items for items, _ in never_together)
    assert ids(everything(old, f"/v1/runs/{id_of(1)}/egress?host=b.example.com")) == RARE
    assert ids(everything(old, "/v1/runs?state=finished,cancelled", 1000)) == [
        id_of(n) for n in range(ROWS // 2, 0, -2)]
    filled.plans.assert_cheap()
    shown = filled.cli("ps", "--json", token=old.token)
    assert shown.stdout.count(b'"run_id"') == ROWS // 4, shown.stderr


def test_no_cursor_shows_another_tenants_id(filled):
    for path in [f"/v1/audit?run={id_of(ROWS)}", f"/v1/artifacts?run={id_of(ROWS)}",
                 f"/v1/approvals?run={id_of(ROWS)}", f"/v1/runs/{id_of(1)}/egress?call=new",
                 "/v1/runs?tenant=new"]:
        assert list(pages(filled.clients["old"], path)) == [([], None)], path


def test_counts_are_exact_and_read_no_rows(filled):
    def active():
        metrics = filled.clients["operator"].request("GET", "/metrics").body.decode()
        return int(re.search(r"^glovebox_runs_active (\d+)", metrics, re.M)[1])
    run = filled.clients["new"].start_run(labels={"a": "b"})
    run.tool("workspace.list_files").ok()
    upload(filled.clients["new"], b"x", run_id=run.id).ok()
    for action, count in [("heartbeat", 1), ("suspend", 0), ("resume", 1), ("finish", 0)]:
        run.post(action).ok()
        assert active() == ROWS // 2 + count
    filled.plans.assert_cheap()


@pytest.fixture(scope="module", params=BACKENDS)
def server(request):
    overrides = {name: {"audit_bytes": "64KiB"} for name in ("recent", "aged")}
    with serving(request.param, {**SETTINGS, "tenants": {"overrides": overrides}}) as started:
        yield started


def test_rows_and_pages_are_bounded_in_bytes(server):
    api = client(server, "large")
    run = api.start_run()
    ordinary, controls = ["true", "x" * 60000], ["true", "é\x01" * 20000, "last"]
    for command in [ordinary] * 5 + [controls]:
        run.tool("sandbox.run_command", command=command, working_directory="a")
    run.post("finish").ok()
    run.tool("sandbox.run_command", command=controls).error(409, "run_not_active")
    refused, admitted, *whole = everything(api, "/v1/audit?", 1000)
    assert [call["argv"] for call in whole] == [ordinary] * 5
    for call, most in (refused, 4 << 10), (admitted, 96 << 10):
        assert call["argv"][1].endswith("[truncated]")
        assert controls[1].startswith(call["argv"][1].removesuffix("[truncated]"))
        assert call["arguments"]["truncated"]["bytes"] > 160000
        (stored,) = sql(server, f"SELECT arguments FROM audit WHERE call_id = '{call['call_id']}'")
        assert most * 0.8 < len(stored.encode()) <= most and json.loads(stored)
    assert admitted["arguments"]["working_directory"] == "a"


def of_tenant(server, event, tenant):
    return [record for record in server.events(event) if record["tenant"] == tenant]


def test_a_tenant_cannot_flush_out_its_recent_trail(server):
    api = client(server, "recent")
    run = api.start_run()
    run.tool("workspace.read_text", path="evidence")
    for _ in range(2):
        run.tool("sandbox.run_command", command=["true", "x" * 40000])
    wait_for(lambda: of_tenant(server, "audit.full", "recent"), "the full trail")
    for refusal in run.tool("workspace.list_files"), api.request("POST", "/v1/runs"):
        assert refusal.json["error"]["code"] == "quota_exceeded"
        assert "tenants.audit_bytes" in refusal.json["error"]["message"]
    assert [call["arguments"].get("path") for call in run.audit()] == [None, None, "evidence"]
    client(server, "neighbour").start_run().tool("workspace.list_files").ok()
    run.post("heartbeat").ok()
    sql(server, "UPDATE audit SET call_id = '00' || call_id WHERE tenant_id = 'recent'")  # old now
    wait_for(lambda: of_tenant(server, "audit.has_room", "recent"), "room")
    run.tool("workspace.list_files").ok()
    run.post("finish").ok()


def test_old_records_make_room_and_the_log_says_so(server):
    api = client(server, "aged")
    run = api.start_run()
    run.tool("workspace.list_files").ok()
    sql(server, filling("audit", 250, call_id="id", tenant_id="'aged'", run_id="'r'", lease_epoch=1,
                        tool="'t'", arguments="'{}'", started_at=int(time.time() * 1000)))
    (trimmed,) = wait_for(lambda: of_tenant(server, "audit.trimmed", "aged"), "the trimming")
    newest, *kept = ids(everything(api, "/v1/audit?"))
    assert kept == [id_of(n) for n in range(250, trimmed["records"], -1)] != []
    assert newest == run.audit()[0]["call_id"] and not of_tenant(server, "audit.full", "aged")


def test_a_lease_outlasts_a_stalled_worker_and_then_lapses():
    with serving(settings=FAKE) as server:
        worker = server.pid("glovebox-worker")
        run = server.api.start_run(lease_seconds=1)
        os.kill(worker, signal.SIGSTOP)
        time.sleep(1.5)
        continued_ms = int(time.time() * 1000)
        os.kill(worker, signal.SIGCONT)
        wait_for(lambda: run.show()["state"] == "suspended", "the lapse")
        assert int(sql(server, "SELECT state_changed_at FROM runs")[0]) >= continued_ms + 1000


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_lease_lapses_although_the_worker_keeps_stalling(backend):
    with contextlib.closing(StorageServer(backend, FAKE)) as server:
        worker = server.start().pid("glovebox-worker")
        server.api.start_run(lease_seconds=1)
        for _ in range(12):
            os.kill(worker, signal.SIGSTOP)
            time.sleep(1)
            os.kill(worker, signal.SIGCONT)
            time.sleep(0.6)
            if (states := sql(server, "SELECT state FROM runs")) != ["active"]:
                break
        assert states == ["suspended"]


def test_a_lease_outlasts_an_absent_database_and_then_lapses():
    with contextlib.closing(StorageServer("postgres", FAKE)) as server:
        run = server.start().api.start_run(lease_seconds=2)
        shared_postgres().stop()
        time.sleep(2)
        returned_ms = int(time.time() * 1000)
        shared_postgres().start()
        wait_for(lambda: run.show()["state"] == "suspended", "the lapse")
        assert int(sql(server, "SELECT state_changed_at FROM runs")[0]) >= returned_ms + 2000
