"""The executor's half of snapshots: what comes back, what does not, and what a failure leaves."""

import contextlib
import os
import shutil
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.build import ROOT
from harness.captures import (IF_POSSIBLE, REQUIRED, WITHOUT_MEMORY, archive, file, provision,
                              restore, spec_of, with_header)
from harness.docker import private_engine
from harness.executor import LIMITS, STDOUT, Executor, Refused, read_or_empty
from harness.host import altered
from harness.mechanism import MICROVM
from harness.server import Server
from harness.small_disk import SmallDiskServer
from harness.waiting import wait_for

FIXTURE = ROOT / "tests/fixtures/snapshots/format-1.zst"
SETTINGS = {"sandbox": {"pool": 0, "reaper_interval_seconds": 3600}, "policy": {"root": "allow"}}

FILL = r"""set -e
mkdir -p a/b empty locked /tmp/t; echo text > a/b/file; echo tmp > /tmp/t/file; : > nothing
ln a/b/file second; ln -s a/b/file relative; ln -s /nowhere dangling
echo odd > "$(printf 'caf\351 \n-')"; echo secret > locked/file; chmod 0 locked/file
printf start > sparse; truncate -s 5G sparse; printf end >> sparse
chmod 4751 a/b/file; chmod 1777 empty; chmod 500 locked
touch -h -d '2001-02-03 04:05:06.123456789' a/b/file relative a/b a; touch -d 1969-07-20 nothing
"""
DESCRIBE = r"""find TREES -printf '%p %y %m %U:%G %T@ %l' -type f -printf '%s %n\n' -o -printf '\n'
"""
COUNTER = """
import sys
seen = open("seen", "a", buffering=1)
print("ready", flush=True)
for count, line in enumerate(sys.stdin, 1):
    seen.write(line)
    print(count, line.strip(), flush=True)
"""
# It runs in a sandbox's own pid namespace, and before `create` there is no kernel to kill.
KILLING_RUNSC = """#!/bin/sh
case " $* " in *" $(cat /usr/local/sbin/fatal-verb) "*)
    kill -KILL $(grep -las ^runsc-sandbox /proc/[0-9]*/cmdline | cut -d/ -f3) || exit
esac
exec {runsc} "$@"
"""


@pytest.fixture(scope="module")
def executor():
    with contextlib.closing(Server(SETTINGS)) as server:
        yield Executor(server.start())


@pytest.fixture
def sandbox(executor):
    with provision(executor) as made:
        yield made


def describe(sandbox, *trees):
    """On Docker, the user has another number in each sandbox."""
    listing = sandbox.sh(DESCRIBE.replace("TREES", " ".join(trees)))
    return set(listing.replace(sandbox.sh("printf ' %s:%s ' $(id -u) $(id -g)"), " own ")
               .splitlines())


def refusal(action, *arguments, **options):
    with pytest.raises(Refused) as caught:
        action(*arguments, **options)
    return str(caught.value)


def start_counter(sandbox):
    sandbox.spawn("counter", "python3", "-c", COUNTER)
    sandbox.write("counter", "before\n")
    sandbox.expect("counter", "1 before\n")


def check_filled(copy):
    assert copy.sh("cat second /tmp/t/file; head -c 5 sparse; tail -c 3 sparse") == (
        "text\ntmp\nstartend")
    assert copy.sh("stat -c '%a %h %.9Y' second; readlink dangling") == (
        "4751 2 981173106.123456789\n/nowhere\n")
    assert int(copy.sh("df --output=avail -B1 . | tail -1")) > LIMITS["workspace_bytes"] - (1 << 20)


def files_come_back(executor):
    with provision(executor) as sandbox:
        sandbox.sh(FILL)
        before, stream = describe(sandbox, "/workspace", "/tmp/t"), sandbox.snapshot()
    with restore(executor, stream) as copy:
        assert copy.run("true")["changed"] == []
        assert describe(copy, "/workspace", "/tmp/t") == before
        check_filled(copy)
        assert copy.run("echo more >> second; rm nothing")["changed"] == [
            "a/b/file", "nothing", "second"]


def test_files_come_back(executor):
    files_come_back(executor)


