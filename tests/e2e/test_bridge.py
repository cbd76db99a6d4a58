"""sandbox.run_script and its bridge, on gVisor and in the sealed network."""

import base64
import contextlib
import json
import sqlite3
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.docker import private_engine
from harness.sealed import allowlist
from harness.server import Server
from harness.tenants import client
from harness.waiting import wait_for

pytest_plugins = ["harness.sealed_fixture"]

SECRET = "example-secret-" + "bR7" * 8
API = "https://api.example.com"
EGRESS = {"mode": "allowlist", "destinations": allowlist("api.example.com")}
PRELUDE = """\
import json, os, socket, sys
from glovebox_bridge import ToolError, call
def code(tool, **arguments):
    try:
        return call(tool, **arguments) and "ok"
    except ToolError as error:
        return error.code
def raw(line):
    with socket.socket(socket.AF_UNIX) as bridge:
        bridge.connect(os.environ["GLOVEBOX_BRIDGE_SOCKET"])
        bridge.sendall(line)
        bridge.shutdown(socket.SHUT_WR)
        return [json.loads(reply) for reply in bridge.makefile()]
"""
TWO_POSTS = f"""
for number in "12":
    print(json.loads(call("http.fetch", url="{API}/echo", body=number)["body"])["body"])
"""


def serving(network, **settings):
    server = Server({"egress": EGRESS, "auth_mode": "token", **settings}, prefix=network.prefix)
    with contextlib.closing(server):
        server.start()
        server.api, server.approver = client(server, "acme"), client(server, "acme", "approve")
        yield server


@pytest.fixture(scope="module")
def server(network):
    """It holds a script for the usual five minutes."""
    key = network.directory / "billing.key"
    key.write_text(SECRET)
    yield from serving(network, credentials=[{
        "name": "billing", "secret_file": str(key), "scheme": "Bearer", "tenants": ["acme"],
        "hosts": ["api.example.com"]}])


@pytest.fixture(scope="module")
def impatient(network):
    yield from serving(network, bridge={"approval_hold_seconds": 0, "max_calls": 30})


@pytest.fixture(scope="module")
def approving(server):
    return client(server, "acme", "approve", "sandbox.execute", "http.fetch", "workspace.read")


@pytest.fixture
def site(network):
    network.site.requests.clear()
    return network.site


@pytest.fixture
def online(approving):
    with approving.start_run(approve=["sandbox_network"]) as started:
        yield started


@pytest.fixture
def waiting(impatient):
    with impatient.api.start_run() as started:
        yield started


def script(run, source, language="python", **arguments):
    return run.tool("sandbox.run_script", language=language, source=source, **arguments)


def python(run, source, **arguments):
    return script(run, PRELUDE + textwrap.dedent(source), **arguments)


def printed(reply):
    result = reply.ok()
    assert (result["exit_code"], result["stderr"]) == (0, ""), result
    return result["stdout"]


def audit(run):
    return run.audit()[::-1]


def pending(server, run):
    def listed():
        query = f"/v1/approvals?state=pending&run={run.id}"
        return server.approver.request("GET", query).ok()["approvals"]
    return wait_for(listed, "an approval")[0]["approval_id"]


def decide(server, approval, verdict="approve"):
    server.approver.request("POST", f"/v1/approvals/{approval}/{verdict}").ok()


def stopped(server, run, reply, verdict="approve"):
    """Asserts that a hold ran out, then decides and resumes. Returns the approval's id."""
    assert "workspace is gone" in reply.error(409, "approval_required")
    assert reply.json["error"]["destinations"] and run.show()["state"] == "suspended"
    decide(server, reply.json["error"]["approval_id"], verdict)
    run.post("resume").ok()
    return reply.json["error"]["approval_id"]


def bodies(site):
    return [request["body"] for request in site.requests]


@pytest.mark.parametrize("language, rest", [
    ("python", "import sys; open('copy', 'wb').write(sys.stdin.buffer.read())"),
    ("bash", "cat >copy")])
def test_a_script_of_a_mebibyte_has_its_own_input_and_leaves_no_file(run, language, rest):
    data = bytes(range(256)) * 1000
    source = "\ufeff" + "# é\n" * 209_000 + rest + "\n"
    source += "#" * (2 ** 20 - len(source.encode()))
    result = script(run, source, language, stdin_base64=base64.b64encode(data).decode()).ok()
    assert (result["exit_code"], result["stderr"]) == (0, "")
    assert [change["path"] for change in result["files_changed"]] == ["copy"]
    assert run.get("copy").body == data
    assert "1048576" in script(run, source + "#", language).error(400, "tool_validation")
    assert printed(script(run, "", language)) == ""


