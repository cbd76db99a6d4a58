"""What the base image promises, seen from inside a sandbox, and the example that uses it."""

import subprocess

import pytest

from harness.api import output
from harness.build import ROOT
from harness.host import glovebox
from harness.wheel import wheel


def test_its_tools_and_its_user(run):
    tools = "bash tar ps git curl python apt-get patch diff less file jq rg"
    output(run.sh(f"for tool in {tools}; do $tool --version || exit; done; tmux -V && unzip -v"))
    output(run.sh("test -s /etc/ssl/certs/ca-certificates.crt"))
    assert output(run.sh("getent passwd $(id -u)")).endswith(":1000:sandbox:/workspace:/bin/bash\n")


def test_git_commits_with_no_configuration(run):
    script = "git init -q && touch a && git add a && git commit -qm a && git log --format=%an"
    assert output(run.sh(script)) == "sandbox\n"


def test_pip_installs_into_the_user_site_and_into_a_venv(run):
    run.put("tiny-1-py3-none-any.whl", wheel()).ok()
    script = "pip install -q --no-index tiny-*.whl && python -c 'import tiny; print(tiny.__file__)'"
    assert output(run.sh(script)).startswith("/tmp/.local/lib/")
    activate = "python -m venv /tmp/v && . /tmp/v/bin/activate && "
    assert output(run.sh(activate + script)).startswith("/tmp/v/lib/")


def test_python_finds_its_bytecode_fresh(run):
    trace = output(run.sh("python -v -c 'import csv, json, pip' 2>&1"))
    assert "pyc matches /usr/lib/python3" in trace and "stale" not in trace
    assert "could not create" not in trace


def test_it_holds_no_setuid_file_and_nothing_of_the_host(run):
    script = "find /usr /etc -type f -perm /6000 2>/dev/null; cat /etc/resolv.conf"
    assert output(run.sh(script)) == ""
    script = "find /var/log /var/lib/apt/lists /etc/apt/auth.conf.d -type f 2>/dev/null"
    assert output(run.sh(f"{script}; cat /etc/hostname")) == "sandbox\n"
    settings = output(run.sh("cat /etc/apt/apt.conf.d/*")).lower()
    assert "proxy" not in settings and "netrc" not in settings


def test_apt_knows_the_release_and_starts_no_service(run):
    release = output(run.sh(". /etc/os-release; printf $VERSION_CODENAME"))
    wanted = output(run.sh("apt-get update --print-uris 2>/dev/null"))
    for suite in (release, f"{release}-updates", f"{release}-security"):
        assert f"/dists/{suite}/InRelease" in wanted
    assert run.command("/usr/sbin/policy-rc.d", "postgresql", "start")["exit_code"] == 101


def test_files_keep_debians_owners(tmp_path):
    script = "mount -o ro /var/lib/glovebox/images/base $0; cd $0/etc; stat -c %g:%a shadow sudoers"
    found = subprocess.check_output(["unshare", "--mount", "sh", "-ec", script, tmp_path])
    assert found.split() == [b"42:640", b"0:440"]


@pytest.mark.long
def test_the_libraries_of_the_data_image_work(server):
    with server.api.start_run(image="data") as run:
        assert output(run.py("""
import IPython, PIL.Image, docx, openpyxl, pandas, pypdf, scipy.stats, seaborn, xlrd
from sklearn.linear_model import LinearRegression
table = pandas.DataFrame({"x": [1, 2, 3], "y": [2, 4, 6]})
seaborn.lineplot(table, x="x", y="y").figure.savefig("plot.pdf")
docx.Document().save("empty.docx")
print(round(LinearRegression().fit(table[["x"]], table.y).coef_[0]), scipy.stats.norm.cdf(0),
      len(pypdf.PdfReader("plot.pdf").pages), table.to_markdown()[0])
""")) == "2 0.5 1 |\n"


def test_the_example_writes_its_report(server, tmp_path):
    example = ROOT / "examples/quickstart"
    result = glovebox("run", "--in", example / "report.py", "--in", example / "sales.csv", "--out",
                      tmp_path, "--", "python3", "report.py", "sales.csv",
                      prefix=["env", f"GLOVEBOX_URL={server.url}"])
    assert (result.returncode, result.stdout) == (0, "Read 12 sales worth 7,168.00.\n")
    assert "| North  | 2,505.00 |   35% |" in (tmp_path / "report.md").read_text()
