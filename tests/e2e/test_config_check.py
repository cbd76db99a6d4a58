"""`glovebox config check`, on whole files. tests/unit/config_test.c covers the grammar."""

import pytest

from harness.host import glovebox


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
