"""MCP clients: the official ones, through tests/mcp/driver.js, and plain ones that hide nothing."""

import itertools
import json
import os
import queue
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest

from .build import GLOVEBOX, ROOT

PACKAGES = Path("/var/cache/glovebox-test/mcp")
NODE = PACKAGES / "node"
PYTHON = Path("/var/cache/glovebox-test/python-clients/bin/python")
STATELESS = "2026-07-28"
ENVELOPE = {"io.modelcontextprotocol/protocolVersion": STATELESS,
            "io.modelcontextprotocol/clientCapabilities": {}}


def need_packages():
    if not (PACKAGES / "installed").exists():
        pytest.skip("the official MCP clients are missing: run scripts/install-mcp-clients")


def need_python_clients():
    if not (PYTHON.parents[1] / "installed").exists():
        pytest.skip("Inspect and the Python MCP client are missing: "
                    "run scripts/install-python-clients")


def is_part(part, whole):
    if isinstance(part, dict):
        return all(name in whole and is_part(part[name], whole[name]) for name in part)
    if isinstance(part, list):
        return len(part) == len(whole) and all(map(is_part, part, whole))
    return part == whole


def structure(result):
    """The structure of a tool's good result, which its text must repeat."""
    assert not result["isError"], result
    assert is_part(json.loads(result["content"][0]["text"]), result["structuredContent"])
    return result["structuredContent"]


def failure(result, code):
    """Asserts that a tool failed in this way, and gives what it said."""
    said = json.loads(result["content"][0]["text"])
    assert result["isError"] and said["error"]["code"] == code, result
    return said


def blocks(result, kind):
    return [block for block in result["content"] if block["type"] == kind]


class Tools:
    """Shorthands, for a class that has `call`."""

    def ok(self, name, **arguments):
        return structure(self.call(name, **arguments))

    def sh(self, script, **arguments):
        return self.ok("sandbox_run_command", command=["sh", "-c", script], **arguments)


class Lines:
    """A process that speaks JSON lines. On leaving, it must end well and have been silent."""

    def __init__(self, command, **options):
        self.errors = tempfile.TemporaryFile()
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                                        stderr=self.errors, **options)
        self.ids, self.incoming, self.unclaimed = itertools.count(1), queue.Queue(), []
        self.reader = threading.Thread(target=self.read, daemon=True)
        self.reader.start()

    def read(self):
        for line in self.process.stdout:
            self.incoming.put(line)
        self.incoming.put(None)

    def __enter__(self):
        return self

    def __exit__(self, raised, *_):
        try:
            self.process.stdin.close()
            status = self.process.wait(60)
            self.reader.join(60)
            assert raised or (status, self.stderr()) == (0, "")
        finally:
            self.process.kill()
            self.errors.close()

    def stderr(self):
        return os.pread(self.errors.fileno(), 1 << 20, 0).decode(errors="replace")

    def write(self, message):
        line = message if isinstance(message, bytes) else json.dumps(message).encode()
        self.process.stdin.write(line + b"\n")
        self.process.stdin.flush()

    def receive(self, wanted=lambda message: True):
        while not (found := [message for message in self.unclaimed if wanted(message)]):
            line = self.incoming.get(timeout=120)
            assert line, self.stderr()
            self.unclaimed.append(json.loads(line))
        self.unclaimed.remove(found[0])
        return found[0]


class Official(Lines, Tools):
    """Release `major` of the official client, or "python", on a `url` or a `stdio` entry."""

    def __init__(self, major, prefix=(), **settings):
        need_packages()
        environment = {**os.environ, "DRIVER_SETTINGS": json.dumps({"major": major, **settings}),
                       "NODE_PATH": str(PACKAGES / "node_modules")}
        program, driver = [NODE, "-e"], "driver.js"
        if major == "python":
            need_python_clients()
            program, driver = [PYTHON, "-c"], "driver.py"
        source = (ROOT / "tests/mcp" / driver).read_text()
        super().__init__([*prefix, *program, source], env=environment, cwd="/")
        self.revision = self.outcome(0)["result"].get("revision")

    def start(self, method, argument=None, progress=False):
        order = next(self.ids)
        self.write({"id": order, "method": method, "argument": argument or {},
                    "progress": progress})
        return order

    def outcome(self, order):
        return self.receive(lambda message: message["id"] == order and "progress" not in message)

    def ask(self, method, **argument):
        outcome = self.outcome(self.start(method, argument))
        assert "result" in outcome, outcome
        return outcome["result"]

    def call(self, name, **arguments):
        return self.ask("callTool", name=name, arguments=arguments)


def request(id, method, **params):
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


def cancellation(id):
    return {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}}


class Stdio(Lines, Tools):
    """A plain client of `glovebox mcp`."""

    def __init__(self, server, *arguments, prefix=(), **variables):
        environment = {**os.environ, "GLOVEBOX_URL": server.url if server else "",
                       "GLOVEBOX_TOKEN": "", **variables}
        super().__init__([*prefix, GLOVEBOX, "mcp", *arguments], env=environment)

    def start(self, method, **params):
        id = next(self.ids)
        self.write(request(id, method, **params))
        return id

    def reply(self, id):
        return self.receive(lambda message: message.get("id") == id)

    def ask(self, method, **params):
        return self.reply(self.start(method, **params))

    def call(self, name, **arguments):
        return self.ask("tools/call", name=name, arguments=arguments)["result"]


class Http(Tools):
    """A plain client of /mcp, in the revision that has no handshake."""

    def __init__(self, api, path="/mcp"):
        self.api, self.path = api, path

    def post(self, method, headers=None, **params):
        subject = params.get("name") or params.get("uri")
        sent = {"MCP-Protocol-Version": STATELESS, "Mcp-Method": method, "Mcp-Name": subject,
                **(headers or {})}
        self.last = self.api.request(
            "POST", self.path, request(1, method, **{"_meta": ENVELOPE, **params}),
            {name: value for name, value in sent.items() if value})
        return self.last

    def call(self, name, **arguments):
        return self.post("tools/call", name=name, arguments=arguments).ok()["result"]
