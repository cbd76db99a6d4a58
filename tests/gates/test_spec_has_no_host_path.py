"""Gate spec_has_no_host_path: no type that crosses the port holds one, and no message shows one."""

import json
import re

import pytest

from harness.build import ROOT
from harness.executor import Executor, Refused

# Every field that can hold text, and what that text is. A new one fails until it is judged here.
TEXT_FIELDS = {
    "gb_spec": {"tenant_id", "run_id", "image_digest", "environment"},
    "gb_limits": set(),
    "gb_egress_policy": set(),
    "gb_destination_list": set(),
    "gb_destination": {"host"},
    "gb_bridge_endpoint": {"sandbox_socket", "token"},  # a path inside the sandbox
    "gb_handle": {"environment_id", "tenant_id", "run_id"},
    # One directory is relative to /workspace, and the other is a path inside the sandbox.
    "gb_command": {"argv", "environment", "user", "working_directory", "absolute_directory"},
    "gb_result": set(),
    "gb_sandbox_event": {"message"},  # from a keeper, which sees no host path
    "gb_output": {"data"},
    "gb_file_change": {"path", "sha256"},  # relative to /workspace
}
HOST_PATH = re.compile(r"/(var|run|proc|sys|dev|usr|root|home|tmp/glovebox)[/-]")


def declared_structs():
    text = "".join(header.read_text() for header in (ROOT / "include/glovebox").glob("*.h"))
    text = re.sub(r"/\*.*?\*/", "", text, flags=re.S)
    return dict(re.findall(r"typedef struct (\w+) \{(.*?)\}", text, re.S))


def test_spec_has_no_host_path():
    structs = declared_structs()
    reached, waiting = {}, ["gb_spec", "gb_handle", "gb_command", "gb_result"]
    while waiting:
        body = structs[name := waiting.pop()]
        reached[name] = set(re.findall(r"\bchar\b[^;]*?(\w+)(?:\[\w+\])?;", body))
        waiting += [inner for inner in re.findall(r"\bgb_\w+", body) if inner in structs]
    assert reached == TEXT_FIELDS


def test_one_module_knows_where_a_volume_is():
    knowing = [file.name for file in (ROOT / "src").rglob("*.c")
               if re.search(r"disk[-.>]+(file|device)\b", file.read_text())]
    assert knowing == ["disk.c"]


def test_nothing_from_the_port_shows_a_host_path(server, run):
    assert HOST_PATH.search(str(server.state_dir))
    shown = [json.dumps(run.sh("mkdir d; echo >d/f; ln -s /etc out; ln -s loop loop"))]
    for path in ("missing", "d", "d/f/g", "out/passwd", "loop", "x" * 300):
        shown += [run.get(path).json["error"]["message"]]
    for path in ("d", "d/f/g", "out/passwd", "loop/x"):
        shown += [run.put(path, b"").json["error"]["message"]]
    for path in ("missing", "d/f", "out", "loop"):
        reply = run.tool("sandbox.run_command", command=["true"], working_directory=path)
        shown += [reply.error(400, "tool_validation")]
    executor = Executor(server)
    shown += [json.dumps(executor.handle_of(run))]
    for change in ({"image_digest": "sha256:" + "0" * 64}, {"memory_bytes": 1 << 40}):
        with pytest.raises(Refused) as refusal:
            executor.provision(**change)
        shown += [refusal.value.message]
    assert not [text for text in shown if HOST_PATH.search(text)]
