"""The microvm mechanism, on QEMU's emulator."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from harness.build import ROOT
from harness.executor import Executor
from harness.host import altered, glovebox
from harness.mechanism import KERNEL, MICROVM, RUNTIME_GATES
from harness.processes import check_in_short
from harness.reach import check_files_and_ports
from harness.server import program_of

MIB = 1 << 20
SMALL = {**MICROVM, "limits": {"cpu_millicores": 1000, "memory_bytes": 256 * MIB}}
WITHOUT_KVM = altered("mount -t tmpfs none /dev; mknod -m 666 /dev/null c 1 3")
WITHOUT_VIRTIOFSD = altered("mount -t tmpfs none /usr/lib/qemu; mount -t tmpfs none /usr/libexec")
AS_DEBIAN_13 = WITHOUT_VIRTIOFSD + altered(
    "install /dev/null /usr/libexec/virtiofsd; ln -s /usr/libexec/virtiofsd /usr/lib/qemu")


def microvm(**changes):
    return {**SMALL, "microvm": {**MICROVM["microvm"], **changes}}


def config_of(directory, sandbox):
    path = directory / "glovebox.yaml"
    path.write_text(yaml.safe_dump({"state_dir": str(directory / "state"), "sandbox": sandbox,
                                    "listen": [f"unix:{directory}/api.sock"]}))
    return path


@pytest.mark.once
def test_in_short(start_server):
    server = start_server({"sandbox": SMALL})
    with server.api.start_run(limits={"memory_bytes": 128 * MIB}) as run:
        refused = run.tool("sandbox.run_command", command=["true"])
        assert "256 MiB or more" in refused.error(422, "execution_rejected")

    with server.api.start_run() as run:
        run.put("in", b"1\n").ok()
        result = run.sh("cat in - | tee out; whoami; ls /sys/class/net; exit 3", stdin="2\n")
        assert (result["exit_code"], result["stdout"]) == (3, "1\n2\nsandbox\nlo\n")
        assert [change["path"] for change in result["files_changed"]] == ["out"]
        check_in_short(run)
        assert run.command("tail", "/dev/zero")["killed_by"] == "MEMORY"
        assert run.command("cat", "out")["stdout"] == "1\n2\n"


@pytest.mark.once
@pytest.mark.parametrize("changes, prefix, words", [
    ({"accelerator": "kvm"}, WITHOUT_KVM, "no /dev/kvm"),
    ({}, WITHOUT_VIRTIOFSD, "apt-get install virtiofsd"),
    ({"kernel": "/nowhere"}, (), "scripts/install-kernel"),
    ({"modules": "/nowhere"}, (), "sandbox.microvm.modules"),
])
def test_a_missing_part_is_named(tmp_path, changes, prefix, words):
    config = config_of(tmp_path, microvm(**changes))
    examined = glovebox("doctor", "--config", config, prefix=prefix)
    assert examined.returncode == 1 and words in examined.stdout
    served = glovebox("serve", "--config", config, prefix=prefix)
    assert served.returncode != 0 and words in served.stderr


@pytest.mark.parametrize("release, words", [
    ("6.5.13", "is Linux 6.5.13, and with"), ("6.12.1", "ok    microvm")])
def test_the_separate_virtiofsd_needs_a_recent_kernel(tmp_path, release, words):
    kernel = bytearray((KERNEL / "vmlinuz").read_bytes()[:1 << 16])
    start = re.search(rb"\d+\.\d+\.\d+\S*-cloud-amd64 \(", kernel).start()
    kernel[start:start + len(release) + 1] = f"{release}-".encode()
    (tmp_path / "kernel").write_bytes(kernel)
    (tmp_path / "kernel").chmod(0o644)
    config = config_of(tmp_path, microvm(kernel=str(tmp_path / "kernel")))
    assert words in glovebox("doctor", "--config", config, prefix=AS_DEBIAN_13).stdout


def test_a_module_may_be_compressed(tmp_path):
    built_in = (KERNEL / "modules/modules.builtin").read_text().split() + [
        re.sub(r"\.ko.*", ".ko", str(path.relative_to(KERNEL / "modules")))
        for path in (KERNEL / "modules/kernel").rglob("*.ko*") if "erofs" not in path.name]
    (tmp_path / "modules.builtin").write_text("\n".join(built_in))
    config = config_of(tmp_path, microvm(modules=str(tmp_path)))
    assert "needs the module kernel/fs/erofs" in glovebox("doctor", "--config", config).stdout
    (tmp_path / "kernel/fs/erofs").mkdir(parents=True)
    (tmp_path / "kernel/fs/erofs/erofs.ko.xz").touch()
    assert "ok    microvm" in glovebox("doctor", "--config", config).stdout


def test_a_server_whose_trial_does_not_boot_does_not_start(tmp_path):
    config = config_of(tmp_path, microvm(kernel="/etc/passwd"))
    assert "ok    microvm" in glovebox("doctor", "--config", config).stdout
    served = glovebox("serve", "--config", config)
    assert served.returncode != 0 and "a trial sandbox did not boot on microvm" in served.stderr


@pytest.mark.long
@pytest.mark.once
def test_qemu_and_virtiofsd_are_confined(start_server):
    server = start_server({"sandbox": SMALL})
    with server.api.start_run() as run:
        assert run.command("true")["exit_code"] == 0
        executor = Executor(server)
        host = executor.footprint(executor.handle_of(run))
        file_server = [pid for pid in host.pids if program_of(pid) == "virtiofsd"][-1]
        members = host.cgroup_file("cgroup.procs").read_text().split()
        for pid in (host.kernel, file_server):
            assert "Seccomp:\t2\n" in Path(f"/proc/{pid}/status").read_text()
            assert os.readlink(f"/proc/{pid}/ns/net") != os.readlink("/proc/self/ns/net")
            assert str(pid) in members
        assert f"CapPrm:\t{0:016}\n" in Path(f"/proc/{host.kernel}/status").read_text()
        assert set(os.listdir(f"/proc/{file_server}/root")) == {"tmp", "workspace"}
        assert set(os.listdir(f"/proc/{host.kernel}/root")) == {
            "dev", "image", "initramfs", "kernel", "lib", "lib64", "usr"}


@pytest.mark.long
@pytest.mark.once
def test_the_guest_sees_an_upload_at_once_and_keeps_the_hosts_time(start_server):
    with start_server({"sandbox": SMALL}).api.start_run() as run:
        assert run.command("cat", "file")["exit_code"] == 1
        for text in ("a", "b", "longer", ""):
            run.put("file", text.encode()).ok()
            assert run.sh("cat file; stat -c %s file")["stdout"] == f"{text}{len(text)}\n"
        stamps = run.sh("date +%s; touch file; stat -c %Y file; date +%s")["stdout"].split()
        before, stamp, after = map(int, stamps)
        assert before - 1 <= stamp <= after + 1


@pytest.mark.long
@pytest.mark.once
def test_files_and_ports(start_server):
    with start_server({"sandbox": SMALL}).api.start_run() as run:
        check_files_and_ports(run)


@pytest.mark.long
@pytest.mark.once
def test_a_script_calls_a_tool_over_the_bridge(start_server):
    source = ("import glovebox_bridge as bridge\n"
              "bridge.call('workspace.write_text', path='note', content='x' * 300000)\n"
              "print(len(open('note').read()))")
    with start_server({"sandbox": SMALL}).api.start_run() as run:
        result = run.tool("sandbox.run_script", language="python", source=source).ok()
        assert result["stdout"] == "300000\n", result


@pytest.mark.long
@pytest.mark.once
@pytest.mark.parametrize("tests", [
    "contract/test_ports.py::test_gvisor",
    *RUNTIME_GATES,
    "e2e/test_files_changed.py::test_writes_through_a_live_mapping_are_seen",
    "e2e/test_files_changed.py::test_a_change_between_commands_is_in_the_next_result",
    "e2e/test_files_changed.py::test_renames_links_times_and_modes_hide_nothing",
    "e2e/test_linux_inside.py::test_ordinary_programs",
])
def test_as_on_gvisor(tests):
    subprocess.run([sys.executable, "-B", "-m", "pytest", "-q", "-m", "not gvisor",
                    f"tests/{tests}"], cwd=ROOT,
                   env={**os.environ, "GLOVEBOX_TEST_MECHANISM": "microvm"}, check=True)
