"""Real clients behind the proxy, in the sealed network."""

import contextlib
import queue

import pytest

from harness import sealed
from harness.api import output
from harness.sealed import allowlist
from harness.server import Server

pytest_plugins = ["harness.sealed_fixture"]

SSH_PORT, UPGRADE_PORT = 22, 7002
SWITCHED = b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\n"
SETTINGS = {
    "egress": {"mode": "allowlist", "destinations": allowlist(
        "api.example.com", ports=[80, SSH_PORT, UPGRADE_PORT, sealed.ECHO_PORT])},
    "policy": {"sandbox_network": "allow"},
}
OWN_HOSTS = ["localhost", "sandbox", "127.0.0.1", "127.0.1.1", "0.0.0.0", "[::1]", "[::]"]
SERVE = """
python3 -m http.server --bind :: 8000 >/dev/null 2>&1 &
curl -so /dev/null --retry 60 --retry-delay 1 --retry-connrefused localhost:8000
"""
ASK_PROXY = """
import os, socket, sys
client = socket.create_connection(("127.0.0.1", int(os.environ["http_proxy"].split(":")[2])))
stream = client.makefile("rb")

def upgrade(url, protocol, early):
    client.sendall(f"GET {url} HTTP/1.1\\r\\nUpgrade: {protocol}\\r\\n"
                   f"Connection: keep-alive, Upgrade\\r\\n\\r\\n{early}".encode())
    sys.stdout.buffer.writelines(iter(stream.readline, b"\\r\\n"))

def finish(late):
    client.sendall(late)
    client.shutdown(socket.SHUT_WR)
    sys.stdout.buffer.write(b"\\r\\n" + stream.read())
"""


def on_programs(test):
    return pytest.mark.long(pytest.mark.once(test))


def switch_and_echo(client):
    with client.makefile("rb") as stream:
        fields = set(iter(stream.readline, b"\r\n"))
        if {b"Upgrade: websocket\r\n", b"Connection: Upgrade\r\n"} <= fields:
            client.sendall(SWITCHED + b"first ")
            while data := stream.read1():
                client.sendall(data)


@pytest.fixture(scope="module")
def greetings(network):
    """What each client of the SSH port began with."""
    heard = queue.Queue()
    network.listen(sealed.API, SSH_PORT, lambda client: heard.put(client.recv(8)))
    return heard


@pytest.fixture(scope="module")
def server(network):
    network.listen(sealed.API, UPGRADE_PORT, switch_and_echo)
    with contextlib.closing(Server(SETTINGS, prefix=network.prefix)) as started:
        yield started.start()


@pytest.fixture
def programs(server):
    with server.api.start_run(image="programs") as started:
        yield started


def test_a_plain_request_switches_protocols(run):
    script = f"upgrade('http://api.example.com:{UPGRADE_PORT}/ws', 'websocket', 'early ')\n"
    assert output(run.py(ASK_PROXY + script + "finish(b'late')", network=True)) == (
        SWITCHED.decode() + "first early late")


@pytest.mark.parametrize("protocol, passed", [
    ("websocket", "websocket"), ("h2c", None), ("TLS/1.2", None), ("websocket, h2c", None)])
def test_nothing_follows_an_upgrade_that_did_not_happen(network, run, protocol, passed):
    network.site.requests.clear()
    second = "GET /hello HTTP/1.1\r\nHost: files.example.com\r\n\r\n"
    reply = output(run.py(
        ASK_PROXY + f"upgrade('http://api.example.com/hello', {protocol!r}, {second!r})\n"
                    f"finish({second.encode()!r})", network=True))
    assert reply.endswith("Connection: close\r\n\r\nhello\n") and reply.count("hello") == 1
    assert [request["headers"].get("upgrade") for request in network.site.requests] == [passed]


def test_a_server_inside_is_reached_at_the_address_that_it_prints(run):
    fetch = "import sys, urllib.request as u; print(u.urlopen(sys.argv[1]).status)"
    script = SERVE + "".join(f"python3 -c '{fetch}' http://{host}:8000\n" for host in OWN_HOSTS)
    for host in [*OWN_HOSTS, "127.0.0.2", "app.localhost"]:
        script += f"curl -sgo /dev/null -w '%{{http_code}}\\n' http://{host}:8000\n"
    result = run.sh(script, network=True)
    assert (output(result).split(), result["egress_refused"]) == (["200"] * 16, [])


