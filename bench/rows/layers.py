"""The disk that images take when they have one base in common."""

import hashlib
import json
import os
import shutil
from pathlib import Path

from ..measure import Line, Row, Sample
from ..programs import output_of
from ..stage import MIB, Stage, expect
from ..targets import MEBIBYTES, at_most

ADDITION = 10 * MIB
OCI = "application/vnd.oci.image"


def store(layout: Path, kind: str, source: Path) -> dict[str, object]:
    """Moves a file into an OCI layout, and returns its descriptor."""
    with source.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    size = source.stat().st_size
    source.rename(layout / "blobs/sha256" / digest)
    return {"mediaType": f"{OCI}.{kind}", "digest": f"sha256:{digest}", "size": size}


def store_json(layout: Path, kind: str, value: object) -> dict[str, object]:
    (layout / "part").write_text(json.dumps(value))
    return store(layout, kind, layout / "part")


def store_tree(layout: Path, tree: Path) -> dict[str, object]:
    output_of("tar", "--create", "--numeric-owner", "--file", layout / "part", "-C", tree, ".")
    shutil.rmtree(tree)
    return store(layout, "layer.v1.tar", layout / "part")


def make_layout(stage: Stage, layout: Path) -> None:
    """Images that are tagged from 0 on, each the benchmark's own and a file of random bytes."""
    tree = layout / "tree"
    (layout / "blobs/sha256").mkdir(parents=True)
    (layout / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
    output_of("fsck.erofs", f"--extract={tree}", "--preserve", stage.image.resolve())
    base, manifests = store_tree(layout, tree), []
    for number in range(stage.size):
        (tree / "app").mkdir(parents=True)
        (tree / "app/data").write_bytes(os.urandom(ADDITION))
        layers = [base, store_tree(layout, tree)]
        config = store_json(layout, "config.v1+json", {
            "os": "linux",
            "rootfs": {"type": "layers", "diff_ids": [layer["digest"] for layer in layers]}})
        manifest = store_json(layout, "manifest.v1+json",
                              {"schemaVersion": 2, "config": config, "layers": layers})
        manifest["annotations"] = {"org.opencontainers.image.ref.name": str(number)}
        manifests.append(manifest)
    (layout / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": manifests}))


def imported(stage: Stage) -> Sample:
    top = stage.directory()
    make_layout(stage, top / "layout")
    (top / "glovebox.yaml").write_text("sandbox.image_dir: images")
    digests = {output_of(stage.glovebox, "image", "import", "--config", top / "glovebox.yaml",
                         f"oci:{top}/layout:{number}", f"task-{number}").split()[1]
               for number in range(stage.size)}
    expect(len(digests), stage.size, "the number of different images")
    return lambda: [sum(path.lstat().st_blocks * 512 for path in (top / "images").iterdir())]


def parts(stage: Stage) -> Sample:
    return lambda: [stage.image.stat().st_size + stage.size * ADDITION]


LAYERS = Row("layers", rounds=1, warm_up=0, size=20, contenders={
    "Glovebox": imported, "the base and the additions": parts,
}, lines=[
    Line("Disk for {size} images that each add 10 MiB to one base", "Glovebox",
         "the base and the additions", at_most(1.2), MEBIBYTES),
])