@pytest.mark.long
@pytest.mark.once
def test_files_come_back_in_a_microvm(start_server):
    executor = Executor(start_server({"sandbox": {**MICROVM, "reaper_interval_seconds": 3600}}))
    files_come_back(executor)
    with provision(executor) as sandbox:
        assert "microvm has no snapshots of memory" in refusal(sandbox.snapshot, REQUIRED)


@pytest.mark.long
def test_files_come_back_on_docker():
    with private_engine() as engine, contextlib.closing(Server(
            engine.settings(pool=0, reaper_interval_seconds=3600), **engine.options)) as server:
        files_come_back(Executor(server.start()))


def test_the_first_format_still_opens(executor):
    with restore(executor, FIXTURE.read_bytes()) as copy:
        check_filled(copy)


def test_a_later_format_is_refused_by_name(executor):
    assert "format 2" in refusal(restore, executor, archive(version=2))


def test_a_changed_root_comes_back(executor):
    trees = ("/etc", "/opt", "/usr/share/doc", "/usr/share/git-core", "/var", "/workspace")
    with provision(executor, root=True) as sandbox:
        sandbox.sh("""set -e; touch -d '2 seconds ago' /tmp/start
            rm /etc/issue; rm -r /usr/share/doc; mkdir /usr/share/doc; echo new > /usr/share/doc/x
            mv /usr/share/git-core/templates /opt/moved; rm /etc/shells; mkdir /etc/shells
            rm -r /var/cache; ln -s /tmp /var/cache; chmod 600 /etc/passwd; echo 1 >> /etc/hosts.x
            chown 1234:4321 /etc/hosts.x; ln /etc/hosts.x /opt/link; touch mine; chown 7:8 mine""")
        # gVisor shows its own reading of the clock for a root's files until it forgets them.
        sandbox.sh(f"find {' '.join(trees)} -newer /tmp/start -exec touch -h -d 2002-02-02 {{}} +")
        before, stream = describe(sandbox, *trees), sandbox.snapshot()
    assert len(stream) < 2 << 20
    with restore(executor, stream, root=True) as copy:
        assert describe(copy, *trees) == before
    assert "needs a run with root" in refusal(restore, executor, stream)


def test_an_unchanged_workspace_is_not_packed_again(executor, sandbox):
    sandbox.spawn("mapper", "python3", "-c", """
import mmap, sys
with open("mapped", "w+b") as file:
    file.truncate(4096)
    page = mmap.mmap(file.fileno(), 4096)
for line in sys.stdin:
    page[0] += 1
    print(page[0], flush=True)""")
    sandbox.write("mapper", "\n")
    sandbox.expect("mapper", "1\n")
    mark = sandbox.mark()["mark"]
    sandbox.sh("ls -l; cat mapped")
    assert sandbox.mark(since=mark)["unchanged"]
    sandbox.write("mapper", "\n")
    sandbox.expect("mapper", "2\n")
    for change in ("true", "chmod 600 mapped", "touch /tmp/a"):
        sandbox.sh(change)
        info = sandbox.mark(since=mark)
        assert not info["unchanged"], change
        mark = info["mark"]
    with restore(executor, sandbox.snapshot()) as copy:
        assert copy.mark(since=copy.info["mark"])["unchanged"]
        assert not copy.mark(since=mark)["unchanged"]


def test_memory_is_unchanged_until_something_runs(sandbox):
    assert not sandbox.mark(REQUIRED, sandbox.mark()["mark"])["unchanged"]
    mark = sandbox.mark(REQUIRED)["mark"]
    assert sandbox.mark(REQUIRED, mark)["unchanged"]
    sandbox.sh("echo a > /dev/shm/a")
    assert not sandbox.mark(REQUIRED, mark)["unchanged"]


