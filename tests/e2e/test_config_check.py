"""`glovebox config check`, on whole files. tests/unit/config_test.c covers the grammar."""

import pytest
import yaml

from harness.host import AS_NOBODY, glovebox


def check(tmp_path, data):
    (tmp_path / "glovebox.yaml").write_bytes(data)
    return glovebox("config", "check", tmp_path / "glovebox.yaml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_error_has_file_line_and_suggestion(tmp_path, encoding):
    result = check(tmp_path, "# é\r\nsandbox:\r\n  mechanizm: fake\r\n".encode(encoding))
    assert result.returncode == 1
    assert f"{tmp_path}/glovebox.yaml:3: " in result.stderr
    assert "did you mean sandbox.mechanism?" in result.stderr


@pytest.mark.parametrize("data, cause", [
    ("auth_mode: dev\n".encode("utf-16-le"), "UTF-16"),
    (b"#" * (2**20 + 1), "at most 1 MiB"),
    (b"[" * 2**20, "16 levels"),
    (b"".join(b"k%d: 1\n" % n for n in range(90000)), "at most 1000 keys"),
], ids=["utf-16 with no mark", "size", "depth", "keys"])
def test_a_refusal_names_its_cause(tmp_path, data, cause):
    result = check(tmp_path, data)
    assert result.returncode == 1 and cause in result.stderr


def test_a_missing_file_is_not_the_defaults(tmp_path):
    result = glovebox("config", "check", tmp_path / "absent.yaml")
    assert result.returncode == 1 and "absent.yaml: No such file" in result.stderr


@pytest.mark.parametrize("auth_mode, warned", [("dev", True), ("", True), ("token", False)])
def test_production_without_tokens_is_warned_of(tmp_path, auth_mode, warned):
    result = check(tmp_path, f"deployment_mode: production\nauth_mode: {auth_mode}".encode())
    assert (result.returncode, "without a token" in result.stderr) == (0, warned)


def test_a_server_in_production_without_tokens_warns_once(start_server):
    server = start_server({"deployment_mode": "production", "sandbox": {"pool": 0}})
    assert [event["level"] for event in server.events("auth.no_token")] == ["warning"]


@pytest.fixture
def keys(tmp_path):
    assert glovebox("cluster", "keys", tmp_path / "keys").returncode == 0
    files = {"empty": "\n", "lines": "hidden\nhidden", "names": "TZ=Europe/Paris"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)


S3 = "artifacts: {store: s3, s3: {endpoint: 'https://s3.example.com', bucket: b, %s}}"
CREDENTIAL = "credentials: [{name: a, secret_file: %s, tenants: '*', hosts: example.com}]"
TLS = "tls: {certificate_file: %s, key_file: %s}"
DOOR = "cluster: {listen: '127.0.0.1:7481', ca_file: keys/ca.crt, cert_file: %s, key_file: %s}"
UNUSABLE = {
    TLS % ("/nope.pem", "keys/worker.key"): "yaml:1: cannot read tls.certificate_file /nope.pem",
    TLS % ("lines", "keys/worker.key"): "holds no certificate",
    TLS % ("keys/worker.crt", "keys/worker.crt"): "holds no unencrypted private key",
    TLS % ("keys/worker.crt", "keys/executor.key"): "is not the key of",
    DOOR % ("keys/executor.crt", "keys/worker.key"): "keys/worker.key",
    "database.url_file: keys": "Is a directory",
    "cluster.nomad.token_file: empty": "is empty",
    S3 % "access_key_id_file: names, secret_access_key_file: absent": "absent: No such file",
    CREDENTIAL % "absent": "credential a's secret_file",
    CREDENTIAL % "lines": "on one line",
    "sandbox.environment_passthrough_file: names": "names:1: write one name a line",
    "sandbox.environment_passthrough_file: absent": "absent: No such file",
    "socket_owner: no-such-user": "there is no such user",
}


def test_a_file_that_a_server_could_not_use_is_named(tmp_path, keys):
    for text, cause in UNUSABLE.items():
        result = check(tmp_path, text.encode())
        assert (result.returncode, result.stdout) == (1, ""), text
        assert cause in result.stderr and "hidden" not in result.stderr
    for text in (TLS, DOOR):
        result = check(tmp_path, (text % ("keys/executor.crt", "keys/executor.key")).encode())
        assert (result.returncode, result.stderr) == (0, "")


def test_another_user_is_told_what_only_root_can_check(tmp_path):
    (tmp_path / "c.yaml").write_text(f"database.url_file: {tmp_path}/url")
    (tmp_path / "c.yaml").chmod(0o644)
    tmp_path.chmod(0o700)
    result = glovebox("config", "check", "/proc/self/fd/8", prefix=[
        "sh", "-c", f'exec "$@" 8<{tmp_path}/c.yaml', "-", *AS_NOBODY])
    assert result.returncode == 0 and "only root can check database.url_file" in result.stderr


def test_print_shows_what_is_in_effect_and_no_secret(tmp_path):
    (tmp_path / "secret").write_text("hidden")
    (tmp_path / "c.yaml").write_text("\n".join([
        CREDENTIAL % "secret", "sandbox.ceilings.memory_bytes: 1GiB",
        (S3 % "access_key_id_file: secret, secret_access_key_file: secret").replace(
            "//", "//me:hidden@")]))
    printed = glovebox("config", "check", "--print", tmp_path / "c.yaml").stdout
    settings = yaml.safe_load(printed)
    assert "hidden" not in printed and settings["credentials"][0]["name"] == "a"
    assert (settings["sandbox.pool"], settings["sandbox.limits.memory_bytes"]) == (2, 2**30)
    assert settings["artifacts.s3.access_key_id_file"] == str(tmp_path / "secret")
    (tmp_path / "c.yaml").write_text(printed)
    again = glovebox("config", "check", "--print", tmp_path / "c.yaml")
    assert (again.returncode, again.stdout) == (0, printed)
