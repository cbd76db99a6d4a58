"""The grants of processes, in the sealed network."""

import contextlib
import os
import signal

import pytest

from harness.processes import Attached, start
from harness.sealed import allowlist
from harness.server import Server
from harness.waiting import wait_for

pytest_plugins = ["harness.sealed_fixture"]

API, PACKAGES = "api.example.com", "packages.example.org"
SETTINGS = {
    "egress": {"mode": "allowlist", "destinations": allowlist(API),
               "package_destinations": allowlist(PACKAGES)},
    "policy": {"sandbox_network": "allow", "package_install": "ask"},
}
FETCH_EACH = 'while read host; do curl -so /dev/null -w "$host %{http_code}\\n" $host/hello; done'


@pytest.fixture(scope="module")
def server(network):
    with contextlib.closing(Server(SETTINGS, prefix=network.prefix)) as started:
        yield started.start()


def test_two_grants_at_once_stay_apart_and_last_as_long_as_their_processes(server):
    with server.api.start_run(approve=["package_install"]) as run:
        first = start(run, "echo $http_proxy > proxy; " + FETCH_EACH, network=True)
        second = start(run, FETCH_EACH, install_packages=True)
        assert run.sh("echo ${http_proxy:-none}", network=False)["stdout"] == "none\n"
        for process, reached, refused in ((first, API, PACKAGES), (second, PACKAGES, API)):
            process.write(f"{reached}\n{refused}\n")
            process.expect(f"{reached} 200\n{refused} 403\n")
        first.write(end=True)
        assert [row["host"] for row in first.finish()["egress_refused"]] == [PACKAGES]
        assert run.sh(f"curl -s -x $(cat proxy) {API}/hello")["exit_code"] == 7
        second.write(f"{PACKAGES}\n")
        second.expect(f"{PACKAGES} 200")
    wait_for(lambda: len(run.decisions()) >= 5, "the last decision")
    starts = [call["call_id"] for call in run.audit()[::-1] if call["tool"] == "process.start"]
    assert [(starts.index(row["call_id"]), row["host"], row["outcome"])
            for row in reversed(run.decisions())] == [
        (0, API, "allowed"), (0, PACKAGES, "refused"),
        (1, PACKAGES, "allowed"), (1, API, "refused"), (1, PACKAGES, "allowed")]


def test_a_commands_variables_lead_a_process_to_its_own_proxy(run):
    captured = {"http_proxy": run.sh("printf $http_proxy", network=True)["stdout"]}
    fetch = f"curl -so /dev/null -w '%{{http_code}}' {API}/hello"
    assert start(run, fetch, network=True, env=captured).finish()["stdout"] == "200"
    other = {"http_proxy": "http://127.0.0.1:9"}
    assert start(run, fetch, network=True, env=other).finish()["exit_code"] == 7


def test_decisions_are_stored_while_nobody_reads(run):
    start(run, f"for i in 1 2 3; do curl -s {API}/hello; done; exec cat", network=True)
    wait_for(lambda: len(run.decisions()) == 3, "the decisions")
    assert {row["tool"] for row in run.decisions()} == {"process.start"}


def test_an_attached_client_learns_of_refusals(run):
    with Attached(run, start={"command": ["curl", "-s", PACKAGES], "network": True}) as client:
        assert [(row["host"], row["port"]) for row in client.finish()["egress_refused"]] == [
            (PACKAGES, 80)]


def test_a_start_needs_its_approval_and_a_repeat_needs_no_other(server, run):
    arguments = {"command": ["curl", "-s", f"{PACKAGES}/hello"], "install_packages": True}
    asked = run.tool("process.start", **arguments)
    asked.error(409, "approval_required")
    arguments["approval_id"] = asked.json["error"]["approval_id"]
    assert server.cli("approval", "approve", arguments["approval_id"]).returncode == 0
    run.post("resume").ok()
    first, again = (run.post("tools/process.start", arguments, {"Idempotency-Key": "k"}).ok()
                    for _ in range(2))
    assert first == again
    assert "used" in run.tool("process.start", **arguments).error(403, "policy_denied")
    wait_for(lambda: [row["outcome"] for row in run.decisions()] == ["allowed"], "the decision")


def test_what_happened_while_the_worker_was_dead_is_stored(server, network, run):
    start(run, f"for i in $(seq 300); do curl -sf {API}/go && break; sleep 0.2; done; "
               f"curl -s {PACKAGES}; curl -s {API}/done; exec cat", network=True)
    wait_for(lambda: run.decisions(), "the first decision")
    worker = server.pid("glovebox-worker")
    os.kill(worker, signal.SIGSTOP)
    try:
        (network.site.directory / "go").write_text("go")
        wait_for(lambda: "/done" in [seen["path"] for seen in network.site.requests], "its end")
    finally:
        os.kill(worker, signal.SIGKILL)
    wait_for(lambda: len(server.events("worker.started")) == 2, "the next worker")
    wait_for(lambda: PACKAGES in [row["host"] for row in run.decisions()], "the refusal")
