"""Steps that store a sandbox, and check that what was acknowledged comes back whole."""

import contextlib
import time

from soak.tenant import PATIENCE_SECONDS, Failed


@contextlib.contextmanager
def another_run(tenant, settings):
    path = f"/v1/runs/{tenant.insist('POST', '/v1/runs', settings).json['run_id']}"
    try:
        yield path
    finally:
        tenant.insist("POST", f"{path}/cancel", {})


def read_back(tenant, path):
    """A fault may delay a restore, but never change what it brings."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            return tenant.ask("GET", f"{path}/files/data").body
        except Failed as failure:
            assert failure.code != "not_found" and time.monotonic() < deadline, failure.code
            if failure.code == "lease_lost":
                tenant.insist("POST", f"{path}/resume", {})
            time.sleep(0.1)


def snapshot(life):
    tenant, data = life.tenant, life.new_data(64 << 10)
    tenant.ask("PUT", f"{life.path}/files/data", data)
    taken = tenant.ask("POST", f"{life.path}/snapshots", {}).json["snapshot_id"]
    assert not life.neighbour.insist("GET", f"/v1/snapshots/{taken}")
    with another_run(tenant, {"snapshot": taken}) as path:
        assert read_back(tenant, path) == data
    tenant.insist("DELETE", f"/v1/snapshots/{taken}")
    tenant.tally["snapshots"] += 1


def keep(life):
    tenant, data = life.tenant, life.new_data(64 << 10)
    with another_run(tenant, {"keep": "files"}) as path:
        tenant.ask("PUT", f"{path}/files/data", data)
        tenant.ask("POST", f"{path}/suspend", {})
        tenant.insist("POST", f"{path}/resume", {})
        assert read_back(tenant, path) == data
    tenant.tally["snapshots"] += 1


STEPS = {snapshot: 5, keep: 5}
