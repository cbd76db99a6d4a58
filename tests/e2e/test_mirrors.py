"""Package hosts that the broker answers from a mirror on a private, sealed address."""

import contextlib
import json

import pytest

from harness import sealed
from harness.api import output
from harness.apt_mirror import AptMirror
from harness.broker import (MIRROR, MIRROR_PORT, MIRROR_TLS_PORT, MIRROR_URL, PrivateMirror,
                            credential)
from harness.build import GLOVEBOX
from harness.sealed import allowlist
from harness.server import Server

pytest_plugins = ["harness.sealed_fixture"]

HOST, KEYED, FILES = "packages.example.org", "keyed.example.org", "files.example.org"
URL, KEY = f"https://{HOST}", "the-mirrors-own-key"
LOCAL = {"a.example.org": "http://loopback.example.com", "b.example.org": "http://127.0.0.1",
         "c.example.org": "http://link-local.example.com"}


@pytest.fixture(scope="module")
def mirror(network):
    return PrivateMirror(network)


@pytest.fixture(scope="module")
def server(network, mirror):
    mirrors = {HOST: MIRROR_URL, FILES: f"http://{sealed.PRIVATE}:{MIRROR_PORT}/files/", **LOCAL}
    settings = {
        "egress": {
            "mode": "allowlist",
            "package_destinations": [*allowlist(KEYED, *mirrors),
                                     *allowlist(MIRROR, ports=[80, 443, MIRROR_PORT])],
            "mirrors": [*({"host": host, "url": url} for host, url in mirrors.items()),
                        {"host": KEYED, "url": f"https://{MIRROR}:{MIRROR_TLS_PORT}/repository",
                         "credential": "mirror"}]},
        "credentials": [credential(network.directory, "mirror", KEY, hosts=[MIRROR],
                                   sandbox=False)],
        "policy": {"package_install": "allow", "root": "allow"},
    }
    with contextlib.closing(Server(settings, prefix=network.prefix)) as started:
        yield started.start()


def curl(run, *arguments):
    return run.command("curl", "-sS", "--path-as-is", *arguments, install_packages=True)


def reasons(result):
    return [row["reason"] for row in result["egress_refused"]]


def test_pip_installs(network, mirror, run):
    output(run.sh(f"pip install --index-url {URL}/simple tiny", install_packages=True))
    assert output(run.sh("tiny")) == "42\n"
    assert "/repository/tiny-1-py3-none-any.whl" in mirror.paths and not network.site.requests


@pytest.mark.long
@pytest.mark.once
def test_npm_installs(server):
    with server.api.start_run(image="programs") as run:
        output(run.sh(f"npm install --registry {URL} @acme/tiny", install_packages=True))
        assert output(run.sh("node -p 'require(\"@acme/tiny\")'")) == "42\n"
        assert f"{URL}/tiny-1.0.0.tgz".encode() in run.get("package-lock.json").body


@pytest.mark.parametrize("scheme", [pytest.param("http", marks=pytest.mark.long), "https"])
def test_apt_installs(network, server, mirror, scheme):
    apt = AptMirror(network, scheme, f"{scheme}://{HOST}/{scheme}")
    apt.add("greeting", {"usr/share/greeting": "hello\n"})
    apt.add("greeter", {"usr/bin/greet": "#!/bin/sh\ncat /usr/share/greeting\n"}, "greeting")
    with server.api.start_run(root=True) as run:
        output(run.sh(f"{apt.use} && apt-get update && apt-get install greeter", user="root",
                      install_packages=True))
        assert output(run.sh("greet")) == "hello\n"
    assert f"/repository/{scheme}/greeter_1_all.deb" in mirror.paths and not network.site.requests


def test_the_mirrors_own_address_stays_out_of_reach(network, mirror, run):
    count = len(mirror.paths)
    for target, reason in ((f"{MIRROR}:{MIRROR_PORT}", "private_address"),
                           (f"{MIRROR}:80", "private_address"),
                           (f"{sealed.PRIVATE}:{MIRROR_PORT}", "ip_literal"),
                           (f"{HOST}:{MIRROR_PORT}", "port_not_allowlisted")):
        assert reasons(curl(run, "--proxytunnel", f"http://{target}/repository/hello")) == [reason]
    assert len(mirror.paths) == count
    network.prove_decoy(sealed.PRIVATE, 80)


def test_a_mirror_is_never_on_loopback_or_link_local(network, run):
    for host in LOCAL:
        assert reasons(curl(run, f"https://{host}/")) == ["private_address"]
    network.prove_decoy("127.0.0.1", 80)
    network.prove_decoy(sealed.LINK_LOCAL, 80)


