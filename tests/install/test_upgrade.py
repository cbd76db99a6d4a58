"""docs/upgrading.md on one host: the released package is given data in a bare root under its
systemd, and is replaced with this tree's."""

import json
import re
import shutil
import subprocess
import sys

import pytest

from harness import packages
from harness.api import Api, Run, output
from harness.build import BUILD, ROOT
from harness.packages import RELEASED_TREE
from harness.released import PRELUDE, WORK, assert_holds
from harness.root import fresh_root, host_release
from harness.storage import download, sha256, upload
from harness.waiting import wait_for

pytestmark = [pytest.mark.long, pytest.mark.once]

BLOCKS = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/upgrading.md").read_text(), re.S)
OLD, NEW = "/srv/old/glovebox", "/srv/new/glovebox"
CONFIG = "/etc/glovebox/glovebox.yaml"
SETTINGS = """auth_mode: token
sandbox: {pool: 1, start_budget_seconds: 60}
egress: {mode: allowlist, destinations: [{host: api.example.com, ports: [443]}]}
"""
POSTGRES = f"""systemctl start postgresql
sudo -u postgres psql -q -c 'DROP DATABASE IF EXISTS glovebox' -c 'DROP ROLE IF EXISTS glovebox' \\
    -c "CREATE ROLE glovebox LOGIN PASSWORD 'secret'" \\
    -c "CREATE DATABASE glovebox OWNER glovebox ENCODING 'UTF8' TEMPLATE template0"
(umask 077; echo postgresql://glovebox:secret@127.0.0.1/glovebox >/etc/glovebox/secrets/url)
echo 'database.url_file: secrets/url' >>{CONFIG}
"""
IMAGES = """glovebox image build base
mkdir -p /tmp/tiny/bin; cp /usr/bin/busybox /tmp/tiny/bin; ln -s busybox /tmp/tiny/bin/sh
glovebox image import /tmp/tiny tiny
"""
SCOPES = " ".join(f"--scope {scope}" for scope in (
    "sandbox.execute", "workspace.read", "workspace.write", "artifact.read", "artifact.write",
    "http.fetch", "approve"))
LISTINGS = ["/v1/runs?label=made%3Dbefore", "/v1/runs?state=suspended", "/v1/approvals",
            "/v1/artifacts?origin=KNOWLEDGE_SOURCE"]


def from_the_page(word):
    (block,) = [block for block in BLOCKS if word in block]
    return block


@pytest.fixture(scope="module")
def installed():
    """With the released package and its images. apt has what the new one needs, for later."""
    old, new = packages.released(), packages.current()
    with fresh_root(host_release(), "busybox-static", "sudo", "systemd") as root:
        for package, program in (old, OLD), (new, NEW):
            shutil.copy(package, root.path("/srv"))
            packages.unpack_programs(package, root.path(program).parent)
        shutil.copy(shutil.which("runsc"), root.path("/usr/local/bin"))
        root.path("/etc/apt/apt.conf.d/unattended").write_text(
            'APT::Get::Assume-Yes "true"; APT::Install-Recommends "false";\n')
        subprocess.run(["cc", RELEASED_TREE / "examples/c_library/sort_words.c", "-I",
                        RELEASED_TREE / "include", "-L", BUILD / "lib", "-lglovebox", "-o",
                        root.path("/srv/sort_words")], check=True)
        with root.online():
            root.run("export DEBIAN_FRONTEND=noninteractive; apt-get -q update\n"
                     f"apt-get -q install postgresql /srv/{old.name}\n"
                     f"apt-get -q install --download-only /srv/{new.name}\n"
                     f"{IMAGES}useradd member")
        yield root


class Host:
    def __init__(self, root):
        self.root, self.operator = root, ""
        self.url = f"unix:/proc/{root.init}/root/run/glovebox/api.sock"

    def run(self, script, token=None, **options):
        return self.root.run(f"cd /srv; export GLOVEBOX_TOKEN={token or self.operator}\n{script}",
                             **options)

    def client(self, tenant, options=""):
        said = self.run(f"glovebox token create --tenant {tenant} {options}")
        return Api(self.url, said.split()[-1])

    def serve(self, database):
        self.root.path(CONFIG).write_text(self.root.path(CONFIG).read_text() + SETTINGS)
        self.run(POSTGRES * (database == "postgres") + "systemctl enable --quiet --now glovebox")
        self.operator = self.client("staff", "--scope operator").token

    def versions(self):
        """Of the executor and the worker that started last."""
        log = self.run("journalctl --sync; journalctl --output=cat --unit='glovebox*'")
        started = {record["event"]: record.get("version")
                   for record in map(json.loads, re.findall("^{.*", log, re.M))}
        return started["executor.started"], started["worker.started"]


