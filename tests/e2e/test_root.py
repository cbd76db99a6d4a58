"""A run with root, as its caller sees it."""

import contextlib
import hashlib
import subprocess

import pytest

from harness.api import output
from harness.apt_mirror import PACKAGE_SETTINGS, AptMirror
from harness.build import GLOVEBOX
from harness.fs import Fs
from harness.processes import start
from harness.sealed import SealedNetwork
from harness.server import Server
from harness.tenants import client
from harness.waiting import wait_for

MIB = 1 << 20
ACCOUNTS = ("useradd -m -G audio ann && useradd -m bob && useradd cy && "
            "echo 'ann ALL=(ALL) NOPASSWD: ALL\nbob ALL=(root) NOPASSWD: /usr/bin/id\n"
            "cy ALL=(ALL) ALL' >/etc/sudoers.d/test")

# The kernel sends this signal itself, so nothing keeps it from process 1.
KILL_THE_GUEST = """
import fcntl, os, socket, time
ours, theirs = socket.socketpair()
fcntl.fcntl(ours, fcntl.F_SETOWN, 1)
fcntl.fcntl(ours, fcntl.F_SETSIG, 9)
fcntl.fcntl(ours, fcntl.F_SETFL, os.O_ASYNC)
theirs.send(b"x")
time.sleep(600)
"""


@pytest.fixture(scope="module")
def network():
    with SealedNetwork() as made:
        yield made


@pytest.fixture(scope="module")
def server(network):
    settings = {**PACKAGE_SETTINGS, "sandbox": {"pool": 0},
                "policy": {"root": "allow", "package_install": "allow"}}
    with contextlib.closing(Server(settings, prefix=network.prefix)) as made:
        yield made.start()


@pytest.fixture
def run(server):
    with server.api.start_run(root=True, limits={"memory_bytes": 384 * MIB}) as started:
        yield started


@pytest.fixture(scope="module")
def machine(server):
    """One run with three accounts, for tests that leave it sound."""
    with server.api.start_run(root=True) as started:
        output(started.sh(ACCOUNTS))
        yield started


def test_appends_through_two_names_of_a_file_all_arrive(machine):
    script = "cd $(mktemp -d -p /opt); echo 1 >a; ln a b; echo 2 >>a; echo 3 >>b; cat a"
    assert output(machine.sh(script)).split() == ["1", "2", "3"]


def test_commands_run_as_any_account_in_any_directory(server, machine):
    show = "id -un; id -Gn; echo $HOME $USER $PWD; pwd"
    assert output(machine.sh(show)) == "root\nroot\n/root root /workspace\n/workspace\n"
    assert output(machine.sh(show, user="ann", working_directory="/etc")) == (
        "ann\nann audio\n/home/ann ann /etc\n/etc\n")
    assert output(machine.sh("id -u; id -G; echo $HOME", user="4242:audio")) == "4242\n29\n/\n"
    assert start(machine, "id -un; pwd", user="bob", working_directory="/usr").finish()[
        "stdout"] == "bob\n/usr\n"
    assert output(machine.sh("grep CapEff /proc/self/status")).split()[1] == "00000000a80405fb"
    assert int(output(machine.sh("grep CapEff /proc/self/status", user="ann")).split()[1], 16) == 0
    assert machine.show()["root"] and machine.audit()[0]["arguments"]["user"] == "ann"
    assert b"\nglovebox_root_sandboxes_total " in server.api.request("GET", "/metrics").body


def test_a_commands_output_belongs_to_its_own_user(machine):
    for user in ("ann", "bob", "root", "ann"):
        result = machine.sh("stat -Lc %U /dev/stdout /dev/stderr >/dev/stdout", user=user)
        assert output(result) == f"{user}\n{user}\n"


@pytest.mark.parametrize("arguments, cause", [
    ({"user": "nobody-here"}, "nobody-here: no such user or group"),
    ({"user": "ann:none"}, "no such user or group"), ({"user": "65536"}, "no such user or group"),
    ({"working_directory": "/absent"}, "/absent: No such file or directory"),
    ({"user": "ann", "working_directory": "/root"}, "/root: Permission denied")])
