"""A pytest plugin that gives every server a PostgreSQL database in place of SQLite."""

from . import tenants
from .postgres import query, shared_postgres
from .server import Server

configure = Server.configure


def configure_with_postgres(server, settings):
    url_file = server.directory / "database-url"
    if not url_file.exists():
        # By its unix socket, which a server on the sealed network can reach too.
        postgres = shared_postgres()
        url_file.write_text(f"{postgres.new_database()}?host={postgres.directory}")
    configure(server, {**settings, "database": {"url_file": str(url_file)}})


def edit_database(server, script):
    query((server.directory / "database-url").read_text(), script)


Server.configure = configure_with_postgres
tenants.edit_database = edit_database
