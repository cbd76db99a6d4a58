"""Executors and workers on loopback, which share one database and one bucket."""

import contextlib

from .api import Run
from .door import ExecutorHost, Keys
from .postgres import shared_postgres
from .s3 import shared_s3
from .server import Server
from .storage import StorageServer


class Worker(StorageServer):
    def __init__(self, cluster, settings):
        self.database_url, self.s3 = cluster.database_url, shared_s3()
        Server.__init__(self, settings, role="worker")

    def take(self, run):
        """The same run, called through this worker."""
        return Run(self.api, run.created)


class Cluster(contextlib.ExitStack):
    def __init__(self, directory):
        super().__init__()
        self.keys, self.executors = Keys(directory / "keys"), []
        self.database_url = shared_postgres().new_database()

    def add_executor(self, **sandbox):
        host = ExecutorHost(self.keys, {"sandbox": {"pool": 0, **sandbox}})
        self.executors.append(self.enter_context(contextlib.closing(host)).start())
        return host

    def new_worker(self, settings=None, **cluster):
        """One that has yet to be started. It is given the executors there are so far."""
        listed = {"executors": [host.address for host in self.executors]}
        cluster = {**self.keys.settings("worker"), **listed, **cluster}
        worker = Worker(self, {**(settings or {}), "cluster": cluster})
        return self.enter_context(contextlib.closing(worker))

    def add_worker(self, settings=None, **cluster):
        return self.new_worker(settings, **cluster).start()

    def host_of(self, run):
        """The executor that made the run's latest sandbox."""
        made = [(event["time"], number) for number, host in enumerate(self.executors)
                for event in host.events("sandbox.provisioned") if event["run"] == run.id]
        return self.executors[max(made)[1]]


def holds_sandbox(host, run):
    def of_run(name):
        return {event["environment"] for event in host.events(name) if event.get("run") == run.id}
    return bool(of_run("sandbox.provisioned") - of_run("sandbox.destroyed"))