def test_a_command_that_cannot_start_says_why(machine, arguments, cause):
    result = machine.command("true", **arguments)
    assert result["exit_code"] == 126 and cause in result["stderr"]


def test_files_are_reached_as_any_account(machine):
    fs = Fs(machine)
    fs.put("/etc/motd", b"by root").ok()
    fs.put("/home/ann/note", b"by ann", user="ann").ok()
    assert output(machine.sh("stat -c %U /etc/motd /home/ann/note")) == "root\nann\n"
    fs.put("/etc/motd", b"by ann", user="ann").error(403, "forbidden")
    fs.get("/etc/shadow", user="ann").error(403, "forbidden")
    assert fs.get("/etc/shadow").body.startswith(b"root:")
    assert "no such user" in fs.get("/etc/motd", user="nobody-here").error(400, "bad_request")


def test_the_workspace_tools_serve_every_owner(machine):
    made = machine.sh("install -d -o ann -m 700 hers; touch /etc/unlisted; "
                      "su ann -c 'umask 77; head -c 20M /dev/zero >hers/large'")
    assert [(change["path"], change["sha256"]) for change in made["files_changed"]] == [
        ("hers/large", hashlib.sha256(bytes(20 * MIB)).hexdigest())]
    assert machine.command("true")["files_changed"] == []
    machine.put("hers/new/file", b"text").ok()
    machine.put("his", b"text").ok()
    assert output(machine.sh("stat -c %U hers/new hers/new/file his")) == "ann\nann\nroot\n"
    assert machine.get("hers/large").body == bytes(20 * MIB)


def test_sudo_follows_the_images_own_rules(machine):
    result = machine.sh("cd /etc; echo in | sudo sh -c 'id -un; echo $SUDO_USER; pwd; cat; exit 7'",
                        user="ann")
    assert (result["exit_code"], result["stdout"]) == (7, "root\nann\n/etc\nin\n"), result
    kept = machine.sh("A=b sudo -E -u bob sh -c 'id -un; echo $A'", user="ann")
    assert output(kept) == "bob\nb\n"
    assert output(machine.sh("sudo id -un; sudo -u ann sudo id -un")) == "root\nroot\n"
    assert output(machine.sh("sudo id -un", user="bob")) == "root\n"
    for user, command in (("bob", "sudo -n whoami"), ("cy", "sudo -n id"),
                          ("sandbox", "sudo -n id"),
                          ("cy", "GLOVEBOX_REAL_IDS=0:0 LD_PRELOAD= sudo -n id"),
                          ("cy", "sudo --glovebox-runner 0 0")):
        refused = machine.sh(command, user=user)
        assert (refused["exit_code"], refused["stdout"]) == (1, ""), (user, refused)


def test_sudo_keeps_the_variables_that_name_the_sandboxs_authority(machine):
    script = "SSL_CERT_FILE=/a OTHER=/b sudo sh -c 'echo $SSL_CERT_FILE $OTHER'"
    assert [output(machine.sh(script, user=user)) for user in ("ann", "root")] == ["/a\n"] * 2


def test_what_sudo_starts_belongs_to_its_caller(machine):
    def sleepers():
        return machine.command("pgrep", "-x", "sleep")["stdout"]
    process = start(machine, "exec sudo sh -c 'trap \"exit 5\" INT; echo up; while :; do sleep 1; "
                             "done'", user="ann")
    process.expect("up\n")
    process.signal("INT")
    assert process.finish()["exit_code"] == 5
    process = start(machine, "sudo setsid sh -c 'echo up; sleep 600'; sleep 600", user="ann")
    process.expect("up\n")
    wait_for(sleepers, "a process under sudo")
    process.signal("KILL")
    process.await_end()
    assert sleepers() == ""


