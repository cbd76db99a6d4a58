"""A step through the E2B front, with the tenant's own token as its key."""

import base64
import http.client
import time

from harness.api import Api
from harness.e2b import envelope, headers_of, messages_of
from soak.background import interrupted
from soak.tenant import PATIENCE_SECONDS, Failed

PORT = 7491  # on the sealed network's own loopback


class Front(Api):
    def __init__(self, life):
        super().__init__(f"http://127.0.0.1:{PORT}")
        self.life, self.tenant = life, life.tenant

    def connect(self):
        connection = super().connect()
        connection.sock = self.tenant.network.new_socket("127.0.0.1")
        connection.sock.settimeout(PATIENCE_SECONDS)
        try:
            connection.sock.connect(("127.0.0.1", PORT))
        except OSError:
            connection.close()
            raise
        return connection

    def ask(self, method, path, body=None, headers=None):
        """Any failure but a refusal for now needs a fault that explains it."""
        self.tenant.tally["requests"] += 1
        try:
            reply = self.request(method, path, body,
                                 headers or {"X-API-Key": self.tenant.api.token})
        except TimeoutError:
            raise AssertionError(f"E2B's {path} hangs") from None
        except (OSError, http.client.HTTPException) as error:
            assert "worker" in self.life.faults(), f"E2B's {path}: {error!r}"
            raise Failed("no_answer") from None
        self.tenant.own(reply.body)
        if reply.status in (429, 503):
            raise Failed("execution_unavailable", True)
        if reply.status >= 300:
            assert reply.status not in (400, 401, 403, 404), (path, reply.body)
            raise interrupted(self.life, (path, reply.body))
        return reply

    def run(self, sandbox, script):
        """The exit code and the standard output of a command that was not killed."""
        asked = envelope({"process": {"cmd": "/bin/bash", "args": ["-c", script]}})
        reply = self.ask("POST", "/process.Process/Start", asked, headers_of(sandbox))
        *messages, last = messages_of(reply.body)
        if last.get("error", {}).get("code") == "resource_exhausted":
            raise Failed("execution_unavailable", True)
        events = [message["event"] for message in messages]
        if last or not events[-1]["end"]["exited"]:
            raise interrupted(self.life, (events, last))
        pieces = [event.get("data", {}).get("stdout", "") for event in events]
        output = self.tenant.own(b"".join(map(base64.b64decode, pieces)))
        return events[-1]["end"]["exitCode"], output.decode()

    def read_back(self, sandbox, script):
        """A fault may delay a resume, but never change what it brings."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            try:
                self.ask("POST", f"/sandboxes/{sandbox['sandboxID']}/connect", {})
                return self.run(sandbox, script)
            except Failed as failure:
                assert time.monotonic() < deadline, failure.code
                time.sleep(0.1)


def pause_and_resume(life):
    """A pause that was acknowledged has stored the file, which was written once."""
    front, name = Front(life), life.new_name()
    try:
        sandbox = front.ask("POST", "/v2/sandboxes", {"templateID": "base", "timeout": 3600}).json
        assert front.run(sandbox, f"echo {name} >>~/journal") == (0, "")
        front.ask("POST", f"/sandboxes/{sandbox['sandboxID']}/pause", {})
        assert front.read_back(sandbox, "cat ~/journal") == (0, f"{name}\n")
        front.ask("DELETE", f"/sandboxes/{sandbox['sandboxID']}")
        life.tenant.tally["e2b"] += 1
    finally:
        life.tenant.cancel_labelled("front=e2b")
