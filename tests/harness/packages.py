"""The Debian packages of this tree and of the last release, each built by its own script."""

import functools
import subprocess

from .build import ROOT

RELEASED_COMMIT = "d02d6dd"
RELEASED_TREE = ROOT / "build/released" / RELEASED_COMMIT


def built_in(tree):
    return next((tree / "build/package").glob("*.deb"), None)


@functools.cache
def current():
    subprocess.run([ROOT / "scripts/package"], check=True)
    return built_in(ROOT)


def released():
    """It comes from the repository's history, and is kept for the next time."""
    if not built_in(RELEASED_TREE):
        RELEASED_TREE.mkdir(parents=True, exist_ok=True)
        source = subprocess.run(["git", "-c", f"safe.directory={ROOT}", "-C", ROOT, "archive",
                                 RELEASED_COMMIT], check=True, stdout=subprocess.PIPE).stdout
        subprocess.run(["tar", "-xC", RELEASED_TREE], input=source, check=True)
        subprocess.run([RELEASED_TREE / "scripts/package"], check=True)
    return built_in(RELEASED_TREE)


def unpack_programs(package, directory):
    """Fills the directory as a build fills its bin/, and gives the command line's path."""
    directory.mkdir()
    subprocess.run(["bash", "-eo", "pipefail", "-c", 'dpkg-deb --fsys-tarfile "$0" | '
                    "tar -x --strip-components=4 ./usr/lib/glovebox", package], cwd=directory,
                   check=True)
    return directory / "glovebox"
