"""The scripts refuse before they change anything. Every test run is itself a run of the set-up."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness.build import ROOT
from harness.host import altered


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


@pytest.mark.parametrize("system, advice", [
    ("ubuntu", "Ubuntu 24.04 has no runsc from July 2024 or later"),
    ("debian", "apt has no Debian source")])
def test_the_advice_where_apt_has_only_an_old_runsc(tmp_path, system, advice):
    (tmp_path / "os-release").write_text(
        f'PRETTY_NAME="Ubuntu 24.04"\nID={system}\nVERSION_CODENAME=noble\n')
    script = """source scripts/common.sh; source scripts/runsc.sh
        apt-get() { :; }; runsc() { :; }; apt-cache() { echo Candidate: 0.0~20230807.0-4; }
        install_runsc"""
    result = subprocess.run([*altered(f"mount --bind {tmp_path}/os-release /etc/os-release"),
                             "bash", "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 1 and advice in result.stderr
    assert "gVisor's own release" in result.stderr
