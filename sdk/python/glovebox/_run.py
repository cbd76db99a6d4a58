"""A run: one sandbox at a time, and the tools that work on it."""

from __future__ import annotations

import base64
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO, Literal

from . import _files, _forward, _process, errors
from ._attachment import Attachment
from ._code import CodeResult
from ._files import relative
from ._forward import Forward
from ._fs import FileSystem
from ._lease import Lease
from ._output import CodeOutput, Output
from ._process import Process
from ._transfer import LocalPath
from ._transport import given, segment
from ._types import (
    ArtifactRef, CommandResult, FetchResult, Json, Listing, Port, PortInfo, ProcessInfo, RunInfo,
    Snapshot, parse,
)

Language = Literal["python", "bash"]
CodeLanguage = Literal["python", "bash", "javascript"]
OnOutputLimit = Literal["kill", "truncate"]
STDERR_SHOWN = 2000


def id_of(artifact: ArtifactRef | str) -> str:
    return artifact if isinstance(artifact, str) else artifact.artifact_id


def _arguments(stdin: str | bytes | None, **others: Any) -> Json:
    if isinstance(stdin, bytes):
        return {"stdin_base64": base64.b64encode(stdin).decode(), **others}
    return {"stdin": stdin, **others}


def _launch(command: Sequence[str], working_directory: str | None, env: Mapping[str, str] | None,
            user: str | None, terminal: tuple[int, int] | None = None, **others: Any) -> Json:
    """The arguments that commands and processes share."""
    return given({
        "command": ["bash", "-c", command] if isinstance(command, str) else list(command),
        "working_directory": working_directory and relative(working_directory),
        "env": dict(env) if env else None, "user": user,
        "terminal": terminal and {"columns": terminal[0], "rows": terminal[1]}, **others})


def _check(result: CommandResult, detail: str) -> None:
    if not result.ok:
        end = f"was killed by {result.killed_by}" if result.killed_by else (
            f"exited with {result.exit_code}")
        error = errors.CommandFailed(f"the command {end}\n{detail[-STDERR_SHOWN:]}".strip())
        error.result = result
        raise error


def _conclude(reply: Json, check: bool) -> CommandResult:
    result = parse(CommandResult, reply)
    if check:
        _check(result, result.stderr)
    return result


