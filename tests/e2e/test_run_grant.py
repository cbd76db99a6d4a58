"""A grant that a whole run holds, a call that waits for its approval, and the bytes on record."""

import contextlib
import queue
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import sealed
from harness.api import Run, output
from harness.sealed import allowlist
from harness.server import Server
from harness.tenants import FAKE, client
from harness.waiting import wait_for

pytest_plugins = ["harness.sealed_fixture"]

GATED_PORT = 7002
HELLO = "curl -sS http://api.example.com/hello"
PACKAGE = "curl -sS http://packages.example.org/hello"
EGRESS = {"mode": "allowlist", "destinations": allowlist("api.example.com",
                                                         ports=[80, 443, GATED_PORT]),
          "package_destinations": allowlist("packages.example.org")}


@pytest.fixture(scope="module")
def server(network):
    (key := network.directory / "key").write_text("opal")
    settings = {"auth_mode": "token", "egress": EGRESS,
                "credentials": [{"name": "key", "secret_file": str(key), "tenants": "acme",
                                 "hosts": "api.example.com", "sandbox": True}],
                "policy": {"sandbox_network": "allow", "package_install": "allow"},
                "tenants": {"overrides": {"careful": {"policy": {"sandbox_network": "ask"}},
                                          "closed": {"policy": {"sandbox_network": "deny"}}}}}
    with contextlib.closing(Server(settings, prefix=network.prefix)) as started:
        yield started.start()


@pytest.fixture(scope="module")
def api(server):
    return client(server, "acme")


@pytest.fixture(scope="module")
def careful(server):
    return client(server, "careful"), client(server, "careful", "approve")


@pytest.fixture(scope="module")
def downloads(network):
    """Each download hands the test a queue, and sends what is put there until None."""
    begun = queue.Queue()

    def serve(connection):
        connection.recv(4096)
        connection.sendall(b"HTTP/1.0 200 OK\r\n\r\n")
        begun.put(parts := queue.Queue())
        for part in iter(parts.get, None):
            connection.sendall(part)
    network.listen(sealed.API, GATED_PORT, serve)
    return begun


def finished_file(run, name):
    return wait_for(lambda: (reply := run.get(name)).status == 200 and reply.body, name)


def pending(approver):
    (only,) = wait_for(lambda: approver.request(
        "GET", "/v1/approvals?state=pending").ok()["approvals"], "an approval")
    return only


def decide(approver, approval, verdict="approve"):
    approver.request("POST", f"/v1/approvals/{approval['approval_id']}/{verdict}").ok()


def test_commands_scripts_and_processes_get_the_runs_list_and_no_other(api):
    with api.start_run(network=True) as run:
        assert (run.created["network"], run.created["install_packages"]) == (True, False)
        assert output(run.sh(HELLO)) == "hello\n"
        script = run.tool("sandbox.run_script", language="bash", source=HELLO).ok()
        assert output(script) == "hello\n"
        assert run.tool("sandbox.run_code", code=f"import os; os.system('{HELLO}')").ok()[
            "stdout"] == "hello\n"
        run.tool("process.start", command=["sh", "-c", f"{HELLO} >a && mv a b"]).ok()
        assert finished_file(run, "b") == b"hello\n"
        refusal = {"host": "packages.example.org", "port": 80, "reason": "not_allowlisted"}
        assert run.sh(PACKAGE)["egress_refused"] == [refusal]
        assert output(run.sh(PACKAGE, install_packages=True)) == "hello\n"
        assert run.sh(PACKAGE)["egress_refused"] == [refusal]
        assert run.sh(HELLO)["egress_refused"] == []
        calls = {call["call_id"]: call["tool"] for call in run.audit()}
        assert {calls[row["call_id"]] == row["tool"] for row in run.decisions()} == {True}


@pytest.mark.parametrize("whole_run", [True, False])
def test_a_download_outlasts_its_command_only_under_the_runs_grant(api, downloads, whole_run):
    with api.start_run(network=whole_run) as run, ThreadPoolExecutor(1) as pool:
        started = pool.submit(run.sh, f"""
            (curl -sSN -o got http://api.example.com:{GATED_PORT}/
             until [ -e go ]; do sleep 0.1; done
             {HELLO} >>got; mv got all) >/dev/null 2>&1 &
            until [ -s got ]; do sleep 0.1; done""", network=True)
        parts = downloads.get(timeout=120)
        parts.put(b"first ")
        output(started.result())
        output(run.sh("true"))
        parts.put(b"second ")
        parts.put(None)
        run.put("go", b"").ok()
        assert finished_file(run, "all") == (b"first second hello\n" if whole_run else b"first ")


