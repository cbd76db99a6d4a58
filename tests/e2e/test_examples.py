"""examples/, as a user runs them: with the client built as a wheel and installed elsewhere."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from harness.build import BUILD, ROOT
from harness.sdk import SOURCE

EXAMPLES = ROOT / "examples"


def call(*argv, status=0, **options):
    done = subprocess.run(argv, capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == status, done
    return done.stdout


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A virtual environment that holds the wheel and nothing else."""
    directory = tmp_path_factory.mktemp("wheel")
    shutil.copytree(SOURCE, directory / "source")
    call(sys.executable, "-m", "build", "--wheel", "--no-isolation", directory / "source")
    (wheel,) = directory.glob("source/dist/*.whl")
    call(sys.executable, "-m", "venv", "--without-pip", directory / "venv")
    call(sys.executable, "-m", "pip", "--isolated", "--python", directory / "venv/bin/python",
         "install", "--no-index", wheel)
    shutil.rmtree(directory / "source")
    return directory / "venv"


@pytest.fixture
def python(installed, server, tmp_path):
    return lambda *argv, **options: call(installed / "bin/python", *argv, cwd=tmp_path,
                                         env={"GLOVEBOX_URL": server.url}, **options)


def test_the_wheel_is_typed_and_has_the_projects_version(installed, server, python):
    where, version = python("-c", "import glovebox, importlib.metadata as m;"
                                  "print(*glovebox.__path__, m.version('glovebox'))").split()
    assert where.startswith(str(installed)) and os.path.exists(f"{where}/py.typed")
    assert version in server.cli("--version").stdout.decode().split()


def test_a_csv_becomes_a_chart(python, tmp_path):
    said = python(EXAMPLES / "chart/chart.py", EXAMPLES / "quickstart/sales.csv", "chart.png")
    assert said.startswith("North leads, with 2,505.00 of 7,168.00.\n")
    picture = (tmp_path / "chart.png").read_bytes()
    assert picture.startswith(b"\x89PNG") and len(picture) > 5000


def test_a_repositorys_failures_are_read(python, tmp_path):
    shutil.copytree(EXAMPLES / "repository/shop", tmp_path / "shop")
    assert python(EXAMPLES / "repository/run_tests.py", "shop", status=1) == (
        "test_ten_units_get_the_discount: AssertionError: 4500 != 4050\nFAILED (failures=1)\n")
    prices = tmp_path / "shop/prices.py"
    prices.write_text(prices.read_text().replace("> 10", ">= 10"))
    assert python(EXAMPLES / "repository/run_tests.py", "shop") == "OK\n"


def test_work_is_carried_across_a_suspend(python):
    assert python(EXAMPLES / "suspend/carry_over.py") == (
        "Files after the resume: 0\nSum of both halves: 5050\n")


def test_a_dev_server_runs_beside_its_test(python):
    assert python(EXAMPLES / "dev_server/serve_and_test.py") == (
        "The tests: OK\nThe page: <h1>The shop is open</h1>\nRequests in the server's log: 2\n")


def test_the_c_library_is_used_directly(server, tmp_path):
    library = BUILD / "lib"
    sanitizers = re.search("GLOVEBOX_SANITIZE:STRING=(.*)", (BUILD / "CMakeCache.txt").read_text())
    call("cc", EXAMPLES / "c_library/sort_words.c", "-I", ROOT / "include", "-L", library,
         "-lglovebox", f"-Wl,-rpath,{library}", "-o", tmp_path / "sort_words", "-Wall", "-Werror",
         *[f"-fsanitize={sanitizers[1]}"] * bool(sanitizers[1]))
    digest = re.search(r"^base .* (\S+)$", server.cli("image", "list").stdout.decode(), re.M)[1]
    assert call(tmp_path / "sort_words", server.state_dir / "execd/execd.sock", digest) == (
        "exit code 0\nCREATED sorted\napple\nfig\npear\n")
