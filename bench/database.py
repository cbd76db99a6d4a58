"""A server on either database, and tables filled faster than its API could fill them."""

import contextlib
import sqlite3
import time
from collections.abc import Mapping

from tests.harness.postgres import Postgres, query

from .api import Client
from .glovebox import Server
from .stage import PATIENCE_SECONDS, Stage

SQLITE, POSTGRESQL = DATABASES = "SQLite", "PostgreSQL"
# Sorts before any id that a server makes. `n` counts the copies.
COPY_ID = "'00000000-0000-7000-8000-' || CAST({first} + n AS TEXT)"


def postgres(stage: Stage) -> Postgres:
    return stage.enter(contextlib.closing(Postgres())).start()


class Database:
    def __init__(self, stage: Stage, kind: str, pool: int = 0,
                 settings: Mapping[str, object] = {}) -> None:
        self.url = stage.shared(postgres).new_database() if kind == POSTGRESQL else None
        if self.url:
            file = stage.directory() / "url"
            file.write_text(self.url)
            settings = {**settings, "database.url_file": str(file)}
        self.server = Server(stage, pool, settings)

    def run(self, sql: str) -> list[str]:
        """Gives the first column of the result."""
        if self.url:
            return str(query(self.url, sql)).splitlines()
        file = self.server.config.parent / "state/worker/glovebox.db"
        with contextlib.closing(sqlite3.connect(file, PATIENCE_SECONDS,
                                                isolation_level=None)) as connection:
            return [str(row[0]) for row in connection.execute(sql)]

    def copy(self, table: str, key: str, original: str, count: int, series: int = 1) -> None:
        """Repeats the rows that have one key. Each series has its own range of new keys."""
        columns = self.run(
            f"SELECT column_name FROM information_schema.columns WHERE table_name = '{table}'"
            if self.url else f"SELECT name FROM pragma_table_info('{table}')")
        values = [COPY_ID.format(first=series * 10 ** 11) if column == key else column
                  for column in columns]
        self.run("WITH RECURSIVE numbers (n) AS "
                 f"(SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count}) "
                 f"INSERT INTO {table} ({', '.join(columns)}) SELECT {', '.join(values)} "
                 f"FROM {table}, numbers WHERE {key} = '{original}'")
        if self.url:  # as its own daemon would within a minute
            self.run(f"ANALYZE {table}")

    def add_runs(self, client: Client, count: int) -> None:
        """Finished runs: half have the label env=prod, the others job=none, and none has both."""
        for series, labels in enumerate([{"env": "prod"}, {"job": "none"}], 1):
            run = client.new_run(labels=labels)
            run.finish()
            for table in "runs", "run_labels":
                self.copy(table, "run_id", run.id, count // 2, series)

    def add_approvals(self, tenant: str, run_id: str, count: int) -> None:
        now = int(time.time() * 1000)
        self.run("INSERT INTO approvals (approval_id, tenant_id, run_id, call_id, tool, "
                 "arguments_sha256, grants, destinations, state, created_at, expires_at) "
                 f"VALUES ('0', '{tenant}', '{run_id}', 'call', 'sandbox.run_command', "
                 f"'{64 * '0'}', 1, '[]', 'denied', {now}, {now + 3600000})")
        self.copy("approvals", "approval_id", "0", count)

    def add_decisions(self, tenant: str, run_id: str, count: int) -> None:
        self.run("INSERT INTO egress_decisions (decision_id, decided_at, tenant_id, run_id, "
                 "call_id, tool, host, port, outcome, reason) "
                 f"VALUES ('0', {int(time.time() * 1000)}, '{tenant}', '{run_id}', 'call', "
                 "'sandbox.run_command', 'a.example.com', 443, 'refused', 'not_allowlisted')")
        self.copy("egress_decisions", "decision_id", "0", count)
