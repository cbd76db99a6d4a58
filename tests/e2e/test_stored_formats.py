"""Every released store still opens, and one from a later version is refused."""

import json
import subprocess

import pytest

from harness.build import ROOT
from harness.storage import download, listed, serving, sha256, upload
from harness.tenants import FAKE, edit_database, token_command

STORES = sorted((ROOT / "tests/fixtures/stores").glob("*.tar.gz"))


@pytest.mark.parametrize("archive", STORES, ids=lambda path: path.name)
def test_a_released_store_opens(archive):
    with serving(settings=FAKE) as server:
        server.stop()
        worker = server.state_dir / "worker"
        subprocess.run(["sh", "-ec", 'rm -r ./*; tar -xf "$0"; chown -R --reference=. .', archive],
                       cwd=worker, check=True)
        server.start()
        expected = json.loads((worker / "manifest.json").read_text())["artifacts"]
        found = listed(server.api)
        assert len(found) == len(expected) > 0
        for now, then in zip(found, expected):
            assert then.items() <= now.items()
            assert sha256(download(server.api, then).body) == then["sha256"]
        assert server.metric("glovebox_artifact_bytes{") == sum(x["size_bytes"] for x in expected)
        assert b"fixture" in token_command(server, "list").stdout
        upload(server.api, b"new", run_id=server.api.start_run().id).ok()


def test_a_newer_schema_stops_the_start():
    with serving(settings=FAKE) as server:
        server.stop()
        edit_database(server, "INSERT INTO schema_versions VALUES (9999)")
        refused = server.cli("serve", "--config", server.config)
        assert refused.returncode == 1 and b"from a newer Glovebox" in refused.stderr
