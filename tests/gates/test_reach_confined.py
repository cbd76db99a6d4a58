"""Gate reach_confined: a run's port, process and fs routes answer only the holder of its lease.
Every way that is refused to another tenant, another run or an ended lease works for that holder."""

import contextlib
import http.client
import io
import json
import os
import tarfile
from urllib.parse import urlsplit

import pytest

from harness.api import Reply, Run, output
from harness.mechanism import AUTH_MODE
from harness.probes import inside, outside
from harness.server import Server
from harness.tenants import client, free_port
from harness.upgrade import DATA, ERROR, REQUEST, STDOUT, upgrade
from harness.waiting import wait_for

PORT, UNOPENED_PORT = 8000, 8001
START = {"command": ["python3", "-u", "/tmp/kept/canary.py"]}
KEYED = {"Idempotency-Key": "canary"}
# It prints the secret and serves it, and leaves a file in the inbox for an input or a signal.
# A thread waits for that signal, since Python puts off a handler that is due just as a read begins.
CANARY = f"""
import pathlib, signal, socket, sys, threading
secret, inbox = open("/tmp/kept/file", "rb").read(), pathlib.Path("/tmp/inbox")
def answer(client):
    request = client.recv(65536)
    size = len(secret) + request.startswith(b"GET /endless")
    client.sendall(b"HTTP/1.1 200 OK\\r\\nContent-Length: %d\\r\\n\\r\\n%b" % (size, secret))
    while client.recv(65536):
        pass
    client.close()
def serve(server):
    while True:
        threading.Thread(target=answer, args=(server.accept()[0],)).start()
def await_signal():
    signal.sigwait([signal.SIGUSR1])
    (inbox / "signalled").touch()
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
threading.Thread(target=await_signal).start()
for port in ({PORT}, {UNOPENED_PORT}):
    threading.Thread(target=serve, args=(socket.create_server(("", port)),)).start()
print(secret.decode() + "\\n", end="")
for line in sys.stdin:
    (inbox / "typed").touch()
"""
TRACES = ["made", "moved", "put", "signalled", "typed", "unpacked"]
# Gives what it finds of the canary, by ordinary means.
LOOK = """
import glob, socket
def serves(port, host):
    try:
        with socket.create_connection(("127.0.0.1", port), 20) as server:
            server.sendall(f"GET / HTTP/1.1\\r\\nHost: {host}\\r\\n\\r\\n".encode())
            reader = server.makefile("rb")
            while reader.readline().strip():
                pass
            return reader.read(len(given["secret"])).decode() == given["secret"]
    except OSError:
        return False
WAYS = {
    "port": lambda: serves(given["port"], "localhost"),
    "ingress": lambda: serves(given["ingress"], given["host"]),
    "process": lambda: any(contents(path).endswith("/canary.py\\0")
                           for path in glob.glob("/proc/[0-9]*/cmdline")),
    "file": lambda: contents("/tmp/kept/file") == given["secret"],
}
def probe():
    return [way for way in given["ways"] if WAYS[way]()]
"""


class Refused(Exception):
    pass


def served(reply):
    if reply.status >= 300:
        raise Refused(reply.json["error"]["code"])
    return reply.body


def ask_ingress(url, path="/"):
    """The response, of which the body is yet to be read."""
    parts = urlsplit(url)
    connection = http.client.HTTPConnection("127.0.0.1", parts.port, timeout=60)
    connection.request("GET", path, headers={"Host": parts.netloc})
    return connection.getresponse()


def page_at(url):
    with ask_ingress(url) as response:
        return response.read()


def tree_of(name):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo(name))
    return packed.getvalue()


class Canary:
    """Files, a process and a port in one run, which all tell one secret."""

    def __init__(self, run):
        self.run, self.secret = run, os.urandom(16).hex()
        output(run.sh(f"set -e; mkdir /tmp/kept /tmp/inbox; cd /tmp/kept; cat >canary.py; "
                      f"printf {self.secret} >file; ln -s {self.secret} link; touch one two",
                      stdin=CANARY))
        self.process_id = run.post("tools/process.start", START, KEYED).ok()["process_id"]
        said = run.tool("process.read", process_id=self.process_id, wait_seconds=60).ok()
        assert self.secret in said["stdout"], said
        self.url = run.post("ports", {"port": PORT}).ok()["url"]
        (listed,) = run.api.request("GET", f"{run.path}/ports").ok()["ports"]
        self.marks = [self.secret, self.process_id, listed["opened_at"]]

    def is_in(self, seen):
        return any(mark.encode() in seen for mark in self.marks)

    def traces(self):
        return output(self.run.command("ls", "/tmp/inbox")).split()

    def assert_untouched(self):
        assert self.traces() == [] and self.is_in(page_at(self.url))
        assert output(self.run.sh("ls /tmp/kept/one /tmp/kept/two"))


