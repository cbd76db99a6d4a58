"""A plain client of the HTTP API, which hides nothing that the server says."""

import base64
import http.client
import json
import socket
from dataclasses import dataclass
from urllib.parse import quote, urlsplit

from .mechanism import WITH_ROOT
from .waiting import wait_for


class UnixConnection(http.client.HTTPConnection):
    def __init__(self, path, timeout):
        super().__init__("localhost", timeout=timeout)
        self.path = path

    def connect(self):
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(self.timeout)
        self.sock.connect(self.path)


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    def ok(self):
        assert self.status < 300, (self.status, self.body)
        return self.json

    def error(self, status, code):
        """Asserts this failure, and returns its message."""
        assert self.status == status and self.json["error"]["code"] == code, self.body
        return self.json["error"]["message"]


def output(result):
    """The standard output of a command that must have succeeded."""
    assert result["exit_code"] == 0, result
    return result["stdout"]


class Api:
    def __init__(self, url, token=None, tls=None):
        self.url, self.token, self.tls = url, token, tls

    def connect(self, timeout=120):
        if self.url.startswith("unix:"):
            return UnixConnection(self.url.removeprefix("unix:"), timeout)
        host = urlsplit(self.url).netloc
        if self.url.startswith("https:"):
            return http.client.HTTPSConnection(host, timeout=timeout, context=self.tls)
        return http.client.HTTPConnection(host, timeout=timeout)

    def send(self, method, path, body=None, headers=None):
        """Sends a request and returns its connection. A dict goes as JSON."""
        headers = dict(headers or {})
        if self.token:
            headers.setdefault("Authorization", f"Bearer {self.token}")
        if isinstance(body, dict):
            body = json.dumps(body).encode()
            headers.setdefault("Content-Type", "application/json")
        connection = self.connect()
        try:
            connection.request(method, path, body, headers)
        except (BrokenPipeError, ConnectionResetError):
            pass  # An early refusal is still there to read.
        return connection

    def request(self, method, path, body=None, headers=None):
        connection = self.send(method, path, body, headers)
        try:
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())
        finally:
            connection.close()

    def start_run(self, **settings):
        if WITH_ROOT:
            settings.setdefault("root", True)
        return Run(self, self.request("POST", "/v1/runs", settings).ok())

    def executors(self):
        """What a worker says of each, by address."""
        listed = self.request("GET", "/v1/executors").ok()["executors"]
        return {executor["address"]: executor for executor in listed}


class Run:
    def __init__(self, api, created):
        self.api, self.created, self.id = api, created, created["run_id"]
        self.path = f"/v1/runs/{self.id}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.post("finish")

    def show(self):
        return self.api.request("GET", self.path).ok()

    def audit(self):
        """All its calls, newest first. Waiting for a file can fill any number of pages."""
        calls, cursor = [], ""
        while cursor is not None:
            page = self.api.request("GET", f"/v1/audit?run={self.id}&cursor={cursor}").ok()
            calls, cursor = calls + page["calls"], page["next_cursor"]
        return calls

    def ended_calls(self):
        """The same, once each has ended, which may be after its caller has left."""
        wait_for(lambda: all(call["outcome"] for call in self.audit()), "the calls to end")
        return self.audit()

    def decisions(self, query="limit=1000"):
        """What was decided about its traffic, newest first."""
        return self.api.request("GET", f"{self.path}/egress?{query}").ok()["decisions"]

    def post(self, action, body=None, headers=None):
        return self.api.request("POST", f"{self.path}/{action}", body or {}, headers)

    def tool(self, name, **arguments):
        return self.post(f"tools/{name}", arguments)

    def command(self, *argv, **arguments):
        return self.tool("sandbox.run_command", command=argv, **arguments).ok()

    def sh(self, script, **arguments):
        return self.command("sh", "-c", script, **arguments)

    def py(self, source, **arguments):
        return self.command("python3", "-u", "-c", source, **arguments)

    def put(self, path, data, query=""):
        return self.api.request("PUT", f"{self.path}/files/{quote(path)}{query}", data)

    def get(self, path):
        return self.api.request("GET", f"{self.path}/files/{quote(path)}")

    def stream(self, *argv, **arguments):
        return Stream(self.api.send("POST", f"{self.path}/tools/sandbox.run_command",
                                    {"command": argv, **arguments},
                                    {"Accept": "text/event-stream"}))

    def start(self, script="sleep 600", **arguments):
        """The stream of a script, once it is running."""
        stream = self.stream("sh", "-c", f"echo up; {script}", **arguments)
        event, data = next(stream)
        assert event == "stdout" and data.startswith(b"up\n"), (event, data)
        if rest := data.removeprefix(b"up\n"):
            stream.unread.append((event, rest))
        return stream

    def time_out(self, beginning, rest, seconds):
        """The result of a script whose timeout comes during `rest`. If the host is so slow that it
        comes during `beginning`, the script gets longer."""
        for timeout in (seconds, 5 * seconds, 25 * seconds):
            result = self.sh(f"{beginning}; : >begun; {rest}", timeout_seconds=timeout)
            if self.get("begun").status == 200:
                break
        return result


class Stream:
    """A streamed call. Iterating gives (event, data); close() hangs up."""

    def __init__(self, connection):
        self.connection, self.unread = connection, []
        self.response = connection.getresponse()
        assert self.response.status == 200, self.response.read()

    def __iter__(self):
        return self

    def __next__(self):
        if self.unread:
            return self.unread.pop()
        event = None
        for line in self.response:
            if line.startswith(b"event: "):
                event = line[7:].strip().decode()
            elif line.startswith(b"data: "):
                is_output = event in ("stdout", "stderr")
                return event, (base64.b64decode if is_output else json.loads)(line[6:])
        raise StopIteration

    def result(self):
        """Skips the remaining output, and returns the result."""
        event, data = list(self)[-1]
        self.close()
        assert event == "result", data
        return data

    def close(self):
        self.response.close()
        self.connection.close()
