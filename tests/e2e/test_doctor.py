"""`glovebox doctor`, here and with one thing at a time taken away."""

import contextlib
import re

import pytest

from harness.build import GLOVEBOX
from harness.host import AS_NOBODY, altered, glovebox, hiding
from harness.server import Server

PROGRAMS = ("execd", "worker", "keeper", "proxy", "guest", "anchor")


def with_runsc(version):
    return altered(f"""mount -t tmpfs none /usr/local/sbin
        printf '%s\\n' '#!/bin/sh' '[ "$1" != --version ] || exec echo runsc version {version}' \\
            'echo its last words >&2; exit 1' >/usr/local/sbin/runsc
        chmod +x /usr/local/sbin/runsc""")


def with_programs(*names):
    """The command line, installed beside empty files for these programs. The shell copies it from
    its working directory, which stays the one beneath the new mount."""
    return altered(f"""cd '{GLOVEBOX.parent}'
        mount -t tmpfs none "$PWD"
        cp glovebox "$PWD"
        for name in {" ".join(names)}; do install /dev/null "$PWD/glovebox-$name"; done""")


def doctor(config="/dev/null", prefix=(), programs=PROGRAMS):
    """The exit code, and each check's verdict and text by its name. With no `programs` it has the
    real ones, and can boot a sandbox."""
    stand_ins = with_programs(*programs) if programs else []
    result = glovebox("doctor", "--config", config, prefix=[*stand_ins, *prefix])
    lines = re.findall(r"^(ok|warn|skip|FAIL) +(.{1,16})(.*(?:\n .*)*)", result.stdout, re.M)
    return result.returncode, {name.strip(): (verdict, text) for verdict, name, text in lines}


def test_this_host_is_ready():
    code, checks = doctor(programs=None)
    assert code == 0 and "base is sha256:" in checks["image"][1]
    assert checks["trial sandbox"] == ("ok", " booted")


def test_a_runsc_that_prints_a_version_and_cannot_boot():
    prefix = with_runsc("release-20260831.0")
    code, checks = doctor(prefix=prefix, programs=None)
    assert (code, checks["runsc"][0], checks["trial sandbox"][0]) == (1, "ok", "FAIL")
    with contextlib.closing(Server(prefix=prefix)) as server:
        served = glovebox("serve", *server.arguments, prefix=[*prefix, "timeout", "60"])
        assert served.returncode == 1
        with pytest.raises(OSError):
            server.api.request("GET", "/readyz")
    for told in (checks["trial sandbox"][1], served.stderr):
        assert "its last words" in told and "gvisor-bin/" in told


def test_the_trial_has_root_if_a_run_may(tmp_path):
    config, hindered = tmp_path / "c.yaml", ["setpriv", "--bounding-set=-setfcap"]
    assert doctor(prefix=hindered, programs=None)[0] == 0
    config.write_text("tenants.overrides: {acme: {policy: {root: allow}}}")
    assert doctor(config, programs=None)[0] == 0
    verdict, text = doctor(config, hindered, programs=None)[1]["trial sandbox"]
    assert verdict == "FAIL" and "with root" in text


def test_an_open_api_in_production_and_a_missing_file(tmp_path):
    (tmp_path / "c.yaml").write_text("deployment_mode: production\ndatabase.url_file: absent")
    checks = doctor(tmp_path / "c.yaml")[1]
    assert checks["authentication"][0] == "warn"
    assert "without a token" in checks["authentication"][1]
    assert checks["named files"][0] == "FAIL" and "absent: No such" in checks["named files"][1]
    assert checks["trial sandbox"][0] == "skip"


def test_an_old_kernel_has_no_id_mapped_mounts():
    assert doctor(prefix=["setarch", "--uname-2.6"])[1]["id-mapped mounts"][0] == "warn"