@pytest.mark.parametrize("root", [False, True])
def test_processes_go_on_in_each_copy(executor, root):
    with provision(executor, root=root) as sandbox:
        start_counter(sandbox)
        sandbox.spawn("ended", "sh", "-c", "echo last words; exit 3")
        wait_for(lambda: sandbox.processes()["ended"]["ended"], "the end")
        with executor.start(sandbox.handle, "sh", "-c", "echo a; exec sleep 601") as command:
            command.until(STDOUT)
            with sandbox.capture(REQUIRED, for_copies=True) as capture, \
                    capture.copy(REQUIRED, root=root) as copy:
                assert copy.info["memory"]
                for each, word in ((copy, "copy"), (sandbox, "original")):
                    each.write("counter", word + "\n")
                    assert each.expect("counter", word) == f"ready\n1 before\n2 {word}\n"
                assert copy.processes()["ended"]["exit_code"] == 3
                assert copy.output("ended") == "last words\n"
                assert copy.sh("cat seen") == "before\ncopy\n"
                assert "sleep" not in copy.sh("cat /proc/[0-9]*/comm")
                stream = copy.snapshot(REQUIRED)
        assert sandbox.sh("cat seen") == "before\noriginal\n"
    with restore(executor, stream, REQUIRED, root=root) as again:
        again.write("counter", "again\n")
        again.expect("counter", "2 copy\n3 again\n")


def test_a_state_that_cannot_be_saved_harms_nothing(executor, sandbox):
    start_counter(sandbox)
    sandbox.sh("rm seen; touch kept")
    assert "deleted file" in refusal(sandbox.snapshot, REQUIRED)
    with sandbox.capture(IF_POSSIBLE) as capture, capture.copy(IF_POSSIBLE) as copy:
        assert not capture.info["memory"] and "deleted file" in capture.info["why_no_memory"]
        assert (copy.info["memory"], copy.sh("ls")) == (False, "kept\n")
    sandbox.write("counter", "after\n")
    sandbox.expect("counter", "2 after\n")


@pytest.mark.gvisor
def test_a_kernel_that_dies_is_not_blamed_on_the_memory(start_server, tmp_path):
    (tmp_path / "runsc").write_text(KILLING_RUNSC.format(runsc=shutil.which("runsc")))
    (fatal := tmp_path / "fatal-verb").write_text("none")
    for path in tmp_path, *tmp_path.iterdir():
        path.chmod(0o755)
    executor = Executor(start_server(
        SETTINGS, prefix=altered(f"mount --bind {tmp_path} /usr/local/sbin")))
    with provision(executor) as sandbox:
        stream = sandbox.snapshot(REQUIRED)
    for verb in "pause", "checkpoint":
        fatal.write_text(verb)
        with provision(executor) as sandbox:
            assert f"execution_unavailable: runsc {verb}" in refusal(sandbox.snapshot, REQUIRED)
    for verb in "create", "restore":
        fatal.write_text(verb)
        assert "execution_unavailable" in refusal(restore, executor, stream, REQUIRED)


@pytest.mark.gvisor
def test_memory_that_does_not_fit_names_the_limit(executor, sandbox):
    sandbox.spawn("large", "python3", "-uc", "a = b'a' * (120 << 20); print('full'); input()")
    sandbox.expect("large", "full")
    words = refusal(restore, executor, sandbox.snapshot(REQUIRED), REQUIRED, memory_bytes=96 << 20)
    assert "execution_rejected" in words and "memory_bytes" in words


def test_memory_needs_the_same_runsc_and_processor(executor, sandbox):
    start_counter(sandbox)
    stream = sandbox.snapshot(REQUIRED)
    for field, words in (("runtime", "another runsc"), ("processor", "processor"),
                         ("channel", "release")):
        other = with_header(stream, lambda header: header["memory"].update({field: 0}))
        assert words in refusal(restore, executor, other, REQUIRED)
    with restore(executor, other, IF_POSSIBLE) as copy:
        assert "release" in copy.info["why_no_memory"]
        assert (copy.processes(), copy.sh("cat seen")) == ({}, "before\n")


def test_limits_are_named_and_leave_the_sandbox_whole(executor, sandbox):
    start_counter(sandbox)
    sandbox.sh("head -c 20M /dev/urandom > large")
    assert "quota_exceeded" in refusal(sandbox.snapshot, max_bytes=1 << 20)
    assert "workspace_bytes" in refusal(restore, executor, sandbox.snapshot(),
                                        workspace_bytes=16 << 20)
    sandbox.write("counter", "after\n")
    sandbox.expect("counter", "2 after\n")


