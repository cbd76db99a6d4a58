"""Starting sandboxes, one at a time and many at once."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from .. import docker, runsc
from ..api import Client, Run
from ..glovebox import Server
from ..measure import Line, Row, Sample
from ..programs import output_of
from ..stage import MIB, Stage, expect, timed
from ..targets import SHOW_COST, at_most, speed_at_least
from .interpreter import IMAGE, notebook_image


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


def used_before(stage: Stage, **settings: object) -> Sample:
    """The server is told nothing in advance. It has only seen one such run."""
    server = Server(stage, settings={"policy.root": "allow"})
    server.pool += 1
    sample = new_run_on(server, in_use=0, **settings)
    sample()
    return sample


def another_image(stage: Stage) -> Sample:
    stage.lasting(notebook_image)
    return used_before(stage, image=IMAGE)


def docker_run(stage: Stage, options: Sequence[str] = ()) -> Sample:
    client = docker.client(stage)
    return lambda: [timed(client, *docker.RUN, *options, "--rm", docker.IMAGE, "true")[0]]


def bare_container(stage: Stage, mounted: bool) -> runsc.Container:
    """A directory of the host's, as any workspace is, makes runsc start its file server too."""
    return runsc.Container(stage, "true", sockets=stage.directory() if mounted else None)


def runsc_to_exit(stage: Stage, mounted: bool = False) -> Sample:
    container = bare_container(stage, mounted)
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
    server = Server(stage, pool=0)
    clients = [server.connect(server.client.token) for _ in range(stage.size)]
    threads = stage.enter(ThreadPoolExecutor(stage.size))

    def sample() -> list[float]:
        seconds, runs = timed(lambda: list(threads.map(first_result, clients)))
        list(threads.map(Run.finish, runs))
        server.settle(in_use=0)
        return [seconds]
    return sample


def many_containers(stage: Stage, mounted: bool = False) -> Sample:
    commands = [bare_container(stage, mounted).run for _ in range(stage.size)]
    threads = stage.enter(ThreadPoolExecutor(stage.size))

    def sample() -> list[float]:
        seconds, outputs = timed(lambda: list(threads.map(lambda run: output_of(*run), commands)))
        expect(outputs, [""] * stage.size, "the containers' output")
        return [seconds]
    return sample


MOUNTED = "runsc run, with a directory mounted"
WARM = Row("new-run", rounds=30, contenders={
    "Glovebox, pool warm": partial(new_run, pool=2),
    "docker run --rm": docker_run,
}, lines=[
    Line("New run to the result of `true`, pool warm", "Glovebox, pool warm", "docker run --rm",
         speed_at_least(30)),
])
USED = Row("used-before", rounds=12, contenders={
    "another image": another_image,
    "other limits": partial(used_before, limits={"memory_bytes": 512 * MIB,
                                                 "workspace_bytes": 256 * MIB}),
    "root": partial(used_before, root=True),
    "one CPU": partial(used_before, limits={"cpu_millicores": 1000}),
    "docker run --rm": docker_run,
    "docker run --cpus=1": partial(docker_run, options=["--cpus=1"]),
}, lines=[
    Line(f"New run to the result of `true`, with {kind}", kind, peer, speed_at_least(25))
    for kind, peer in (("another image", "docker run --rm"), ("other limits", "docker run --rm"),
                       ("root", "docker run --rm"), ("one CPU", "docker run --cpus=1"))
])
COLD = Row("cold-start", rounds=30, contenders={
    "Glovebox, pool empty": partial(new_run, pool=0),
    "runsc run, to its exit": runsc_to_exit,
    "runsc run, to first output": runsc_to_output,
    MOUNTED: partial(runsc_to_exit, mounted=True),
}, lines=[
    Line("New run to the result of `true`, pool empty", "Glovebox, pool empty", peer, target)
    for peer, target in (("runsc run, to its exit", at_most(1.15)),
                         ("runsc run, to first output", at_most(1.15)), (MOUNTED, SHOW_COST))
])
ROOT = Row("root-start", rounds=40, contenders={
    "Glovebox, with root": new_run_with_root,
    "Glovebox, without": partial(new_run, pool=0),
}, lines=[
    Line("New run with root to the result of `true`, pool empty", "Glovebox, with root",
         "Glovebox, without", at_most(1.15)),
])
BURST = Row("burst", rounds=2, warm_up=0, size=50, contenders={
    "Glovebox": many_runs,
    "runsc run": many_containers,
    MOUNTED: partial(many_containers, mounted=True),
}, lines=[
    Line("{size} new runs at once, pool empty", "Glovebox", "runsc run", at_most(1.15)),
    Line("{size} new runs at once, pool empty", "Glovebox", MOUNTED, SHOW_COST),
])
