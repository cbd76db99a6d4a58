"""Ordinary use of the network from a real sandbox, in the sealed network."""

import contextlib
import hashlib
import io
import json
import os
import signal
import subprocess
import tarfile
import zipfile

import pytest

from harness import sealed
from harness.api import output
from harness.build import GLOVEBOX, ROOT
from harness.sealed import allowlist
from harness.sealed_hosts import SLOW_REPLY
from harness.server import Server
from harness.tenants import edit_database
from harness.waiting import wait_for

pytest_plugins = ["harness.sealed_fixture"]

TRUST = ("export " + " ".join(f"{name}=/workspace/ca.pem" for name in (
    "SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT", "NODE_EXTRA_CA_CERTS")) + "; ")
SETTINGS = {
    "egress": {
        "mode": "allowlist",
        "destinations": allowlist("api.example.com",
                                  ports=[80, 443, sealed.ECHO_PORT, sealed.SLOW_PORT]),
        "package_destinations": allowlist("packages.example.org"),
    },
    "policy": {"sandbox_network": "allow", "package_install": "allow"},
}
TUNNEL = """
import os, socket
from urllib.parse import urlsplit

def tunnel(port):
    proxy = urlsplit(os.environ["https_proxy"])
    client = socket.create_connection((proxy.hostname, proxy.port))
    client.sendall(b"CONNECT api.example.com:%d HTTP/1.1\\r\\n\\r\\n" % port)
    stream = client.makefile("rb")
    assert b" 200 " in stream.readline() and stream.readline() == b"\\r\\n"
    return client, stream
"""


@pytest.fixture(scope="module")
def server(network):
    with contextlib.closing(Server(SETTINGS, prefix=network.prefix)) as started:
        yield started.start()


@pytest.fixture
def run(network, server):
    with server.api.start_run() as started:
        started.put("ca.pem", network.ca.read_bytes()).ok()
        yield started


def hosts_tried(run):
    decisions = run.decisions()
    return [(row["host"], row["port"], row["reason"]) for row in reversed(decisions)]


def test_curl_and_urllib_need_no_flags(run):
    fetch = "import sys, urllib.request as u; print(u.urlopen(sys.argv[1]).read().decode(), end='')"
    script = "; ".join(f'{client} {scheme}://api.example.com/hello' for scheme in ("https", "http")
                       for client in ("curl -sS", f'python3 -c "{fetch}"'))
    assert output(run.sh(TRUST + script, network=True)) == "hello\n" * 4
    assert hosts_tried(run) == [("api.example.com", port, "allowlisted")
                                for port in (443, 443, 80, 80)]


def test_git_clones(network, run):
    subprocess.run("git init -q -b main source && cd source && echo cloned >note && git add . && "
                   "git -c user.name=test -c user.email=test@example.com commit -qm note && "
                   "git clone -q --bare . ../project.git && "
                   "git -C ../project.git update-server-info",
                   shell=True, check=True, cwd=network.site.directory)
    assert output(run.sh(TRUST + "git clone -q https://api.example.com/project.git && "
                                 "cat project/note", network=True)) == "cloned\n"


