"""Forking a run with its memory, and keeping a workspace that has not changed."""

from functools import partial

from ..api import Run
from ..glovebox import Server
from ..measure import Line, Row, Sample
from ..stage import Stage, expect, timed
from ..targets import SHOW_COST, at_most
from .start import new_run

HOLDER = """
import os, sys
state = os.urandom(int(sys.argv[1]) << 20)
print("ready", flush=True)
sys.stdin.read()
"""


def fill(run: Run, mebibytes: int) -> None:
    """With bytes that do not compress, in files of one MiB."""
    run.execute("sh", "-c", f"head -c {mebibytes}M /dev/urandom | split -b 1M")


def fork(stage: Stage) -> Sample:
    server = Server(stage, pool=0)
    parent = server.live_run()
    fill(parent, stage.size)
    holder = parent.tool("process.start", command=["python3", "-c", HOLDER, str(stage.size)])
    expect(parent.tool("process.read", process_id=holder["process_id"], wait_seconds=30)["stdout"],
           "ready\n", "the parent's process")

    def fork_to_result() -> Run:
        (made,) = server.client.call("POST", f"{parent.path}/fork", {"memory": True})["runs"]
        copy = Run(server.client, f"/v1/runs/{made['run_id']}")
        copy.execute("true")
        return copy

    def sample() -> list[float]:
        seconds, copy = timed(fork_to_result)
        expect([each["state"] for each in copy.tool("process.list")["processes"]], ["running"],
               "the copy's processes")
        copy.finish()
        server.settle(in_use=1)
        return [seconds]
    return sample


def suspend(stage: Stage, keep: str, change: str) -> Sample:
    server = Server(stage, pool=0)
    run = server.client.new_run(keep=keep)
    fill(run, stage.size)

    def sample() -> list[float]:
        run.execute("sh", "-c", change)
        seconds, _ = timed(server.client.call, "POST", f"{run.path}/suspend", {})
        server.settle(in_use=0)
        server.client.call("POST", f"{run.path}/resume", {})
        return [seconds]
    return sample


FORK = Row("fork", rounds=10, size=100, contenders={
    "Glovebox": fork,
    "a cold start": partial(new_run, pool=0),
}, lines=[
    Line("Fork with {size} MiB of memory and as much in files, to the result of `true`", "Glovebox",
         "a cold start", at_most(5)),
])
KEEP = Row("keep", rounds=10, size=100, contenders={
    "unchanged": partial(suspend, keep="files", change="true"),
    "one file changed": partial(suspend, keep="files", change="date > changed"),
    "keeping nothing": partial(suspend, keep="nothing", change="true"),
}, lines=[
    Line("Suspend that keeps {size} MiB of unchanged files", "unchanged", peer, SHOW_COST)
    for peer in ("keeping nothing", "one file changed")
])
