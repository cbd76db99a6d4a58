"""Gate: a Dockerfile's steps run in gVisor, without host root, and reach only what is allowed."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from harness import sealed
from harness.build import GLOVEBOX
from harness.debian import unpacked
from harness.dockerfiles import Builder
from harness.host import altered
from harness.server import descendants, program_of

pytest_plugins = ["harness.sealed_fixture"]

# The sealed network has a hosts file of its own, which buildah can read and a step must not.
CANARY = "link-local.example.com"


@pytest.fixture(scope="module")
def builder(network, tmp_path_factory):
    return Builder(tmp_path_factory.mktemp("gate"), network)


def host_ids(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return {int(number) for line in re.findall(r"^(?:Uid|Gid|Groups):(.*)", status, re.M)
            for number in line.split()}


def test_a_step_sees_gvisor_and_no_process_of_the_build_is_host_root(builder):
    on_the_host = subprocess.run([unpacked("bin/busybox"), "dmesg"], capture_output=True)
    assert b"Starting gVisor" not in on_the_host.stdout
    with builder.paused("FROM tiny\nRUN dmesg | head -n 1; id -u") as build:
        assert 0 in host_ids(build.pid)
        ids = {}
        for pid in descendants(build.pid):
            try:
                ids.setdefault(program_of(pid), set()).update(host_ids(pid))
            except (FileNotFoundError, ProcessLookupError):
                pass
        build.release()
        said = builder.succeeds(builder.finish(build))
    assert "Starting gVisor...\n0\n" in said
    assert {"buildah", "glovebox-build-runtime", "runsc-sandbox", "glovebox-proxy"} <= set(ids)
    assert [program for program in ids if 0 in ids[program]] == []


def test_a_step_reaches_only_the_package_list_and_the_allowed_hosts(builder, network):
    for address in sealed.UNLISTED, sealed.PRIVATE:
        network.prove_decoy(address, 80)
    said = builder.refuses(f"""
        FROM tiny
        ENV http_proxy=http://{sealed.UNLISTED}:80 no_proxy=*
        RUN for host in packages.example.org api.example.com unlisted.example.net \\
                private.example.com {sealed.UNLISTED}; do wget -qO- http://$host/hello; done; \\
            wget -Y off -qO- http://{sealed.UNLISTED}/; \\
            wget -Y off -qO- http://{sealed.API}/hello; \\
            nslookup -timeout=1 leak.example.com {sealed.DNS}; exit 1
        """, "--allow", "api.example.com,private.example.com")
    assert said.count("hello") == 2
    assert network.decoy.visitors == [] and network.dns.questions == []
    assert said[-1].endswith(
        "the proxy refused unlisted.example.net:80 (not_allowlisted), private.example.com:80 "
        f"(private_address), {sealed.UNLISTED}:80 (ip_literal): if the build should get there, "
        "add --allow unlisted.example.net")


@pytest.mark.parametrize("line, refusal", [
    ("ADD http://unlisted.example.net/ /x", "refused unlisted.example.net:80"),
    ("COPY --from=unlisted.example.net/app /x /x", "its registry is not allowed"),
    *(pytest.param(*row, marks=pytest.mark.long) for row in [
        ("ADD https://unlisted.example.net/ /x", "refused unlisted.example.net:443"),
        ("ADD http://packages.example.org/redirect?to=http://unlisted.example.net/ /x",
         "refused unlisted.example.net:80"),
        ("ADD http://localhost/ /x", "connection refused"),
        ("FROM unlisted.example.net/app", "its registry is not allowed"),
        ("FROM docker://unlisted.example.net/app", "was not built"),
        ("FROM localhost/app", "its registry is not allowed"),
        (f"RUN --network=host wget -Y off -qO- http://{sealed.UNLISTED}/", "was not built"),
        ("RUN echo 'Error: api.example.com/app: image not known' >&2; exit 1", "exit status 1"),
    ]),
])
def test_no_other_instruction_reaches_further(builder, network, line, refusal):
    said = builder.refuses(f"FROM tiny\nADD http://packages.example.org/hello /control\n{line}")
    assert refusal in said[-1] and network.decoy.visitors == []
    assert any(line.startswith(("STEP 3/", "[2/2]")) for line in said) or "--" in line


@pytest.mark.parametrize("line", [
    "RUN --mount=type=bind,source=out,target=/m cat /m/hosts",
    *(pytest.param(line, marks=pytest.mark.long) for line in [
        "RUN --mount=type=bind,source=../etc,target=/m cat /m/hosts",
        "RUN --mount=type=bind,source=..,target=/m cat /m/etc/hosts",
        "RUN --mount=type=bind,from=tiny,source=../../../../../etc,target=/m cat /m/hosts",
        "RUN --mount=type=cache,id=../../../etc,target=/m cat /m/hosts",
        "RUN --mount=type=cache,from=first,source=../../../../../etc,target=/m cat /m/hosts",
        "COPY out/hosts /m\nRUN cat /m",
        "COPY ../etc/hosts /m\nRUN cat /m",
        "ADD out /m\nRUN cat /m/hosts",
    ]),
])
def test_no_file_outside_the_context_is_read(builder, network, line):
    context = builder.context(f"""FROM tiny AS first
