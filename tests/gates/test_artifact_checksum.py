"""An artifact's bytes are the bytes that were exported, or there is no artifact."""

import http.client
import os

import pytest

from harness.storage import BACKENDS, MIB, download, listed, serving, sha256, upload
from harness.waiting import wait_for

# Every state of the file differs from every other, and its size never changes.
REWRITER = """
import itertools, os
file = os.open('busy', os.O_WRONLY)
for n in itertools.count(1):
    os.pwrite(file, b'%020d' % n, 0)
"""


@pytest.fixture(scope="module", params=BACKENDS)
def server(request):
    with serving(request.param) as started:
        yield started


def test_an_export_has_the_digest_that_it_had_in_the_workspace(server, run):
    digest = run.sh("head -c 11534337 /dev/urandom >big; sha256sum <big")["stdout"].split()[0]
    ref = run.tool("artifact.export", path="big").ok()
    assert ref["sha256"] == digest == sha256(download(server.api, ref).body)


def test_a_mismatch_at_the_store_stores_nothing(server):
    before = listed(server.api), server.objects()
    for size in (1, 6 * MIB):
        refusal = upload(server.api, os.urandom(size), sha256=sha256(b"something else"))
        assert "nothing was stored" in refusal.error(422, "artifact_integrity")
    assert (listed(server.api), server.objects()) == before
    upload(server.api, b"as announced", sha256=sha256(b"as announced")).ok()
    assert listed(server.api) != before[0] and server.objects() != before[1]


def test_a_file_that_changes_during_its_export_is_refused(server, run):
    run.put("rewrite.py", REWRITER.encode()).ok()
    run.sh("head -c 8M /dev/zero >busy; python3 rewrite.py &")

    def refused():
        """The rewriter may get no turn during one export, which is then rightly stored."""
        before = listed(server.api), server.objects()
        reply = run.tool("artifact.export", path="busy")
        if reply.status == 200:
            assert sha256(download(server.api, reply.json).body) == reply.json["sha256"]
            return False
        reply.error(422, "artifact_integrity")
        assert (listed(server.api), server.objects()) == before
        return True
    wait_for(refused, "an export to be refused")


def test_corrupt_bytes_are_never_served(server, run):
    data = os.urandom(6 * MIB)
    ref = upload(server.api, data).ok()
    name = ref["artifact_id"]

    def reads_of_the_end(copy):
        return (download(server.api, ref, Range="bytes=-1"),
                run.tool("artifact.read", artifact_id=name, offset=len(data) - 1),
                run.tool("artifact.import", artifact_id=name, path=copy))
    server.overwrite(ref, data)
    assert download(server.api, ref).body == data
    assert [reply.status for reply in reads_of_the_end("sound")] == [206, 200, 200]

    server.overwrite(ref, data[:-1] + bytes([data[-1] ^ 1]))
    with pytest.raises(http.client.IncompleteRead) as cut:
        download(server.api, ref)
    assert data.startswith(cut.value.partial)
    for reply in reads_of_the_end("copy"):
        assert name in reply.error(422, "artifact_integrity")
    run.get("copy").error(404, "not_found")
    assert server.events("artifact.unreadable")[0]["artifact"] == name
    got = server.cli("artifact", "get", name, "--out", server.directory / "copy")
    assert got.returncode == 1 and b"corrupt" in got.stderr
    assert not [*server.directory.glob("copy"), *server.directory.glob(".glovebox-*")]
    server.overwrite(ref, data[:-1])
    download(server.api, ref).error(422, "artifact_integrity")
