"""One tenant's client, which judges every reply, and its record of what it was promised."""

import base64
import contextlib
import http.client
import json
import re
import struct
import time
from collections import Counter
from urllib.parse import urlencode

from harness.api import Reply
from harness.storage import sha256
from harness.upgrade import ERROR, upgrade

PATIENCE_SECONDS = 180
MARK = re.compile(rb"of-(tenant\d)")  # in all that a tenant stores
SECRET = "a-secret-for-"  # and the tenant's name, in each credential
DISK_FAULTS = {"full disk", "growing sandbox"}
# What a well-formed request may get because of a fault. Never `internal`.
STATUSES = {"execution_unavailable": 503, "store_unavailable": 503, "outcome_unknown": 502,
            "workspace_lost": 410, "quota_exceeded": 507, "lease_lost": 409, "not_found": 404}


class Failed(Exception):
    """A truthful error. `code` is "no_answer" if the connection broke."""

    def __init__(self, code, retryable=False):
        super().__init__(code)
        self.code, self.retryable = code, retryable


def join_events(body):
    """The last event of a stream, with the output filled in, or None if it was cut."""
    events = re.findall(rb"event: (\w+)\ndata: (.*)\n\n", body)
    if not events or events[-1][0] not in (b"result", b"error"):
        return None
    output = b"".join(base64.b64decode(data) for name, data in events if name == b"stdout")
    return {**json.loads(events[-1][1]), "stdout": output.decode()}


class Judged:
    """Frames, of which an ERROR is raised. Its reader stops at the last one that it expects."""

    def __init__(self, tenant, frames, path, began):
        self.tenant, self.frames, self.path, self.began = tenant, frames, path, began

    def send(self, *frame):
        with contextlib.suppress(ConnectionError):  # The reason is still there to read.
            self.frames.send(*frame)

    def __iter__(self):
        return self

    def __next__(self):
        try:
            kind, payload = next(self.frames)
        except (StopIteration, struct.error, AssertionError):
            raise ConnectionError("the frames were cut short") from None
        self.tenant.own(payload if isinstance(payload, bytes) else json.dumps(payload).encode())
        if kind == ERROR:
            error = payload["error"]
            raise self.tenant.judge(self.path, error, STATUSES.get(error["code"], 500), self.began)
        return kind, payload


class Tenant:
    def __init__(self, name, api, faults, network):
        self.name, self.api, self.faults, self.network = name, api, faults, network
        self.tally = Counter()
        self.offered = set()  # digests of all that it has tried to store
        self.artifacts = {}  # acknowledged: id to digest
        self.deleted = set()
        self.refused, self.witnessed = set(), set()  # commands: as retryable; seen by the site
        self.last_run = self.last_artifact = self.last_process = None

    def exchange(self, method, path, body, headers):
        began = time.monotonic()
        try:
            return self.api.request(method, path, body, headers)
        except TimeoutError:
            raise AssertionError(f"{method} {path} hangs") from None
        except http.client.IncompleteRead:
            return None  # the only way to fail a download whose headers have gone
        except (OSError, http.client.HTTPException) as error:
            assert "worker" in self.faults.since(began), f"{method} {path}: {error!r}"
            return None

    def ask(self, method, path, body=None, streamed=False, headers=None):
        """Returns a successful reply, or raises Failed."""
        began = time.monotonic()
        self.tally["requests"] += 1
        headers = {"Accept": "text/event-stream"} if streamed else headers
        reply = self.exchange(method, path, body, headers)
        if reply and streamed and reply.status == 200:
            last = join_events(reply.body)
            assert last or "worker" in self.faults.since(began), reply.body
            status = STATUSES.get(last["error"]["code"], 500) if last and "error" in last else 200
            reply = last and Reply(status, reply.headers, json.dumps(last).encode())
        if not reply:
            self.tally["no_answer"] += 1
            raise Failed("no_answer")
        self.own(reply.body)
        if reply.status < 300:
            return reply
        raise self.judge(path, reply.json["error"], reply.status, began)

    def own(self, data):
        assert set(MARK.findall(data)) <= {self.name.encode()}, data[:2000]
        assert SECRET.encode() not in data, data[:2000]
        return data

    def judge(self, path, error, status, began):
        assert STATUSES.get(error["code"]) == status, (path, error)
        assert error["retryable"] == (status == 503), error
        assert status != 507 or DISK_FAULTS & self.faults.since(began), (path, error)
        self.tally[error["code"]] += 1
        return Failed(error["code"], error["retryable"])

    def converse(self, path, protocol, talk):
        """Returns what `talk` makes of an upgraded connection, or raises Failed."""
        began = time.monotonic()
        self.tally["requests"] += 1
        try:
            frames = upgrade(self.api, path, f"glovebox-{protocol}/1")
            if isinstance(frames, Reply):
                raise self.judge(path, frames.json["error"], frames.status, began)
            with frames:
                return talk(Judged(self, frames, path, began))
        except TimeoutError:
            raise AssertionError(f"{path} hangs") from None
        except (OSError, IndexError, http.client.HTTPException) as error:
            assert "worker" in self.faults.since(began), f"{path}: {error!r}"
            self.tally["no_answer"] += 1
            raise Failed("no_answer") from None

    def insist(self, method, path, body=None):
        """For a request that does no harm when repeated. Gives None for a 404."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            try:
                return self.ask(method, path, body)
            except Failed as failure:
                if failure.code == "not_found":
                    return None
                assert failure.retryable or failure.code == "no_answer", (path, failure.code)
                assert time.monotonic() < deadline, f"{path} still gets {failure.code}"
                time.sleep(0.1)

    def cancel_labelled(self, label):
        """Also those runs whose making was never acknowledged."""
        query = urlencode({"state": "active,suspended", "label": label})
        for run in self.listed(f"/v1/runs?{query}", "runs"):
            self.insist("POST", f"/v1/runs/{run['run_id']}/cancel", {})

    def listed(self, path, kind):
        cursor = ""
        while cursor is not None:
            page = self.insist("GET", f"{path}{cursor and '&cursor='}{cursor}").json
            yield from page[kind]
            cursor = page["next_cursor"]

    def keep(self, reference, data):
        assert reference["sha256"] == sha256(data) and reference["size_bytes"] == len(data)
        self.artifacts[reference["artifact_id"]] = reference["sha256"]
        self.last_artifact = reference["artifact_id"]

    def check_artifacts(self):
        """All that was acknowledged is there, and all that is there is whole and its own."""
        listed = {row["artifact_id"]: row["sha256"]
                  for row in self.listed("/v1/artifacts?limit=1000", "artifacts")}
        assert self.artifacts.items() <= listed.items() and not self.deleted & listed.keys()
        for artifact, digest in listed.items():
            content = self.insist("GET", f"/v1/artifacts/{artifact}/content").body
            assert sha256(content) == digest and digest in self.offered
