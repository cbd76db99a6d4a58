"""Gate no_runtime_in_worker: the worker includes, links and starts no runtime, nor any program."""

import re
import subprocess
from pathlib import Path

from harness.build import BUILD, ROOT
from harness.executor import read_or_empty
from harness.filters import assert_refuses
from harness.server import descendants

SOURCE = ROOT / "src"
PRIVILEGED = {"anchor", "execd", "guest", "keeper", "packer", "process", "runtimes"}
SPAWNING = re.compile(r"\b(exec[lv]p?e?|execveat|fexecve|posix_spawnp?|system|popen|v?fork|clone"
                      r"|gb_child_start)\b")


def includes(file):
    names = re.findall(r'^#include "(\w+/.+)"', file.read_text(), re.M)
    return [SOURCE / name for name in names if (SOURCE / name).exists()]


def modules_reached_from(module):
    """Whole modules count, since a header's source may be any file beside it."""
    reached, waiting = set(), [module]
    while waiting:
        if (current := waiting.pop()) not in reached:
            reached.add(current)
            waiting += [header.relative_to(SOURCE).parts[0]
                        for file in (SOURCE / current).rglob("*.[ch]") for header in includes(file)]
    return reached


def spawning_symbols(program):
    table = subprocess.check_output(["nm", BUILD / "bin" / program], text=True)
    return {name for line in table.splitlines()
            if SPAWNING.fullmatch(name := line.split()[-1].split("@")[0])}


def libraries(program):
    return subprocess.check_output(["ldd", BUILD / "bin" / program], text=True)


def test_no_runtime_in_worker_includes():
    assert "process" in modules_reached_from("execd")
    assert not modules_reached_from("worker") & PRIVILEGED


def test_the_command_line_holds_none_of_the_executor():
    assert "execd" not in modules_reached_from("cli")


def test_no_runtime_in_worker_links():
    assert "gb_child_start" in spawning_symbols("glovebox-execd")
    assert not spawning_symbols("glovebox-worker")
    for runtime in (b"runsc", b"qemu-system", b"docker.sock"):
        assert (BUILD / "bin/glovebox-execd").read_bytes().count(runtime)
        assert not (BUILD / "bin/glovebox-worker").read_bytes().count(runtime), runtime


def test_no_runtime_in_worker_spawns(server, run):
    assert run.command("true")["exit_code"] == 0
    worker = server.pid("glovebox-worker")
    assert descendants(server.pid("glovebox-execd"))
    assert not descendants(worker)
    status = dict(line.split(":\t", 1) for line in
                  Path(f"/proc/{worker}/status").read_text().splitlines() if ":\t" in line)
    assert "0" not in status["Uid"].split() + status["Gid"].split()
    assert (status["Seccomp"], status["NoNewPrivs"], int(status["CapPrm"], 16)) == ("2", "1", 0)


def test_the_worker_cannot_start_a_program(server):
    worker = server.pid("glovebox-worker")
    assert_refuses(worker, "execve", "execveat", "unshare")
    # A filter binds only the threads that start after it.
    threads = [read_or_empty(path / "status") for path in Path(f"/proc/{worker}/task").iterdir()]
    assert {re.search(r"Seccomp:\s*(\d)", status)[1] for status in threads if status} == {"2"}


def test_root_links_no_database_or_http():
    names = {"libsqlite3", "libpq", "libcurl", "libmicrohttpd"}
    assert set(re.findall("|".join(names), libraries("glovebox-worker"))) == names
    for program in ("glovebox-execd", "glovebox-keeper", "glovebox-proxy"):
        assert not re.findall("|".join(names), libraries(program)), program
