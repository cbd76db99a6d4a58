"""A client of Glovebox's HTTP API, on one kept-alive connection."""

import http.client
import json
import socket
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from .stage import MIB, PATIENCE_SECONDS, Failure, Refusal, expect, timed

IDLE_SECONDS = 60  # The server hangs up after 75.


class Client(http.client.HTTPConnection):
    def __init__(self, address: Path, token: str) -> None:
        super().__init__("localhost", blocksize=MIB)
        self.address, self.token, self.used_at = address, token, 0.0

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.connect(str(self.address))
        self.sock.settimeout(PATIENCE_SECONDS)

    def open(self, method: str, path: str, body: bytes | BinaryIO | None = None,
             **headers: str) -> http.client.HTTPResponse:
        if time.monotonic() - self.used_at > IDLE_SECONDS:
            self.close()
        self.request(method, path, body, {"Authorization": f"Bearer {self.token}", **headers})
        response = self.getresponse()
        self.used_at = time.monotonic()
        if response.status >= 300:
            raise Refusal(response.status, f"{method} {path}: {response.read().decode()}")
        return response

    def call(self, method: str, path: str, body: object = None) -> Any:
        return json.load(self.open(method, path,
                                   None if body is None else json.dumps(body).encode()))

    def new_run(self, **settings: object) -> "Run":
        return Run(self, f"/v1/runs/{self.call('POST', '/v1/runs', settings)['run_id']}")


@dataclass(frozen=True)
class Run:
    client: Client
    path: str

    @property
    def id(self) -> str:
        return self.path.rpartition("/")[2]

    def tool(self, name: str, **arguments: object) -> Any:
        return self.client.call("POST", f"{self.path}/tools/{name}", arguments)

    def execute(self, *command: str, **options: object) -> Any:
        result = self.tool("sandbox.run_command", command=command, **options)
        if result["exit_code"] != 0 or result["egress_refused"]:
            raise Failure(f"{command[0]} ended with {result['killed_by'] or result['exit_code']}: "
                          f"{result['stderr'][-2000:]} {result['egress_refused'] or ''}")
        return result

    def shell(self, *command: str, **options: object) -> str:
        return str(self.execute(*command, **options)["stdout"])

    def true(self, fresh: bool = False) -> float:
        """The seconds of one round trip. `fresh` says whether it is the sandbox's first."""
        seconds, result = timed(self.execute, "true")
        expect([result[key] for key in ("stdout", "stderr", "files_changed", "workspace_fresh")],
               ["", "", [], fresh], "the result of true")
        return seconds

    def finish(self) -> None:
        expect(self.client.call("POST", f"{self.path}/finish", {})["state"], "finished", "a run")