def test_what_stays_behind_keeps_the_runs_credentials(network, api):
    secure = HELLO.replace("http:", "https:")
    network.site.requests.clear()
    with api.start_run(network=True, credentials=["key"]) as run:
        assert output(run.sh(f"""{secure}
            (until [ -e go ]; do sleep 0.1; done; {secure} >a 2>&1; mv a b) >/dev/null 2>&1 &
            """)) == "hello\n"
        assert run.sh(f"{secure} -X TRACE")["egress_refused"][0]["reason"] == "method_refused"
        run.put("go", b"").ok()
        assert finished_file(run, "b") == b"hello\n"
    assert [each["headers"].get("authorization") for each in network.site.requests] == ["opal"] * 2


@pytest.mark.long
@pytest.mark.parametrize("memory", [False, True])
def test_the_grant_passes_into_no_copy(network, api, memory):
    with api.start_run(network=True) as run:
        assert output(run.sh(f"""{HELLO}
            (until [ -e go ]; do sleep 0.1; done; {HELLO} >a; echo $? >>a; mv a b) >/dev/null 2>&1 &
            """)) == "hello\n"
        snapshot = run.post("snapshots", {"memory": memory}).ok()["snapshot_id"]
        (forked,) = run.post("fork", {"memory": memory}).ok()["runs"]
        network.site.requests.clear()
        for copy in (Run(api, forked), api.start_run(snapshot=snapshot)):
            with copy:
                assert not copy.show()["network"]
                assert copy.sh(f"touch go; {HELLO} --proxy 127.0.0.1:13128")["exit_code"] == 7
                assert not memory or finished_file(copy, "b") == b"7\n"
        assert network.site.requests == []


def test_the_record_has_the_bytes_each_way(network, api):
    def rounded(size):
        return size and size // 10000 * 10000
    (network.site.directory / "large").write_bytes(bytes(300000))
    script = """head -c 50000 /dev/zero | curl -sS --data-binary @- http://api.example.com/hello
                curl -sS -o /dev/null http://api.example.com/large; curl -s http://example.net/"""
    for settings, arguments in (({"network": True}, {}), ({}, {"network": True})):
        with api.start_run(**settings) as run:
            run.sh(script, **arguments)
            run.tool("http.fetch", url="http://api.example.com/large?key=opal").ok()
            wait_for(lambda: sum(row["bytes_sent"] is None for row in run.decisions()) == 1, "ends")
            rows = {(row["tool"], rounded(row["bytes_sent"]), rounded(row["bytes_received"]),
                     row["status"]) for row in run.decisions()}
            assert rows == {("sandbox.run_command", 50000, 0, None),
                            ("sandbox.run_command", 0, 300000, None),
                            ("sandbox.run_command", None, None, None),
                            ("http.fetch", 0, 300000, 200)}


def test_a_run_cannot_hold_what_the_policy_denies(server, api):
    refused = client(server, "closed").request("POST", "/v1/runs", {"network": True})
    assert "policy.sandbox_network is deny" in refused.error(403, "policy_denied")
    api.request("POST", "/v1/runs", {"approval_hold_seconds": 3601}).error(400, "bad_request")


def test_one_approval_serves_the_whole_run_and_a_hold_keeps_the_workspace(server, careful):
    agent, approver = careful
    with agent.start_run(network=True, approval_hold_seconds=600) as run:
        run.put("kept", b"still here\n").ok()
        with ThreadPoolExecutor(1) as pool:
            denied = pool.submit(run.tool, "sandbox.run_command", command=["true"])
            decide(approver, pending(approver), "deny")
            assert "denied" in denied.result().error(403, "policy_denied")
            reply = pool.submit(run.sh, f"cat kept; {HELLO}")
            approval = pending(approver)
            assert approval["run_classes"] == ["sandbox_network"] and run.decisions() == []
            assert b"every command of the run" in server.cli(
                "approval", "list", token=approver.token).stdout
            decide(approver, approval)
            assert output(reply.result()) == "still here\nhello\n"
            assert output(run.sh(HELLO)) == "hello\n"

            fetched = pool.submit(run.tool, "http.fetch", url="http://api.example.com/hello")
            assert (approval := pending(approver))["run_classes"] == []
            decide(approver, approval)
            assert fetched.result().ok()["body"] == "hello\n"


