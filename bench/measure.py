"""What a row of the table is made of, and how it is measured."""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from .stage import Stage
from .targets import MILLISECONDS, SHOW_COST, Target, Unit

# Does the work once or several times, checks each outcome, and returns the costs that count. It
# leaves nothing busy in the background, which would be charged to the next contender.
Sample = Callable[[], Sequence[float]]
Contender = Callable[[Stage], Sample]


@dataclass(frozen=True)
class Line:
    """One comparison between two of a row's contenders."""

    work: str  # {size} and {tenfold} stand for the row's size
    ours: str
    peer: str | None
    target: Target
    unit: Unit = MILLISECONDS


@dataclass(frozen=True)
class Row:
    name: str
    contenders: Mapping[str, Contender]
    lines: Sequence[Line]
    rounds: int
    warm_up: int = 1  # rounds that do not count
    size: int = 0


def growth(name: str, work: str, contender: Callable[[Stage, int], Sample], size: int) -> Row:
    """`contender(stage, times)` at ten times the size, beside itself at the usual size."""
    large, usual = "ten times the size", "a tenth of that"
    return Row(name, {large: lambda stage: contender(stage, 10),
                      usual: lambda stage: contender(stage, 1)},
               [Line(work, large, usual, SHOW_COST)], rounds=10, size=size)


@dataclass(frozen=True)
class Figure:
    samples: int
    median: float
    p99: float


def summarize(costs: Sequence[float]) -> Figure:
    """The percentile is by nearest rank, so it is always a value that was measured."""
    return Figure(len(costs), statistics.median(costs),
                  sorted(costs)[math.ceil(len(costs) * 99 / 100) - 1])


def measure(row: Row, stage: Stage) -> dict[str, Figure]:
    """Each round samples every contender, starting with another one, so all meet the same noise."""
    names = list(row.contenders)
    costs: dict[str, list[float]] = {name: [] for name in names}
    with stage.stack:
        samples = {name: row.contenders[name](stage) for name in names}
        for number in range(-row.warm_up, row.rounds):
            first = number % len(names)
            for name in names[first:] + names[:first]:
                measured = samples[name]()
                if number >= 0:
                    costs[name] += measured
    return {name: summarize(costs[name]) for name in names}
