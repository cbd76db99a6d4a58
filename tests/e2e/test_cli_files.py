"""`glovebox run --in` and `--out` against a running gVisor server."""

import json
import os
import stat

import pytest

from harness.cli import Cli

ANALYSIS = """
import collections, csv, json
totals = collections.Counter()
with open("data.csv", newline="") as source:
    rows = csv.reader(source)
    next(rows)
    for region, cents, _ in rows:
        totals[region] += int(cents)
json.dump(totals, open("totals.json", "w"))
print(rows.line_num - 1, "rows")
"""


@pytest.fixture
def cli(server, tmp_path):
    return Cli(tmp_path, GLOVEBOX_URL=server.url)


@pytest.fixture
def project(tmp_path):
    root = tmp_path / "project"
    (root / "empty").mkdir(parents=True)
    (root / ".hidden").write_text("h")
    (root / "tool").write_text("#!/bin/sh\necho ran\n")
    (root / "tool").chmod(0o700)
    (root / "outward").symlink_to(tmp_path / "secret")
    (tmp_path / "secret").write_text("not copied")
    (tmp_path / "alias").symlink_to("project")
    return root


def names_under(directory):
    return sorted(str(path.relative_to(directory)) for path in directory.rglob("*"))


def test_analysis_of_a_50_mb_csv(cli, tmp_path):
    regions = ["north", "east", "south", "west"]
    block = "".join(f'{regions[n % 4]},{n},"note, {"x" * 90}"\n' for n in range(1000))
    (tmp_path / "data.csv").write_text("region,cents,note\n" + block * 500)
    assert (tmp_path / "data.csv").stat().st_size > 50_000_000
    assert cli.ok("run", "--in", "data.csv", "--out", "results", "--",
                  "python3", "-c", ANALYSIS) == b"500000 rows\n"
    assert names_under(tmp_path / "results") == ["totals.json"]
    assert json.loads((tmp_path / "results/totals.json").read_text()) == {
        region: 500 * sum(range(first, 1000, 4)) for first, region in enumerate(regions)}


@pytest.mark.parametrize("path, place", [
    ("project", "project/"), ("project//", "project/"), ("alias", "alias/"), ("project/.", ""),
    ("project/empty/..", ""),
])
def test_a_directory_keeps_its_shape(cli, project, path, place):
    listing = cli.ok("run", "--in", path, "find", "-mindepth", "1", "-printf", r"%P %y %m %l\n")
    assert sorted(line.strip() for line in listing.decode().splitlines()) == sorted([
        *([f"{place[:-1]} d 755"] if place else []),
        f"{place}.hidden f 644", f"{place}empty d 755", f"{place}tool f 755",
        f"{place}outward l 777 {project.parent}/secret"])


def test_a_copied_program_runs_by_its_relative_path(cli, project):
    assert cli.ok("run", "--in", "project/tool", "./tool") == b"ran\n"


def test_in_dot_and_out_dot_edit_in_place(cli, project):
    (project / ".hidden").chmod(0o600)
    assert cli.ok("run", "--in", ".", "--in", "tool", "--out", ".", "sh", "-c",
                  "./tool; echo i >>.hidden; rm tool", cwd=project) == b"ran\n"
    assert names_under(project) == [".hidden", "empty", "outward", "tool"]
    assert (project / ".hidden").read_text() == "hi\n"
    assert stat.S_IMODE((project / ".hidden").stat().st_mode) == 0o600


def test_any_name_goes_in_and_comes_out(cli, tmp_path):
    names = ['報告 "é".txt', "a%2Fb?c#d&e+f", "line\nbreak", r"back\xff", "-rf", os.fsdecode(b"\xff")]
    (tmp_path / "in").mkdir()
    for number, name in enumerate(names):
        (tmp_path / "in" / name).write_bytes(b"x" * number)
    cli.ok("run", "--in", "in", "--out", "out", "cp", "-r", "in", "copy")
    assert {file.name: file.read_bytes() for file in (tmp_path / "out/copy").iterdir()} == {
        name: b"x" * number for number, name in enumerate(names)}


def test_out_belongs_to_the_user_behind_sudo_and_keeps_only_the_executable_bit(cli, tmp_path):
    cli.environment.update(SUDO_UID="4242", SUDO_GID="4343")
    cli.fails(1, "run", "--out", "a/b", "sh", "-c",
              "mkdir c; echo >c/plain; echo >tool; chmod 6777 tool; chmod 600 c/plain; false",
              umask=0o027)
    made = {name: (tmp_path / name).stat() for name in names_under(tmp_path)}
    assert {name: stat.S_IMODE(status.st_mode) for name, status in made.items()} == {
        "a": 0o750, "a/b": 0o750, "a/b/c": 0o750, "a/b/c/plain": 0o640, "a/b/tool": 0o750}
    assert {(status.st_uid, status.st_gid) for status in made.values()} == {(4242, 4343)}
    assert tmp_path.stat().st_uid == 0


def test_out_follows_no_link_that_is_already_there(cli, tmp_path):
    out, outside = tmp_path / "out", tmp_path / "outside"
    out.mkdir()
    outside.mkdir()
    (outside / "kept").write_text("kept")
    (out / "directory").symlink_to(outside)
    (out / "soft").symlink_to(outside / "kept")
    (out / "hard").hardlink_to(outside / "kept")
    message = cli.fails(125, "run", "--out", "out", "sh", "-c",
                        "mkdir directory; echo new | tee directory/kept hard soft")
    assert "--out lacks 1 file: directory/kept: a link or a file is where" in message
    assert [(file.name, file.read_text()) for file in outside.iterdir()] == [("kept", "kept")]
    assert (out / "soft").read_text() == (out / "hard").read_text() == "new\n"


def test_out_copies_no_link_and_shows_names_safely(cli, tmp_path):
    (tmp_path / "out/\x1b[2J").mkdir(parents=True)
    message = cli.fails(125, "run", "--out", "out", "sh", "-c",
                        "ln -s /etc/passwd link; echo >'\x1b[2J'")
    assert r"\x1b[2J: cannot put it in place" in message
    assert names_under(tmp_path / "out") == ["\x1b[2J"]


def test_out_fails_when_the_listing_is_cut(start_server, tmp_path):
    server = start_server({"sandbox": {"pool": 0, "files_changed_max": 3}})
    message = Cli(tmp_path, GLOVEBOX_URL=server.url).fails(
        125, "run", "--out", ".", "touch", "a", "b", "c", "d")
    assert "--out is incomplete: more than 3 files changed" in message
