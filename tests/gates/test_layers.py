"""The shape of the source: includes run one way, and one directory has the SQL on runs."""

import collections
import re
import subprocess

import pytest

from harness.build import BUILD, ROOT

SOURCE = ROOT / "src"
WORKER = SOURCE / "worker"
LAYERS = re.search(r"set\(layers ([^)]+)\)", (ROOT / "CMakeLists.txt").read_text())[1].split()
# The files of other modules that are in a circle. No file may join them.
KNOWN_CIRCLES = {
    "workspace": {"files", "tracker", "volume"},
    "wire": {"client/client", "client/voucher"},
    "db": {"db", "driver", "migrate", "pool"},
    "artifacts": {"catalog/catalog", "catalog/ledger", "store/adapter", "store/store"},
    "config": {"config", "document", "key", "match", "sections/cluster", "sections/egress",
               "sections/sandbox", "sections/service", "sections/storage", "sections/worker",
               "suggest", "value"},
}
CORE = {"calls", "cluster", "common", "egress", "executors", "runs"}
COMMENT_OR_STRING = re.compile(r"""/\*.*?\*/|'(?:\\.|[^'\\])'|"((?:\\.|[^"\\])*)\"""", re.S)
SQL_ON_RUNS = re.compile(r"\b(?:FROM|INTO|JOIN|UPDATE)\s+(?:runs|run_labels)\b")


def includes(file, root=SOURCE):
    names = re.findall(r'^#include "(.+)"', file.read_text(), re.M)
    return [base / name for name in names for base in (root, file.parent) if (base / name).exists()]


def in_circles(directory, root=SOURCE):
    """The files that include themselves by way of others. A source and its header count as one."""
    reaches = {}
    for file in directory.rglob("*.[ch]"):
        unit = file.with_suffix("")
        reaches.setdefault(unit, set()).update(
            {header.with_suffix("") for header in includes(file, root)} - {unit})
    for through, further in reaches.items():
        for reached in reaches.values():
            if through in reached:
                reached |= further
    return {str(unit.relative_to(directory)) for unit in reaches if unit in reaches[unit]}


def has_sql_on_runs(text):
    return bool(SQL_ON_RUNS.search(" ".join(COMMENT_OR_STRING.findall(text))))


def test_includes_run_downwards():
    for file in SOURCE.rglob("*.[ch]"):
        for header in includes(file):
            below, above = (LAYERS.index(path.relative_to(SOURCE).parts[0])
                            for path in (header, file))
            assert below <= above, f"{file} includes {header}"


@pytest.mark.parametrize("module", LAYERS)
def test_a_module_has_no_circle_of_includes(module):
    assert in_circles(SOURCE / module) <= KNOWN_CIRCLES.get(module, set())


def test_a_circle_through_sources_is_seen(tmp_path):
    (tmp_path / "m").mkdir()
    for name, other in ("ab", "bc", "cc"):
        (tmp_path / f"m/{name}.h").touch()
        (tmp_path / f"m/{name}.c").write_text(f'#include "m/{name}.h"\n#include "m/{other}.h"\n')
    assert not in_circles(tmp_path / "m", tmp_path)
    (tmp_path / "m/c.c").write_text('#include "m/a.h"\n')
    assert in_circles(tmp_path / "m", tmp_path) == {"a", "b", "c"}


def test_the_workers_core_knows_of_no_front():
    for directory in CORE | {"operations"}:
        allowed = {"common"} if directory == "common" else CORE | {directory, "worker.h"}
        for file in (WORKER / directory).rglob("*.[ch]"):
            reached = {header.relative_to(WORKER).parts[0] for header in includes(file)
                       if header.is_relative_to(WORKER)}
            assert reached <= allowed, file


def test_only_the_owner_has_sql_on_runs():
    assert has_sql_on_runs('"SELECT 1 FROM "\n    "runs"')
    assert not has_sql_on_runs('/* "FROM runs" */')
    owners = {file.parent for file in SOURCE.rglob("*.[ch]") if has_sql_on_runs(file.read_text())}
    assert owners == {WORKER / "runs"}


def test_no_two_modules_define_one_name():
    """The linker would take whichever archive it met first, and say nothing."""
    archives = list((BUILD / "src").rglob("libgb_*.a"))
    table = subprocess.check_output(["nm", "--defined-only", "--extern-only", *archives], text=True)
    names = collections.Counter(re.findall(r" [TDBR] (gb_\w+)", table))
    assert len(names) > 500 and [name for name, count in names.items() if count > 1] == []
