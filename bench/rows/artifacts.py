"""Artifacts in a catalog that holds many."""

import hashlib
import json
import os
from functools import partial

from ..api import Client
from ..glovebox import Server
from ..measure import Line, Row, Sample
from ..stage import Stage, expect, timed
from ..targets import SHOW_COST
from .round_trip import BATCH

PAGE = 100


def upload(client: Client) -> str:
    content = os.urandom(1024)
    reference = json.load(client.open("POST", "/v1/artifacts?filename=small", content))
    expect(reference["sha256"], hashlib.sha256(content).hexdigest(), "an upload's checksum")
    return str(reference["artifact_id"])


def catalog(stage: Stage, times: int) -> tuple[Client, list[str]]:
    client = Server(stage, pool=0).client
    return client, [upload(client) for _ in range(times * stage.size)]


def store(stage: Stage, times: int) -> Sample:
    client, _ = stage.shared(catalog, times)

    def once() -> float:
        seconds, artifact = timed(upload, client)
        client.call("DELETE", f"/v1/artifacts/{artifact}")
        return seconds
    return lambda: [once() for _ in range(BATCH)]


def list_page(stage: Stage, times: int) -> Sample:
    client, artifacts = stage.shared(catalog, times)
    newest = sorted(artifacts, reverse=True)[:PAGE]

    def once() -> float:
        seconds, page = timed(client.call, "GET", f"/v1/artifacts?limit={PAGE}")
        expect([each["artifact_id"] for each in page["artifacts"]], newest, "the first page")
        return seconds
    return lambda: [once() for _ in range(BATCH)]


MORE_ARTIFACTS = Row("more-artifacts", rounds=10, size=1000, contenders={
    "store": partial(store, times=10), "store, a tenth": partial(store, times=1),
    "list": partial(list_page, times=10), "list, a tenth": partial(list_page, times=1),
}, lines=[
    Line("Storing an artifact of 1 KiB among {tenfold}", "store", "store, a tenth", SHOW_COST),
    Line("Listing the first page of them", "list", "list, a tenth", SHOW_COST),
])
