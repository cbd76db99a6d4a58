"""An agent's ordinary job: clone a project, make a venv and run the tests."""

import os
from functools import partial

from .. import docker
from ..glovebox import live_run
from ..measure import Line, Row, Sample
from ..programs import Shell
from ..stage import Failure, Stage, guest_script, timed
from ..targets import SHOW_SPEED, speed_at_least

JOB = """git clone -q file:///workspace/origin project
cd project
python3 -m venv .venv
.venv/bin/python -m unittest 2>&1"""


def jobs(stage: Stage, shell: Shell) -> Sample:
    shell(*guest_script("project", "origin", stage.size))

    def sample() -> list[float]:
        seconds, printed = timed(shell, "sh", "-ec", JOB)
        if f"Ran {stage.size} test" not in printed or not printed.endswith("OK\n"):
            raise Failure(f"the project's tests printed {printed[-2000:]}")
        shell("rm", "-rf", "project")
        return [seconds]
    return sample


def in_docker(stage: Stage, mounted: bool) -> Sample:
    """Unless the workspace is mounted, its files stay inside gVisor where the host has none."""
    directory = stage.directory()
    options = ["--read-only"]
    for name in ("workspace", "tmp"):
        (directory / name).mkdir()
        os.chown(directory / name, 1000, 1000)
        options.append(f"--volume={directory / name}:/{name}")
    return jobs(stage, docker.live_container(stage, *(options if mounted else [])))


PROJECT = Row("project", rounds=3, warm_up=0, size=100, contenders={
    "Glovebox": lambda stage: jobs(stage, live_run(stage).shell),
    "docker, workspace mounted": partial(in_docker, mounted=True),
    "docker, nothing mounted": partial(in_docker, mounted=False),
}, lines=[
    Line("`git clone`, a venv and {size} test files", "Glovebox", peer, target) for peer, target in
    [("docker, workspace mounted", speed_at_least(1)), ("docker, nothing mounted", SHOW_SPEED)]
])
