"""An executor behind its door, and the credentials for both sides."""

import socket
import ssl
import subprocess

from .build import GLOVEBOX
from .server import Server
from .tenants import free_port
from .waiting import wait_for


class Keys:
    """What `glovebox cluster keys` makes, in a new directory."""

    def __init__(self, directory, *options):
        self.directory, self.ca = directory, directory / "ca.crt"
        subprocess.run([GLOVEBOX, "cluster", "keys", *options, directory], check=True,
                       stdout=subprocess.DEVNULL)

    def files(self, name):
        return self.ca, self.directory / f"{name}.crt", self.directory / f"{name}.key"

    def settings(self, name):
        """The keys under `cluster` for "worker" or "executor"."""
        return dict(zip(("ca_file", "cert_file", "key_file"), map(str, self.files(name))))

    def issue(self, name, purposes, days=1):
        """A credential from the same authority that the product would never make."""
        _, certificate, key = self.files(name)
        subprocess.run(["openssl", "ecparam", "-name", "prime256v1", "-genkey", "-out", key],
                       check=True)
        key.chmod(0o600)
        usage = f"extendedKeyUsage={purposes}" if purposes else "basicConstraints=CA:FALSE"
        subprocess.run(["openssl", "x509", "-new", "-subj", f"/CN={name}", "-force_pubkey",
                        self.public_key(key), "-CA", self.ca, "-CAkey", self.directory / "ca.key",
                        "-days", str(days), "-extfile", "/dev/stdin", "-out", certificate],
                       input=usage, text=True, check=True)
        return self.files(name)

    @staticmethod
    def public_key(key):
        public = key.with_suffix(".pub")
        subprocess.run(["openssl", "pkey", "-in", key, "-pubout", "-out", public], check=True)
        return public

    def client_context(self, protocol="glovebox/1", credential="worker"):
        context = ssl.create_default_context(cafile=self.ca)
        context.check_hostname = False
        if protocol:
            context.set_alpn_protocols([protocol])
        if credential:
            context.load_cert_chain(*self.files(credential)[1:])
        return context


class ExecutorHost(Server):
    """`glovebox serve --role executor`, on a free loopback port: `address`."""

    def __init__(self, keys, settings=None, **options):
        self.keys, self.port = keys, free_port()
        self.address = f"127.0.0.1:{self.port}"
        super().__init__(settings, role="executor", **options)

    def configure(self, settings):
        cluster = {"listen": self.address, **self.keys.settings("executor"),
                   **settings.get("cluster", {})}
        super().configure({**settings, "cluster": cluster})

    def start(self):
        self.starts = len(self.events("door.started")) if self.log_file.exists() else 0
        return super().start()

    def wait_until_ready(self):
        def ready():
            assert self.process.poll() is None, self.log_file.read_text()
            return len(self.events("door.started")) > self.starts
        wait_for(ready, "the door", 60)

    def connect(self, source="127.0.0.1"):
        return socket.create_connection(("127.0.0.1", self.port), 30, (source, 0))
