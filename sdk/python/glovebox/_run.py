"""A run: one sandbox at a time, and the tools that work on it."""

from __future__ import annotations

import base64
import os
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, Literal

from . import _files, errors
from ._lease import Lease
from ._output import Output
from ._transfer import LocalPath
from ._types import ArtifactRef, CommandResult, FetchResult, Json, Listing, RunInfo, parse

Language = Literal["python", "bash"]
STDERR_SHOWN = 2000


def id_of(artifact: ArtifactRef | str) -> str:
    return artifact if isinstance(artifact, str) else artifact.artifact_id


def _arguments(stdin: str | bytes | None, **others: Any) -> Json:
    if isinstance(stdin, bytes):
        return {"stdin_base64": base64.b64encode(stdin).decode(), **others}
    return {"stdin": stdin, **others}


def _argv(command: Sequence[str]) -> list[str]:
    return ["bash", "-c", command] if isinstance(command, str) else list(command)


def _conclude(reply: Json, check: bool) -> CommandResult:
    result = parse(CommandResult, reply)
    if check and not result.ok:
        end = f"was killed by {result.killed_by}" if result.killed_by else (
            f"exited with {result.exit_code}")
        error = errors.CommandFailed(f"the command {end}\n{result.stderr[-STDERR_SHOWN:]}".strip())
        error.result = result
        raise error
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

    def call(self, tool: str, /, **arguments: Any) -> Json:
        """Calls any tool by its name, and returns its result as it came."""
        return self._lease.call(tool, arguments)

    def command(self, command: Sequence[str], *, stdin: str | bytes | None = None,
                working_directory: str | None = None, timeout_seconds: int | None = None,
                maximum_output_bytes: int | None = None, network: bool = False,
                install_packages: bool = False, approval_id: str | None = None,
                check: bool = False) -> CommandResult:
        """Runs a program with its arguments. One string is a line for bash."""
        return _conclude(self._lease.call("sandbox.run_command", _arguments(
            stdin, command=_argv(command), working_directory=working_directory,
            timeout_seconds=timeout_seconds, maximum_output_bytes=maximum_output_bytes,
            network=network, install_packages=install_packages, approval_id=approval_id)), check)

    def stream(self, command: Sequence[str], *, stdin: str | bytes | None = None,
               working_directory: str | None = None, timeout_seconds: int | None = None,
               maximum_output_bytes: int | None = None, network: bool = False,
               install_packages: bool = False, approval_id: str | None = None) -> Output:
        """Starts a command, and gives its output as it comes."""
        return self._stream("sandbox.run_command", _arguments(
            stdin, command=_argv(command), working_directory=working_directory,
            timeout_seconds=timeout_seconds, maximum_output_bytes=maximum_output_bytes,
            network=network, install_packages=install_packages, approval_id=approval_id))

    def script(self, source: str, *, language: Language = "python",
               stdin: str | bytes | None = None, timeout_seconds: int | None = None,
               approval_id: str | None = None, check: bool = False) -> CommandResult:
        """Runs a script, which may call other tools over the bridge."""
        return _conclude(self._lease.call("sandbox.run_script", _arguments(
            stdin, source=source, language=language, timeout_seconds=timeout_seconds,
            approval_id=approval_id)), check)

    def stream_script(self, source: str, *, language: Language = "python",
                      stdin: str | bytes | None = None, timeout_seconds: int | None = None,
                      approval_id: str | None = None) -> Output:
        """Starts a script, and gives its output as it comes."""
        return self._stream("sandbox.run_script", _arguments(
            stdin, source=source, language=language, timeout_seconds=timeout_seconds,
            approval_id=approval_id))

    def _stream(self, tool: str, arguments: Json) -> Output:
        return Output(self._lease.transport, self._lease.tool_request(tool, arguments))

    def fetch(self, url: str, *, method: str | None = None,
              headers: Mapping[str, str] | None = None, body: str | None = None,
              credential: str | None = None, approval_id: str | None = None) -> FetchResult:
        """Has the server make an HTTP request, with one of its credentials if named."""
        return parse(FetchResult, self.call(
            "http.fetch", url=url, method=method, headers=dict(headers or {}), body=body,
            credential=credential, approval_id=approval_id))

    def write(self, path: str, data: str | bytes | BinaryIO, *, mode: int | None = None) -> None:
        """Writes a file of the workspace, whole or not at all. Text goes as UTF-8."""
        _files.write(self._lease, path, data.encode() if isinstance(data, str) else data, mode)

    def read(self, path: str) -> bytes:
        """Returns all of a file of the workspace."""
        return _files.read(self._lease, path)

    def list_files(self, path: str = ".", *, recursive: bool = False) -> Listing:
        """Lists up to 1000 entries of a directory."""
        return _files.listing(self._lease, path, recursive)

    def upload(self, source: LocalPath, path: str | None = None, *,
               exclude: Sequence[str] = ()) -> None:
        """Copies a local file or directory to `path`, which by default is its own name.

        `exclude` holds patterns of names to leave out, such as ".git" or "*.pyc".
        """
        name = _files.escape(os.fsencode(os.path.basename(os.path.abspath(source))))
        if path and (path == "." or path.endswith("/")) and not os.path.isdir(source):
            path = name if path == "." else path + name
        _files.upload(self._lease, Path(source), (path or name).rstrip("/"),
                      [exclude] if isinstance(exclude, str) else exclude)

    def download(self, path: str, target: LocalPath | None = None) -> list[Path]:
        """Copies a file or directory to `target`, by default its own name. Returns the files."""
        path = path.rstrip("/") or path or "."
        name = os.fsdecode(_files.unescape(PurePosixPath(path).name))
        place = Path(name if target is None else target)
        is_directory = target is not None and os.fspath(target).endswith("/")
        return _files.download(self._lease, path, place, place / name if is_directory else place)

    def export(self, path: str, *, filename: str | None = None,
               media_type: str | None = None) -> ArtifactRef:
        """Stores a file of the workspace as an artifact, which outlasts the run."""
        arguments = {"path": path, "filename": filename, "media_type": media_type}
        return parse(ArtifactRef, self._lease.call("artifact.export", arguments, idempotent=True))

    def import_artifact(self, artifact: ArtifactRef | str, path: str) -> None:
        """Puts an artifact's bytes in the workspace."""
        self._lease.call("artifact.import", {"artifact_id": id_of(artifact), "path": path},
                         idempotent=True)

    def interrupt(self) -> None:
        """Kills the running command, and keeps the workspace."""
        self._lease.transport.call(self._lease.request("POST", "interrupt"))

    def suspend(self) -> None:
        """Gives up the lease, and the workspace with it."""
        self._lease.end("suspend")

    def resume(self) -> None:
        """Takes a new lease, with an empty workspace. Fails if somebody else has done so."""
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
        try:
            if self.info.state in ("active", "suspended"):
                self.finish()
        except (errors.RunNotActive, errors.LeaseLost):
            pass  # It has ended already, or is another holder's to end.
        except errors.GloveboxError:
            if not raised:
                raise
        finally:
            self._lease.let_go()
