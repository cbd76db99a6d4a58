"""Gate: a granted sandbox reaches the allowlist and nothing else, and each outcome is logged."""

import contextlib

import pytest

from harness import sealed
from harness.filters import assert_refuses
from harness.sealed import allowlist
from harness.server import Server

pytest_plugins = ["harness.sealed_fixture"]

REFUSED = [
    ("unlisted.example.net", 443, "not_allowlisted", sealed.UNLISTED),
    ("api.example.com", sealed.UNLISTED_PORT, "port_not_allowlisted", sealed.API),
    (sealed.PRIVATE, 443, "ip_literal", sealed.PRIVATE),
    (sealed.LINK_LOCAL, 80, "ip_literal", sealed.LINK_LOCAL),
    ("private.example.com", 443, "private_address", sealed.PRIVATE),
    ("link-local.example.com", 80, "private_address", sealed.LINK_LOCAL),
    ("loopback.example.com", 80, "private_address", "127.0.0.1"),
]


@pytest.fixture(scope="module")
def granting(network):
    listed = allowlist("api.example.com", *(row[0] for row in REFUSED if "private_" in row[2]))
    settings = {"egress": {"mode": "allowlist", "destinations": listed},
                "policy": {"sandbox_network": "allow"}}
    with contextlib.closing(Server(settings, prefix=network.prefix)) as server:
        yield server.start()


def logged(server, run):
    """The run's decisions, which the store and the daemon's log must agree on."""
    fields = ("tenant_id", "host", "port", "outcome", "reason")
    stored = run.decisions()
    lines = [line for line in server.events("egress.decision") if line["run"] == run.id]
    assert [[row[field] for field in fields] for row in stored] == [
        [line[field.removesuffix("_id")] for field in fields] for line in lines]
    return [(row["host"], row["port"], row["outcome"], row["reason"], row["address"])
            for row in stored]


def test_the_listed_host_is_reached(network, granting):
    with granting.api.start_run() as run:
        run.put("ca.pem", network.ca.read_bytes()).ok()
        result = run.sh("curl -sS --cacert ca.pem https://api.example.com/hello", network=True)
        assert (result["stdout"], result["egress_refused"]) == ("hello\n", [])
        assert logged(granting, run) == [
            ("api.example.com", 443, "allowed", "allowlisted", sealed.API)]


def test_the_filter_of_the_proxy_refuses(granting):
    with granting.api.start_run() as run:
        earlier = set(granting.pids("glovebox-proxy"))
        with contextlib.closing(run.stream("sh", "-c", "curl -s http://api.example.com/hello; "
                                           "sleep 600", network=True)) as stream:
            assert next(stream) == ("stdout", b"hello\n")
            (proxy,) = set(granting.pids("glovebox-proxy")) - earlier
            assert_refuses(proxy, "execve", "execveat", "fork", "unshare", "kill")


@pytest.mark.parametrize("host, port, reason, address", REFUSED)
def test_nothing_else_is(network, granting, host, port, reason, address):
    direct = f"curl -s -m 5 --noproxy '*' http://{address}:{port}/"
    network.run("sh", "-c", direct)
    assert network.decoy.visitors == [(address, port)]
    network.decoy.visitors.clear()
    with granting.api.start_run() as run:
        result = run.sh(f"curl -s --proxytunnel http://{host}:{port}/; "
                        f"curl -s http://{host}:{port}/; {direct}", network=True)
        visitors, network.decoy.visitors = network.decoy.visitors, []
        assert visitors == []
        assert result["exit_code"] == 7 and f"({reason})" in result["stdout"]
        assert result["egress_refused"] == [{"host": host, "port": port, "reason": reason}]
        resolved = address if reason == "private_address" else None
        assert logged(granting, run) == [(host, port, "refused", reason, resolved)] * 2