def test_pip_installs_under_its_own_grant_only(network, run):
    index = network.site.directory / "simple" / "greeting"
    index.mkdir(parents=True)
    with zipfile.ZipFile(index / "greeting-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("greeting.py", "print('installed')")
        wheel.writestr("greeting-1.0.dist-info/METADATA",
                       "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n")
        wheel.writestr("greeting-1.0.dist-info/WHEEL",
                       "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("greeting-1.0.dist-info/RECORD", "")
    assert output(run.sh(TRUST + "pip install -q -i https://packages.example.org/simple greeting "
                                 "&& python3 -m greeting", install_packages=True)) == "installed\n"
    both = TRUST + "curl -s https://packages.example.org/hello https://api.example.com/hello"
    for grant, refused in [({"network": True}, ["packages.example.org"]),
                           ({"install_packages": True}, ["api.example.com"]),
                           ({"network": True, "install_packages": True}, [])]:
        assert [row["host"] for row in run.sh(both, **grant)["egress_refused"]] == refused


@pytest.mark.long
def test_wget_fetches_and_npm_installs(network, start_server, tmp_path):
    images = {"image_dir": str(ROOT / "build" / "images"), "image": "clients"}
    config = tmp_path / "images.yaml"
    config.write_text(json.dumps({"sandbox": images}))
    listed = subprocess.run([GLOVEBOX, "image", "list", "--config", config], capture_output=True)
    if b"clients" not in listed.stdout:
        subprocess.run([GLOVEBOX, "image", "build", "--config", config, "--with", "wget,npm",
                        "clients"], check=True)
    manifest = {"name": "greeting", "version": "1.0.0"}
    with tarfile.open(network.site.directory / "greeting.tgz", "w:gz") as package:
        for name, text in {"package.json": json.dumps(manifest),
                           "index.js": "console.log('installed')"}.items():
            entry = tarfile.TarInfo(f"package/{name}")
            entry.size = len(text)
            package.addfile(entry, io.BytesIO(text.encode()))
    (network.site.directory / "greeting").write_text(json.dumps({
        "name": "greeting", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": {
            **manifest, "dist": {"tarball": "https://packages.example.org/greeting.tgz"}}}}))
    server = start_server({**SETTINGS, "sandbox": images}, prefix=network.prefix)
    with server.api.start_run() as run:
        run.put("ca.pem", network.ca.read_bytes()).ok()
        assert output(run.sh("wget -qO- --ca-certificate ca.pem https://api.example.com/hello "
                             "http://api.example.com/hello", network=True)) == "hello\n" * 2
        assert output(run.sh(TRUST + "npm install --registry https://packages.example.org greeting "
                                     ">&2 && node -e \"require('greeting')\"",
                             install_packages=True)) == "installed\n"


def test_a_server_inside_is_reached_without_the_proxy(run):
    result = run.sh("python3 -m http.server 8123 >/dev/null 2>&1 & "
                    "for host in localhost 127.0.0.1; do curl -s -o /dev/null -w '%{http_code} ' "
                    "--retry 30 --retry-delay 1 --retry-connrefused $host:8123; done", network=True)
    assert output(result).split().count("200") == 2
    assert hosts_tried(run) == []


@pytest.mark.parametrize("count", [5, pytest.param(50, marks=pytest.mark.long)])
def test_the_first_command_of_a_sandbox_has_the_network(server, count):
    for _ in range(count):
        with server.api.start_run() as run:
            assert output(run.command("curl", "-sS", "http://api.example.com/hello",
                                      network=True)) == "hello\n"


def test_a_slow_reply_arrives_whole_after_a_half_close(run):
    output(run.py(TUNNEL + f"client, stream = tunnel({sealed.SLOW_PORT})\n"
                           "client.sendall(b'question'); client.shutdown(socket.SHUT_WR)\n"
                           "open('reply', 'wb').write(stream.read())", network=True))
    assert run.get("reply").body == SLOW_REPLY


def test_more_long_downloads_than_can_be_widened_arrive_whole(network, run):
    data = os.urandom(6 << 20)
    (network.site.directory / "long").write_bytes(data)
    result = run.py(TUNNEL + """
import hashlib
held = [(*tunnel(80), hashlib.sha256()) for _ in range(10)]
for client, stream, _ in held:
    client.sendall(b"GET /long HTTP/1.0\\r\\n\\r\\n")
    while stream.readline().strip():
        pass
for _ in range(2):  # Each stalls halfway, with its buffers full, while the others go on.
    for _, stream, digest in held:
        digest.update(stream.read(3 << 20))
print(*(digest.hexdigest() for *_, digest in held))
""", network=True)
    assert output(result).split() == [hashlib.sha256(data).hexdigest()] * 10


def test_500_tunnels_at_once(run):
    assert output(run.py(TUNNEL + f"held = [tunnel({sealed.ECHO_PORT}) for _ in range(500)]\n"
                                  "print(sum(s.readline() == b'ready\\n' for _, s in held))",
                         network=True)) == "500\n"
    assert len(hosts_tried(run)) == 500


def test_a_redirect_to_an_unlisted_host_is_refused_and_counted(server, run):
    def refusals():
        lines = server.api.request("GET", "/metrics").body.decode().splitlines()
        (line,) = [line for line in lines if 'refusals_total{reason="not_allowlisted"}' in line]
        return float(line.split()[-1])
    before = refusals()
    result = run.sh("curl -sSL 'http://api.example.com/redirect?to=https://unlisted.example.net/'",
                    network=True)
    assert "403" in result["stderr"] and refusals() == before + 1
    assert result["egress_refused"] == [
        {"host": "unlisted.example.net", "port": 443, "reason": "not_allowlisted"}]


