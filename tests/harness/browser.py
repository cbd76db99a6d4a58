"""Headless Chromium in a sealed network, driven over its debugging pipe."""

import itertools
import json
import shutil
import socket
import subprocess

import pytest

# It is root here, which its own sandbox refuses, and it opens only the tests' pages.
OPTIONS = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking",
           "--disable-component-update", "--no-first-run", "--remote-debugging-pipe"]


class Browser:
    """One tab, which shows `url`."""

    def __init__(self, network, profile, url):
        if not shutil.which("chromium"):
            pytest.skip("Chromium is missing: run scripts/setup test browser")
        self.pipe, theirs = socket.socketpair()
        self.pipe.settimeout(120)
        self.received, self.ids, self.session = b"", itertools.count(1), {}
        with theirs:
            self.process = subprocess.Popen(
                [*network.prefix, "sh", "-c", 'exec "$@" 3<&0 4<&0 </dev/null', "sh", "chromium",
                 *OPTIONS, f"--user-data-dir={profile}"], stdin=theirs)
        tab = self.call("Target.createTarget", url=url)
        self.session = self.call("Target.attachToTarget", **tab, flatten=True)

    def next_message(self):
        while b"\0" not in self.received:
            data = self.pipe.recv(65536)
            assert data, "Chromium has gone"
            self.received += data
        message, self.received = self.received.split(b"\0", 1)
        return json.loads(message)

    def call(self, method, **parameters):
        """The result, which is empty if the call failed, as it does while a page reloads."""
        request = {"id": next(self.ids), "method": method, "params": parameters, **self.session}
        self.pipe.sendall(json.dumps(request).encode() + b"\0")
        while (message := self.next_message()).get("id") != request["id"]:
            pass
        return message.get("result", {})

    def evaluate(self, expression):
        reply = self.call("Runtime.evaluate", expression=expression, awaitPromise=True)
        return reply.get("result", {}).get("value")

    def close(self):
        """Chromium exits when its pipe closes."""
        self.pipe.close()
        self.process.wait(60)
