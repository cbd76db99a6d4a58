"""`glovebox image build DIR NAME`, and running what it made. Its gate tests the rest."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
import yaml

from harness.api import output
from harness.apt_mirror import AptMirror
from harness.dockerfiles import CACHE, Builder
from harness.host import hiding
from harness.images import OCI, Layout, busybox, entry
from harness.sealed_hosts import Page
from harness.server import Server, descendants, program_of
from harness.waiting import wait_for

pytest_plugins = ["harness.sealed_fixture"]
long = pytest.mark.long

BASE = Path("/var/lib/glovebox/images/base")


@pytest.fixture(scope="module")
def builder(network, tmp_path_factory):
    made = Builder(tmp_path_factory.mktemp("dockerfiles"), network)
    shutil.copy(BASE.resolve(), made.images)
    (made.images / "base").symlink_to(BASE.resolve().name)
    yield made
    shutil.rmtree(made.images)


@pytest.fixture(scope="module")
def api(builder, network):
    settings = {**builder.settings, "policy": {"root": "allow", "package_install": "allow"}}
    with contextlib.closing(Server(settings, prefix=network.prefix)) as server:
        yield server.start().api


def in_image(api, name, script):
    with api.start_run(image=name, root=True) as run:
        return output(run.sh(script)).splitlines()


def layers(builder, name):
    return [line for line in (builder.images / name).read_text().splitlines()
            if line.startswith("layer ")]


def stored_bytes(builder):
    files = {status.st_ino: status for status in map(os.stat, builder.images.glob("sha256-*"))}
    return sum(status.st_size for status in files.values())


def steps_cached(said):
    return sum("Using cache" in line for line in said)


def test_stages_arguments_and_settings_reach_the_image_and_the_cache_is_used(builder, api):
    context = builder.context("""
        FROM tiny AS first
        ARG WORD=default
        RUN echo $WORD $INHERITED >/tmp/made
        FROM tiny AS second
        COPY --from=first /tmp/made /made
        COPY --chown=app . /app/
        RUN rm /old
        WORKDIR /app
        USER app
        ENV ADDED=too
        FROM tiny
        RUN false
        """, {"kept": "", "secret.key": "", ".dockerignore": "\ufeff*.key\r\nDockerfile\r\n"})
    flags = "-f", "Dockerfile", "--target", "second", "--build-arg", "WORD=two words"
    first = builder.build(context, *flags)
    assert steps_cached(first) == 0 and "STEP 4/7: RUN rm /old" in "\n".join(first)
    assert in_image(api, "built", "cat /made; ls /old; pwd; id -un; echo $INHERITED $ADDED; "
                    "stat -c '%n %U' *") == ["two words yes", "/app", "app", "yes too", "kept app"]
    assert layers(builder, "built")[0] == layers(builder, "tiny")[0]
    again = builder.build(context, *flags)
    assert steps_cached(again) == 8 and again[-1] == first[-1] and builder.leftovers() == []


def run_task(builder, api, mirror, install, test):
    mirror.add("greeter", {"usr/bin/greet": "#!/bin/sh\necho hello\n"}, postinst="useradd greeter")
    mirror.add("checker", {"usr/bin/check": '#!/bin/sh\n[ "$1" = "$2" ] && echo passed\n'})
    context = builder.context(f"""
        FROM base
        RUN {mirror.use} && apt-get update && apt-get install -y {install}
        COPY solve.sh /app/
        WORKDIR /app
        """, {"solve.sh": "greet >answer\n"})
    before = stored_bytes(builder)
    builder.build(context, name="task")
    added = stored_bytes(builder) - before
    with api.start_run(image="task", root=True, limits={"memory_bytes": 512 << 20}) as run:
        output(run.sh("apt-get update && apt-get install checker", install_packages=True))
        output(run.command("sh", "-c", 'mkdir /tests && echo "$0" >/tests/run.sh', test))
        assert output(run.sh("sh solve.sh && sh -e /tests/run.sh")).endswith("passed\n")
        assert run.py("memory = [b'x' * 2**20 + b'y' * n for n in range(2048)]")[
            "killed_by"] == "MEMORY"
        assert output(run.sh("dpkg -s checker >/dev/null && sh -e /tests/run.sh")).endswith(
            "passed\n")
    return added


def test_a_task_installs_a_package_and_keeps_it_after_a_memory_kill(builder, api, network):
    added = run_task(builder, api, AptMirror(network, "short", "http://packages.example.org/short"),
                     "greeter", 'id greeter; check "$(cat /app/answer)" hello')
    assert added < 20 << 20


@long
def test_a_task_with_postgresql(builder, api, network):
    mirror = AptMirror(network)
    mirror.add_from_debian("postgresql")
    run_task(builder, api, mirror, "greeter postgresql", """
        service postgresql start
        ask() { su postgres -c "psql -qAt -c \\"$1\\""; }
        ask "CREATE TABLE IF NOT EXISTS answers AS SELECT '$(cat /app/answer)' AS word"
        check "$(ask 'SELECT word FROM answers')" hello""")


@pytest.mark.parametrize("number", [signal.SIGINT, pytest.param(signal.SIGKILL, marks=long)])
def test_an_interrupted_build_leaves_nothing(builder, number):
    before = builder.entries()
    with builder.paused("FROM tiny", "interrupted") as build:
        processes = descendants(build.pid)
        assert builder.cgroups() and len(builder.leftovers()) > len(builder.cgroups())
        build.send_signal(number)
        status, said = builder.finish(build)
    wait_for(lambda: not any(map(program_of, processes)), "the build's processes to end")
    if number == signal.SIGKILL:
        builder.succeeds(builder.image("build", builder.context("FROM tiny"), "next"))
        builder.succeeds(builder.image("rm", "next"))
    else:
        assert status == 1 and said.endswith("was not built: interrupted\n")
    assert builder.entries() == before and builder.leftovers() == []


@pytest.mark.parametrize("flags, complaint", [
    (["--allow", "https://example.com/"], "--allow"),
    (["--allow", "10.0.0.7"], "--allow"),
    (["--memory", "lots"], "--memory"),
    (["--pids", "0"], "--pids takes"),
    (["--timeout", "0"], "--timeout takes"),
    (["--build-arg", "=1"], "--build-arg takes"),
    (["-f", "missing"], "cannot read missing"),
    (["-f", "utf16"], "save it as UTF-8"),
    (["-f", "huge"], "larger than 1 MiB"),
    (["--with", "jq"], "--with"),
])
def test_bad_input_is_named(builder, flags, complaint):
    context = builder.context("FROM tiny", {"huge": "#" * (2**20 + 1)})
    (context / "utf16").write_bytes("FROM tiny".encode("utf-16"))
    assert complaint in builder.refuses(context, *flags)[-1]


def test_what_is_missing_is_named(builder):
    assert "is not a directory" in builder.refuses(builder.directory / "nowhere")[-1]
    assert "DIR NAME" in builder.image("build", "-f", "Dockerfile", "name")[1]
    assert "apt-get install buildah" in builder.refuses(
        "FROM tiny", prefix=hiding("buildah"))[-1]


@long
def test_windows_line_ends_and_a_byte_order_mark(builder):
    context = builder.context("", {
        "Dockerfile": "\ufeffFROM tiny\r\nRUN echo one \\\r\n  two\r\n"})
    assert "one two" in builder.build(context)


@long
@pytest.mark.parametrize("line, complaint", [
    ("RUN echo said; exit 3", "exit status 3"),
    ('RUN ["/nowhere"]', "exit status 127"),
    ("COPY missing /", "no such file"),
    ("BAKE cake", "BAKE"),
    ("COPY --newer Dockerfile /", "may be too old for that flag"),
    (f"RUN false {'x' * 5000}", "exit status 1"),
])
def test_a_failed_step_is_named(builder, line, complaint):
    assert complaint in builder.refuses(f"FROM tiny\n{line}")[-1]


@long
def test_steps_keep_tmp_volumes_cache_mounts_and_their_shell(builder):
    dockerfile = """
        FROM tiny
        VOLUME /data
        SHELL ["/bin/env", "CHOSEN=shell", "/bin/sh", "-c"]
        USER app
        RUN echo tmp >/tmp/a
        USER root
        RUN --mount=type=cache,target=/c echo run >>/c/log; echo volume >/data/a
        RUN --mount=type=cache,target=/c echo $CHOSEN $(ls -A /tmp; cat /tmp/a /data/a /c/log)
        """
    assert "shell a tmp volume run" in builder.build(dockerfile)
    assert "shell a tmp volume run run" in builder.build(dockerfile, "--no-cache")


@long
def test_a_changed_file_or_base_is_built_again(builder):
    context = builder.context("ARG BASE\nFROM $BASE\nRUN cat /version\nCOPY a /\nRUN cat /a")
    for version, text, cached in ("one", "first", 0), ("one", "second", 1), ("two", "second", 0):
        if not cached:
            builder.build(f"FROM tiny\nRUN echo {version} >/version", name="moving")
        (context / "a").write_text(text + "\n")
        said = builder.build(context, "--build-arg", "BASE=moving")
        assert text in said and steps_cached(said) == cached and (cached or version in said)


@long
@pytest.mark.parametrize("line", [
    "COPY --from=${START}ny /etc/passwd /m/etc/passwd\nRUN cat /m/etc/passwd",
    "RUN --mount=type=bind,from=${START}ny,target=/m cat /m/etc/passwd",
])
def test_files_come_from_an_installed_image(builder, line):
    assert "app:x:1234:1234::/home/app:/bin/sh" in builder.build(f"FROM base\nARG START=ti\n{line}")


@long
def test_a_step_that_was_refused_is_not_kept_for_the_next_try(builder):
    dockerfile = "FROM tiny\nRUN wget -q http://api.example.com/hello || true\nRUN cat hello"
    assert "add --allow api.example.com" in builder.refuses(dockerfile)[-1]
    assert "hello" in builder.build(dockerfile, "--allow", "api.example.com")


@long
def test_a_base_is_pulled_once_unless_it_was_imported(builder, network, monkeypatch):
    layout = Layout(builder.directory / "remote").add([*busybox(), entry("from", b"afar\n")])
    repository = network.site.directory / "v2/app"
    for kind in "blobs", "manifests":
        (repository / kind).mkdir(parents=True)
    for blob in (layout.path / "blobs/sha256").iterdir():
        shutil.copy(blob, repository / f"blobs/sha256:{blob.name}")
    (repository / "manifests/1.oci").write_text(json.dumps(
        json.loads(layout.blobs["manifest"].read_bytes())))
    monkeypatch.setitem(Page.extensions_map, ".oci", f"{OCI}.manifest.v1+json")
    for name, pulls in ("one", True), ("two", False):
        said = builder.build(f"FROM api.example.com/app:1.oci\nRUN cat /from; touch /{name}",
                             "--allow", "api.example.com", name=name)
        assert "afar" in said and ("Pulling api.example.com/app:1.oci" in said) == pulls
    assert layers(builder, "one")[0] == layers(builder, "two")[0]
    assert "cannot be pulled" in builder.refuses(
        "FROM api.example.com/app:2", "--allow", "api.example.com")[-1]
    builder.succeeds(builder.image("prune"))
    builder.succeeds(builder.image("import", "api.example.com/app:1.oci", "imported"))
    assert "afar" in builder.build("FROM api.example.com/app:1.oci\nRUN cat /from")


@long
def test_a_context_of_any_owner_and_a_build_from_nothing(builder, api):
    context = builder.context('FROM scratch\nCOPY . /bin/\nRUN ["/bin/busybox", "--install", '
                              '"-s", "/bin"]')
    (context / "busybox").write_bytes(busybox()[0][1])
    (context / "busybox").chmod(0o700)
    subprocess.run(["chown", "-R", "300000:400000", context], check=True)
    builder.build(context)
    assert in_image(api, "built", "stat -c %u:%g /bin/busybox") == ["0:0"]


@long
def test_builds_take_turns(builder):
    with builder.paused("FROM tiny", "first") as first:
        with builder.start("build", builder.context("FROM tiny"), "second") as second:
            assert second.stderr.readline() == b"Waiting for another build to finish\n"
            first.release()
            builder.succeeds(builder.finish(first))
            builder.succeeds(builder.finish(second))


@long
def test_a_build_stops_before_the_disk_is_full(builder):
    free = os.statvfs(builder.images)
    sandbox = {**builder.settings["sandbox"], "min_free_disk_bytes": free.f_blocks * free.f_frsize}
    builder.config.write_text(yaml.safe_dump({"sandbox": sandbox}))
    try:
        assert "sandbox.min_free_disk_bytes" in builder.refuses("FROM tiny")[-1]
    finally:
        builder.config.write_text(yaml.safe_dump(builder.settings))


def test_prune_empties_the_cache_and_keeps_the_images(builder):
    builder.build("FROM tiny\nENV A=1")
    before = builder.entries()
    assert list((builder.images / CACHE / "buildah").iterdir())
    assert "layer cache" in builder.succeeds(builder.image("prune"))
    assert not (builder.images / CACHE / "buildah").exists() and builder.entries() == before