def test_a_python_script_is_an_ordinary_main_module(run):
    run.put("mine.py", b"NUMBER = -3").ok()
    assert printed(python(run, """
        import multiprocessing, stat, subprocess, mine
        def double(number):
            return 2 * number
        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.map(double, [mine.NUMBER]), stat.S_ISCHR(os.fstat(0).st_mode))
            subprocess.run(["python3", "-c", "import glovebox_bridge"], check=True)
        """)) == "[-6] True\n"
    failed = script(run, "x = 1\r\nx / 0\r\n").ok()
    assert failed["exit_code"] == 1 and failed["stderr"].count("File") == 1
    assert "line 2" in failed["stderr"] and "x / 0" in failed["stderr"]
    assert script(run, "raise SystemExit(7)").ok()["exit_code"] == 7
    assert "SyntaxError" in script(run, "def").ok()["stderr"]


def test_a_bash_script_is_an_ordinary_one(run):
    result = script(run, "false\necho $# $PWD\n[ -c /dev/stdin ] && nosuch", "bash").ok()
    assert (result["exit_code"], result["stdout"]) == (127, "0 /workspace\n")
    assert "line 3: nosuch" in result["stderr"]
    assert "\\r\\n" in script(run, "echo\r\n", "bash").error(400, "tool_validation")
    assert script(run, "sleep 600", "bash", timeout_seconds=1).ok()["killed_by"] == "TIMEOUT"


def test_a_script_can_clear_a_full_workspace(server):
    with server.api.start_run(limits={"workspace_bytes": 32 << 20}) as run:
        assert run.sh("cat /dev/zero >big")["killed_by"] == "DISK"
        assert printed(script(run, "rm big", "bash")) == ""


def test_the_shell_command_takes_text_json_and_files(run):
    assert printed(script(run, r"""
        set -e
        glovebox-call workspace.write_text path='a "b".txt' content=$'é\n2\n3' >/tmp/reply
        grep -c '"created":true' /tmp/reply
        glovebox-call --get content workspace_read_text '{"path": "a \"b\".txt"}' end_line:=2
        head -c 900000 /dev/zero | tr '\0' x >large
        glovebox-call --get byte_count workspace.write_text path=b content@large
        glovebox-call --get byte_count workspace.write_text path=c content@- </dev/null
        glovebox-call --get content workspace.read_text path=b | cmp - large
        python3 -c 'import glovebox_bridge as b; print(b.call("workspace.list_files")["truncated"])'
        """, "bash")) == "1\né\n2\n900000\n0\nFalse\n"


@pytest.mark.long
def test_the_shell_command_works_under_docker():
    with private_engine() as engine:
        with contextlib.closing(Server(engine.settings(pool=0), **engine.options)) as server:
            run = server.start().api.start_run()
            source = "glovebox-call --get entries workspace.list_files"
            assert [printed(script(run, source, "bash")) for _ in range(2)] == ["[]\n"] * 2


def test_the_shell_command_says_what_is_wrong(run):
    cases = [("workspace.read_text path=none", 1, "not_found"), ("", 2, "usage"),
             ("x oops", 2, "NAME=TEXT"), ("x a:=nope", 2, "not JSON"), ("x a@none", 2, "none"),
             ("x a@/dev/zero", 1, "too_large"), (r"x a=$'\xff'", 2, "UTF-8"),
             ("--get nope workspace.list_files", 2, "no field nope")]
    source = "".join(f"glovebox-call {words} 2>&1; echo '|'$?'|'\n" for words, _, _ in cases)
    parts = printed(script(run, source, "bash")).split("|")
    for (_, status, words), message, code in zip(cases, parts[::2], parts[1::2]):
        assert words in message and int(code) == status
    assert len(parts) == 2 * len(cases) + 1


