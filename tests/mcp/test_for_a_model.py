"""What a model is shown: few tokens, and nothing that is untrue of its run."""

import base64
import contextlib
import io
import json
import subprocess
import zipfile

import pytest

from harness import tenants
from harness.mcp import NODE, PACKAGES, Http, Stdio, blocks, failure, need_packages, structure
from harness.server import Server

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 400
XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
COUNT = """
const text = require("node:fs").readFileSync(0, "utf8");
const count = (name) => require("js-tiktoken").getEncoding(name).encode(text).length;
console.log(Math.max(count("cl100k_base"), count("o200k_base")));
"""


def tokens(text):
    need_packages()
    return int(subprocess.run([NODE, "-e", COUNT], input=text, cwd=PACKAGES, text=True, check=True,
                              stdout=subprocess.PIPE).stdout)


def hosts(*names):
    return [{"host": name, "ports": [443]} for name in names]


def tools_of(mcp):
    reply = mcp.ask("tools/list") if isinstance(mcp, Stdio) else mcp.post("tools/list").ok()
    return {tool["name"]: tool for tool in reply["result"]["tools"]}


def about(tool, argument):
    return tool["inputSchema"]["properties"][argument].get("description")


def text_of(result):
    return json.loads(result["content"][0]["text"])


@pytest.fixture(scope="module")
def generous(tmp_path_factory):
    """A server that allows everything, and lists more hosts than a description can hold."""
    secret = tmp_path_factory.mktemp("secret") / "key"
    secret.write_text("hunter2")
    many = [f"service-{number}.example.com" for number in range(100)]
    settings = {
        **tenants.FAKE,
        "egress": {"mode": "allowlist",
                   "destinations": hosts("a.example.com", "b.example.com", *many),
                   "package_destinations": hosts("packages.example.org", *many)},
        "policy": {"sandbox_network": "ask", "package_install": "allow", "root": "allow"},
        "credentials": [{"name": name, "secret_file": str(secret), "tenants": [tenant],
                         "hosts": ["a.example.com"], "sandbox": name != "fetching"}
                        for name, tenant in (("billing", "dev"), ("fetching", "dev"),
                                             ("foreign", "acme"))]}
    with contextlib.closing(Server(settings)) as started:
        yield started.start()


def test_all_the_tools_take_under_4000_tokens(generous, tmp_path):
    with Stdio(generous, "--in", tmp_path, "--out", tmp_path, "--image", "data", "--root",
               "--session", "default") as mcp:
        tools = tools_of(mcp)
    assert len(tools) == len(generous.api.request("GET", "/v1/tools").ok()["tools"]) + 2
    read = [{key: tool[key] for key in ("name", "description", "inputSchema")}
            for tool in tools.values()]
    print(count := tokens(json.dumps(read)), "tokens")
    assert count < 4000


def test_the_descriptions_name_the_hosts_and_the_credentials(generous):
    tools = tools_of(Http(generous.api))
    command, fetch = tools["sandbox_run_command"], tools["http_fetch"]
    for said in (about(command, "network"), about(fetch, "url")):
        assert "a.example.com, b.example.com" in said and " more" in said and "approval" in said
    said = about(command, "install_packages")
    assert "packages.example.org" in said and "approval" not in said
    assert "billing (for a.example.com), fetching (" in about(fetch, "credential")
    assert about(command, "credentials").endswith("billing (for a.example.com).")
    assert "foreign" not in json.dumps(tools) and "hunter2" not in json.dumps(tools)


def test_what_the_policy_forbids_is_not_offered(server):
    tools = tools_of(Http(server.api))
    assert "http_fetch" not in tools
    assert about(tools["sandbox_run_command"], "network") == "Not available."
    offered = tools_of(Http(server.api, "/mcp?brief=true"))["sandbox_run_command"]["inputSchema"]
    assert offered["properties"].keys().isdisjoint(
        {"network", "install_packages", "credentials", "approval_id", "user"})


def test_an_approval_names_the_host_of_its_call(generous):
    said = failure(Http(generous.api).call("http_fetch", url="https://b.example.com/"),
                   "approval_required")
    assert "to reach b.example.com:443 and the other" in said["error"]["message"]


def test_the_instructions_agree_with_run_id(server):
    http = Http(server.api)
    assert "pass that" in http.post("server/discover").ok()["result"]["instructions"]
    assert "earlier result" in about(tools_of(http)["artifact_export"], "run_id")
    with Stdio(server) as mcp:
        said = mcp.ask("initialize")["result"]["instructions"]
        assert "leave run_id out" in said and "pass that" not in said
        assert about(tools_of(mcp)["artifact_export"], "run_id") == "Leave it out."


