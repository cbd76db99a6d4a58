"""The storage key comes from the tenant and the artifact's id, and from nothing else."""

import re

import pytest

from harness.build import ROOT
from harness.storage import BACKENDS, metadata, serving, upload
from harness.tenants import FAKE

STORE = ROOT / "src/artifacts/store"
CALLER_SUPPLIED = re.compile(r"filename|media_type|gb_artifact_metadata|gb_artifact_ref")


def code(path):
    return re.sub(r"/\*.*?\*/", "", path.read_text(), flags=re.DOTALL)


def test_the_key_function_takes_only_the_tenant_and_the_id():
    for path in (ROOT / "include/glovebox/artifact.h", STORE / "key.c"):
        assert re.findall(r"gb_storage_key gb_artifact_key\((.*?)\)", code(path), re.DOTALL) == [
            "const char *tenant_id, const char *artifact_id"]


def test_nothing_that_names_an_object_can_see_metadata():
    adapters = [path for path in STORE.glob("*.c")
                if "struct gb_artifact_store_methods methods" in code(path)]
    assert len(adapters) >= 2 and CALLER_SUPPLIED.search(code(STORE / "upload.c"))
    for path in (STORE / "key.c", STORE / "adapter.h", *STORE.glob("s3_client.*"), *adapters):
        assert not CALLER_SUPPLIED.search(code(path)), path


def test_only_the_key_function_writes_a_key():
    writes = re.compile(r"(printf|cpy|cat|set_string)\(\s*[\w>.-]*key(\.|->)text"
                        r"|gb_storage_key\s*\w*\)?\s*=?\s*\{", re.IGNORECASE)
    assert [path.name for path in (ROOT / "src").rglob("*.[ch]")
            if writes.search(code(path))] == ["key.c"]


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_bytes_lie_at_the_derived_key(backend):
    with serving(backend, FAKE) as server:
        ref = upload(server.api, b"x", filename="../../up", media_type="../type").ok()
        name, tenant = ref["artifact_id"], metadata(server.api, ref)["tenant_id"]
        if server.s3:
            assert [key for key in server.s3.keys() if not key.startswith(".catalogs/")] == [
                f"{tenant}/{name[:2]}/{name}"]
        else:
            assert [path for path in server.objects_dir.rglob("*") if path.is_file()] == [
                server.objects_dir / tenant / name[:2] / name[-2:] / name]
