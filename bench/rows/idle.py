"""Sandboxes that have run a command, and wait for the next."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from .. import usage
from ..glovebox import Server
from ..measure import Line, Row, Sample
from ..stage import Stage, expect
from ..targets import CORES, MEBIBYTES, SHOW_COST, at_most
from .round_trip import trips
from .start import first_result, new_run_on

WATCH_SECONDS = 2  # as long as the longest of the frequent periodic jobs
STARTERS = 4
ROOM = {"sandbox.max_sandboxes": 1024, "tenants.max_sandboxes": 1024,
        "sandbox.memory_overcommit": 1000, "sandbox.disk_overcommit": 1000}


class Fleet:
    """A server with no pool, and `times` the row's size of idle sandboxes."""

    def __init__(self, stage: Stage, times: int) -> None:
        self.count = times * stage.size
        self.server = Server(stage, 0, ROOM)
        self.available_before = usage.host_available_bytes()
        clients = [self.server.connect(self.server.client.token) for _ in range(STARTERS)]
        with ThreadPoolExecutor(STARTERS) as threads:
            shares = threads.map(lambda n: [first_result(clients[n])
                                            for _ in range(n, self.count, STARTERS)],
                                 range(STARTERS))
            self.runs = [run for share in shares for run in share]
        stage.stack.push(self.check_alive)
        time.sleep(6)

    def check_alive(self, failure: object, *_: object) -> None:
        if not failure:
            status = self.server.client.call("GET", "/v1/status")["executor"]
            expect(len(status["sandboxes"]), self.count, "the number of sandboxes")
            for run in self.runs:
                run.true()


def memory(stage: Stage, times: int = 1) -> Sample:
    fleet = stage.shared(Fleet, times)
    return lambda: [usage.server_bytes(fleet.server.pid) / fleet.count]


def host_memory(stage: Stage) -> Sample:
    fleet = stage.shared(Fleet, 1)
    return lambda: [(fleet.available_before - usage.host_available_bytes()) / fleet.count]


def processor(stage: Stage) -> Sample:
    pids = usage.family(stage.shared(Fleet, 1).server.pid)
    return lambda: [usage.cores(partial(usage.cpu_seconds, pids), WATCH_SECONDS)]


def host_processor(stage: Stage) -> Sample:
    stage.shared(Fleet, 1)
    return lambda: [usage.cores(usage.host_cpu_seconds, WATCH_SECONDS)]


def round_trip(stage: Stage, times: int) -> Sample:
    return trips(stage.shared(Fleet, times).runs[0])


def new_run(stage: Stage, times: int) -> Sample:
    fleet = stage.shared(Fleet, times)
    return new_run_on(fleet.server, in_use=fleet.count)


IDLE = Row("idle", rounds=3, warm_up=0, size=1000, contenders={
    "memory": memory, "the host's memory": host_memory,
    "processor": processor, "the host's processors": host_processor,
}, lines=[
    Line("{size} idle sandboxes: memory of each, helpers included", "memory", None, at_most(14),
         MEBIBYTES),
    Line("The same, by the fall in the host's available memory", "the host's memory", None,
         at_most(14), MEBIBYTES),
    Line("{size} idle sandboxes: processor time in all", "processor", None, at_most(0.1), CORES),
    Line("The same, of the whole host", "the host's processors", None, at_most(0.1), CORES),
])
MORE_SANDBOXES = Row("more-sandboxes", rounds=10, size=20, contenders={
    "round trip": partial(round_trip, times=10),
    "round trip, a tenth": partial(round_trip, times=1),
    "new run": partial(new_run, times=10), "new run, a tenth": partial(new_run, times=1),
    "memory": partial(memory, times=10), "memory, a tenth": partial(memory, times=1),
}, lines=[
    Line("Round trip among {tenfold} idle sandboxes", "round trip", "round trip, a tenth",
         SHOW_COST),
    Line("New run among them, pool empty", "new run", "new run, a tenth", SHOW_COST),
    Line("Memory of each", "memory", "memory, a tenth", SHOW_COST, MEBIBYTES),
])
