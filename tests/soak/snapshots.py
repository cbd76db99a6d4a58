"""Steps that store a sandbox, and check that what was acknowledged comes back whole."""

import contextlib
import time

from soak.background import interrupted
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


@contextlib.contextmanager
def parent_run(life):
    """Gives its path. A copy has no snapshot behind it, so a fault may take its files."""
    with another_run(life.tenant, {}) as path:
        try:
            yield path
        except Failed as failure:
            raise interrupted(life, "a copy lacks something") if (
                failure.code == "not_found") else failure
        finally:
            life.tenant.cancel_labelled(f"forked_from={path.rpartition('/')[2]}")
    life.tenant.tally["forks"] += 1


def fork(tenant, path, **settings):
    copies = tenant.ask("POST", f"{path}/fork", settings).json["runs"]
    return [f"/v1/runs/{copy['run_id']}" for copy in copies]


def fork_files(life):
    """What one copy writes reaches neither its parent nor the other."""
    tenant, data = life.tenant, life.new_data(64 << 10)
    with parent_run(life) as parent:
        tenant.ask("PUT", f"{parent}/files/data", data)
        changed, other = fork(tenant, parent, count=2)
        tenant.ask("PUT", f"{changed}/files/data", life.new_data(1 << 10))
        for path in other, parent:
            assert tenant.ask("GET", f"{path}/files/data").body == data


def fork_memory(life):
    """A process goes on in the copy, and still knows what it was started with."""
    tenant, name = life.tenant, life.new_name()
    with parent_run(life) as parent:
        process = {"process_id": tenant.ask("POST", f"{parent}/tools/process.start", {
            "command": ["bash", "-c", 'read -r line; echo "$0 $line"', name]}).json["process_id"]}
        (copy,) = fork(tenant, parent, memory=True)
        tenant.ask("POST", f"{copy}/tools/process.write", {**process, "input": "typed\n"})
        said = tenant.ask("POST", f"{copy}/tools/process.read", {
            **process, "cursor": 0, "wait_seconds": PATIENCE_SECONDS // 2}).json
        if said["stdout"] != f"{name} typed\n":
            assert said["killed_by"] and not said["stdout"], said
            raise interrupted(life, said)


STEPS = {snapshot: 5, keep: 5}
