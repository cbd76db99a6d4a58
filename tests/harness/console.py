"""`glovebox console`, and a person at the page that it opens."""

import contextlib
import json
from urllib.parse import urlsplit

from .api import Api
from .browser import Browser
from .cli import Cli
from .waiting import wait_for

MARKUP = "<img src=x onerror=window.ran=1><b>bold"
EGRESS = {"mode": "allowlist", "destinations": [{"host": "api.example.com", "ports": [443]}]}


@contextlib.contextmanager
def relay(server, token="", prefix=()):
    """Gives the address that it prints, and a client that has the secret in that."""
    cli = Cli(server.directory, GLOVEBOX_URL=server.url, GLOVEBOX_TOKEN=token)
    with cli.start("console", "--no-open", prefix=prefix) as process:
        url = process.stdout.readline().decode().strip()
        assert url, process.stderr.read()
        parts = urlsplit(url)
        yield url, Api(f"http://{parts.netloc}", parts.fragment.removeprefix("token="))
        process.terminate()
        assert cli.wait(process).returncode == 0


class Console(Browser):
    """Each method takes a CSS selector, and waits for it."""

    def wait(self, expression):
        try:
            return wait_for(lambda: self.evaluate(expression), expression, 120)
        except AssertionError:
            print(self.evaluate("document.body.innerText"))
            raise

    @staticmethod
    def find(selector):
        return f"document.querySelector({json.dumps(selector)})"

    def shows(self, text, selector="main"):
        self.wait(f"{self.find(selector)}?.textContent.includes({json.dumps(text)})")

    def count(self, selector):
        return self.evaluate(f"document.querySelectorAll({json.dumps(selector)}).length")

    def go(self, place):
        self.wait(f"!!{self.find('#views a')}")
        self.evaluate(f"location.hash = {json.dumps('#/' + place)}")

    def focus(self, selector):
        found = self.find(selector)
        self.wait(f"{found}?.focus(), {found} && {found} === document.activeElement")

    def press(self, key):
        code, text = {"Enter": (13, "\r"), "Tab": (9, ""), "Escape": (27, "")}[key]
        for kind in ("keyDown", "keyUp"):
            self.call("Input.dispatchKeyEvent", type=kind, key=key, windowsVirtualKeyCode=code,
                      text=text)

    def enter(self, selector, text):
        self.focus(selector)
        self.call("Input.insertText", text=text)
        self.press("Enter")

    def tap(self, selector):
        """Fails if the element is not within the window's width."""
        found = self.find(selector)
        x, y, fits = json.loads(self.wait(
            f"(box => JSON.stringify([box.x + box.width / 2, box.y + box.height / 2, "
            f"box.x >= 0 && box.right <= visualViewport.width]))"
            f"(({found}.scrollIntoView(), {found}.getBoundingClientRect()))"))
        assert fits
        for kind in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left", clickCount=1)

    def resize(self, width, height):
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height,
                  deviceScaleFactor=1, mobile=False)