def test_a_script_uses_a_credential_that_it_never_sees(site, online):
    seen = printed(python(online, f"""
        import glob
        print(call("http.fetch", url="{API}/echo", credential="billing"), os.environ)
        for name in glob.glob("/dev/shm/.glovebox/*.py") + ["/proc/self/cmdline"]:
            print(open(name).read())
        print(code("http.fetch", url="https://unlisted.example.net/"))
        """))
    seen += printed(script(online, f"glovebox-call http.fetch url={API}/echo credential=billing",
                           "bash"))
    assert [sent["headers"]["authorization"] for sent in site.requests] == [f"Bearer {SECRET}"] * 2
    assert SECRET not in seen and "Bearer [redacted]" in seen and "policy_denied\n" in seen
    assert "http_proxy" not in seen


def test_calls_are_checked_and_audited_as_direct_ones_are(online):
    assert printed(python(online, """
        print(code("workspace.list_files"), code("workspace.read_text", path="../x"),
              code("workspace.list_files", nope=1), code("artifact.export", text="x"),
              code("sandbox.run_command", command=["true"]), code("sandbox_run_script"),
              code("approve"), code(""))
        """)).split() == ["ok", "tool_validation", "tool_validation", "forbidden", "forbidden",
                          "forbidden", "not_found", "not_found"]
    calls = audit(online)
    (outer,) = [call for call in calls if not call["script_call_id"]]
    assert (outer["tool"], outer["arguments"].keys()) == (
        "sandbox.run_script", {"language", "source", "source_sha256"})
    assert sorted((call["tool"], call["outcome"], call["token_id"]) for call in calls
                  if call["script_call_id"] == outer["call_id"]) == [
        ("artifact.export", "forbidden", outer["token_id"]),
        ("workspace.list_files", "ok", outer["token_id"]),
        ("workspace.list_files", "tool_validation", outer["token_id"]),
        ("workspace.read_text", "tool_validation", outer["token_id"])]


def test_the_token_and_the_socket_are_for_one_script(run):
    first, mode = printed(python(run, """
        print(os.environ["GLOVEBOX_BRIDGE_TOKEN"],
              oct(os.stat(os.environ["GLOVEBOX_BRIDGE_SOCKET"]).st_mode & 0o777))""")).split()
    assert mode == "0o600"
    assert run.sh("ls /run/glovebox; env | grep BRIDGE")["stdout"] == ""
    assert printed(python(run, f"""
        for token in ("{first}", "", None, 7, os.environ["GLOVEBOX_BRIDGE_TOKEN"]):
            (reply,) = raw(json.dumps(dict(token=token, call="workspace.list_files")).encode())
            print(reply["error"]["code"] if "error" in reply else "ok")
        """)).split() == ["unauthenticated"] * 4 + ["ok"]


def test_malformed_requests_get_errors_in_order(run):
    assert printed(python(run, r"""
        token = b'{"token": "%s"' % os.environ["GLOVEBOX_BRIDGE_TOKEN"].encode()
        lines = [b"", b"[]", b"\xff", b"[" * 99, b"[" + b"0," * 80000, token + b"}",
                 token + b', "call": "artifact.read", "arguments": []}']
        print(*(reply["error"]["code"] for reply in raw(b"\n".join(lines) + b"\n")))
        try:
            print(raw(b"x" * (3 << 20)) == [])
        except ConnectionError:
            print(True)
        print(code("workspace.write_text", path="a", content="x" * (2 << 20)),
              code("workspace.write_text", path="a", content="x" * ((2 << 20) - 200)))
        """)).split() == ["bad_request"] * 4 + ["too_large", "bad_request", "bad_request", "True",
                                                "too_large", "ok"]


def test_the_cap_counts_the_calls_of_all_threads(run, waiting):
    source = """
        from concurrent.futures import ThreadPoolExecutor
        codes = list(ThreadPoolExecutor(8).map(code, ["workspace.list_files"] * 70))
        print(codes.count("ok"), codes.count("quota_exceeded"))
        """
    assert printed(python(run, source)) == printed(python(run, source)) == "64 6\n"
    assert printed(python(waiting, source)) == "30 40\n"


def test_what_a_script_writes_is_never_trusted(run):
    run.tool("workspace.write_text", path="edited", content="old").ok()
    trust = printed(python(run, """
        print(call("workspace.write_text", path="written", content="x")["trust"])
        print(call("workspace.edit_text", path="edited", old="old", new="new")["trust"])
        print(call("artifact.export", path="written")["trust"])
        """))
    assert trust.split() == ["EXTERNAL_UNTRUSTED"] * 3
    for path in ("written", "edited"):
        assert run.tool("workspace.read_text", path=path).ok()["provenance"] == "sandbox_written"


