"""`glovebox setup`, on a host of the test's own."""

import json
import shutil
import subprocess

import pytest

from harness import setup_host
from harness.build import GLOVEBOX
from harness.mcp import Official, blocks, structure
from harness.server import program_of
from harness.setup_host import CONFIG, IMAGES, PID_FILE, UNIT, as_user

host = setup_host.host

# Stands in for systemd, and runs the unit's own command.
SYSTEMCTL = f"""#!/bin/sh
shift
echo "$*" >>/run/systemctl.log
case $1 in
is-active) [ -e {PID_FILE} ] ;;
restart) $(sed -n 's/^ExecStart=//p' {UNIT}) >>/var/log/glovebox.log 2>&1 & echo $! >{PID_FILE} ;;
esac
"""
SPREADSHEET = """
import openpyxl
book = openpyxl.Workbook()
for row in [("month", "sales"), ("May", 3), ("June", 5)]:
    book.active.append(row)
book.save("sales.xlsx")
"""
CHART = """
import pandas
table = pandas.read_excel("sales.xlsx")
table.plot.bar(x="month").figure.savefig("chart.png")
print(table.sales.sum())
"""
BAD_CREDENTIALS = {"hunter2": "write it like", "name=a,host=a.example.com": "needs a name",
                   "name=../a,host=a.example.com,file=/etc/hostname": "name of its own",
                   "name=a,host=a.example.com,file=/etc/hostname,header=a:b": "header must",
                   "name=a,host=a.example.com,file=/etc/passwd": "one line",
                   "name=a,host=a.example.com,file=/nowhere": "No such file"}


def test_a_user_turns_a_spreadsheet_into_a_chart(host):
    host.program = shutil.copytree(GLOVEBOX.parent, host.scratch / "checkout") / "glovebox"
    done = host.setup("--allow", "api.example.com:443")
    assert "will not survive a reboot" in done.stderr and f"kill $(cat {PID_FILE})" in done.stderr
    shutil.rmtree(host.program.parent)
    home = host.scratch / "home"
    made = host.run("/usr/local/bin/glovebox", "run", "--out", home / "in", "python", "-c",
                    SPREADSHEET)
    assert made.returncode == 0, made.stderr
    subprocess.run(["chown", "-R", "nobody", home], check=True)
    entry = json.loads(done.stdout)["mcpServers"]["glovebox"]
    entry["args"] += ["--in", "~/in", "--out", "~/out"]
    with Official(1, [*host.enter, *as_user(65534), "env", f"HOME={home}"], stdio=entry) as client:
        assert "pandas" in json.dumps(client.ask("listTools"))
        (found,) = client.ok("folder_list_files")["entries"]
        client.ok("folder_copy_in", path=found["path"])
        assert client.ok("sandbox_run_command", command=["python", "-c", CHART])["stdout"] == "8\n"
        exported = client.call("artifact_export", path="chart.png")
        assert structure(exported)["saved_as"] == "chart.png" and blocks(exported, "image")
        assert client.sh("echo $https_proxy", network=True)["stdout"].startswith("http://")
    chart = home / "out/chart.png"
    assert chart.read_bytes().startswith(b"\x89PNG") and chart.stat().st_uid == 65534
    assert "Permission denied" in host.run(*as_user(65533), entry["command"], "ps").stderr


def test_it_restarts_the_server_only_for_a_change(host):
    host.setup()
    first = host.pid()
    assert "no host" in host.setup().stderr and host.pid() == first
    changed = host.setup("--image", "base", "--allow", "*.example.com:443")
    assert "image base" in changed.stderr and "*.example.com:443" in changed.stderr
    assert host.pid() != first and not program_of(first)


def test_root_packages_and_a_key_are_set_up_in_one_command(host):
    def set_up(secret, *more):
        (host.scratch / "key").write_text(secret)
        return host.setup("--allow", "packages.example.org:443", "--root", *more)

    option = ["--credential", f"name=billing,host=api.example.com,file={host.scratch}/key"]
    copy = host.path("/etc/glovebox/setup-secrets/billing")
    done = set_up("hunter2\n", *option)
    assert (copy.read_text(), copy.stat().st_mode & 0o777) == ("hunter2", 0o600)
    assert "hunter2" not in done.stdout + done.stderr + host.path(CONFIG).read_text()
    entry = json.loads(done.stdout)["mcpServers"]["glovebox"]
    with Official(1, [*host.enter, *as_user(65534)], stdio=entry) as client:
        assert client.sh("whoami")["stdout"] == "root\n"
        assert "billing (for api.example.com)" in json.dumps(client.ask("listTools"))
        assert client.sh("echo $https_proxy", install_packages=True)["stdout"].startswith("http://")
    first = host.pid()
    set_up("rotated", *option)
    assert copy.read_text() == "rotated" and host.pid() != first
    set_up("unused")
    assert not copy.exists()


def test_the_operators_own_things_are_left_alone(host):
    host.setup()
    edited = host.path(CONFIG).read_text() + "audit: {retention_days: 7}\n"
    host.path(CONFIG).write_text(edited)
    refused = host.setup("--allow", "api.example.com:443", status=1)
    assert "is your own" in refused.stderr and "api.example.com" in refused.stderr
    assert "Keeping your own" in host.setup().stderr and host.path(CONFIG).read_text() == edited
    host.path(PID_FILE).rename(host.path(PID_FILE + ".aside"))
    try:
        assert "did not start listens" in host.setup(status=1).stderr
    finally:
        host.path(PID_FILE + ".aside").rename(host.path(PID_FILE))


def test_where_systemd_runs_it_installs_a_unit(host):
    host.path("/run/systemd/system").mkdir(parents=True)
    host.path("/usr/local/sbin").mkdir(exist_ok=True)
    host.path("/usr/local/sbin/systemctl").write_text(SYSTEMCTL)
    host.path("/usr/local/sbin/systemctl").chmod(0o755)
    assert "systemctl disable --now glovebox" in host.setup().stderr
    host.setup()
    calls = [line for line in host.path("/run/systemctl.log").read_text().splitlines()
             if not line.startswith("is-active")]
    enabled = ["daemon-reload", "enable glovebox.service"]
    assert calls == [*enabled, "restart glovebox.service", *enabled]
    assert host.run(*as_user(65534), "/usr/local/bin/glovebox", "ps").returncode == 0


def test_mistakes_change_nothing(host):
    for arguments, complaint in ((["--user", "no such"], "no user"), ([], "--user NAME"),
                                 (["--user", "nobody", "--allow", "example.com"], "--allow"),
                                 (["--user", "nobody", "--image", 'a"b'], "name"),
                                 *((["--user", "nobody", "--credential", spec], complaint)
                                   for spec, complaint in BAD_CREDENTIALS.items())):
        done = host.run(host.program, "setup", *arguments)
        assert done.returncode == 1 and complaint in done.stderr
    assert "use sudo" in host.run(*as_user(65534), host.program, "setup").stderr
    assert not host.path("/etc/glovebox").exists() and not host.path("/run/glovebox").exists()


def test_a_server_that_does_not_start_is_reported(host):
    host.path("/var/lib/glovebox").chmod(0o777)
    assert "/var/log/glovebox.log says why" in host.setup(status=1).stderr
    host.path(PID_FILE).unlink()


@pytest.mark.long
def test_it_builds_a_missing_image(host):
    assert host.run("umount", IMAGES).returncode == 0
    assert "Building the image base" in host.setup().stderr
    assert host.run(*as_user(65534), "/usr/local/bin/glovebox", "run", "true").returncode == 0
