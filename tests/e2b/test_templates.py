"""Building templates, with E2B's clients and with plain requests."""

import hashlib
import json
import time
from urllib.parse import urlsplit

import pytest

from harness.apt_mirror import PACKAGE_SETTINGS, AptMirror
from harness.e2b import Front
from harness.images import archive, entry
from harness.sealed_fixture import network  # noqa: F401
from harness.tenants import edit_database
from harness.waiting import wait_for

HASH = hashlib.sha256(b"files").hexdigest()
SETTINGS = {
    **PACKAGE_SETTINGS,
    "policy": {"root": "allow", "package_install": "allow"},
    "tenants": {"overrides": {"rootless": {"policy": {"root": "deny"}},
                              "offline": {"policy": {"package_install": "deny"}},
                              "cramped": {"snapshot_bytes": "4MiB"}}},
}


@pytest.fixture(scope="module")
def front(network):  # noqa: F811
    with Front(network, SETTINGS) as started:
        yield started


class Tenant:
    def __init__(self, front, name):
        self.front, self.name, self.key = front, name, front.key(name)

    def ask(self, method, path, body=None):
        return self.front.request(method, path, body, key=self.key)

    def begin(self, name, **options):
        made = self.ask("POST", "/v3/templates", {"name": name, **options}).ok()
        return f"/templates/{made['templateID']}/builds/{made['buildID']}"

    def finish(self, path):
        def ended():
            status = self.ask("GET", f"{path}/status").ok()
            return status["status"] != "building" and status
        return wait_for(ended, "the build's end", 600)

    def build(self, name, *steps, options=None, **plan):
        path = self.begin(name, **options or {})
        base = {} if "fromTemplate" in plan else {"fromImage": "base"}
        self.ask("POST", f"/v2{path}", {**base, "steps": list(steps), **plan}).ok()
        return self.finish(path)

    def upload_url(self, name):
        offer = self.ask("GET", f"/templates/{name}/files/{HASH}").ok()
        url = urlsplit(offer["url"])
        return f"{url.path}?{url.query}", offer["present"]

    def snapshots(self):
        listing = self.front.server.api.request("GET", f"/v1/snapshots?tenant={self.name}")
        return listing.ok()["snapshots"]


def step(kind, *arguments, **more):
    return {"type": kind, "args": list(arguments), **more}


def ready(status):
    assert status["status"] == "ready", status
    return status["logs"]


def failure(status):
    assert status["status"] == "error", status
    return status["reason"]["message"]


def put(front, url, body=b"data", headers=None):
    return front.request("PUT", url, body, headers=headers or {})


DOCKERFILE = """FROM base
ENV PATH=/srv/bin:$PATH WORD="it's (id)"
WORKDIR /srv
COPY tree/ /usr/
COPY --chown=user --chmod=750 *.sh bin/
COPY tree/share/note.txt renamed
RUN say.sh >said
USER ann
WORKDIR work
"""


def test_a_dockerfile_becomes_a_template(front, tmp_path):
    for name, text in {"Dockerfile": DOCKERFILE, "say.sh": '#!/bin/sh\necho "$WORD"\n',
                       "tree/share/note.txt": "note\n", "tree/.hidden": ""}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    seen = json.loads(front.python("newest", f"""
import json
from e2b import Sandbox, Template
steps = Template(file_context_path="{tmp_path}").from_dockerfile("{tmp_path}/Dockerfile")
before = Template.exists("app")
Template.build(steps, "app:v1", cpu_count=1, memory_mb=512)
Template.assign_tags("app:v1", ["stable", "old"])
Template.remove_tags("app", ["old"])
with Sandbox.create("app:stable") as sandbox:
    info = sandbox.get_info()
    out = sandbox.commands.run('''id -un; pwd; echo $WORD
        cat ../said ../renamed /usr/share/note.txt
        stat -c '%U %a' . ../bin/say.sh /usr/share /usr/.hidden''').stdout
    sudo = sandbox.commands.run("sudo id -un", user="user").stdout
print(json.dumps([before, Template.exists("app"), [t.tag for t in Template.get_tags("app")],
                  info.cpu_count, info.memory_mb, sudo, out.splitlines()]))
"""))
    assert seen == [False, True, ["stable", "v1"], 1, 512, "root\n", [
        "ann", "/srv/work", "it's (id)", "it's (id)", "note", "note",
        "ann 755", "user 750", "root 755", "root 644"]]