def test_files_written_through_tools_are_changed_files(run):
    run.put("d", b"old").ok()
    result = python(run, """
        for path in "cebe":
            call("workspace.write_text", path=path, content="1")
        call("workspace.edit_text", path="d", old="old", new="newer")
        saved = call("artifact.export", text="12")
        call("artifact.import", path="f", artifact_id=saved["artifact_id"])
        os.system("echo >a; echo 12 >>c; rm b")
        """).ok()
    assert [(change["path"], change["change"], change["size_bytes"])
            for change in result["files_changed"]] == [
        ("a", "CREATED", 1), ("c", "CREATED", 4), ("d", "MODIFIED", 5), ("e", "CREATED", 1),
        ("f", "CREATED", 2)]


def test_a_call_ends_with_its_script(site, online):
    source = f'call("http.fetch", url="{API}/stall")'
    with ThreadPoolExecutor() as pool:
        call = pool.submit(python, online, source)
        wait_for(lambda: site.requests, "the request")
        online.post("interrupt").ok()
        assert call.result().ok()["killed_by"] == "CANCELLED"
    assert python(online, source, timeout_seconds=1).ok()["killed_by"] == "TIMEOUT"
    assert all(call["outcome"] and call["duration_ms"] < 100_000 for call in audit(online))


@pytest.mark.parametrize("timeout, wait", [(300, 0), pytest.param(15, 16, marks=pytest.mark.long)])
def test_a_hold_stops_the_timeout_and_keeps_the_workspace(server, site, run, timeout, wait):
    run.put("kept", b"kept").ok()
    source = TWO_POSTS.replace('"12"', '"1"') + f"""
print(code("http.fetch", url="{API}/hello"), open("kept").read())"""
    with ThreadPoolExecutor() as pool:
        call = pool.submit(python, run, source, timeout_seconds=timeout)
        approval = pending(server, run)
        with pytest.raises(TimeoutError):
            call.result(wait)
        assert site.requests == [] and run.show()["state"] == "active"
        decide(server, approval)
        wait_for(lambda: site.requests, "the request")
        decide(server, pending(server, run), "deny")
        assert printed(call.result()) == "1\npolicy_denied kept\n"
    assert bodies(site) == ["1"]


def test_an_interrupt_ends_a_hold_and_keeps_the_run(server, run):
    with ThreadPoolExecutor() as pool:
        call = pool.submit(python, run, TWO_POSTS)
        pending(server, run)
        run.post("interrupt").ok()
        assert call.result().ok()["killed_by"] == "CANCELLED" and run.show()["state"] == "active"


@pytest.mark.long
def test_a_hold_does_not_extend_a_sandboxs_life(network, start_server):
    brief = start_server({"egress": EGRESS, "sandbox": {"hard_cap_seconds": 10, "pool": 0}},
                         prefix=network.prefix)
    with brief.api.start_run() as run:
        reply = script(run, f"glovebox-call http.fetch url={API}/hello", "bash")
        assert reply.ok()["killed_by"] == "EXPIRED" and run.show()["state"] == "active"


def test_after_a_hold_runs_out_no_effect_is_repeated(impatient, site, waiting):
    source = """
open("varies", "wb", 0).write(os.urandom(16))
call("artifact.export", path="varies")
call("workspace.write_text", path="again", content="x")
print(call("artifact.export", text="note")["artifact_id"], open("again").read())
""" + TWO_POSTS
    first = stopped(impatient, waiting, python(waiting, source))
    assert bodies(site) == []
    python(waiting, source + "#", approval_id=first).error(403, "policy_denied")
    python(waiting, source, env={"A": "b"}, approval_id=first).error(403, "policy_denied")
    stopped(impatient, waiting, python(waiting, source, approval_id=first))
    assert bodies(site) == ["1"]
    impatient.stop()
    impatient.start()
    waiting.post("resume").ok()
    note, *rest = printed(python(waiting, source)).split()
    assert rest == ["x", "1", "2"] and bodies(site) == ["1", "2"]
    stored = waiting.api.request("GET", f"/v1/artifacts?run={waiting.id}").ok()["artifacts"]
    assert len(stored) == 2 and note in [artifact["artifact_id"] for artifact in stored]
    assert sum(call["arguments"] == {"replayed": True} for call in audit(waiting)) == 5
    # That was the end of the replay: the next execution is a new one.
    stopped(impatient, waiting, python(waiting, source))
    assert len(waiting.api.request("GET", f"/v1/artifacts?run={waiting.id}").ok()["artifacts"]) == 3


