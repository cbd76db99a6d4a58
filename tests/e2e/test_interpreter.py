"""sandbox.run_code on the base image, where Python has no IPython."""

import base64
import json

import pytest

from harness.api import Run, output
from harness.cells import cell, printed, stream_cell, value
from harness.waiting import wait_for

MIB = 2 ** 20
BOTH = pytest.mark.parametrize("language", ["python", "bash"])
SET = {"python": "x = 41", "bash": "x=41"}
SHOW = {"python": "print(globals().get('x', 'gone'))", "bash": "echo ${x-gone}"}


def remembers(run, language="python", **arguments):
    result = cell(run, SHOW[language], language=language, **arguments)
    assert result["context_fresh"] == (result["stdout"] == "gone\n"), result
    return result["stdout"] == "41\n"


def test_variables_imports_and_the_directory_last_in_named_contexts(run):
    first = cell(run, "import os\nx = 41\nos.mkdir('a')\nos.chdir('a')\nos.environ['A'] = 'b'")
    assert (first["exit_code"], first["results"], first["error"]) == (0, [], None)
    assert first["context_fresh"] and first["trust"] == "EXTERNAL_UNTRUSTED"
    assert value(run, "x + 1, os.getcwd(), os.environ['A']") == "(42, '/workspace/a', 'b')"
    assert value(run, "_[0], __name__") == "(42, '__main__')"
    assert cell(run, "x;")["results"] == cell(run, "None")["results"] == []
    assert not remembers(run, context="other") and not remembers(run, "bash")
    assert remembers(run, context="default")
    pid = value(run, "os.getpid()")
    assert not remembers(run, restart=True)
    wait_for(lambda: run.sh(f"kill -0 {pid}")["exit_code"], "the old interpreter to go")
    (call, *_) = [call for call in run.audit() if call["tool"] == "sandbox.run_code"]
    assert call["arguments"].keys() == {"language", "restart", "code", "source_sha256"}
    assert call["exit_code"] == 0


def test_bash_is_a_shell_that_keeps_its_state(run):
    printed(run, "cd /tmp; export A=é; declare -A m=([k]=v); f() { echo f$1; }; alias l='echo l'",
            language="bash")
    assert printed(run, "pwd; sh -c 'echo $A'; f ${m[k]}; l", language="bash") == "/tmp\né\nfv\nl\n"
    for code, status, said in (("(exit 3)", 3, ""), ("echo 'open", 2, ""), ("break", 0, ""),
                               ("set -euo pipefail; echo a; false; echo b", 1, "a\n"),
                               ("false; echo on; cat; ls /proc/self/fd", 0, "on\n0\n1\n2\n3\n")):
        result = cell(run, code, language="bash")
        assert (result["exit_code"], result["stdout"]) == (status, said)
        assert not result["context_fresh"] and not result["error"]
    run.tool("sandbox.run_script", language="bash", source="echo " + "x" * 9000).ok()
    assert printed(run, "echo $A", language="bash") == "é\n"


def test_output_of_children_and_of_c_is_in_order_and_streams(run):
    assert printed(run, "import ctypes, os\nprint(1, end='')\nos.system('echo 2')\n"
                        "ctypes.CDLL(None).printf(b'3')\nprint(4)") == "12\n34\n"
    stream = stream_cell(run, "import time\nos.write(2, b'up')\n"
                              "while not os.path.exists('go'): time.sleep(.01)\n7")
    assert next(stream) == ("stderr", b"up")
    run.put("go", b"").ok()
    assert stream.result()["results"] == [{"text": "7", "is_main": True}]
    assert len(printed(run, "print('x' * 900_000)")) == 900_001


def test_a_thread_that_prints_between_calls_is_not_blocked(run):
    printed(run, "import os, threading, time\ndef work():\n"
                 "    while not os.path.exists('go'): time.sleep(.01)\n"
                 "    print('x' * 2_000_000)\n    open('done', 'w').close()\n"
                 "threading.Thread(target=work).start()")
    run.put("go", b"").ok()
    wait_for(lambda: run.get("done").status == 200, "the thread")


