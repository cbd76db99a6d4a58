"""The hosts of the sealed network. Each is given its socket, and none looks up a name."""

import contextlib
import gzip
import http.server
import ipaddress
import json
import socket
import ssl
import struct
import subprocess
import threading
import time
from urllib.parse import parse_qsl, urlsplit

SLOW_REPLY = bytes(range(256)) * 8192
RECORD_TYPES = {4: 1, 6: 28}


def in_background(work, *arguments):
    def quietly():
        with contextlib.suppress(OSError):
            work(*arguments)
    thread = threading.Thread(target=quietly, daemon=True)
    thread.start()
    return thread


def make_certificates(directory):
    """Returns the authority's certificate, and a server context for the example.* names."""
    def issue(name, *options):
        subprocess.run(["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt",
                        "ec_paramgen_curve:P-256", "-nodes", "-days", "2", "-subj", f"/CN={name}",
                        "-keyout", f"{name}.key", "-out", f"{name}.pem", *options],
                       cwd=directory, check=True, capture_output=True)
    issue("authority", "-addext", "keyUsage=keyCertSign")
    issue("site", "-CA", "authority.pem", "-CAkey", "authority.key",
          "-addext", "basicConstraints=CA:FALSE",
          "-addext", "subjectAltName=DNS:*.example.com,DNS:*.example.org")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(directory / "site.pem", directory / "site.key")
    return directory / "authority.pem", context


class Listener:
    def __init__(self, bound, serve, tls):
        self.bound, self.serve, self.tls = bound, serve, tls
        bound.listen(1024)
        self.thread = in_background(self.accept)

    def accept(self):
        while True:
            in_background(self.welcome, self.bound.accept()[0])

    def welcome(self, client):
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with self.tls.wrap_socket(client, server_side=True) if self.tls else client as connection:
            self.serve(connection)

    def close(self):
        self.bound.shutdown(socket.SHUT_RDWR)
        self.thread.join()


class Decoy:
    """Stands for a host that must never be reached. `visitors` holds the addresses that were."""

    def __init__(self):
        self.visitors = []

    def serve(self, client):
        self.visitors.append(client.getsockname()[:2])
        client.sendall(b"HTTP/1.0 200 OK\r\n\r\ndecoy\n")


def echo(client):
    """Speaks first, as an SSH server does, and then returns what it gets."""
    client.sendall(b"ready\n")
    while data := client.recv(65536):
        client.sendall(data)


def slow_reply(client):
    """Answers only after the client has shut down writing."""
    while client.recv(65536):
        pass
    for start in range(0, len(SLOW_REPLY), 262144):
        time.sleep(0.03)
        client.sendall(SLOW_REPLY[start:start + 262144])


class Dns:
    """`answers[name]` is a list of addresses, or a function of the IP version that gives one."""

    def __init__(self, bound):
        self.bound, self.answers, self.questions = bound, {}, []
        self.thread = in_background(self.receive)

    def receive(self):
        while (query := self.bound.recvfrom(512))[0]:
            in_background(self.answer, *query)

    def answer(self, query, client):
        labels, at = [], 12
        while query[at]:
            labels.append(query[at + 1:at + 1 + query[at]].decode())
            at += 1 + query[at]
        name, version = ".".join(labels), 4 if query[at + 2] == RECORD_TYPES[4] else 6
        self.questions.append((name, version))
        known = self.answers.get(name, [])
        addresses = map(ipaddress.ip_address, known(version) if callable(known) else known)
        records = [struct.pack("!HHHIH", 0xC00C, RECORD_TYPES[version], 1, 0, len(address.packed))
                   + address.packed for address in addresses if address.version == version]
        header = struct.pack("!HHHHH", 0x8180 if known else 0x8183, 1, len(records), 0, 0)
        self.bound.sendto(query[:2] + header + query[12:at + 5] + b"".join(records), client)

    def close(self):
        with contextlib.suppress(OSError):  # It wakes the reader, though it reports no peer.
            self.bound.shutdown(socket.SHUT_RDWR)
        self.thread.join()


class Site:
    """A web server that keeps connections alive, and records each request in `requests`.

    /hello greets, /echo returns the request, /redirect?to=URL&status=N redirects, /stall never
    answers, and any other path is a file in `directory`. A query that ends in gzip compresses.
    """

    def __init__(self, directory):
        self.directory, self.requests = directory, []
        directory.mkdir()

    def serve(self, client):
        Page(client, ("client", 0), self, directory=self.directory)


class Page(http.server.SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def read_body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        body = b""
        while size := int(self.rfile.readline() or b"0", 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def reply(self, status, body, headers):
        if self.path.endswith("gzip"):
            body, headers = gzip.compress(body), {**headers, "Content-Encoding": "gzip"}
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_GET(self):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        request = {"method": self.command, "path": self.path,
                   "headers": {name.lower(): value for name, value in self.headers.items()},
                   "body": self.read_body().decode("latin-1")}
        self.server.requests.append(request)
        if url.path == "/hello":
            self.reply(200, b"hello\n", {"Content-Type": "text/plain"})
        elif url.path == "/echo":
            self.reply(200, (" " * int(query.get("pad", 0)) + json.dumps(request)).encode(),
                       {"Content-Type": "application/json",
                        "X-Seen": self.headers["Authorization"] or "nothing"})
        elif url.path == "/redirect":
            self.reply(int(query.get("status", 302)), b"moved\n",
                       {"Location": query.get("to", self.path)})
        elif url.path == "/stall":
            self.rfile.read()
        elif self.command == "HEAD":
            super().do_HEAD()
        else:
            super().do_GET()

    do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_GET
