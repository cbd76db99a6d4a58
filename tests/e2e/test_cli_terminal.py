"""`run -it` and `exec -it` on a real terminal."""

import os
import pty
import re
import shlex
import signal
import subprocess
import termios

import pytest

from harness.build import GLOVEBOX
from harness.cli import Cli
from harness.waiting import wait_for


class Tmux:
    def __init__(self, cli):
        self.cli = cli

    def __call__(self, *arguments):
        return subprocess.run(["tmux", "-S", "tmux.sock", "-f", "/dev/null", *arguments],
                              cwd=self.cli.directory, env=self.cli.environment, check=True,
                              capture_output=True, text=True, timeout=60).stdout

    def expect(self, pattern):
        try:
            wait_for(lambda: re.search(pattern, self("capture-pane", "-p"), re.M), pattern)
        except AssertionError:
            pytest.fail(f"no {pattern} in:\n{self('capture-pane', '-p')}")

    def type(self, *keys, until):
        self("send-keys", *keys)
        self.expect(until)


def test_a_shell_with_an_editor_job_control_and_a_resize(tmp_path):
    """The base image has no editor, so the host's goes in. The server is a private one."""
    tmux = Tmux(Cli(tmp_path))
    command = shlex.join([str(GLOVEBOX), "run", "--config", "/dev/null", "--in", "/usr/bin/nano",
                          "--out", "out", "-it", "--", "bash"])
    tmux("new-session", "-d", "-x", "100", "-y", "30",
         f'a=$(stty -g); {command}; s=$?; [ "$a" = "$(stty -g)" ] && echo restored $s; read _')
    try:
        tmux.expect(r"^sandbox@")
        tmux.type("stty size", "Enter", until="^30 100$")
        tmux.type("./nano note", "Enter", until="GNU nano")
        tmux.type("hello", until="^hello")
        tmux("resize-window", "-x", "70", "-y", "20")
        tmux.expect(r"\A.*GNU nano(.*\n){19}\^X Exit")
        tmux.type("C-s", until="Wrote 1 line")
        tmux.type("C-x", until=r"^30 100$")
        tmux.type("clear; stty size", "Enter", until="^20 70$")
        tmux.type("echo go; sed s/^/got-/", "Enter", until="^go$")
        tmux.type("one", "Enter", until="^got-one")
        tmux.type("C-z", until="Stopped")
        tmux.type("fg", "Enter", until=r"^sed s")
        tmux.type("two", "Enter", until="^got-two")
        tmux.type("C-c", until=r"\$\s*\Z")
        tmux.type("echo status $?", "Enter", until="^status 130")
        tmux.type("exit 3", "Enter", until="^restored 3")
    finally:
        tmux("kill-server")
    assert (tmp_path / "out/note").read_text() == "hello\n"


@pytest.mark.parametrize("number, status", [(signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_the_terminal_is_restored_however_the_client_ends(server, run, tmp_path, number, status):
    master, slave = pty.openpty()
    usual = termios.tcgetattr(slave)
    cli = Cli(tmp_path, GLOVEBOX_URL=server.url)
    with cli.start("exec", "-it", run.id, "bash", stdin=slave, stdout=slave) as process:
        for sent, is_raw in [(0, True), (signal.SIGTSTP, False), (signal.SIGCONT, True),
                             (number, False)]:
            os.kill(process.pid, sent)
            wait_for(lambda: (termios.tcgetattr(slave) != usual) == is_raw, f"signal {sent}")
            if sent == signal.SIGTSTP:
                os.waitid(os.P_PID, process.pid, os.WSTOPPED)
        assert cli.wait(process).returncode == status
    os.close(master)
    os.close(slave)
