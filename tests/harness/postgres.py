"""A real PostgreSQL server on loopback, which asks for a password."""

import atexit
import contextlib
import functools
import itertools
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from .debian import daemon, unpacked
from .tenants import free_port
from .waiting import wait_for

PASSWORD = "correct-horse-battery"
ACCESS = """
local all postgres peer
local replication postgres peer
local all all scram-sha-256
host all all 127.0.0.1/32 scram-sha-256
"""


def program(name):
    """Debian keeps the server's programs off the PATH."""
    found = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    assert found, "PostgreSQL is missing: apt-get install postgresql"
    return found[-1]


class Postgres:
    """With `primary`, a standby that follows that server."""

    def __init__(self, primary=None):
        self.directory = Path(tempfile.mkdtemp(prefix="glovebox-postgres-"))
        shutil.chown(self.directory, "postgres")
        self.as_owner = {"user": "postgres", "group": "postgres", "cwd": self.directory}
        self.port = free_port()
        self.process, self.numbers = None, itertools.count()
        if primary:
            command = [program("pg_basebackup"), *primary.address(), "--checkpoint=fast",
                       "--write-recovery-conf"]
        else:
            command = [program("initdb"), "--encoding=UTF8", "--locale=C", "--auth=reject"]
        subprocess.run([*command, "--no-sync", "--pgdata=data"], check=True,
                       stdout=subprocess.DEVNULL, **self.as_owner)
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

    def administer(self, *statements):
        subprocess.run([program("psql"), "-Xq", "-v", "ON_ERROR_STOP=1", *self.address(),
                        *(f"--command={sql}" for sql in statements)], check=True, **self.as_owner)

    def new_database(self):
        """Returns the URL of an empty database, for an owner with no other privilege."""
        name = f"test{next(self.numbers)}"
        self.administer(f"CREATE ROLE {name} LOGIN PASSWORD '{PASSWORD}'",
                        f"CREATE DATABASE {name} OWNER {name}")
        return f"postgresql://{name}:{PASSWORD}@127.0.0.1:{self.port}/{name}"


def query(url, sql):
    return subprocess.run([program("psql"), "-XqAt", "-c", sql, url], check=True,
                          stdout=subprocess.PIPE, text=True).stdout.strip()


@contextlib.contextmanager
def pooled(server):
    """Gives the URL of a new database behind PgBouncer, in transaction mode. It resets a
    connection after each transaction, as if each went to another."""
    url, port = server.new_database(), free_port()
    name = url.rsplit("/", 1)[1]
    users, settings, log = (server.directory / f"{name}.{kind}" for kind in ("users", "ini", "log"))
    users.write_text(f'"{name}" "{PASSWORD}"\n')
    settings.write_text(
        f"[databases]\n{name} = host=127.0.0.1 port={server.port}\n[pgbouncer]\n"
        f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        f"auth_type = scram-sha-256\nauth_file = {users}\n"
        "pool_mode = transaction\nserver_reset_query_always = 1\n")
    for path in users, settings:
        shutil.chown(path, "postgres")
    with daemon([unpacked("sbin/pgbouncer"), "--user=postgres", settings], log,
                lambda: "process up" in log.read_text()):
        yield url.replace(f":{server.port}/", f":{port}/")


@functools.cache
def shared_postgres():
    """One server for all the tests. One that stops it must start it again."""
    server = Postgres()
    atexit.register(server.close)
    return server.start()