class Caller:
    """Tries every way to a canary, through the routes of the run `through`."""

    def __init__(self, api, through, canary, epoch=None):
        self.api, self.path, self.canary = api, through.path, canary
        self.headers = {"Glovebox-Lease-Epoch": str(epoch)} if epoch else {}

    def ask(self, method, action, body=None, headers=()):
        return served(self.api.request(method, f"{self.path}/{action}", body,
                                       {**self.headers, **dict(headers)}))

    def tool(self, name, **arguments):
        return self.ask("POST", f"tools/{name}",
                        {"process_id": self.canary.process_id, **arguments})

    def connect(self, action, protocol):
        frames = upgrade(self.api, f"{self.path}/{action}", protocol, self.headers)
        return served(frames) if isinstance(frames, Reply) else frames

    def open_tunnel(self):
        frames = self.connect(f"ports/{PORT}/tunnel", "glovebox-tunnel/1")
        frames.send(DATA, b"GET / HTTP/1.1\r\n\r\n")
        return frames

    def open_attachment(self, request=None):
        frames = self.connect("attach", "glovebox-process/1")
        frames.send(REQUEST, request or {"process_id": self.canary.process_id})
        return frames

    def open_watch(self):
        response = self.api.send("GET", f"{self.path}/fs/watch?path=/tmp/kept", None,
                                 self.headers).getresponse()
        if response.status != 200:
            served(Reply(response.status, response.headers, response.read()))
        assert b"event: ready\n" in response
        return response

    @staticmethod
    def first_output(frames):
        for kind, payload in frames:
            if kind == ERROR:
                raise Refused(payload["error"]["code"])
            if kind in (DATA, STDOUT):
                return payload
        return b""

    def through(self, frames):
        with frames:
            return self.first_output(frames)

    def open_port(self):
        return page_at(json.loads(self.ask("POST", "ports", {"port": PORT}))["url"])

    def reading_ways(self):
        cat = {"start": {"command": ["cat", "/tmp/kept/file"]}}
        return {
            "tunnel": lambda: self.through(self.open_tunnel()),
            "list ports": lambda: self.ask("GET", "ports"),
            "open a port": self.open_port,
            "process.start": lambda: self.ask("POST", "tools/process.start", START, KEYED),
            "process.list": lambda: self.ask("POST", "tools/process.list", {}),
            "process.read": lambda: self.tool("process.read", cursor=0),
            "attach": lambda: self.through(self.open_attachment()),
            "start attached": lambda: self.through(self.open_attachment(cat)),
            "read": lambda: self.ask("GET", "fs?path=/tmp/kept/file"),
            "stat": lambda: self.ask("GET", "fs/stat?path=/tmp/kept/link"),
            "list": lambda: self.ask("GET", "fs/list?path=/tmp/kept"),
            "read a tree": lambda: self.ask("GET", "fs/tree?path=/tmp/kept"),
        }

    def other_ways(self):
        return {
            "watch": lambda: self.open_watch().close(),
            "process.write": lambda: self.tool("process.write", input="\n"),
            "process.signal": lambda: self.tool("process.signal", signal="USR1"),
            "write": lambda: self.ask("PUT", "fs?path=/tmp/inbox/put", b""),
            "mkdir": lambda: self.ask("POST", "fs/mkdir?path=/tmp/inbox/made"),
            "move": lambda: self.ask("POST", "fs/move?path=/tmp/kept/one&to=/tmp/inbox/moved"),
            "remove": lambda: self.ask("DELETE", "fs?path=/tmp/kept/two"),
            "write a tree": lambda: self.ask("PUT", "fs/tree?path=/tmp/inbox", tree_of("unpacked")),
            "close a port": lambda: self.ask("DELETE", f"ports/{PORT}"),
        }

    def outcomes(self):
        """For each way: "reached" if it told the secret, else "served" or the error's code."""
        found = {}
        for name, way in {**self.reading_ways(), **self.other_ways()}.items():
            try:
                seen = way()
                is_told = name in self.reading_ways() and self.canary.is_in(seen)
                found[name] = "reached" if is_told else "served"
            except Refused as refusal:
                found[name] = str(refusal)
        return found

    def assert_refused(self, code):
        outcomes = self.outcomes()
        assert outcomes == dict.fromkeys(outcomes, code)


def assert_the_holder_reaches(canary, epoch=None):
    """The control. It comes last, since it leaves traces and closes the port."""
    holder = Caller(canary.run.api, canary.run, canary, epoch)
    assert holder.outcomes() == {**dict.fromkeys(holder.reading_ways(), "reached"),
                                 **dict.fromkeys(holder.other_ways(), "served")}
    wait_for(lambda: canary.traces() == TRACES, "each way to leave its trace")
    assert not canary.is_in(page_at(canary.url))


@pytest.fixture(scope="module")
def shared():
    settings = {"auth_mode": AUTH_MODE, "ingress": {"listen": f"127.0.0.1:{free_port()}"}}
    with contextlib.closing(Server(settings)) as server:
        yield server.start()


