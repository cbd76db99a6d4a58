"""One run's life: some mixed work in a sandbox, checked against what the run was told.

Each command first adds its own name to a journal in the workspace, and prints the journal. Some
first call a site on the sealed network, which remembers them even if the workspace is lost.
"""

import http.client
import json
import time

from harness.storage import sha256
from soak import background, e2b, snapshots
from soak.tenant import DISK_FAULTS, PATIENCE_SECONDS, Failed

WORKSPACE_BYTES, MEMORY_BYTES = 8 << 20, 96 << 20
KEYED_HOST = "files.example.com"
SIGN = "[ ! -e fill ] || rm fill; echo {name} >>journal; echo \"$(<journal)\"; echo end\n"
CALL_SITE = """{{ exec 3<>/dev/tcp/127.0.0.1/${{http_proxy##*:}}
printf 'GET http://api.example.com/hello?{name} HTTP/1.1\\r\\nHost: api.example.com\\r\\n\\r\\n' >&3
read -r status <&3; }} 2>/dev/null
"""


class Lifecycle:
    def __init__(self, tenant, neighbour, number, random):
        self.tenant, self.neighbour, self.number, self.random = tenant, neighbour, number, random
        self.ending = random.choices(["finish", "cancel", None], [16, 3, 1])[0]
        self.names = 0
        self.path = None
        self.urls = []  # at the ingress, under this lease

    def begin_lease(self, action, body):
        self.leased_at = time.monotonic()
        self.may_have_run, self.journal, self.loss_seen = set(), [], False
        granted = self.tenant.insist("POST", action, body).json
        self.check_urls_are_dead()
        return granted

    def check_urls_are_dead(self):
        while self.urls:
            assert not background.visit(self.tenant, self.urls.pop()), "a URL outlived its lease"

    def live(self, weights):
        """Takes up to three steps, which are drawn by their weights."""
        steps = self.random.choices(list(weights), list(weights.values()),
                                    k=self.random.randint(1, 3))
        settings = {"root": Lifecycle.change_the_root in steps,
                    "lease_seconds": None if self.ending else 2}
        run = self.begin_lease("/v1/runs", settings)
        self.path = self.tenant.last_run = f"/v1/runs/{run['run_id']}"
        for step in steps:
            self.attempt(step)
        self.get_a_command_through()
        if self.ending:
            assert self.tenant.insist("POST", f"{self.path}/{self.ending}", {})
            self.check_urls_are_dead()
        self.tenant.tally["lifecycles"] += 1

    def get_a_command_through(self):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not self.attempt(Lifecycle.command):
            assert time.monotonic() < deadline, "no command gets through"
            time.sleep(0.1)

    def attempt(self, step):
        try:
            step(self)
            return True
        except Failed as failure:
            assert failure.code != "not_found", step
            if failure.code == "lease_lost":
                assert self.may_lose_lease()
                self.resume()
            return False

    def faults(self):
        return self.tenant.faults.since(self.leased_at)

    def may_lose_lease(self):
        return not self.ending or "worker" in self.faults()

    def resume(self):
        self.begin_lease(f"{self.path}/resume", {})

    def new_name(self):
        self.names += 1
        return f"of-{self.tenant.name}-{self.number}-{self.names}"

    def new_data(self, most):
        name = self.new_name().encode() + b"\n"
        data = name * self.random.randint(1, most // len(name))
        self.tenant.offered.add(sha256(data))
        return data

    def tool(self, name, streamed=False, **arguments):
        return self.tenant.ask("POST", f"{self.path}/tools/{name}", arguments, streamed).json

    def execute(self, rest="", killed_by=None, script=False, **options):
        """Returns what `rest` printed, or None if a fault killed it."""
        name = self.new_name()
        source = ((CALL_SITE if options.get("network") else "") + SIGN).format(name=name) + rest
        arguments = {"language": "bash", "source": source} if script else {
            "command": ["bash", "-c", source]}
        self.may_have_run.add(name)
        self.tenant.tally["commands"] += 1
        try:
            result = self.tool(f"sandbox.run_{'script' if script else 'command'}", **arguments,
                               **options)
        except Failed as failure:
            if failure.retryable:
                self.may_have_run.remove(name)
                self.tenant.refused.add(name)
            raise
        journal, ended, output = result["stdout"].partition("end\n")
        self.check_journal(journal.split() if ended else None, result)
        if result["killed_by"] != killed_by:
            assert result["killed_by"] in self.fair_kills(), result
            self.tenant.tally[result["killed_by"]] += 1
            return None
        assert killed_by or (result["exit_code"] == 0 and self.journal[-1] == name), result
        if output.startswith("HTTP/1.1 200"):
            self.tenant.witnessed.add(name)
        return output

    def fair_kills(self):
        # A connection that cannot be recorded in the database cancels its command.
        cancels = self.may_lose_lease() or {"database stop", "database crash"} & self.faults()
        evicts = DISK_FAULTS & self.faults()
        return ["CANCELLED"] * bool(cancels) + ["SERVICE_SHUTDOWN"] * bool(evicts)

    def check_journal(self, journal, result):
        if result["workspace_fresh"]:
            self.tenant.tally["workspace_fresh"] += bool(self.journal)
            self.journal = []
        else:
            assert not self.loss_seen, "a file went, and no result says that the workspace did"
        self.loss_seen = False
        if journal is not None:
            assert len(set(journal)) == len(journal), f"a command ran twice: {journal}"
            assert set(journal) <= self.may_have_run, (journal, self.may_have_run)
            assert journal[:len(self.journal)] == self.journal, f"a silent loss: {result}"
            self.journal = journal

    def unless_lost(self, action, *arguments, **options):
        """For a use of a file that the run has made. The next result must explain a 404."""
        try:
            return action(*arguments, **options)
        except Failed as failure:
            if failure.code != "not_found":
                raise
            self.loss_seen = True
            raise Failed("workspace_lost") from None

    def command(self):
        self.execute()

    def slow_command(self):
        self.execute("sleep 0.4", streamed=self.random.random() < 0.5)

    def networked_command(self):
        self.execute('echo "$status"; sleep 0.1', network=True)

    def brokered_command(self):
        """The site echoes the request, with the secret that the broker put in."""
        name = self.new_name()
        echo = self.execute(f"curl -fs https://{KEYED_HOST}/echo?{name} || :", network=True,
                            credentials=[self.tenant.name])
        if not (echo or "").endswith("}"):
            raise background.interrupted(self, "the broker did not answer")
        assert json.loads(echo)["headers"]["authorization"] == "Bearer [redacted]", echo
        self.tenant.witnessed.add(name)
        self.tenant.tally["brokered"] += 1

    def change_the_root(self):
        """Its run has root. No other run's change may show, and its own keeps its owner."""
        name = self.new_name()
        listed = self.execute(f"echo {name} >/opt/{name}; chown 4321 /opt/{name}; ls /opt")
        if listed is not None:
            assert name in listed and set(listed.split()) <= {
                f"{name.rpartition('-')[0]}-{number}" for number in range(self.names)}, listed
            found = self.unless_lost(self.tenant.ask, "GET",
                                     f"{self.path}/fs/stat?path=/opt/{name}")
            assert found.json["uid"] == 4321, found.json
            self.tenant.tally["roots"] += 1

    def look_around(self):
        """What it prints is searched for other tenants' marks."""
        self.execute("grep -rhs of- /workspace /tmp /dev/shm /opt | uniq | head -c 100000")

    def time_out(self):
        self.execute("sleep 600", "TIMEOUT", timeout_seconds=1)

    def fill_workspace(self):
        """However it ends, the next command makes room again."""
        fill = (f"fallocate -l {WORKSPACE_BYTES - (2 << 20)} fill; "
                f"head -c {WORKSPACE_BYTES} /dev/zero >>fill")
        self.attempt(lambda _: self.execute(fill, "DISK"))
        self.get_a_command_through()

    def fill_memory(self):
        self.execute(f"dd if=/dev/zero of=/dev/null count=1 bs={2 * MEMORY_BYTES}", "MEMORY")

    def hang_up(self):
        name = self.new_name()
        self.may_have_run.add(name)
        source = SIGN.format(name=name) + "sleep 600"
        try:
            connection = self.tenant.api.send(
                "POST", f"{self.path}/tools/sandbox.run_command",
                {"command": ["bash", "-c", source]}, {"Accept": "text/event-stream"})
            with connection.getresponse() as response:
                line = response.readline()
                # Whatever follows an early end might hold news, so the lease is started afresh.
                cut = response.status == 200 and line != b"event: stdout\n"
            connection.close()
        except (OSError, http.client.HTTPException):
            cut = True
        if cut or self.tenant.faults.since(self.leased_at):
            self.resume()

    def transfer(self):
        data = self.new_data(1 << 20)
        path = f"{self.path}/files/data"
        assert self.tenant.ask("PUT", path, data).json["checksum"].endswith(sha256(data))
        assert self.unless_lost(self.tenant.ask, "GET", path).body == data

    def export(self):
        data = self.new_data(8 << 10)
        self.tool("workspace.write_text", path="report", content=data.decode())
        self.tenant.keep(self.unless_lost(self.tool, "artifact.export", path="report"), data)

    def export_from_script(self):
        name = self.new_name()
        self.tenant.offered.add(sha256(name.encode()))
        output = self.execute(f"glovebox-call --get artifact_id artifact.export text={name} "
                              "filename=note || :", script=True)
        if output:
            self.tenant.artifacts[output.strip()] = sha256(name.encode())

    def upload(self):
        data = self.new_data(16 << 10)
        reference = self.tenant.ask("POST", "/v1/artifacts?filename=upload", data).json
        self.tenant.keep(reference, data)
        artifact = reference["artifact_id"]
        assert self.tool("artifact.import", artifact_id=artifact, path="imported")[
            "checksum"].endswith(sha256(data))
        if self.random.random() < 0.3:
            del self.tenant.artifacts[artifact]
            self.tenant.insist("DELETE", f"/v1/artifacts/{artifact}")
            self.tenant.deleted.add(artifact)

    def ask_for_neighbours_things(self):
        run, artifact = self.neighbour.last_run, self.neighbour.last_artifact
        assert not run or not self.tenant.insist("GET", f"{run}/files/journal")
        assert not artifact or not self.tenant.insist("GET", f"/v1/artifacts/{artifact}/content")

    def suspend(self):
        self.command()
        self.tenant.insist("POST", f"{self.path}/suspend", {})
        self.resume()


STEPS = {
    Lifecycle.command: 10, Lifecycle.slow_command: 8, Lifecycle.networked_command: 25,
    Lifecycle.look_around: 4, Lifecycle.time_out: 1, Lifecycle.fill_workspace: 1,
    Lifecycle.fill_memory: 1, Lifecycle.hang_up: 3, Lifecycle.transfer: 12, Lifecycle.export: 12,
    Lifecycle.export_from_script: 4, Lifecycle.upload: 10, Lifecycle.ask_for_neighbours_things: 7,
    Lifecycle.suspend: 2, **background.STEPS, **snapshots.STEPS,
}
# The short form leaves these out, since each boots more sandboxes or larger programs.
SLOW_STEPS = {Lifecycle.change_the_root: 10, Lifecycle.brokered_command: 10,
              snapshots.fork_files: 3, snapshots.fork_memory: 3, e2b.pause_and_resume: 6}
