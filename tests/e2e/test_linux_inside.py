"""The inside of a sandbox behaves as an ordinary Linux does."""

import re
import subprocess

import pytest

from harness.api import output
from harness.build import ROOT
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
    ("clear >/dev/null && tput bold >/dev/null && echo $USER $LOGNAME $SHELL",
     "sandbox sandbox /bin/bash"),
    ("python3 -c 'import curses; curses.setupterm(); print(curses.tigetnum(\"cols\"))'", "80"),
    ("ln -s a link && mkdir -m 0 closed && ls -l . /bin / 2>&1 >/dev/null", ""),
    ("echo a >f && cp -a f g && python3 -c 'import shutil; shutil.copy2(\"g\", \"h\")' && cat h",
     "a"),
    ("bash -euxc 'echo a' 2>&1", "+ echo a\na"),
])
def test_ordinary_programs(run, script, expected):
    assert output(run.sh(script)).strip() == expected


def test_a_child_of_fork_survives_its_handlers(run, tmp_path):
    subprocess.run(["gcc", "-xc", "-", "-o", tmp_path / "forks"], check=True, input=b"""
        #include <pthread.h>
        #include <sys/wait.h>
        #include <unistd.h>
        static void nothing(void) {}
        int main(void)
        {
            int status = 0;
            pthread_atfork(nothing, nothing, nothing);
            return fork() != 0 && (wait(&status) < 0 || status != 0);
        }""")
    run.put("forks", (tmp_path / "forks").read_bytes(), "?mode=755").ok()
    output(run.sh("for round in $(seq 20); do ./forks || exit; done"))


def test_the_environment_is_what_the_manual_lists(run):
    names = {line.split("=")[0] for line in output(run.command("env")).splitlines()}
    page = (ROOT / "docs/programs.md").read_text()
    section = page.partition("## Variables")[2].partition("\n## ")[0]
    assert names == set(re.findall(r"`(\w+)`", "".join(re.findall(r"^\|[^|]*", section, re.M))))


def test_interactive_programs_keep_their_history_out_of_the_workspace(run):
    result = run.sh("echo 'echo typed' | bash -i; echo '6 * 7' | script -qc python3 /dev/null")
    assert "42" in output(result) and result["files_changed"] == []
    assert output(run.sh("cat $HISTFILE $PYTHON_HISTORY")) == "echo typed\n6 * 7\n"


def test_what_the_manual_says_that_gvisor_lacks(run):
    """A later gVisor may fail this by lacking less. Then the manual's table needs the news."""
    assert output(run.py("""
import ctypes, errno, os, pty, subprocess
def failure(call, *arguments):
    try:
        call(*arguments)
    except OSError as error:
        return errno.errorcode[error.errno]
open("a", "w"), open("b", "w"), open("/tmp/c", "w")
libc = ctypes.CDLL(None, use_errno=True)
print(failure(os.open, ".", os.O_TMPFILE | os.O_RDWR))
for flag in 1, 2:
    print(libc.renameat2(-100, b"a", -100, b"b", flag), errno.errorcode[ctypes.get_errno()])
print(failure(os.setxattr, "a", "user.a", b"1"), failure(os.getxattr, "a", "user.a"))
print(subprocess.getoutput("stat -c %W a"), *set(open("/proc/stat").readline().split()[1:]))
print(failure(os.rename, "/tmp/c", "c"))
child, terminal = pty.fork()
if child == 0:
    os._exit(failure(open, "/dev/tty") is not None)
print(os.waitstatus_to_exitcode(os.wait()[1]))
""")).splitlines() == ["ENOTSUP", "-1 EINVAL", "-1 EINVAL", "ENOTSUP ENOTSUP", "0 0", "EXDEV", "1"]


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


def test_an_installed_program_is_found_last_and_only_by_a_shell(run):
    output(run.sh("mkdir -p /tmp/.local/bin; for name in mine uname; do "
                  "ln -s /bin/echo /tmp/.local/bin/$name; done"))
    for shell in (["sh", "-c"], ["bash", "-lc"]):
        assert output(run.command(*shell, "mine found; uname")) == "found\nLinux\n"
    assert run.command("mine")["exit_code"] == 127


def test_a_login_shell_keeps_what_its_profile_puts_first(run):
    run.put(".profile", b"PATH=/workspace/first:$PATH").ok()
    path = output(run.command("bash", "-lc", "echo $PATH"))
    assert path.startswith("/workspace/first:/usr/local/sbin:")


def test_pip_installs_outside_the_workspace(run):
    run.put("tiny-1-py3-none-any.whl", wheel()).ok()
    result = run.sh("pip install -q tiny-1*.whl && python -c 'import tiny; print(tiny.__file__)'")
    assert output(result).startswith("/tmp/") and result["files_changed"] == []


@pytest.mark.long
def test_a_venv_works(run):
    run.put("tiny-1-py3-none-any.whl", wheel()).ok()
    script = ("python3 -m venv v && v/bin/pip install -q tiny-1*.whl && "
              "v/bin/python -c 'import tiny; print(tiny.__file__)'")
    assert output(run.sh(script)).startswith("/workspace/v/")


def test_a_detached_tmux_server_comes_to_rest(run):
    result = run.sh("tmux new -d 'sleep 600' && server=$(tmux display -p '#{pid}') && "
                    "until ticks=$(cut -d' ' -f15,16 /proc/$server/stat) && sleep 0.5 && "
                    "[ \"$ticks\" = \"$(cut -d' ' -f15,16 /proc/$server/stat)\" ]; do :; done",
                    timeout_seconds=60)
    assert result["exit_code"] == 0, result
