"""The sandbox "glovebox" for Inspect, which finds this module through its entry point.

    Task(dataset=..., solver=..., sandbox="glovebox")
"""

from __future__ import annotations

import asyncio
import contextlib
import errno
import logging
import os
import posixpath
import shlex
import uuid
from collections.abc import Iterator
from typing import Any, cast

from inspect_ai.util import (
    ExecResult, OutputLimitExceededError, SandboxConnection, SandboxEnvironment,
    SandboxEnvironmentConfigType, SandboxEnvironmentLimits, SandboxTimeoutError,
    SandboxUnavailableError, SandboxUserUnsupportedError, sandboxenv,
)

from . import errors
from ._async import AsyncAttachment, AsyncGlovebox, AsyncRun
from ._client import Glovebox
from ._inspect_config import GloveboxConfig, read_config
from ._types import Limits, ProcessResult

__all__ = ["GloveboxConfig", "GloveboxSandbox"]

LABEL = {"inspect": "sample"}
PLAIN_USER = "sandbox"
INLINE_COMMAND_BYTES = 32 * 1024  # under the usual tools.command_bytes
CANNOT_EXECUTE, KILLED = 126, 137
GONE = (errors.WorkspaceLost, errors.RunNotActive, errors.LeaseLost, errors.OutcomeUnknown,
        errors.ExecutionUnavailable)

logger = logging.getLogger(__name__)
_unfinished: set[GloveboxSandbox] = set()


@contextlib.contextmanager
def _sandbox_errors() -> Iterator[None]:
    try:
        yield
    except GONE as error:
        raise SandboxUnavailableError(str(error)) from error
    except (errors.ToolValidation, errors.BadRequest) as error:
        if str(error).startswith("user must") or "no such user" in str(error):
            raise SandboxUserUnsupportedError(str(error)) from error
        raise


@contextlib.contextmanager
def _file_errors(file: str) -> Iterator[None]:
    """The API's errors end in the system's words for their cause. OSError picks the subclass."""
    try:
        with _sandbox_errors():
            yield
    except (errors.NotFound, errors.Forbidden, errors.BadRequest, errors.QuotaExceeded) as error:
        causes = {os.strerror(number): number for number in errno.errorcode}
        classes = {"forbidden": errno.EACCES, "quota_exceeded": errno.ENOSPC}
        cause = str(error).rpartition(": ")[2]
        raise OSError(classes.get(error.code) or causes.get(cause, errno.EINVAL), cause,
                      file) from error


async def _converse(process: AsyncAttachment, stdin: str | bytes) -> tuple[str, str]:
    """Feeds the process while it reads it, and keeps the end of each stream."""
    limit = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE
    streams = {"stdout": bytearray(), "stderr": bytearray()}
    feeding = asyncio.ensure_future(process.write(stdin, end=True))
    try:
        async for chunk in process:
            streams[chunk.stream] += chunk.data
            del streams[chunk.stream][:-limit]
    finally:
        feeding.cancel()
        await asyncio.gather(feeding, return_exceptions=True)
    return streams["stdout"].decode(errors="replace"), streams["stderr"].decode(errors="replace")


def _conclude(program: str, ended: ProcessResult, stdout: str, stderr: str) -> ExecResult[str]:
    if ended.killed_by == "TIMEOUT":
        raise SandboxTimeoutError("the command timed out", stdout + stderr, reason="command")
    if ended.exit_code is None:
        return ExecResult(False, KILLED, stdout, f"{stderr}\nKilled: {ended.killed_by}".lstrip())
    if ended.exit_code == CANNOT_EXECUTE and stderr.strip().endswith(
            f"{program}: {os.strerror(errno.EACCES)}"):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), program)
    return ExecResult(ended.ok, ended.exit_code, stdout, stderr)


def _advise(refusal: str, config: GloveboxConfig) -> str:
    """Gives the one command that brings the task's image, in place of the server's advice."""
    if config.dockerfile:
        return (f"{refusal.partition(': build it as root')[0]}\n"
                f"The image of this task is built with: {config.build_command()}")
    if config.image and "cannot name an image" in refusal:
        return ("Glovebox pulls no image for a task. Import it under a short name, and put that "
                f"name in the task:\nsudo glovebox image import {shlex.quote(config.image)} NAME")
    return refusal