@pytest.mark.long
@pytest.mark.parametrize("release", ["newest", "older"])
def test_a_start_command_is_running_in_each_sandbox(front, tmp_path, release):
    (tmp_path / "page").write_text("served")
    assert front.node(release, f"""
import {{ Sandbox, Template }} from 'e2b'
const steps = Template({{ fileContextPath: '{tmp_path}' }}).fromImage('base:latest')
  .copy('page', 'page').setStartCmd('python3 -m http.server 8000', 'curl -sf localhost:8000')
await Template.build(steps, 'server-{release}')
await Template.build(Template().fromTemplate('server-{release}').runCmd('echo " again" >>page'),
                     'heir-{release}')
for (const name of ['server', 'heir']) {{
  const sandbox = await Sandbox.create(name + '-{release}')
  console.log((await sandbox.commands.run('curl -s localhost:8000/page')).stdout.trim())
  await sandbox.kill()
}}
""").splitlines() == ["served", "served again"]


def test_steps_are_cached_for_their_tenant_alone(front):
    ann, bob = Tenant(front, "cache-ann"), Tenant(front, "cache-bob")
    draw, show = step("RUN", "mktemp -u >drawn"), step("RUN", "cat drawn")
    first = ready(ann.build("a", draw, show))
    assert all(line.startswith("CACHED") for line in ready(ann.build("b", draw, show)))
    assert ready(ann.build("a", draw, {**show, "force": True})) == [f"CACHED {first[0]}",
                                                                    *first[1:]]
    assert ready(bob.build("a", draw, show))[-1] != first[-1]
    assert ann.ask("DELETE", "/templates/a").status == 204
    assert [template["names"] for template in ann.ask("GET", "/templates").ok()] == [["b"]]
    assert ann.ask("POST", "/sandboxes", {"templateID": "a"}).status == 404
    calls = front.server.api.request("GET", f"/v1/audit?tenant={ann.name}").ok()["calls"]
    tools = [call["tool"] for call in calls]
    assert tools.count("templates.build") == 3 and "templates.delete" in tools


def test_a_failed_build_says_why_and_moves_no_tag(front):
    ann = Tenant(front, "failing")
    good = ann.build("a")
    status = ann.build("a", step("RUN", "curl -sS http://unlisted.example.net; echo why; exit 7"))
    assert all(part in failure(status)
               for part in ("step 1", "exit status 7", "unlisted.example.net:80", "\nwhy"))
    assert status["reason"]["step"] == "1"
    assert [tag["buildID"] for tag in ann.ask("GET", "/templates/a/tags").ok()] == [good["buildID"]]
    assert "`glovebox image import example.com/app:1 NAME`" in failure(
        ann.build("b", fromImage="example.com/app:1"))
    assert ann.ask("GET", "/templates/aliases/b").status == 404


def test_policy_and_ceilings_hold_for_builds(front):
    assert "no root" in failure(Tenant(front, "rootless").build("a"))
    assert "memory_bytes" in failure(
        Tenant(front, "greedy").build("a", options={"memoryMB": 1 << 20}))


@pytest.mark.long
def test_steps_get_only_the_network_that_the_policy_allows(front, network):  # noqa: F811
    mirror = AptMirror(network)
    mirror.add("greeter", {"usr/bin/greet": "#!/bin/sh\necho hello\n"})
    install = step("RUN", f"{mirror.use} && apt-get update && apt-get install greeter && greet",
                   "root")
    assert ready(Tenant(front, "online").build("a", install))[-1] == "hello"
    assert "exit status 100" in failure(Tenant(front, "offline").build("a", install))


@pytest.mark.long
def test_the_cache_gives_way_to_templates(front):
    ann = Tenant(front, "cramped")
    steps = [step("RUN", f"head -c 600K /dev/urandom >{number}") for number in range(3)]
    ready(ann.build("a", *steps))
    ready(ann.build("a", *steps, force=True))
    ready(ann.build("a", *steps, force=True))
    assert ann.ask("DELETE", "/templates/a").status == 204
    assert sum(snapshot["byte_count"] for snapshot in ann.snapshots()) <= 1 << 20


