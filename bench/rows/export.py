"""Turning a large file into an artifact."""

import hashlib
import os
from pathlib import Path

from ..glovebox import live_run
from ..measure import Line, Row, Sample
from ..programs import output_of
from ..stage import MIB, Stage, expect, timed
from ..targets import speed_at_least


def random_file(stage: Stage) -> tuple[Path, str]:
    """A file on the same disk as the server's state, and its SHA-256."""
    path, digest = stage.directory() / "source", hashlib.sha256()
    with path.open("wb") as file:
        for _ in range(stage.size):
            block = os.urandom(MIB)
            file.write(block)
            digest.update(block)
        os.fsync(file)
    return path, digest.hexdigest()


def export(stage: Stage) -> Sample:
    (source, digest), run = stage.shared(random_file), live_run(stage)
    with source.open("rb") as file:
        run.client.open("PUT", f"{run.path}/files/large", file).read()
    run.execute("sync", "large")

    def sample() -> list[float]:
        seconds, reference = timed(run.tool, "artifact.export", path="large")
        expect((reference["sha256"], reference["size_bytes"]), (digest, stage.size * MIB),
               "the export")
        artifact = f"/v1/artifacts/{reference['artifact_id']}"
        stored = hashlib.file_digest(run.client.open("GET", f"{artifact}/content"), "sha256")
        expect(stored.hexdigest(), digest, "the stored bytes")
        run.client.call("DELETE", artifact)  # Otherwise the next export would only find this one.
        return [seconds]
    return sample


def by_hand(stage: Stage) -> Sample:
    source, digest = stage.shared(random_file)
    copy = source.with_name("copy")
    script = 'openssl dgst -sha256 -r "$1" && cp --reflink=never "$1" "$2" && sync "$2"'

    def sample() -> list[float]:
        seconds, printed = timed(output_of, "sh", "-c", script, "sh", source, copy)
        expect(printed.split()[0], digest, "openssl's digest")
        output_of("cmp", source, copy)
        copy.unlink()
        return [seconds]
    return sample


EXPORT = Row("export", rounds=5, size=512, contenders={
    "Glovebox": export,
    "openssl dgst, cp and sync": by_hand,
}, lines=[
    Line("Export of {size} MiB", "Glovebox", "openssl dgst, cp and sync", speed_at_least(1.1)),
])