@pytest.fixture
def host(installed):
    """Booted, with the released package as it is after a first installation."""
    with installed.booted() as root:
        root.run("""dpkg --purge glovebox
            rm -rf /etc/glovebox /var/lib/glovebox/worker /usr/local/{lib,bin}/glovebox
            find /etc/systemd/system -name 'glovebox*' -delete
            dpkg --install /srv/glovebox_0.1.0_*.deb""")
        try:
            yield Host(root)
        finally:
            print(root.run("journalctl --no-pager --boot --lines=60\n"
                           "systemctl stop glovebox postgresql 'postgresql@*' || :"))


class Data:
    """Some of all that a server stores, and what the released one says of it."""

    def __init__(self, host):
        self.host, self.api = host, host.client("acme", f"{SCOPES} --expires 90d")
        self.other, self.revoked = host.client("other"), host.client("acme", "--name withdrawn")
        host.run("glovebox token revoke $(glovebox token list | awk '/withdrawn/ {print $1}')")
        self.artifacts = [upload(self.api, data, filename="é", origin="KNOWLEDGE_SOURCE").ok()
                          for data in (b"", bytes(range(256)) * 10000)]
        finished = self.api.start_run(labels={"made": "before"}, approve=["sandbox_network"])
        output(finished.sh("echo total >report"))
        assert refused_hosts(finished) == ["other.example.com"]
        self.artifacts.append(finished.tool("artifact.export", path="report").ok())
        finished.post("finish", {"attach": [self.artifacts[-1]["artifact_id"]]}).ok()
        self.suspended = self.api.start_run(image="tiny")
        self.suspended.tool("http.fetch", url="https://api.example.com/").error(
            409, "approval_required")
        paths = [*LISTINGS, f"{finished.path}/egress", f"/v1/audit?run={finished.id}"]
        self.said = {path: self.api.request("GET", path).ok() for path in paths}
        assert all(any(reply.values()) for reply in self.said.values())
        self.images = self.image_digests()

    def image_digests(self):
        return re.findall(r"^(\S+) .* (sha256:\w+)", self.host.run("glovebox image list"), re.M)

    def check(self):
        for path, said in self.said.items():
            assert_holds(self.api.request("GET", path).ok(), said, path)
        for artifact in self.artifacts:
            assert sha256(download(self.api, artifact).body) == artifact["sha256"]
            assert download(self.other, artifact).status == 404
        assert self.revoked.request("GET", "/v1/runs").status == 401
        assert self.image_digests() == self.images and len(self.images) == 2
        for image, _ in self.images:
            with self.api.start_run(image=image) as run:
                assert output(run.sh("echo hi")) == "hi\n"


def refused_hosts(run):
    result = run.sh("curl https://other.example.com", network=True)
    return [refusal["host"] for refusal in result["egress_refused"]]


def check_command_line(host, program, token, live_input=True):
    assert host.run(f"""cd "$(mktemp -d)"; echo in >a
        {program} run --in a --out . -- cp a b
        {program} artifact get --quiet "$({program} artifact put --quiet b)"
        {program} ps --all >/dev/null""", token) == "in\n"
    typed = host.run(f"echo typed | {program} run -i -- cat", token, status=125 * (not live_input))
    assert typed == "typed\n" if live_input else "earlier release" in typed


