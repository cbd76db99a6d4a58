"""The scripts refuse before they change anything. Every test run is itself a run of the set-up."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness.build import ROOT


def test_the_package_script_refuses_a_bad_version():
    result = subprocess.run([ROOT / "scripts/package", "v1 2"], capture_output=True, text=True)
    assert result.returncode == 1 and "usage:" in result.stderr


@pytest.mark.parametrize("name", ["setup", "quickstart", "test", "lint"])
@pytest.mark.parametrize("arguments, message", [([], "needs root"), (["--bogus"], "usage:")])
def test_a_script_says_what_it_needs(name, arguments, message):
    with tempfile.TemporaryDirectory(prefix="glovebox-test-") as top:
        shutil.copytree(ROOT / "scripts", Path(top, "scripts"))
        subprocess.run(["chmod", "-R", "a+rX", top], check=True)
        result = subprocess.run([Path(top, "scripts", name), *arguments], user=65534, cwd="/",
                                capture_output=True, text=True, timeout=60)
    assert result.returncode == 1 and message in result.stderr
