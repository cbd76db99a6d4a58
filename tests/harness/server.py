"""A real `glovebox serve`, with state and a socket of its own."""

import collections
import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import yaml

from .api import Api
from .build import GLOVEBOX
from .mechanism import SANDBOX, WITH_ROOT
from .waiting import wait_for

SANITIZER_REPORT = re.compile(r"(Address|Leak|Thread|UndefinedBehavior)Sanitizer|runtime error:")
STATE, PARENT, FLAGS, THREADS, START_TIME = 0, 1, 6, 17, 19  # in what stat_of gives
PF_FORKNOEXEC = 0x40


def stat_of(pid):
    """The fields of /proc/PID/stat that follow the name, or None for a process that has gone."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            return file.read().rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None


def descendants(pid):
    """Each is followed by its own, and the elder comes first. The kernel's lists of children are
    not used, since they can leave one out while a sibling or a thread exits."""
    children = collections.defaultdict(list)
    for name in filter(str.isdigit, os.listdir("/proc")):
        if stat := stat_of(name):
            children[int(stat[PARENT])].append((int(stat[START_TIME]), int(name)))

    def below(parent):
        return [each for _, child in sorted(children[parent]) for each in (child, *below(child))]
    return below(int(pid))


def started_by(pid):
    """The descendants that run a program of their own. Between its fork and its exec, a child has
    its parent's command line, ids and memory, and would pass for a second one of those."""
    return [each for each in descendants(pid)
            if (stat := stat_of(each)) and not int(stat[FLAGS]) & PF_FORKNOEXEC]


def program_of(pid):
    """The base name of argv[0], or "" for a process that has gone."""
    try:
        return os.path.basename(Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")[0].decode())
    except (FileNotFoundError, ProcessLookupError):
        return ""


def has_ended(pid):
    """A process loses its command line before it lets go of its files and locks."""
    stat = stat_of(pid)
    return not stat or (stat[STATE], stat[THREADS]) == (b"Z", b"1")


def open_files(pid):
    """What each of /proc/PID/fd/* leads to, less those that close while they are listed."""
    found = {}
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        for link in Path(f"/proc/{pid}/fd").iterdir():
            try:
                found[link] = os.readlink(link)
            except FileNotFoundError:
                pass
            except PermissionError:  # Also the kernel's answer for one that has just been reaped.
                if not has_ended(pid):
                    raise
    return found


# For a server whose memory is measured. AddressSanitizer would hold on to what is freed.
NO_QUARANTINE = {"ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":quarantine_size_mb=0"}


def peak_kib(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


class Server:
    """`settings` are the config file's keys. `prefix` is a command that runs the rest."""

    program = GLOVEBOX  # or that of another release

    def __init__(self, settings=None, environment=None, prefix=(), role=None):
        self.directory = Path(tempfile.mkdtemp(prefix="glovebox-test-"))
        self.state_dir = self.directory / "state"
        self.config = self.directory / "glovebox.yaml"
        self.log_file = self.directory / "log"
        self.url = f"unix:{self.directory}/api.sock"
        self.api = Api(self.url)
        self.environment = {**os.environ, **(environment or {})}
        self.prefix, self.process = list(prefix), None
        self.arguments = ["--config", self.config, *(["--role", role] if role else [])]
        self.configure(settings or {})

    def configure(self, settings):
        self.settings = {"state_dir": str(self.state_dir), "listen": [self.url], **settings}
        if SANDBOX:
            self.settings["sandbox"] = {**SANDBOX, **settings.get("sandbox", {})}
        if WITH_ROOT:
            self.settings["policy"] = {"root": "allow", **settings.get("policy", {})}
        self.config.write_text(yaml.safe_dump(self.settings))

    def start(self):
        with self.log_file.open("ab") as log:
            earlier = len(self.events("serve.started"))
            self.process = subprocess.Popen(
                [*self.prefix, self.program, "serve", *self.arguments], env=self.environment,
                stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        self.wait_until_ready()
        # A daemon answers before `serve` knows it has started, and is not restarted until then.
        if self.program == GLOVEBOX:
            wait_for(lambda: len(self.events("serve.started")) > earlier, "every daemon")
        return self

    def wait_until_ready(self):
        def ready():
            assert self.process.poll() is None, self.log_file.read_text()
            try:
                return Api(self.url).request("GET", "/readyz").status == 200
            except OSError:
                return False
        wait_for(ready, "the server", 240 if SANDBOX else 60)  # Emulation is slow.

    def stop(self):
        process, self.process = self.process, None
        if process:
            process.send_signal(signal.SIGTERM)
            assert process.wait(60) == 0, self.log_file.read_text()

    def close(self):
        try:
            self.stop()
            log = self.log_file.read_text(errors="replace") if self.log_file.exists() else ""
            print(log[-8000:])
            assert not SANITIZER_REPORT.search(log), log
        finally:
            shutil.rmtree(self.directory)

    def pids(self, program):
        return [pid for pid in started_by(self.process.pid) if program_of(pid) == program]

    def pid(self, program):
        (only,) = self.pids(program)
        return only

    def events(self, name=None):
        """The log's records, or those of one event."""
        lines = self.log_file.read_text(errors="replace").splitlines(keepends=True)
        records = [json.loads(line) for line in lines if line[0] == "{" and line[-1] == "\n"]
        return [record for record in records if name in (None, record["event"])]

    def cli(self, *arguments, token=None, **options):
        """Runs a client command against this server, and captures its output as bytes."""
        environment = {**os.environ, "GLOVEBOX_URL": self.url, "GLOVEBOX_TOKEN": token or ""}
        return subprocess.run([self.program, *arguments], env=environment, capture_output=True,
                              timeout=120, **options)
