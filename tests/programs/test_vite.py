"""A real development server, seen from a real browser through the ingress."""

import contextlib
import io
import tarfile
from pathlib import Path

import pytest

from harness.browser import Browser
from harness.ingress import listening, open_port
from harness.server import Server
from harness.waiting import wait_for

pytest_plugins = ["harness.sealed_fixture"]
pytestmark = [pytest.mark.long, pytest.mark.once]

PACKAGES = Path("/var/cache/glovebox-test/vite")
PORT = 5173


def project():
    if not (PACKAGES / "installed").exists():
        pytest.skip("Vite is missing: run scripts/install-vite")
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for path in (*(Path(__file__).parent / "vite").iterdir(), PACKAGES / "node_modules"):
            tar.add(path, path.name)
    return packed.getvalue()


def await_heading(browser, text):
    wait_for(lambda: browser.evaluate("document.querySelector('h1')?.textContent") == text,
             f"the page to say {text}", 120)


def test_an_edit_reloads_the_page(network, tmp_path):
    with (contextlib.closing(Server(listening(), prefix=network.prefix)) as server,
          server.start().api.start_run(image="programs") as run):
        run.api.request("PUT", f"{run.path}/fs/tree?path=site", project()).ok()
        process = run.tool("process.start", command=["npx", "vite"],
                           working_directory="site").ok()["process_id"]
        said = []

        def is_ready():
            read = run.tool("process.read", process_id=process, wait_seconds=5).ok()
            assert read["state"] == "running", read
            said.append(read["stdout"])
            return f"localhost:{PORT}" in "".join(said)
        wait_for(is_ready, "Vite", 120)

        with contextlib.closing(Browser(network, tmp_path, open_port(run, PORT))) as browser:
            await_heading(browser, "Hello from the sandbox")
            wait_for(lambda: browser.evaluate("window.connected"), "the WebSocket", 120)
            run.tool("workspace.edit_text", path="site/main.js", old="Hello from the sandbox",
                     new="Edited from outside").ok()
            await_heading(browser, "Edited from outside")
