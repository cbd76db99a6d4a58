"""From a git URL to an installation, in a bare Debian 13."""

import shutil
import subprocess

import pytest

from harness import readme
from harness.build import ROOT
from harness.root import fresh_root

pytestmark = [pytest.mark.long, pytest.mark.once]


def publish(repository):
    """The checkout as it stands, committed or not."""
    shutil.copytree(ROOT, repository, symlinks=True, ignore=lambda directory, _: (
        [".git", "build"] if directory == str(ROOT) else []))
    subprocess.run("git init -q && git add -A && git -c user.name=test "
                   "-c user.email=test@example.com commit -q -m Glovebox",
                   shell=True, cwd=repository, check=True)


def test_the_first_command_and_then_an_installation():
    with fresh_root("trixie", "git", "sudo") as root, root.online():
        publish(root.path("/srv/glovebox"))
        said = root.run("git clone -q file:///srv/glovebox /root/glovebox\n"
                        f"cd /root/glovebox\n{readme.FIRST_COMMAND}")
        assert "This host is ready" in said and "| North" in said
        root.run("cmake --install /root/glovebox/build; rm -r /root/glovebox /srv/glovebox")
        assert root.run(f"cd /root\n{readme.example('sudo glovebox')}").endswith(
            readme.EXAMPLE_SAYS)
