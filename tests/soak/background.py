"""A lifecycle's steps with processes, ports and the fs routes.

Each process first adds a line to a file of its own name, so a second start of it would show.
"""

import contextlib
import http.client
import io
import tarfile
from urllib.parse import urlsplit

from harness.upgrade import CREDIT, DATA, END, REPLY, REQUEST, STDOUT
from soak.tenant import PATIENCE_SECONDS, Failed

WEB_SERVER = """
import socket, sys
server, page = socket.create_server(("127.0.0.1", 0)), sys.argv[1].encode() * 2000
head = b"HTTP/1.1 200 OK\\r\\nContent-Length: %d\\r\\n\\r\\n" % len(page)
print(server.getsockname()[1], flush=True)
while True:
    with server.accept()[0] as client:
        try:
            if client.recv(65536):
                client.sendall(head + page)
        except OSError:
            pass
"""


def interrupted(life, what):
    """Ends a step that did not get what it should, which takes a fault or a lapse."""
    assert life.faults() or life.may_lose_lease(), what
    life.tenant.tally["interrupted"] += 1
    return Failed("interrupted")


class Process:
    def __init__(self, life, script, *arguments):
        """Asks twice with one key. The first time, it may not wait for the answer."""
        self.life, self.name = life, life.new_name()
        path, key = f"{life.path}/tools/process.start", {"Idempotency-Key": self.name}
        body = {"command": ["bash", "-c", f"echo started >>$0; {script}", self.name, *arguments]}
        life.tenant.tally["processes"] += 1
        if life.random.random() < 0.3:
            with contextlib.suppress(OSError):
                life.tenant.api.send("POST", path, body, key).close()
            try:
                answers = [self.start(path, body, key)]
            except Failed as failure:
                # The answer that nobody read might have held news. A lost lease is left to the
                # lifecycle, which must first find the fault that explains it.
                if failure.code != "lease_lost":
                    life.resume()
                raise
        else:
            answers = [self.start(path, body, key), self.start(path, body, key)]
        assert answers[0] == answers[-1] or answers[-1]["workspace_fresh"], answers
        self.id = life.tenant.last_process = answers[-1]["process_id"]

    def start(self, path, body, key):
        answer = self.life.tenant.ask("POST", path, body, headers=key).json
        self.life.check_journal(None, answer)
        return answer

    def tool(self, name, **arguments):
        return self.life.unless_lost(self.life.tool, name, process_id=self.id, **arguments)

    def read(self, cursor):
        result = self.tool("process.read", cursor=cursor, wait_seconds=PATIENCE_SECONDS // 2)
        assert result["cursor"] == cursor + len(result["stdout"]), result
        assert not result["dropped_bytes"] and not result["stderr"], result
        assert result["stdout"] or result["state"] == "ended", f"a process hangs: {result}"
        return result

    def check_end(self, result, output, expected):
        assert expected.startswith(output), (expected[:200], output[:200], len(output))
        if result["killed_by"]:
            assert result["killed_by"] in ("CANCELLED", "SERVICE_SHUTDOWN"), result
            raise interrupted(self.life, result)
        assert result["exit_code"] == 0 and output == expected, (result, len(output))
        self.check_started_once()

    def check_started_once(self):
        starts = self.life.unless_lost(self.life.tenant.ask, "GET",
                                       f"{self.life.path}/files/{self.name}").body
        assert starts == b"started\n", f"a process ran twice: {starts}"


def read_by_cursor(life):
    count = life.random.randint(1, 5000)
    process = Process(life, f'seq -f "$0 %g" {count}; read -r line; echo "$line"')
    expected = "".join(f"{process.name} {n}\n" for n in range(1, count + 1)) + "typed\n"
    process.tool("process.write", input="typed\n")
    output, result = "", {"state": "running"}
    while result["state"] == "running":
        result = process.read(len(output))
        output += result["stdout"]
    process.check_end(result, output, expected)
    cursor = life.random.randrange(len(expected))
    assert expected.startswith(process.read(cursor)["stdout"], cursor)


def attach(life):
    """Detaches in the middle, and goes on from the cursor with another connection."""
    process = Process(life, 'echo "$0"; exec cat')
    data = life.new_data(48 << 10)

    def greet(frames, cursor):
        frames.send(REQUEST, {"process_id": process.id, "cursor": cursor})
        kind, attached = next(frames)
        assert (kind, attached["cursor"], attached["dropped_bytes"]) == (REPLY, cursor, 0)

    def take_some(frames):
        greet(frames, 0)
        return next(payload if kind == STDOUT else b"" for kind, payload in frames
                    if kind != CREDIT)[:life.random.randint(1, 20)]

    def take_the_rest(frames):
        greet(frames, len(start))
        output, unsent = start, data
        for kind, payload in frames:
            if kind == REPLY:
                assert payload["cursor"] == len(output), payload
                return payload, output.decode()
            if kind == CREDIT and unsent:
                frames.send(DATA, unsent)
                frames.send(END)
                unsent = None
            output += payload if kind == STDOUT else b""

    converse = life.tenant.converse
    start = life.unless_lost(converse, f"{life.path}/attach", "process", take_some)
    end = life.unless_lost(converse, f"{life.path}/attach", "process", take_the_rest)
    process.check_end(*end, f"{process.name}\n{data.decode()}")


def visit(tenant, url):
    """The page at an ingress URL, or None."""
    parts = urlsplit(url)
    with contextlib.closing(http.client.HTTPConnection(parts.netloc)) as browser:
        browser.sock = tenant.network.new_socket("127.0.0.1")
        try:
            browser.sock.settimeout(PATIENCE_SECONDS)
            browser.sock.connect(("127.0.0.1", parts.port))
            browser.request("GET", "/")
            with browser.getresponse() as response:
                page = tenant.own(response.read())
                return page if response.status == 200 else None
        except TimeoutError:
            raise AssertionError("the ingress hangs") from None
        except (OSError, http.client.HTTPException):
            return None


def fetch_through(frames):
    frames.send(DATA, b"GET / HTTP/1.1\r\n\r\n")
    received = b""
    for kind, payload in frames:
        if kind == END:
            return received.partition(b"\r\n\r\n")[2]
        received += payload


def serve_a_port(life):
    process = Process(life, 'exec python3 -IS -c "$1" "$0"', WEB_SERVER)
    page, tenant = process.name.encode() * 2000, life.tenant
    try:
        said = process.read(0)
        if said["state"] == "ended" or not said["stdout"].endswith("\n"):
            raise interrupted(life, said)
        port = int(said["stdout"])
        life.urls.append(tenant.ask("POST", f"{life.path}/ports", {"port": port}).json["url"])
        tenant.tally["ports"] += 1
        tunnel = f"{life.path}/ports/{port}/tunnel"
        for seen in (visit(tenant, life.urls[-1]),
                     tenant.converse(tunnel, "tunnel", fetch_through)):
            assert page.startswith(seen or b"")
            if seen != page:
                raise interrupted(life, "a page did not come whole")
    except Failed as failure:
        raise interrupted(life, "nothing listens") if failure.code == "not_found" else failure
    process.check_started_once()
    if life.random.random() < 0.5:  # Otherwise the server goes with its sandbox.
        assert process.tool("process.signal", signal="KILL")["state"] == "ended"


def copy_a_tree(life):
    """It goes to /tmp, which only these routes reach."""
    files = {f"d{number % 2}/f{number}": life.new_data(32 << 10) for number in range(4)}
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    top = f"/tmp/{life.new_name()}"

    def ask(method, route, path, body=None):
        return life.unless_lost(life.tenant.ask, method, f"{life.path}/{route}?path={path}", body)

    life.tenant.tally["trees"] += 1
    assert ask("PUT", "fs/tree", top, packed.getvalue()).json["entry_count"] == len(files)
    assert ask("GET", "fs", f"{top}/d1/f3").body == files["d1/f3"]
    with tarfile.open(fileobj=io.BytesIO(ask("GET", "fs/tree", top).body)) as archive:
        assert {each.name: archive.extractfile(each).read()
                for each in archive if each.isfile()} == files
    ask("DELETE", "fs", f"{top}&recursive=true")


def ask_for_neighbours_processes(life):
    run, process, tenant = life.neighbour.last_run, life.neighbour.last_process, life.tenant
    if not process:
        return
    assert not tenant.insist("POST", f"{run}/tools/process.read", {"process_id": process})
    assert not tenant.insist("GET", f"{run}/fs/list?path=/workspace")
    assert not tenant.insist("GET", f"{run}/ports")
    try:
        life.tool("process.read", process_id=process, cursor=0)
        raise AssertionError("another run's process was read")
    except Failed as failure:
        if failure.code != "not_found":
            raise


STEPS = {read_by_cursor: 10, attach: 10, serve_a_port: 8, copy_a_tree: 8,
         ask_for_neighbours_processes: 4}
