"""`glovebox start`, `exec` and `forward`, over each kind of listener."""

import contextlib
import os
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.cli import Cli
from harness.server import Server
from harness.tenants import client, free_port
from harness.waiting import wait_for

ECHO = """
import socketserver
class Echo(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(self.rfile.read())
server = socketserver.ThreadingTCPServer(("127.0.0.1", 8000), Echo)
print(flush=True)
server.serve_forever()
"""


@contextlib.contextmanager
def started(cli, *options):
    run_id = cli.ok("start", *options).decode().strip()
    try:
        yield run_id
    finally:
        cli.ok("cancel", run_id)


@pytest.fixture
def cli(server, tmp_path):
    return Cli(tmp_path, GLOVEBOX_URL=server.url)


@pytest.fixture(scope="module")
def box(server):
    with started(Cli("/", GLOVEBOX_URL=server.url), "-e", "FROM_START=s") as run_id:
        yield run_id


@pytest.fixture(params=["unix", "http", "https"])
def any_cli(request, server, tmp_path):
    if request.param == "unix":
        yield Cli(tmp_path, GLOVEBOX_URL=server.url)
        return
    address, settings, trust = f"127.0.0.1:{free_port()}", {"auth_mode": "token"}, {}
    if request.param == "https":
        subprocess.run(["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=t",
                        "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", "key", "-out", "ca"],
                       cwd=tmp_path, check=True, capture_output=True)
        settings["tls"] = {"certificate_file": f"{tmp_path}/ca", "key_file": f"{tmp_path}/key"}
        trust = {"GLOVEBOX_CA_FILE": "ca"}
    with contextlib.closing(Server()) as own:
        own.configure({**settings, "listen": [own.url, address], "sandbox": {"pool": 0}})
        yield Cli(tmp_path, GLOVEBOX_URL=f"{request.param}://{address}", **trust,
                  GLOVEBOX_TOKEN=client(own.start(), "acme").token)


def test_bytes_pass_unchanged_through_exec_cp_and_forward(any_cli, tmp_path):
    cli, data = any_cli, os.urandom(3 * 2**20)

    def echo(port):
        with socket.create_connection(("127.0.0.1", port), 60) as connection:
            connection.sendall(data)
            connection.shutdown(socket.SHUT_WR)
            return connection.makefile("rb").read()
    with started(cli) as box, cli.start("forward", box, "0:8000") as forward:
        assert cli.ok("exec", "-i", box, "--", "tee", "data", input=data) == data
        cli.ok("cp", f"{box}:data", "here")
        cli.ok("cp", "here", f"{box}:/tmp/back")
        assert cli.ok("exec", box, "cat", "/tmp/back") == data
        address, port = forward.stdout.readline().split()[0].split(b":")
        assert address == b"127.0.0.1"
        with socket.create_connection(("127.0.0.1", int(port)), 60) as early:
            assert early.recv(1) == b"" and b"port 8000" in forward.stderr.readline()
        with cli.start("exec", box, "python3", "-c", ECHO) as listener, \
                ThreadPoolExecutor() as pool:
            listener.stdout.readline()
            assert list(pool.map(echo, [int(port)] * 3)) == [data] * 3


def test_a_long_output_in_small_writes_arrives_whole_while_its_process_lives(cli, box):
    script = ("import os, time\nfor n in range(3000): os.write(1, b'%999d\\n' % n)\n"
              "os.write(1, b'end\\n'); time.sleep(600)")
    with cli.start("exec", box, "python3", "-c", script) as process:
        assert [int(line) for line in iter(process.stdout.readline, b"end\n")] == list(range(3000))
        process.terminate()


def test_exit_codes_and_streams(cli, box):
    done = cli("exec", box, "sh", "-c", "cat; echo out; echo err >&2; exit 7", input=b"unread")
    assert (done.returncode, done.stdout, done.stderr) == (7, b"out\n", b"err\n")
    assert "nothing" in cli.fails(127, "exec", box, "nothing")
    assert "raise --timeout" in cli.fails(124, "exec", "--timeout=1", box, "sleep", "60")
    assert "glovebox: " in cli.fails(125, "exec", "no-such-run", "true")
    assert cli.ok("exec", "-t", box, "stty", "size") == b"24 80\r\n"


def test_variables_and_the_directory(cli, box):
    cli.environment.update(MINE="m", PRIVATE="p")
    script = 'echo "$FROM_START,$A,$MINE,$PRIVATE,${UNSET-no},$PWD"'
    cli.ok("exec", box, "sh", "-c", "mkdir d; cp /bin/sh d/own")
    for directory in ("/workspace/d", "./d/"):
        assert cli.ok("exec", "-eA=b=c", "-e", "MINE", "--env=UNSET", "-w", directory, box,
                      "./own", "-c", script) == b"s,b=c,m,,no,/workspace/d\n"
    assert cli.ok("run", "-e", "A=b", "-w", "/workspace", "sh", "-c", script) == (
        b",b,,,no,/workspace\n")


def test_a_signal_is_passed_on_and_a_second_one_kills(cli, box):
    script = "trap 'echo caught' TERM; echo $$; while :; do sleep 0.1; done"
    with cli.start("exec", box, "sh", "-c", script) as process:
        pid = process.stdout.readline().decode().strip()
        process.send_signal(signal.SIGTERM)
        assert process.stdout.readline() == b"caught\n"
        process.send_signal(signal.SIGTERM)
        assert cli.wait(process).returncode == 143
    wait_for(lambda: cli("exec", box, "test", "-e", f"/proc/{pid}").returncode == 1, "its end")


def test_a_reader_that_leaves_ends_it(cli, box):
    with cli.start("exec", box, "yes") as process:
        process.stdout.close()
        assert process.wait(60) == 141


def test_a_detached_process_outlives_the_command(cli, box):
    assert cli.ok("exec", "-d", box, "sh", "-c", "cat; mkfifo p; echo hi >p").strip()
    assert cli.ok("exec", box, "sh", "-c", "until [ -p p ]; do sleep .1; done; cat p") == b"hi\n"


def test_forward_holds_the_lease_and_ends_with_the_run(cli, server):
    with started(cli, "--lease=3", "--label=a=b") as box, \
            cli.start("forward", box, "0:80") as forward:
        forward.stdout.readline()
        with pytest.raises(subprocess.TimeoutExpired):
            forward.wait(4)
        described = server.api.request("GET", f"/v1/runs/{box}").ok()
        assert (described["state"], described["labels"]) == ("active", {"a": "b"})
        cli.ok("cancel", box)
        assert cli.wait(forward).returncode == 1
        assert 'start a new one (use "glovebox start")' in cli.fails(125, "exec", box, "true")
