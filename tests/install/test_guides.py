"""The guides, followed from their own text by an ordinary user who has sudo.

Each gets an installation of its own, in a sealed network. A block of `sh` is typed into one shell.
A block of `text` holds lines that the block before it must have printed. A block after the words
"Save this as `NAME`" becomes that file.
"""

import json
import re
import shutil
import sysconfig

import pytest

from harness import setup_host
from harness.build import BUILD, ROOT
from harness.e2b import CLIENTS
from harness.mcp import PYTHON, Official, need_python_clients
from harness.readme import BLOCK

pytest_plugins = ["harness.sealed_fixture"]
pytestmark = [pytest.mark.long, pytest.mark.once]
host = setup_host.host

GUIDES = ROOT / "docs/guides"
NEXT_BLOCK = "--- the next block ---"
# It needs Debian's archive, and scripts/test has run it.
BUILT_ALREADY = "sudo glovebox image build data\n"
# This host has no systemd. test_package.py runs the same two commands on the real units.
SYSTEMCTL = f"""#!/bin/sh -e
case $* in
'enable --now glovebox')
    mkdir -p /run/glovebox
    setsid glovebox serve >/var/log/glovebox.log 2>&1 </dev/null &
    echo $! >{setup_host.PID_FILE}
    curl -sfk --retry 60 --retry-delay 1 --retry-all-errors https://localhost:7480/readyz ;;
'reload glovebox') glovebox config check && kill -HUP "$(cat {setup_host.PID_FILE})" ;;
*) exit 1 ;;
esac
"""


def site_packages(venv):
    return sysconfig.get_path("purelib", "venv", {"base": venv})


class Reader:
    def __init__(self, host):
        self.host, self.home = host, host.scratch / "reader"
        self.clone = self.home / "glovebox"
        for part in ("examples", "sdk"):
            shutil.copytree(ROOT / part, self.clone / part)
        made = host.run("sh", "-ec", f"""cmake --install {BUILD}
            useradd --no-log-init --home-dir {self.home} reader
            chown -R reader: {self.home}
            echo 'reader ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/reader
            echo 127.0.0.1 localhost "$(uname -n)" >/etc/hosts""")
        assert made.returncode == 0, made.stderr
        self.prefix = ["setpriv", "--reuid=reader", "--regid=reader", "--init-groups", "env",
                       f"--chdir={self.clone}", f"HOME={self.home}",
                       f"PATH=/usr/local/bin:/usr/bin:{PYTHON.parent}"]

    def follow(self, name, *packages):
        """Gives what each block printed. With no index, pip finds its needs in `packages`."""
        text = (GUIDES / name).read_text().replace(BUILT_ALREADY, "")
        script, expected, end = ["exec 2>&1"], [], 0
        for block in BLOCK.finditer(text):
            (kind, body), before, end = block.groups(), text[end:block.start()], block.end()
            if saved := re.search(r"[Ss]ave\s+this\s+as\s+`(.*?)`", before):
                sudo = "sudo" * saved[1].startswith("/")
                script.append(f"{sudo} tee {saved[1]} >/dev/null <<'END'\n{body}END")
            elif kind == "sh":
                script.append(f"{body}echo '{NEXT_BLOCK}'")
                expected.append([])
            elif kind == "text":
                expected[-1] += body.splitlines()
            else:
                assert kind == "json", f"nothing runs this block: {body}"
        path = [site_packages(self.clone / ".venv"), *packages,
                site_packages(PYTHON.parents[1])]
        done = self.host.run(*self.prefix, f"PYTHONPATH={':'.join(map(str, path))}",
                             "PIP_NO_INDEX=1", "PIP_NO_BUILD_ISOLATION=0",  # 0 turns isolation off
                             "bash", "-eo", "pipefail", "-c", "\n".join(script))
        print(done.stdout)
        assert done.returncode == 0, done.stdout + done.stderr
        printed = done.stdout.split(NEXT_BLOCK)[:-1]
        assert any(expected)
        for lines, output in zip(expected, printed, strict=True):
            assert [line for line in lines if line not in output] == [], output
        return printed


@pytest.fixture
def reader(network, host):
    need_python_clients()
    host.enter = [*network.prefix, *host.enter]
    return Reader(host)


def test_every_guide_is_followed():
    for guide in GUIDES.iterdir():
        assert f"test_{guide.stem.replace('-', '_')}" in globals()


def test_mcp_client(reader):
    said_by_setup = reader.follow("mcp-client.md")[0]
    (entry,) = (json.loads(body)["mcpServers"]["glovebox"] for kind, body in BLOCK.findall(
        (GUIDES / "mcp-client.md").read_text()) if kind == "json")
    printed = json.loads(said_by_setup[said_by_setup.index("{"):])["mcpServers"]["glovebox"]
    assert printed == {**entry, "args": entry["args"][:entry["args"].index("--in")]}

    def connect():
        return Official(2, [*reader.host.enter, *reader.prefix], stdio=entry)

    with connect() as client:
        client.ok("folder_copy_in", path="sales.csv")
        client.ok("sandbox_run_code", code="import pandas\npandas.read_csv('sales.csv')"
                  ".groupby('region').units.sum().plot.bar().figure.savefig('chart.png')")
    with connect() as client:
        client.ok("artifact_export", path="chart.png")
    assert (reader.home / "from-the-model/chart.png").read_bytes().startswith(b"\x89PNG")


def test_coding_agent(reader):
    reader.follow("coding-agent.md")
    assert "units >= 10" in (reader.clone / "mended.py").read_text()
    assert "units > 10" in (reader.clone / "examples/repository/shop/prices.py").read_text()


def test_evaluations(reader):
    reader.follow("evaluations.md")


def test_from_e2b(reader):
    reader.follow("from-e2b.md", CLIENTS / "newest/python")


def test_company(reader):
    systemctl = reader.host.path("/usr/local/bin/systemctl")
    systemctl.write_text(SYSTEMCTL)
    systemctl.chmod(0o755)
    reader.follow("company.md")
    assert "revoked" in reader.host.run("glovebox", "token", "list").stdout
