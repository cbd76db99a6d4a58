"""packages DIRECTORY COUNT: makes an npm project, locked to that many tarballs of ten files."""

import base64
import hashlib
import io
import json
import sys
import tarfile
from pathlib import Path

PARTS = 7
FUNCTION = "exports.scale{factor} = rows => rows.map(row => row * {factor} + {number});\n"


def tarball(name: str, number: int) -> bytes:
    files = {f"lib/part{part}.js": "".join(FUNCTION.format(factor=part * factor, number=number)
                                           for factor in range(40)) for part in range(PARTS)}
    files["index.js"] = f"module.exports = {number};\n"
    files["README.md"] = f"# {name}\n" * 100
    files["package.json"] = json.dumps({"name": name, "version": "1.0.0"})
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", format=tarfile.USTAR_FORMAT) as archive:
        for path, text in files.items():
            entry = tarfile.TarInfo(f"package/{path}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return packed.getvalue()


def main(directory: str, count: str) -> None:
    Path(directory, "vendor").mkdir(parents=True)
    wanted, locked = {}, {}
    for number in range(int(count)):
        name = f"package-{number}"
        data = tarball(name, number)
        Path(directory, "vendor", f"{name}.tgz").write_bytes(data)
        wanted[name] = f"file:vendor/{name}.tgz"
        locked[f"node_modules/{name}"] = {
            "version": "1.0.0", "resolved": wanted[name],
            "integrity": "sha512-" + base64.b64encode(hashlib.sha512(data).digest()).decode()}
    project = {"name": "app", "dependencies": wanted}
    Path(directory, "package.json").write_text(json.dumps(project))
    Path(directory, "package-lock.json").write_text(
        json.dumps({"name": "app", "lockfileVersion": 3, "packages": {"": project, **locked}}))


if __name__ == "__main__":
    main(*sys.argv[1:])