@pytest.mark.long
def test_builds_take_turns_and_are_limited(front):
    ann = Tenant(front, "busy")
    plan = {"fromImage": "base", "steps": [step("RUN", "echo waiting; sleep 1000")]}
    paths = [ann.begin("a") for _ in range(65)]
    replies = [ann.ask("POST", f"/v2{path}", plan) for path in paths]
    assert [reply.status for reply in replies] == [202] * 64 + [429]
    assert "maximum number of concurrent" in replies[-1].json["message"]
    for path in paths[:4]:
        wait_for(lambda: "waiting" in ann.ask("GET", f"{path}/status").ok()["logs"], "a step", 600)
    assert ann.ask("GET", f"{paths[4]}/status").ok()["logs"] == []
    front.server.stop()
    front.server.start()
    assert all("server stopped" in failure(ann.finish(path)) for path in paths[:64])


@pytest.mark.parametrize("plan", [
    {"fromTemplate": "base"}, {"steps": [step("ADD", "a")]}, {"steps": [step("RUN", "")]},
    {"steps": [step("ENV", "A")]}, {"steps": [step("USER", "../a")]},
    {"steps": [step("COPY", "a", "b")]}, {"steps": [step("COPY", "../a", "b", filesHash=HASH)]},
    {"steps": [step("RUN", "true")] * 201}])
def test_a_bad_plan_is_refused_and_starts_nothing(front, plan):
    ann = Tenant(front, "careless")
    path = ann.begin("a")
    assert ann.ask("POST", f"/v2{path}", {"fromImage": "base", **plan}).status == 400
    assert ann.ask("GET", f"{path}/status").ok()["status"] == "waiting"


def test_another_tenant_sees_nothing_of_a_template(front):
    ann, bob = Tenant(front, "owner"), Tenant(front, "stranger")
    path = ann.begin("private")
    template = path.split("/")[2]
    put(front, ann.upload_url("private")[0]).ok()
    for method, target, body in [
            ("POST", f"/v2{path}", {"fromImage": "base"}), ("GET", f"{path}/status", None),
            ("GET", f"/templates/{template}/files/{HASH}", None),
            ("GET", f"/templates/{template}/tags", None),
            ("GET", "/templates/aliases/private", None),
            ("POST", "/templates/tags", {"target": template, "tags": ["a"]}),
            ("DELETE", "/templates/tags", {"name": template, "tags": ["a"]}),
            ("DELETE", f"/templates/{template}", None)]:
        assert bob.ask(method, target, body).status == 404, target
    assert bob.ask("GET", "/templates").ok() == []
    own = bob.begin("private").split("/")[2]
    assert bob.ask("GET", f"{path}/status".replace(template, own)).status == 404
    assert ann.upload_url("private")[1] and not bob.upload_url("private")[1]


def test_an_upload_url_is_signed_capped_and_used_once(front):
    ann = Tenant(front, "uploader")
    ann.begin("a")
    url, present = ann.upload_url("a")
    assert not present
    for wrong in (url.split("?")[0], url.replace(HASH, "0" * 64), url[:-1] + "x",
                  url.replace("expires=", "expires=1"), url.replace("nonce=", "nonce=1")):
        assert put(front, wrong).status == 401
    assert put(front, url, b"", {"Content-Length": str((1 << 30) + 1)}).status == 413
    put(front, url, archive([entry("a", b"text")])).ok()
    assert "has been used" in put(front, url).json["message"]
    assert ann.upload_url("a")[1]


def test_guessing_at_upload_urls_is_limited(front):
    ann = Tenant(front, "guessed")
    ann.begin("a")
    wrong = ann.upload_url("a")[0][:-1] + "x"
    assert any(put(front, wrong).status != 401 for _ in range(2000))


@pytest.mark.long
def test_a_dead_workers_build_fails_and_old_builds_expire(front):
    ann = Tenant(front, "swept")
    replaced, kept, cut_off = ann.build("a"), ann.build("a"), ann.begin("b")
    front.server.stop()
    edit_database(front.server, "UPDATE template_builds SET alive_at = 1 WHERE tenant_id = 'swept';"
                  "UPDATE template_builds SET state = 'building', alive_at = alive_at + "
                  f"{int(time.time() - 600) * 1000} WHERE build_id = '{cut_off.split('/')[-1]}'")
    front.server.start()
    assert "server failed" in failure(ann.finish(cut_off))
    wait_for(lambda: ann.ask("GET", f"/templates/a/builds/{replaced['buildID']}/status").status
             == 404, "the sweep")
    ready(ann.ask("GET", f"/templates/a/builds/{kept['buildID']}/status").ok())
