"""The Debian package, in a bare root of this machine's release, and then under its systemd."""

import json
import re
import shutil
import subprocess

import pytest

from harness import packages, readme
from harness.build import BUILD, GLOVEBOX
from harness.root import fresh_root, host_release
from harness.waiting import wait_for

pytestmark = [pytest.mark.long, pytest.mark.once]

CONFIG = "/etc/glovebox/glovebox.yaml"
SECRET = "/etc/glovebox/secrets/billing.key"
DATABASE = "/var/lib/glovebox/worker/glovebox.db"
APT = "DEBIAN_FRONTEND=noninteractive apt-get -qy"
SETTINGS = f"""auth_mode: token
sandbox.pool: 1
egress: {{mode: allowlist, destinations: [{{host: api.example.com, ports: [443]}}]}}
policy.sandbox_network: allow
credentials: [{{name: billing, secret_file: {SECRET}, tenants: [acme], hosts: [api.example.com]}}]
"""


def repack(root, package, version, script):
    """Puts the package at /srv/VERSION.deb with that version, after `script` has changed it."""
    subprocess.run(["sh", "-ec", f"""dpkg-deb --raw-extract '{package}' tree
        sed -i 's/^Version: .*/Version: {version}/' tree/DEBIAN/control
        (cd tree; {script})
        dpkg-deb -Znone --build tree {version}.deb; rm -r tree"""], cwd=root.path("/srv"),
                   check=True)


@pytest.fixture(scope="module")
def package():
    return packages.current()


@pytest.fixture(scope="module")
def installed(package):
    """With an image, and this machine's runsc where gVisor's own release would go."""
    with fresh_root(host_release(), "curl", "sudo", "systemd") as root:
        shutil.copy(package, root.path("/srv/glovebox.deb"))
        shutil.copy(shutil.which("runsc"), root.path("/usr/local/bin"))
        with root.online():
            root.run(f"{APT} update; {APT} install --no-install-recommends /srv/glovebox.deb\n"
                     "glovebox image build base\n"
                     "useradd --groups glovebox member; useradd outsider")
        yield root


@pytest.fixture
def host(installed):
    """Booted, with the package as it is after a first installation."""
    with installed.booted() as root:
        try:
            yield root
        finally:
            print(root.run("journalctl --no-pager --lines=100"))
            root.run("""dpkg --purge glovebox
                rm -rf /etc/glovebox /var/lib/glovebox/worker /var/log/journal/*
                find /etc/systemd/system -name 'glovebox*' -delete
                rm -rf /usr/local/lib/glovebox /usr/local/bin/glovebox
                dpkg --install /srv/glovebox.deb""")


def pid_of(root, daemon):
    return int(root.run(f"systemctl show --value -p MainPID glovebox-{daemon}"))


def pids(root):
    return pid_of(root, "executor"), pid_of(root, "worker")


def serve_tenants(root):
    """Gives a token."""
    root.path(SECRET).write_text("canary-canary")
    root.path(CONFIG).write_text(root.path(CONFIG).read_text() + SETTINGS)
    return root.run("systemctl enable --quiet --now glovebox\n"
                    "glovebox token create --tenant acme").strip()


def post(root, token, path, **body):
    return json.loads(root.run(
        "curl -sS --fail-with-body --unix-socket /run/glovebox/api.sock "
        f"-H 'Authorization: Bearer {token}' -d '{json.dumps(body)}' localhost/v1/runs{path}"))


def command(root, token, run, script, **options):
    return post(root, token, f"/{run}/tools/sandbox.run_command", command=["sh", "-c", script],
                **options)


def test_the_readmes_example_needs_no_service(installed):
    with installed.online() as root:
        assert "This host is ready" in root.run("glovebox doctor")
        assert root.run(f"cd /root\n{readme.example('sudo glovebox')}") == readme.EXAMPLE_SAYS


def test_only_the_group_may_use_the_service(host):
    assert pids(host) == (0, 0)
    host.run("systemctl enable --now glovebox")
    host.path("/srv/example").write_text(f'cd "$(mktemp -d)"\n{readme.example("glovebox")}')
    assert host.run("sudo -u member sh -e /srv/example") == readme.EXAMPLE_SAYS
    assert "Permission denied" in host.run("sudo -u outsider glovebox ps", status=1)
    status = host.run(f"cat /proc/{pid_of(host, 'worker')}/status")
    assert "Uid:" + f"\t{int(host.run('id -u glovebox-worker'))}" * 4 in status
    assert re.search(r"CapBnd:\t0+\n", status)


