"""What the server answers, as values. Fields have the names that the HTTP API gives them."""

import dataclasses
import functools
import types
import typing
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypedDict, TypeVar

T = TypeVar("T")
Json = dict[str, Any]


class Limits(TypedDict, total=False):
    cpu_millicores: int
    memory_bytes: int
    pids_max: int
    workspace_bytes: int
    inodes_max: int
    wall_clock_seconds: int


@dataclass(frozen=True)
class RunInfo:
    run_id: str
    tenant_id: str
    state: str
    lease_epoch: int
    lease_seconds: int
    image: str
    image_digest: str
    limits: Limits
    labels: dict[str, str]
    created_at: datetime
    lease_expires_at: datetime | None
    deadline_at: datetime | None
    has_sandbox: bool
    network: bool = False
    install_packages: bool = False
    root: bool = False
    keep: str = "nothing"
    snapshot_id: str | None = None
    saved_at: datetime | None = None
    save_problem: str | None = None
    credentials: list[str] | None = None


@dataclass(frozen=True)
class Snapshot:
    snapshot_id: str
    tenant_id: str
    run_id: str
    name: str | None
    byte_count: int
    memory: bool
    kept: bool
    image: str
    image_digest: str
    limits: Limits
    root: bool
    created_at: datetime
    expires_at: datetime | None


@dataclass(frozen=True)
class ArtifactRef:
    artifact_id: str
    sha256: str
    size_bytes: int
    media_type: str


@dataclass(frozen=True)
class Artifact(ArtifactRef):
    tenant_id: str
    run_id: str | None
    origin: str
    filename: str
    trust: str
    created_at: datetime
    expires_at: datetime | None


@dataclass(frozen=True)
class Destination:
    host: str
    port: int


@dataclass(frozen=True)
class RefusedHost(Destination):
    reason: str


@dataclass(frozen=True)
class Approval:
    approval_id: str
    state: str
    tenant_id: str
    run_id: str
    tool: str
    arguments: Json | None
    classes: list[str]
    destinations: list[Destination]
    created_at: datetime
    expires_at: datetime
    run_classes: list[str] | None = None
    credentials: list[str] | None = None


@dataclass(frozen=True)
class McpServer:
    name: str
    url: str
    credential: str | None
    protocol_version: str | None
    tools: list[str]
    created_at: datetime
    listed_at: datetime | None


@dataclass(frozen=True)
class TenantUsage:
    runs: int
    sandboxes: int
    calls: int
    artifact_bytes: int
    audit_bytes: int
    snapshot_bytes: int = 0


@dataclass(frozen=True)
class Tenant:
    tenant_id: str
    image: str
    settings: Json
    usage: TenantUsage


@dataclass(frozen=True)
class FileChange:
    path: str
    change: str
    size_bytes: int
    sha256: str | None


@dataclass(frozen=True)
class Usage:
    cpu_ms: int
    memory_peak_bytes: int


@dataclass(frozen=True)
class OutputArtifacts:
    stdout: ArtifactRef | None
    stderr: ArtifactRef | None


@dataclass(frozen=True)
class SandboxEvent:
    kind: str
    message: str


@dataclass(frozen=True)
class CommandResult:
    exit_code: int | None
    killed_by: str | None
    timed_out: bool
    stdout: str
    stderr: str
    stdout_truncated: bool
    stderr_truncated: bool
    output_artifacts: OutputArtifacts
    files_changed: list[FileChange]
    files_changed_truncated: bool
    egress_refused: list[RefusedHost]
    duration_ms: int
    usage: Usage
    workspace_fresh: bool
    expires_at: datetime
    trust: str
    sandbox_events: list[SandboxEvent] = dataclasses.field(default_factory=list)

    @property
    def ok(self) -> bool:
        return self.exit_code == 0


@dataclass(frozen=True)
class ProcessResult:
    state: str  # "running" or "ended"
    exit_code: int | None
    killed_by: str | None
    cursor: int
    files_changed: list[FileChange]
    files_changed_truncated: bool
    sandbox_events: list[SandboxEvent]
    egress_refused: list[RefusedHost]

    @property
    def ok(self) -> bool:
        return self.exit_code == 0


@dataclass(frozen=True)
class ProcessOutput(ProcessResult):
    stdout: str
    stderr: str
    dropped_bytes: int
    trust: str


@dataclass(frozen=True)
class ProcessUsage:
    cpu_ms: int
    memory_bytes: int


@dataclass(frozen=True)
class ProcessInfo:
    process_id: str
    pid: int
    command: list[str]
    state: str
    terminal: bool
    started_at: datetime
    ended_at: datetime | None
    exit_code: int | None
    killed_by: str | None
    output_bytes: int
    usage: ProcessUsage


@dataclass(frozen=True)
class Port:
    port: int
    url: str


@dataclass(frozen=True)
class PortInfo:
    port: int
    url_count: int
    opened_at: datetime


@dataclass(frozen=True)
class FileInfo:
    path: str
    kind: str  # "file", "directory", "symlink" or "other"
    size_bytes: int
    mode: int
    uid: int
    gid: int
    modified_at: datetime
    link_target: str | None


@dataclass(frozen=True)
class FileListing:
    entries: list[FileInfo]
    truncated: bool


@dataclass(frozen=True)
class FileEvent:
    path: str
    change: str  # "CREATED", "MODIFIED" or "DELETED"


@dataclass(frozen=True)
class FetchResult:
    status: int
    url: str
    headers: dict[str, str]
    body: str | None
    body_truncated: bool
    byte_count: int
    artifact: ArtifactRef | None
    trust: str


@dataclass(frozen=True)
class Entry:
    path: str
    kind: str
    byte_count: int


@dataclass(frozen=True)
class Listing:
    entries: list[Entry]
    truncated: bool
    trust: str


def parse(kind: type[T], reply: Json) -> T:
    """Leaves out fields that it does not know, since replies may gain some. One that came
    with a later release has a default, for a server that lacks it."""
    return kind(**{name: _convert(hint, reply[name]) for name, hint in _hints(kind).items()
                   if name in reply})


_hints: Any = functools.cache(typing.get_type_hints)


def _convert(hint: Any, value: Any) -> Any:
    if value is None:
        return None
    if isinstance(hint, types.UnionType):
        return _convert(typing.get_args(hint)[0], value)
    if typing.get_origin(hint) is list:
        return [_convert(typing.get_args(hint)[0], item) for item in value]
    if typing.get_origin(hint) is dict:
        return {key: _convert(typing.get_args(hint)[1], item) for key, item in value.items()}
    if hint is datetime:
        return datetime.fromisoformat(value.replace("Z", "+00:00"))
    return parse(hint, value) if dataclasses.is_dataclass(hint) else value
