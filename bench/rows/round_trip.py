"""The round trip of `true` in a sandbox that is running."""

import time

from .. import cluster, docker, runsc
from ..api import Run
from ..database import POSTGRESQL, Database
from ..glovebox import Server, live_run
from ..measure import Line, Row, Sample
from ..programs import Shell
from ..stage import Failure, Stage, guest_script, timed
from ..targets import SHOW_COST, SHOW_SPEED, at_most, speed_at_least

BATCH = 10  # commands in one turn
PAUSE_SECONDS = 0.7  # A sandbox is frozen after 0.5.
SPINNERS = 4  # for a limit of two CPUs
SPIN = f"for _ in $(seq {SPINNERS}); do sh -c 'while :; do :; done' & echo $!; done"


def trips(run: Run) -> Sample:
    return lambda: [run.true() for _ in range(BATCH)]


def glovebox(stage: Stage) -> Sample:
    return trips(stage.shared(live_run))


def after_a_pause(stage: Stage) -> Sample:
    run = stage.shared(live_run)

    def sample() -> list[float]:
        time.sleep(PAUSE_SECONDS)
        return [run.true()]
    return sample


def own_spawn(stage: Stage) -> Sample:
    run, script = stage.shared(live_run), guest_script("spawn", BATCH)
    return lambda: [float(seconds) for seconds in run.shell(*script).split()]


def execs(shell: Shell) -> Sample:
    return lambda: [timed(shell, "true")[0] for _ in range(BATCH)]


def two_tenants(stage: Stage) -> tuple[Run, Run]:
    server = Server(stage)
    ours, theirs = server.live_run(), server.connect(server.new_token("neighbour")).new_run()
    theirs.true(fresh=True)
    server.settle(in_use=2)
    return ours, theirs


def beside_spinner(stage: Stage) -> Sample:
    ours, theirs = stage.shared(two_tenants)

    def sample() -> list[float]:
        spinners = theirs.shell("sh", "-c", SPIN).split()
        time.sleep(0.3)  # Several periods of the CPU limit.
        seconds = [ours.true() for _ in range(2 * BATCH)]
        states = theirs.shell("ps", "-o", "state=", "-p", ",".join(spinners)).split()
        if states != ["R"] * SPINNERS:
            raise Failure(f"the neighbour's processes were not spinning: {states}")
        theirs.execute("kill", "-KILL", *spinners)
        time.sleep(0.1)
        return seconds
    return sample


COMMAND = Row("command", rounds=15, contenders={
    "Glovebox": glovebox,
    "Glovebox, after a pause": after_a_pause,
    "runsc exec": lambda stage: execs(runsc.live_container(stage)),
    "docker exec": lambda stage: execs(docker.live_container(stage)),
    "the guest's own spawn": own_spawn,
}, lines=[
    Line("Round trip of `true`", "Glovebox", "runsc exec", SHOW_SPEED),
    Line("Round trip of `true`", "Glovebox", "docker exec", speed_at_least(10)),
    Line("Round trip of `true`", "Glovebox", "the guest's own spawn", at_most(1.1)),
    Line("Round trip of `true` in a frozen sandbox", "Glovebox, after a pause", "Glovebox",
         SHOW_COST),
])
DOOR = Row("door", rounds=40, contenders={
    "Glovebox, through a door": lambda stage: trips(cluster.live_run(stage)),
    "one host": glovebox,
    "one host with PostgreSQL": lambda stage: trips(
        Database(stage, POSTGRESQL, pool=2).server.live_run()),
}, lines=[
    Line("Round trip of `true` through a worker and a door", "Glovebox, through a door",
         "one host", at_most(1.2)),
    Line("Round trip of `true` through a worker and a door", "Glovebox, through a door",
         "one host with PostgreSQL", at_most(1.2)),
])
NEIGHBOUR = Row("neighbour", rounds=10, contenders={
    "Glovebox": beside_spinner,
    "a quiet host": lambda stage: trips(stage.shared(two_tenants)[0]),
}, lines=[
    Line("Round trip beside a tenant spinning at its CPU limit", "Glovebox", "a quiet host",
         at_most(3)),
])
