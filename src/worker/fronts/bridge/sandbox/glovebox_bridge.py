"""Calls Glovebox's tools from a script that sandbox.run_script started.

    from glovebox_bridge import call
    print(call("http.fetch", url="https://api.example.com/", credential="billing")["body"])
"""

import json
import os
import socket
from typing import Any, Dict

_LINE_MAX = 2 * 1024 * 1024


class ToolError(Exception):
    """A call failed. `code` and `retryable` are the HTTP API's, and `details` has the rest."""

    def __init__(self, details: Dict[str, Any]) -> None:
        super().__init__(details)
        self.details, self.code = details, details["code"]
        self.retryable = details.get("retryable", False)

    def __str__(self) -> str:
        return "{code}: {message}".format(**self.details)


def call(_tool: str, **arguments: Any) -> Dict[str, Any]:
    """Calls a tool, such as "artifact.export", and returns its result. Threads may share it."""
    request = {"token": os.environ["GLOVEBOX_BRIDGE_TOKEN"], "call": _tool, "arguments": arguments}
    line = json.dumps(request, ensure_ascii=False).encode(errors="backslashreplace")
    if len(line) > _LINE_MAX:
        raise ToolError({"code": "too_large", "message": "the request is over 2 MiB: put large "
                                                         "data in a file, and send its path"})
    with socket.socket(socket.AF_UNIX) as bridge, bridge.makefile("rb") as replies:
        bridge.connect(os.environ["GLOVEBOX_BRIDGE_SOCKET"])
        bridge.sendall(line + b"\n")
        answer = replies.readline()
    if not answer.endswith(b"\n"):
        raise ToolError({"code": "outcome_unknown", "message": "the bridge closed with no reply"})
    reply: Dict[str, Dict[str, Any]] = json.loads(answer)
    if "error" in reply:
        raise ToolError(reply["error"])
    return reply["result"]
