"""Schemathesis makes requests from the OpenAPI document, and holds the replies against it.

Some routes make the server look up a name or connect, so both programs run on the sealed network.
"""

import contextlib
import re
import subprocess
from collections import Counter
from pathlib import Path
from string import Template

import pytest

from harness.api import output
from harness.openapi import TOOLS, need_tools
from harness.sealed import allowlist
from harness.server import Server
from harness.storage import upload
from harness.tenants import client

pytest_plugins = ["harness.sealed_fixture"]
pytestmark = pytest.mark.long

ADDRESS = "127.0.0.1:7480"  # on the sealed network's own loopback
SCOPES = ["sandbox.execute", "workspace.read", "workspace.write", "artifact.read",
          "artifact.write", "http.fetch", "approve", "operator", "mcp.configure"]
SETTINGS = {
    "auth_mode": "token",
    "sandbox": {"pool": 0, "start_budget_seconds": 60, "limits": {"wall_clock_seconds": 5}},
    "tenants": {"max_sandboxes": 3, "overrides": {"chains": {"max_sandboxes": 64}}},
    "ingress": {"listen": "127.0.0.1:7482"},
    "egress": {"mode": "allowlist", "destinations": allowlist("api.example.com")},
    "policy": {"sandbox_network": "allow"},
}
# Each path belongs to the first part that it matches. One that ends a run would spoil the rest.
PARTS = {"endings": r".*/(suspend|resume|finish|cancel|drain)$", "tools": r".*}/tools/",
         "inside a run": r"/v1/runs/{run}/", "the rest": ""}
# Chains that were all refused at their first request would prove nothing.
REACHED_BY_CHAINS = ["run.suspended", "run.resumed", "run.forked", "run.finished",
                     "snapshot.stored", "artifact.deleted"]


@pytest.fixture
def server(network):
    need_tools()
    with contextlib.closing(Server(prefix=network.prefix)) as made:
        made.configure({**SETTINGS, "listen": [made.url, ADDRESS]})
        yield made.start()


def part_of(path):
    return next(name for name, pattern in PARTS.items() if re.match(pattern, path))


def schemathesis(network, directory, settings, *options):
    """Gives the report of a run that found no fault."""
    (directory / "schemathesis.toml").write_text(settings)
    done = subprocess.run(
        [*network.prefix, "env", "--chdir", directory, "PYTHONDONTWRITEBYTECODE=1",
         TOOLS / "python/bin/schemathesis", "run", f"http://{ADDRESS}/openapi.json", *options],
        stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=1800)
    print(done.stdout)
    assert done.returncode == 0
    return done.stdout


def settings_for(api, run):
    return Template(Path(__file__).with_name("schemathesis.toml").read_text()).substitute(
        TOKEN=api.token, RUN=run.id, HOOKS=Path(__file__).with_name("hooks.py"),
        ARTIFACT=upload(api, b"text", filename="a").ok()["artifact_id"],
        PROCESS=run.tool("process.start", command=["echo"]).ok()["process_id"])


@pytest.mark.parametrize("part", PARTS)
def test_the_server_answers_as_its_document_says(network, server, tmp_path, part):
    api = client(server, "acme", *SCOPES)
    run = api.start_run()
    paths = {path: methods for path, methods in api.request("GET", "/openapi.json").ok()["paths"]
             .items() if part_of(path) == part}

    report = schemathesis(network, tmp_path, settings_for(api, run),
                          "--phases=examples,coverage,fuzzing",
                          *(f"--include-path={path}" for path in paths))

    assert f"Tested: {sum(map(len, paths.values()))}\n" in report
    assert not server.events("daemon.exited")
    if part != "endings":
        assert output(run.sh("echo alive")) == "alive\n"


def test_chains_of_requests_are_answered_as_the_document_says(network, server, tmp_path):
    """Each request of a chain takes its ids from the replies before it."""
    api = client(server, "chains", *SCOPES)
    settings = re.sub(r'(?m)^"path\.run" = .*$', "", settings_for(api, api.start_run()))

    schemathesis(network, tmp_path, settings, "--phases=stateful", "--max-examples=1000",
                 "--include-path-regex=^/v1/(runs|snapshots|artifacts)")

    events = Counter(record["event"] for record in server.events())
    assert not events["daemon.exited"]
    assert [name for name in REACHED_BY_CHAINS if not events[name]] == []