def test_an_exception_is_a_result_with_a_short_traceback(run):
    printed(run, "import json\ndef f():\n    return json.loads('{')\nx = 41")
    result = cell(run, "print('before')\nf()")
    error = result["error"]
    assert (result["exit_code"], result["stdout"], result["stderr"]) == (1, "before\n", "")
    assert error["name"] == "JSONDecodeError" and error["value"].startswith("Expecting property")
    assert '"<cell 2>", line 2' in error["traceback"] and "json.loads('{')" in error["traceback"]
    assert error["traceback"].count('  File "') == 4 and ".glovebox" not in error["traceback"]
    for code, name in (("1 +", "SyntaxError"), ("input('name? ')", "EOFError"),
                       ("def g(): g()\ng()", "RecursionError"),
                       ("raise ValueError('\\udc80' + 'x' * 10 ** 7)", "ValueError")):
        error = cell(run, code)["error"]
        assert error["name"] == name and len(json.dumps(error)) < 20_000
    assert "IPython" in cell(run, "!ls")["error"]["value"] and remembers(run)


def test_await_forks_and_the_workspaces_own_modules(run):
    run.put("json.py", b"raise SystemExit('shadowed')").ok()
    assert value(run, "import asyncio\nawait asyncio.sleep(0, 5)") == "5"
    assert value(run, "import os\nif pid := os.fork(): os.waitpid(pid, 0)\nbool(pid)") == "True"
    assert value(run, "import multiprocessing\ndef f(n): return n * n\n"
                      "with multiprocessing.Pool(2) as p: r = p.map(f, [2, 3])\nr") == "[4, 9]"
    run.put("mine.py", b"y = 3").ok()
    assert value(run, "import mine\nmine.y") == "3"


def test_rich_results_and_their_limits(run):
    printed(run, "class Rich:\n    def __init__(self, size): self.size = size\n"
                 "    def __repr__(self): return 'r' * self.size\n"
                 "    def _repr_html_(self): return '<b>é</b>'\n"
                 "    def _repr_json_(self): return {'a': [1]}\n"
                 "    def _repr_latex_(self): raise ValueError\n"
                 "    def _repr_png_(self): return b'p' * self.size")
    assert cell(run, "display(1)\nRich(3)")["results"] == [
        {"text": "1", "is_main": False},
        {"text": "rrr", "html": "<b>é</b>", "json": {"a": [1]}, "is_main": True,
         "png": base64.b64encode(b"ppp").decode()}]
    (large,) = cell(run, f"Rich({2 * MIB})")["results"]
    assert "png" not in large and len(large["text"]) < 70_000
    assert large["artifacts"]["text"]["artifact_id"] in large["text"]
    ref = large["artifacts"]["png"]
    stored = run.api.request("GET", f"/v1/artifacts/{ref['artifact_id']}/content")
    assert (stored.body, ref["media_type"]) == (b"p" * 2 * MIB, "image/png")
    for code, count in (("display(*range(500))", 100), (f"display(1, 'x' * {17 * MIB}, 2)", 2)):
        result = cell(run, code)
        assert len(result["results"]) == count and result["results_truncated"]
        assert result["exit_code"] == 0 and not result["context_fresh"]


def test_code_that_floods_the_report_is_stopped(run):
    result = cell(run, "import os\nwhile True: os.write(display.__globals__['control'].fd, "
                       "b'{' * 60000)")
    assert result["killed_by"] == "OUTPUT_LIMIT" and result["results"] == []


@pytest.mark.parametrize("language, code", [
    ("python", "while True: pass"),
    ("python", "import subprocess; subprocess.run(['sleep', '99'])"),
    ("python", "import os\nos.system('sleep 99')\nwhile True: pass"),
    ("bash", "f() { while :; do :; done; }; f; x=0"), ("bash", "sleep 99; x=0")])
