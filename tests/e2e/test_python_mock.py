"""The Python client, against a mock that says what no real server does.

These tests need only the standard library, so any Python that the client supports can run them:
PYTHONPATH=tests python3.10 -m unittest e2e.test_python_mock
"""

import contextlib
import email.utils
import http.server
import io
import json
import os
import random
import socket
import socketserver
import stat
import tarfile
import tempfile
import threading
import time
import unittest
import warnings
from pathlib import Path
from unittest import mock

from harness.sdk import glovebox
from harness.upgrade import DATA, ERROR, HEADER, REPLY, STDOUT

errors = glovebox.errors
TIME = "2026-01-01T00:00:00Z"
RUN = {"run_id": "r", "tenant_id": "t", "state": "active", "lease_epoch": 1, "lease_seconds": 900,
       "image": "base", "image_digest": "d", "limits": {}, "labels": {}, "created_at": TIME,
       "lease_expires_at": None, "deadline_at": None, "has_sandbox": False}
DIRECTORY = {"path": "/d", "kind": "directory", "size_bytes": 0, "mode": 0o755, "uid": 0, "gid": 0,
             "modified_at": TIME, "link_target": None}
END = bytes(1024)


def reply(body, status=200, **headers):
    body = json.dumps(body).encode() if isinstance(body, dict) else body
    fields = {"Content-Length": len(body), "Connection": "close", **headers}
    head = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in fields.items())
    return f"HTTP/1.1 {status} -\r\n{head}\r\n".encode() + body


def refusal(status, wait, retryable=True):
    return reply({"error": {"code": "busy", "message": "later", "retryable": retryable}}, status,
                 Retry_After=wait)


def switch(*frames):
    return b"HTTP/1.1 101 -\r\nConnection: Upgrade\r\n\r\n" + b"".join(
        HEADER.pack(len(payload), kind) + payload for kind, payload in frames)


def entry(name, kind=tarfile.REGTYPE, data=b"", form=tarfile.PAX_FORMAT, **fields):
    info = tarfile.TarInfo(name)
    info.type, info.size = kind, len(data)
    for field, value in fields.items():
        setattr(info, field, value)
    return info.tobuf(form) + data + bytes(-len(data) % 512)


def file(name, **fields):
    return entry(name, data=b"theirs", **fields)


def link(name, target, kind=tarfile.SYMTYPE):
    return entry(name, kind, linkname=str(target))


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.requests.append((self.headers, body))
        with contextlib.suppress(ConnectionError):  # The client may have seen enough.
            self.wfile.write(self.server.replies.pop(0))
            if "attach" in self.path:
                self.rfile.read1()

    do_POST = do_GET


class WithMock(unittest.TestCase):
    def setUp(self):
        directory = tempfile.TemporaryDirectory()
        self.addCleanup(directory.cleanup)
        self.top = Path(directory.name)
        server = socketserver.UnixStreamServer(str(self.top / "socket"), Handler)
        self.replies, self.requests = server.replies, server.requests = [reply(RUN)], []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        self.addCleanup(server.server_close)
        self.addCleanup(server.shutdown)
        self.box = glovebox.Glovebox(f"unix:{self.top}/socket")
        self.sandbox = self.box.run()


