"""The tests' sealed network, with a web server in it that is fast enough not to be measured."""

import os
import socket
from collections.abc import Callable
from pathlib import Path

from tests.harness.debian import unpacked
from tests.harness.sealed import API, SealedNetwork, allowlist

from .api import Run
from .glovebox import Server
from .guest.fetch import HELLO, HOST, PORT, blocks
from .programs import start_daemon
from .stage import Stage

DESTINATIONS = allowlist(HOST, ports=[PORT])
TINYPROXY = ("127.0.0.1", 8888)
NGINX = """
daemon off;
master_process off;
pid {directory}/pid;
events {{ worker_connections 1000; }}
http {{
    access_log off;
    sendfile on;
    client_body_temp_path {directory}; proxy_temp_path {directory}; scgi_temp_path {directory};
    fastcgi_temp_path {directory}; uwsgi_temp_path {directory};
    server {{
        listen {address}:{port} backlog=1000;
        listen unix:{directory}/sockets/origin;
        root {directory};
    }}
}}
"""


class Network:
    def __init__(self, stage: Stage) -> None:
        self.stage, self.sealed = stage, stage.enter(SealedNetwork())
        self.directory = stage.directory()
        self.sockets = self.directory / "sockets"
        self.sockets.mkdir()
        self.sockets.chmod(0o755)
        (self.directory / "hello").write_bytes(HELLO)
        config = self.directory / "nginx.conf"
        config.write_text(NGINX.format(directory=self.directory, address=API, port=PORT))
        self.start([unpacked("sbin/nginx"), "-e", "stderr", "-c", config], (API, PORT))

    def new_socket(self) -> socket.socket:
        made: socket.socket = self.sealed.new_socket(API)
        return made

    def start(self, argv: list[str | Path], address: tuple[str, int]) -> None:
        def listens() -> bool:
            with self.new_socket() as probe:
                return probe.connect_ex(address) == 0
        start_daemon(self.stage, [*self.sealed.prefix, *argv], listens)

    def inside(self, work: Callable[[], float]) -> float:
        """Calls it on a thread whose sockets are all in the sealed network."""
        self.sealed.check_seal()
        return float(self.sealed.inside.submit(work).result())

    def granted_run(self) -> Run:
        """A run whose commands can be granted the web server."""
        return Server(self.stage, prefix=self.sealed.prefix, settings={
            "egress": {"mode": "allowlist", "destinations": DESTINATIONS},
            "policy.sandbox_network": "allow"}).live_run()

    def start_tinyproxy(self) -> None:
        """With the same allowlist, and no log, since it would sync each line to disk."""
        allowed, config = self.directory / "allowed", self.directory / "tinyproxy.conf"
        allowed.write_text(f"{HOST}\n")
        config.write_text(f"Listen {TINYPROXY[0]}\nPort {TINYPROXY[1]}\nMaxClients 512\n"
                          f'Timeout 600\nLogLevel Error\nFilter "{allowed}"\nFilterType fnmatch\n'
                          f"FilterDefaultDeny Yes\nConnectPort {PORT}\n")
        self.start([unpacked("bin/tinyproxy"), "-d", "-c", config], TINYPROXY)


def with_download(stage: Stage) -> Network:
    """A network whose server has a file of the row's size in MiB."""
    network = Network(stage)
    with open(network.directory / "download", "wb") as file:
        file.writelines(blocks(stage.size))
        os.fsync(file)
    return network
