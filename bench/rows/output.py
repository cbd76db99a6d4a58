"""A command's output: in its result, as a stream, and attached."""

import base64
import json
import os
import subprocess
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from .. import docker
from ..glovebox import live_run
from ..guest.output import block
from ..measure import Line, Row, Sample, growth
from ..stage import MIB, Stage, expect, guest_script, timed
from ..targets import MIB_A_SECOND, speed_at_least

LINE = "A line of output, of about the length that a compiler would give it"


def printer(size: int) -> tuple[list[str], bytes]:
    """A command, and the bytes that it prints."""
    return (["sh", "-c", f"yes '{LINE}' | head -c {size}"],
            (f"{LINE}\n".encode() * (size // len(LINE) + 1))[:size])


def in_result(stage: Stage, times: int) -> Sample:
    run, (command, printed) = stage.shared(live_run), printer(times * stage.size * 1024)

    def sample() -> list[float]:
        seconds, result = timed(run.execute, *command)
        expect(result["stdout"].encode(), printed, "the output")
        return [seconds]
    return sample


def streamed(stage: Stage, times: int) -> Sample:
    run, (command, printed) = stage.shared(live_run), printer(times * stage.size * MIB)
    body = json.dumps({"command": command, "maximum_output_bytes": 2 * len(printed)}).encode()

    def sample() -> list[float]:
        seconds, stream = timed(lambda: run.client.open(
            "POST", f"{run.path}/tools/sandbox.run_command", body, Accept="text/event-stream"
        ).read())
        *chunks, result = (line[6:] for line in stream.split(b"\n") if line.startswith(b"data: "))
        expect(json.loads(result).get("exit_code"), 0, "the exit code")
        expect(b"".join(map(base64.b64decode, chunks)), printed, "the output")
        return [seconds]
    return sample


def through_a_pipe(stage: Stage, kibibytes: int, client: Sequence[str | Path],
                   environment: Mapping[str, str] = {}) -> Sample:
    """From the start of a command-line client to its exit. The bytes are compared afterwards."""
    command = guest_script("output", stage.size, kibibytes)
    printed = b"".join(block(number, kibibytes * 1024)
                       for number in range(stage.size * 1024 // kibibytes))
    received = bytearray(len(printed) + 1)

    def receive() -> tuple[int, int]:
        with subprocess.Popen([*client, *command], stdin=subprocess.DEVNULL,
                              stdout=subprocess.PIPE, env={**os.environ, **environment}) as process:
            assert process.stdout
            count = 0
            while got := os.readv(process.stdout.fileno(), [memoryview(received)[count:]]):
                count += got
        return process.returncode, count

    def sample() -> list[float]:
        received[:] = bytes(len(received))
        seconds, outcome = timed(receive)
        expect(outcome, (0, len(printed)), "the exit code and the length of the output")
        expect(received.startswith(printed), True, "the output being what was printed")
        return [seconds / len(printed)]
    return sample


def attached(stage: Stage, kibibytes: int) -> Sample:
    run = stage.shared(live_run)
    return through_a_pipe(stage, kibibytes, [stage.glovebox, "exec", run.id, "--"], {
        "GLOVEBOX_URL": f"unix:{run.client.address}", "GLOVEBOX_TOKEN": run.client.token})


def docker_exec(stage: Stage, kibibytes: int) -> Sample:
    return through_a_pipe(stage, kibibytes, stage.shared(docker.live_container).argv)


ATTACHED = Row("attached", rounds=5, size=100, contenders={
    "Glovebox": partial(attached, kibibytes=128),
    "docker exec": partial(docker_exec, kibibytes=128),
    "Glovebox, small writes": partial(attached, kibibytes=4),
    "docker exec, small writes": partial(docker_exec, kibibytes=4),
}, lines=[
    Line("{size} MiB of output, attached, in writes of 128 KiB", "Glovebox", "docker exec",
         speed_at_least(1), MIB_A_SECOND),
    Line("{size} MiB of output, attached, in writes of 4 KiB", "Glovebox, small writes",
         "docker exec, small writes", speed_at_least(1), MIB_A_SECOND),
])
MORE_OUTPUT = growth("more-output", "{tenfold} KiB of output in a result", in_result, size=100)
MORE_STREAMED = growth("more-streamed", "{tenfold} MiB of output, streamed", streamed, size=10)
