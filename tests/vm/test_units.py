"""The installed units, on a host with cgroup v2. tests/install has the rest of their tests."""

import os
import subprocess

import pytest

from harness.build import BUILD
from harness.machine import run_on_virtual_host

# The usual early services are slow to emulate, and the virtual host's /usr is read-only.
ALONE = "[Unit]\nDefaultDependencies=no\n[Service]\nStandardOutput=append:/host/results/log\n"
SCRIPT = """
cp -a /host/stage/opt /
cp /opt/glovebox/lib/systemd/system/* /etc/systemd/system
mkdir -p /etc/glovebox /var/tmp
echo 'sandbox: {pool: 0, start_budget_seconds: 60}' >/etc/glovebox/glovebox.yaml
systemctl daemon-reload
systemctl start glovebox || { systemctl status 'glovebox*'; exit 1; }
/opt/glovebox/bin/glovebox run -- echo from a sandbox | tr a-z A-Z
ls -d /sys/fs/cgroup/system.slice/glovebox-executor.service/glovebox-*/cgroup.subtree_control
systemctl stop glovebox glovebox-worker glovebox-executor
test -z "$(find /sys/fs/cgroup -name 'glovebox-*')"
"""


@pytest.mark.long
@pytest.mark.once
def test_a_sandbox_runs_below_the_executors_unit(tmp_path):
    subprocess.run(["cmake", "--install", BUILD, "--prefix", "/opt/glovebox"], check=True,
                   stdout=subprocess.DEVNULL,
                   env={**os.environ, "DESTDIR": tmp_path / "share/stage"})
    units = {f"{name}.service.d/alone.conf": ALONE for name in ("glovebox", "glovebox-")}
    assert "FROM A SANDBOX" in run_on_virtual_host(tmp_path, SCRIPT, units, 1800)
