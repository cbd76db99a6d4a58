"""The benchmark still runs, and judges its figures rightly. The figures are not judged here."""

import json
import subprocess
import sys

import pytest

from harness.build import ROOT

TABLE = ["new-run", "used-before", "first-pandas", "cold-start", "root-start",
         "command", "door", "attached", "cell", "pandas",
         "many-files", "large-file", "open-files", "project", "git-status", "npm", "upload",
         "download", "tunnels", "export", "idle", "burst",
         "neighbour", "greedy", "fork", "keep", "layers"]
GROWTH = ["more-files", "more-changes", "more-output", "more-streamed", "more-sandboxes",
          "more-tunnels", "more-artifacts", "more-rows"]
pytestmark = [pytest.mark.long, pytest.mark.once]


def bench(*options):
    return subprocess.run([sys.executable, "-B", "-m", "bench", "--rounds=1", "--shrink=50",
                           *options], cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True,
                          timeout=900).stdout.splitlines()


@pytest.mark.parametrize("options, rows", [([], TABLE), (["--growth"], GROWTH)],
                         ids=["table", "growth"])
def test_every_row_is_measured(options, rows):
    figures = [json.loads(line) for line in bench("--json", *options)]
    assert list(dict.fromkeys(figure["comparison"] for figure in figures)) == rows
    times = {(each["comparison"], each["contender"]): each.get("median_ms") for each in figures}
    for figure in figures:
        for line in figure["lines"]:
            assert (line["met"] is None) == (line["target"] is None)
            if "median_ms" not in figure:
                continue
            cost = figure["median_ms"] / times[figure["comparison"], line["beside"]]
            of_speed = line["ratio_of"] == "speed"
            assert line["ratio"] == pytest.approx(1 / cost if of_speed else cost)
            if line["target"]:
                assert line["met"] == (line["ratio"] >= line["target"] if of_speed else
                                       line["ratio"] <= line["target"])


def test_a_line_without_its_peer_gets_no_ratio_and_no_verdict():
    head, _, line = bench("--markdown", "--only=new-run", "--skip=docker")
    assert head in (ROOT / "docs/performance.md").read_text()
    cells = [cell.strip() for cell in line.split("|")[1:-1]]
    assert cells[0] == "`new-run`" and cells[2].endswith(" ms")
    assert cells[5:] == ["", "", ""]
    (figure,) = map(json.loads, bench("--json", "--only=new-run", "--skip=docker"))
    assert [(line["target"], line["met"]) for line in figure["lines"]] == [(30, None)]


def test_a_small_host_can_keep_fewer_idle_sandboxes():
    figures = map(json.loads, bench("--json", "--only=idle", "--idle=3"))
    assert {figure["size"] for figure in figures} == {3}
