"""Gate root_confined: root inside a sandbox owns nothing on the host, cannot change the image for a
neighbour, and is held to every limit, however many of its accounts it uses."""

import contextlib
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness.api import output
from harness.build import ROOT
from harness.executor import Executor, Refused, read_or_empty
from harness.mechanism import RUNTIME_GATES
from harness.server import Server

MIB = 1 << 20
FIRST_ROOT_HOST_ID, IDS = 1946157056, 65536
LIMITS = {"cpu_millicores": 500, "memory_bytes": 384 * MIB, "pids_max": 32,
          "workspace_bytes": 32 * MIB, "inodes_max": 300, "wall_clock_seconds": 120}
LARGER = {**LIMITS, "memory_bytes": 1024 * MIB, "pids_max": 128, "workspace_bytes": 256 * MIB,
          "inodes_max": 3000}

# Four accounts each do a share of the work, and no share alone passes a limit.
AS_EACH = ("mkdir -m 777 /opt/shared; cd /opt/shared; for id in 0 1 2000 65534; do "
           "setpriv --reuid $id --regid $id --clear-groups sh -c \"$0\" & done; wait")
SHARES = {
    "MEMORY": "python3 -c 'import os, time; x = b\"x\" * (120 << 20); open(str(os.getuid()), \"w\")"
              "\nwhile len(os.listdir()) < 4: time.sleep(0.1)'",
    "PIDS": "for i in $(seq 12); do sleep 600 & done; touch $(id -u); "
            "until [ -e 0 -a -e 1 -a -e 2000 -a -e 65534 ]; do sleep 0.1; done; sleep 0.5",
    "DISK": "head -c 12M /dev/zero >$(id -u)",
    "DISK, by files": "seq -f $(id -u)-%g 100 | xargs touch",
}


@pytest.fixture(scope="module")
def allowing():
    with contextlib.closing(Server({"policy": {"root": "allow"}, "sandbox": {"pool": 0}})) as made:
        yield made.start()


def footprint(server, run):
    executor = Executor(server)
    return executor.footprint(executor.handle_of(run))


def host_ids(pids):
    lines = [line for pid in pids for line in read_or_empty(f"/proc/{pid}/status").splitlines()]
    return {int(number) for line in lines if line.startswith(("Uid:", "Gid:", "Groups:"))
            for number in line.split()[1:]}


def test_root_is_denied_unless_the_operator_allows_it(server, allowing):
    message = server.api.request("POST", "/v1/runs", {"root": True}).error(
        422, "execution_rejected")
    assert "policy.root" in message
    with pytest.raises(Refused, match="policy.root"):
        Executor(server).provision(root=True)
    with allowing.api.start_run(root=True) as asked, allowing.api.start_run() as plain:
        assert output(asked.sh("id -u; touch /etc/new")) == "0\n"
        assert plain.sh("id -u; touch /etc/new")["stdout"] == "1000\n"
        assert plain.sh("test -e /etc/new")["exit_code"] == 1
        plain.tool("sandbox.run_command", command=["id"], user="root").error(400, "tool_validation")
        executor = Executor(allowing)
        with executor.start(executor.handle_of(plain), "id", user="root") as call:
            with pytest.raises(Refused, match="needs a sandbox with root"):
                call.reply()


def test_root_owns_nothing_on_the_host(allowing):
    assert 0 in host_ids([allowing.pid("glovebox-execd")])
    with allowing.api.start_run(root=True) as first, allowing.api.start_run(root=True) as second:
        owners = []
        for run in (first, second):
            output(run.sh("touch mine theirs /tmp/mine /mine; chmod 6755 mine /mine; "
                          "chown 65535:65535 theirs; chown 65536:65536 /mine /tmp/mine; true"))
            host = footprint(allowing, run)
            base = (host.volume / "workspace/mine").stat().st_uid
            assert base >= FIRST_ROOT_HOST_ID and base % IDS == 0
            files = {path: (host.volume / path).stat() for path in
                     ("workspace", "workspace/theirs", "tmp/mine", "root/upper/mine")}
            assert {path: (status.st_uid - base, status.st_gid - base)
                    for path, status in files.items()} == {
                **dict.fromkeys(files, (0, 0)), "workspace/theirs": (65535, 65535)}
            for path in (".", "ballast", "root", "root/work"):
                assert (host.volume / path).stat().st_uid == 0
            for path in (host.volume, Path(f"/proc/{host.anchor}/root/run/image")):
                assert ~os.statvfs(path).f_flag & (os.ST_NOSUID | os.ST_NODEV) == 0
            owners.append(host_ids(host.pids) | {base})
    assert min(owners[0] | owners[1]) > 65535 and not owners[0] & owners[1]
    assert " overlay " not in "".join(line for line in Path("/proc/mounts").open()
                                      if "upperdir=volume/" in line)


