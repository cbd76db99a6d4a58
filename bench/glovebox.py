"""Glovebox as a contender: a server of its own, driven over one kept-alive connection."""

import contextlib
import http.client
import json
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from .measure import Sample, Setup

PATIENCE_SECONDS = 60


def wait_until(condition: Callable[[], bool], what: str) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.01)


class Client:
    def __init__(self, connected: socket.socket) -> None:
        self.connection = http.client.HTTPConnection("localhost")
        self.connection.sock = connected
        self.connection.auto_open = False

    def request(self, method: str, path: str, body: object = None) -> Any:
        self.connection.request(method, path, None if body is None else json.dumps(body).encode(),
                                {"Content-Type": "application/json"})
        response = self.connection.getresponse()
        reply = json.load(response)
        if response.status >= 300:
            raise RuntimeError(f"{method} {path}: {reply}")
        return reply

    def create_run(self) -> str:
        return f"/v1/runs/{self.request('POST', '/v1/runs', {})['run_id']}"

    def execute(self, run: str, *command: str) -> None:
        result = self.request("POST", f"{run}/tools/sandbox.run_command", {"command": command})
        if result["exit_code"] != 0:
            raise RuntimeError(f"{command} failed: {result}")

    def settle(self, pool: int, in_use: int) -> None:
        def is_settled() -> bool:
            executor = self.request("GET", "/v1/status")["executor"]
            return (executor["pooled"], len(executor["sandboxes"])) == (pool, in_use)
        wait_until(is_settled, "the pool to fill")


@contextlib.contextmanager
def serve(setup: Setup, pool: int) -> Iterator[Client]:
    with contextlib.ExitStack() as stack:
        directory = Path(stack.enter_context(
            tempfile.TemporaryDirectory(prefix="glovebox-bench-", dir="/var/tmp")))
        address, config, log = (directory / name for name in ("api.sock", "glovebox.yaml", "log"))
        config.write_text(json.dumps({
            "state_dir": "state",
            "listen": [f"unix:{address}"],
            "sandbox": {"pool": pool, "image": setup.image.name,
                        "image_dir": str(setup.image.parent)},
        }))
        server = stack.enter_context(subprocess.Popen(
            [setup.glovebox, "serve", "--config", config],
            stderr=stack.enter_context(log.open("wb"))))
        stack.callback(server.terminate)
        connection = stack.enter_context(socket.socket(socket.AF_UNIX))
        connection.settimeout(PATIENCE_SECONDS)

        def connect() -> bool:
            if server.poll() is not None:
                raise RuntimeError(log.read_text())
            return connection.connect_ex(str(address)) == 0
        wait_until(connect, "the server")
        yield Client(connection)


@contextlib.contextmanager
def command(setup: Setup) -> Iterator[Sample]:
    pool = 2
    with serve(setup, pool) as client:
        run = client.create_run()
        client.execute(run, "true")
        client.settle(pool, in_use=1)

        def sample() -> float:
            start = time.perf_counter()
            client.execute(run, "true")
            return time.perf_counter() - start
        yield sample


@contextlib.contextmanager
def new_run(setup: Setup, pool: int) -> Iterator[Sample]:
    with serve(setup, pool) as client:
        client.settle(pool, in_use=0)

        def sample() -> float:
            start = time.perf_counter()
            run = client.create_run()
            client.execute(run, "echo", "done")
            seconds = time.perf_counter() - start
            client.request("POST", f"{run}/finish", {})
            client.settle(pool, in_use=0)
            return seconds
        yield sample
