"""Production, or real authentication, starts with no mechanism but those that isolate."""

import json
import re
import subprocess

import pytest

from harness.build import GLOVEBOX
from harness.host import glovebox

ALLOWED = {"gvisor", "microvm"}


def mechanisms():
    """The product's own list, so that a new mechanism comes under this gate by itself."""
    refusal = subprocess.run([GLOVEBOX, "config", "check", "/dev/stdin"], text=True,
                             input="sandbox.mechanism: unknown", capture_output=True).stderr
    names = set(re.search(r"one of: (.+)", refusal)[1].split(", "))
    assert names > ALLOWED
    return names


development_only = pytest.mark.parametrize("sandbox", [
    *({"mechanism": name} for name in sorted(mechanisms() - ALLOWED)),
    {"mechanism": "microvm", "microvm": {"accelerator": "emulator"}},
], ids=lambda sandbox: sandbox["mechanism"])


def write_config(directory, **settings):
    path = directory / "glovebox.yaml"
    path.write_text(json.dumps({"state_dir": f"{directory}/state",
                                "listen": [f"unix:{directory}/api.sock"], **settings}))
    return path


@development_only
@pytest.mark.parametrize("deployment_mode, auth_mode", [
    ("production", "token"), ("production", "dev"), ("development", "token")])
def test_production_refuses_dev(tmp_path, sandbox, deployment_mode, auth_mode):
    config = write_config(tmp_path, sandbox=sandbox, deployment_mode=deployment_mode,
                          auth_mode=auth_mode)
    result = glovebox("serve", "--config", config, prefix=["timeout", "30"])
    assert result.returncode == 1
    for setting in (f"sandbox.mechanism: {sandbox['mechanism']}",
                    f"deployment_mode: {deployment_mode}", f"auth_mode: {auth_mode}"):
        assert setting in result.stderr
    assert list(tmp_path.iterdir()) == [config]


@development_only
def test_development_accepts_them(tmp_path, sandbox):
    assert glovebox("config", "check", write_config(tmp_path, sandbox=sandbox)).returncode == 0


@pytest.mark.parametrize("mechanism", sorted(ALLOWED))
def test_production_accepts_the_others(tmp_path, mechanism):
    config = write_config(tmp_path, sandbox={"mechanism": mechanism},
                          deployment_mode="production", auth_mode="token")
    assert glovebox("config", "check", config).returncode == 0
