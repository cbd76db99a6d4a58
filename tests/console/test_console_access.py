"""Who can load the console and act through it, tested without a browser."""

import contextlib
import re

import pytest

from harness.api import Api
from harness.build import ROOT
from harness.console import relay
from harness.server import Server
from harness.tenants import FAKE, client

SOURCE = ROOT / "src/worker/fronts/console"


@pytest.fixture(scope="module")
def server():
    with contextlib.closing(Server({"auth_mode": "token", "sandbox": {"pool": 0}})) as started:
        yield started.start()


def test_every_file_is_built_in_and_served_under_the_policy(server):
    files = {f"/console/{file.name}": file for file in SOURCE.iterdir()
             if file.suffix in (".js", ".css", ".svg")}
    for path, file in {"/console": SOURCE / "index.html", **files}.items():
        reply = server.api.request("GET", path)
        assert reply.body == file.read_bytes(), path
        rules = reply.headers["Content-Security-Policy"].split("; ")
        policy = dict(rule.split(" ", 1) for rule in rules)
        assert policy.pop("require-trusted-types-for") == "'script'"
        assert policy["default-src"] == policy["frame-ancestors"] == "'none'"
        assert set(policy.values()) == {"'none'", "'self'"}
        assert "Set-Cookie" not in reply.headers
        assert not re.search(rb"https?://(?!www.w3.org/2000/svg)|innerHTML|eval\(", reply.body)
    for name in ("tsconfig.json", "index.html", "..%2Fv1%2Fruns"):
        server.api.request("GET", f"/console/{name}").error(404, "not_found")


def test_no_other_origin_is_told_that_it_may_send_a_token(server):
    asking = {"Origin": "http://127.0.0.1:1", "Access-Control-Request-Method": "POST"}
    for method in ("OPTIONS", "GET"):
        reply = client(server, "acme").request(method, "/v1/runs", None, asking)
        assert not [name for name in reply.headers if name.startswith("Access-Control")]


def test_a_token_without_the_scope_learns_nothing_from_a_short_id(server):
    agent, scraper = client(server, "probed"), client(server, "probed", "metrics")
    starts = [agent.start_run().id[:4] for _ in range(3)]
    shared = max(starts, key=starts.count)
    agent.request("GET", f"/v1/runs/{shared}").error(400, "bad_request")
    scraper.request("GET", f"/v1/runs/{shared}").error(403, "forbidden")


def test_the_relay_takes_only_its_secret_from_its_own_origin(start_server):
    server = start_server(FAKE)
    run = server.api.start_run()
    cancel = f"{run.path}/cancel"
    with relay(server) as (_, browser):
        page = Api(browser.url).request("GET", "/console")
        assert "default-src 'none'" in page.headers["Content-Security-Policy"]
        for token in (None, "0" * 64, browser.token[:-1]):
            Api(browser.url, token).request("POST", cancel).error(401, "unauthenticated")
        port = browser.url.rpartition(":")[2]
        for headers in ({"Origin": "http://127.0.0.1:1"}, {"Origin": "null"},
                        {"Origin": f"http://localhost:{port}"}, {"Host": f"example.com:{port}"}):
            browser.request("POST", cancel, None, headers).error(403, "forbidden")
        for method, path in (("POST", "/v1/runs"), ("GET", f"{run.path}/files/timeline"),
                             ("POST", f"{run.path}/tools/sandbox.run_command"),
                             ("GET", "/console/../v1/runs"), ("GET", "/console/..%2fmetrics")):
            browser.request(method, path).error(403, "forbidden")
        assert run.show()["state"] == "active"
        own = {"Origin": browser.url, "Sec-Fetch-Site": "same-origin"}
        assert browser.request("POST", cancel, None, own).ok()["state"] == "cancelled"
        server.stop()
        assert "cannot reach" in browser.request("GET", "/v1/runs").error(
            502, "execution_unavailable")


def test_the_relay_has_its_users_access_and_keeps_the_token(server):
    mine, other = client(server, "mine"), client(server, "other")
    run, foreign = mine.start_run(), other.start_run()
    with relay(server, mine.token) as (url, browser):
        assert mine.token not in url
        assert [one["run_id"] for one in browser.request("GET", "/v1/runs").ok()["runs"]] == [
            run.id]
        browser.request("GET", f"{foreign.path}/timeline").error(404, "not_found")
        browser.request("GET", "/metrics").error(403, "forbidden")
        Api(server.url, browser.token).request("GET", "/v1/runs").error(401, "unauthenticated")
    refused = server.cli("console")
    assert refused.returncode == 1 and b"glovebox token create" in refused.stderr