def test_a_timeout_interrupts_and_keeps_the_state(run, language, code):
    printed(run, SET[language], language=language)
    result = cell(run, code, language=language, timeout_seconds=1)
    assert (result["killed_by"], result["exit_code"]) == ("TIMEOUT", None) and result["timed_out"]
    assert not result["context_fresh"] and remembers(run, language)


@pytest.mark.once
def test_code_that_ignores_the_interrupt_is_killed_with_all_that_it_started(run):
    printed(run, "import signal, subprocess\nx = 41\nsignal.signal(2, signal.SIG_IGN)\n"
                 "subprocess.Popen(['setsid', 'sleep', '777'])")
    printed(run, SET["bash"], language="bash")
    result = cell(run, "while True: pass", timeout_seconds=1)
    assert result["killed_by"] == "TIMEOUT" and result["context_fresh"]
    assert result["error"]["name"] == "ContextEnded"
    assert run.command("pgrep", "-x", "sleep")["exit_code"] == 1
    assert not remembers(run) and remembers(run, "bash")


def test_hanging_up_or_an_interrupt_keeps_the_state(run):
    printed(run, "import os, time\nx = 41")
    for hang_up in True, False:
        stream = stream_cell(run, "os.write(1, b'up'); time.sleep(600)")
        assert next(stream) == ("stdout", b"up")
        if hang_up:
            stream.close()
        else:
            run.post("interrupt").ok()
            result = stream.result()
            assert (result["killed_by"], result["error"]["name"]) == ("CANCELLED",
                                                                      "KeyboardInterrupt")
        assert remembers(run)


@pytest.mark.parametrize("language, code, status", [
    ("python", "display(1); exit(3)", 3), ("python", "import ctypes; ctypes.string_at(0)", 139),
    ("bash", "exit", 0)])
def test_an_exit_or_a_crash_says_that_the_context_is_gone(run, language, code, status):
    printed(run, SET[language], language=language)
    result = cell(run, code, language=language)
    assert (result["exit_code"], result["error"]["name"]) == (status, "ContextEnded")
    assert result["context_fresh"] and len(result["results"]) == ("display" in code)
    assert not remembers(run, language)


def test_a_context_that_died_between_calls_starts_again(run):
    pid = value(run, "import os\nx = 41\nos.getpid()")
    run.sh(f"kill -9 {pid}; while kill -0 {pid}; do sleep .01; done")
    assert not remembers(run)


@pytest.mark.parametrize("limits, code, reason, kept", [
    ({}, "while True: print('x' * 9999)", "OUTPUT_LIMIT", True),
    ({"workspace_bytes": 16 * MIB}, "open('f', 'wb').write(bytes(30 << 20))", "DISK", True),
    ({"memory_bytes": 192 * MIB}, "a = [b'x' * (1 << 20) for _ in range(999)]", "MEMORY", False),
    ({"pids_max": 16}, "import subprocess, time\n"
     "a = [subprocess.Popen(['sleep', '99']) for _ in range(30)]\ntime.sleep(99)", "PIDS", False)])
def test_the_limits_hold(server, limits, code, reason, kept):
    with server.api.start_run(limits=limits) as run:
        printed(run, SET["python"])
        result = cell(run, code)
        assert (result["killed_by"], result["context_fresh"]) == (reason, not kept)
        assert remembers(run) == kept


def test_output_can_be_truncated_instead(run):
    result = cell(run, "print('x' * 9_000_000)\n1", on_output_limit="truncate")
    assert result["exit_code"] == 0 and result["stdout_truncated"] and result["results"]


def test_each_call_reports_its_own_changes_and_has_its_own_variables(run):
    def changes(code):
        return [(row["path"], row["change"]) for row in cell(run, code)["files_changed"]]
    assert changes("import os\nf = open('a', 'w', 1)\nf.write('1\\n')") == [("a", "CREATED")]
    assert changes("1") == [] and changes("f.write('2\\n')") == [("a", "MODIFIED")]
    assert value(run, "os.environ['A']", env={"A": "b\né"}) == repr("b\né")
    assert value(run, "'A' in os.environ") == "False"


