"""examples/typescript, with a client that is generated from a running server's document."""

import contextlib
import os
import shutil
import subprocess

import pytest

from harness.build import ROOT
from harness.mcp import NODE
from harness.openapi import TOOLS, need_tools
from harness.server import Server
from harness.tenants import client, free_port

pytestmark = [pytest.mark.long, pytest.mark.once]


@pytest.fixture
def server():
    need_tools()
    with contextlib.closing(Server()) as made:
        made.address = f"127.0.0.1:{free_port()}"
        made.configure({"auth_mode": "token", "listen": [made.url, made.address]})
        yield made.start()


def test_a_generated_client_works_and_is_typed(server, tmp_path):
    project = shutil.copytree(ROOT / "examples/typescript", tmp_path / "project",
                              ignore=shutil.ignore_patterns("node_modules"))
    (project / "node_modules").symlink_to(TOOLS / "node_modules")
    environment = {"PATH": f"{NODE.readlink().parent}:{os.defpath}", "HOME": str(tmp_path),
                   "NPM_CONFIG_UPDATE_NOTIFIER": "false",
                   "GLOVEBOX_URL": f"http://{server.address}",
                   "GLOVEBOX_TOKEN": client(server, "acme").token}

    def npm_run(script, status=0):
        done = subprocess.run(["npm", "run", "--silent", script], cwd=project, env=environment,
                              capture_output=True, text=True, timeout=300)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    npm_run("generate")
    assert npm_run("start") == "Words: 4\nCREATED count\nReading missing.txt: not_found\n"

    source = project / "count_words.ts"
    source.write_text(source.read_text().replace("result.stdout", "result.stdoot")
                      .replace("timeout_seconds: 60", 'timeout_seconds: "60"'))
    complaints = npm_run("start", status=2)
    assert "'stdoot' does not exist" in complaints and "to type 'number'" in complaints
