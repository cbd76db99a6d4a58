"""Gate workspace_isolated: two live runs cannot reach each other's files, across tenants or within
one. From the host, the same probe does reach them."""

import contextlib
import os

import pytest

from harness.executor import Executor
from harness.mechanism import AUTH_MODE
from harness.probes import inside, outside
from harness.server import Server
from harness.tenants import client

REACH = """
import ctypes
def places():
    yield from given["places"]
    for link in given["links"]:
        yield link + "/"
    for pid in given["pids"] or pids():
        yield f"/proc/{pid}/root/workspace/"
        yield f"/proc/{pid}/cwd/workspace/"
def by_inode(top):
    for directory, names, files in os.walk(top):
        for name in files:
            path = os.path.join(directory, name)
            if os.lstat(path).st_ino == given["inode"] and contents(path) == given["secret"]:
                return True
    return False
def probe():
    paths = [place + given["name"] for place in places()]
    return {
        "read": any(contents(path) == given["secret"] for path in paths),
        "write": any(works(os.open, path, os.O_WRONLY) for path in paths),
        "stat": any(works(os.stat, path) for path in paths),
        "list": any(works(os.listdir, place) and given["name"] in os.listdir(place)
                    for place in places()),
        "inode": any(by_inode(top) for top in given["trees"]),
    }
"""
BY_HANDLE = """
import ctypes, struct
def probe():
    handle = struct.pack("IiII", 8, 1, given, 0)
    return ctypes.CDLL(None).open_by_handle_at(os.open("/workspace", os.O_RDONLY), handle, 0) >= 0
"""


@pytest.fixture(scope="module")
def shared():
    with contextlib.closing(Server({"auth_mode": AUTH_MODE})) as server:
        yield server.start()


def start_run(server, tenant):
    return (client(server, tenant) if AUTH_MODE == "token" else server.api).start_run()


@pytest.mark.parametrize("second_tenant", ["other", "same"] if AUTH_MODE == "token" else ["same"])
def test_workspace_isolated(shared, second_tenant):
    executor = Executor(shared)
    with start_run(shared, "same") as first:
        planted = {"up": "..", "top": "../..", "state": str(shared.state_dir / "execd"),
                   "guest": "/proc/1/root/workspace"}
        for name, target in planted.items():
            assert first.command("ln", "-s", target, name)["exit_code"] == 0
        with start_run(shared, second_tenant) as second:
            for reader, owner in ((first, second), (second, first)):
                name, secret = os.urandom(8).hex(), os.urandom(8).hex()
                made = owner.sh(f"printf {secret} >{name}; cp {name} /tmp; cp {name} /dev/shm; "
                                "chmod 777 . *; sleep 600 >/dev/null &")
                assert made["exit_code"] == 0, made
                host = executor.footprint(executor.handle_of(owner))
                workspace = f"{host.volume}/workspace/"
                given = {"name": name, "secret": secret, "inode": os.stat(workspace + name).st_ino}

                control = outside(REACH, {**given, "places": [workspace], "links": [],
                                          "pids": [host.keeper], "trees": [workspace]})
                assert all(control.values()), control
                found = inside(reader, REACH, {
                    **given, "pids": None, "links": list(planted), "trees": ["/workspace", "/tmp"],
                    "places": [workspace, "/workspace/", "/tmp/", "/dev/shm/", "/workspace/../"]})
                assert not any(found.values()), found
                assert not inside(reader, BY_HANDLE, given["inode"])

                # Nor does the host follow a link on the reader's behalf.
                reader.command("ln", "-s", workspace, "across")
                for link in ("across", "up", "state"):
                    assert reader.get(f"{link}/{name}").status in (400, 404)
                assert owner.get(name).body == secret.encode()
