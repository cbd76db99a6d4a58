"""A network with no way out, for every test that looks up a name or leaves loopback.

It is a network and a mount namespace with one link, loopback, and its own hosts file, resolver and
certificate authority. A program runs inside it behind `prefix`. Its hosts are threads of the test
process, on sockets that were made inside.
"""

import contextlib
import ctypes
import json
import os
import socket
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .sealed_hosts import Decoy, Dns, Listener, Site, echo, make_certificates, slow_reply

CLONE_NEWNET = 0x40000000
DNS = "203.0.113.53"
API, PACKAGES, API_V6 = "203.0.113.10", "203.0.113.11", "2001:db8::10"
UNLISTED = "203.0.113.66"
SILENT = "203.0.113.200"  # routed, and held by nobody
PRIVATE, LINK_LOCAL, PRIVATE_V6 = "10.0.0.7", "169.254.7.7", "fd00::7"
ECHO_PORT, SLOW_PORT, UNLISTED_PORT = 7000, 7001, 8443
HOSTS = {
    "localhost": "127.0.0.1",
    "api.example.com": API,
    "files.example.com": API,
    "packages.example.org": PACKAGES,
    "v6.example.com": API_V6,
    "unlisted.example.net": UNLISTED,
    "private.example.com": PRIVATE,
    "link-local.example.com": LINK_LOCAL,
    "private-v6.example.com": PRIVATE_V6,
    "loopback.example.com": "127.0.0.1",
}
PROXY_VARIABLES = [spelling(f"{kind}_proxy") for kind in ("http", "https", "all", "no")
                   for spelling in (str.lower, str.upper)]


def allowlist(*hosts, ports=(80, 443)):
    return [{"host": host, "ports": list(ports)} for host in hosts]


class SealedNetwork:
    """`site` answers for the public hosts, on ports 80 and 443. `decoy` holds all the others."""

    def __enter__(self):
        with contextlib.ExitStack() as self.stack:
            self.directory = Path(self.stack.enter_context(tempfile.TemporaryDirectory()))
            self.ca, tls = make_certificates(self.directory)
            self.make_namespaces()
            self.configure()
            self.check_seal()
            self.start_hosts(tls)
            self.stack = self.stack.pop_all()
        return self

    def __exit__(self, *_):
        self.stack.close()
        assert self.decoy.visitors == []

    def make_namespaces(self):
        holder = self.stack.enter_context(subprocess.Popen(
            ["unshare", "--net", "--mount", "--propagation", "private", "sh", "-c", "echo; cat"],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        assert holder.stdout.readline(), "cannot make the namespaces"
        namespaces = Path(f"/proc/{holder.pid}/ns")
        for kind in ("net", "mnt"):
            assert os.readlink(namespaces / kind) != os.readlink(f"/proc/self/ns/{kind}")
        self.identity = os.readlink(namespaces / "net")
        self.enter = ["nsenter", f"--net={namespaces}/net", f"--mount={namespaces}/mnt"]
        self.inside = self.stack.enter_context(ThreadPoolExecutor(1))
        with open(namespaces / "net") as net:
            assert self.inside.submit(ctypes.CDLL(None).setns, net.fileno(),
                                      CLONE_NEWNET).result() == 0

    def shell(self, script):
        return subprocess.run([*self.enter, "sh", "-ec", script], check=True, text=True,
                              stdout=subprocess.PIPE).stdout

    def configure(self):
        self.resolver = {
            "/etc/hosts": "".join(f"{address} {name}\n" for name, address in HOSTS.items()),
            "/etc/resolv.conf": f"nameserver {DNS}\nsearch .\noptions timeout:30 attempts:1\n",
            "/etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
        }
        trusted = {"/etc/ssl/certs/ca-certificates.crt": self.ca.read_text()}
        script = ["ip link set lo up", "[ ! -d /run/nscd ] || mount -t tmpfs none /run/nscd"]
        for target, text in {**self.resolver, **trusted}.items():
            source = self.directory / Path(target).name
            source.write_text(text)
            source.chmod(0o644)
            script.append(f"mount --bind {source} {target}")
        for address in {DNS, *HOSTS.values()} - {"127.0.0.1"}:
            script.append(f"ip address add {address} dev lo {'nodad' * (':' in address)}")
        self.shell("\n".join([*script, f"ip route add {SILENT} dev lo src {API}"]))

    def check_seal(self):
        links, *routes = map(json.loads, self.shell(
            "ip -j link; ip -j -4 route show table all; ip -j -6 route show table all"
        ).splitlines())
        assert [link["ifname"] for link in links if "UP" in link["flags"]] == ["lo"]
        assert all(route["dev"] == "lo" and route["dst"] != "default" and "gateway" not in route
                   for family in routes for route in family)
        assert self.shell("cat " + " ".join(self.resolver)) == "".join(self.resolver.values())
        assert self.inside.submit(os.readlink, "/proc/thread-self/ns/net").result() == self.identity

    def new_socket(self, address, kind=socket.SOCK_STREAM):
        """A socket inside, of the family of `address`."""
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        return self.inside.submit(socket.socket, family, kind).result()

    def bound(self, address, port, kind=socket.SOCK_STREAM):
        made = self.stack.enter_context(self.new_socket(address, kind))
        made.bind((address, port))
        return made

    def listen(self, address, port, serve, tls=None):
        self.stack.callback(Listener(self.bound(address, port), serve, tls).close)

    def start_hosts(self, tls):
        self.site, self.decoy = Site(self.directory / "files"), Decoy()
        self.dns = Dns(self.bound(DNS, 53, socket.SOCK_DGRAM))
        self.stack.callback(self.dns.close)
        for address in (API, PACKAGES, API_V6):
            self.listen(address, 80, self.site.serve)
            self.listen(address, 443, self.site.serve, tls)
        self.listen(API, ECHO_PORT, echo)
        self.listen(API, SLOW_PORT, slow_reply)
        self.listen(API, UNLISTED_PORT, self.decoy.serve)
        for address in (UNLISTED, PRIVATE, LINK_LOCAL, PRIVATE_V6, "127.0.0.1"):
            for port in (80, 443):
                self.listen(address, port, self.decoy.serve)

    @property
    def prefix(self):
        """A command that runs the rest inside. The seal is checked again each time."""
        self.check_seal()
        return [*self.enter, "env", *(f"--unset={name}" for name in PROXY_VARIABLES),
                f"GLOVEBOX_SEALED_NETWORK={self.identity}"]

    @contextlib.contextmanager
    def entered(self):
        """Moves this thread inside, and with it every thread and program that it starts."""
        def join(namespace):
            assert ctypes.CDLL(None).setns(namespace.fileno(), CLONE_NEWNET) == 0
        self.check_seal()
        with open("/proc/thread-self/ns/net") as outside:
            with self.inside.submit(open, "/proc/thread-self/ns/net").result() as inside:
                join(inside)
            try:
                yield
            finally:
                join(outside)

    def run(self, *argv, **options):
        return subprocess.run([*self.prefix, *argv], capture_output=True, text=True, timeout=120,
                              **options)

    def prove_decoy(self, address, port):
        """The control: a client that nothing stops is counted. The count is then cleared."""
        assert self.decoy.visitors == []
        with self.new_socket(address) as client:
            client.settimeout(30)
            client.connect((address, port))
            assert client.recv(100)
        assert self.decoy.visitors.pop() == (address, port)
