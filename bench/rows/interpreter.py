"""Steps of code in an interpreter, beside the usual ways to run them."""

import importlib
import json
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from .. import docker
from ..api import Run
from ..glovebox import Server
from ..images import built_image
from ..measure import Line, Row, Sample
from ..programs import Shell
from ..stage import PATIENCE_SECONDS, Failure, Stage, expect, timed, wait_until
from ..targets import SHOW_SPEED, speed_at_least

IMAGE = "notebook"
PACKAGES = "python3-ipykernel,python3-pandas"
BATCH = 20  # steps in one turn
LOAD = """import pandas as pd
df = pd.DataFrame({"kind": [n % 5 for n in range(1000)], "price": range(1000)})
"""
SUM = ("1+1", "2")  # the code, and its value
STEP = ('int(df.groupby("kind")["price"].sum().max())', "100300")

# Runs code, and gives the text of its last expression.
Interpreter = Callable[[str], str]


def notebook_image(stage: Stage) -> Path:
    return built_image(stage, IMAGE, PACKAGES)


def docker_with_image(stage: Stage) -> Shell:
    client = stage.lasting(docker.start_engine)
    docker.import_image(client, stage.lasting(notebook_image), IMAGE)
    return client


def execute_in(run: Run, code: str) -> str:
    result = run.tool("sandbox.run_code", code=code)
    expect(result["error"], None, "the error of a cell")
    return "".join(each["text"] for each in result["results"])


def context(stage: Stage) -> Interpreter:
    stage.lasting(notebook_image)
    server = Server(stage)
    server.pool += 1  # once the image has been used
    execute = partial(execute_in, server.client.new_run(image=IMAGE))
    execute(LOAD)
    server.settle(in_use=1)
    return execute


def kernel(stage: Stage) -> Interpreter:
    """Jupyter's own client speaks straight to the kernel's sockets, with no server in between."""
    stage.lasting(docker_with_image)
    directory = stage.directory()
    channels = ("shell", "iopub", "stdin", "control", "hb")
    settings: dict[str, object] = {
        "transport": "ipc", "key": "bench", "signature_scheme": "hmac-sha256",
        **{f"{name}_port": number for number, name in enumerate(channels, 1)}}
    (directory / "kernel.json").write_text(json.dumps({**settings, "ip": "/sockets/kernel"}))
    for path in directory, directory / "kernel.json":
        os.chown(path, 1000, 1000)
    docker.client(stage)(*docker.RUN, f"--runtime={docker.WITH_SOCKETS}", "--detach",
                         f"--volume={directory}:/sockets", IMAGE, "python3", "-m",
                         "ipykernel_launcher", "-f", "/sockets/kernel.json")
    wait_until(lambda: len(list(directory.glob("kernel-*"))) == len(channels), "a Jupyter kernel")
    client = importlib.import_module("jupyter_client").BlockingKernelClient()
    client.load_connection_info(dict(settings, ip=f"{directory}/kernel"))
    client.start_channels(hb=False, stdin=False)
    stage.stack.callback(client.stop_channels)

    def execute(code: str) -> str:
        request, text = client.execute(code), ""
        while True:
            message = client.get_iopub_msg(timeout=PATIENCE_SECONDS)
            content = message["content"]
            if message["parent_header"].get("msg_id") != request:
                continue
            if message["msg_type"] == "error":
                raise Failure(f"a Jupyter kernel raised {content['ename']}: {content['evalue']}")
            if message["msg_type"] == "execute_result":
                text = content["data"]["text/plain"]
            if content.get("execution_state") == "idle":
                client.get_shell_msg(timeout=PATIENCE_SECONDS)
                return text
    client.wait_for_ready(PATIENCE_SECONDS)
    execute(LOAD)
    return execute


def new_python(stage: Stage) -> Interpreter:
    stage.lasting(docker_with_image)
    shell = docker.live_container(stage, image=IMAGE)
    return lambda code: shell("python3", "-c", f"{LOAD}print({code})").strip()


def ready_interpreter(stage: Stage) -> Sample:
    stage.lasting(notebook_image)
    server = Server(stage, settings={"sandbox.pool_modules": {IMAGE: ["pandas"]}})
    server.pool += 1  # once the image has been used, which the first round sees to

    def first_result() -> tuple[Run, str]:
        run = server.client.new_run(image=IMAGE)
        return run, execute_in(run, LOAD + STEP[0])

    def sample() -> list[float]:
        seconds, (run, text) = timed(first_result)
        expect(text, STEP[1], "the value of a step")
        run.finish()
        server.settle(in_use=0)
        return [seconds]
    return sample


def new_container(stage: Stage) -> Sample:
    client = stage.lasting(docker_with_image)

    def sample() -> list[float]:
        seconds, text = timed(client, *docker.RUN, "--rm", IMAGE, "python3", "-c",
                              f"{LOAD}print({STEP[0]})")
        expect(text.strip(), STEP[1], "the value of a step")
        return [seconds]
    return sample


def steps(start: Callable[[Stage], Interpreter], step: tuple[str, str], count: int = BATCH
          ) -> Callable[[Stage], Sample]:
    def contender(stage: Stage) -> Sample:
        interpreter = start(stage)

        def once() -> float:
            seconds, text = timed(interpreter, step[0])
            expect(text, step[1], "the value of a step")
            return seconds
        return lambda: [once() for _ in range(count)]
    return contender


KERNEL, NEW_PYTHON = "a Jupyter kernel in Docker", "a new Python by docker exec"
FIRST_PANDAS = Row("first-pandas", rounds=8, contenders={
    "Glovebox": ready_interpreter,
    "docker run --rm": new_container,
}, lines=[
    Line("New run to a first pandas result, interpreter kept ready", "Glovebox", "docker run --rm",
         speed_at_least(20)),
])
CELL = Row("cell", rounds=15, contenders={
    "Glovebox": steps(context, SUM),
    KERNEL: steps(kernel, SUM),
}, lines=[
    Line("`1+1` in a live interpreter", "Glovebox", KERNEL, speed_at_least(2)),
])
PANDAS = Row("pandas", rounds=10, contenders={
    "Glovebox": steps(context, STEP),
    KERNEL: steps(kernel, STEP),
    NEW_PYTHON: steps(new_python, STEP, 1),
}, lines=[
    Line("Sums by group of 1,000 rows in pandas", "Glovebox", NEW_PYTHON, speed_at_least(50)),
    Line("Sums by group of 1,000 rows in pandas", "Glovebox", KERNEL, SHOW_SPEED),
])