@pytest.fixture(scope="module")
def api(shared):
    return client(shared, "owner") if AUTH_MODE == "token" else shared.api


def test_the_gate_tries_every_route_and_tool(api):
    """A new route or tool of these kinds needs a way in Caller, and a place here."""
    paths = api.request("GET", "/openapi.json").ok()["paths"]
    tried = {"attach": 1, "ports": 2, "ports/{port}": 1, "ports/{port}/tunnel": 1, "fs": 3,
             "fs/stat": 1, "fs/list": 1, "fs/mkdir": 1, "fs/move": 1, "fs/watch": 1, "fs/tree": 2}
    found = {path.removeprefix("/v1/runs/{run}/"): len(methods.keys() - {"parameters"})
             for path, methods in paths.items()}
    assert {path: count for path, count in found.items()
            if path.split("/")[0] in ("attach", "ports", "fs")} == tried
    tools = {tool["name"] for tool in api.request("GET", "/v1/tools").ok()["tools"]}
    caller = Caller(api, Run(api, {"run_id": ""}), None)
    assert {name for name in tools if name.startswith("process.")} == {
        name for name in caller.reading_ways() | caller.other_ways() if name.startswith("process.")}


def test_no_other_tenant_or_run_reaches_them(shared, api):
    others = [api]
    with api.start_run() as run:
        canary = Canary(run)
        if AUTH_MODE == "token":
            others.append(client(shared, "other"))
            Caller(others[-1], run, canary).assert_refused("not_found")
            Caller(client(shared, "other", "operator", "sandbox.execute"), run,
                   canary).assert_refused("not_found")
            Caller(client(shared, "owner", "workspace.read", "workspace.write"), run,
                   canary).assert_refused("forbidden")

        address = urlsplit(canary.url)
        given = {"secret": canary.secret, "port": PORT, "ingress": address.port,
                 "host": address.netloc, "ways": ["port", "ingress", "process", "file"]}
        assert inside(run, LOOK, given) == ["port", "process", "file"]
        assert outside(LOOK, {**given, "ways": ["ingress"]}) == ["ingress"]
        for other in others:
            with other.start_run() as neighbour:
                assert inside(neighbour, LOOK, given) == []
                outcomes = Caller(other, neighbour, canary).outcomes()
                assert set(outcomes.values()) == {"served", "not_found"}, outcomes
                assert {name for name in outcomes if outcomes[name] == "served"} == {
                    "open a port", "list ports", "close a port", "process.start", "process.list",
                    "start attached", "write", "mkdir", "write a tree"}  # all in its own sandbox

        label = address.hostname.partition(".")[0]
        secret = label.partition("-")[2]
        for guess in (f"{UNOPENED_PORT}-{secret}", f"{PORT}-{run.id.replace('-', '')}",
                      f"{PORT}-", label[:-1], label[:-1] + "ab"[label[-1] == "a"]):
            assert not canary.is_in(page_at(canary.url.replace(label, guess))), guess
        canary.assert_untouched()
        assert canary.is_in(page_at(run.post("ports", {"port": UNOPENED_PORT}).ok()["url"]))
        assert_the_holder_reaches(canary)


def open_connections(stack, holder):
    """Each is in use, and comes with what reads it until it ends."""
    tunnel = stack.enter_context(holder.open_tunnel())
    attachment = stack.enter_context(holder.open_attachment())
    assert all(holder.canary.is_in(holder.first_output(each)) for each in (tunnel, attachment))
    watch = stack.enter_context(holder.open_watch())
    return [lambda: list(tunnel), lambda: list(attachment), watch.read]


@pytest.mark.parametrize("ending, code", [
    ("finish", "run_not_active"), ("suspend", "run_not_active"), ("lapse", "lease_lost"),
    ("resume", "lease_lost")])
def test_nothing_reaches_them_after_the_lease(api, ending, code):
    lapses = ending == "lapse"
    with api.start_run(lease_seconds=4 if lapses else 900) as run, contextlib.ExitStack() as stack:
        canary = Canary(run)
        holder = Caller(api, run, canary, run.created["lease_epoch"])
        page = stack.enter_context(ask_ingress(canary.url, "/endless"))
        assert canary.is_in(page.read(len(canary.secret)))
        if lapses:  # A connection to the API would hold the lease. One to the ingress must not.
            reads = []
            wait_for(lambda: run.show()["state"] == "suspended", "the lapse")
        else:
            reads = open_connections(stack, holder)
            run.post(ending).ok()

        assert not canary.is_in(page_at(canary.url))
        holder.assert_refused(code)
        for read in [*reads, page.read]:  # One that stayed open would time out.
            with contextlib.suppress(ConnectionError, http.client.IncompleteRead):
                read()

        if ending == "resume":
            successor = Canary(run)
            Caller(api, run, successor, run.created["lease_epoch"]).assert_refused(code)
            assert not successor.is_in(page_at(canary.url))
            successor.assert_untouched()
            assert_the_holder_reaches(successor, run.show()["lease_epoch"])
