"""Starting sandboxes, one at a time and many at once."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from .. import docker, runsc
from ..api import Client, Run
from ..glovebox import Server
from ..measure import Line, Row, Sample
from ..programs import output_of
from ..stage import Stage, expect, timed
from ..targets import at_most, speed_at_least


def first_result(client: Client, **settings: object) -> Run:
    run = client.new_run(**settings)
    run.true(fresh=True)
    return run


def new_run_on(server: Server, in_use: int = 0, **settings: object) -> Sample:
    def sample() -> list[float]:
        seconds, run = timed(partial(first_result, **settings), server.client)
        run.finish()
        server.settle(in_use)
        return [seconds]
    return sample


def new_run(stage: Stage, pool: int) -> Sample:
    return new_run_on(Server(stage, pool))


def new_run_with_root(stage: Stage) -> Sample:
    return new_run_on(Server(stage, 0, {"policy.root": "allow"}), root=True)


def docker_run(stage: Stage) -> Sample:
    client = docker.client(stage)
    return lambda: [timed(client, *docker.RUN, "--rm", docker.IMAGE, "true")[0]]


def runsc_to_exit(stage: Stage) -> Sample:
    container = runsc.Container(stage, "true")
    return lambda: [timed(output_of, *container.run)[0]]


def runsc_to_output(stage: Stage) -> Sample:
    """The stricter peer: like Glovebox, it is not charged for its teardown."""
    container = runsc.Container(stage, "echo", "up")

    def sample() -> list[float]:
        start = time.perf_counter()
        with container.started():
            return [time.perf_counter() - start]
    return sample


def many_runs(stage: Stage) -> Sample:
    server = Server(stage)
    clients = [server.connect(server.client.token) for _ in range(stage.size)]
    threads = stage.enter(ThreadPoolExecutor(stage.size))

    def sample() -> list[float]:
        seconds, runs = timed(lambda: list(threads.map(first_result, clients)))
        list(threads.map(Run.finish, runs))
        server.settle(in_use=0)
        return [seconds]
    return sample


def many_containers(stage: Stage) -> Sample:
    client = docker.client(stage)
    threads = stage.enter(ThreadPoolExecutor(stage.size))
    start = partial(client, *docker.RUN, docker.IMAGE)

    def sample() -> list[float]:
        seconds, outputs = timed(lambda: list(threads.map(start, ["true"] * stage.size)))
        expect(outputs, [""] * stage.size, "the containers' output")
        docker.remove_containers(client)
        return [seconds]
    return sample


WARM = Row("new-run", rounds=30, contenders={
    "Glovebox, pool warm": partial(new_run, pool=2),
    "docker run --rm": docker_run,
}, lines=[
    Line("New run to the result of `true`, pool warm", "Glovebox, pool warm", "docker run --rm",
         speed_at_least(20)),
])
COLD = Row("cold-start", rounds=40, contenders={
    "Glovebox, pool empty": partial(new_run, pool=0),
    "runsc run, to its exit": runsc_to_exit,
    "runsc run, to first output": runsc_to_output,
}, lines=[
    Line("New run to the result of `true`, pool empty", "Glovebox, pool empty", peer, at_most(1.35))
    for peer in ("runsc run, to its exit", "runsc run, to first output")
])
ROOT = Row("root-start", rounds=40, contenders={
    "Glovebox, with root": new_run_with_root,
    "Glovebox, without": partial(new_run, pool=0),
}, lines=[
    Line("New run with root to the result of `true`, pool empty", "Glovebox, with root",
         "Glovebox, without", at_most(1.15)),
])
BURST = Row("burst", rounds=3, warm_up=0, size=50, contenders={
    "Glovebox": many_runs,
    "docker run": many_containers,
}, lines=[
    Line("{size} new runs at once, none failed", "Glovebox", "docker run", speed_at_least(2)),
])
