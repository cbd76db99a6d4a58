"""The OpenAPI document, metrics, logs and the worker's own confinement."""

import re
import stat
import subprocess
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from harness.build import BUILD
from harness.server import Server
from harness.tenants import FAKE


@pytest.fixture
def fake(start_server):
    return start_server(FAKE)


def test_the_tools_have_valid_schemas(fake):
    tools = {tool["name"]: tool for tool in fake.api.request("GET", "/v1/tools").ok()["tools"]}
    for tool in tools.values():
        Draft202012Validator.check_schema(tool["input_schema"])
        Draft202012Validator.check_schema(tool["output_schema"])
        assert "trust" in tool["output_schema"]["required"]
    command = tools["sandbox.run_command"]
    assert (command["scope"], command["side_effect"]) == ("sandbox.execute", "CODE_EXECUTION")
    assert "discarded" in command["description"]


def test_calls_are_audited_logged_and_counted(fake):
    run = fake.api.start_run()
    run.command("echo", 'a "b"\n', stdin="private input")
    run.tool("sandbox.run_command", command="private string").error(400, "tool_validation")
    run.tool("workspace.write_text", path="a", content="private text").ok()
    audit = fake.api.request("GET", f"/v1/audit?run={run.id}")
    assert {(call["tool"], call["outcome"], call["exit_code"], str(call["argv"]))
            for call in audit.ok()["calls"]} == {
        ("sandbox.run_command", "ok", 127, str(["echo", 'a "b"\n'])),
        ("sandbox.run_command", "tool_validation", None, "None"),
        ("workspace.write_text", "ok", None, "None")}
    assert b"private" not in audit.body + fake.log_file.read_bytes()
    assert [(line["tenant"], line["run"]) for line in fake.events("call.ended")] == [
        ("dev", run.id)] * 3

    text = fake.api.request("GET", "/metrics").body.decode()
    described = re.findall(r"^# TYPE (\w+) ", text, re.M)
    assert len(described) == len(set(described))
    values = dict(line.split() for line in text.splitlines() if line[0] != "#")
    assert all(name.startswith(tuple(described)) for name in values)
    assert values['glovebox_calls_total{outcome="ok"}'] == "2"
    assert values['glovebox_provision_seconds_bucket{mechanism="fake",le="+Inf"}'] == "1"
    assert values['glovebox_command_kills_total{reason="MEMORY"}'] == "0"
    assert values["glovebox_runs_active"] == "1"


def test_the_worker_has_given_up_root_in_every_thread(fake):
    threads = list(Path(f"/proc/{fake.pid('glovebox-worker')}/task").iterdir())
    statuses = []
    for thread in threads:
        try:
            statuses.append((thread / "status").read_text())
        except (FileNotFoundError, ProcessLookupError):
            pass  # It served a connection that has closed.
    assert len(statuses) > 1
    for status in statuses:
        fields = dict(line.split(":", 1) for line in status.splitlines())
        assert "0" not in fields["Uid"].split() + fields["Gid"].split()
        assert (int(fields["CapPrm"], 16), int(fields["Seccomp"])) == (0, 2)
    assert stat.S_IMODE((fake.directory / "api.sock").stat().st_mode) == 0o660


@pytest.mark.parametrize("name", ["DATABASE_URL", "PGHOST", "AWS_REGION", "MODEL_API_KEY",
                                  "GLOVEBOX_TOKEN", "db_password", "PATH"])
def test_a_forbidden_name_in_tier_one_stops_the_start(tmp_path, name):
    (tmp_path / "names").write_text(f"TZ\nnot a name\n{name}\n")
    server = Server({"sandbox": {"mechanism": "fake",
                                 "environment_passthrough_file": str(tmp_path / "names")}})
    done = subprocess.run([BUILD / "bin/glovebox-worker", "--config", server.config],
                          capture_output=True, text=True, timeout=60)
    server.close()
    assert done.returncode == 1 and f"names:3: {name} " in done.stderr
