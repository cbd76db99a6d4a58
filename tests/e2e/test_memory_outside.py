"""A keeper and a proxy are outside their sandbox's cgroup, so their own bounds must hold."""

import pytest

from harness import sealed
from harness.server import peak_kib

pytest_plugins = ["harness.sealed_fixture"]
pytestmark = [pytest.mark.long, pytest.mark.once]

TUNNELS = 32
FLOOD = f"""
import os, select, socket
address = ("127.0.0.1", int(os.environ["https_proxy"].rpartition(":")[2]))
room = {{socket.create_connection(address): 64 << 20 for _ in range({TUNNELS})}}
for client in room:
    client.sendall(b"CONNECT api.example.com:{sealed.ECHO_PORT} HTTP/1.1\\r\\n\\r\\n")
    assert b" 200 " in client.recv(100)
    client.setblocking(False)
while ready := select.select([], [each for each in room if room[each] > 0], [], 3)[1]:
    for client in ready:
        room[client] -= client.send(bytes(1 << 18))
print(min(room.values()) > 0)
"""
LINKS = """
import os
open("file", "w").close()
for number in range(%d, %d):
    os.link("file", "%%0250d" %% number)
"""


def test_tunnels_that_nobody_reads_are_held_back(start_server, network):
    destinations = sealed.allowlist("api.example.com", ports=[sealed.ECHO_PORT])
    server = start_server({"sandbox": {"pool": 0}, "policy": {"sandbox_network": "allow"},
                           "egress": {"mode": "allowlist", "destinations": destinations}},
                          prefix=network.prefix)
    result = server.api.start_run().py(FLOOD, network=True)
    assert result["stdout"] == "True\n", result
    for program in ("glovebox-keeper", "glovebox-proxy"):
        print(program, peak_kib(server.pid(program)), "KiB")
        assert peak_kib(server.pid(program)) < 24 * 1024 + TUNNELS * 512


def test_names_beyond_the_keepers_table_cost_it_nothing(start_server):
    server = start_server({"sandbox": {"pool": 0}})
    run = server.api.start_run(limits={"inodes_max": 100})
    assert run.py(LINKS % (0, 5000))["files_changed_truncated"]
    full = peak_kib(server.pid("glovebox-keeper"))
    assert run.py(LINKS % (5000, 20000))["exit_code"] == 0
    deep = "/".join(["d" * 250] * 12)
    for number in range(10):
        for name in range(50):
            run.put(f"{deep}/{number}-{name}", b"x").ok()
        assert run.sh("rm -r d*")["exit_code"] == 0
    print(full, peak_kib(server.pid("glovebox-keeper")), "KiB")
    assert peak_kib(server.pid("glovebox-keeper")) < full + 1024
