"""A server with the E2B front on a sealed network, and the clients that drive it."""

import contextlib
import json
import struct
import subprocess
from pathlib import Path

import pytest

from .api import Api
from .mcp import NODE
from .server import Server
from .tenants import free_port, token_command

CLIENTS = Path("/var/cache/glovebox-test/e2b")
RELEASES = ("newest", "older")


def envelope(message):
    text = json.dumps(message).encode()
    return struct.pack(">BI", 0, len(text)) + text


def messages_of(body):
    while body:
        _, size = struct.unpack_from(">BI", body)
        yield json.loads(body[5:5 + size])
        body = body[5 + size:]


def headers_of(sandbox):
    return {"E2b-Sandbox-Id": sandbox["sandboxID"], "X-Access-Token": sandbox["envdAccessToken"]}


class Front:
    """`settings` are added to those that the front needs. It is a context manager."""

    def __init__(self, network, settings=None):
        self.network, settings = network, settings or {}
        with network.entered():
            self.port, self.ingress_port = free_port(), free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.server = Server({"e2b": {"listen": f"127.0.0.1:{self.port}"},
                              "ingress": {"listen": f"127.0.0.1:{self.ingress_port}"}, **settings,
                              "policy": {"root": "allow", **settings.get("policy", {})}},
                             prefix=network.prefix)

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            stack.callback(self.server.close)
            self.server.start()
            self.usual_key = self.key("dev")
            stack.pop_all()
        return self

    def __exit__(self, *_):
        self.server.close()

    def key(self, tenant, *options):
        made = token_command(self.server, "create", "--e2b", "--tenant", tenant, *options)
        assert made.returncode == 0, made.stderr
        return made.stdout.decode().strip()

    def request(self, method, path, body=None, key=None, headers=None):
        """With `headers`, it sends no key but the one that it is given."""
        key = key or (None if headers is not None else self.usual_key)
        with self.network.entered():
            return Api(self.url).request(method, path, body,
                                         {**({"X-API-Key": key} if key else {}), **(headers or {})})

    def create(self, key=None, **body):
        return self.request("POST", "/v2/sandboxes", {"templateID": "base", **body}, key).ok()

    def environment(self, key=None):
        return {"E2B_API_URL": self.url, "E2B_SANDBOX_URL": self.url,
                "E2B_API_KEY": key or self.usual_key,
                "E2B_DOMAIN": f"localhost:{self.ingress_port}"}

    def run_client(self, release, argv, script, key):
        if not (CLIENTS / release / "installed").exists():
            pytest.skip("E2B's clients are missing: run scripts/install-e2b-clients")
        variables = {**self.environment(key), "PYTHONPATH": CLIENTS / release / "python"}
        done = subprocess.run(
            [*self.network.prefix, *(f"{name}={value}" for name, value in variables.items()),
             "env", "--chdir", CLIENTS / release, *argv],
            input=script, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def python(self, release, script, key=None):
        return self.run_client(release, ["/usr/bin/python3", "-"], script, key)

    def node(self, release, script, key=None):
        return self.run_client(release, [NODE, "--input-type=module"], script, key)
