"""The benchmarks still run. Their figures are not judged here."""

import json
import subprocess
import sys

from harness.build import ROOT


def test_every_contender_is_measured():
    output = subprocess.run([sys.executable, "-m", "bench", "--rounds", "1", "--json"], cwd=ROOT,
                            stdout=subprocess.PIPE, check=True, timeout=300).stdout
    figures = {figure["contender"]: figure for figure in map(json.loads, output.splitlines())}
    assert {"Glovebox, pool warm", "Glovebox, pool empty", "runsc run"} <= figures.keys()
    ours, theirs = figures["Glovebox"], figures["runsc exec"]
    assert ours["ratio"] == theirs["median_ms"] / ours["median_ms"]
