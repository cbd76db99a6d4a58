"""A web server inside a sandbox, and a visitor who reaches it through the ingress."""

import http.client
import socket
from urllib.parse import urlsplit

from .api import Reply, output
from .tenants import free_port

WEB = 8000
SWITCHED = b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\n"
SITE = b"""
import http.server, os, sys

class Site(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.close_connection = False
        print(self.path, flush=True)
        if self.path.startswith("/raw/"):
            self.close_connection = True
            self.wfile.write(bytes.fromhex(self.path[5:]))
        elif self.path == "/socket":
            self.wfile.write(%r)
            while data := self.rfile.read1():
                self.wfile.write(data)
        else:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            body = body or f"{sys.argv[1]}\\n{self.headers}".encode()
            self.send_response(200)
            self.send_header("Connection", "keep-alive")
            self.send_header("Content-Length", len(body))
            self.end_headers()
            self.wfile.write(body)

    do_POST = do_GET

http.server.ThreadingHTTPServer.request_queue_size = 256
server = http.server.ThreadingHTTPServer(("127.0.0.1", 8000), Site)
if os.fork() == 0:
    server.serve_forever()
""" % SWITCHED


def listening(**settings):
    """The settings of a server with an ingress."""
    return {"ingress": {"listen": f"127.0.0.1:{free_port()}", **settings}}


def open_port(run, port=WEB):
    return run.post("ports", {"port": port}).ok()["url"]


def start_site(run, name="site"):
    """Gives its URL. It keeps every connection alive, and lists the paths in the file `seen`."""
    run.put("web.py", SITE).ok()
    output(run.sh(f"python3 web.py {name} >seen 2>/dev/null"))
    return open_port(run)


def head(url, path="/", fields="", method="GET"):
    return f"{method} {path} HTTP/1.1\r\nHost: {urlsplit(url).netloc}\r\n{fields}\r\n".encode()


def connect(url):
    return socket.create_connection(("127.0.0.1", urlsplit(url).port), 60)


def exchange(url, data):
    """All that the ingress sends in answer to `data` and its end."""
    with connect(url) as client, client.makefile("rb") as stream:
        client.sendall(data)
        client.shutdown(socket.SHUT_WR)
        return stream.read()


def visit(url, data=None):
    with connect(url) as client:
        client.sendall(data or head(url))
        response = http.client.HTTPResponse(client)
        response.begin()
        return Reply(response.status, response.headers, response.read())


def open_socket(url):
    """A connection that has switched protocols, and echoes."""
    client = connect(url)
    client.sendall(head(url, "/socket", "Upgrade: websocket\r\nConnection: Upgrade\r\n") + b"hi")
    with client.makefile("rb") as stream:
        assert stream.read(len(SWITCHED) + 2) == SWITCHED + b"hi"
    return client
