"""A row's figures as text, as Markdown and as JSON."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from .measure import Figure, Line, Row
from .targets import Unit

COLUMNS = ["Row", "Work", "Median", "99th", "Beside", "Median", "99th", "Ratio"]
VERDICTS = {True: "met", False: "missed", None: ""}


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 99.5 else f"{round(value, 4):.3g}"


def amounts(figure: Figure | None, unit: Unit) -> list[str]:
    costs = (figure.median, figure.p99) if figure else ()
    return [f"{number(unit.of(cost))} {unit.label}" for cost in costs] or ["", ""]


@dataclass(frozen=True)
class Outcome:
    """A line with its figures. A peer that was left out leaves no ratio and no verdict."""

    line: Line
    work: str
    ours: Figure
    peer: Figure | None

    @property
    def ratio(self) -> float | None:
        return self.line.target.ratio(self.ours.median, self.peer.median) if self.peer else None

    @property
    def met(self) -> bool | None:
        value = self.ratio if self.line.peer else self.line.unit.of(self.ours.median)
        return None if value is None else self.line.target.is_met(value)

    @property
    def target(self) -> str:
        target = self.line.target
        if target.bound is None:
            return ""
        return (f"{'≥' if target.of_speed else '≤'} {target.bound:g}"
                f"{'×' if self.line.peer else ' ' + self.line.unit.label}")

    @property
    def comparison(self) -> str:
        kind = "speed" if self.line.target.of_speed else "cost"
        return "" if self.ratio is None else f"{number(self.ratio)}× the {kind}"

    def cells(self) -> list[str]:
        return [self.work, *amounts(self.ours, self.line.unit), self.line.peer or "",
                *amounts(self.peer, self.line.unit), self.comparison]


def outcomes(row: Row, figures: Mapping[str, Figure]) -> list[Outcome]:
    sizes = {"size": f"{row.size:,}", "tenfold": f"{10 * row.size:,}"}
    return [Outcome(line, line.work.format(**sizes), figures[line.ours],
                    figures.get(line.peer or "")) for line in row.lines if line.ours in figures]


def first_line(row: Row, contender: str) -> Line:
    return next(line for line in row.lines if contender in (line.ours, line.peer))


def as_text(row: Row, figures: Mapping[str, Figure]) -> Iterator[str]:
    yield f"{row.name:44}{'median':>16}{'99th':>16}{'samples':>9}"
    for name, figure in figures.items():
        median, p99 = amounts(figure, first_line(row, name).unit)
        yield f"  {name:42}{median:>16}{p99:>16}{figure.samples:9}"
    for outcome in outcomes(row, figures):
        ratio, target, verdict = outcome.comparison, outcome.target, VERDICTS[outcome.met]
        parts = [ratio and f"{ratio} of {outcome.line.peer}", target and f"target {target}",
                 verdict]
        if ratio or verdict:
            yield f"  {outcome.work}: {'; '.join(filter(None, parts))}"
    yield ""


def table_line(cells: list[str]) -> str:
    return "|" + "".join(f" {cell} |" if cell else " |" for cell in cells)


MARKDOWN_HEAD = table_line(COLUMNS) + "\n" + table_line(["---"] * len(COLUMNS))


def as_markdown(row: Row, figures: Mapping[str, Figure]) -> Iterator[str]:
    for position, outcome in enumerate(outcomes(row, figures)):
        yield table_line(["" if position else f"`{row.name}`", *outcome.cells()])


def as_json(row: Row, figures: Mapping[str, Figure]) -> Iterator[str]:
    """An object for each contender. `ratio` is its speed against its first line's peer."""
    for name, figure in figures.items():
        first = first_line(row, name)
        baseline, unit = figures.get(first.peer or ""), first.unit
        yield json.dumps({
            "comparison": row.name, "contender": name, "size": row.size, "samples": figure.samples,
            f"median_{unit.key}": unit.of(figure.median), f"p99_{unit.key}": unit.of(figure.p99),
            "ratio": baseline.median / figure.median if baseline else None,
            "lines": [{"work": each.work, "beside": each.line.peer, "ratio": each.ratio,
                       "ratio_of": "speed" if each.line.target.of_speed else "cost",
                       "target": each.line.target.bound, "met": each.met}
                      for each in outcomes(row, figures) if each.line.ours == name]})
