"""Mistakes in the egress keys are refused with their line and the right form."""

import subprocess

import pytest

from harness.build import GLOVEBOX

CREDENTIAL = "name: a, secret_file: a.key, tenants: [acme], hosts: [api.example.com]"


def check(tmp_path, text):
    (tmp_path / "c.yaml").write_text(text)
    return subprocess.run([GLOVEBOX, "config", "check", "c.yaml"], cwd=tmp_path, text=True,
                          capture_output=True)


@pytest.mark.parametrize("entry, words", [
    ("{host: 'https://api.example.com', ports: [443]}", "is a URL"),
    ("{host: 203.0.113.10, ports: [443]}", "is an IP address"),
    ("{host: 0xcb00710a, ports: [443]}", "is an IP address"),
    ("{host: '2001:db8::1', ports: [443]}", "is an IP address"),
    ("{host: 'api.*.com', ports: [443]}", "*.example.com"),
    ("{host: '*.*.example.com', ports: [443]}", "*.example.com"),
    ("{host: 'api.example.com:443'}", "ports: [443]"),
    ("{host: api.example.com}", "ports: [443]"),
    ("{host: api.example.com, ports: []}", "ports: [443]"),
    ("{host: api.example.com, ports: [80-90]}", "1 to 65535"),
    ("{host: api.example.com, port: 443}", "did you mean ports"),
    ("api.example.com:443", "{host: api.example.com, ports: [443]}"),
    (f"{{host: api.example.com, ports: {list(range(1, 258))}}}", "at most 256"),
], ids=lambda value: value[:40])
def test_a_wrong_destination(tmp_path, entry, words):
    result = check(tmp_path, "egress:\n  mode: allowlist\n  destinations:\n"
                             f"    - {{host: '*.Example.org.', ports: 443}}\n    - {entry}\n")
    assert result.returncode != 0 and "c.yaml:5: " in result.stderr and words in result.stderr


@pytest.mark.parametrize("entry, words", [
    (CREDENTIAL, "earlier one"),
    ("name: b, secret_file: b.key, hosts: [api.example.com]", "tenants"),
    (CREDENTIAL + ", header: 'X-Key:'", "without a colon"),
    (CREDENTIAL + ", header: Host", "X-Api-Key"),
    (CREDENTIAL.replace("api.example.com", "10.0.0.7"), "is an IP address"),
])
def test_a_wrong_credential(tmp_path, entry, words):
    result = check(tmp_path, f"credentials:\n- {{{CREDENTIAL}}}\n- {{{entry}}}\n")
    assert result.returncode != 0 and "c.yaml:3: " in result.stderr and words in result.stderr


def test_there_is_no_open_mode(tmp_path):
    assert "deny, allowlist" in check(tmp_path, "egress: {mode: allow}").stderr


def test_a_credential_in_the_passthrough_file_is_seen(tmp_path):
    (tmp_path / "names").write_text("LANG\nAWS_SECRET_ACCESS_KEY\n")
    result = check(tmp_path, "sandbox: {environment_passthrough_file: names}")
    assert result.returncode != 0 and "names:2: AWS_SECRET_ACCESS_KEY" in result.stderr
