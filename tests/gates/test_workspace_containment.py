"""Gate workspace_containment: a path resolves inside the workspace, or is refused."""

from harness.programs import executor_of, run_program


def test_plain_directory(tmp_path):
    run_program("containment_test", "directory", tmp_path)


def test_volume_of_a_sandbox(server):
    run_program("containment_test", *executor_of(server))
