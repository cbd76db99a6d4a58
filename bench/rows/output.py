"""A command's output, in its result and as a stream."""

import base64
import json

from ..glovebox import live_run
from ..measure import Sample, growth
from ..stage import MIB, Stage, expect, timed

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


MORE_OUTPUT = growth("more-output", "{tenfold} KiB of output in a result", in_result, size=100)
MORE_STREAMED = growth("more-streamed", "{tenfold} MiB of output, streamed", streamed, size=10)
