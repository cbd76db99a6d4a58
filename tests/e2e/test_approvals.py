"""The two yeses: the operator's lists, and the policy with its approvals."""

import contextlib
import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.api import Run
from harness.sealed import allowlist
from harness.server import Server
from harness.tenants import FAKE, client, edit_database
from harness.waiting import wait_for

pytest_plugins = ["harness.sealed_fixture"]

EGRESS = {"mode": "allowlist", "destinations": allowlist("api.example.com", ports=[443]),
          "package_destinations": allowlist("packages.example.org", ports=[443])}
NETWORK = [{"host": "api.example.com", "port": 443}]
COMMAND = ("sandbox.run_command", {"command": ["true"], "network": True})
FETCH = ("http.fetch", {"url": "https://api.example.com/hello"})


@pytest.fixture(scope="module")
def server(network):
    settings = {"auth_mode": "token", "egress": EGRESS}
    with contextlib.closing(Server(settings, prefix=network.prefix)) as started:
        yield started.start()


@pytest.fixture(scope="module")
def agent(server):
    return client(server, "acme")


@pytest.fixture(scope="module")
def approver(server):
    return client(server, "acme", "approve", "sandbox.execute")


@pytest.fixture
def start(network, start_server):
    return lambda **settings: start_server({**FAKE, "egress": EGRESS, **settings},
                                           prefix=network.prefix)


def call(run, request, **changes):
    return run.tool(request[0], **{**request[1], **changes})


def ask(run, request=COMMAND, destinations=NETWORK):
    """Makes a call that needs an approval, and resumes the run. Returns the approval's id."""
    reply = call(run, request)
    assert "workspace is gone" in reply.error(409, "approval_required")
    assert reply.json["error"]["destinations"] == destinations
    assert run.show()["state"] == "suspended"
    run.post("resume").ok()
    return reply.json["error"]["approval_id"]


def decide(api, approval, verdict="approve"):
    return api.request("POST", f"/v1/approvals/{approval}/{verdict}")


@pytest.mark.parametrize("request_", [COMMAND, FETCH], ids=["command", "fetch"])
def test_an_approval_serves_one_call_once(network, agent, approver, request_):
    network.site.requests.clear()
    run = agent.start_run()
    approval = ask(run, request_)
    assert ask(run, request_) == approval
    call(run, request_, approval_id=approval).error(409, "approval_required")
    assert run.show()["state"] == "active" and network.site.requests == []
    assert decide(approver, approval).ok()["decided_by"]
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda _: call(run, request_, approval_id=approval), range(4)))
    assert sorted(reply.status for reply in replies) == [200, 403, 403, 403]
    assert "already used" in decide(approver, approval).error(400, "bad_request")
    assert ask(run, request_) != approval


def test_an_approval_is_bound_to_its_run_tool_and_arguments(agent, approver):
    run = agent.start_run()
    approval = ask(run)
    decide(approver, approval).ok()
    for reply in (call(run, COMMAND, approval_id=approval, command=["false"]),
                  call(run, COMMAND, approval_id=approval, stdin="more"),
                  call(run, FETCH, approval_id=approval),
                  call(agent.start_run(), COMMAND, approval_id=approval),
                  call(run, COMMAND, approval_id="made-up")):
        assert "not for this call" in reply.error(403, "policy_denied")
    run.tool(COMMAND[0], approval_id=approval, network=True, command=["true"]).ok()


def test_an_approval_binds_variables_and_shows_only_their_names(agent, approver):
    run = agent.start_run()
    request_ = (COMMAND[0], {**COMMAND[1], "env": {"KEY": "opal"}})
    approval = ask(run, request_)
    shown = decide(approver, approval)
    assert shown.ok()["arguments"]["env_names"] == ["KEY"] and b"opal" not in shown.body
    call(run, request_, approval_id=approval, env={"KEY": "jade"}).error(403, "policy_denied")
    call(run, request_, approval_id=approval).ok()


def test_only_the_tenants_own_approver_decides(server, agent, approver):
    run = agent.start_run()
    approval = ask(run)
    stranger = client(server, "other", "approve")
    decide(agent, approval).error(403, "forbidden")
    decide(client(server, "acme", "operator"), approval).error(403, "forbidden")
    decide(stranger, approval).error(404, "not_found")
    assert stranger.request("GET", "/v1/approvals").ok()["approvals"] == []
    listed = server.cli("approval", "list", token=approver.token).stdout.decode()
    assert all(words in listed for words in (approval, '["true"]', "api.example.com:443"))
    for verdict in ("approve", "deny"):
        assert server.cli("approval", verdict, approval, token=approver.token).returncode == 0
    assert "denied" in call(run, COMMAND, approval_id=approval).error(403, "policy_denied")
    assert server.cli("approval", "approve", approval, token=approver.token).returncode == 1
    assert approval.encode() not in server.cli("approval", "list", token=approver.token).stdout


def test_a_run_can_be_approved_when_it_is_made_but_never_past_a_deny(agent, approver):
    classes = {"approve": ["sandbox_network", "package_install"]}
    agent.request("POST", "/v1/runs", classes).error(403, "forbidden")
    run = Run(agent, approver.start_run(**classes).created)
    for request in (COMMAND, FETCH, COMMAND):
        call(run, request).ok()
    refusal = call(run, COMMAND, install_packages=True)
    assert "policy.package_install" in refusal.error(403, "policy_denied")
    call(run, FETCH, url="https://unlisted.example.net/").error(403, "policy_denied")