class TestHostileTrees(WithMock):
    def setUp(self):
        super().setUp()
        self.home = self.top / "a/b/home"
        self.outside, self.canary = self.home / "outside", self.home / "outside/canary"
        self.outside.mkdir(parents=True)
        self.canary.write_text("mine")
        self.downloads = 0

    def new_target(self):
        self.downloads += 1
        self.target = self.home / f"target{self.downloads}"
        self.target.mkdir()
        return self.target

    def surroundings(self):
        found = {}
        for place, directories, files in os.walk(self.top):
            directories[:] = [name for name in directories if not name.startswith("target")]
            for path in [Path(place), *(Path(place, name) for name in files)]:
                status = path.lstat()
                found[path] = status.st_mode, status.st_nlink, status.st_size, status.st_mtime_ns
        return found

    def download(self, stream, target=None, **options):
        """Whatever the outcome, nothing outside has changed, and no new link leads there."""
        target = target or self.new_target()
        before, planted = self.surroundings(), set(target.iterdir())
        self.replies[:] = [reply(DIRECTORY), reply(stream)]
        try:
            with warnings.catch_warnings(record=True) as self.warned:
                warnings.simplefilter("always")
                return self.sandbox.fs.download("/d", target, **options)
        finally:
            self.assertEqual(self.surroundings(), before)
            for place, directories, files in os.walk(target):
                for path in {Path(place, name) for name in directories + files} - planted:
                    self.assertTrue(Path(os.path.realpath(path)).is_relative_to(target), path)
                    self.assertFalse(path.name.startswith(".glovebox-"))

    def test_an_honest_tree_comes_whole_in_each_format(self):
        long = "deep/" + "é" * 100 + os.fsdecode(b"\xff")
        for form in (tarfile.PAX_FORMAT, tarfile.GNU_FORMAT):
            files = self.download(b"".join([
                entry("./", tarfile.DIRTYPE), entry("empty", tarfile.DIRTYPE),
                file(long, form=form, mode=0o755, mtime=86400), file("./plain"),
                entry("bin/tool", tarfile.SYMTYPE, form=form, linkname=f"../{long}"),
                link("again", "plain", tarfile.LNKTYPE), END]))
            self.assertEqual(files, [self.target / name for name in (long, "plain", "again")])
            self.assertEqual((self.target / "bin/tool").read_text(), "theirs")
            self.assertEqual([os.access(path, os.X_OK) for path in files], [True, False, False])
            self.assertEqual(files[0].stat().st_mtime, 86400)
            self.assertTrue((self.target / "empty").is_dir() and not self.warned)

    def test_a_name_that_leads_out_is_refused(self):
        for name in ("../outside/canary", "x/../../outside/new", str(self.canary), "..", ".",
                     "é\0b"):
            with self.subTest(name), self.assertRaises(errors.ToolValidation):
                self.download(file(name) + END)
        for stream in (entry("../outside/new", tarfile.DIRTYPE),
                       file("fair", pax_headers={"path": "../outside/canary"}),
                       link("hard", "../outside/canary", tarfile.LNKTYPE),
                       link("hard", self.canary, tarfile.LNKTYPE),
                       entry("d", tarfile.DIRTYPE) + link("l", "d") + file("l/through")):
            with self.assertRaises(errors.ToolValidation):
                self.download(stream + END)

    def test_links_that_lead_out_and_special_files_are_left_out(self):
        for stream in (link("l", self.outside) + file("l/canary"),
                       link("l", "../outside") + file("l/canary"),
                       link("l", "../outside/canary") + file("l"),
                       link("d/up", "..") + link("d/l", "up/../outside"),
                       link("d/up", "..") + link("l", "d/up", tarfile.LNKTYPE),
                       entry("l", tarfile.FIFOTYPE), entry("l", tarfile.CHRTYPE)):
            self.download(stream + END)
            self.assertEqual(len(self.warned), 1)

    def test_links_that_were_there_are_not_written_through(self):
        target = self.new_target()
        (target / "directory").symlink_to(self.outside)
        (target / "soft").symlink_to(self.canary)
        for stream in (file("directory/canary"), entry("directory/new", tarfile.DIRTYPE)):
            with self.assertRaises(errors.ToolValidation):
                self.download(stream + END, target)
        self.assertEqual(self.download(link("x", "directory/canary", tarfile.LNKTYPE) + END,
                                       target), [])
        self.download(file("soft") + END, target)
        self.assertFalse((target / "soft").is_symlink())
        os.link(self.canary, target / "hard")
        self.replies[:] = [reply(DIRECTORY), reply(file("hard") + END)]
        self.sandbox.fs.download("/d", target)
        self.assertEqual(self.canary.read_text(), "mine")

    def test_no_mode_or_owner_gives_power(self):
        mode = self.new_target().stat().st_mode
        (path,) = self.download(entry(".", tarfile.DIRTYPE, mode=0o7777) +
                                file("f", mode=0o6755, uid=4242) + END, self.target)
        self.assertEqual((path.stat().st_mode & (stat.S_ISUID | stat.S_ISGID), path.stat().st_uid),
                         (0, os.geteuid()))
        self.assertEqual(self.target.stat().st_mode, mode)

    def test_damage_and_excess_are_refused(self):
        long_name = entry("-", tarfile.GNUTYPE_LONGNAME, b"name")
        for stream in (file("f")[:515], file("f"), b"\1" * 512 + END, long_name * 5000 + END,
                       entry("-", tarfile.XHDTYPE, size=1 << 32),
                       entry("-", tarfile.XHDTYPE, b"0 a=b\n") + END,
                       entry("f", size=-512, form=tarfile.GNU_FORMAT) + END,
                       entry("f", pax_headers={"size": "-512"}) + END,
                       entry("f", pax_headers={"GNU.sparse.realsize": str(1 << 40)}) + END):
            with self.assertRaises(errors.ArtifactIntegrity):
                self.download(stream)
        for stream in (file("d/" * 300 + "f"), entry("f", data=bytes(1 << 16))):
            with self.assertRaises(errors.TooLarge):
                self.download(stream + END, max_bytes=1 << 16)
            self.assertEqual(os.listdir(self.target), [])

    def test_generated_trees_stay_inside(self):
        chance = random.Random(1)

        def path(*more):
            return "/".join(chance.choices(["a", "b", "outside", "canary", *more],
                                           k=chance.randint(1, 3)))
        makers = [lambda: file(path()), lambda: entry(path(), tarfile.DIRTYPE),
                  lambda: link(path(), path("..", "..", ".")),
                  lambda: link(path(), path(), tarfile.LNKTYPE)]
        whole = 0
        for _ in range(200):
            stream = b"".join(chance.choice(makers)() for _ in range(4))
            try:
                whole += bool(self.download(stream + END))
            except (errors.GloveboxError, IsADirectoryError):
                pass
        self.assertGreater(whole, 20)

    def test_mutated_streams_are_read_or_refused(self):
        chance, outcomes = random.Random(1), set()
        sound = file("é" * 80) + file("n" * 120, form=tarfile.GNU_FORMAT) + END
        for _ in range(3000):
            stream = bytearray(sound)
            for _ in range(3):
                place = chance.randrange(0, len(stream), 512) + chance.choice(
                    [0, 1, 2, 3, 124, 130, 134, 156, chance.randrange(512)])
                stream[place] = chance.choice(b"\0 019-=\nxLKS\x80\xff")
            for start in range(0, len(stream), 512):
                if stream[start + 257:start + 262] == b"ustar":
                    stream[start + 148:start + 156] = b" " * 8
                    stream[start + 148:start + 155] = b"%06o\0" % sum(stream[start:start + 512])
            try:
                outcomes.add(len(list(glovebox._tar.Reader(iter([bytes(stream)]), 1 << 20))))
            except errors.ArtifactIntegrity:
                outcomes.add("refused")
        self.assertLessEqual({2, "refused"}, outcomes)

    def test_what_is_packed_is_a_tar_stream(self):
        (self.outside / ("é" * 100)).symlink_to("x" * 200)
        packed = io.BytesIO(b"".join(glovebox._tar.pack(self.home, [])))
        with tarfile.open(fileobj=packed) as archive:
            self.assertEqual([(each.name, each.size, each.linkname) for each in archive], [
                ("outside", 0, ""), ("outside/canary", 4, ""),
                ("outside/" + "é" * 100, 0, "x" * 200)])