def test_apt_installs_under_a_grant_and_the_package_outlives_a_memory_kill(network, run):
    mirror = AptMirror(network)
    mirror.add("greeter", {"usr/bin/greet": "#!/bin/sh\necho hello\n"}, postinst="useradd greeter")
    output(run.sh(f"{ACCOUNTS} && {mirror.use}"))
    install = "sudo apt-get update && sudo apt-get install greeter"
    assert run.sh(install, user="ann")["exit_code"] != 0
    output(run.sh(install, user="ann", install_packages=True))
    assert run.py("x = b'x' * (1 << 30)")["killed_by"] == "MEMORY"
    assert output(run.command("greet", user="greeter")) == "hello\n"
    assert output(run.command("sudo", "id", "-u", user="ann")) == "0\n"


@pytest.mark.parametrize("script", ["kill -9 -1", "kill -9 1; kill 1; kill -STOP 1; kill -SEGV 1",
                                    "pkill -9 -f .", "pkill -u root", "killall5 -9"])
def test_no_ordinary_kill_ends_the_guest(machine, script):
    output(machine.sh("touch /dev/shm/same-kernel"))
    assert machine.sh(script)["sandbox_events"] == []
    after = machine.sh("rm /dev/shm/same-kernel")
    assert (after["exit_code"], after["sandbox_events"]) == (0, [])


def test_root_that_kills_the_guest_loses_its_processes_and_no_file(run, machine):
    neighbour, own = (start(each, "sleep 600") for each in (machine, run))
    output(run.sh("echo a >/etc/kept; echo b >kept; echo 1 >/.glovebox/manifest; "
                  "rm /etc/passwd; mkfifo /etc/passwd; mv /run /old; ln -s /etc /run"))
    message = run.tool("sandbox.run_command", command=["python3", "-c", KILL_THE_GUEST]).error(
        502, "outcome_unknown")
    assert "died" in message
    after = run.sh("cat /etc/kept kept; stat -c %F /run")
    assert after["stdout"] == "a\nb\ndirectory\n" and not after["workspace_fresh"]
    assert [event["kind"] for event in after["sandbox_events"]] == ["RESTARTED"]
    assert own.listed()["state"] == "ended" and neighbour.listed()["state"] == "running"
    neighbour.signal("KILL")


def test_a_full_volume_still_reboots(server):
    limits = {"workspace_bytes": 8 * MIB, "inodes_max": 50, "memory_bytes": 384 * MIB}
    with server.api.start_run(root=True, limits=limits) as run:
        assert run.sh("cd /opt; seq 100 | xargs touch")["killed_by"] == "DISK"
        assert run.py("x = b'x' * (1 << 30)")["killed_by"] == "MEMORY"
        output(run.sh("rm /opt/*; touch /opt/again"))


def test_one_tenant_alone_can_have_root(start_server):
    server = start_server({"auth_mode": "token", "sandbox": {"pool": 0},
                           "tenants": {"overrides": {"evals": {"policy": {"root": "allow"}}}}})
    client(server, "other").request("POST", "/v1/runs", {"root": True}).error(
        422, "execution_rejected")
    evals = client(server, "evals")
    assert evals.request("GET", "/v1/tenant").ok()["settings"]["policy"]["root"] == "allow"
    with evals.start_run(root=True) as run:
        assert output(run.command("id", "-u")) == "0\n"


def test_overlapping_ids_are_refused_where_root_is_allowed(tmp_path):
    config = tmp_path / "glovebox.yaml"
    for policy, status in (("deny", 0), ("allow", 1)):
        config.write_text(f"policy.root: {policy}\nsandbox.first_host_id: 1946222592\n")
        done = subprocess.run([GLOVEBOX, "config", "check", config],
                              capture_output=True, text=True)
        assert done.returncode == status and ("overlap" in done.stderr) == bool(status), done


def test_the_command_line(server):
    script = "id -un; pwd; touch /tmp/x"
    done = server.cli("run", "--root", "-u", "daemon", "-w", "/usr", "--", "sh", "-c", script)
    assert (done.returncode, done.stdout) == (0, b"daemon\n/usr\n"), done
    run_id = server.cli("start", "--root").stdout.decode().strip()
    server.cli("exec", run_id, "--", "cp", "/usr/bin/whoami", "/workspace/who", check=True)
    assert server.cli("exec", "-u", "bin", run_id, "--", "./who").stdout == b"bin\n"
    server.cli("cancel", run_id, check=True)
