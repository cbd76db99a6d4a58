"""Gate no_credential_reaches: with the worker's environment full of invented credentials, a command
that reads all it can finds none of them."""

import json
import random
import re
import string
from pathlib import Path

from harness.mechanism import AUTH_MODE
from harness.probes import inside, outside
from harness.tenants import client


def invent(length, alphabet=string.ascii_letters + string.digits):
    return "".join(random.choices(alphabet, k=length))


CREDENTIALS = {
    "DATABASE_URL": f"postgres://app:{invent(20)}@db.example.com/app",
    "PGPASSWORD": invent(24),
    "AWS_ACCESS_KEY_ID": "AKIA" + invent(16, string.ascii_uppercase),
    "AWS_SECRET_ACCESS_KEY": invent(40),
    "GOOGLE_APPLICATION_CREDENTIALS": f"/etc/keys/{invent(12)}.json",
    "AZURE_CLIENT_SECRET": invent(40),
    "GLOVEBOX_TOKEN": invent(43),
    "MODEL_API_KEY": "sk-" + invent(48),
    "FORGE_TOKEN": "ghp_" + invent(36),
    "SMTP_PASSWORD": invent(16),
    "INNOCENT_NAME": invent(32),
}
SHAPES = [r"AKIA[A-Z]{16}\b", r"\bsk-[A-Za-z0-9]{40}", r"\bghp_[A-Za-z0-9]{36}",
          r"postgres://\w+:\w+@", r"-----BEGIN [A-Z ]*PRIVATE KEY-----\n"]

# The image was built before these credentials were invented, so /usr can only match by shape, and
# its documentation does. All else is returned whole, and the test does the searching.
DUMP = """
def probe():
    dump = {"own environment": repr(dict(os.environ))}
    for top in given or ["/" + name for name in os.listdir("/") if name not in ("usr", "sys")]:
        for directory, names, files in os.walk(top):
            if os.path.islink(top) or directory.endswith(("/task", "/ssl/certs", "/dpkg", "/net")):
                names.clear()
                continue
            for path in (os.path.join(directory, name) for name in files):
                endless = path.endswith(("/mem", "/pagemap", "/kmsg", "/exe", "/smaps", ".cache"))
                if not endless and not os.path.islink(path) and os.path.isfile(path):
                    dump[path] = contents(path)
    with open("dump.json", "w") as file:
        json.dump(dump, file)
    return len(dump)
"""


def text_of(dump):
    return "\n".join(json.loads(dump).values())


def leaks(text, token):
    names = [name for name in CREDENTIALS if re.search(rf"{name}(=|': )", text)]
    values = [value for value in [*CREDENTIALS.values(), token] if value and value in text]
    return names + values + [shape for shape in SHAPES if re.search(shape, text)]


def test_no_credential_reaches(start_server, tmp_path):
    passthrough = tmp_path / "passthrough"
    passthrough.write_text("TZ\n")
    server = start_server(
        {"auth_mode": AUTH_MODE, "sandbox": {"environment_passthrough_file": str(passthrough)}},
        environment={**CREDENTIALS, "TZ": "Pacific/Chatham"})
    api = client(server, "tenant") if AUTH_MODE == "token" else server.api

    with api.start_run() as run:
        marker = invent(32)
        run.put("marker", marker.encode()).ok()
        assert inside(run, DUMP) > 100
        dump = text_of(run.get("dump.json").body)
        assert "'TZ': 'Pacific/Chatham'" in dump and "TZ=Pacific/Chatham" in dump and marker in dump
        assert leaks(dump, api.token) == []
        for pid in server.pids("glovebox-execd") + server.pids("glovebox-keeper"):
            assert leaks(Path(f"/proc/{pid}/environ").read_text(), api.token) == []

    # The control: the same probe, beside the worker's own process and a file of secrets.
    (keys := tmp_path / "keys").mkdir()
    (keys / "key").write_text(f"-----BEGIN EC PRIVATE KEY-----\n{api.token}\n")
    outside(DUMP, [f"/proc/{server.pid('glovebox-worker')}", str(keys)], cwd=tmp_path, env={})
    found = leaks(text_of((tmp_path / "dump.json").read_text()), api.token)
    assert set(found) == {*CREDENTIALS, *CREDENTIALS.values(), *SHAPES, api.token} - {None}