def test_files_are_taken_at_one_moment(executor, sandbox):
    sandbox.spawn("writer", "python3", "-c", """
import itertools, os
files = [os.open(name, os.O_CREAT | os.O_WRONLY) for name in ("first", "/tmp/second")]
open("between", "wb").write(os.urandom(8 << 20))
for count in itertools.count():
    for file in files:
        os.pwrite(file, b"%12d" % count, 0)
    if count == 0:
        print("writing", flush=True)""")
    sandbox.expect("writer", "writing")
    with restore(executor, sandbox.snapshot()) as copy:
        first, second = map(int, copy.sh("cat first /tmp/second").split())
        assert first - second in (0, 1)


def test_a_client_that_leaves_half_way_starts_nothing(executor):
    before = executor.sandboxes()
    stream = FIXTURE.read_bytes()
    assert "cut short" in refusal(restore, executor, stream[:-5])
    with executor.open("restore", spec=spec_of(executor), memory=0) as connection:
        connection.frame()
        connection.socket.shutdown(socket.SHUT_WR)
        assert "did not arrive whole" in refusal(connection.reply)
    assert executor.sandboxes() == before


def test_a_kept_sandbox_waits_frozen_for_its_worker(start_server):
    executor = Executor(start_server({"sandbox": {"pool": 0, "reaper_interval_seconds": 2,
                                                  "keep_grace_seconds": 3600}}))

    def freezer():
        footprint = executor.footprint(kept.handle)
        return footprint.cgroup_file("cgroup.freeze", "freezer.state").read_text().strip()

    def vouch():
        return executor.ask("vouch", current=[kept.handle["environment_id"]], stale=[])

    kept, plain = provision(executor, keep=True), provision(executor)
    with ThreadPoolExecutor(1) as pool:
        # A request that is under way when the sandbox is frozen would wait with it.
        starting = pool.submit(start_counter, kept)
        wait_for(lambda: vouch() and starting.done(), "the counter", 90)
        starting.result()
    wait_for(lambda: [row["run_id"] for row in executor.sandboxes()] == [kept.handle["run_id"]],
             "the reaper")
    wait_for(lambda: freezer() in ("1", "FROZEN"), "the freeze")
    assert "workspace_lost" in refusal(plain.snapshot)
    assert kept.mark(REQUIRED)["memory"]
    wait_for(lambda: freezer() in ("1", "FROZEN"), "the freeze")
    kept.write("counter", "after\n")
    kept.expect("counter", "2 after\n")


@pytest.mark.long
def test_the_grace_ends(start_server):
    server = start_server({"sandbox": {"pool": 0, "reaper_interval_seconds": 1,
                                       "keep_grace_seconds": 2}})
    executor = Executor(server)
    kept = provision(executor, keep=True)

    def gone():
        try:
            kept.mark(REQUIRED)
        except Refused as refused:
            return refused.code == "workspace_lost"
    wait_for(gone, "the end of the grace", 90)
    assert [event["cause"] for event in wait_for(lambda: server.events("sandbox.destroyed"),
                                                 "the log")] == ["not_vouched_for"]


@pytest.mark.long
def test_busy_streams_lose_no_byte(executor, sandbox):
    """Output, a terminal and a connection to a port are all in use as the snapshot is taken."""
    sandbox.spawn("numbers", "sh", "-c", "read go; i=0; while :; do echo $((i += 1)); done")
    sandbox.spawn("shell", "sh", terminal_size=80 << 16 | 24)
    sandbox.spawn("server", "python3", "-u", "-c", """
import socket
listener = socket.create_server(("127.0.0.1", 8000))
print("listening")
connection = listener.accept()[0]
print("accepted")
print("closed" if not connection.recv(1) else "data")""")
    sandbox.expect("server", "listening")
    sandbox.write("shell", "kept=4\n")
    sandbox.write("numbers", "\n")
    with sandbox.ask("connect", port=8000) as port:
        port.reply()
        sandbox.expect("server", "accepted")
        with sandbox.capture(REQUIRED, for_copies=True) as capture, capture.copy(REQUIRED) as copy:
            copy.expect("server", "closed")
            assert "closed" not in sandbox.output("server")
            for each in (copy, sandbox):
                each.write("shell", "echo ${kept}2\n")
                each.expect("shell", "42")
                seen = each.processes()["numbers"]["output_bytes"]
                wait_for(lambda: each.processes()["numbers"]["output_bytes"] > seen, "more output")
                numbers = list(map(int, each.output("numbers").split("\n")[1:-1]))
                assert numbers == list(range(numbers[0], numbers[-1] + 1))