def test_what_the_proxy_is_asked_for_a_server_inside_stays_inside(run):
    result = run.py("""
import http.client, http.server, os, socket, threading, urllib.error, urllib.request
class Echo(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(self.path.encode() + body)
class Server(http.server.HTTPServer):
    address_family = socket.AF_INET6
threading.Thread(target=Server(("::1", 8001), Echo).serve_forever, daemon=True).start()
body = os.urandom(3 << 20)
print(urllib.request.urlopen("http://[::1]:8001/a?b", body).read() == b"/a?b" + body)
tunnel = http.client.HTTPConnection(os.environ["http_proxy"].removeprefix("http://"))
tunnel.connect()
tunnel.send(b"CONNECT [::1]:8001 HTTP/1.1\\r\\n\\r\\n")
print(tunnel.sock.recv(64).split()[1].decode())
tunnel.request("POST", "/c", b"d")
print(tunnel.getresponse().read().decode())
for _ in range(520):  # more than the sandbox has places for
    urllib.request.urlopen("http://[::1]:8001/", b"").read()
try:
    urllib.request.urlopen("http://[::1]:8002/")
except urllib.error.HTTPError as refusal:
    print(refusal.code)
""", network=True)
    assert output(result).split() == ["True", "200", "/cd", "403"]
    assert [refusal["port"] for refusal in result["egress_refused"]] == [8002]


def test_git_gives_ssh_a_tunnel(run):
    """The base image has no ssh, so a script that runs its ProxyCommand stands in for it."""
    run.put("bin/ssh", b"""#!/bin/bash
        [[ $1 == -o ]] || exit
        tunnel=${2#ProxyCommand=}
        (echo hello; until [ -s done ]; do sleep 0.05; done) |
            ${tunnel/\\%h \\%p/api.example.com $PORT} | { head -2 >&2; echo >done; }""",
            "?mode=755").ok()
    script = "rm -f done; PORT=%d PATH=$PWD/bin:$PATH git ls-remote ssh://api.example.com/a"
    assert run.sh(script % sealed.ECHO_PORT, network=True)["stderr"].startswith("ready\nhello\n")
    refused = run.sh(script % sealed.UNLISTED_PORT, network=True)
    assert "(port_not_allowlisted)" in refused["stderr"]


@on_programs
@pytest.mark.parametrize("script", [
    "git ls-remote ssh://api.example.com/project",
    "GIT_SSH_COMMAND='ssh -v' git ls-remote git@api.example.com:project",
    "scp /etc/hostname api.example.com:",
    # Without the image's settings, as on an image from an earlier release.
    "$GIT_SSH -F /dev/null api.example.com",
])
def test_ssh_reaches_a_listed_port(programs, greetings, script):
    programs.sh(script, network=True)
    assert greetings.get(timeout=30) == b"SSH-2.0-"


@on_programs
def test_ssh_says_when_it_has_no_grant(programs):
    assert "not granted the network" in programs.command("ssh", "api.example.com")["stderr"]


@on_programs
def test_an_old_node_fetches_as_the_manual_says(programs):
    script = """const undici = require("undici");
        undici.setGlobalDispatcher(new undici.ProxyAgent(process.env.https_proxy));
        fetch("http://api.example.com/hello").then(reply => reply.text()).then(console.log);"""
    assert output(programs.command("node", "-e", script, network=True)) == "hello\n\n"


@on_programs
def test_java_tells_a_server_inside_from_one_outside(programs):
    programs.put("Get.java", b"""class Get {
        public static void main(String[] urls) throws Exception {
            for (String url : urls)
                System.out.println(new java.net.URL(url).openStream().read() > 0);
        }
    }""").ok()
    urls = [f"http://{host}:8000/" for host in OWN_HOSTS]
    result = programs.sh(f"{SERVE}java Get.java http://api.example.com/hello {' '.join(urls)}",
                         network=True)
    assert (output(result).split(), result["egress_refused"]) == (["true"] * 8, [])