def test_reading_says_what_is_not_text(server, run):
    def read(data, **arguments):
        run.put("f", data).ok()
        return Http(server.api).call("workspace_read_text", path="f", run_id=run.id, **arguments)

    workbook = io.BytesIO()
    with zipfile.ZipFile(workbook, "w") as archive:
        archive.writestr("xl/workbook.xml", "<a/>\n" * 9000)
    for data, word in ((workbook.getvalue(), "binary"), (b"%PDF-1.7\n" + b"x\n" * 9000, "binary"),
                       ("Müller\n".encode("utf-16"), "UTF-16"), (PNG + bytes(3 << 20), "3 MiB")):
        result = read(data, start_line=2)
        value = structure(result)
        assert (value["content"], value["binary"], blocks(result, "image")) == ("", True, [])
        assert word in value["note"]
    (image,) = blocks(read(PNG), "image")
    assert (image["mimeType"], base64.b64decode(image["data"])) == ("image/png", PNG)
    assert server.api.request("GET", f"/v1/artifacts?run={run.id}").ok()["artifacts"] == []
    latin = structure(read("Müller;1\n".encode("latin-1")))
    assert latin["content"] == "M\ufffdller;1\n" and "not UTF-8" in latin["note"]
    for text in ("", "a\0b", "x" + "é" * 5000):
        plain = structure(read(text.encode()))
        assert plain["content"] == text and not {"note", "binary"} & plain.keys()


def test_brief_results(server):
    with Stdio(server, "--brief") as mcp:
        mcp.sh("true")
        quiet = mcp.call("sandbox_run_command", command=["true"])
        assert text_of(quiet).keys() - {"duration_ms"} == {"exit_code"}
        assert structure(quiet)["killed_by"] is None
        assert text_of(mcp.call("workspace_list_files"))["entries"] == []
        said = text_of(mcp.call("sandbox_run_command", command=["sh", "-c", "echo a | tee b"]))
        assert (said["stdout"], said["trust"]) == ("a\n", "EXTERNAL_UNTRUSTED")
        assert said["files_changed"] == [{"path": "b", "change": "CREATED", "size_bytes": 2}]
        flood = "head -c 5000000 /dev/zero | tr '\\0' x; echo end"
        value = mcp.sh(flood)
        assert value["exit_code"] == 0 and value["stdout"].endswith("xend\n")
        assert mcp.ok("sandbox_run_script", language="bash", source=flood)["exit_code"] == 0
        assert mcp.sh(flood, on_output_limit="kill")["killed_by"] == "OUTPUT_LIMIT"
    assert "run_id" in text_of(Http(server.api, "/mcp?brief=true").call("workspace_list_files"))
    assert Http(server.api).sh(flood)["killed_by"] == "OUTPUT_LIMIT"


def test_exports_have_their_type_and_are_listed(server):
    with Stdio(server) as mcp, Stdio(server) as other:
        other.ok("artifact_export", text="theirs")
        assert mcp.ask("resources/list")["result"]["resources"] == []
        mcp.sh("touch a.PNG b.xlsx c; seq 100000")
        types = [mcp.ok("artifact_export", **arguments)["media_type"] for arguments in (
            {"path": "a.PNG"}, {"path": "b.xlsx"}, {"path": "c"},
            {"text": "1", "filename": "d.csv"}, {"path": "c", "media_type": "a/b"})]
        assert types == ["image/png", XLSX, "application/octet-stream", "text/csv", "a/b"]
        listed = mcp.ask("resources/list")["result"]["resources"]
        assert sorted(each["mimeType"] for each in listed) == sorted(types)
        (table,) = [each for each in listed if each["name"] == "d.csv"]
        assert mcp.ask("resources/read", uri=table["uri"])["result"]["contents"][0]["text"] == "1"
        assert mcp.ask("resources/list", cursor="?")["error"]["code"] == -32602
    assert table in Http(server.api).post("resources/list").ok()["result"]["resources"]


def test_a_file_is_copied_by_the_path_that_its_owner_knows(server, tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "shared").symlink_to("real")
    for name in ("real/a.csv", "really.txt"):
        (tmp_path / name).write_text("1")
    with Stdio(server, "--in", "~/shared/", HOME=str(tmp_path)) as mcp:
        assert str(tmp_path / "real") in tools_of(mcp)["folder_list_files"]["description"]
        for path in ("~/shared/a.csv", f"{tmp_path}/shared/a.csv", f"{tmp_path}/real//a.csv"):
            assert mcp.ok("folder_copy_in", path=path)["path"] == "a.csv"
        assert mcp.ok("folder_copy_in", path="a.csv", destination="/workspace/b")["path"] == "b"
        assert mcp.ok("folder_list_files", path="~/shared")["entries"][0]["path"] == "a.csv"
        for path in ("~/really.txt", f"{tmp_path}/real/../really.txt"):
            said = failure(mcp.call("folder_copy_in", path=path), "tool_validation")
            assert "user's folder" in said["error"]["message"]


def test_the_image_that_was_described_is_the_one_that_runs(start_server):
    def change_image(name):
        server.stop()
        server.configure({"sandbox": {"mechanism": "fake", "image": name}})
        server.start()

    def image_of(mcp):
        run_id = mcp.ok("workspace_list_files")["run_id"]
        return server.api.request("GET", f"/v1/runs/{run_id}").ok()["image"]

    server = start_server({"sandbox": {"mechanism": "fake", "image": "data"}})
    with Stdio(server) as told, Stdio(server) as running:
        assert "pandas" in json.dumps(tools_of(told))
        change_image("base")
        assert (image_of(told), image_of(running)) == ("data", "base")
        change_image("data")
        assert "pandas" not in json.dumps(tools_of(running)) and image_of(running) == "base"
