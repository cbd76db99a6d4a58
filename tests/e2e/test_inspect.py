"""The provider for Inspect, installed as a package and run by Inspect itself."""

import contextlib
import json
import shutil
import subprocess

import pytest

from harness.build import ROOT
from harness.mcp import PYTHON, need_python_clients
from harness.server import Server

pytest_plugins = ["harness.sealed_fixture"]
pytestmark = pytest.mark.long

COMPOSE = """
services:
  default:
    image: base
    command: tail -f /dev/null
    init: true
    working_dir: /srv/app
    environment: [COLOUR=red]
    mem_limit: 600m
    network_mode: none
"""


@pytest.fixture(scope="module")
def server(network):
    settings = {"policy": {"root": "allow"}}
    with contextlib.closing(Server(settings, prefix=network.prefix)) as started:
        yield started.start()


@pytest.fixture(scope="module")
def installed(network, tmp_path_factory):
    need_python_clients()
    scratch = tmp_path_factory.mktemp("provider")
    source = shutil.copytree(ROOT / "sdk/python", scratch / "source")
    done = network.run(PYTHON, "-m", "pip", "install", "--no-index", "--no-build-isolation",
                       "--prefix", scratch / "prefix", f"{source}[inspect]")
    assert done.returncode == 0, done.stderr
    return next((scratch / "prefix").glob("lib/python*/site-packages"))


@pytest.fixture
def inspect(network, server, installed, tmp_path):
    def run(script, *arguments):
        return subprocess.run(
            [*network.prefix, "env", f"--chdir={tmp_path}", f"GLOVEBOX_URL={server.url}",
             f"PYTHONPATH={installed}", f"HOME={tmp_path}", PYTHON, "-B",
             ROOT / "tests/e2e/inspect_tasks" / script, *map(json.dumps, arguments)],
            capture_output=True, text=True, timeout=900)
    return run


def outcome(done):
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def runs(server):
    return server.api.request("GET", "/v1/runs?label=inspect%3Dsample").ok()["runs"]


def test_every_check_of_inspects_self_check_passes(inspect):
    outcomes = outcome(inspect("checks.py"))
    assert len([name for name in outcomes if name.startswith("test_")]) >= 45
    failures = "\n".join(filter(None, outcomes.values()))
    assert not failures, failures


@pytest.mark.parametrize("config, seen", [
    ({"env": {"COLOUR": "blue"}}, "sandbox /workspace blue"),
    ("compose.yaml", "root /srv/app red")])
def test_a_task_runs_with_the_mock_model(server, inspect, tmp_path, config, seen):
    (tmp_path / "compose.yaml").write_text(COMPOSE)
    ended = outcome(inspect("task.py", config))
    assert not ended["error"], ended["error"]
    assert ended["answers"] == [[f"{name} {seen} new\n", "[]"] for name in ("first", "second")]
    assert {run["state"] for run in runs(server)} == {"finished"}
    assert (runs(server)[0]["limits"]["memory_bytes"] == 600 << 20) == (config == "compose.yaml")


def test_tasks_with_the_same_dockerfile_have_images_of_their_own(installed, tmp_path):
    for task in "ab":
        (tmp_path / task / "environment").mkdir(parents=True)
        (tmp_path / task / "environment/Dockerfile").write_text("FROM base\nCOPY . /app\n")
    names = subprocess.check_output(["env", f"PYTHONPATH={installed}", PYTHON, "-B", "-c", """
from glovebox.inspect_sandbox import GloveboxConfig
for task in "a", "b", "b/../a":
    print(GloveboxConfig(dockerfile=f"{task}/environment/Dockerfile").image_name())
"""], cwd=tmp_path).split()
    assert names[0] == names[2] != names[1]


@pytest.mark.parametrize("name, text, complaint", [
    ("Dockerfile", "FROM base\n", "glovebox image build -f"),
    ("compose.yaml", COMPOSE + "    privileged: true\n", "asks with privileged"),
    ("compose.yaml", COMPOSE + "  other:\n    image: base\n", "one service"),
    ("compose.yaml", COMPOSE.replace("base", "registry.example.com/app:1"),
     "image import registry.example.com/app:1 NAME")], ids=range(4))
def test_what_cannot_be_done_is_refused_by_name(inspect, tmp_path, name, text, complaint):
    (tmp_path / name).write_text(text)
    done = inspect("task.py", name)
    assert complaint in done.stdout + done.stderr