@pytest.mark.long
def test_a_sandbox_near_its_memory_limit_survives_a_snapshot(executor):
    with provision(executor, memory_bytes=256 << 20) as sandbox:
        sandbox.spawn("counter", "python3", "-c",
                      "import os; state = os.urandom(180 << 20)" + COUNTER)
        sandbox.expect("counter", "ready")
        with sandbox.capture(REQUIRED, for_copies=True) as capture:
            with capture.copy(REQUIRED, memory_bytes=256 << 20) as copy:
                for each in (sandbox, copy):
                    each.write("counter", "after\n")
                    each.expect("counter", "1 after")
            with capture.copy(IF_POSSIBLE, memory_bytes=96 << 20) as small:
                assert not small.info["memory"] and small.sh("ls") == "seen\n"


@pytest.mark.long
def test_a_packer_that_dies_leaves_the_sandbox_whole(executor, sandbox):
    start_counter(sandbox)
    sandbox.sh("head -c 300M /dev/urandom > large")

    def kill_one():
        with ThreadPoolExecutor() as pool:
            taking = pool.submit(sandbox.mark, REQUIRED)
            while not taking.done():
                for pid in executor.server.pids("glovebox-packer"):
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)
            return taking.exception()
    assert "the packer ended" in str(wait_for(kill_one, "a kill in time", 300))
    sandbox.write("counter", "after\n")
    sandbox.expect("counter", "2 after\n")


@pytest.mark.long
def test_a_full_disk_leaves_the_sandbox_whole():
    settings = {"sandbox": {"pool": 0, "reaper_interval_seconds": 3600, "disk_overcommit": 1000,
                            "min_free_disk_bytes": "64MiB"}}
    with contextlib.closing(SmallDiskServer(512 << 20, settings)) as server:
        executor = Executor(server.start())
        with provision(executor) as sandbox:
            start_counter(sandbox)
            sandbox.sh("head -c 60M /dev/urandom > large")
            sandbox.sh("sync large")
            zeros = archive(*(file(str(number), bytes(256 << 10)) for number in range(200)))
            with server.filled(leaving=100 << 20):
                for memory in (WITHOUT_MEMORY, IF_POSSIBLE, REQUIRED):
                    assert "no room" in refusal(sandbox.snapshot, memory)
                assert "no room" in refusal(restore, executor, zeros)
            sandbox.write("counter", "after\n")
            sandbox.expect("counter", "2 after\n")
            with restore(executor, sandbox.snapshot()) as copy:
                assert copy.sh("sha256sum large") == sandbox.sh("sha256sum large")


@pytest.mark.long
def test_a_sandbox_ends_during_a_checkpoint_where_nobody_reaps_orphans(start_server):
    """As in a container whose process 1 only sleeps. Here the orphans fall to `glovebox serve`."""
    adopt = ("import ctypes, os, sys; PR_SET_CHILD_SUBREAPER = 36\n"
             "ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)\n"
             "os.execv(sys.argv[1], sys.argv[1:])")
    server = start_server(SETTINGS, prefix=[sys.executable, "-c", adopt])
    executor = Executor(server)

    def checkpoints():
        return [pid for pid in server.pids("runsc")
                if "checkpoint" in read_or_empty(f"/proc/{pid}/cmdline")]
    with ThreadPoolExecutor() as threads, provision(executor) as sandbox:
        sandbox.spawn("large", "python3", "-uc", "x = b'x' * (200 << 20); print('full'); input()")
        sandbox.expect("large", "full")
        taken = threads.submit(sandbox.snapshot, REQUIRED)
        os.kill(wait_for(checkpoints, "the checkpoint")[0], signal.SIGSTOP)
    assert isinstance(taken.exception(), Refused) and executor.sandboxes() == []
