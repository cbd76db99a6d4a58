"""Running programs on the host."""

import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path

from .stage import PATIENCE_SECONDS, Failure, Stage, wait_until

# Runs a command in some sandbox, fails unless it exits with 0, and returns its standard output.
Shell = Callable[..., str]


def output_of(*argv: str | Path) -> str:
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True,
                          timeout=PATIENCE_SECONDS)
    if done.returncode != 0:
        raise Failure(f"{Path(argv[0]).name} exited with {done.returncode}: {done.stderr[-2000:]}")
    return done.stdout


def start_daemon(stage: Stage, argv: Sequence[str | Path], ready: Callable[[], object]) -> int:
    """Gives its process id once it is ready, and stops it with the stage."""
    log = stage.directory() / "log"
    with log.open("wb") as stream:
        process = stage.enter(subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=stream,
                                               stderr=stream))
    stage.stack.callback(process.terminate)

    def has_started() -> object:
        if process.poll() is not None:
            raise Failure(f"a server did not start: {log.read_text()[-2000:]}")
        return ready()
    wait_until(has_started, "a server to start")
    return process.pid
