"""A cell's grant and its approvals, in the sealed network."""

import contextlib

import pytest

from harness.cells import cell, printed, value
from harness.sealed import allowlist
from harness.server import Server
from harness.waiting import wait_for

pytest_plugins = ["harness.sealed_fixture"]

API, PACKAGES = "api.example.com", "packages.example.org"
SETTINGS = {
    "egress": {"mode": "allowlist", "destinations": allowlist(API),
               "package_destinations": allowlist(PACKAGES)},
    "policy": {"sandbox_network": "ask", "package_install": "ask"},
    "bridge": {"approval_hold_seconds": 0},
}
FETCH = """
import os, urllib.request
def fetch(host):
    try:
        return urllib.request.urlopen(f"http://{host}/hello").status
    except OSError as error:
        return getattr(error, "code", "no network")
"""


@pytest.fixture(scope="module")
def server(network):
    with contextlib.closing(Server(SETTINGS, prefix=network.prefix)) as started:
        yield started.start()


@pytest.fixture
def approved(server):
    with server.api.start_run(approve=["sandbox_network"]) as started:
        yield started


def test_a_grant_lasts_only_for_its_call(approved, network):
    run = approved
    assert value(run, f"{FETCH}fetch('{API}')") == "'no network'"
    granted = cell(run, f"fetch('{API}'), fetch('{PACKAGES}')", network=True)
    assert granted["results"][0]["text"] == "(200, 403)"
    assert [row["host"] for row in granted["egress_refused"]] == [PACKAGES]
    printed(run, "import socket\nport = int(os.environ['http_proxy'].split(':')[2])\n"
                 "held = socket.create_connection(('127.0.0.1', port))\n"
                 f"held.sendall(b'CONNECT {API}:443 HTTP/1.1\\r\\n\\r\\n')\n"
                 "reply = held.makefile('rb')\nassert b' 200' in reply.readline()\n"
                 "while reply.readline().strip(): pass", network=True)
    network.site.requests.clear()
    assert value(run, f"fetch('{API}'), reply.read(1)") == "('no network', b'')"
    printed(run, "import threading, time\ndef later():\n"
                 "    while not os.path.exists('go'): time.sleep(.01)\n"
                 f"    open('said', 'w').write(str(fetch('{API}')))\n"
                 "threading.Thread(target=later).start()", network=True)
    run.put("go", b"").ok()
    wait_for(lambda: run.get("said").body == b"no network", "the thread's attempt")
    assert network.site.requests == []
    decisions = run.decisions()
    assert {API, PACKAGES} <= {row["host"] for row in decisions}


@pytest.mark.parametrize("code, arguments", [
    (f"{FETCH}fetch('{PACKAGES}')", {"install_packages": True}),
    ("from glovebox_bridge import call\n"
     f"call('http.fetch', url='https://{API}/hello')['status']", {})])
def test_an_approval_lets_the_same_call_through(run, code, arguments):
    error = run.tool("sandbox.run_code", code=code, **arguments).json["error"]
    assert error["code"] == "approval_required"
    approval = error["approval_id"]
    run.api.request("POST", f"/v1/approvals/{approval}/approve", {}).ok()
    run.post("resume").ok()
    run.tool("sandbox.run_code", code=code + " ", approval_id=approval, **arguments).error(
        403, "policy_denied")
    assert value(run, code, approval_id=approval, **arguments) == "200"


@pytest.mark.long
@pytest.mark.parametrize("start, said, log", [
    ("from glovebox_bridge import call as use\n", "have been undone", ""),
    ("", "could not be undone", "x")])
def test_a_stopped_cell_says_what_became_of_its_files_and_variables(server, start, said, log):
    with server.api.start_run(keep="files") as run:
        printed(run, "from glovebox_bridge import call as use\nopen('log', 'w').close()")
        code = f"{start}open('log', 'a').write('x')\nuse('http.fetch', url='https://{API}/hello')"
        message = run.tool("sandbox.run_code", code=code).error(409, "approval_required")
        assert said in message and "variables are gone" in message
        run.post("resume").ok()
        after = cell(run, "print(open('log').read(), end='')")
        assert after["stdout"] == log and after["context_fresh"]