class TestReplies(WithMock):
    def pauses_after(self, *refusals):
        self.replies[:] = [*refusals, reply(RUN)]
        with mock.patch.object(glovebox._cancel, "pause") as pause:
            self.box.run_info("r")
        return [call.args[0] for call in pause.call_args_list]

    def test_retry_after_is_obeyed(self):
        date = email.utils.formatdate(time.time() + 50, usegmt=True)
        pauses = self.pauses_after(refusal(429, 7), refusal(503, 3), refusal(503, "soon"))
        self.assertEqual(list(map(int, pauses)), [7, 3, 0])
        self.assertTrue(20 < self.pauses_after(refusal(429, date))[0] < 51)

    def test_a_wait_that_is_too_long_or_not_safe_is_raised(self):
        for refused, seconds in ((refusal(429, 3600), 3600), (refusal(429, 1, False), 1)):
            with self.assertRaises(errors.GloveboxError) as raised:
                self.pauses_after(refused)
            self.assertEqual(raised.exception.retry_after, seconds)

    def test_a_start_whose_answer_was_lost_never_passes_for_not_started(self):
        self.replies[:] = [b"", refusal(503, 3600)]
        self.assertRaises(errors.OutcomeUnknown, self.sandbox.start, "true")
        self.replies[:] = [b""]
        with mock.patch.object(glovebox._cancel, "pause",
                               lambda _: (self.top / "socket").unlink(missing_ok=True)):
            self.assertRaises(errors.OutcomeUnknown, self.sandbox.start, "true")
        self.assertRaises(errors.ExecutionUnavailable, self.sandbox.start, "true")

    def test_an_earlier_server_gets_no_field_that_it_lacks(self):
        self.replies.append(reply({
            "exit_code": 0, "killed_by": None, "timed_out": False, "stdout": "", "stderr": "",
            "stdout_truncated": False, "stderr_truncated": False, "files_changed": [],
            "output_artifacts": {"stdout": None, "stderr": None}, "files_changed_truncated": False,
            "egress_refused": [], "duration_ms": 1, "usage": {"cpu_ms": 0, "memory_peak_bytes": 0},
            "workspace_fresh": True, "expires_at": TIME, "trust": "EXTERNAL_UNTRUSTED"}))
        self.assertEqual(self.sandbox.command("true").sandbox_events, [])
        self.assertEqual([set(json.loads(body)) for _, body in self.requests],
                         [{"labels", "approve"}, {"command", "network", "install_packages"}])

    def test_attaching_waits_for_capacity_keeps_early_frames_and_tells_of_a_cut(self):
        attached = json.dumps({"process_id": "p", "pid": 2, "cursor": 5, "dropped_bytes": 5})
        full = {"error": {"code": "execution_unavailable", "message": "full", "retryable": True}}
        self.replies.append(switch((ERROR, json.dumps(full).encode())))
        self.replies.append(switch((REPLY, attached.encode()), (99, b"new"), (STDOUT, b"early")))
        with self.sandbox.start_attached("true") as attachment:
            self.assertEqual((next(attachment).text, attachment.cursor), ("early", 10))
            self.assertRaises(errors.OutcomeUnknown, next, attachment)

    def test_a_tunnel_that_is_cut_resets_its_connection(self):
        self.replies.append(switch((DATA, b"half")))
        with self.sandbox.forward(80) as forward, self.assertRaises(ConnectionResetError):
            with socket.create_connection(forward.address, 30) as connection:
                connection.makefile("rb").read()
