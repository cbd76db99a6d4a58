"""Models send every optional argument, with an empty value in those that they do not want."""

import pytest

from harness.api import output

EMPTY = {"string": "", "integer": "", "boolean": False, "array": [], "object": {}}


@pytest.fixture
def call(run):
    tools = run.api.request("GET", "/v1/tools").ok()["tools"]
    schemas = {tool["name"]: tool["input_schema"] for tool in tools}

    def filled(name, **arguments):
        empty = {key: EMPTY[field["type"]] for key, field in schemas[name]["properties"].items()}
        return run.tool(name, **{**empty, **arguments})
    return filled


def test_commands_and_scripts(call):
    for given, printed in (({}, ""), ({"stdin": "a"}, "a"), ({"stdin_base64": "Yg=="}, "b")):
        assert output(call("sandbox.run_command", command=["cat"], **given).ok()) == printed
        script = call("sandbox.run_script", language="bash", source="cat", **given)
        assert output(script.ok()) == printed


def test_files_and_artifacts(call):
    assert call("workspace.write_text", path="f", content="").ok()["byte_count"] == 0
    call("workspace.write_text", path="f", content="ab").ok()
    call("workspace.edit_text", path="f", old="b", new="").ok()
    assert call("workspace.read_text", path="f").ok()["content"] == "a"
    assert [entry["path"] for entry in call("workspace.list_files").ok()["entries"]] == ["f"]
    for given, content in (({"path": "f"}, "a"), ({"text": "b"}, "b"), ({}, "")):
        artifact_id = call("artifact.export", **given).ok()["artifact_id"]
        assert call("artifact.read", artifact_id=artifact_id).ok()["content"] == content


def test_a_fetch_gets_as_far_as_the_policy(call):
    call("http.fetch", url="http://api.example.com/").error(403, "policy_denied")


def test_a_required_argument_is_not_dropped(call):
    assert "must not be empty" in call("workspace.read_text").error(400, "tool_validation")


def test_the_path_that_a_refusal_advises_runs(run):
    run.sh("mkdir -p .venv/bin; cp /bin/echo .venv/bin/echo")
    advice = run.tool("sandbox.run_command", command=[".venv/bin/echo"])
    advised = advice.error(400, "tool_validation").split('"')[1]
    assert output(run.command(advised, "a")) == "a\n"
