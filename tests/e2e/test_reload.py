"""SIGHUP brings new credentials and a new certificate, from files that only root can read."""

import contextlib
import os
import shutil
import signal
import ssl
import subprocess

import pytest

from harness.build import GLOVEBOX
from harness.sealed import allowlist
from harness.sealed_hosts import make_certificates
from harness.server import Server
from harness.tenants import FAKE
from harness.waiting import wait_for

pytest_plugins = ["harness.sealed_fixture"]

LISTEN = ("127.0.0.1", 7480)


@pytest.fixture
def server(network, tmp_path):
    make_certificates(tmp_path)
    (tmp_path / "key").write_text("first")
    settings = {
        **FAKE, "policy": {"sandbox_network": "allow"},
        "egress": {"mode": "allowlist", "destinations": allowlist("api.example.com")},
        "tls": {"certificate_file": str(tmp_path / "site.pem"),
                "key_file": str(tmp_path / "site.key")},
        "credentials": [{"name": "key", "secret_file": str(tmp_path / "key"), "tenants": "dev",
                         "hosts": "api.example.com", "paths": ["/hello", "/redirect"]}]}
    with contextlib.closing(Server(prefix=network.prefix)) as made:
        made.configure({**settings, "listen": [made.url, "%s:%d" % LISTEN]})
        yield made.start()


def reload(server, pid=None):
    earlier = len(server.events("config.reloaded"))
    os.kill(pid or server.process.pid, signal.SIGHUP)
    wait_for(lambda: server.events("config.reloaded")[earlier:], "the reload")


def fetch(server, path="/hello"):
    return server.api.start_run().tool("http.fetch", url=f"https://api.example.com{path}",
                                       credential="key")


def secret_sent(network, server, path="/hello"):
    fetch(server, path).ok()
    return network.site.requests[-1]["headers"].get("authorization")


def replace(file, text):
    file.unlink()
    file.write_text(text)


def connect(network, authority):
    plain = network.new_socket(LISTEN[0])
    plain.connect(LISTEN)
    return ssl.create_default_context(cafile=authority).wrap_socket(
        plain, server_hostname="glovebox.example.com")


def is_served(connection):
    connection.sendall(b"GET /readyz HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")
    with connection:
        return connection.recv(12) == b"HTTP/1.1 200"


def test_a_secret_is_rotated_and_withdrawn(network, server, tmp_path):
    replace(tmp_path / "key", "second")
    assert secret_sent(network, server) == "first"
    reload(server)
    assert secret_sent(network, server) == "second"
    server.configure({**server.settings, "credentials": []})
    reload(server)
    fetch(server).error(422, "credential_unavailable")


def test_a_bad_secret_stays_as_it_was_and_holds_up_no_list(network, server, tmp_path):
    replace(tmp_path / "key", "two\nlines")
    reload(server)
    assert [event["part"] for event in server.events("config.not_reloaded")] == ["credentials"]
    assert secret_sent(network, server) == "first"
    server.configure({**server.settings, "egress": {"mode": "deny"}})
    reload(server)
    fetch(server).error(403, "policy_denied")


def test_a_bad_secret_holds_up_no_other(network, server, tmp_path):
    (key,) = server.settings["credentials"]
    broken = {"name": "broken", "secret_file": str(tmp_path / "missing"), "tenants": "dev",
              "hosts": "api.example.com"}
    replace(tmp_path / "key", "second")
    server.configure({**server.settings, "credentials": [broken, key]})
    reload(server)
    assert "credential broken" in server.events("config.not_reloaded")[0]["message"]
    assert secret_sent(network, server) == "second"
    server.api.start_run().tool("http.fetch", url="https://api.example.com/hello",
                                credential="broken").error(422, "credential_unavailable")
    server.configure({**server.settings, "credentials": [broken]})
    reload(server)
    fetch(server).error(422, "credential_unavailable")


def test_a_worker_without_serve_needs_the_files_sent(network, server, tmp_path):
    worker = server.pid("glovebox-worker")
    replace(tmp_path / "key", "second")
    reload(server, worker)
    assert str(tmp_path / "key") in [
        event["file"] for event in server.events("config.file_not_reloaded")]
    assert secret_sent(network, server) == "first"
    subprocess.run([GLOVEBOX, "config", "send-files", server.config], check=True)
    reload(server, worker)
    assert secret_sent(network, server) == "second"


def test_a_fetch_keeps_a_credential_to_its_paths(network, server):
    assert "this path" in fetch(server, "/hello/../echo").error(422, "credential_unavailable")
    fetch(server, "/echo/%2e%2e/hello").error(422, "credential_unavailable")
    assert secret_sent(network, server, "/redirect?to=/hello") == "first"
    assert secret_sent(network, server, "/redirect?to=/echo") is None


def test_the_apis_certificate_is_replaced_only_by_a_sound_one(network, server, tmp_path):
    (renewed := tmp_path / "renewed").mkdir()
    old, (new, _) = tmp_path / "authority.pem", make_certificates(renewed)
    shutil.copy(renewed / "site.pem", tmp_path)
    reload(server)
    assert [event["part"] for event in server.events("config.not_reloaded")] == ["tls"]
    earlier = connect(network, old)
    shutil.copy(renewed / "site.key", tmp_path)
    reload(server)
    assert is_served(earlier) and is_served(connect(network, new))
    with pytest.raises(ssl.SSLError):
        connect(network, old)
