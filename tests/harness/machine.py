"""A virtual host with cgroup v2 and systemd, under QEMU's emulator. It has no network device. It
sees this machine's /usr, the checkout, the build and the images, all read-only."""

import shlex
import shutil
import subprocess
from pathlib import Path

from .build import BUILD, ROOT
from .mechanism import KERNEL
from .waiting import wait_for

MODULES = ["virtio_ring", "virtio", "virtio_mmio", "virtio_blk", "fuse", "virtiofs", "loop",
           "libcrc32c", "erofs", "overlay"]
SHARED = ["/usr", "/etc/alternatives", "/var/lib/glovebox/images", str(ROOT), str(BUILD)]
VIRTIOFSD = ["/usr/libexec/virtiofsd", "/usr/lib/qemu/virtiofsd"]

INIT = """#!/busybox sh
set -e
/busybox mkdir -p /dev /new
/busybox mount -t devtmpfs dev /dev
for module in /modules/*; do /busybox insmod "$module"; done
/busybox mount -t ext4 /dev/vda /new
/busybox mount -t virtiofs host /new/host
{binds}
exec /busybox switch_root /new /usr/lib/systemd/systemd --unit=job.service
"""
JOB = """[Unit]
DefaultDependencies=no
SuccessAction=reboot-immediate
FailureAction=reboot-immediate
[Service]
Type=oneshot
ExecStart=/bin/sh -c "sh -ex /job >>/host/results/log 2>&1; echo $$? >/host/results/status"
"""


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def make_initramfs(work):
    tree = work / "initramfs"
    write(tree / "init", INIT.format(binds="\n".join(
        f"/busybox mkdir -p /new{path}; /busybox mount -o bind /new/host/{number} /new{path}"
        for number, path in enumerate(map(shlex.quote, SHARED)))))
    (tree / "init").chmod(0o755)
    shutil.copy("/bin/busybox", tree)
    (tree / "modules").mkdir()
    for number, name in enumerate(MODULES):
        for module in (KERNEL / "modules/kernel").rglob(f"{name}.ko*"):  # none, if it is built in
            shutil.copy(module, tree / "modules" / f"{number:02}{module.name}")
    subprocess.run("find . | busybox cpio -o -H newc >../initrd", shell=True, cwd=tree, check=True)


def make_disk(work, script, units):
    tree = work / "root"
    (tree / "var/tmp").mkdir(parents=True)
    (tree / "var/tmp").chmod(0o1777)
    write(tree / "job", f"cd {shlex.quote(str(ROOT))}\n{script}")
    # Nothing here needs what systemd's generators make, and each is slow to emulate.
    (tree / "etc/systemd/system-generators").mkdir(parents=True)
    for generator in Path("/usr/lib/systemd/system-generators").iterdir():
        (tree / "etc/systemd/system-generators" / generator.name).symlink_to("/dev/null")
    for name, text in {"job.service": JOB, **units}.items():
        write(tree / "etc/systemd/system" / name, text)
    write(tree / "etc/passwd", "root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n")
    write(tree / "etc/group", "root:x:0:\nnogroup:x:65534:\n")
    write(tree / "etc/machine-id", "1" * 32 + "\n")
    for name in ("hosts", "resolv.conf", "nsswitch.conf", "ssl/certs/ca-certificates.crt"):
        write(tree / "etc" / name, "")  # The sealed network mounts its own over them.
    for name in ("dev", "host", "proc", "root", "run", "sys", "tmp"):
        (tree / name).mkdir()
    (tree / "tmp").chmod(0o1777)
    for name in ("bin", "lib", "lib64", "sbin"):
        (tree / name).symlink_to(f"usr/{name}")
    tree.chmod(0o755)
    subprocess.run(["mke2fs", "-q", "-t", "ext4", "-O", "^has_journal", "-d", tree, work / "disk",
                    "32G"], check=True, stdout=subprocess.DEVNULL)


def start_file_server(work):
    share = work / "share"
    (share / "results").mkdir(parents=True)
    mounts = "".join(f"mkdir {number}; mount --bind -o ro {shlex.quote(path)} {number}\n"
                     for number, path in enumerate(SHARED))
    program = next(path for path in VIRTIOFSD if Path(path).exists())
    # It holds a descriptor for each file that the guest knows, and sudo allows only 1,024 at first.
    script = f'{mounts}ulimit -n "$(ulimit -Hn)"; exec "$@"'
    return subprocess.Popen(
        ["unshare", "--mount", "sh", "-ec", script, "-", program,
         "--socket-path=../fs.sock", "-o", f"source={share}", "-o", "cache=always"], cwd=share)


def run_on_virtual_host(work, script, units, seconds):
    """Runs `script` as root in the checkout, in a service to which nothing is delegated. `units`
    are more unit files, by name. Returns the script's output, if it succeeded."""
    make_initramfs(work)
    make_disk(work, script, units)
    results = work / "share/results"
    file_server = start_file_server(work)
    try:
        wait_for((work / "fs.sock").exists, "virtiofsd")
        subprocess.run([
            "qemu-system-x86_64", "-M", "microvm,rtc=on,memory-backend=ram", "-accel", "tcg",
            "-cpu", "max,la57=off", "-smp", "2", "-m", "4G", "-nodefaults", "-no-user-config",
            "-display", "none", "-no-reboot", "-serial", "file:console",
            "-object", "memory-backend-memfd,id=ram,size=4G,share=on",
            "-global", "virtio-mmio.force-legacy=false",
            "-drive", "id=disk,file=disk,format=raw,if=none,cache=unsafe",
            "-device", "virtio-blk-device,drive=disk",
            "-chardev", "socket,id=fs,path=fs.sock",
            "-device", "vhost-user-fs-device,chardev=fs,tag=host",
            "-kernel", KERNEL / "vmlinuz", "-initrd", "initrd",
            "-append", "console=ttyS0 quiet panic=-1 reboot=t mitigations=off cryptomgr.notests "
                       "systemd.setenv=GLOVEBOX_TEST_EMULATED=1 init_on_alloc=0 "
                       "tsc=reliable tsc_early_khz=2600000 lpj=1000000",
        ], cwd=work, check=True, timeout=seconds)
    finally:
        file_server.kill()
        file_server.wait()
        (work / "disk").unlink()
        logs = [path.read_text(errors="replace") for path in (work / "console", results / "log")
                if path.exists()]
        print(*logs)
    assert (results / "status").read_text() == "0\n"
    return logs[-1]
