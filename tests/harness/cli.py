"""Runs the command line as a user would, apart from the caller's own settings."""

import contextlib
import os
import subprocess

from .build import GLOVEBOX
from .server import SANITIZER_REPORT


class Cli:
    """`variables` are added to the environment. Without GLOVEBOX_URL there is no server."""

    def __init__(self, directory, **variables):
        self.directory = directory
        inherited = {name: value for name, value in os.environ.items()
                     if not name.startswith(("GLOVEBOX_", "SUDO_"))}
        self.environment = {**inherited, **variables}

    @contextlib.contextmanager
    def start(self, *arguments, prefix=(), **options):
        """Gives the running process, with pipes for its output, and never leaves it behind."""
        defaults = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE,
                    "stderr": subprocess.PIPE, "cwd": self.directory, "env": self.environment}
        command = [*prefix, GLOVEBOX, *arguments]
        with subprocess.Popen(command, **{**defaults, **options}) as process:
            try:
                yield process
            finally:
                process.kill()

    def __call__(self, *arguments, input=None, **options):
        if input is not None:
            options["stdin"] = subprocess.PIPE
        with self.start(*arguments, **options) as process:
            return self.wait(process, input)

    @staticmethod
    def wait(process, input=None):
        stdout, stderr = process.communicate(input, timeout=120)
        errors = (stderr or b"").decode(errors="replace")
        assert not SANITIZER_REPORT.search(errors), errors
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def ok(self, *arguments, **options):
        """Asserts a silent success, and returns stdout."""
        done = self(*arguments, **options)
        assert (done.returncode, done.stderr) == (0, b"")
        return done.stdout

    def fails(self, status, *arguments, **options):
        """Asserts this exit status, and returns stderr as text."""
        done = self(*arguments, **options)
        assert done.returncode == status, done
        return done.stderr.decode()
