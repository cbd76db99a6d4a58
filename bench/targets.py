"""Units and targets. Every sample is a cost, so less is better; a rate is shown as its inverse."""

from dataclasses import dataclass

from .stage import MIB


@dataclass(frozen=True)
class Unit:
    label: str
    key: str  # ends the names of JSON fields
    factor: float
    inverse: bool = False

    def of(self, cost: float) -> float:
        return self.factor / cost if self.inverse else self.factor * cost


MILLISECONDS = Unit("ms", "ms", 1000)
MEBIBYTES = Unit("MiB", "mib", 1 / MIB)
ERRORS = Unit("errors", "errors", 1)
CORES = Unit("cores", "cores", 1)
MIB_A_SECOND = Unit("MiB/s", "mib_per_second", 1 / MIB, inverse=True)  # from seconds a byte
A_SECOND = Unit("a second", "per_second", 1, inverse=True)  # from seconds each


@dataclass(frozen=True)
class Target:
    """A bound on the ratio to a peer, or with no peer on the figure itself."""

    bound: float | None
    of_speed: bool = False  # the ratio is of speeds and has a floor, not of costs with a ceiling

    def ratio(self, cost: float, peer_cost: float) -> float:
        return peer_cost / cost if self.of_speed else cost / peer_cost

    def is_met(self, value: float) -> bool | None:
        if self.bound is None:
            return None
        return value >= self.bound if self.of_speed else value <= self.bound


def speed_at_least(times: float) -> Target:
    return Target(times, of_speed=True)


def at_most(bound: float) -> Target:
    return Target(bound)


SHOW_SPEED, SHOW_COST = Target(None, of_speed=True), Target(None)
