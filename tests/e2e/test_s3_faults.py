"""The S3 store, when the service is busy, slow or particular."""

import contextlib
import random
import tempfile
import time
from pathlib import Path

import pytest

from harness.mock_s3 import COMPLETED, MockS3, error
from harness.s3 import BUCKET
from harness.storage import MIB, download, path_of, serving, upload
from harness.tenants import FAKE
from harness.waiting import wait_for

TWO_PARTS = random.Random(1).randbytes(5 * MIB + 1)


@contextlib.contextmanager
def serving_mock(endpoint=None):
    with contextlib.closing(MockS3()) as mock:
        s3 = {"endpoint": f"{endpoint}:{mock.server_port}"} if endpoint else {}
        with serving(settings={**FAKE, "artifacts": {"s3": s3}}, s3=mock) as server:
            yield server


@pytest.fixture(scope="module")
def shared():
    with serving_mock() as started:
        yield started


@pytest.fixture
def server(shared):
    yield shared
    shared.s3.fault = lambda request: None


def round_trip(server, data):
    assert download(server.api, upload(server.api, data).ok()).body == data


def stores_bytes(request):
    return request.command == "PUT" and request.body


def fail_once(server, matches, answer):
    """Returns a list that holds the request, once it has failed."""
    failed = []

    def fault(request):
        if matches(request) and not failed:
            failed.append(request)
            return answer(request)
    server.s3.fault = fault
    return failed


def test_keys_that_may_list_versions_but_not_delete_them_add_no_second_marker():
    hidden = []

    def versioned(request):
        key = request.url.path.removeprefix(f"/{BUCKET}/")
        if "versionId" in request.query:
            return error(403, "AccessDenied")
        if "versions" in request.query:
            return 200, "".join(
                f"<DeleteMarker><Key>{name}</Key><VersionId>{number}</VersionId></DeleteMarker>"
                f"<Version><Key>{name}</Key><VersionId>old</VersionId></Version>"
                for number, name in enumerate(hidden)).encode()
        if request.command == "DELETE":
            hidden.append(key)
            return *request.answer(), ("x-amz-delete-marker", "true")

    with serving_mock() as server:
        server.s3.fault = versioned
        assert server.api.request("DELETE", path_of(upload(server.api, b"x").ok())).status < 300
        server.s3.requests.clear()
        server.restart()
        wait_for(lambda: any("versionId" in request.query for request in server.s3.requests),
                 "the sweep")
        assert len(hidden) == 1


def test_ids_and_tokens_may_hold_any_character(server):
    round_trip(server, TWO_PARTS)
    orphans = {f"dev/01/01a2abee-c851-7a3d-9d88-eb174fc4de4{digit}" for digit in range(5)}
    server.s3.objects.update(dict.fromkeys([*orphans, "a+b", "a+c&d"], b"x"))
    server.restart()
    wait_for(lambda: not orphans & set(server.s3.objects), "the sweep")
    assert "a+b" in server.s3.objects


def test_a_busy_second_is_waited_out_with_growing_pauses(server):
    times = []

    def fault(request):
        if stores_bytes(request):
            times.append(request.arrived)
            return error(503, "SlowDown") if request.arrived - times[0] < 1 else None
    server.s3.fault = fault
    round_trip(server, b"patient")
    assert len(times) > 1
    assert all(later - earlier >= 0.05 * 2 ** index
               for index, (earlier, later) in enumerate(zip(times, times[1:])))


@pytest.mark.parametrize("answer", [
    error(400, "RequestTimeout"), error(408, ""), error(409, "OperationAborted"), error(429, ""),
    error(500, "InternalError"), (None, b"")], ids=lambda answer: str(answer[0]))
def test_a_passing_failure_is_tried_again(server, answer):
    failed = fail_once(server, stores_bytes, lambda request: answer)
    round_trip(server, b"again")
    assert failed


@pytest.mark.parametrize("answer, attempts, status", [
    (error(403, "AccessDenied"), 1, 503), (error(507, "StorageFull"), 1, 507),
    pytest.param(error(503, "SlowDown"), 8, 503, marks=pytest.mark.long)])
def test_a_lasting_failure_is_given_up(server, answer, attempts, status):
    server.s3.fault = lambda request: stores_bytes(request) and answer
    server.s3.requests.clear()
    assert upload(server.api, b"never").status == status
    assert sum(request.body == b"never" for request in server.s3.requests) == attempts


@pytest.mark.parametrize("answer", [
    lambda request: error(200, "InternalError"),
    lambda request: (200, iter([b"  "])),
    lambda request: request.answer() and (None, b"")], ids=["late error", "cut off", "lost reply"])
def test_a_completion_that_goes_wrong_is_settled(server, answer):
    failed = fail_once(server, lambda request: request.completes, answer)
    round_trip(server, TWO_PARTS)
    assert failed


def test_an_upload_that_vanished_is_not_called_stored(server):
    fail_once(server, lambda request: request.completes, lambda request: error(404, "NoSuchUpload"))
    upload(server.api, TWO_PARTS).error(503, "store_unavailable")


@pytest.mark.long
def test_a_completion_that_sends_white_space_for_two_minutes_is_awaited(server):
    def slowly(request):
        for _ in range(12):
            yield b" "
            time.sleep(10)
        request.answer()
        yield COMPLETED
    fail_once(server, lambda request: request.completes, lambda request: (200, slowly(request)))
    with contextlib.closing(server.api.connect(timeout=300)) as connection:
        connection.request("POST", "/v1/artifacts", TWO_PARTS)
        assert connection.getresponse().status == 201


def test_bytes_come_with_the_md5_that_object_lock_demands(server):
    server.s3.fault = lambda request: (
        request.command == "PUT" and not request.has_md5() and error(400, "InvalidRequest"))
    for data in b"", b"locked", TWO_PARTS:
        round_trip(server, data)


def test_temporary_keys_work_and_rotated_ones_are_read_again():
    with tempfile.TemporaryDirectory() as directory, contextlib.closing(MockS3()) as mock:
        files = {f"{name}_file": Path(directory, name)
                 for name in ("access_key_id", "secret_access_key", "session_token")}

        def rotate(suffix, mode=0o644):
            mock.keys = f"id-{suffix}", f"secret-{suffix}", f"token+/={suffix}"
            for path, key in zip(files.values(), mock.keys):
                path.write_text(f"{key}\n")
                path.chmod(mode)
        Path(directory).chmod(0o711)
        rotate("first", 0o600)
        s3 = {key: str(path) for key, path in files.items()}
        with serving(settings={**FAKE, "artifacts": {"s3": s3}}, s3=mock) as server:
            round_trip(server, b"with what root read")
            rotate("second")
            round_trip(server, b"with new keys")
            for broken in "", "two\nx-amz-acl: lines":
                files["session_token_file"].write_text(broken)
                round_trip(server, b"with the last good keys")
            rotate("third", 0o600)
            upload(server.api, b"refused").error(503, "store_unavailable")
            assert directory in server.events("artifact.keys_not_read")[-1]["message"]
            log = server.log_file.read_text()
            assert "secret-" not in log and "token+" not in log


def test_the_bucket_can_go_in_the_hosts_name():
    with serving_mock("http://{bucket}.localhost") as server:  # libcurl takes that for loopback
        round_trip(server, TWO_PARTS)
        for request in server.s3.requests:
            assert request.headers["Host"] == f"{BUCKET}.localhost:{server.s3.server_port}"
            assert BUCKET not in request.path
