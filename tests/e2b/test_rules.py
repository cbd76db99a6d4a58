"""Glovebox's rules hold on the E2B front."""

import base64
import hashlib
import re
from urllib.parse import urlencode

import pytest

from harness.api import Run
from harness.build import ROOT
from harness.e2b import Front, envelope, headers_of, messages_of
from harness.ingress import visit
from harness.sealed import allowlist
from harness.tenants import token_command
from harness.waiting import wait_for

pytest_plugins = ["harness.sealed_fixture"]
FETCH = "curl -fsS -o /dev/null http://{}/"
SETTINGS = {
    "egress": {"mode": "allowlist", "destinations": allowlist("api.example.com"),
               "package_destinations": allowlist("packages.example.org")},
    "policy": {"sandbox_network": "allow", "package_install": "ask"},
    "tenants": {"overrides": {"rootless": {"policy": {"root": "deny"}},
                              "small": {"max_sandboxes": 1, "limits": {"pids_max": 32}}}}}


@pytest.fixture(scope="module")
def front(network):
    with Front(network, SETTINGS) as started:
        yield started


def sh(front, sandbox, script):
    """Gives the event `end`, with all the output as `text`."""
    asked = envelope({"process": {"cmd": "/bin/bash", "args": ["-c", script]}})
    reply = front.request("POST", "/process.Process/Start", asked, headers=headers_of(sandbox))
    *messages, last = messages_of(reply.body)
    assert last == {}
    events = [message["event"] for message in messages]
    pieces = [piece for event in events for piece in event.get("data", {}).values()]
    return {**events[-1]["end"], "text": b"".join(map(base64.b64decode, pieces)).decode()}


def routes():
    """Each row of the front's tables: its method, its path, and whether it takes a key."""
    for file in sorted((ROOT / "src/worker/fronts/e2b/routes").glob("*.c")):
        text = file.read_text()
        service = "".join(re.findall(r'#define SERVICE "(.+)"', text))
        for name in re.findall(r"GB_E2B_METHOD\(SERVICE, (\w+)\)", text):
            yield "POST", f"/{service}/{name}", False
        for method, path, rest in re.findall(r'\{"([A-Z]+)",\s+"(/[^"]*)",([^}]*)\}', text):
            if ".open" not in rest:
                yield method, path, not re.search(r"credential|CONTEXTS", rest)


def test_every_route_refuses_a_missing_a_wrong_and_a_foreign_token(front):
    stranger, narrow = front.key("stranger"), front.key("dev", "--scope", "workspace.read")
    own, foreign = front.create(), front.create(stranger)
    name = own["sandboxID"]
    before = front.request("GET", f"/sandboxes/{name}").ok()
    walked = list(routes())
    assert len(walked) >= 40
    for method, template, takes_key in walked:
        path = re.sub(r"{\w+}", name, template)
        if not takes_key:
            for token in (None, "0" * 32, foreign["envdAccessToken"],
                          foreign["trafficAccessToken"], front.usual_key):
                tokens = {"X-Access-Token": token, "E2B-Traffic-Access-Token": token}
                reply = front.request(method, path, key=front.usual_key,
                                      headers={"E2b-Sandbox-Id": name, **(tokens if token else {})})
                assert reply.status == 401, template
            continue
        for key in (None, "e2b_" + "0" * 64, own["envdAccessToken"]):
            assert front.request(method, path, key=key, headers={}).status == 401, template
        assert front.request(method, path, key=narrow).status == 403, template
        if "/sandboxes/{" in template:
            assert front.request(method, path, {"timeout": 1}, stranger).status == 404, template
    listed = front.request("GET", "/v2/sandboxes", key=stranger).ok()
    assert [each["sandboxID"] for each in listed] == [foreign["sandboxID"]]
    assert front.request("GET", f"/sandboxes/{name}").ok() == before

    def download(token, path):
        digest = hashlib.sha256(f"/etc/passwd:read::{token}".encode()).digest()
        query = {"path": path, "signature": "v1_" + base64.b64encode(digest).decode().rstrip("=")}
        return front.request("GET", f"/files?{urlencode(query)}", headers={}).status
    assert download(own["envdAccessToken"], "/etc/passwd") == 200
    assert download(own["envdAccessToken"], "/etc/group") == download("0", "/etc/passwd") == 401
    log = front.server.log_file.read_text()
    assert name not in log and own["envdAccessToken"] not in log


def test_a_revoked_key_takes_its_sandboxes_tokens_with_it(front):
    key = front.key("dev")
    first = front.create(key)
    assert token_command(front.server, "revoke", key).returncode == 0
    assert front.request("GET", "/health", headers=headers_of(first)).status == 401
    second = front.request("POST", f"/sandboxes/{first['sandboxID']}/connect").ok()
    assert front.request("GET", "/health", headers=headers_of(second)).status == 204
    assert front.request("GET", "/health", headers=headers_of(first)).status == 401


