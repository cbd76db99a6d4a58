"""No one client can take all of a listener."""

import contextlib
import select

from harness.api import Api
from harness.tenants import client
from harness.waiting import wait_for

BODY_LIMIT = 1 << 20


def token_server(start_server, **http):
    return start_server({"auth_mode": "token", "sandbox": {"pool": 0},
                         "http": {"header_seconds": 600, "idle_seconds": 600, **http}})


def stall(api, size=2):
    """Sends all of a request but its last byte, which is a closing brace."""
    return contextlib.closing(api.send("POST", "/v1/runs", b"{".ljust(size - 1),
                                       {"Content-Length": str(size)}))


def test_connections_without_a_token_make_way_and_a_request_in_flight_stays(start_server):
    server = token_server(start_server, max_connections=8)
    api = client(server, "patient")
    with contextlib.ExitStack() as held:
        busy = held.enter_context(contextlib.closing(
            api.send("POST", "/v1/runs", None, {"Content-Length": "2", "Expect": "100-continue"})))
        assert b" 100 " in busy.sock.recv(1000)
        idle = [held.enter_context(stall(Api(server.url))).sock for _ in range(16)]
        wait_for(lambda: len(select.select(idle, [], [], 0)[0]) >= 9, "the extra ones to close")
        api.start_run()
        busy.send(b"{}")
        assert busy.getresponse().status == 201


def test_a_tenant_gets_half_of_the_connections(start_server):
    server = token_server(start_server, max_connections=8)
    greedy, modest = client(server, "greedy"), client(server, "modest")
    with contextlib.ExitStack() as held:
        for _ in range(16):
            held.enter_context(stall(greedy))

        def refused():
            reply = greedy.request("GET", "/v1/tools")
            if reply.status == 200:
                held.enter_context(stall(greedy))
            return reply.status != 200 and reply.error(503, "execution_unavailable")
        assert "http.max_connections" in wait_for(refused, "the tenant's share to run out")
        modest.start_run()
    wait_for(lambda: greedy.request("GET", "/v1/tools").status == 200, "its share to come back")


def test_a_tenant_gets_half_of_the_room_for_large_bodies(start_server):
    server = token_server(start_server, max_body_bytes=BODY_LIMIT)
    greedy, modest = client(server, "greedy"), client(server, "modest")
    large = b"{}".ljust(BODY_LIMIT)
    with contextlib.ExitStack() as held:
        def refused():
            held.enter_context(stall(greedy, BODY_LIMIT))
            return greedy.request("POST", "/v1/runs", large).status == 503
        wait_for(refused, "the tenant's share to run out")
        modest.request("POST", "/v1/runs", large).ok()
