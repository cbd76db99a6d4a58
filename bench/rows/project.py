"""An agent's ordinary work on a project: uploading, cloning, installing, testing and looking."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from .. import docker
from ..glovebox import Server, live_run
from ..images import built_image
from ..measure import Contender, Line, Row, Sample
from ..programs import Shell, output_of
from ..stage import Failure, Stage, expect, guest_script, timed
from ..targets import SHOW_SPEED, speed_at_least

MOUNTED = "docker, workspace mounted"
NODE_IMAGE = "node"
JOB = """git clone -q file:///workspace/origin project
cd project
python3 -m venv .venv
.venv/bin/python -m unittest 2>&1"""
COMMIT = "git init -q && git add . && git -c gc.auto=0 commit -q -m Start"
INSTALL = "cd app && npm install --offline --no-audit --no-fund --cache=/tmp/npm"
STATUSES = 3  # in one turn
SOURCE = "value = 1\n" * 200

Work = Callable[[Stage, Shell], Sample]


def jobs(stage: Stage, shell: Shell) -> Sample:
    shell(*guest_script("project", "origin", stage.size))

    def sample() -> list[float]:
        seconds, printed = timed(shell, "sh", "-ec", JOB)
        if f"Ran {stage.size} test" not in printed or not printed.endswith("OK\n"):
            raise Failure(f"the project's tests printed {printed[-2000:]}")
        shell("rm", "-rf", "project")
        return [seconds]
    return sample


def statuses(stage: Stage, shell: Shell) -> Sample:
    shell(*guest_script("files", "src", stage.size, SOURCE))
    # Git reads a file again for as long as it is no older than the index.
    shell("sh", "-ec", f"sleep 1; {COMMIT}; echo >>src/0/0; sync")

    def status() -> float:
        seconds, printed = timed(shell, "git", "status", "--short")
        expect(printed, " M src/0/0\n", "git status")
        return seconds
    return lambda: [status() for _ in range(STATUSES)]


def installs(stage: Stage, shell: Shell) -> Sample:
    shell(*guest_script("packages", "app", stage.size))

    def sample() -> list[float]:
        seconds, printed = timed(shell, "sh", "-ec", INSTALL)
        if f"added {stage.size} package" not in printed:
            raise Failure(f"npm printed {printed[-2000:]}")
        shell("rm", "-r", "app/node_modules", "/tmp/npm")
        return [seconds]
    return sample


def volumes(stage: Stage) -> list[str]:
    """Docker's options for a container whose files are on the host's disk, as a sandbox's are."""
    directory = stage.directory()
    options = ["--read-only"]
    for name in ("workspace", "tmp"):
        (directory / name).mkdir()
        os.chown(directory / name, 1000, 1000)
        options.append(f"--volume={directory / name}:/{name}")
    return options


def side_by_side(work: Work) -> dict[str, Contender]:
    return {"Glovebox": lambda stage: work(stage, live_run(stage).shell),
            MOUNTED: lambda stage: work(stage, docker.live_container(stage, *volumes(stage)))}


def node_image(stage: Stage) -> Path:
    return built_image(stage, NODE_IMAGE, "npm")


def glovebox_installs(stage: Stage) -> Sample:
    node_image(stage)
    server = Server(stage, pool=0)
    return installs(stage, server.client.new_run(image=NODE_IMAGE).shell)


def docker_installs(stage: Stage) -> Sample:
    docker.import_image(docker.client(stage), node_image(stage), NODE_IMAGE)
    return installs(stage, docker.live_container(stage, *volumes(stage), image=NODE_IMAGE))


def local_tree(stage: Stage) -> Path:
    tree = stage.directory() / "tree"
    output_of(*guest_script("files", tree, stage.size, SOURCE))
    return tree


def uploads(stage: Stage, shell: Shell, copy: Shell, target: str) -> Sample:
    tree = str(stage.shared(local_tree))

    def sample() -> list[float]:
        seconds, _ = timed(copy, "cp", tree, f"{target}:/workspace")
        expect(int(shell("sh", "-ec", "find tree -type f -size +1 | wc -l; rm -r tree")),
               stage.size, "the number of files")
        return [seconds]
    return sample


def glovebox_uploads(stage: Stage) -> Sample:
    server = Server(stage)
    run = server.live_run()
    copy = partial(output_of, "env", f"GLOVEBOX_URL=unix:{server.address}",
                   f"GLOVEBOX_TOKEN={server.client.token}", stage.glovebox)
    return uploads(stage, run.shell, copy, run.id)


def docker_uploads(stage: Stage) -> Sample:
    """`docker cp` keeps the files' owner, so they are given to the container's user first."""
    client = docker.client(stage)
    output_of("chown", "-R", "1000:1000", stage.shared(local_tree))
    container = client(*docker.RUN, "--detach", *volumes(stage), docker.IMAGE, "sleep",
                       "infinity").strip()
    return uploads(stage, partial(client, "exec", container), client, container)


PROJECT = Row("project", rounds=3, warm_up=0, size=100, contenders={
    **side_by_side(jobs),
    "docker, nothing mounted": lambda stage: jobs(stage, docker.live_container(stage)),
}, lines=[
    Line("`git clone`, a venv and {size} test files", "Glovebox", peer, target) for peer, target in
    [(MOUNTED, speed_at_least(1.15)), ("docker, nothing mounted", SHOW_SPEED)]
])
STATUS = Row("git-status", rounds=7, size=5000, contenders=side_by_side(statuses), lines=[
    Line("`git status` in {size} files", "Glovebox", MOUNTED, speed_at_least(2)),
])
NPM = Row("npm", rounds=1, warm_up=0, size=400, contenders={
    "Glovebox": glovebox_installs,
    MOUNTED: docker_installs,
}, lines=[
    Line("`npm install` of {size} packages", "Glovebox", MOUNTED, speed_at_least(1.1)),
])
UPLOAD = Row("upload", rounds=7, size=5000, contenders={
    "Glovebox": glovebox_uploads,
    "docker cp": docker_uploads,
}, lines=[
    Line("Upload of a tree of {size} files", "Glovebox", "docker cp", speed_at_least(1)),
])