def check_released_clients(host, token):
    check_command_line(host, OLD, token)
    subprocess.run([sys.executable, "-BX", "utf8", "-c", PRELUDE + WORK], cwd=RELEASED_TREE,
                   env={"GLOVEBOX_URL": host.url, "GLOVEBOX_TOKEN": token,
                        "PYTHONPATH": str(RELEASED_TREE / "sdk/python")}, check=True, timeout=300)
    assert host.run("./sort_words /var/lib/glovebox/execd/execd.sock "
                    f"$({OLD} image list | awk '$1 == \"base\" {{print $NF}}')").endswith("pear\n")
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call",
            "params": {"name": "sandbox_run_command", "arguments": {"command": ["echo", "hi"]}}}
    reply = host.run(f"coproc {OLD} mcp; echo '{json.dumps(call)}' >&${{COPROC[1]}}\n"
                     "head -1 <&${COPROC[0]}; exec {COPROC[1]}>&-; wait", token, seconds=120)
    assert json.loads(reply)["result"]["structuredContent"]["stdout"] == "hi\n"


def check_new_features(api):
    """On an image that the released version built."""
    with api.start_run(keep="files") as run:
        run.tool("sandbox.run_code", code="open('kept', 'w').write('yes')").ok()
        run.post("suspend").ok()
        run.post("resume").ok()
        assert output(run.sh("cat kept")) == "yes"
    assert api.request("GET", "/v1/tenant").ok()["usage"]["runs"] == 1  # the suspended one
    api.request("POST", "/v1/runs", {"root": True}).error(422, "execution_rejected")


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_everything_opens_after_an_upgrade_and_after_going_back(host, database):
    host.serve(database)
    data = Data(host)
    settings = host.run(f"cat {CONFIG}")
    if database == "postgres":
        host.run(from_the_page("pg_dump"))
    active = data.api.start_run()
    output(active.sh("echo before >file"))
    installation, drain, restart = from_the_page("drain").partition("glovebox drain\n")

    host.run(installation)
    assert host.versions() == ("0.1.0", "0.1.0") and host.run(f"cat {CONFIG}") == settings
    assert output(active.sh("cat file")) == "before\n"
    active.post("finish").ok()
    check_command_line(host, "glovebox", data.api.token)
    host.run("systemctl reload glovebox")
    # This updates the schema under the old worker.
    late = host.client("late")
    labelled = late.start_run(labels={"made": "meanwhile"})
    labelled.post("finish").ok()
    data.check()

    host.run(drain + restart)
    assert host.versions() == ("0.2.0", "0.2.0") and host.run("glovebox --version").endswith(
        "0.2.0\n")
    data.check()
    found = late.request("GET", "/v1/runs?label=made%3Dmeanwhile").ok()["runs"]
    assert [run["run_id"] for run in found] == [labelled.id]
    check_released_clients(host, data.api.token)
    check_new_features(data.api)
    with Run(data.api, data.suspended.post("resume").ok()) as resumed:
        assert output(resumed.sh("echo again")) == "again\n"

    host.run(from_the_page("downgrades"))
    host.run(from_the_page("pg_restore" if database == "postgres" else "before_0006"))
    assert host.versions() == ("0.1.0", "0.1.0")
    data.check()


@pytest.mark.parametrize("daemon, versions", [("executor", ("0.2.0", "0.1.0")),
                                              ("worker", ("0.1.0", "0.2.0"))])
def test_a_daemon_that_dies_before_the_restart_works_with_the_other(host, daemon, versions):
    host.serve("sqlite")
    api = host.client("acme", SCOPES)
    host.run(from_the_page("drain").splitlines()[0])
    host.run(f"systemctl restart glovebox-{daemon}")
    assert host.versions() == versions
    wait_for(lambda: api.request("GET", "/readyz").status == 200, "the worker")
    check_command_line(host, "glovebox", api.token, live_input=daemon == "executor")
    with api.start_run(approve=["sandbox_network"]) as run:
        assert refused_hosts(run) == ["other.example.com"]


def test_a_newer_checkouts_setup_takes_over(host):
    host.run(f"dpkg --purge glovebox; {OLD} setup --user member")
    artifact = host.run("echo kept | sudo -u member glovebox artifact put --quiet "
                        "--filename a -").strip()
    host.run(f"{NEW} setup --user member")
    assert host.versions() == ("0.2.0", "0.2.0")
    assert host.run(f"sudo -u member glovebox artifact get --quiet {artifact}\n"
                    "sudo -u member glovebox run -- echo hi") == "kept\nhi\n"
