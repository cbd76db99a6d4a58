"""Change tracking: what untouched files cost, and what open and changed ones do."""

import hashlib
import itertools

from ..api import Run
from ..glovebox import live_run
from ..measure import Line, Row, Sample, growth
from ..stage import MIB, Stage, expect, guest_script, timed, wait_until
from ..targets import at_most
from .round_trip import BATCH, glovebox, trips


def among_files(stage: Stage, times: int = 1) -> Run:
    run, count = live_run(stage), times * stage.size
    run.execute(*guest_script("files", "tree", count, "untouched"))
    listed = run.shell("python3", "-c", "import glob; print(len(glob.glob('tree/*/*')))")
    expect(int(listed), count, "the number of files")
    run.execute("sync")
    return run


def beside_large_file(stage: Stage) -> Run:
    run = live_run(stage)
    result = run.execute("dd", "if=/dev/zero", "of=large", "bs=1M", f"count={stage.size}",
                         "conv=fsync")
    expect([each["size_bytes"] for each in result["files_changed"]], [stage.size * MIB],
           "the large file's size")
    return run


def start_writer(run: Run, kind: str, mebibytes: int) -> str:
    process = run.tool("process.start", command=guest_script("writers", kind, mebibytes))
    read = run.tool("process.read", process_id=process["process_id"], wait_seconds=60)
    expect(read["stdout"], "ready\n", f"the {kind}'s first line")
    run.execute("true")
    return str(process["process_id"])


def beside_growing_log(stage: Stage) -> Sample:
    """The writer stops between turns, so that the other contenders do not pay for it."""
    run = live_run(stage)
    writer = start_writer(run, "log", stage.size)
    run.tool("process.signal", process_id=writer, signal="STOP")

    def sample() -> list[float]:
        run.tool("process.signal", process_id=writer, signal="CONT")
        seconds, results = zip(*(timed(run.execute, "true") for _ in range(BATCH)))
        run.tool("process.signal", process_id=writer, signal="STOP")
        expect({(change["path"], change["size_bytes"] > stage.size * MIB)
                for result in results for change in result["files_changed"]}, {("log", True)},
               "files_changed")
        return list(seconds)
    return sample


def beside_idle_database(stage: Stage) -> Sample:
    run = live_run(stage)
    start_writer(run, "database", max(1, stage.size // 10))
    wait_until(lambda: not run.execute("sleep", "0.1")["files_changed"], "the last changes")
    return trips(run)


def changes(run: Run) -> Sample:
    versions = itertools.count()
    run.execute("touch", "note")

    def change() -> float:
        text = str(next(versions))
        seconds, result = timed(run.execute, "sh", "-c", f"printf {text} >note")
        expect(result["files_changed"],
               [{"path": "note", "change": "MODIFIED", "size_bytes": len(text),
                 "sha256": hashlib.sha256(text.encode()).hexdigest()}], "files_changed")
        return seconds
    return lambda: [change() for _ in range(BATCH)]


def rewrites(stage: Stage, times: int) -> Sample:
    run, count, versions = live_run(stage), times * stage.size, itertools.count()

    def sample() -> list[float]:
        text = str(next(versions))
        seconds, result = timed(run.execute, *guest_script("files", "tree", count, text))
        expect([each["sha256"] for each in result["files_changed"]],
               [hashlib.sha256(text.encode()).hexdigest()] * count, "files_changed")
        return [seconds]
    return sample


MANY = Row("many-files", rounds=30, size=50_000, contenders={
    "Glovebox": lambda stage: trips(among_files(stage)),
    "an empty workspace": glovebox,
}, lines=[
    Line("Round trip among {size} untouched files", "Glovebox", "an empty workspace", at_most(1.5)),
])
LARGE = Row("large-file", rounds=20, size=1024, contenders={
    "Glovebox": lambda stage: changes(beside_large_file(stage)),
    "an empty workspace": lambda stage: changes(live_run(stage)),
}, lines=[
    Line("One file changed beside an untouched one of {size} MiB", "Glovebox",
         "an empty workspace", at_most(1.5)),
])
OPEN = Row("open-files", rounds=30, size=1024, contenders={
    "Glovebox, a log": beside_growing_log,
    "Glovebox, a database": beside_idle_database,
    "an empty workspace": glovebox,
}, lines=[
    Line("Round trip beside a growing log of {size} MiB", "Glovebox, a log", "an empty workspace",
         at_most(1.5)),
    Line("Round trip beside an idle open database of a tenth of that", "Glovebox, a database",
         "an empty workspace", at_most(1.5)),
])
MORE_UNTOUCHED = growth("more-files", "One file changed among {tenfold} untouched",
                        lambda stage, times: changes(among_files(stage, times)), size=5000)
MORE_CHANGED = growth("more-changes", "A command that changes {tenfold} files", rewrites, size=100)