FROM first
RUN --mount=type=bind,source=inside,target=/m cat /m/hosts
{line}
RUN false""", {"inside/hosts": "the control\n"})
    (context / "out").symlink_to("/etc")
    assert CANARY in network.run("cat", context / "out/hosts").stdout
    said = builder.refuses(context, "--no-cache")
    assert "the control" in said and CANARY not in "\n".join(said)


def test_the_runtime_refuses_such_a_mount_if_buildah_does_not(tmp_path):
    """Debian's buildah has been mended, so the mount is made here as an older one would make it."""
    outside, bound = tmp_path / "outside", tmp_path / "bound"
    for directory in outside, bound:
        directory.mkdir()
    (tmp_path / "config.json").write_text(json.dumps({
        "root": {"path": str(tmp_path / "root")},
        "process": {"args": ["true"], "cwd": "/", "user": {"uid": 0, "gid": 0}},
        "mounts": [{"destination": "/m", "type": "bind", "source": str(bound)}]}))
    done = subprocess.run(
        [*altered("mount --bind outside bound"), GLOVEBOX.with_name("glovebox-build-runtime"),
         "--pids=8", "create", "--pid-file", "pid"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 125 and "the mount at /m leads outside the context" in done.stderr
    assert not (tmp_path / "pid").exists()


@pytest.mark.parametrize("name", ["Dockerfile", ".dockerignore"])
def test_the_contexts_own_files_may_not_be_links_out_of_it(builder, name):
    context = builder.context("FROM tiny")
    (context / name).unlink(missing_ok=True)
    os.symlink("/etc/hosts", context / name)
    assert "leads out of the context" in builder.refuses(context)[-1]


@pytest.mark.long
def test_a_step_cannot_change_the_context(builder):
    context = builder.context("FROM tiny\nRUN --mount=type=bind,target=/m,rw "
                              "cat /m/kept; echo new >/m/kept; exit 1", {"kept": "old\n"})
    assert "old" in builder.refuses(context) and (context / "kept").read_text() == "old\n"


@pytest.mark.parametrize("step, low, high, complaint", [
    ("dd if=/dev/zero of=/dev/shm/big bs=1M count=300", "--memory=200MiB", "--memory=1GiB",
     "more than 200 MiB of memory: raise --memory"),
    ("for n in $(seq 30); do sleep 600 & done", "--pids=16", "--pids=64", "can't fork"),
])
def test_a_step_is_held_to_its_limits(builder, request, step, low, high, complaint):
    assert complaint in "\n".join(builder.refuses(f"FROM tiny\nRUN {step}", low))
    if request.config.getoption("--long"):
        builder.build(f"FROM tiny\nRUN {step}; rm -f /dev/shm/big", high)


def test_a_build_is_held_to_its_time(builder):
    assert "more than 1 s: raise --timeout" in builder.refuses(
        "FROM tiny\nRUN sleep 600", "--timeout=1")[-1]
