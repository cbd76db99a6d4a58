"""What a row's contenders are set up with, and how they check their work."""

import contextlib
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar, cast

T = TypeVar("T")
MIB = 2 ** 20
PATIENCE_SECONDS = 300


class Failure(Exception):
    """Work that went wrong. Its row then has no figures."""


class Refusal(Failure):
    """An error that a server replied with."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def expect(got: object, wanted: object, what: str) -> None:
    if got != wanted:
        raise Failure(f"{what}: expected {wanted!r:.300}, got {got!r:.300}")


def wait_until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise Failure(f"gave up waiting for {what}")
        time.sleep(0.01)


def timed(work: Callable[..., T], *arguments: Any, **options: Any) -> tuple[float, T]:
    start = time.perf_counter()
    outcome = work(*arguments, **options)
    return time.perf_counter() - start, outcome


def guest_script(name: str, *arguments: object) -> list[str]:
    """The command that runs bench/guest/NAME.py in any sandbox, and leaves no file there."""
    source = (Path(__file__).parent / "guest" / f"{name}.py").read_text()
    return ["python3", "-c", source, *map(str, arguments)]


@dataclass
class Stage:
    """Owns what is started for a row. Its `outer` stage owns what lasts for all the rows."""

    glovebox: Path
    image: Path  # a name in the image directory
    size: int = 0  # of the row's work, in the unit of its title
    outer: "Stage | None" = None
    stack: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)
    made: dict[object, object] = field(default_factory=dict)

    def inner(self, size: int) -> "Stage":
        return Stage(self.glovebox, self.image, size, self)

    def enter(self, manager: contextlib.AbstractContextManager[T]) -> T:
        return self.stack.enter_context(manager)

    def directory(self) -> Path:
        return Path(self.enter(tempfile.TemporaryDirectory(prefix="glovebox-bench-")))

    def shared(self, make: Callable[..., T], *arguments: object) -> T:
        """`make(stage, *arguments)`, called once for this row."""
        if (make, arguments) not in self.made:
            self.made[make, arguments] = make(self, *arguments)
        return cast(T, self.made[make, arguments])

    def lasting(self, make: Callable[["Stage"], T]) -> T:
        """`make(stage)`, called once for all the rows."""
        return (self.outer or self).shared(make)