@BOTH
def test_the_bridge_works_in_each_call_with_that_calls_token(run, language):
    write = {"python": "import glovebox_bridge as b, os\n"
                       "b.call('workspace.write_text', path='N', content='x')\n"
                       "print(os.environ['GLOVEBOX_BRIDGE_TOKEN'])",
             "bash": "glovebox-call workspace.write_text path=N content=x >/dev/null; "
                     "echo $GLOVEBOX_BRIDGE_TOKEN"}[language]
    first, second = (cell(run, write.replace("=N", f"={name}").replace("'N'", f"'{name}'"),
                          language=language) for name in "ab")
    assert [row["path"] for each in (first, second) for row in each["files_changed"]] == ["a", "b"]
    stale = cell(run, f"GLOVEBOX_BRIDGE_TOKEN={first['stdout'].strip()} glovebox-call "
                      "workspace.list_files", language="bash")
    assert stale["exit_code"] == 1 and "unauthenticated" in stale["stderr"]


@pytest.mark.once
def test_a_sandbox_has_at_most_16_contexts(run):
    for number in range(16):
        printed(run, "x=41", language="bash", context=f"c{number}")
    refused = run.tool("sandbox.run_code", code="1")
    assert refused.json["error"]["code"] == "quota_exceeded" and b"16 contexts" in refused.body
    assert remembers(run, "bash", context="c0")
    assert not remembers(run, "bash", context="c0", restart=True)
    cell(run, "exit", language="bash", context="c1")
    assert value(run, "1") == "1"


def test_bad_arguments_and_a_missing_interpreter(run):
    for arguments in ({"code": "1", "context": "a b"}, {"code": "1", "context": "a" * 65},
                      {"code": "1", "language": "r"}, {"code": "#" * (MIB + 1)},
                      {"code": "\0"}, {}):
        assert run.tool("sandbox.run_code", **arguments).json["error"]["code"] == "tool_validation"
    assert value(run, "#" * (MIB - 2) + "\n1") == "1" and cell(run, "")["exit_code"] == 0
    result = cell(run, "1", language="javascript")
    assert result["exit_code"] == 127 and "image lacks" in result["error"]["value"]


def test_the_fake_refuses_by_name(start_server):
    with start_server({"sandbox": {"mechanism": "fake"}}).api.start_run() as run:
        assert b"fake" in run.tool("sandbox.run_code", code="1").body


@pytest.mark.once
def test_a_memory_snapshot_keeps_each_context(run):
    for language in SET:
        printed(run, SET[language], language=language)
    (made,) = run.post("fork", {"memory": True}).ok()["runs"]
    printed(run, "x = 0")
    with Run(run.api, made) as copy:
        assert remembers(copy) and remembers(copy, "bash")
        printed(copy, "import glovebox_bridge\nglovebox_bridge.call('workspace.list_files')")
        assert cell(copy, "while True: pass", timeout_seconds=1)["timed_out"] and remembers(copy)
        assert not remembers(copy, restart=True) and remembers(copy, "bash")
    assert value(run, "x") == "0"


@pytest.mark.long
@pytest.mark.parametrize("keep, kept", [("memory", True), ("files", False)])
def test_a_resumed_run_has_its_contexts_if_it_keeps_its_memory(server, keep, kept):
    with server.api.start_run(keep=keep) as run:
        printed(run, SET["python"])
        run.post("suspend").ok()
        run.post("resume").ok()
        assert remembers(run) == kept


@pytest.mark.once
def test_in_a_run_with_root_a_context_is_roots(start_server):
    with start_server({"policy": {"root": "allow"}}).api.start_run(root=True) as run:
        assert value(run, "import os\nos.mkdir('/made')\nos.getuid()") == "0"
        printed(run, "glovebox-call workspace.list_files", language="bash")
        for language, source in ("bash", "id -u"), ("python", "import os; print(os.getuid())"):
            script = run.tool("sandbox.run_script", language=language, source=source, user="nobody")
            assert output(script.ok()) == "65534\n"
