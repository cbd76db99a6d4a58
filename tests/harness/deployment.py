"""Two executors and two workers under Nomad, with PostgreSQL and S3, on the sealed network."""

import contextlib
import pwd
import shutil
import ssl
import types
from pathlib import Path

from .api import Api
from .build import BUILD, ROOT
from .door import Keys
from .executor import Executor, read_or_empty
from .nomad import EXECUTORS, NETWORK, WORKERS, Nomad
from .postgres import Postgres
from .s3 import ACCESS_KEY_ID, BUCKET, S3, SECRET_ACCESS_KEY
from .server import program_of, started_by
from .waiting import wait_for

JOBS = ROOT / "deploy/nomad"
DOORS = [f"{address}:7481" for address in EXECUTORS]
SCOPES = ["sandbox.execute", "workspace.read", "workspace.write", "artifact.read",
          "artifact.write", "operator"]


class Deployment:
    """`stack` takes it down again."""

    def __init__(self, stack, network, directory):
        def started(service):
            return stack.enter_context(contextlib.closing(service)).start()
        self.network, self.directory = network, directory
        # A copy, since the workers' user may not be able to reach the checkout.
        self.program = shutil.copytree(BUILD / "bin", directory / "bin") / "glovebox"
        self.postgres, self.s3 = started(Postgres()), started(S3())
        self.nomad = started(Nomad(network, directory))
        stack.callback(self.stop_jobs)
        self.database_url = self.postgres.new_database()
        self.put_secrets(Keys(directory / "keys"))
        self.run_jobs()
        self.tls = ssl.create_default_context(cafile=self.s3.certificate)
        self.tls.check_hostname = False
        self.token = self.create_token()

    def put_secrets(self, keys):
        def credential(role):
            paths = zip(("ca_cert", "cert", "key"), keys.files(role))
            return {name: f"@{path}" for name, path in paths}
        self.keys = keys
        self.nomad.put_secrets("glovebox-executor", credential("executor"))
        self.nomad.put_secrets("glovebox-worker", {
            **credential("worker"), "database_url": self.database_url,
            "api_cert": f"@{self.s3.certificate}", "api_key": f"@{self.s3.directory}/tls.key",
            "s3_access_key_id": ACCESS_KEY_ID, "s3_secret_access_key": SECRET_ACCESS_KEY})

    def run_jobs(self):
        self.nomad.run_job(
            JOBS / "executor.nomad.hcl", program=self.program, host_network=NETWORK,
            state_dir=str(self.directory / 'state-{{ env "node.unique.name" }}'),
            settings="sandbox: {reaper_interval_seconds: 20, start_budget_seconds: 60}")
        self.nomad.run_job(
            JOBS / "worker.nomad.hcl", program=self.program, host_network=NETWORK, user="nobody",
            uid=pwd.getpwnam("nobody").pw_uid, s3_endpoint=self.s3.endpoint, s3_bucket=BUCKET)

    def in_worker(self, *arguments):
        """Runs the command line in a worker's task, with that task's configuration."""
        return self.nomad("alloc", "exec", "-i=false", "-t=false", "-job", "glovebox-worker",
                          self.program, *arguments, "--config", "secrets/glovebox.yaml")

    def create_token(self):
        self.token = None
        wait_for(lambda: len(self.workers()) == 2, "the workers", 180)
        scopes = [f"--scope={scope}" for scope in SCOPES]
        return self.in_worker("token", "create", "--tenant", "acme", *scopes).strip()

    def stop_jobs(self):
        for job in ("worker", "executor"):
            self.nomad.attempt("job", "stop", "-detach", f"glovebox-{job}")
        with contextlib.suppress(AssertionError):
            wait_for(lambda: not any(self.pids(node, "glovebox") for node in self.nomad.agents),
                     "the jobs to stop", 60)

    def workers(self):
        """A client of each worker that Nomad lists and that answers."""
        def answers(api):
            with contextlib.suppress(OSError):
                return api.request("GET", "/healthz").status == 200
        listed = [Api(f"https://{address}", self.token, self.tls)
                  for address in sorted(self.nomad.services("glovebox-api"))]
        return list(filter(answers, listed))

    def wait_until_whole(self):
        def whole():
            self.apis = self.workers()
            return len(self.apis) == 2 and all(
                api.executors().get(door, {}).get("state") == "ready"
                for api in self.apis for door in DOORS)
        wait_for(whole, "two workers that see two executors", 180)

    def pids(self, address, program):
        agent = self.nomad.agents[address].process
        everything = started_by(agent.pid) if agent else []
        return [pid for pid in everything if program_of(pid) == program]

    def pids_of_worker(self, api):
        """Its `serve` and its glovebox-worker."""
        allocation = self.nomad.services("glovebox-api")[api.url.removeprefix("https://")]
        return [pid for program in ("glovebox", "glovebox-worker")
                for pid in self.pids(WORKERS, program)
                if allocation in read_or_empty(f"/proc/{pid}/cmdline")]

    def secret_files(self, address, text):
        """The files of a node's tasks that hold this secret. Only its agent sees their mounts."""
        agent = self.nomad.agents[address]
        directory = Path(f"/proc/{agent.process.pid}/root{agent.directory}")
        return [path for path in directory.glob("alloc/*/*/secrets/*")
                if path.is_file() and text in path.read_text()]

    def executor(self, address):
        """Asked on its own host, behind the door's back."""
        agent = self.nomad.agents[address]
        return Executor(types.SimpleNamespace(state_dir=self.directory / f"state-{agent.name}",
                                              process=agent.process))

    def host_of(self, run):
        (address,) = [address for address in EXECUTORS
                      if run.id in [row["run_id"] for row in self.executor(address).sandboxes()]]
        return address

    def footprint(self, run):
        executor = self.executor(self.host_of(run))
        return executor.footprint(executor.handle_of(run))

    @contextlib.contextmanager
    def cut_off(self, address):
        """Packets for it vanish. Its agent, which dials the server, stays in touch with Nomad."""
        self.network.shell(f"ip route add {address} dev lo; ip address del {address}/32 dev lo")
        try:
            yield
        finally:
            self.network.shell(f"ip address add {address} dev lo; ip route del {address} dev lo")
