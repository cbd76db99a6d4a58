"""Change tracking on a real ext4, without a sandbox around it."""

import pytest

from harness.programs import on_ext4, run_program


def test_cases(tmp_path):
    mount, prefix = on_ext4(tmp_path)
    run_program("changes_test", mount, prefix=prefix)


@pytest.mark.parametrize(
    "seed", [1, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(2, 13))])
def test_random_operations_match_a_full_rehash(tmp_path, seed):
    mount, prefix = on_ext4(tmp_path)
    run_program("random_changes_test", mount, seed, prefix=prefix)