@sandboxenv(name="glovebox")
class GloveboxSandbox(SandboxEnvironment):
    """One sample's run. `run` is there for what Inspect has no method for, such as a snapshot."""

    def __init__(self, client: AsyncGlovebox, run: AsyncRun, config: GloveboxConfig) -> None:
        super().__init__()
        self.run, self._client, self._config = run, client, config
        self._user, self._directory = config.user, config.working_directory

    @classmethod
    def config_files(cls) -> list[str]:
        return ["compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml",
                "Dockerfile"]

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> GloveboxConfig:
        return GloveboxConfig(**config)

    @classmethod
    def default_concurrency(cls) -> int:
        most = 2 * (os.cpu_count() or 1)
        with Glovebox() as client:
            return min(int(client.tenant().settings.get("max_sandboxes") or most), most)

    @classmethod
    async def task_init(cls, task_name: str, config: SandboxEnvironmentConfigType | None) -> None:
        """A run that boots nothing shows a missing image or a denial once, not for each sample."""
        await (await cls._start(task_name, read_config(config)))._finish()

    @classmethod
    async def sample_init(cls, task_name: str, config: SandboxEnvironmentConfigType | None,
                          metadata: dict[str, str]) -> dict[str, SandboxEnvironment]:
        sandbox = await cls._start(task_name, read_config(config))
        try:
            await sandbox._prepare()
        except BaseException:
            await sandbox._finish()
            raise
        return {"default": sandbox}

    @classmethod
    async def sample_cleanup(cls, task_name: str, config: SandboxEnvironmentConfigType | None,
                             environments: dict[str, SandboxEnvironment],
                             interrupted: bool) -> None:
        for environment in environments.values():
            await environment.as_type(cls)._finish()

    @classmethod
    async def task_cleanup(cls, task_name: str, config: SandboxEnvironmentConfigType | None,
                           cleanup: bool) -> None:
        for sandbox in list(_unfinished):
            if cleanup:
                await sandbox._finish()
            else:
                _unfinished.discard(sandbox)
                print(f"Left until its lease lapses: {(await sandbox.connection()).command}")

    @classmethod
    async def cli_cleanup(cls, id: str | None) -> None:
        async with AsyncGlovebox() as client:
            for run in await client.runs(labels=LABEL):
                if run.state in ("active", "suspended") and id in (None, run.run_id):
                    await (await client.resume(run.run_id)).cancel()

    @classmethod
    async def _start(cls, task_name: str, config: GloveboxConfig) -> GloveboxSandbox:
        client = AsyncGlovebox()
        try:
            run = await client.run(
                image=config.image_name(), root=config.root, env=config.env,
                network=config.network, install_packages=config.install_packages,
                limits=cast(Limits, config.limits), on_workspace_loss="fail",
                labels={**LABEL, "inspect_task": task_name[:64]})
        except BaseException as error:
            await client.close()
            if isinstance(error, errors.ExecutionRejected):
                raise errors.ExecutionRejected(_advise(str(error), config), error.details) from None
            raise
        sandbox = cls(client, run, config)
        _unfinished.add(sandbox)
        return sandbox

    async def _prepare(self) -> None:
        config = self._config
        if self._directory:
            await self.run.fs.mkdir(self._directory)
        else:
            self._directory = (await self.run.command(["/bin/sh", "-c", "pwd"],
                                                      check=True)).stdout.rstrip("\n")
        if config.root and not (config.image_name() or config.user or config.working_directory):
            # A task that asks for nothing in particular gets no more than a plain run would.
            handed = await self.run.command(["chown", f"{PLAIN_USER}:", "."], user="root")
            self._user = PLAIN_USER if handed.ok else None
        if config.command:
            await self.run.start(config.command, **self._launch(None, None))

    async def _finish(self) -> None:
        _unfinished.discard(self)
        try:
            await self.run.finish()
        except errors.GloveboxError as error:
            logger.warning("the run %s is left to its lease: %s", self.run.id, error)
        finally:
            await self._client.close()

    def _path(self, path: str | None) -> str:
        return posixpath.join(self._directory or "", path) if path else self._directory or ""

    def _launch(self, cwd: str | None, user: str | None) -> dict[str, Any]:
        return {"working_directory": self._path(cwd), "user": user or self._user}

    async def _vector(self, cmd: list[str], cwd: str | None, user: str | None) -> list[str]:
        """A vector that is too long for the API goes in a script, which removes itself."""
        if "/" in cmd[0]:
            cmd = [posixpath.join(self._path(cwd), cmd[0]), *cmd[1:]]
        if sum(len(word.encode()) + 1 for word in cmd) <= INLINE_COMMAND_BYTES:
            return cmd
        script = f"/tmp/.inspect-{uuid.uuid4().hex}"
        await self.run.fs.write(script, f"/bin/rm -f {script}\nexec {shlex.join(cmd)}\n",
                                mode=0o600, user=user or self._user)
        return ["/bin/sh", script]

    async def exec(self, cmd: list[str], input: str | bytes | None = None, cwd: str | None = None,
                   env: dict[str, str] | None = None, user: str | None = None,
                   timeout: int | None = None, timeout_retry: bool = True,
                   concurrency: bool = True) -> ExecResult[str]:
        """Each is a process, so that several can run at once and no output limit kills one."""
        try:
            with _sandbox_errors():
                vector = await self._vector(cmd, cwd, user)
                async with self.run.start_attached(vector, env=env, timeout_seconds=timeout or None,
                                                   **self._launch(cwd, user)) as process:
                    stdout, stderr = await _converse(process, input or b"")
                    return _conclude(vector[0], process.result, stdout, stderr)
        except (errors.ToolValidation, errors.NotFound) as error:  # such as a missing directory
            return ExecResult(False, CANNOT_EXECUTE, "", str(error))

    async def write_file(self, file: str, contents: str | bytes, *,
                         user: str | None = None) -> None:
        with _file_errors(file):
            await self.run.fs.write(self._path(file), contents, user=user or self._user)

    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> Any:
        try:
            with _file_errors(file):
                data = await self.run.fs.read(self._path(file), user=user or self._user,
                                              max_bytes=SandboxEnvironmentLimits.MAX_READ_FILE_SIZE)
        except errors.TooLarge as error:
            raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR,
                                           None) from error
        return data.decode() if text else data

    async def connection(self, *, user: str | None = None) -> SandboxConnection:
        account = ["--user", user] if (user := user or self._user) else []
        return SandboxConnection(type="glovebox", command=shlex.join(
            ["glovebox", "exec", "-it", *account, self.run.id, "--", "bash", "-l"]))
