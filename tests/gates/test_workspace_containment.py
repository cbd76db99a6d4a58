"""Gate workspace_containment: a path resolves inside the workspace, or is refused."""

from harness.programs import run_program


def test_plain_directory(tmp_path):
    run_program("containment_test", "directory", tmp_path)
