"""Runs the contract suites of the two stores, and of the catalogue, on each adapter."""

import pytest

from harness.postgres import shared_postgres
from harness.programs import run_program
from harness.s3 import ACCESS_KEY_ID, SECRET_ACCESS_KEY, shared_s3


@pytest.mark.parametrize("suite, adapters", [
    ("db", "sqlite"), ("db", "postgres"),
    ("artifact_store", "filesystem"), ("artifact_store", "s3"),
    ("artifact_catalog", "sqlite+filesystem"), ("artifact_catalog", "postgres+filesystem"),
    # On a busy machine, SeaweedFS has left one of this suite's racing requests unanswered.
    pytest.param("artifact_catalog", "postgres+s3", marks=[pytest.mark.long, pytest.mark.once])])
def test_contract(suite, adapters, tmp_path):
    arguments = [shared_postgres().new_database()] if "postgres" in adapters else []
    variables = ["--unset=S3_ENDPOINT"]
    if "s3" in adapters:
        variables = [f"S3_ENDPOINT={shared_s3().endpoint}", f"S3_KEY_ID={ACCESS_KEY_ID}",
                     f"S3_BUCKET={shared_s3().empty_bucket()}", f"S3_SECRET={SECRET_ACCESS_KEY}"]
    run_program(f"{suite}_test", *arguments, prefix=["env", "-C", tmp_path, *variables])
