"""A run's lease: its epoch, which every request carries, and the thread that keeps it."""

import threading
import weakref
from typing import Any

from . import errors
from ._transport import Request, Transport, given, segment
from ._types import Json, RunInfo, parse

HEARTBEATS_PER_LEASE = 4


def _keep(transport: Transport, heartbeat: Request, seconds: float, stop: threading.Event,
          may_return: bool) -> None:
    """A run that keeps its files gets its lease back if a suspend cannot store them."""
    while not stop.wait(seconds):
        try:
            transport.call(heartbeat)
        except (errors.LeaseLost, errors.RunNotActive, errors.NotFound):
            if not may_return:
                return  # The holder learns of it from its next call.
        except errors.GloveboxError:
            continue


class Lease:
    def __init__(self, transport: Transport, granted: Json) -> None:
        self.transport = transport
        self.hold(granted)

    def hold(self, granted: Json) -> None:
        self.info = parse(RunInfo, granted)
        self.keeps = granted.get("keep", "nothing") != "nothing"
        stop = threading.Event()
        # The thread has no reference to this object, so a run that was dropped can lapse.
        self.let_go = weakref.finalize(self, stop.set)
        heartbeat = self.request("POST", "heartbeat", idempotent=True)
        seconds = self.info.lease_seconds / HEARTBEATS_PER_LEASE
        threading.Thread(target=_keep, args=(self.transport, heartbeat, seconds, stop, self.keeps),
                         name="glovebox-heartbeat", daemon=True).start()

    def request(self, method: str, action: str, **options: Any) -> Request:
        return Request(method, f"/v1/runs/{segment(self.info.run_id)}/{action}",
                       headers={"Glovebox-Lease-Epoch": str(self.info.lease_epoch)}, **options)

    def upgrade_request(self, action: str, protocol: str) -> Request:
        request = self.request("GET", action, idempotent=True)
        request.headers.update({"Connection": "Upgrade", "Upgrade": protocol})
        return request

    def tool_request(self, tool: str, arguments: Json, idempotent: bool = False) -> Request:
        return self.request("POST", f"tools/{segment(tool)}", json=given(arguments),
                            idempotent=idempotent, patient=True)

    def call(self, tool: str, arguments: Json, idempotent: bool = False) -> Json:
        return self.transport.call(self.tool_request(tool, arguments, idempotent))

    def end(self, action: str, body: Json | None = None) -> None:
        reply = self.transport.call(self.request("POST", action, json=body, idempotent=True,
                                                 patient=action == "suspend" and self.keeps))
        self.let_go()
        self.info = parse(RunInfo, reply)

    def resume(self) -> None:
        granted = self.transport.call(self.request("POST", "resume", patient=self.keeps))
        self.let_go()
        self.hold(granted)
