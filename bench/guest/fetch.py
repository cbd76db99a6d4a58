"""fetch download|tunnels|together COUNT [SOCKET]: prints the seconds that the work took.

It reaches the web server through the sandbox's proxy, or directly on a unix socket.
"""

import os
import random
import socket
import sys
import time
from collections.abc import Callable, Iterator

HOST, PORT = "files.example.com", 8080
HELLO = b"hello\n"
BLOCK = random.Random(1).randbytes(2 ** 20)
Dial = Callable[[], socket.socket]


def blocks(count: int) -> Iterator[bytearray]:
    """The download, a MiB at a time. Comparing with it costs far less than hashing would."""
    block = bytearray(BLOCK)
    for number in range(count):
        block[:8] = number.to_bytes(8, "big")
        yield block


def connected(address: str | tuple[str, int]) -> socket.socket:
    client = socket.socket(socket.AF_UNIX if isinstance(address, str) else socket.AF_INET)
    client.connect(address)
    return client


def exchange(client: socket.socket, request: str) -> bytes:
    """Expects a 200, and returns as much of the body as came with the head."""
    client.sendall(f"{request} HTTP/1.0\r\n\r\n".encode())
    reply = b""
    while b"\r\n\r\n" not in reply:
        more = client.recv(4096)
        assert more, f"{request}: closed after {reply!r}"
        reply += more
    head, _, body = reply.partition(b"\r\n\r\n")
    assert head.split()[1] == b"200", f"{request}: {head!r}"
    return body


def tunnel(proxy: socket.socket) -> socket.socket:
    exchange(proxy, f"CONNECT {HOST}:{PORT}")
    return proxy


def greet(client: socket.socket) -> None:
    with client:
        body = exchange(client, "GET /hello")
        while more := client.recv(4096):
            body += more
    assert body == HELLO, f"the greeting was {body!r}"


def download(dial: Dial, mebibytes: int) -> None:
    received = bytearray(len(BLOCK))
    view = memoryview(received)
    with dial() as client:
        start = exchange(client, "GET /download")
        filled = len(start)
        view[:filled] = start
        for block in blocks(mebibytes):
            while filled < len(block):
                count = client.recv_into(view[filled:])
                assert count, "the download was cut short"
                filled += count
            assert received == block, "the download has wrong bytes"
            filled = 0
        assert not client.recv(1), "the download is too long"


def tunnels(dial: Dial, count: int) -> None:
    for _ in range(count):
        greet(dial())


def together(dial: Dial, count: int) -> None:
    for client in [dial() for _ in range(count)]:
        greet(client)


def main(work: str, count: str, direct: str = "") -> None:
    def dial() -> socket.socket:
        if direct:
            return connected(direct)
        host, port = os.environ["https_proxy"].strip("/").removeprefix("http://").split(":")
        return tunnel(connected((host, int(port))))
    start = time.perf_counter()
    {"download": download, "tunnels": tunnels, "together": together}[work](dial, int(count))
    print(time.perf_counter() - start)


if __name__ == "__main__":
    main(*sys.argv[1:])
