"""Gate key_never_enters: while a sandbox uses a credential through the broker, on a host that
echoes it, the key is nowhere in the sandbox, in the executor's memory or files, in a result or in a
log."""

import base64
import contextlib
import json
import os
import re
from pathlib import Path

from harness.api import output
from harness.broker import KEYED, KeyedApi, credential
from harness.processes import start
from harness.sealed import allowlist
from harness.server import descendants, open_files, program_of

pytest_plugins = ["harness.sealed_fixture"]

STEP = 4 << 20
SHADOW_BYTES = 1 << 30  # A larger mapping is a sanitizer's, or a file that is searched as one.

# It keeps all that it is told, in a file and in its memory, and its connection stays open.
USE = f"""
import http.client, os, sys
connection = http.client.HTTPSConnection("127.0.0.1", int(os.environ["https_proxy"][17:]))
connection.set_tunnel("{KEYED}")
kept = []
for path in ("/echo", "/echo?gzip", "/v1/key", "/hello?mark=" + sys.argv[1]):
    connection.request("GET", path)
    reply = connection.getresponse()
    assert reply.status == 200
    kept.append(str(reply.headers).encode() + reply.read())
open("/tmp/kept", "wb").writelines(kept)
print(kept, os.environ, "used", flush=True)
input()
"""
DUMP = "tar -c --ignore-failed-read /workspace /tmp /run /etc /dev/shm >/tmp/.dump 2>/dev/null; " \
       "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline >>/tmp/.dump; mv /tmp/.dump dump"


def read_range(fd, start, end):
    """In pieces that overlap."""
    for offset in range(start, end, STEP):
        try:
            yield os.pread(fd, min(STEP + 256, end - offset), offset)
        except (OSError, OverflowError):
            return


def written_parts(path):
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return
    try:
        end = 0
        while True:
            start = os.lseek(fd, end, os.SEEK_DATA)
            yield from read_range(fd, start, end := os.lseek(fd, start, os.SEEK_HOLE))
    except OSError:
        return
    finally:
        os.close(fd)


def holdings(pid):
    """A process's writable memory, and the files without a name that it has open. One of those is
    the sandbox's whole memory."""
    try:
        maps = Path(f"/proc/{pid}/maps").read_text()
        memory = open(f"/proc/{pid}/mem", "rb")
    except (FileNotFoundError, ProcessLookupError):
        return
    with memory:
        for low, high in re.findall(r"^(\w+)-(\w+) rw.p", maps, re.M):
            if int(high, 16) - int(low, 16) < SHADOW_BYTES:
                yield from read_range(memory.fileno(), int(low, 16), int(high, 16))
    for link in open_files(pid):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if link.is_file() and link.stat().st_nlink == 0:
                yield from written_parts(link)


def files_under(directory):
    for path in Path(directory).rglob("*"):
        if path.is_file() and not path.is_symlink():
            yield from written_parts(path)


def found(texts, pieces):
    return {name for piece in pieces for name, text in texts.items() if text in piece}


def test_key_never_enters(network, start_server):
    api = KeyedApi(network)
    server = start_server({
        "egress": {"mode": "allowlist", "destinations": allowlist(KEYED)},
        "policy": {"sandbox_network": "allow"}, "sandbox": {"pool": 0},
        "credentials": [credential(network.directory, "model", api.key)]}, prefix=network.prefix)
    # The control for each search is a mark, which is known to be in that place.
    mark = os.urandom(16).hex()
    texts = {"key": api.key.encode(), "encoded": base64.b64encode(api.key.encode()[:48]),
             "mark": mark.encode()}

    with server.api.start_run(labels={"mark": mark}) as run:
        user = start(run, ["python3", "-c", USE, mark], network=True, credentials=["model"])
        user.expect("used")
        assert api.requests[-1]["headers"]["authorization"] == f"Bearer {api.key}"
        output(run.sh(f"curl -sf https://{KEYED}/echo/{mark} -o /dev/null; echo {mark} >mark; "
                      + DUMP, network=True, credentials=["model"]))
        dump = run.get("dump").body
        assert found(texts, [dump]) == {"mark"} and b"Bearer [redacted]" in dump

        executor, worker = server.pid("glovebox-execd"), server.pid("glovebox-worker")
        on_host = {pid: found(texts, holdings(pid)) for pid in [executor, *descendants(executor)]}
        assert set().union(*on_host.values()) == {"mark"}
        marked = {program_of(pid) for pid, names in on_host.items() if names}
        assert "glovebox-keeper" in marked and len(marked) > 1
        assert "key" in found(texts, holdings(worker))
        volume = f"/proc/{server.pid('glovebox-keeper')}/root/"
        assert found(texts, [*files_under(volume), *files_under(server.state_dir)]) == {"mark"}
        assert found(texts, files_under(network.directory)) == {"key"}

        results = [user.read(cursor=0), run.audit(),
                   run.api.request("GET", f"{run.path}/egress").ok()]
        assert "Bearer [redacted]" in results[0]["stdout"]
        assert found(texts, [json.dumps(results).encode()]) == {"mark"}
    assert found(texts, [server.log_file.read_bytes()]) == {"mark"}
