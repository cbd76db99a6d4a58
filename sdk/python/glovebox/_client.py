"""The entry point: a server, its runs, its artifacts and its approvals."""

from __future__ import annotations

import mimetypes
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import BinaryIO, Literal

from . import _transfer
from ._connections import DEFAULT_URL, Connections
from ._lease import Lease
from ._run import Run, id_of
from ._transfer import LocalPath
from ._transport import Request, Transport, given, segment
from ._types import (
    Approval, Artifact, ArtifactRef, Limits, McpServer, RunInfo, Snapshot, Tenant, parse,
)

CAPACITY_SECONDS = 60
SILENCE_SECONDS = 120


def _path_of(artifact: ArtifactRef | str) -> str:
    return f"/v1/artifacts/{segment(id_of(artifact))}"


def _name_of(snapshot: Snapshot | str) -> str:
    return snapshot if isinstance(snapshot, str) else snapshot.snapshot_id


class Glovebox:
    """A client of one server. Threads may share it.

    `url`, `token` and `ca_file` default to GLOVEBOX_URL, GLOVEBOX_TOKEN and GLOVEBOX_CA_FILE.
    A request waits `capacity_timeout` seconds for a server that is full. One that is not a tool
    call gives up after `timeout` seconds of silence.
    """

    def __init__(self, url: str | None = None, token: str | None = None, *,
                 ca_file: LocalPath | None = None, capacity_timeout: float = CAPACITY_SECONDS,
                 timeout: float = SILENCE_SECONDS) -> None:
        connections = Connections(url or os.environ.get("GLOVEBOX_URL") or DEFAULT_URL,
                                  ca_file or os.environ.get("GLOVEBOX_CA_FILE") or None)
        token = os.environ.get("GLOVEBOX_TOKEN") if token is None else token
        self._transport = Transport(connections, token, timeout, capacity_timeout)

    def run(self, *, image: str | None = None, limits: Limits | None = None,
            labels: Mapping[str, str] | None = None, deadline_seconds: int | None = None,
            lease_seconds: int | None = None, approve: Sequence[str] = (),
            root: bool = False, network: bool = False, install_packages: bool = False,
            credentials: Sequence[str] = (), approval_hold_seconds: int | None = None,
            keep: Literal["nothing", "files", "memory"] | None = None,
            snapshot: Snapshot | str | None = None,
            on_workspace_loss: Literal["recreate", "fail"] | None = None,
            env: Mapping[str, str] | None = None, idempotency_key: str | None = None) -> Run:
        """Starts a run. Use it in `with`, which always finishes it.

        The same `idempotency_key` again gives the same run. `network` and `install_packages` hold
        for all its commands. A call waits `approval_hold_seconds` for its approval. With `root`,
        commands may run as any account, and all of / is writable.

        With the network, `credentials` are added to its HTTPS requests, outside the sandbox.

        With `keep`, its files or its memory too outlive a suspend and a restart, until it is
        finished. `snapshot` is one to start from, or its id or name.
        """
        settings = {"image": image, "limits": limits, "labels": dict(labels or {}),
                    "deadline_seconds": deadline_seconds, "lease_seconds": lease_seconds,
                    "approve": list(approve), "on_workspace_loss": on_workspace_loss,
                    "network": network or None, "install_packages": install_packages or None,
                    "credentials": list(credentials) or None,
                    "root": root or None, "approval_hold_seconds": approval_hold_seconds,
                    "keep": keep, "snapshot": None if snapshot is None else _name_of(snapshot),
                    "env": dict(env) if env else None}
        return self._hold(Request("POST", "/v1/runs", json=given(settings)).keyed(idempotency_key))

    def resume(self, run_id: str) -> Run:
        """Takes a run over, with only what it has kept. Its earlier holder loses the lease."""
        return self._hold(Request("POST", f"/v1/runs/{segment(run_id)}/resume"))

    def _hold(self, request: Request) -> Run:
        return Run(Lease(self._transport, self._transport.call(request)))

    def run_info(self, run_id: str) -> RunInfo:
        """Shows a run as it is now."""
        return parse(RunInfo, self._transport.get(f"/v1/runs/{segment(run_id)}"))

    def runs(self, *, state: str | None = None,
             labels: Mapping[str, str] | None = None) -> list[RunInfo]:
        """Lists the runs that are in `state` and have all the `labels`, newest first."""
        wanted = [f"{name}={value}" for name, value in (labels or {}).items()]
        return [parse(RunInfo, item)
                for item in self._transport.pages("runs", state=state, label=wanted)]

    def snapshots(self, *, run_id: str | None = None) -> list[Snapshot]:
        """Lists snapshots, newest first."""
        return [parse(Snapshot, item) for item in self._transport.pages("snapshots", run=run_id)]

    def snapshot(self, snapshot: Snapshot | str) -> Snapshot:
        """Finds a snapshot by its id or name."""
        return parse(Snapshot, self._transport.get(f"/v1/snapshots/{segment(_name_of(snapshot))}"))

    def delete_snapshot(self, snapshot: Snapshot | str) -> None:
        """Deletes a snapshot. Runs that were started from it go on."""
        self._transport.call(Request("DELETE", f"/v1/snapshots/{segment(_name_of(snapshot))}"))

    def tenant(self) -> Tenant:
        """Shows the limits of the token's tenant, and how much of them it uses."""
        return parse(Tenant, self._transport.get("/v1/tenant"))

    def upload_artifact(self, source: LocalPath | bytes | BinaryIO, *, filename: str | None = None,
                        media_type: str | None = None, origin: str | None = None,
                        run_id: str | None = None) -> ArtifactRef:
        """Stores a local file, bytes or the rest of an open file."""
        if isinstance(source, (str, os.PathLike)):
            name = filename or os.fsencode(Path(source).name).decode(errors="replace")
            with open(source, "rb") as file:
                return self.upload_artifact(file, filename=name, media_type=media_type,
                                            origin=origin, run_id=run_id)
        guessed, compression = mimetypes.guess_type(filename or "")
        request = Request("POST", "/v1/artifacts", {
            "filename": filename, "origin": origin, "run_id": run_id,
            "media_type": media_type or (None if compression else guessed)})
        return parse(ArtifactRef, _transfer.send(self._transport, request, source, "sha256"))

    def _content(self, artifact: ArtifactRef | str) -> tuple[Request, _transfer.Content]:
        reference = self.artifact(artifact) if isinstance(artifact, str) else artifact
        return (Request("GET", f"{_path_of(artifact)}/content", idempotent=True),
                _transfer.verified(reference.sha256))

    def read_artifact(self, artifact: ArtifactRef | str) -> bytes:
        """Returns all of an artifact's bytes."""
        return _transfer.receive_bytes(self._transport, *self._content(artifact))

    def download_artifact(self, artifact: ArtifactRef | str, target: LocalPath) -> None:
        """Saves an artifact as the file `target`."""
        _transfer.receive_file(self._transport, *self._content(artifact), Path(target))

    def artifact(self, artifact: ArtifactRef | str) -> Artifact:
        """Gives an artifact's metadata."""
        return parse(Artifact, self._transport.get(_path_of(artifact)))

    def artifacts(self, *, run_id: str | None = None, origin: str | None = None) -> list[Artifact]:
        """Lists artifacts, newest first."""
        return [parse(Artifact, item)
                for item in self._transport.pages("artifacts", run=run_id, origin=origin)]

    def delete_artifact(self, artifact: ArtifactRef | str) -> None:
        """Deletes an artifact, attached or not."""
        self._transport.call(Request("DELETE", _path_of(artifact)))

    def approvals(self, *, state: str | None = "pending",
                  run_id: str | None = None) -> list[Approval]:
        """Lists approvals, newest first."""
        return [parse(Approval, item)
                for item in self._transport.pages("approvals", state=state, run=run_id)]

    def approve(self, approval_id: str) -> Approval:
        """Lets one call go ahead. The token needs the `approve` scope."""
        return self._decide(approval_id, "approve")

    def deny(self, approval_id: str) -> Approval:
        """Refuses one call. The token needs the `approve` scope."""
        return self._decide(approval_id, "deny")

    def add_mcp_server(self, name: str, url: str, *, credential: str | None = None) -> McpServer:
        """Adds or replaces one of the tenant's MCP servers. The token needs `mcp.configure`."""
        fields = given({"name": name, "url": url, "credential": credential})
        request = Request("POST", "/v1/mcp-servers", json=fields, patient=True)
        return parse(McpServer, self._transport.call(request))

    def mcp_servers(self) -> list[McpServer]:
        """Lists the tenant's MCP servers, by name."""
        reply = self._transport.call(Request("GET", "/v1/mcp-servers"))
        return [parse(McpServer, item) for item in reply["mcp_servers"]]

    def remove_mcp_server(self, name: str) -> None:
        """Removes one of the tenant's MCP servers, and so its tools."""
        self._transport.call(Request("DELETE", f"/v1/mcp-servers/{segment(name)}"))

    def _decide(self, approval_id: str, verdict: str) -> Approval:
        request = Request("POST", f"/v1/approvals/{segment(approval_id)}/{verdict}")
        return parse(Approval, self._transport.call(request))

    def close(self) -> None:
        """Closes idle connections, as dropping the client does."""
        self._transport.connections.close()

    def __enter__(self) -> Glovebox:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
