"""A real PostgreSQL server on loopback, which asks for a password."""

import atexit
import functools
import itertools
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

from .waiting import wait_for

PASSWORD = "correct-horse-battery"
ACCESS = """
local all postgres peer
local all all scram-sha-256
host all all 127.0.0.1/32 scram-sha-256
"""


def free_ports(count):
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in listeners]
    for listener in listeners:
        listener.close()
    return ports


def program(name):
    """Debian keeps the server's programs off the PATH."""
    found = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    assert found, "PostgreSQL is missing: apt-get install postgresql"
    return found[-1]


class Postgres:
    def __init__(self):
        self.directory = Path(tempfile.mkdtemp(prefix="glovebox-postgres-"))
        shutil.chown(self.directory, "postgres")
        self.as_owner = {"user": "postgres", "group": "postgres", "cwd": self.directory}
        (self.port,) = free_ports(1)
        self.process, self.numbers = None, itertools.count()
        subprocess.run([program("initdb"), "--no-sync", "--encoding=UTF8", "--locale=C",
                        "--auth=reject", "data"],
                       check=True, stdout=subprocess.DEVNULL, **self.as_owner)
        (self.directory / "data/pg_hba.conf").write_text(ACCESS)
        self.directory.chmod(0o711)

    def start(self):
        log_file = self.directory / "log"
        with log_file.open("ab") as log:
            self.process = subprocess.Popen(
                [program("postgres"), "-D", "data", "-h", "127.0.0.1", "-p", str(self.port),
                 "-k", self.directory, "-F"], stdout=log, stderr=log, **self.as_owner)

        def ready():
            assert self.process.poll() is None, log_file.read_text()
            return subprocess.run([program("pg_isready"), "-q", *self.address()]).returncode == 0
        wait_for(ready, "PostgreSQL", 60)
        return self

    def address(self):
        return ["-h", self.directory, "-p", str(self.port), "-U", "postgres"]

    def stop(self, how=signal.SIGINT):
        """After SIGQUIT, the next start recovers as from a crash."""
        process, self.process = self.process, None
        if process:
            process.send_signal(how)
            process.wait(60)

    def close(self):
        self.stop()
        shutil.rmtree(self.directory)

    def new_database(self):
        """Returns the URL of an empty database, for an owner with no other privilege."""
        name = f"test{next(self.numbers)}"
        subprocess.run([program("psql"), "-Xq", "-v", "ON_ERROR_STOP=1", *self.address(),
                        "-c", f"CREATE ROLE {name} LOGIN PASSWORD '{PASSWORD}'",
                        "-c", f"CREATE DATABASE {name} OWNER {name}"], check=True,
                       **self.as_owner)
        return f"postgresql://{name}:{PASSWORD}@127.0.0.1:{self.port}/{name}"


def query(url, sql):
    return subprocess.run([program("psql"), "-XqAt", "-c", sql, url], check=True,
                          stdout=subprocess.PIPE, text=True).stdout.strip()


@functools.cache
def shared_postgres():
    """One server for all the tests. One that stops it must start it again."""
    server = Postgres()
    atexit.register(server.close)
    return server.start()
