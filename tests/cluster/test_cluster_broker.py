"""The broker through a door. The whole cluster, with its database and bucket, is in the sealed
network, and only the workers know the credential."""

import contextlib

import pytest

from harness.api import Run, output
from harness.broker import KEYED, KeyedApi, credential
from harness.door import ExecutorHost, Keys
from harness.postgres import Postgres
from harness.processes import Process, start
from harness.s3 import S3
from harness.sealed import allowlist
from harness.storage import StorageServer

pytest_plugins = ["harness.sealed_fixture"]

EGRESS = {"egress": {"mode": "allowlist", "destinations": allowlist(KEYED)},
          "policy": {"sandbox_network": "allow"}}
LENT = {"network": True, "credentials": ["model"]}
ASK = f"curl -sS https://{KEYED}/v1/key?Content-Type=text/plain"


@pytest.mark.long
def test_commands_and_processes_use_a_credential_whichever_worker_lives(network, tmp_path):
    api, keys = KeyedApi(network), Keys(tmp_path / "keys")
    with network.entered(), contextlib.ExitStack() as stack:
        def started(service):
            return stack.enter_context(contextlib.closing(service)).start()
        database_url, s3 = started(Postgres()).new_database(), started(S3())
        host = started(ExecutorHost(keys, {**EGRESS, "sandbox": {"pool": 0}}))
        settings = {**EGRESS, "credentials": [credential(tmp_path, "model", api.key)],
                    "cluster": {**keys.settings("worker"), "executors": [host.address]}}
        first, second = (started(StorageServer(settings=settings, s3=s3, database_url=database_url,
                                               role="worker", prefix=network.prefix))
                         for _ in range(2))
        with second.api.start_run() as there:
            here = Run(first.api, there.created)
            assert output(here.sh(ASK, **LENT)) == "<[redacted]>"
            script = f"while read go; do {ASK} --retry 5 --retry-all-errors; done"
            asking = Process(there, start(here, script, **LENT).started)
            asking.write("\n")
            asking.expect("<[redacted]>")
            first.stop()
            asking.write("\n")
            asking.expect("<[redacted]>")
            assert [row["credential"] for row in there.decisions()] == ["model"] * 3
