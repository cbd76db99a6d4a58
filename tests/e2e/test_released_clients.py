"""Each release's Python client and C headers, with today's server and library."""

import re
import subprocess
import sys

import pytest

from harness.build import BUILD, ROOT
from harness.programs import executor_of
from harness.released import PRELUDE, WORK
from harness.sealed import SealedNetwork, allowlist
from harness.tenants import FAKE

RELEASES = sorted((ROOT / "tests/fixtures/releases").iterdir())
APPROVAL = """
url = "https://api.example.com/hello"
with box.run() as run:
    with pytest.raises(errors.ApprovalRequired) as asked:
        run.fetch(url)
    (approval,) = box.approvals(run_id=run.id)
    assert approval.destinations == [glovebox.Destination("api.example.com", 443)]
    assert box.approve(asked.value.approval_id).state == "approved"
    run.resume()
    assert run.fetch(url, approval_id=approval.approval_id).body == "hello\\n"
"""


def call(*argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module", params=RELEASES, ids=lambda path: path.name)
def tree(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("release")
    call("tar", "-xf", request.param / "clients.tar.gz", "-C", directory)
    return directory


def python(tree, server, *arguments):
    return call(sys.executable, "-X", "utf8", *arguments, cwd=tree,
                env={"GLOVEBOX_URL": server.url, "PYTHONPATH": str(tree / "sdk/python")})


def compile_on(tree, source):
    program, library = source.with_suffix(""), BUILD / "lib"
    sanitizers = re.search("GLOVEBOX_SANITIZE:STRING=(.*)", (BUILD / "CMakeCache.txt").read_text())
    call("cc", source, "-I", tree / "include", "-L", library, "-l:libglovebox.so.0",
         f"-Wl,-rpath,{library}", "-o", program,
         *[f"-fsanitize={sanitizers[1]}"] * bool(sanitizers[1]))
    return program


def test_the_python_client_works(tree, server):
    python(tree, server, "-c", PRELUDE + WORK)
    assert python(tree, server, "examples/suspend/carry_over.py").endswith("halves: 5050\n")


def test_the_python_client_gets_an_approval(tree, start_server):
    egress = {"mode": "allowlist", "destinations": allowlist("api.example.com", ports=[443])}
    with SealedNetwork() as network:
        server = start_server({**FAKE, "egress": egress}, prefix=network.prefix)
        python(tree, server, "-c", PRELUDE + APPROVAL)


def test_a_c_program_works(tree, server):
    program = compile_on(tree, tree / "examples/c_library/sort_words.c")
    assert call(program, *executor_of(server)[1:]) == (
        "exit code 0\nCREATED sorted\napple\nfig\npear\n")


def test_every_c_function_is_still_there(tree):
    headers = sorted(tree.glob("include/glovebox/*.h"))
    names = [name for header in headers
             for name in re.findall(r"^GB_API [^(]*?(\w+)\(", header.read_text(), re.M)]
    source = tree / "functions.c"
    source.write_text("".join(f"#include <glovebox/{header.name}>\n" for header in headers) +
                      f"void *functions[] = {{{', '.join(names)}}};\nint main(void) {{}}\n")
    assert "gb_execute" in names
    call(compile_on(tree, source))
