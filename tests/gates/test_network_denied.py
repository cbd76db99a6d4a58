"""Gate: without a grant a sandbox has no network, and its attempts never reach a proxy."""

import contextlib
import json

import pytest

from harness import sealed
from harness.sealed import SealedNetwork, allowlist
from harness.server import Server

GRANTING = {"egress": {"mode": "allowlist", "destinations": allowlist("api.example.com")},
            "policy": {"sandbox_network": "allow"}}
FETCH = "env | grep -i _proxy; curl -s http://api.example.com/hello"
PROBE = f"""
import json, os, socket

def fails(kind, address, port, payload):
    with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, kind) as probe:
        probe.settimeout(5)
        try:
            probe.connect((address, port))
            probe.send(payload)
            return not probe.recv(512)
        except OSError:
            return True

query = bytes.fromhex("0001 0100 0001 0000 0000 0000") + b"\\1a\\7example\\3com\\0\\0\\1\\0\\1"
request = b"GET /hello HTTP/1.0\\r\\n\\r\\n"
print(json.dumps({{
    "public": fails(socket.SOCK_STREAM, "{sealed.API}", 80, request),
    "public_v6": fails(socket.SOCK_STREAM, "{sealed.API_V6}", 80, request),
    "link_local": fails(socket.SOCK_STREAM, "{sealed.LINK_LOCAL}", 80, request),
    "host_loopback": fails(socket.SOCK_STREAM, "127.0.0.1", 80, request),
    "dns": fails(socket.SOCK_DGRAM, "{sealed.DNS}", 53, query),
}}))
"""


@pytest.fixture(scope="module")
def network():
    with SealedNetwork() as made:
        control = json.loads(made.run("/usr/bin/python3", "-c", PROBE).stdout)
        assert not any(control.values()), "outside a sandbox, each probe must get through"
        assert made.decoy.visitors == [(sealed.LINK_LOCAL, 80), ("127.0.0.1", 80)]
        for seen in (made.decoy.visitors, made.site.requests, made.dns.questions):
            assert seen
            seen.clear()
        yield made


@pytest.mark.parametrize("settings", [{}, GRANTING], ids=["unconfigured", "not asked for"])
def test_every_attempt_fails_at_the_network(network, settings):
    with contextlib.closing(Server(settings, prefix=network.prefix)) as server:
        run = server.start().api.start_run()
        assert all(json.loads(run.py(PROBE)["stdout"]).values())
        result = run.sh(FETCH)
        assert (result["exit_code"], result["stdout"], result["egress_refused"]) == (6, "", [])
        assert run.decisions() == []
        assert server.events("egress.decision") == server.pids("glovebox-proxy") == []
    assert network.decoy.visitors == network.site.requests == network.dns.questions == []


def test_a_grant_leaves_every_sign_that_was_missing(network):
    with contextlib.closing(Server(GRANTING, prefix=network.prefix)) as server:
        run = server.start().api.start_run()
        shown = run.sh(FETCH, network=True)["stdout"]
        assert "http_proxy=" in shown and shown.endswith("hello\n")
        assert run.decisions()
        assert server.events("egress.decision") and server.pids("glovebox-proxy")
    assert network.site.requests.pop()["path"] == "/hello"
