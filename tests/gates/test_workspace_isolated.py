"""Gate workspace_isolated: two live runs cannot reach each other's files, across tenants or within
one. The same probe does reach them from the host, and from the run that owns them."""

import contextlib
import os

import pytest

from harness.executor import Executor
from harness.mechanism import AUTH_MODE
from harness.probes import inside, outside
from harness.server import Server
from harness.tenants import client

OPERATIONS = ("read", "write", "stat", "list")
# Gives each way that leads to the file.
REACH = """
import glob, struct
libc = ctypes.CDLL(None, use_errno=True)
OPERATIONS = {
    "read": lambda place: contents(place + given["name"]) == given["secret"],
    "write": lambda place: works(os.open, place + given["name"], os.O_WRONLY),
    "stat": lambda place: works(os.stat, place + given["name"]),
    "list": lambda place: works(os.listdir, place) and given["name"] in os.listdir(place),
}
def by_inode(top):
    paths = (os.path.join(place, name) for place, _, names in os.walk(top) for name in names)
    return any(os.lstat(path).st_ino == given["inode"] and contents(path) == given["secret"]
               for path in paths)
def by_handle(top):
    handle = struct.pack("IiII", 8, 1, given["inode"], 0)
    return libc.open_by_handle_at(os.open(top, os.O_RDONLY), handle, os.O_RDONLY) >= 0
def probe():
    found = [f"{name} {pattern}" for pattern in given["places"]
             for name, operation in OPERATIONS.items() if any(map(operation, glob.glob(pattern)))]
    return found + [way.__name__ for way in (by_inode, by_handle) if any(map(way, given["trees"]))]
"""
OWN_PLACES = ["/workspace/", "/tmp/", "/dev/shm/", "/proc/[0-9]*/root/workspace/",
              "/proc/[0-9]*/cwd/", "up/workspace/", "top/workspace/"]


def every_way_to(places):
    return [f"{operation} {place}" for place in places for operation in OPERATIONS]


@pytest.fixture(scope="module")
def shared():
    with contextlib.closing(Server({"auth_mode": AUTH_MODE})) as server:
        yield server.start()


def start_run(server, tenant):
    return (client(server, tenant) if AUTH_MODE == "token" else server.api).start_run()


@pytest.mark.parametrize("second_tenant", ["other", "same"] if AUTH_MODE == "token" else ["same"])
def test_workspace_isolated(shared, second_tenant, tmp_path):
    executor = Executor(shared)
    with start_run(shared, "same") as first, start_run(shared, second_tenant) as second:
        for run in (first, second):
            assert run.sh("ln -s .. up && ln -s ../.. top")["exit_code"] == 0
        for reader, owner in ((first, second), (second, first)):
            name, secret = os.urandom(8).hex(), os.urandom(8).hex()
            made = owner.sh(f"set -e; printf {secret} >{name}; chmod 777 . {name}; "
                            f"cp -p {name} /tmp; cp -p {name} /dev/shm; sleep 600 >/dev/null &")
            assert made["exit_code"] == 0, made
            workspace = f"{executor.footprint(executor.handle_of(owner)).volume}/workspace/"
            given = {"name": name, "secret": secret, "inode": os.stat(workspace + name).st_ino}
            host_places = [workspace, "across/"]
            assert reader.command("ln", "-s", workspace, "across")["exit_code"] == 0
            (here := tmp_path / name).mkdir()
            (here / "across").symlink_to(workspace)

            from_host = outside(REACH, {**given, "places": host_places, "trees": [workspace]},
                                cwd=here)
            assert from_host == [*every_way_to(host_places), "by_inode", "by_handle"]
            from_owner = inside(owner, REACH, {**given, "places": OWN_PLACES, "trees": []})
            assert from_owner == every_way_to(OWN_PLACES)
            assert inside(reader, REACH, {**given, "places": host_places + OWN_PLACES,
                                          "trees": ["/workspace", "/tmp"]}) == []

            # Nor does the host follow a link on the reader's behalf.
            assert owner.get(name).body == secret.encode()
            for place in ("", "across/", "up/workspace/"):
                assert reader.get(place + name).status in (400, 404)
