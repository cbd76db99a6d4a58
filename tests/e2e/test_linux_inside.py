"""The inside of a sandbox behaves as an ordinary Linux does."""

import pytest

from harness.api import output
from harness.wheel import wheel


@pytest.mark.parametrize("script, expected", [
    ("python3 -c 'import multiprocessing as m; print(m.Pool(2).map(abs, [-1]))'", "[1]"),
    ("whoami", "sandbox"),
    ("getent hosts localhost >/dev/null && getent hosts $(hostname) | grep -c sandbox", "1"),
    ("git init -q && touch a && git add a && git commit -qm first && git log --format=%s", "first"),
    ("""python3 -c 'import sqlite3; run = sqlite3.connect("d").execute
run("pragma journal_mode=wal"); run("create table t as select 7")
print(*run("select * from t"))'""", "(7,)"),
    ("mkdir d && echo a >d/f && tar czf t.tgz d && rm -r d && tar xf t.tgz && cat d/f", "a"),
    ("python3 -c 'import pty; pty.spawn([\"tty\"])' | cut -c1-8", "/dev/pts"),
    ("bash -c 'cat <(echo a)'", "a"),
    ("python3 -c 'import ctypes; call = ctypes.CDLL(None).syscall\n"  # membarrier, as JITs use it
     "print(call(324, 16, 0), call(324, 8, 0))'", "0 0"),
    ("mkfifo p; echo a >p & cat p", "a"),
])
def test_ordinary_programs(run, script, expected):
    assert output(run.sh(script)).strip() == expected


def test_the_environment_is_built_from_nothing(run):
    names = {line.split("=")[0] for line in output(run.command("env")).splitlines()}
    assert names == {"HOME", "PATH", "PWD", "TMPDIR", "LANG", "XDG_CACHE_HOME", "PYTHONUSERBASE",
                     "npm_config_cache"}


def test_the_machine_is_the_size_of_the_limits(server):
    with server.api.start_run(limits={"memory_bytes": 512 << 20, "cpu_millicores": 1000}) as run:
        assert output(run.sh("head -1 /proc/meminfo; nproc")).split() == [
            "MemTotal:", "524288", "kB", "1"]
        output(run.sh("head -c 700M /dev/zero >/tmp/x && cp /bin/true /tmp && /tmp/true"))


@pytest.mark.parametrize("inodes", [100_000, 100_001], ids=["copied", "formatted"])
def test_a_new_volume_is_empty_and_the_size_of_the_limits(server, inodes):
    for _ in range(2):
        with server.api.start_run(limits={"inodes_max": inodes}) as run:
            found = output(run.sh("stat -fc '%a %d' .; stat -c '%u %a' . /tmp; ls -A; touch a"))
            assert found.split() == [str(1 << 20), str(inodes), "1000", "755", "1000", "1777"]


def test_no_two_volumes_order_their_names_alike(server):
    """The order follows a volume's secret. Sharing that would show two runs to be on one host."""
    def order():
        with server.api.start_run() as run:
            return output(run.sh("touch $(seq 20) && ls -f"))
    assert order() != order()


def test_a_workspace_file_does_not_shadow_a_program(run):
    version = output(run.command("python", "-V"))
    run.put("python", b"#!/bin/sh\necho impostor\n", "?mode=755").ok()
    assert version.startswith("Python 3") and output(run.command("python", "-V")) == version


def test_pip_installs_outside_the_workspace(run):
    run.put("tiny-1-py3-none-any.whl", wheel()).ok()
    result = run.sh("pip install -q tiny-1*.whl && python -c 'import tiny; print(tiny.__file__)'")
    assert output(result).startswith("/tmp/") and result["files_changed"] == []


def test_a_venv_works(run):
    run.put("tiny-1-py3-none-any.whl", wheel()).ok()
    script = ("python3 -m venv v && v/bin/pip install -q tiny-1*.whl && "
              "v/bin/python -c 'import tiny; print(tiny.__file__)'")
    assert output(run.sh(script)).startswith("/workspace/v/")
