"""Servers inside a sandbox, and clients that reach them through a tunnel or the ingress."""

from .api import output
from .upgrade import DATA, END, upgrade

ECHO, SINK, LATE = 7001, 7002, 7003
SERVERS = b"""
import hashlib, os, socket, socketserver, threading

def echo(client):
    while data := client.recv(65536):
        client.sendall(data)

def sink(client):
    threading.Event().wait()

def late(client):
    client.shutdown(socket.SHUT_WR)
    digest = hashlib.sha256(client.makefile("rb").read()).hexdigest()
    with open("late.part", "w") as file:
        file.write(digest)
    os.rename("late.part", "late")

class Server(socketserver.ThreadingTCPServer):
    request_queue_size = 128

servers = [Server(("127.0.0.1", port), lambda client, *_, serve=serve: serve(client))
           for port, serve in [(7001, echo), (7002, sink), (7003, late)]]
if os.fork() == 0:
    for server in servers:
        threading.Thread(target=server.serve_forever).start()
"""


def start_servers(run):
    """ECHO returns what it gets, SINK reads nothing, and LATE ends its side before it reads."""
    run.put("servers.py", SERVERS).ok()
    output(run.sh("python3 servers.py >/dev/null 2>servers.log"))
    return run


def tunnel(run, port, headers=None):
    return upgrade(run.api, f"{run.path}/ports/{port}/tunnel", "glovebox-tunnel/1", headers)


def send_all(frames, data):
    for start in range(0, len(data), 65536):
        frames.send(DATA, data[start:start + 65536])
    frames.send(END)


def echoes(frames):
    frames.send(DATA, b"x")
    return next(frames) == (DATA, b"x")
