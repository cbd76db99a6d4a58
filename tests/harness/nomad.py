"""Real Nomad agents on the sealed network, with access control on: a server, a node for the
workers, and one for each executor. Use them from a thread that is inside the network."""

import contextlib
import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from .api import Api
from .server import descendants
from .waiting import wait_for

NOMAD = Path("/var/cache/glovebox-test/nomad/bin/nomad")
SERVER, WORKERS, EXECUTORS = "203.0.113.19", "203.0.113.20", ("203.0.113.21", "203.0.113.22")
NETWORK, POOL = "cluster", "glovebox-executors"
NO_FINGERPRINT = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"


def kill_all(pids):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


class Agent:
    def __init__(self, network, directory, address):
        self.network, self.address, self.process = network, address, None
        self.name = f"n{address.split('.')[-1]}"
        self.directory = directory / self.name
        self.directory.mkdir(mode=0o711)
        serves = address == SERVER
        (self.directory / "agent.json").write_text(json.dumps({
            "name": self.name, "data_dir": str(self.directory), "bind_addr": address,
            "disable_update_check": True, "acl": {"enabled": True},
            "consul": {"auto_advertise": False, "server_auto_join": False,
                       "client_auto_join": False},
            "server": {"enabled": serves, "bootstrap_expect": int(serves)},
            "client": {
                "enabled": not serves, "servers": [SERVER],
                "node_pool": POOL if address in EXECUTORS else "default",
                "network_interface": "lo", "cpu_total_compute": 8000,
                "gc_disk_usage_threshold": 100,
                "host_network": {NETWORK: {"cidr": f"{address}/32"}},
                "options": {"fingerprint.denylist": NO_FINGERPRINT,
                            "driver.allowlist": "raw_exec"}},
            "plugin": {"raw_exec": {"config": {"enabled": True}}}}))

    def start(self):
        with (self.directory / "log").open("ab") as log:
            self.process = subprocess.Popen(
                [*self.network.prefix, NOMAD, "agent", "-config", self.directory / "agent.json"],
                env={"PATH": os.environ["PATH"]}, stdin=subprocess.DEVNULL,
                stdout=log, stderr=log)

    def crash(self):
        """As if the power failed: the agent and all that it started."""
        process, self.process = self.process, None
        if process:
            process.send_signal(signal.SIGSTOP)
            kill_all([*descendants(process.pid), process.pid])
            process.wait()

    def logs(self, pattern="alloc/*/alloc/logs/*.stderr.0"):
        return "".join(path.read_text(errors="replace") for path in self.directory.glob(pattern))


class Nomad:
    def __init__(self, network, directory):
        if not NOMAD.exists():
            pytest.skip("Nomad is missing: run scripts/install-nomad")
        self.api = Api(f"http://{SERVER}:4646")
        self.environment = {"NOMAD_ADDR": self.api.url, "CHECKPOINT_DISABLE": "1"}
        self.cgroups_before = set(self.cgroups())
        for address in (SERVER, WORKERS, *EXECUTORS):
            network.shell(f"ip address add {address} dev lo")
        self.agents = {address: Agent(network, directory, address)
                       for address in (SERVER, WORKERS, *EXECUTORS)}

    @staticmethod
    def cgroups():
        root = Path("/sys/fs/cgroup")
        return [*root.glob("nomad*"), *root.glob("*/nomad")]

    def start(self):
        server, *others = self.agents.values()
        server.start()
        token = wait_for(lambda: self.attempt("acl", "bootstrap", "-json").stdout, "Nomad", 120)
        self.api.token = self.environment["NOMAD_TOKEN"] = json.loads(token)["SecretID"]
        # A node that comes sooner is refused, and tries again only much later.
        wait_for(lambda: self.get("operator/keyring/keys"), "Nomad's signing key")
        for agent in others:
            agent.start()
        wait_for(lambda: [node["Status"] for node in self.get("nodes")] == ["ready"] * 3,
                 "the nodes", 120)
        return self

    def attempt(self, *arguments):
        return subprocess.run([NOMAD, *arguments], env=self.environment, stdin=subprocess.DEVNULL,
                              text=True, capture_output=True, timeout=120)

    def __call__(self, *arguments):
        done = self.attempt(*arguments)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def get(self, path):
        return self.api.request("GET", f"/v1/{path}").ok()

    def services(self, name):
        """The allocation behind each registered address."""
        return {f"{entry['Address']}:{entry['Port']}": entry["AllocID"]
                for entry in self.get(f"service/{name}")}

    def put_secrets(self, job, secrets):
        self("var", "put", "-force", f"nomad/jobs/{job}",
             *(f"{name}={value}" for name, value in secrets.items()))

    def run_job(self, path, **variables):
        options = [f"-var={name}={value}" for name, value in variables.items()]
        self("job", "run", "-detach", *options, path)

    def close(self):
        for agent in self.agents.values():
            agent.crash()
            print(agent.name, agent.logs("log")[-3000:], agent.logs()[-6000:], sep="\n")
        for root in set(self.cgroups()) - self.cgroups_before:
            for directory, _, _ in os.walk(root, topdown=False):
                with contextlib.suppress(OSError):
                    os.rmdir(directory)
