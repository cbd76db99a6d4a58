"""Servers for tests of the worker alone, and clients that hold tokens."""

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
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def edit_database(server, script):
    """For a server that is stopped, so that no file of root's is left for it to trip over."""
    with contextlib.closing(sqlite3.connect(server.state_dir / "worker/glovebox.db")) as database:
        database.executescript(script)