def test_nobody_is_asked_about_what_would_be_refused(agent):
    run = agent.start_run()
    call(run, FETCH, url="https://unlisted.example.net/").error(403, "policy_denied")
    call(run, COMMAND, install_packages=True).error(403, "policy_denied")
    assert run.show()["state"] == "active"
    assert agent.request("GET", f"/v1/approvals?run={run.id}").ok()["approvals"] == []


@pytest.mark.parametrize("settings, words", [
    ({"egress": {**EGRESS, "mode": "deny"}, "policy": {"sandbox_network": "allow"}}, "allowlist"),
    ({"policy": {"sandbox_network": "deny"}}, "policy.sandbox_network"),
])
def test_one_yes_is_not_enough(network, start, settings, words):
    network.site.requests.clear()
    run = start(**settings).api.start_run(approve=["sandbox_network"])
    assert words in call(run, COMMAND).error(403, "policy_denied")
    call(run, FETCH).error(403, "policy_denied")
    assert network.site.requests == []


def test_installing_packages_is_a_separate_decision(start):
    run = start(policy={"package_install": "ask"}).api.start_run(approve=["sandbox_network"])
    install = (COMMAND[0], {"command": ["true"], "install_packages": True})
    approval = ask(run, install, [{"host": "packages.example.org", "port": 443}])
    assert decide(run.api, approval).ok()["classes"] == ["package_install"]
    call(run, install, approval_id=approval).ok()


def test_an_approval_outlasts_a_restart_but_not_its_time(start):
    server = start()
    run = server.api.start_run()
    kept, overdue = ask(run), ask(run, FETCH)
    decide(server.api, kept).ok()
    decide(server.api, overdue).ok()
    server.stop()
    edit_database(server, "UPDATE approvals SET expires_at = 1 "
                          f"WHERE approval_id = '{overdue}'")
    server.start()
    run.post("resume").ok()
    call(run, COMMAND, approval_id=kept).ok()
    call(run, FETCH, approval_id=overdue).error(403, "policy_denied")


def test_a_call_that_could_not_start_keeps_its_approval(start):
    api = start(tenants={"max_sandboxes": 1}).api
    run, other = api.start_run(), api.start_run()
    approval = ask(run)
    decide(api, approval).ok()
    other.command("true")
    call(run, COMMAND, approval_id=approval).error(503, "execution_unavailable")
    other.post("finish").ok()
    call(run, COMMAND, approval_id=approval).ok()


def test_an_approval_waits_for_the_directory_that_its_suspension_discarded(agent, approver):
    run = agent.start_run()
    in_app = (COMMAND[0], {**COMMAND[1], "working_directory": "app"})
    run.put("app/file", b"").ok()
    approval = ask(run, in_app)
    decide(approver, approval).ok()
    call(run, in_app, approval_id=approval).error(400, "tool_validation")
    run.put("app/file", b"").ok()
    call(run, in_app, approval_id=approval).ok()
    call(run, in_app, approval_id=approval).error(403, "policy_denied")


def test_old_approvals_and_decisions_are_deleted(start):
    def listed():
        return [len(server.api.request("GET", f"/v1/{route}").ok()[name])
                for route, name in [("approvals", "approvals"), ("egress", "decisions")]]
    server = start()
    run = server.api.start_run()
    old, _ = ask(run), ask(run, FETCH)
    for port in (1, 2):
        call(run, FETCH, url=f"http://api.example.com:{port}/").error(403, "policy_denied")
    assert listed() == [2, 2]
    server.stop()
    edit_database(server, f"UPDATE approvals SET expires_at = 1 WHERE approval_id = '{old}'; "
                          "UPDATE egress_decisions SET decision_id = '00' WHERE port = 1")
    server.start()
    wait_for(lambda: listed() == [1, 1], "the sweep")


def test_an_approval_expires(start):
    server = start(policy={"approval_seconds": 1})
    run = server.api.start_run()
    approval = ask(run)
    wait_for(lambda: server.api.request("GET", "/v1/approvals?state=expired").ok()["approvals"],
             "the approval to expire")
    assert "expired" in decide(server.api, approval).error(400, "bad_request")
    assert "expired" in call(run, COMMAND, approval_id=approval).error(403, "policy_denied")


def test_a_reload_cannot_widen_an_approval_and_a_bad_file_changes_nothing(start):
    def reload(event, pid=None):
        earlier = len(server.events(event))
        os.kill(pid or server.process.pid, signal.SIGHUP)
        return wait_for(lambda: server.events(event)[earlier:], event)[0]["message"]
    server = start()
    run = server.api.start_run()
    approval = ask(run)
    decide(server.api, approval).ok()
    server.configure({**server.settings, "egress": {
        "mode": "allowlist", "destinations": allowlist("*.example.com", ports=[443])}})
    reload("config.reloaded")
    assert "*.example.com" in call(run, COMMAND, approval_id=approval).error(403, "policy_denied")
    server.config.write_text("egress: {mode: allow}")
    assert f"{server.config}:1:" in reload("config.not_reloaded")
    server.config.unlink()
    assert "removed" in reload("config.not_reloaded")
    server.config.write_text(json.dumps({**server.settings, "egress": EGRESS}))
    assert "glovebox serve" in reload("config.not_reloaded", server.pid("glovebox-worker"))
    ask(run, COMMAND, [{"host": "*.example.com", "port": 443}])
    reload("config.reloaded")
    ask(run)
