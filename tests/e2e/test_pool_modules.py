"""A ready interpreter serves a run's first cell, but only where a new one would do the same."""

import contextlib

import pytest

from harness.api import Run, output
from harness.build import ROOT
from harness.cells import cell, printed, value
from harness.executor import Executor
from harness.server import Server
from harness.waiting import wait_for

IS_READY = "import sys; 'decimal' in sys.modules"
VIEW = """import os, resource, signal, sys, glovebox_bridge
print(sorted((name, value) for name, value in os.environ.items() if "BRIDGE" not in name))
print(os.getresuid(), os.getresgid(), os.getgroups(), os.getcwd(), os.umask(0o22))
print(sys.path, sys.argv, sys.flags, __name__, dir(), sorted(os.listdir("/proc/self/fd")))
print(resource.getrlimit(resource.RLIMIT_NPROC), signal.pthread_sigmask(signal.SIG_BLOCK, []))
print([line for line in open("/proc/self/status") if line.startswith(("Cap", "Seccomp"))])
print(glovebox_bridge.call("workspace.read_text", path="given")["content"], file=sys.stderr)
open("made", "w").write("x")"""
LATE_DIRECTORY = r"""import os, pathlib, socket, subprocess
ours, theirs = socket.socketpair()
spare = subprocess.Popen(["python3", "-u", "-c", open("spare.py").read(), "decimal"], stdin=theirs,
                         env={**os.environ, "PYTHONPATH": "/workspace/src"})
assert ours.recv(1) == b"\0"
os.mkdir("src")
pathlib.Path("src/late.py").write_text("print('found')")
strings = b"\0python3\0-u\0-c\0import late\0"
ours.sendall(b"%08x" % len(strings) + strings)
spare.wait()"""


@pytest.fixture(scope="module")
def server():
    settings = {"sandbox": {"pool": 1, "pool_modules": {"base": ["decimal", "random", "absent"]},
                            "start_budget_seconds": 60}}
    with contextlib.closing(Server(settings)) as started:
        yield started.start()


def from_pool(server, pooled=1, **settings):
    wait_for(lambda: Executor(server).ask("status")["pooled"] >= pooled, "the pool")
    return server.api.start_run(**settings)


def view(run, **arguments):
    run.put("given", b"text").ok()
    result = cell(run, VIEW, **arguments)
    return {key: result[key] for key in ("stdout", "stderr", "error", "files_changed", "trust",
                                         "context_fresh")}


def test_it_is_as_a_new_interpreter_but_for_its_modules(server):
    with from_pool(server) as run:
        ready = view(run)
        assert value(run, IS_READY) == "True"
        first = value(run, "import random; random.random(), hash('a')")
        assert ready["stderr"] == "text\n" and ready["context_fresh"]
        assert "made" in [change["path"] for change in ready["files_changed"]]
        pid = value(run, "os.getpid()")
        assert value(run, IS_READY, restart=True) == "False"
        wait_for(lambda: run.sh(f"kill -0 {pid}")["exit_code"], "the old interpreter to go")
    with from_pool(server) as run:
        second = value(run, "import sys; sys.modules['random'].random(), hash('a')")
        assert not set(first[1:-1].split(", ")) & set(second[1:-1].split(", "))
    with from_pool(server) as run:
        processes = output(run.sh("cat /proc/[0-9]*/comm"))
        assert "python" not in processes and "glovebox-guest" in processes
        assert view(run) == ready
        assert value(run, IS_READY) == "False"
    assert any("cannot import absent" in each["text"] for each in server.events("keeper.output"))


def test_variables_of_the_runs_own_get_a_new_interpreter(server):
    with from_pool(server, env={"PYTHONHASHSEED": "0"}) as run:
        assert value(run, "import sys; sys.flags.hash_randomization") == "0"


def test_a_file_in_the_workspace_still_stands_in_for_a_module(server):
    with from_pool(server) as run:
        run.put("decimal.py", b"mine = 1").ok()
        assert value(run, "import decimal; decimal.mine") == "1"


@pytest.mark.long
def test_a_directory_on_the_images_search_path_may_be_written_later(server):
    """No installed image has such a PYTHONPATH, so this stands in for the guest."""
    with server.api.start_run() as run:
        run.put("spare.py", (ROOT / "src/guest/spare.py").read_bytes()).ok()
        assert output(run.command("python3", "-c", LATE_DIRECTORY)) == "found\n"


@pytest.mark.long
def test_the_file_service_ends_it(server):
    with from_pool(server) as run:
        run.api.request("PUT", f"{run.path}/fs?path=/tmp/a", b"").ok()
        assert value(run, IS_READY) == "False"


@pytest.mark.long
def test_no_copy_shares_its_random_state(server):
    with from_pool(server) as run:
        run.put("a", b"").ok()
        copies = [Run(server.api, copy)
                  for copy in run.post("fork", {"count": 2, "memory": True}).ok()["runs"]]
        assert len({value(each, "import random; random.random()") for each in [run, *copies]}) == 3
        for copy in copies:
            copy.post("finish")


@pytest.mark.long
def test_once_taken_it_is_saved_and_killed_as_any_context(server):
    with from_pool(server) as run:
        assert value(run, f"x = 41; {IS_READY}") == "True"
        (copy,) = run.post("fork", {"memory": True}).ok()["runs"]
        with Run(server.api, copy) as other:
            assert value(other, "x") == "41"
        result = cell(run, "import signal, subprocess\nsignal.signal(2, signal.SIG_IGN)\n"
                           "subprocess.run(['setsid', 'sleep', '600'])", timeout_seconds=1)
        assert (result["killed_by"], result["error"]["name"]) == ("TIMEOUT", "ContextEnded")
        assert "sleep" not in output(run.sh("cat /proc/[0-9]*/comm"))


@pytest.mark.long
def test_with_root(start_server):
    server = start_server({"sandbox": {"pool": 1, "pool_modules": {"base": "decimal"},
                                       "start_budget_seconds": 60},
                           "policy": {"root": "allow"}})
    with from_pool(server, root=True) as run:
        new = view(run)
        assert value(run, IS_READY) == "False"
    with from_pool(server, 2, root=True) as run:
        assert view(run) == new and value(run, IS_READY) == "True"


@pytest.mark.long
def test_libraries_are_adapted_as_ever(start_server):
    modules = {"data": ["pandas", "matplotlib.pyplot", "IPython"]}
    server = start_server({"sandbox": {"pool": 1, "image": "data", "pool_modules": modules,
                                       "start_budget_seconds": 60}})
    with from_pool(server) as run:
        assert printed(run, "import sys; print(sys.modules['pandas'].options.display.width)\n"
                            "!echo a") == "200\na\n"
        result = cell(run, "import matplotlib.pyplot as plt; plt.plot([1]); plt.show(); 1")
        assert "png" in result["results"][0] and result["files_changed"] == []


@pytest.mark.parametrize("modules, words", [
    (["pandas"], "takes images' names"), ({"Data": ["a"]}, "cannot name an image"),
    ({"data": ["a b"]}, "names of Python modules"), ({"data": ["a."]}, "names of Python modules"),
    ({"data": ["module"] * 80}, "name fewer modules")])
def test_bad_modules_are_refused(modules, words):
    with contextlib.closing(Server({"sandbox": {"pool_modules": modules}})) as server:
        assert words in server.cli("config", "check", server.config).stderr.decode()