def test_the_grant_and_its_tunnels_end_with_the_call(run):
    run.put("hold.py", (TUNNEL + f"client, stream = tunnel({sealed.ECHO_PORT})\n"
                                 "open('proxy', 'w').write(os.environ['http_proxy'])\n"
                                 "try: stream.read()\nfinally: open('ended', 'w')").encode()).ok()
    output(run.sh("python3 hold.py & until [ -s proxy ]; do sleep 0.05; done", network=True))
    wait_for(lambda: run.get("ended").status == 200, "the tunnel to end")
    assert run.sh("curl -s -x $(cat proxy) http://api.example.com/hello")["exit_code"] == 7
    assert len(hosts_tried(run)) == 1


def test_a_dead_proxy_fails_closed_and_is_replaced(server, run):
    others = set(server.pids("glovebox-proxy"))
    call = run.stream("python3", "-uc", TUNNEL + f"client, stream = tunnel({sealed.ECHO_PORT})\n"
                      "print(stream.readline())\ntry: stream.read()\nexcept OSError: pass",
                      network=True, timeout_seconds=60)
    assert next(call)[0] == "stdout"
    (proxy,) = set(server.pids("glovebox-proxy")) - others
    os.kill(proxy, signal.SIGKILL)
    assert call.result()["exit_code"] == 0
    assert output(run.sh("curl -sS http://api.example.com/hello", network=True)) == "hello\n"


def test_a_reload_is_for_later_sandboxes_and_the_log_outlasts_a_restart(network, start_server):
    def reached(run):
        run.sh("curl -s http://api.example.com/hello http://files.example.com/hello", network=True)
        return [host for host, _, reason in hosts_tried(run)[-2:] if reason == "allowlisted"]
    server = start_server(SETTINGS, prefix=network.prefix)
    earlier = server.api.start_run()
    earlier.sh("true")
    server.config.unlink()  # As editors do. The new file is in a directory that only root can read.
    server.configure({**SETTINGS, "egress": {"mode": "allowlist",
                                             "destinations": allowlist("files.example.com")}})
    server.process.send_signal(signal.SIGHUP)
    wait_for(lambda: len(server.events("config.reloaded")) == 2, "both daemons to reload")
    assert reached(earlier) == ["api.example.com"]
    assert reached(server.api.start_run()) == ["files.example.com"]
    server.stop()
    server.start()
    lines = server.cli("egress", "log", "--run", earlier.id, "--since", "1h").stdout.splitlines()
    assert [line.decode().split()[2:8] for line in lines[1:]] == [
        [earlier.id, "api.example.com", "80", sealed.API, "allowed", "allowlisted"],
        [earlier.id, "files.example.com", "80", "-", "refused", "not_allowlisted"]]


def test_a_call_whose_decision_cannot_be_stored_goes_no_further(network, start_server):
    server = start_server(SETTINGS, prefix=network.prefix)
    server.stop()
    edit_database(server, "ALTER TABLE egress_decisions RENAME TO elsewhere")
    run = server.start().api.start_run()
    network.site.requests.clear()
    assert run.tool("http.fetch", url="https://api.example.com/hello").status == 500
    assert network.site.requests == []
    result = run.sh("curl -s http://api.example.com/hello; sleep 600", network=True,
                    timeout_seconds=60)
    assert result["killed_by"] == "CANCELLED" and server.events("egress.not_stored")
    assert [event["host"] for event in server.events("egress.decision")] == ["api.example.com"] * 2


def test_run_allows_hosts_for_the_person_at_the_terminal(network, server, tmp_path):
    (tmp_path / "empty.yaml").write_text("")
    result = network.run(GLOVEBOX, "run", "--config", tmp_path / "empty.yaml",
                         "--allow", "API.example.com:80", "--", "curl", "-sf",
                         "http://api.example.com/hello", "http://unlisted.example.net/")
    assert (result.returncode, result.stdout) == (22, "hello\n")
    assert "--allow unlisted.example.net:80" in result.stderr
    result = server.cli("run", "--allow", "api.example.com:80", "--", "true")
    assert result.returncode == 125 and b"private server" in result.stderr
    result = server.cli("run", "--allow", "api.example.com", "--", "true")
    assert result.returncode == 125 and b"needs a port" in result.stderr
