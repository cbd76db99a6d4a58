"""A quiet tenant beside a greedy one."""

import contextlib
import http.client
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from ..database import DATABASES, Database
from ..glovebox import TENANT_SCOPES
from ..greedy import HABITS, indulging
from ..measure import Contender, Line, Row, Sample, summarize
from ..stage import Failure, Stage, timed
from ..targets import ERRORS, MEBIBYTES, at_most
from ..usage import family, field_bytes

QUIET, ERROR_COUNT, PEAK = "a quiet host", "errors", "worker's peak"
CLIENTS_A_SECOND = 40  # Each habit lasts 5 seconds at the full size.
RUNS_A_CLIENT = 200
HEARTBEAT_PAUSE_SECONDS, WORK_PAUSE_SECONDS = 0.005, 0.5


class Trial:
    """One server, on which the greedy tenant goes through all its habits in each round."""

    def __init__(self, stage: Stage, kind: str) -> None:
        database = Database(stage, kind, pool=2, settings={
            "sandbox.max_sandboxes": None, "tenants.max_sandboxes": None,
            "sandbox.memory_overcommit": 4, "sandbox.pool_idle_seconds": 5})
        self.size, self.server = stage.size, database.server
        quiet, greedy = (self.server.new_token(name, TENANT_SCOPES) for name in ("quiet", "greedy"))
        self.worker, self.greedy = self.server.connect(quiet), self.server.connect(greedy)
        database.add_runs(self.greedy, RUNS_A_CLIENT * stage.size)
        self.held = self.server.connect(quiet).new_run()
        self.held.true(fresh=True)
        self.errors: list[Exception] = []
        self.figures: dict[str, float] = {}

    def attempt(self, work: Callable[[], object], client: http.client.HTTPConnection) -> None:
        try:
            work()
        except (Failure, OSError, http.client.HTTPException) as error:
            self.errors.append(error)
            client.close()

    def heartbeat(self) -> None:
        self.held.client.call("POST", f"{self.held.path}/heartbeat", {})

    def use_a_new_run(self) -> None:
        run = self.worker.new_run()
        try:
            run.true(fresh=True)
            self.worker.call("GET", "/v1/runs?limit=10")
        finally:
            run.finish()

    def work_until(self, stop: threading.Event) -> None:
        while not stop.wait(WORK_PAUSE_SECONDS):
            self.attempt(self.use_a_new_run, self.worker)

    def watch(self) -> float:
        """Behaves as the quiet tenant, and gives the 99th percentile of its heartbeats."""
        end = time.monotonic() + max(self.size / CLIENTS_A_SECOND, 1.5 * WORK_PAUSE_SECONDS)
        costs, stop = [], threading.Event()
        with ThreadPoolExecutor(1) as thread, contextlib.ExitStack() as stack:
            stack.callback(thread.submit(self.work_until, stop).result)
            stack.callback(stop.set)
            while time.monotonic() < end:
                costs.append(timed(self.attempt, self.heartbeat, self.held.client)[0])
                time.sleep(HEARTBEAT_PAUSE_SECONDS)
        return summarize(costs).p99

    def peak_bytes(self) -> int:
        for pid in family(self.server.pid):
            with contextlib.suppress(OSError):
                if Path(f"/proc/{pid}/exe").readlink().name == "glovebox-worker":
                    return field_bytes(f"/proc/{pid}/status", "VmHWM")
        raise Failure("the worker has gone")

    def play_round(self) -> None:
        self.errors.clear()
        self.server.settle(in_use=1)
        self.figures = {QUIET: self.watch()}
        for habit in HABITS:
            with indulging(habit, self.greedy, self.size):
                self.figures[habit.name] = self.watch()
        self.figures |= {ERROR_COUNT: len(self.errors), PEAK: self.peak_bytes()}
        if self.errors:
            print(f"The quiet tenant's first error: {self.errors[0]}", file=sys.stderr)

    def take(self, name: str) -> list[float]:
        """A figure that is asked for again starts the next round."""
        if name not in self.figures:
            self.play_round()
        return [self.figures.pop(name)]


def figure(stage: Stage, kind: str, name: str) -> Sample:
    return partial(stage.shared(Trial, kind).take, name)


def greedy() -> Row:
    contenders: dict[str, Contender] = {}
    lines = []
    for kind in DATABASES:
        for name in QUIET, *(habit.name for habit in HABITS), ERROR_COUNT, PEAK:
            contenders[f"{name}, {kind}"] = partial(figure, kind=kind, name=name)
        lines += [Line(f"Heartbeats' 99th percentile beside a greedy tenant: {habit.name}, {kind}",
                       f"{habit.name}, {kind}", f"{QUIET}, {kind}", at_most(10))
                  for habit in HABITS]
        lines += [Line(f"The quiet tenant's errors, {kind}", f"{ERROR_COUNT}, {kind}", None,
                       at_most(0), ERRORS),
                  Line(f"The worker's peak memory, {kind}", f"{PEAK}, {kind}", None, at_most(100),
                       MEBIBYTES)]
    return Row("greedy", contenders, lines, rounds=1, warm_up=0, size=200)


GREEDY = greedy()
