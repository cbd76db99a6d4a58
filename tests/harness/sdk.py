"""The Python client from this checkout, and a relay that loses or damages what passes through."""

import contextlib
import importlib
import socket
import sys

from .build import ROOT
from .sealed_hosts import Listener, in_background

SOURCE = ROOT / "sdk/python"
sys.path.insert(0, str(SOURCE))
glovebox = importlib.import_module("glovebox")


class Relay:
    """Passes a loopback port on to a server's socket.

    While `losses` lasts, a request that holds `lose` is delivered and its answer is not. `damage`
    is a pair of equally long byte strings, of which the second replaces the first either way.
    """

    def __init__(self, server):
        self.target = server.url.removeprefix("unix:")
        self.lose, self.losses, self.damage, self.connections = b"", 0, (b"", b""), 0
        self.bound = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.bound.getsockname()[1]}"
        self.listener = Listener(self.bound, self.serve, None)

    def serve(self, client):
        self.connections += 1
        doomed = []

        def pass_requests():
            with contextlib.suppress(OSError):
                while data := client.recv(65536):
                    if self.losses and self.lose in data:
                        self.losses -= 1
                        doomed.append(data)
                    server.sendall(data.replace(*self.damage))
            server.shutdown(socket.SHUT_RDWR)

        with socket.socket(socket.AF_UNIX) as server:
            server.connect(self.target)
            in_background(pass_requests)
            while (data := server.recv(65536)) and not doomed:
                client.sendall(data.replace(*self.damage))
            client.shutdown(socket.SHUT_RDWR)

    def close(self):
        self.listener.close()
        self.bound.close()