def test_a_hold_that_runs_out_suspends_and_one_that_is_cancelled_ends(careful):
    agent, approver = careful
    run = agent.start_run(network=True, approval_hold_seconds=1)
    script = {"language": "bash", "source": HELLO}
    run.tool("sandbox.run_script", **script).error(409, "approval_required")
    assert run.show()["state"] == "suspended"
    decide(approver, approval := pending(approver))
    run.post("resume").ok()
    assert output(run.tool("sandbox.run_script", **script,
                           approval_id=approval["approval_id"]).ok()) == "hello\n"
    run.post("finish").ok()

    run = agent.start_run(approval_hold_seconds=3600)
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(run.tool, "sandbox.run_command", command=["true"], network=True)
        approval = pending(approver)
        run.post("cancel").ok()
        reply.result().error(409, "run_not_active")
    decide(approver, approval, "deny")


def test_a_runs_approval_does_not_cover_a_longer_list(start_server):
    server = start_server({**FAKE, "egress": EGRESS})
    run = server.api.start_run(network=True)
    run.tool("sandbox.run_command", command=["true"]).error(409, "approval_required")
    decide(server.api, approval := pending(server.api))
    run.post("resume").ok()
    run.command("true", approval_id=approval["approval_id"])
    for hosts, status in ((["api.example.com"], 200), (["*.example.com"], 409)):
        run.post("suspend").ok()
        earlier = len(server.events("config.reloaded"))
        server.configure({**server.settings,
                          "egress": {**EGRESS, "destinations": allowlist(*hosts, ports=[80])}})
        server.process.send_signal(signal.SIGHUP)
        wait_for(lambda: server.events("config.reloaded")[earlier:], "the reload")
        run.post("resume").ok()
        assert run.tool("sandbox.run_command", command=["true"]).status == status


def test_a_held_request_goes_by_the_settings_of_its_approval(network, start_server):
    """The hold outlasts the first timeout, and meanwhile a host and a secret are withdrawn."""
    (key := network.directory / "held").write_text("first")
    hosts = ["api.example.com", "packages.example.org"]
    server = start_server({
        "auth_mode": "token",
        "egress": {**EGRESS, "destinations": allowlist(*hosts), "fetch_timeout_seconds": 4},
        "credentials": [{"name": "key", "secret_file": str(key), "tenants": "acme",
                         "hosts": hosts[0]}]}, prefix=network.prefix)
    agent = client(server, "acme", "sandbox.execute", "http.fetch", "mcp.configure")
    approver = client(server, "acme", "approve")
    kept, withdrawn = (f"https://{host}/hello" for host in hosts)
    agent.request("POST", "/v1/mcp-servers", {"name": "crm", "url": withdrawn}).ok()

    def waiting():
        return approver.request("GET", "/v1/approvals?state=pending").ok()["approvals"]

    with ThreadPoolExecutor(3) as pool:
        def hold(tool, **arguments):
            return pool.submit(agent.start_run(approval_hold_seconds=120).tool, tool, **arguments)
        fetched = hold("http.fetch", url=kept, credential="key")
        refused = [hold("http.fetch", url=withdrawn), hold("mcp.crm.t")]
        wait_for(lambda: len(waiting()) == 3, "the approvals")
        time.sleep(4)
        key.write_text("second")
        server.configure({**server.settings,
                          "egress": {**EGRESS, "destinations": allowlist(hosts[0])}})
        server.process.send_signal(signal.SIGHUP)
        wait_for(lambda: len(server.events("config.reloaded")) == 2, "the reload")
        for approval in waiting():
            decide(approver, approval)
        assert fetched.result().ok()["body"] == "hello\n"
        for reply in refused:
            assert "not_allowlisted" in reply.result().error(403, "policy_denied")
    assert network.site.requests[-1]["headers"]["authorization"] == "second"


def test_the_command_line_starts_such_a_run(server, api):
    started = server.cli("start", "--network", "--approval-hold", "60", token=api.token)
    run_id = started.stdout.decode().strip()
    assert server.cli("exec", run_id, "--", *HELLO.split(), token=api.token).stdout == b"hello\n"
    server.cli("cancel", run_id, token=api.token, check=True)


def test_the_command_line_asks_for_the_network_for_one_command(server, api):
    run_id = server.cli("start", token=api.token).stdout.decode().strip()
    for verb in (["run"], ["exec", run_id]):
        for option, printed in (["--network"], b"hello\n"), ([], b""):
            done = server.cli(verb[0], *option, *verb[1:], "--", *HELLO.split(), token=api.token)
            assert done.stdout == printed, done.stderr
    server.cli("cancel", run_id, token=api.token, check=True)
