"""Programs from the Debian packages that scripts/unpack-test-packages unpacks."""

import contextlib
import subprocess
from pathlib import Path

from .waiting import wait_for

DEBIAN = Path("/var/cache/glovebox-test/debian")


def unpacked(pattern):
    """The one file with this path, with /usr before it or not."""
    found = [*DEBIAN.glob(pattern), *DEBIAN.glob(f"usr/{pattern}")]
    assert found, f"no {pattern}: run scripts/unpack-test-packages"
    return found[0]


@contextlib.contextmanager
def daemon(command, log_file, ready, **options):
    """Runs a server until the block ends. Gives what `ready` does, once that is true."""
    with open(log_file, "wb") as log, subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **options) as process:
        def answers():
            assert process.poll() is None, log_file.read_text()
            return ready()
        try:
            yield wait_for(answers, command, 90)
        finally:
            process.terminate()
