"""What a benchmark is made of, and how it is measured."""

import contextlib
import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

WARM_UP_ROUNDS = 3


@dataclass(frozen=True)
class Setup:
    glovebox: Path
    image: Path  # a name in the image directory


# Does the work once, checks the outcome, and returns the seconds that count. It leaves nothing
# busy in the background, which would be charged to the next contender.
Sample = Callable[[], float]
Contender = Callable[[Setup], contextlib.AbstractContextManager[Sample]]


@dataclass(frozen=True)
class Comparison:
    name: str
    title: str
    rounds: int
    contenders: Mapping[str, Contender]
    baseline: str  # the contender that ratios refer to


@dataclass(frozen=True)
class Figure:
    comparison: str
    contender: str
    samples: int
    median_ms: float
    p99_ms: float
    ratio: float  # the baseline's median over this one; above 1 is faster


def percentile(values: Sequence[float], percent: int) -> float:
    """By nearest rank, so it is always a value that was measured."""
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1]


def measure(comparison: Comparison, setup: Setup, rounds: int) -> list[Figure]:
    """Each round samples every contender, starting with another one, so all meet the same noise."""
    names = list(comparison.contenders)
    times: dict[str, list[float]] = {name: [] for name in names}
    with contextlib.ExitStack() as stack:
        samples = {name: stack.enter_context(comparison.contenders[name](setup)) for name in names}
        for number in range(-WARM_UP_ROUNDS, rounds):
            first = number % len(names)
            for name in names[first:] + names[:first]:
                seconds = samples[name]()
                if number >= 0:
                    times[name].append(1000 * seconds)
    medians = {name: statistics.median(times[name]) for name in names}
    return [Figure(comparison.name, name, rounds, medians[name], percentile(times[name], 99),
                   medians[comparison.baseline] / medians[name]) for name in names]