def test_the_executors_unit_cannot_read_the_workers_secrets(host):
    serve_tenants(host)
    executor, worker = pids(host)
    unit = re.sub("^(Type|Restart|ExecStart)=.*", "", host.run("systemctl cat glovebox-executor"),
                  flags=re.M)

    def the_unit_reads(path):
        host.path("/etc/systemd/system/glovebox-probe.service").write_text(
            f"{unit}\n[Service]\nType=oneshot\nExecStart=sh -c ': <{path}'\n")
        return host.run("systemctl daemon-reload\n"
                        "systemctl start glovebox-probe 2>/dev/null && echo yes || :") == "yes\n"

    assert the_unit_reads(CONFIG)
    for path in (SECRET, DATABASE, f"/proc/{worker}/root{SECRET}", f"/proc/{worker}/mem"):
        host.run(f": <{path}")
        assert not the_unit_reads(path), path
    host.run(f"test -e /proc/{executor}/root{CONFIG}; test ! -e /proc/{executor}/root{SECRET}")


def test_each_daemon_is_reloaded_and_restarted_by_itself(host):
    token = serve_tenants(host)
    executor, worker = pids(host)
    host.run(f"sed -i s/api.example.com,/new.example.com,/ {CONFIG}; systemctl reload glovebox")
    wait_for(lambda: host.run("journalctl").count("config.reloaded") == 2, "the reloads")
    host.run(f"kill -KILL {worker}")
    wait_for(lambda: pid_of(host, "worker") not in (0, worker), "another worker")
    host.run("systemctl start glovebox-worker")
    assert pid_of(host, "executor") == executor
    host.run(f"kill -KILL {executor}")
    wait_for(lambda: pid_of(host, "executor") not in (0, executor), "another executor", 300)
    host.run("systemctl start glovebox-executor")
    assert command(host, token, post(host, token, "")["run_id"], "echo hi")["stdout"] == "hi\n"


def test_a_stop_waits_for_the_daemons(host):
    host.run("systemctl start glovebox")
    executor, worker = pids(host)
    host.run(f"systemctl stop glovebox; test ! -e /proc/{worker} -a ! -e /proc/{executor}")


def test_a_reload_with_a_bad_file_fails_and_changes_nothing(host):
    host.run("systemctl start glovebox")
    before = pids(host)
    host.path(CONFIG).write_text("sandbox.pol: 1\n")
    for unit in ("glovebox", "glovebox-worker", "glovebox-executor"):
        host.run(f"systemctl reload {unit}", status=1)
    wait_for(lambda: "did you mean sandbox.pool" in host.run("journalctl"), "the cause")
    host.path(CONFIG).unlink()
    host.run("systemctl reload glovebox")
    assert pids(host) == before


@pytest.fixture
def microvm_parts(installed):
    wanted = "qemu-system-x86" + ("" if host_release() == "bookworm" else " virtiofsd")
    with installed.online() as root:
        root.run(f"{APT} install --no-install-recommends {wanted}\n"
                 "/usr/share/glovebox/scripts/install-kernel")


def test_a_microvm_boots_under_the_unit(microvm_parts, host):
    host.path(CONFIG).write_text("sandbox: {mechanism: microvm, microvm.accelerator: emulator, "
                                 "pool: 0, start_budget_seconds: 60}\n")
    assert "-cloud-" in host.run("systemctl start glovebox; glovebox run -- uname -r")


def test_the_units_make_the_directories_that_are_missing(host):
    host.run("rm -r /run/glovebox* /etc/glovebox /var/lib/glovebox/{worker,execd}\n"
             "systemctl start glovebox")
    assert all(pids(host)) and host.path(SECRET).parent.stat().st_mode & 0o777 == 0o700


def test_a_bad_configuration_fails_the_start(host):
    host.path(CONFIG).write_text("sandbox.pol: 1\n")
    host.run("systemctl start glovebox", status=1)
    wait_for(lambda: "did you mean sandbox.pool" in host.run("journalctl"), "the cause")


def test_the_door_lets_a_worker_of_another_host_in(host):
    keys = "/etc/glovebox/keys"
    host.path(CONFIG).write_text(
        f"cluster: {{listen: '127.0.0.1:7481', ca_file: {keys}/ca.crt, "
        f"cert_file: {keys}/executor.crt, key_file: {keys}/executor.key}}\n")
    host.run(f"glovebox cluster keys {keys}; systemctl start glovebox-door")
    wait_for(lambda: "door.started" in host.run("journalctl"), "the door")
    executor, worker = pids(host)
    assert executor and not worker
    host.run(f"test ! -e /proc/{executor}/root{keys}/ca.key")
    files = [host.path(f"{keys}/{name}") for name in ("ca.crt", "worker.crt", "worker.key")]
    subprocess.run(["nsenter", "--net", f"--target={host.init}", BUILD / "tests/door_test",
                    "127.0.0.1:7481", *files], check=True)


def test_the_ingress_serves_a_port_through_restarts(host):
    host.path(CONFIG).write_text("ingress.listen: 127.0.0.1:7482\n")
    host.run("systemctl enable --quiet glovebox-ingress")
    token = serve_tenants(host)

    def check():
        host.run("systemctl start glovebox-worker glovebox-ingress")
        run = post(host, token, "")["run_id"]
        command(host, token, run, "echo hi >page; python3 -m http.server 8000 >/dev/null 2>&1 &")
        url = post(host, token, f"/{run}/ports", port=8000)["url"]
        assert host.run(f"curl -sf --retry 30 --retry-delay 1 {url}/page") == "hi\n"

    wait_for(lambda: "ingress.started" in host.run("journalctl"), "the ingress")
    check()
    for daemon in ("ingress", "worker"):
        old = pid_of(host, daemon)
        host.run(f"kill -KILL {old}")
        wait_for(lambda: pid_of(host, daemon) not in (0, old), f"another {daemon}")
        check()
    host.run("systemctl stop glovebox")
    wait_for(lambda: not pid_of(host, "ingress"), "the ingress to stop")


