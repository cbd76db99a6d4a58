"""Servers for tests of the worker alone, and clients that hold tokens."""

import atexit
import contextlib
import socket
import sqlite3

from .api import Api

FAKE = {"sandbox": {"mechanism": "fake"}}


def token_command(server, action, *arguments):
    return server.cli("token", action, "--config", server.config, *arguments)


def client(server, tenant, *scopes, options=()):
    """A client with a new token, which has the default scopes unless some are given."""
    flags = [part for scope in scopes for part in ("--scope", scope)]
    made = token_command(server, "create", "--tenant", tenant, *flags, *options)
    assert made.returncode == 0, made.stderr
    return Api(server.url, made.stdout.decode().removesuffix("\n"))


def free_port():
    """A socket that never listens keeps it until the tests end, so the kernel gives it to nobody
    else. A server that sets SO_REUSEADDR can listen there all the same."""
    holder = socket.socket()
    atexit.register(holder.close)
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder.getsockname()[1]


def edit_database(server, script):
    """For a server that is stopped, so that no file of root's is left for it to trip over."""
    with contextlib.closing(sqlite3.connect(server.state_dir / "worker/glovebox.db")) as database:
        database.executescript(script)
