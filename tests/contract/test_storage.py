"""Runs the contract suites of the two stores, and of the catalogue, on each adapter."""

import os
import subprocess

import pytest

from harness.build import BUILD
from harness.postgres import shared_postgres
from harness.s3 import ACCESS_KEY_ID, SECRET_ACCESS_KEY, shared_s3


@pytest.mark.parametrize("suite, adapters", [
    ("db", "sqlite"), ("db", "postgres"),
    ("artifact_store", "filesystem"), ("artifact_store", "s3"),
    ("artifact_catalog", "sqlite+filesystem"), ("artifact_catalog", "postgres+s3")])
def test_contract(suite, adapters, tmp_path):
    arguments = [shared_postgres().new_database()] if "postgres" in adapters else []
    environment = {name: value for name, value in os.environ.items() if name[:3] != "S3_"}
    if "s3" in adapters:
        environment.update(S3_ENDPOINT=shared_s3().endpoint, S3_BUCKET=shared_s3().empty_bucket(),
                           S3_KEY_ID=ACCESS_KEY_ID, S3_SECRET=SECRET_ACCESS_KEY)
    suite = subprocess.run([BUILD / "tests" / f"{suite}_test", *arguments], cwd=tmp_path,
                           env=environment, timeout=300)
    assert suite.returncode == 0
