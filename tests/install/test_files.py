"""What `cmake --install` leaves under a prefix that the build did not know."""

import os
import re
import subprocess

import pytest

from harness import readme
from harness.build import BUILD, GLOVEBOX, ROOT
from harness.host import verbs

pytestmark = pytest.mark.once


def call(*argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0 and not done.stderr, done
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    directory = tmp_path_factory.mktemp("prefix")
    call("cmake", "--install", BUILD, "--prefix", directory)
    return directory


@pytest.fixture(scope="module")
def commands():
    return verbs()


def test_the_readmes_example_runs(prefix, tmp_path):
    script = readme.example(prefix / "bin/glovebox").replace(" run ", " run --config /dev/null ")
    assert call("sh", "-ec", script, cwd=tmp_path, env={"PATH": os.defpath}) == readme.EXAMPLE_SAYS


def test_every_program_is_there_and_no_file_names_the_checkout(prefix):
    assert ({path.name for path in (prefix / "lib/glovebox").iterdir()}
            == {path.name for path in GLOVEBOX.parent.iterdir()})
    assert subprocess.run(["grep", "-rIF", f"{ROOT}/", prefix / "lib"]).returncode == 1
    manifest = set((BUILD / "install_manifest.txt").read_text().splitlines())
    assert manifest == {str(path) for path in prefix.rglob("*") if not path.is_dir()}


def test_pkg_config_is_enough_to_use_the_library(prefix, server, tmp_path):
    (found,) = prefix.rglob("pkgconfig")
    flags = call("pkg-config", "--cflags", "--libs", "glovebox",
                 env={**os.environ, "PKG_CONFIG_PATH": found}).split()
    call("cc", prefix / "share/doc/glovebox/examples/c_library/sort_words.c", *flags, "-o",
         tmp_path / "sort_words")
    digest = re.search(r"^base .* (\S+)$", call(GLOVEBOX, "image", "list"), re.M)[1]
    assert call(tmp_path / "sort_words", server.state_dir / "execd/execd.sock", digest,
                env={"LD_LIBRARY_PATH": found.parent}).endswith("apple\nfig\npear\n")


def test_the_manual_pages_have_every_command_option_and_key(prefix, commands):
    pages = {path.name: call("groff", "-man", "-ww", "-Tascii", "-P-cbou", path)
             for path in (prefix / "share/man").glob("man?/*")}
    for name, options in commands.items():
        page = pages[f"glovebox-{name.split()[0]}.1"]
        assert name in pages["glovebox.1"] and f"glovebox {name}" in page
        assert options - set(page.split()) == {"--help"}
    keys = re.findall(r"^#(\S+):", (prefix / "share/glovebox/glovebox.yaml").read_text(), re.M)
    assert "sandbox.pool" in keys and set(keys) <= set(pages["glovebox.yaml.5"].split())


def test_bash_completes_every_command_and_option(prefix, commands):
    def offers(line):
        return set(call(
            "bash", "-c", 'source "$0"; COMP_WORDS=(glovebox "$@") COMP_CWORD=$#; _glovebox; '
            'echo "${COMPREPLY[@]}"', prefix / "share/bash-completion/completions/glovebox",
            *line.split(" ")).split())
    assert offers("") == {name.split()[0] for name in commands}
    assert offers("token ") == {"create", "list", "revoke"}
    for name, options in commands.items():
        assert offers(f"{name} --") == options
    assert offers("run --json --ti") == {"--timeout"}
    assert offers("run --memory -") == offers("run -- ls --") == set()


def test_systemd_understands_the_units(prefix):
    units = list((prefix / "lib/systemd/system").iterdir())
    assert len(units) == 6
    assert call("systemd-analyze", "verify", "--man=no", "--recursive-errors=no", *units) == ""
