"""Stands in for the executor and the keeper of one glovebox-proxy, inside the sealed network."""

import contextlib
import os
import queue
import socket
import struct
import subprocess
from collections import namedtuple

from .build import BUILD
from .sealed_hosts import in_background

UID = 1879000000
CONNECTION, CLOSE = 1, 2
DECISION, ENDED = 1, 3
NETWORK, PACKAGES = 1, 2
ORDER = struct.Struct("III")
REPORT = struct.Struct("I4x256sH46s?32sq3Q")
Decision = namedtuple("Decision", "host port address allowed reason")


def read_all(client):
    with client.makefile("rb") as stream:
        return stream.read()


def lists_file(*lists):
    entries = [[struct.pack("256sH", entry["host"].encode(), port)
                for entry in each for port in entry["ports"]] for each in lists]
    file = open(os.memfd_create("lists"), "w+b", buffering=0)
    file.write(struct.pack("II", *map(len, entries)) + b"".join(sum(entries, [])))
    return file


class Keeper:
    """Its orders are for the grant `grant`, which opens the lists `lists`. With `log`, another
    process copies the reports to that file, and close_grant cannot be used."""

    def __init__(self, network, destinations, packages=(), log=None):
        self.network, self.reports = network, queue.Queue()
        self.grant, self.lists = 1, NETWORK
        self.control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs, lists_file(destinations, packages) as lists:
            self.process = subprocess.Popen(
                [*network.prefix, "sh", "-c", 'exec "$@" 3<&0 4<&1 </dev/null >&2', "sh",
                 BUILD / "bin" / "glovebox-proxy", str(UID)], stdin=theirs, stdout=lists)
        self.reader = in_background(self.read_reports if log is None else lambda: subprocess.run(
            ["cat"], stdin=self.control.fileno(), stdout=log, check=True))

    def read_reports(self):
        while message := self.control.recv(4096):
            kind, *fields = REPORT.unpack(message)[:6]
            values = [field.split(b"\0")[0].decode() if isinstance(field, bytes) else field
                      for field in fields]
            if kind != ENDED:
                self.reports.put(Decision(*values) if kind == DECISION else None)

    def order(self, kind, descriptors=()):
        socket.send_fds(self.control, [ORDER.pack(kind, self.grant, self.lists)], descriptors)

    def close_grant(self):
        """Returns the decisions that came before the acknowledgement."""
        self.order(CLOSE)
        return list(iter(lambda: self.reports.get(timeout=30), None))

    def connect(self):
        ours, theirs = socket.socketpair()
        with theirs:
            self.order(CONNECTION, descriptors=[theirs.fileno()])
        ours.settimeout(30)
        return ours

    def exchange(self, request):
        with self.connect() as client:
            with contextlib.suppress(BrokenPipeError):
                client.sendall(request)
            return read_all(client)

    def tunnel(self, target):
        client = self.connect()
        client.sendall(f"CONNECT {target} HTTP/1.1\r\n\r\n".encode())
        established = b"HTTP/1.1 200 Connection established\r\n\r\n"
        head = b""
        while len(head) < len(established) and (more := client.recv(len(established) - len(head))):
            head += more
        assert head == established
        return client

    def curl(self, *arguments):
        """Runs curl inside, with a loopback port that leads to the proxy."""
        def hand_over():
            while True:
                with listener.accept()[0] as client:
                    self.order(CONNECTION, descriptors=[client.fileno()])
        with self.network.new_socket("127.0.0.1") as listener:
            listener.bind(("127.0.0.1", 0))
            listener.listen()
            acceptor = in_background(hand_over)
            try:
                return self.network.run("curl", "-q", "-sS", "--proxy",
                                        f"127.0.0.1:{listener.getsockname()[1]}", *arguments)
            finally:
                listener.shutdown(socket.SHUT_RDWR)
                acceptor.join()

    def close(self):
        """Hangs up, and returns the proxy's exit status."""
        with self.control:
            self.control.shutdown(socket.SHUT_RDWR)
            self.reader.join()
        return self.process.wait(30)
