"""Hosts for the broker's tests, on the sealed network: an API that wants a key, with a git server,
and a package mirror on a private address."""

import base64
import hashlib
import io
import json
import queue
import secrets
import ssl
import subprocess
import tarfile
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest

from . import sealed
from .api import output
from .sealed_hosts import Page
from .wheel import wheel

CLIENTS = Path("/var/cache/glovebox-test/sandbox-clients")
KEYED, KEYED_ADDRESS = "keyed.example.com", "203.0.113.12"
MIRROR, MIRROR_PORT, MIRROR_TLS_PORT = "private.example.com", 8081, 8443
MIRROR_URL = f"http://{MIRROR}:{MIRROR_PORT}/repository"


def site_tls(network):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(network.directory / "site.pem", network.directory / "site.key")
    return context


def add_host(network, name, address):
    network.shell(f"ip address add {address} dev lo")
    network.dns.answers[name] = [address]


def credential(directory, name, secret, **settings):
    """An entry of `credentials`."""
    (directory / name).write_text(f"{secret}\n")
    return {"name": name, "secret_file": str(directory / name), "scheme": "Bearer",
            "tenants": ["*"], "hosts": [KEYED], "sandbox": True, **settings}


def add_python_clients(run):
    """Lets the run's python3 import openai, httpx and requests."""
    if not (CLIENTS / "installed").exists():
        pytest.skip("the Python clients are missing: run scripts/install-sandbox-clients")
    version, site = output(run.py("import site, sys; print('%d.%d' % sys.version_info[:2], "
                                  "site.getusersitepackages())")).split()
    run.put("clients.tar", (CLIENTS / f"{version}.tar").read_bytes()).ok()
    output(run.sh(f"mkdir -p {site} && tar -C {site} -xf clients.tar && rm clients.tar"))


class KeyedApi:
    """It has the pages of the sealed network's site too, which want no key. A stream sends each
    further part only after something is put in `go_on`."""

    def __init__(self, network):
        self.key, self.requests, self.go_on = f"sk-{secrets.token_hex(24)}", [], queue.Queue()
        self.uploaded, self.connections = queue.Queue(), 0
        self.directory = network.directory / "keyed"
        self.repository = self.directory / "project.git"
        subprocess.run(["git", "init", "-q", "--bare", "-b", "main", self.repository], check=True)
        add_host(network, KEYED, KEYED_ADDRESS)
        network.listen(KEYED_ADDRESS, 443, self.serve, site_tls(network))
        network.listen(KEYED_ADDRESS, 80, self.serve)

    def serve(self, client):
        self.connections += 1
        KeyedPage(client, ("client", 0), self, directory=self.directory)


class KeyedPage(Page):
    def stream(self, kind, parts, **headers):
        self.send_response(200)
        for name, value in {"Content-Type": kind, "Transfer-Encoding": "chunked",
                            **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        for number, part in enumerate(parts):
            if number:
                self.server.go_on.get(timeout=120)
            self.wfile.write(b"%x\r\n%s\r\n" % (len(part), part))
        self.wfile.write(b"0\r\n\r\n")

    def complete_chat(self):
        assert json.loads(self.read_body())["stream"]
        chunks = [{"id": "1", "object": "chat.completion.chunk", "created": 1, "model": "mock",
                   "choices": [{"index": 0, "delta": {"content": word}}]}
                  for word in ("first", "second")]
        events = [f"data: {json.dumps(chunk)}\n\n".encode() for chunk in chunks]
        self.stream("text/event-stream", [events[0], events[1] + b"data: [DONE]\n\n"])

    def serve_git(self, url):
        done = subprocess.run(
            ["git", "http-backend"], input=self.read_body(), capture_output=True, check=True,
            env={"GIT_PROJECT_ROOT": self.directory, "GIT_HTTP_EXPORT_ALL": "1",
                 "REMOTE_USER": "keyed", "REQUEST_METHOD": self.command, "PATH_INFO": url.path,
                 "QUERY_STRING": url.query, "CONTENT_TYPE": self.headers["Content-Type"] or "",
                 "HTTP_CONTENT_ENCODING": self.headers["Content-Encoding"] or ""})
        head, _, body = done.stdout.partition(b"\r\n\r\n")
        self.reply(200, body, dict(line.split(": ") for line in head.decode().split("\r\n")))

    def take_upload(self):
        """Tells of its first byte before it reads the rest."""
        size = int(self.headers["Content-Length"])
        self.server.uploaded.put(first := self.rfile.read(1))
        self.reply(200, hashlib.sha256(first + self.rfile.read(size - 1)).hexdigest().encode(), {})

    def do_GET(self):
        url, key = urlsplit(self.path), self.server.key.encode()
        query = dict(parse_qsl(url.query))
        if not url.path.startswith(("/v1/", "/project.git/")):
            return super().do_GET()
        if self.headers.get_all("Authorization") != [f"Bearer {self.server.key}"]:
            self.read_body()
            self.reply(401, b"no key\n", {})
        elif url.path == "/v1/chat/completions":
            self.complete_chat()
        elif url.path == "/v1/upload":
            self.take_upload()
        elif url.path == "/v1/split":
            self.stream("text/plain", [b"before\n" + key[:9], key[9:] + b" after"])
        elif url.path == "/v1/nothing":
            self.send_response(204)
            self.end_headers()
        elif url.path == "/v1/key":
            self.reply(200, b"<" + key + b">", {"Set-Cookie": "session=1", **query})
        else:
            self.serve_git(url)

    do_HEAD = do_POST = do_PUT = do_DELETE = do_TRACE = do_GET


def npm_package():
    files = {"package.json": '{"name": "@acme/tiny", "version": "1.0.0"}',
             "index.js": "module.exports = 42"}
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(f"package/{name}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return data.getvalue()


class PrivateMirror:
    """Its indexes hold absolute links to itself. It has the site's pages and files too, under
    /repository. `paths` holds all that were asked for."""

    def __init__(self, network):
        self.requests, self.paths, self.directory = [], [], network.site.directory
        tarball = npm_package()
        packument = {"name": "@acme/tiny", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": {
            "name": "@acme/tiny", "version": "1.0.0", "dist": {
                "tarball": f"{MIRROR_URL}/tiny-1.0.0.tgz",
                "integrity": f"sha512-{base64.b64encode(hashlib.sha512(tarball).digest()).decode()}"
            }}}}
        self.pages = {
            "/simple/tiny/": ("text/html", f'<!DOCTYPE html><a href="{MIRROR_URL}/tiny-1-py3-none-'
                                           'any.whl">tiny</a>'.encode()),
            "/tiny-1-py3-none-any.whl": ("application/octet-stream", wheel()),
            "/@acme/tiny": ("application/json", json.dumps(packument).encode()),
            "/tiny-1.0.0.tgz": ("application/octet-stream", tarball),
        }
        network.listen(sealed.PRIVATE, MIRROR_PORT, self.serve)
        network.listen(sealed.PRIVATE, MIRROR_TLS_PORT, self.serve, site_tls(network))

    def serve(self, client):
        MirrorPage(client, ("client", 0), self, directory=self.directory)


class MirrorPage(Page):
    def do_GET(self):
        self.server.paths.append(self.path)
        self.path = self.path.removeprefix("/repository")
        if page := self.server.pages.get(unquote(urlsplit(self.path).path)):
            self.reply(200, page[1], {"Content-Type": page[0]})
        else:
            super().do_GET()

    do_HEAD = do_POST = do_PUT = do_GET
