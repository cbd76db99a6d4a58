"""Every comparison. A new peer is a module of contenders, and a line in the rows that it joins."""

from functools import partial

from . import glovebox, runsc
from .measure import Comparison

COMPARISONS = [
    Comparison("command", "Round trip of `true` in a running sandbox", 300, {
        "Glovebox": glovebox.command,
        "runsc exec": runsc.command,
    }, baseline="runsc exec"),
    Comparison("new-run", "From nothing to the output of `echo` in a new sandbox", 100, {
        "Glovebox, pool warm": partial(glovebox.new_run, pool=2),
        "Glovebox, pool empty": partial(glovebox.new_run, pool=0),
        "runsc run": runsc.new_run,
    }, baseline="runsc run"),
]
