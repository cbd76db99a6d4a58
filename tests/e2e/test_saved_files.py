"""The files that a configuration names, as editors save them."""

import contextlib

import pytest

from harness.host import glovebox
from harness.postgres import shared_postgres
from harness.server import Server

FAKE = {"sandbox": {"mechanism": "fake"}}
S3 = {"endpoint": "http://127.0.0.1:1", "bucket": "unreached"}
SETTINGS = {
    "database": lambda file: {"database": {"url_file": file}},
    "s3": lambda file: {"artifacts": {"store": "s3", "s3": {
        **S3, "access_key_id_file": file, "secret_access_key_file": file}}},
    "credential": lambda file: {"credentials": [
        {"name": "billing", "secret_file": file, "tenants": "*", "hosts": "example.com"}]},
    "tls": lambda file: {"tls": {"certificate_file": file, "key_file": file}},
}


@pytest.mark.parametrize("kind", SETTINGS)
def test_utf_16_is_named_as_the_cause(tmp_path, kind):
    (tmp_path / "file").write_bytes("-----BEGIN hidden".encode("utf-16"))
    with contextlib.closing(Server({**FAKE, **SETTINGS[kind](str(tmp_path / "file"))})) as server:
        result = server.cli("serve", "--config", server.config)
    assert result.returncode != 0 and f"{tmp_path}/file is UTF-16".encode() in result.stderr
    assert b"hidden" not in result.stderr


def test_a_database_url_from_a_windows_editor(tmp_path, start_server):
    (tmp_path / "url").write_text(f"\ufeff\r\n {shared_postgres().new_database()}\t\r\n\r\n")
    server = start_server({**FAKE, **SETTINGS["database"](str(tmp_path / "url"))})
    assert server.api.start_run().created["state"] == "active"
    assert not list(server.state_dir.glob("worker/*.db"))


def check_passthrough(directory, names):
    (directory / "names").write_bytes(names)
    (directory / "c.yaml").write_text("sandbox: {environment_passthrough_file: names}")
    return glovebox("config", "check", directory / "c.yaml")


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_each_line_ending_parts_the_names_to_pass(tmp_path, ending):
    names = ending.join(["\ufeffTZ\t# ours", "", "API_KEY"])
    result = check_passthrough(tmp_path, names.encode())
    assert result.returncode == 1 and "names:3: API_KEY is a credential" in result.stderr


@pytest.mark.parametrize("names, cause", [("TZ".encode("utf-16"), "names is UTF-16"),
                                          (b"TZ\nLANG=C\n", "names:2: write one name a line")])
def test_the_check_refuses_names_that_a_server_would_ignore(tmp_path, names, cause):
    result = check_passthrough(tmp_path, names)
    assert result.returncode == 1
    assert "no variable will be passed" in result.stderr and cause in result.stderr
