"""Help, wrong usage, and the mistakes that are caught before any server is asked."""

import os
import re

import pytest

from harness.cli import Cli
from harness.host import verbs


@pytest.fixture
def cli(tmp_path):
    return Cli(tmp_path, GLOVEBOX_URL=f"unix:{tmp_path}/nobody.sock")


def test_every_listed_command_has_help(cli):
    for command in verbs():
        assert cli.ok(*command.split(), "--help").decode().startswith(f"Usage: glovebox {command}")
    assert cli.ok("help", "run") == cli.ok("run", "-h")


def test_version(cli):
    assert re.fullmatch(rb"glovebox \d+\.\d+\.\d+\n", cli.ok("--version"))


def test_output_that_cannot_be_written_is_a_failure(cli):
    with open("/dev/full", "wb") as full:
        assert "cannot write to stdout" in cli.fails(1, "--version", stdout=full)


@pytest.mark.parametrize("arguments, status, words", [
    ([], 2, "Usage: glovebox COMMAND"),
    (["rnu"], 2, 'did you mean "run"?'),
    (["\x1b[2J"], 2, r'unknown command "\x1b[2J"'),
    (["config"], 2, "config check"),
    (["config", "chekc"], 2, 'did you mean "check"?'),
    (["ps", "--jsno"], 2, 'did you mean "--json"?'),
    (["ps", "--json=1"], 2, "--json takes no value"),
    (["ps", "extra"], 2, 'unexpected argument "extra"'),
    (["cancel"], 1, "either run ids or --label"),
    (["cancel", "../drain"], 1, "is no run id"),
    (["cancel", "--label", "team"], 1, "KEY=VALUE"),
    (["ps"], 1, "nobody.sock (No such file or directory): start one"),
    (["run", "-it", "true"], 125, "stdin is not a terminal"),
    (["run", "-t", "--json", "true"], 125, "cannot go with -t"),
    (["run", "-ix", "true"], 125, 'unknown option "-ix"'),
    (["run", "-e", "=a", "true"], 125, "NAME=VALUE"),
    (["exec", "r1"], 125, "missing RUN -- COMMAND"),
    (["exec", "../r1", "true"], 125, "is no run id"),
    (["start", "--lease", "0"], 1, "whole number of seconds"),
    (["cp", "a", "./b:c"], 1, "one local path and one RUN:PATH"),
    (["forward", "r1", "70000"], 1, "is not like 8000"),
    (["forward", "r1", ":0:80"], 1, "is not like 8000"),
    (["run"], 125, "missing COMMAND"),
    (["run", "--time", "5", "true"], 125, 'did you mean "--timeout"?'),
    (["run", "--out", "--", "true"], 125, "--out needs a value"),
    (["run", "--out=a", "--out=b", "true"], 125, "--out is given twice"),
    (["run", "--timeout", "0", "true"], 125, "whole number of seconds"),
    (["run", "--timeout=-5", "true"], 125, "whole number of seconds"),
    (["run", "--timeout=" + "9" * 30, "true"], 125, "whole number of seconds"),
    (["run", "--memory", "lots", "true"], 125, "--memory"),
    (["run", "echo", b"\xff"], 125, "word 2 of the command is not UTF-8"),
    (["run", "--config", "a.yaml", "true"], 125, "GLOVEBOX_URL names another"),
    (["run", "--out", "/dev/null/x", "true"], 125, "cannot write to --out /dev/null/x"),
])
def test_wrong_usage(cli, arguments, status, words):
    assert words in cli.fails(status, *arguments)


@pytest.mark.parametrize("paths, words", [
    (["missing.csv"], "cannot copy in missing.csv: No such file"),
    (["dangling"], "a link to something that does not exist"),
    (["special/pipe"], "send it to stdin with -i"),
    (["special"], "cannot copy in special/pipe: it is a pipe"),
    (["a/data", "b/data"], "would both be /workspace/data"),
    (["a/.", "b/."], "would both be /workspace/data"),
])
def test_inputs_are_checked_first(cli, tmp_path, paths, words):
    for name in ("a", "b/data", "special"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "a/data").touch()
    (tmp_path / "dangling").symlink_to("nowhere")
    os.mkfifo(tmp_path / "special/pipe")
    assert words in cli.fails(125, "run", *[f"--in={path}" for path in paths], "--out=o", "true")
    assert not (tmp_path / "o").exists()


@pytest.mark.parametrize("name, value", [
    ("GLOVEBOX_URL", "localhost:7480"),
    ("GLOVEBOX_URL", "file:///dev/null"),
    ("GLOVEBOX_URL", "unix:"),
    ("GLOVEBOX_TOKEN", "secret\r\nX-Other: 1"),
    ("GLOVEBOX_CA_FILE", "missing.pem"),
])
def test_a_bad_variable_is_named(cli, name, value):
    cli.environment[name] = value
    message = cli.fails(1, "ps")
    assert name in message and "secret" not in message and "cannot reach" not in message