class Run:
    """Comes from `Glovebox.run`, and keeps its lease until it ends. Threads may share it."""

    def __init__(self, lease: Lease) -> None:
        self._lease = lease

    @property
    def id(self) -> str:
        return self.info.run_id

    @property
    def info(self) -> RunInfo:
        """The run as it was when this object last started, resumed or ended it."""
        return self._lease.info

    @property
    def fs(self) -> FileSystem:
        """Any path in the sandbox."""
        return FileSystem(self._lease)

    def call(self, tool: str, /, **arguments: Any) -> Json:
        """Calls any tool by its name, and returns its result as it came."""
        return self._lease.call(tool, arguments)

    def command(self, command: Sequence[str], *, stdin: str | bytes | None = None,
                working_directory: str | None = None, timeout_seconds: int | None = None,
                maximum_output_bytes: int | None = None, network: bool = False,
                install_packages: bool = False, approval_id: str | None = None,
                check: bool = False, env: Mapping[str, str] | None = None, user: str | None = None,
                on_output_limit: OnOutputLimit | None = None,
                credentials: Sequence[str] = ()) -> CommandResult:
        """Runs a program with its arguments. One string is a line for bash."""
        return _conclude(self._lease.call("sandbox.run_command", _arguments(
            stdin, **_launch(command, working_directory, env, user),
            timeout_seconds=timeout_seconds, maximum_output_bytes=maximum_output_bytes,
            on_output_limit=on_output_limit,
            network=network, install_packages=install_packages, approval_id=approval_id,
            credentials=list(credentials) or None)), check)

    def stream(self, command: Sequence[str], *, stdin: str | bytes | None = None,
               working_directory: str | None = None, timeout_seconds: int | None = None,
               maximum_output_bytes: int | None = None, network: bool = False,
               install_packages: bool = False, approval_id: str | None = None,
               env: Mapping[str, str] | None = None, user: str | None = None,
               on_output_limit: OnOutputLimit | None = None,
               credentials: Sequence[str] = ()) -> Output:
        """Starts a command, and gives its output as it comes."""
        return self._stream("sandbox.run_command", _arguments(
            stdin, **_launch(command, working_directory, env, user),
            timeout_seconds=timeout_seconds, maximum_output_bytes=maximum_output_bytes,
            on_output_limit=on_output_limit,
            network=network, install_packages=install_packages, approval_id=approval_id,
            credentials=list(credentials) or None))

    def script(self, source: str, *, language: Language = "python",
               stdin: str | bytes | None = None, timeout_seconds: int | None = None,
               approval_id: str | None = None, check: bool = False,
               env: Mapping[str, str] | None = None, user: str | None = None) -> CommandResult:
        """Runs a script, which may call other tools over the bridge."""
        return _conclude(self._lease.call("sandbox.run_script", _arguments(
            stdin, source=source, language=language, timeout_seconds=timeout_seconds,
            approval_id=approval_id, env=dict(env) if env else None, user=user)), check)

    def stream_script(self, source: str, *, language: Language = "python",
                      stdin: str | bytes | None = None, timeout_seconds: int | None = None,
                      approval_id: str | None = None, env: Mapping[str, str] | None = None,
                      user: str | None = None) -> Output:
        """Starts a script, and gives its output as it comes."""
        return self._stream("sandbox.run_script", _arguments(
            stdin, source=source, language=language, timeout_seconds=timeout_seconds,
            approval_id=approval_id, env=dict(env) if env else None, user=user))

    def code(self, code: str, *, language: CodeLanguage | None = None, context: str | None = None,
             restart: bool = False, timeout_seconds: int | None = None,
             env: Mapping[str, str] | None = None, on_output_limit: OnOutputLimit | None = None,
             network: bool = False, install_packages: bool = False,
             approval_id: str | None = None, check: bool = False,
             credentials: Sequence[str] = ()) -> CodeResult:
        """Runs code, by default Python, in an interpreter that keeps its variables."""
        result = parse(CodeResult, self.call(
            "sandbox.run_code", code=code, language=language, context=context, restart=restart,
            timeout_seconds=timeout_seconds, env=dict(env) if env else None,
            on_output_limit=on_output_limit, network=network, install_packages=install_packages,
            approval_id=approval_id, credentials=list(credentials) or None))
        if check:
            _check(result, str(result.error or result.stderr))
        return result

    def stream_code(self, code: str, *, language: CodeLanguage | None = None,
                    context: str | None = None, restart: bool = False,
                    timeout_seconds: int | None = None, env: Mapping[str, str] | None = None,
                    on_output_limit: OnOutputLimit | None = None, network: bool = False,
                    install_packages: bool = False, approval_id: str | None = None,
                    credentials: Sequence[str] = ()) -> CodeOutput:
        """Starts such code, and gives its output as it comes."""
        return CodeOutput(self._lease.transport, self._lease.tool_request("sandbox.run_code", dict(
            code=code, language=language, context=context, restart=restart,
            timeout_seconds=timeout_seconds, env=dict(env) if env else None,
            on_output_limit=on_output_limit, network=network, install_packages=install_packages,
            approval_id=approval_id, credentials=list(credentials) or None)))

    def _stream(self, tool: str, arguments: Json) -> Output:
        return Output(self._lease.transport, self._lease.tool_request(tool, arguments))

    def start(self, command: Sequence[str], *, working_directory: str | None = None,
              env: Mapping[str, str] | None = None, user: str | None = None,
              terminal: tuple[int, int] | None = None, timeout_seconds: int | None = None,
              network: bool = False, install_packages: bool = False,
              approval_id: str | None = None, idempotency_key: str | None = None,
              credentials: Sequence[str] = ()) -> Process:
        """Starts a process, on a `terminal` of so many columns and rows if one is given.

        The same `idempotency_key` again gives the same process.
        """
        request = self._lease.tool_request("process.start", _launch(
            command, working_directory, env, user, terminal, timeout_seconds=timeout_seconds,
            network=network, install_packages=install_packages, approval_id=approval_id,
            credentials=list(credentials) or None))
        return Process(self._lease, self._lease.transport.call(request.keyed(idempotency_key)))

    def start_attached(self, command: Sequence[str], *, working_directory: str | None = None,
                       env: Mapping[str, str] | None = None, user: str | None = None,
                       terminal: tuple[int, int] | None = None, timeout_seconds: int | None = None,
                       network: bool = False, install_packages: bool = False,
                       approval_id: str | None = None, kill_on_detach: bool = True,
                       credentials: Sequence[str] = ()) -> Attachment:
        """Starts a process that is attached from its first byte, so that none is dropped."""
        return Attachment(self._lease, {"kill_on_detach": kill_on_detach, "start": _launch(
            command, working_directory, env, user, terminal, timeout_seconds=timeout_seconds,
            network=network, install_packages=install_packages, approval_id=approval_id,
            credentials=list(credentials) or None)})

    def processes(self) -> list[ProcessInfo]:
        """Lists the sandbox's processes, with those that have ended."""
        return _process.listing(self._lease)

    def process(self, process_id: str) -> Process:
        """Finds a process that was started earlier."""
        for found in self.processes():
            if found.process_id == process_id:
                return Process(self._lease, {"process_id": process_id, "pid": found.pid})
        raise errors.NotFound(f"this sandbox has no process {process_id!r}")

    def wait_for_port(self, port: int, timeout: float = 60) -> None:
        """Returns once something inside accepts a connection, or raises TimeoutError."""
        _forward.wait_for_port(self._lease, port, timeout)

    def forward(self, port: int, local_port: int = 0, *, host: str = "127.0.0.1") -> Forward:
        """Listens on this machine, by default on a free port, and carries TCP to `port` inside."""
        return Forward(self._lease, port, host, local_port)

    def open_port(self, port: int) -> Port:
        """Gives `port` a new secret URL at the server's ingress, until the lease ends."""
        return parse(Port, self._lease.transport.call(
            self._lease.request("POST", "ports", json={"port": port})))

    def ports(self) -> list[PortInfo]:
        """Lists the ports that are open at the ingress. Their URLs are not shown again."""
        reply = self._lease.transport.call(self._lease.request("GET", "ports", idempotent=True))
        return [parse(PortInfo, item) for item in reply["ports"]]

    def close_port(self, port: int) -> None:
        """Ends a port's URLs, and their connections."""
        self._lease.transport.call(self._lease.request("DELETE", f"ports/{segment(str(port))}"))

    def fetch(self, url: str, *, method: str | None = None,
              headers: Mapping[str, str] | None = None, body: str | None = None,
              credential: str | None = None, approval_id: str | None = None) -> FetchResult:
        """Has the server make an HTTP request, with one of its credentials if named."""
        return parse(FetchResult, self.call(
            "http.fetch", url=url, method=method, headers=dict(headers or {}), body=body,
            credential=credential, approval_id=approval_id))

    def write(self, path: str, data: str | bytes | BinaryIO, *, mode: int | None = None) -> None:
        """Writes a file of the workspace, whole or not at all. Text goes as UTF-8."""
        _files.write(self._lease, relative(path), data.encode() if isinstance(data, str) else data,
                     mode)

    def read(self, path: str) -> bytes:
        """Returns all of a file of the workspace."""
        return _files.read(self._lease, relative(path))

    def list_files(self, path: str = ".", *, recursive: bool = False) -> Listing:
        """Lists up to 1000 entries of a directory."""
        return _files.listing(self._lease, relative(path), recursive)

    def upload(self, source: LocalPath, path: str | None = None, *,
               exclude: Sequence[str] = ()) -> None:
        """Copies a local file or directory to `path`, which by default is its own name.

        `exclude` holds patterns of names to leave out, such as ".git" or "*.pyc".
        """
        _files.upload(self._lease, Path(source), relative(_files.destination(source, path)),
                      [exclude] if isinstance(exclude, str) else exclude)

    def download(self, path: str, target: LocalPath | None = None) -> list[Path]:
        """Copies a file or directory to `target`, by default its own name. Returns the files."""
        path = relative(path.rstrip("/") or path or ".")
        return _files.download(self._lease, path, *_files.places(path, target))

    def export(self, path: str, *, filename: str | None = None,
               media_type: str | None = None) -> ArtifactRef:
        """Stores a file of the workspace as an artifact, which outlasts the run."""
        arguments = {"path": relative(path), "filename": filename, "media_type": media_type}
        return parse(ArtifactRef, self._lease.call("artifact.export", arguments, idempotent=True))

    def import_artifact(self, artifact: ArtifactRef | str, path: str) -> None:
        """Puts an artifact's bytes in the workspace."""
        arguments = {"artifact_id": id_of(artifact), "path": relative(path)}
        self._lease.call("artifact.import", arguments, idempotent=True)

    def snapshot(self, *, name: str | None = None, memory: bool = False,
                 idempotency_key: str | None = None) -> Snapshot:
        """Stores the run's files, and with `memory` its processes, for new runs to start from."""
        request = self._lease.request("POST", "snapshots", patient=True,
                                      json=given({"name": name, "memory": memory}))
        return parse(Snapshot, self._lease.transport.call(request.keyed(idempotency_key)))

    def fork(self, count: int = 1, *, memory: bool = False) -> list[Run]:
        """Copies the run's files, and with `memory` its processes, into new runs. Finish each."""
        transport = self._lease.transport
        reply = transport.call(self._lease.request("POST", "fork", patient=True,
                                                   json={"count": count, "memory": memory}))
        return [Run(Lease(transport, granted)) for granted in reply["runs"]]

    def interrupt(self) -> None:
        """Kills the running command, and keeps the workspace."""
        self._lease.transport.call(self._lease.request("POST", "interrupt"))

    def suspend(self) -> None:
        """Gives up the lease and the sandbox. A run with `keep` stores its work first."""
        self._lease.end("suspend")

    def resume(self) -> None:
        """Takes a new lease, with only what was kept. Fails if somebody else has done so."""
        self._lease.resume()

    def finish(self, attach: Sequence[ArtifactRef | str] = ()) -> None:
        """Ends the run. The exports in `attach` are kept until they are deleted."""
        self._lease.end("finish", {"attach": [id_of(artifact) for artifact in attach]})

    def cancel(self) -> None:
        """Ends the run as cancelled."""
        self._lease.end("cancel")

    def __enter__(self) -> Run:
        return self

    def __exit__(self, _kind: object, raised: BaseException | None, _traceback: object) -> None:
        # Finishing deletes what a run has kept, which an approval or a lapse must not cost.
        keeps = self._lease.keeps
        try:
            if self.info.state == "active" and keeps and raised:
                self.suspend()
            elif self.info.state == "active" or (self.info.state == "suspended" and not keeps):
                self.finish()
        except (errors.RunNotActive, errors.LeaseLost):
            pass  # It has ended already, or is another holder's to end.
        except errors.GloveboxError:
            if not raised:
                raise
        finally:
            self._lease.let_go()