@pytest.mark.parametrize("path, body, named", [
    ("/sandboxes", {"network": {"allowOut": ["api.example.com"]}}, "allowOut"),
    ("/sandboxes", {"network": {"denyOut": ["203.0.113.10"]}}, "denyOut"),
    ("/sandboxes", {"network": {"allowPublicTraffic": False}}, "allowPublicTraffic"),
    ("/sandboxes", {"network": {"future": 1}}, "future"),
    ("/sandboxes", {"volumeMounts": [{"name": "a", "path": "/a"}]}, "volumeMounts"),
    ("/volumes", {}, "POST /volumes")])
def test_what_is_not_served_is_named(front, path, body, named):
    reply = front.request("POST", path, {"templateID": "base", **body})
    assert reply.json["code"] == 400 and named in reply.json["message"]
    assert reply.headers["Should-Retry"] == "false"


def test_root_and_the_tenants_limits_apply(front):
    asked = {"templateID": "base"}
    refused = front.request("POST", "/sandboxes", asked, front.key("rootless"))
    assert "policy.root" in refused.json["message"]
    key = front.key("small")
    only = front.create(key)
    full = front.request("POST", "/sandboxes", asked, key)
    assert full.status == 429 and "max_sandboxes" in full.json["message"]
    assert len(front.request("GET", "/v2/sandboxes", key=key).ok()) == 1
    ended = sh(front, only, "for i in $(seq 40); do sleep 600 & done; wait")
    assert "PIDS" in ended["error"] and "PIDS" in ended["text"]


def test_the_internet_is_the_lists_that_need_no_approval(front, network):
    online, offline = front.create(), front.create(network={"denyOut": ["0.0.0.0/0"]})
    assert sh(front, online, FETCH.format("api.example.com"))["exitCode"] in (0, 22)
    reached = front.server.api.request("GET", "/v1/runs?label=front%3De2b").ok()["runs"][1]
    (decision,) = wait_for(Run(front.server.api, reached).decisions, "the decision")
    assert decision["outcome"] == "allowed" and not reached["install_packages"]
    for host in ("packages.example.org", "unlisted.example.net"):
        assert "403" in sh(front, online, FETCH.format(host))["text"]
    assert sh(front, online, "echo $http_proxy")["text"].startswith("http://")
    assert sh(front, offline, "echo $http_proxy")["text"] == "\n"


def test_ports_go_through_the_ingress_until_the_timeout(front, network):
    sandbox = front.create()
    name = sandbox["sandboxID"]
    sh(front, sandbox, "for p in 8000 49983; do python3 -m http.server $p &>/dev/null & "
       "until curl -so /dev/null localhost:$p; do sleep .1; done; done")

    def status(port):
        with network.entered():
            return visit(f"http://{port}-{name}.{sandbox['domain']}").status
    assert (status(8000), status(49983)) == (200, 404)
    front.request("POST", f"/sandboxes/{name}/timeout", {"timeout": 0})
    assert status(8000) == front.request("GET", f"/sandboxes/{name}").status == 404
    wait_for(lambda: "e2b.kill" in [event["tool"] for event in front.server.events("call.ended")],
             "the sweep")


@pytest.mark.long
def test_a_command_outlives_the_hard_cap(network):
    with Front(network, {"sandbox": {"hard_cap_seconds": 24}}) as front:
        ended = sh(front, front.create(), "for i in $(seq 30); do echo $i; sleep 1; done")
        assert ended["text"].split() == [str(number) for number in range(1, 31)]
        assert front.server.events("snapshot.restored")


def test_a_requested_size_or_retention_is_never_ignored(front):
    path = "/sandboxes/" + front.create(cpuCount=1, memoryMB=384)["sandboxID"]
    shown = front.request("GET", path).ok()
    assert (shown["cpuCount"], shown["memoryMB"]) == (1, 384)
    assert front.request("POST", path + "/connect", {"memoryMB": 384}).status == 200
    assert front.request("POST", path + "/connect", {"memoryMB": 256}).status == 400
    assert front.request("DELETE", path).status == 204
    for route, body in [("/v2/sandboxes", {"templateID": "base", "pausedRetentionSeconds": 3600}),
                        ("/v2/sandboxes", {"templateID": "base", "memoryMB": 1 << 24}),
                        ("/v3/templates", {"name": "capped", "maxMemoryMB": 512})]:
        assert front.request("POST", route, body).status in (400, 403), body
    assert front.request("POST", "/v2/sandboxes", {"templateID": "base:no/tag"}).status == 404