LACKS = {
    "root": (AS_NOBODY, "sudo"),
    "kernel": (["setarch", "--uname-2.6"], "5.11 or later"),
    "cgroups": (altered("mount -t tmpfs none /sys/fs/cgroup"), "cpu controller is missing"),
    "loop devices": (altered("mount --bind /dev/null /dev/loop-control"), "modprobe loop"),
    "ext4": (["setpriv", "--bounding-set=-sys_admin"], "CAP_SYS_ADMIN"),
    "erofs": (["setpriv", "--bounding-set=-sys_admin"], "modprobe erofs"),
    "fanotify": (["setpriv", "--bounding-set=-sys_admin"], "CAP_SYS_ADMIN"),
    # The setting is the new namespace's own, but a container's /proc/sys is read-only.
    "user namespaces": ([*altered("mount -t proc proc /proc"),
                         "unshare", "--map-root-user", "sh", "-ec",
                         'echo 0 >/proc/sys/user/max_user_namespaces; exec "$@"', "-"], "sysctl"),
    "runsc": (hiding("runsc"), "bookworm-backports"),
    "mke2fs": (hiding("mke2fs"), "e2fsprogs"),
}


@pytest.mark.parametrize("name", LACKS)
def test_a_lack_fails_with_its_remedy(name):
    prefix, remedy = LACKS[name]
    code, checks = doctor(prefix=prefix)
    assert (code, checks[name][0]) == (1, "FAIL") and remedy in checks[name][1]


@pytest.mark.parametrize("missing", ["proxy", "anchor"])
def test_a_missing_program_is_named(missing):
    code, checks = doctor(programs=[name for name in PROGRAMS if name != missing])
    assert code == 1 and f"glovebox-{missing}" in checks["programs"][1]


@pytest.mark.parametrize("version, verdict", [
    ("0.0~20221219.0", "FAIL"), ("VERSION_MISSING", "FAIL"), ("release-20240701.0", "ok")])
def test_the_age_of_runsc(version, verdict):
    assert doctor(prefix=with_runsc(version))[1]["runsc"][0] == verdict


def test_an_old_runsc_leads_to_gvisors_own_release():
    assert "https://gvisor.dev/" in doctor(prefix=with_runsc("0.0~20221219.0"))[1]["runsc"][1]


@pytest.mark.parametrize("directory, verdict", [("/etc/glovebox/secrets", "ok"), ("/srv", "warn"),
                                                ("/etc/glovebox/secrets-old", "warn")])
def test_a_secret_that_the_executors_unit_could_read(tmp_path, directory, verdict):
    (tmp_path / "c.yaml").write_text(f"database.url_file: {directory}/url")
    packaged = altered("mount -t tmpfs none /usr/local/lib\ninstall -D /dev/null "
                       "/usr/local/lib/systemd/system/glovebox-executor.service")
    assert doctor(tmp_path / "c.yaml", packaged)[1]["secrets"][0] == verdict


def test_advice_does_not_fail(tmp_path):
    (tmp_path / "c.yaml").write_text("state_dir: disk/new/state")
    prefix = hiding("mkfs.erofs") + altered(
        f"mkdir {tmp_path}/disk; mount -t tmpfs -o size=1M none {tmp_path}/disk")
    code, checks = doctor(tmp_path / "c.yaml", prefix, programs=None)
    assert (code, checks["image tools"][0], checks["free space"][0]) == (0, "warn", "warn")


def test_a_missing_or_damaged_image(tmp_path):
    (tmp_path / "c.yaml").write_text("sandbox: {image_dir: ., image: mine}")
    assert "`glovebox image build mine`" in doctor(tmp_path / "c.yaml")[1]["image"][1]
    (tmp_path / f"sha256-{'0' * 64}.erofs").write_text("changed")
    (tmp_path / "mine").symlink_to(f"sha256-{'0' * 64}.erofs")
    code, checks = doctor(tmp_path / "c.yaml")
    assert code == 1 and "damaged" in checks["image"][1]


def test_a_bad_configuration_hides_no_other_check(tmp_path):
    (tmp_path / "c.yaml").write_text("sandbx: {}")
    code, checks = doctor(tmp_path / "c.yaml")
    assert code == 1 and "c.yaml:1" in checks["configuration"][1]
    assert (checks["image"][0], checks["runsc"][0]) == ("skip", "ok")