def test_root_cannot_change_the_image_for_a_neighbour(allowing):
    look = "sha256sum /etc/passwd /usr/bin/tac; stat -c %a /etc/shadow; ls /opt /usr/share/git*"
    with (allowing.api.start_run(root=True) as vandal, allowing.api.start_run(root=True) as beside,
          allowing.api.start_run() as plain):
        before = [run.sh(look)["stdout"] for run in (vandal, beside, plain)]
        output(vandal.sh("set -e; echo x >>/etc/passwd; echo x >/usr/bin/tac; touch /opt/new; "
                         "chmod 666 /etc/shadow; rm -r /usr/share/git-core/*; sync"))
        after = [run.sh(look)["stdout"] for run in (vandal, beside, plain)]
        assert after[0] != before[0] and after[1:] == before[1:]
    with allowing.api.start_run(root=True) as later:
        assert later.sh(look)["stdout"] == before[0]


@contextlib.contextmanager
def checked_run(server, limits):
    """A run whose limits have been seen in force."""
    with server.api.start_run(root=True, limits=limits) as run:
        blocks, inodes, tasks = map(int, output(run.sh(
            "echo kept >/etc/earlier; stat -fc '%a %d' /; ulimit -p")).split())
        memory = footprint(server, run).cgroup_file("memory.max", "memory.limit_in_bytes")
        assert int(memory.read_text()) == limits["memory_bytes"]
        assert blocks * 4096 < limits["workspace_bytes"] and inodes < limits["inodes_max"]
        assert tasks == limits["pids_max"] + 64
        yield run


@pytest.mark.parametrize("limit", SHARES)
def test_several_accounts_share_each_limit(allowing, limit):
    with checked_run(allowing, LIMITS) as run:
        result = run.command("sh", "-c", AS_EACH, SHARES[limit])
        assert result["killed_by"] == limit.split(",")[0], result
        assert output(run.sh("cat /etc/earlier; exec ps -o comm= -N -p 1")) == "kept\nps\n"


@pytest.mark.long
@pytest.mark.parametrize("limit", SHARES)
def test_larger_limits_let_the_same_accounts_finish(allowing, limit):
    with checked_run(allowing, LARGER) as run:
        result = run.command("sh", "-c", AS_EACH, SHARES[limit])
        assert (result["killed_by"], result["exit_code"], result["stderr"]) == (None, 0, "")


def test_several_accounts_share_the_processors_and_the_clock(allowing):
    with allowing.api.start_run(root=True, limits={**LIMITS, "wall_clock_seconds": 3}) as run:
        run.put("empty", b"").ok()
        quota = footprint(allowing, run).cgroup_file("cpu.max", "cpu.cfs_quota_us")
        assert quota.read_text().split()[0] == "50000"
        result = run.command("sh", "-c", AS_EACH, "while :; do :; done")
        assert result["killed_by"] == "TIMEOUT"
        assert 0 < result["usage"]["cpu_ms"] < 0.5 * result["duration_ms"] + 200


def test_root_cannot_lift_its_limit_on_processes_or_leave_its_command(allowing):
    with checked_run(allowing, LIMITS) as run:
        assert run.sh("ulimit -p 90")["exit_code"] == 0
        assert run.sh("ulimit -p 4000")["exit_code"] != 0
        result = run.sh("ulimit -m unlimited; setsid sleep 600 & "
                        "setpriv --reuid 7 setsid sleep 600 & bash -c 'f() { f | f & }; f'; wait")
        assert result["killed_by"] == "PIDS"
        assert output(run.command("ps", "-o", "comm=", "-N", "-p", "1")) == "ps\n"


@pytest.mark.long
@pytest.mark.once
def test_64_runs_with_root_live_at_once(allowing):
    def start(number):
        run = allowing.api.start_run(root=True)
        output(run.sh(f"echo {number} >/etc/number; touch mine"))
        return run
    with ThreadPoolExecutor(4) as threads, contextlib.ExitStack() as stack:
        runs = [stack.enter_context(run) for run in threads.map(start, range(64))]
        assert [int(output(run.command("cat", "/etc/number"))) for run in runs] == list(range(64))
        assert len({(footprint(allowing, run).volume / "workspace/mine").stat().st_uid
                    for run in runs}) == 64


@pytest.mark.long
@pytest.mark.once
@pytest.mark.parametrize("gate", RUNTIME_GATES)
def test_the_other_gates_pass_with_root(gate):
    subprocess.run([sys.executable, "-B", "-m", "pytest", "-q", f"tests/{gate}"], cwd=ROOT,
                   env={**os.environ, "GLOVEBOX_TEST_ROOT": "1"}, check=True)