def test_an_upgrade_keeps_everything_and_restarts_nothing(host, package):
    token = serve_tenants(host)
    client = f"GLOVEBOX_TOKEN={token} glovebox"
    artifact = host.run(f"echo kept | {client} artifact put --quiet --filename a.txt -").strip()
    run = post(host, token, "")["run_id"]
    command(host, token, run, "echo before >file")
    kept = f"cat {CONFIG} {SECRET}; glovebox image list; {client} artifact get --quiet {artifact}"
    before = pids(host), host.run(kept)

    # Stands for a release whose programs the old executor could not work with.
    repack(host, package, "98", "echo '#new.key:' >>usr/share/glovebox/glovebox.yaml; for name in "
           "anchor guest keeper proxy; do cp /bin/false usr/lib/glovebox/glovebox-$name; done")
    assert "still runs" in host.run(f"{APT} install --no-install-recommends /srv/98.deb")
    assert (pids(host), host.run(kept)) == before
    assert command(host, token, run, "cat file")["stdout"] == "before\n"
    for _ in range(2):  # The second was not in the pool before the upgrade.
        result = command(host, token, post(host, token, "")["run_id"],
                         "curl https://other.example.com", network=True)
        assert [refusal["host"] for refusal in result["egress_refused"]] == ["other.example.com"]

    repack(host, package, "99", ":")
    host.run("dpkg --install /srv/99.deb; systemctl is-enabled glovebox\n"
             "systemctl restart glovebox")
    assert not set(pids(host)) & {0, *before[0]} and host.run(kept) == before[1]
    assert host.run(f"{client} run -- echo after") == "after\n"


def test_removal_stops_the_service_and_keeps_the_data(host):
    serve_tenants(host)
    executor, worker = pids(host)
    host.run(f"dpkg --remove glovebox; test ! -e /proc/{executor} -a ! -e /proc/{worker}")
    assert SETTINGS in host.path(CONFIG).read_text()
    host.run("dpkg --purge glovebox")
    assert [host.path(path).exists() for path in (CONFIG, SECRET, DATABASE)] == [False, True, True]


def test_setup_uses_the_packaged_units(host):
    def setup():
        return json.loads(host.run("glovebox setup --user outsider 2>/dev/null"))
    program = setup()["mcpServers"]["glovebox"]["command"]
    first = pids(host)
    assert host.run(f"sudo -u outsider {program} run -- echo hi") == "hi\n"
    setup()
    assert pids(host) == first and all(first)
    host.run("systemctl is-enabled glovebox; test ! -e /usr/local/lib/glovebox\n"
             "test ! -e /etc/systemd/system/glovebox.service")


def test_root_and_its_snapshots_work_under_the_units(host):
    host.run("glovebox setup --root --user outsider")
    said = host.run("""run=$(glovebox start --root --keep memory)
        glovebox exec $run -- sh -c 'rm /etc/issue; chown 77 /opt; sleep 600 >/dev/null 2>&1 &'
        copy=$(glovebox fork --memory $run)
        glovebox suspend $run >/dev/null; systemctl restart glovebox
        glovebox cancel $copy >/dev/null; glovebox resume $run >/dev/null
        glovebox exec $run -- sh -c 'id -u; stat -c %u /opt; pgrep -c sleep; test ! -e /etc/issue'
        """)
    assert "0\n77\n1\n" in said


def test_setup_refuses_an_old_runsc(host):
    host.path("/srv/runsc").write_text("#!/bin/sh\necho runsc version 0.0~20221219.0\n")
    assert "gVisor's own release" in host.run(
        "chmod +x /srv/runsc; mount --bind /srv/runsc /usr/local/bin/runsc\n"
        "glovebox setup --user outsider", status=1)
    assert pids(host) == (0, 0)


def test_setup_moves_from_a_checkouts_unit_to_the_packaged_ones(host):
    shutil.copytree(GLOVEBOX.parent, host.path("/srv/checkout"), dirs_exist_ok=True)
    host.run("dpkg --purge glovebox; /srv/checkout/glovebox setup --user outsider\n"
             "dpkg --install /srv/glovebox.deb; sudo -u outsider /usr/bin/glovebox ps")
    assert "run `/usr/lib/glovebox/glovebox setup`" in host.run(
        "/srv/checkout/glovebox setup --user outsider", status=1)
    assert "Replacing" in host.run("/usr/bin/glovebox setup --user outsider")
    assert all(pids(host)) and host.run("sudo -u outsider glovebox run -- echo hi") == "hi\n"