def test_a_check_describes_the_mirror(network, server):
    def check(host, port=443):
        verdict = server.api.request("GET", f"/v1/egress/check?host={host}&port={port}").ok()
        packages = verdict["classes"][1]
        return (verdict["reachable"], packages["reason"], packages["address"],
                "mirror" in packages["explanation"])
    assert check(HOST) == check(FILES) == (True, "allowlisted", sealed.PRIVATE, True)
    assert check("b.example.org") == (False, "private_address", "127.0.0.1", True)
    assert check(HOST, MIRROR_PORT) == (False, "port_not_allowlisted", None, False)
    by_file = network.run(GLOVEBOX, "egress", "check", f"{FILES}:443", "--config", server.config)
    assert by_file.returncode == 0 and sealed.PRIVATE in by_file.stdout


def test_no_path_leads_outside(mirror, run):
    mirror.paths.clear()
    output(curl(run, f"{URL}/../../hello", f"{URL}/%2e%2e/hello", f"http://{HOST}/a/../../hello"))
    assert mirror.paths == ["/repository/hello"] * 3
    assert reasons(curl(run, *(URL + path for path in (
        "/..%2fadmin", "/..;/admin", "/%252e%252e/admin", "/..\\admin", "/%c0%ae%c0%ae/admin",
        "/..%20/admin")))) == ["path_refused"]
    assert reasons(curl(run, "--request-target", "@other/", URL)) == ["path_refused"]
    assert reasons(curl(run, "-d", "x", f"{URL}/echo")) == ["method_refused"]
    assert reasons(curl(run, "-X", "GET", "-d", "x", f"{URL}/echo")) == ["bad_request"]
    assert len(mirror.paths) == 3


def test_no_redirect_leads_outside(mirror, run):
    for inside in (f"{MIRROR_URL}/hello", "/repository/hello", "hello", f"{URL}/hello"):
        assert output(curl(run, "-L", f"{URL}/redirect?to={inside}")) == "hello\n"
    for outside in ("/admin", "/repository-2/hello", "../admin", f"http://{MIRROR}/repository/",
                    "https://api.example.com/hello", "file:///repository/hello"):
        result = curl(run, "-Li", f"{URL}/redirect?to={outside}")
        assert reasons(result) == ["mirror_redirect"] and "Location" not in output(result)
    assert all(path.startswith("/repository/") for path in mirror.paths)


def test_links_are_turned_in_pages_and_json_alone(mirror, run):
    text = (f'{MIRROR_URL}/a {MIRROR_URL}-2/a href="/repository/a '
            f"http://{sealed.PRIVATE}:{MIRROR_PORT}/files/a "
            + f"{MIRROR_URL}/a".replace("/", "\\/"))
    mirror.pages.update({"/page": ("text/html", text.encode() * 1000),
                         "/signed": ("text/plain", text.encode())})
    turned = (f'{URL}/a {MIRROR_URL}-2/a href="{URL}/a https://{FILES}/a '
              + f"{URL}/a".replace("/", "\\/"))
    assert output(curl(run, f"{URL}/page", f"{URL}/page?gzip")) == turned * 2000
    assert output(curl(run, f"{URL}/signed")) == text


def test_a_mirror_gets_its_credential_and_few_of_the_sandboxs_fields(mirror, run):
    echoed = curl(run, "-u", "a:b", "-H", "X-Forwarded-User: admin", f"https://{KEYED}/echo")
    assert json.loads(output(echoed))["headers"]["authorization"] == "Bearer [redacted]"
    seen = mirror.requests[-1]["headers"]
    assert seen["authorization"] == f"Bearer {KEY}"
    assert seen.keys() == {"accept", "accept-encoding", "authorization", "host", "user-agent"}


def test_a_slow_first_line_does_not_get_past_the_mirror(network, mirror, run):
    assert output(run.py(f"""
import os, socket, time
client = socket.create_connection(("127.0.0.1", int(os.environ["http_proxy"][17:])))
client.sendall(b"GET http://{HOST[:5].upper()}")
time.sleep(1.5)
client.sendall(b"{HOST[5:]}./hello?slow HTTP/1.0\\r\\n\\r\\n")
print(client.makefile().read())""", install_packages=True)).endswith("hello\n\n")
    assert mirror.paths[-1] == "/repository/hello?slow" and not network.site.requests


@pytest.mark.parametrize("entry, words", [
    ({"url": "ftp://mirror.example.com"}, "http or https"),
    ({"url": "https://user:key@mirror.example.com"}, "no user"),
    ({"url": "https://mirror.example.com/a/../b"}, "http or https"),
    ({"url": "https://mirror.example.com/?a"}, "query"),
    ({"url": "https://mirror.example.com", "host": "*.example.org"}, "one host"),
    ({"url": "https://mirror.example.com", "credential": "missing"}, "names a credential"),
])
def test_a_wrong_mirror_is_refused(entry, words):
    settings = {"egress": {"mirrors": [{"host": HOST, **entry}]}}
    with contextlib.closing(Server(settings)) as unstarted:
        checked = unstarted.cli("config", "check", unstarted.config)
    assert checked.returncode != 0 and words in checked.stderr.decode()