def test_an_approved_script_that_is_sent_twice_at_once_runs_once(impatient, site, waiting):
    source = f"""
open("varies", "wb", 0).write(os.urandom(16))
call("artifact.export", path="varies")
call("http.fetch", url="{API}/echo", body="1")
"""
    approval = stopped(impatient, waiting, python(waiting, source))
    with ThreadPoolExecutor() as pool:
        replies = pool.map(lambda _: python(waiting, source, approval_id=approval), range(2))
        assert sorted(reply.status for reply in replies) == [200, 403]
    stored = waiting.api.request("GET", f"/v1/artifacts?run={waiting.id}").ok()["artifacts"]
    assert len(stored) == 1 and bodies(site) == ["1"]


def test_without_a_hold_a_script_run_twice_acts_twice(site, online):
    assert printed(python(online, TWO_POSTS)) == printed(python(online, TWO_POSTS))
    assert bodies(site) == ["1", "2", "1", "2"]


def test_records_outlast_a_false_start_and_need_the_scope(impatient, site, waiting):
    source = 'open("input")' + TWO_POSTS
    for _ in range(2):
        waiting.put("input", b"").ok()
        stopped(impatient, waiting, python(waiting, source), "deny" if bodies(site) else "approve")
    assert "FileNotFoundError" in python(waiting, source).ok()["stderr"]
    waiting.put("input", b"").ok()
    narrow = client(impatient, "acme", "sandbox.execute").request(
        "POST", f"{waiting.path}/tools/sandbox.run_script",
        {"language": "python", "source": PRELUDE + source}).ok()
    assert narrow["stdout"] == "" and "forbidden" in narrow["stderr"]
    result = python(waiting, source).ok()
    assert result["stdout"] == "1\n" and "policy_denied" in result["stderr"]
    assert bodies(site) == ["1"]


@pytest.mark.long
def test_records_are_for_one_run(impatient, site, waiting):
    for _ in range(2):
        stopped(impatient, waiting, python(waiting, TWO_POSTS))
    with impatient.api.start_run() as other:
        python(other, TWO_POSTS).error(409, "approval_required")
        assert not any("replayed" in call["arguments"] for call in audit(other))
    assert bodies(site) == ["1"]


def test_a_streamed_script_reports_the_approval_as_its_last_event(waiting):
    body = {"language": "bash", "source": f"glovebox-call http.fetch url={API}/hello"}
    reply = waiting.post("tools/sandbox.run_script", body, {"Accept": "text/event-stream"})
    event, data = reply.body.decode().strip().split("\n")[-2:]
    assert event == "event: error" and waiting.show()["state"] == "suspended"
    assert json.loads(data.removeprefix("data: "))["error"]["approval_id"]


@pytest.mark.long
def test_a_reply_too_large_to_keep_is_not_repeated_either(impatient, site, waiting):
    source = f"""
        for number in range(18):
            print(code("http.fetch", url="{API}/echo?pad=1000000", body=str(number)))
        """
    for _ in range(18):
        stopped(impatient, waiting, python(waiting, source))
    assert printed(python(waiting, source)).split() == ["ok"] * 16 + ["too_large", "ok"]
    assert bodies(site) == [str(number) for number in range(18)]


@pytest.mark.long
def test_an_expired_approval_is_asked_for_again_and_records_end_with_the_run(network, start_server):
    server = start_server({"egress": EGRESS, "policy": {"approval_seconds": 1},
                           "bridge": {"approval_hold_seconds": 0}}, prefix=network.prefix)

    def ask(run):
        reply = python(run, TWO_POSTS)
        reply.error(409, "approval_required")
        return reply.json["error"]["approval_id"]

    def records():
        server.stop()
        path = server.state_dir / "worker/glovebox.db"
        with contextlib.closing(sqlite3.connect(path)) as database:
            (count,) = database.execute("SELECT COUNT(*) FROM bridge_records").fetchone()
        server.start()
        return count

    with server.api.start_run() as run:
        first = ask(run)
        wait_for(lambda: server.api.request("GET", "/v1/approvals?state=expired").ok()["approvals"],
                 "the approval to expire")
        run.post("resume").ok()
        assert ask(run) != first and records() == 1
    wait_for(lambda: records() == 0, "the sweep at start-up")
