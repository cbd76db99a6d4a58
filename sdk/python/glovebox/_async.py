"""The same client for asyncio, derived from the blocking one.

Each call gets a thread of its own, so that long commands never queue behind one another, and files
are read and hashed off the event loop. Cancelling the task hangs up, which kills the command.
"""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import functools
import threading
from collections.abc import Callable, Coroutine, Generator
from concurrent.futures import Future
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, cast

from . import _cancel
from ._attachment import Attachment
from ._client import CAPACITY_SECONDS, SILENCE_SECONDS, Glovebox
from ._code import CodeResult
from ._forward import Forward
from ._fs import FileSystem, Watch
from ._output import Chunk, Output
from ._process import Process
from ._run import Run
from ._transfer import LocalPath
from ._types import CommandResult, FileEvent, ProcessResult, RunInfo

P = ParamSpec("P")
T = TypeVar("T")
Blocking = TypeVar("Blocking")
Opened = TypeVar("Opened", bound="_Twin[Any]")


async def _in_thread(work: Callable[[], T], *, cancellable: bool = True,
                     undo: Callable[[T], object] | None = None) -> T:
    """Outlasts `work` even when cancelled. `undo` then gets a result that came all the same."""
    cancellation = _cancel.Cancellation()
    outcome: Future[T] = Future()

    def serve() -> None:
        _cancel.current.set(cancellation if cancellable else None)
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    done = asyncio.wrap_future(outcome)
    threading.Thread(target=contextvars.copy_context().run, args=(serve,), name="glovebox").start()
    try:
        await asyncio.wait([done])
    except asyncio.CancelledError:
        cancellation.fire()
        while not done.done():
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.wait([done])
        if not done.exception() and undo:
            await _in_thread(functools.partial(undo, done.result()), cancellable=False)
        raise
    return done.result()


class _Twin(Generic[Blocking]):
    """Wraps a blocking object, and is a context manager as that is."""

    _blocking: Blocking

    def __init__(self, blocking: Blocking) -> None:
        self._blocking = blocking

    async def __aenter__(self: Opened) -> Opened:
        return self

    async def __aexit__(self, *raised: object) -> None:
        await _in_thread(functools.partial(_leave, self._blocking, raised), cancellable=False)


def _leave(blocking: Any, raised: tuple[object, ...]) -> None:
    blocking.__exit__(*raised)


class Opening(Generic[Opened]):
    """Await it, or use it in `async with`. What is `owned` is left again if that is cancelled."""

    def __init__(self, twin: type[Opened], start: Callable[[], object], owned: bool) -> None:
        self._twin, self._start, self._owned = twin, start, owned

    async def __aenter__(self) -> Opened:
        raised = (asyncio.CancelledError, asyncio.CancelledError(), None)
        undo = functools.partial(_leave, raised=raised) if self._owned else None
        self._opened = self._twin(await _in_thread(self._start, undo=undo))
        return self._opened

    async def __aexit__(self, *raised: object) -> None:
        await self._opened.__aexit__(*raised)

    def __await__(self) -> Generator[Any, None, Opened]:
        return self.__aenter__().__await__()


def _awaited(method: Callable[Concatenate[Any, P], T], cancellable: bool = True
             ) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    @functools.wraps(method)
    async def call(self: Any, /, *arguments: P.args, **options: P.kwargs) -> T:
        return await _in_thread(lambda: method(self._blocking, *arguments, **options),
                                cancellable=cancellable)
    return call


def _opened(method: Callable[Concatenate[Any, P], object], twin: type[Opened], owned: bool = True
            ) -> Callable[Concatenate[Any, P], Opening[Opened]]:
    @functools.wraps(method)
    def call(self: Any, /, *arguments: P.args, **options: P.kwargs) -> Opening[Opened]:
        return Opening(twin, lambda: method(self._blocking, *arguments, **options), owned)
    return call


def _forked(method: Callable[Concatenate[Any, P], list[Run]]
            ) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, list[AsyncRun]]]:
    def cancel_all(runs: list[Run]) -> None:
        for run in runs:
            run.cancel()

    @functools.wraps(method)
    async def call(self: Any, /, *arguments: P.args, **options: P.kwargs) -> list[AsyncRun]:
        runs = await _in_thread(lambda: method(self._blocking, *arguments, **options),
                                undo=cancel_all)
        return [AsyncRun(run) for run in runs]
    return call


class AsyncOutput(_Twin[Output]):
    """`Output`, for `async for`."""

    close = _awaited(Output.close)

    @property
    def result(self) -> CommandResult:
        return self._blocking.result

    def __aiter__(self) -> AsyncOutput:
        return self

    async def __anext__(self) -> Chunk:
        if chunk := await _in_thread(self._blocking._next):
            return chunk
        raise StopAsyncIteration


class AsyncCodeOutput(AsyncOutput):
    """`CodeOutput`, for `async for`."""

    @property
    def result(self) -> CodeResult:
        return cast(CodeResult, super().result)


class AsyncAttachment(_Twin[Attachment]):
    """`Attachment`, for `async for`. Cancelling the wait for a chunk loses none."""

    write = _awaited(Attachment.write)
    signal = _awaited(Attachment.signal)
    resize = _awaited(Attachment.resize)
    close = _awaited(Attachment.close)

    @property
    def process_id(self) -> str:
        return self._blocking.process_id

    @property
    def cursor(self) -> int:
        return self._blocking.cursor

    @property
    def dropped_bytes(self) -> int:
        return self._blocking.dropped_bytes

    @property
    def result(self) -> ProcessResult:
        return self._blocking.result

    def __aiter__(self) -> AsyncAttachment:
        return self

    async def __anext__(self) -> Chunk:
        if chunk := await _in_thread(self._blocking._next, undo=self._blocking._put_back):
            return chunk
        raise StopAsyncIteration


class AsyncProcess(_Twin[Process]):
    """`Process`, with every method awaited. Cancelling one of them leaves the process running."""

    read = _awaited(Process.read)
    wait = _awaited(Process.wait)
    write = _awaited(Process.write)
    resize = _awaited(Process.resize)
    signal = _awaited(Process.signal)
    kill = _awaited(Process.kill, cancellable=False)
    attach = _opened(Process.attach, AsyncAttachment)

    @property
    def id(self) -> str:
        return self._blocking.id

    @property
    def pid(self) -> int:
        return self._blocking.pid

    @property
    def workspace_fresh(self) -> bool:
        return self._blocking.workspace_fresh


class AsyncForward(_Twin[Forward]):
    """`Forward`, for `async with`."""

    close = _awaited(Forward.close)

    @property
    def address(self) -> tuple[str, int]:
        return self._blocking.address

    @property
    def url(self) -> str:
        return self._blocking.url


class AsyncWatch(_Twin[Watch]):
    """`Watch`, for `async for`. Cancelling the wait for a change closes it."""

    close = _awaited(Watch.close)

    def __aiter__(self) -> AsyncWatch:
        return self

    async def __anext__(self) -> FileEvent:
        if event := await _in_thread(self._blocking._next):
            return event
        raise StopAsyncIteration


class AsyncFileSystem:
    """`FileSystem`, with every method awaited."""

    def __init__(self, blocking: FileSystem) -> None:
        self._blocking = blocking

    read = _awaited(FileSystem.read)
    write = _awaited(FileSystem.write)
    stat = _awaited(FileSystem.stat)
    list = _awaited(FileSystem.list)
    mkdir = _awaited(FileSystem.mkdir)
    move = _awaited(FileSystem.move)
    remove = _awaited(FileSystem.remove)
    watch = _opened(FileSystem.watch, AsyncWatch)
    upload = _awaited(FileSystem.upload)
    download = _awaited(FileSystem.download)


class AsyncRun(_Twin[Run]):
    """`Run`, with every method awaited."""

    call = _awaited(Run.call)
    command = _awaited(Run.command)
    stream = _opened(Run.stream, AsyncOutput)
    script = _awaited(Run.script)
    stream_script = _opened(Run.stream_script, AsyncOutput)
    code = _awaited(Run.code)
    stream_code = _opened(Run.stream_code, AsyncCodeOutput)
    start = _opened(Run.start, AsyncProcess)
    start_attached = _opened(Run.start_attached, AsyncAttachment)
    process = _opened(Run.process, AsyncProcess, owned=False)
    processes = _awaited(Run.processes)
    wait_for_port = _awaited(Run.wait_for_port)
    forward = _opened(Run.forward, AsyncForward)
    open_port = _awaited(Run.open_port)
    ports = _awaited(Run.ports)
    close_port = _awaited(Run.close_port)
    fetch = _awaited(Run.fetch)
    write = _awaited(Run.write)
    read = _awaited(Run.read)
    list_files = _awaited(Run.list_files)
    upload = _awaited(Run.upload)
    download = _awaited(Run.download)
    export = _awaited(Run.export)
    import_artifact = _awaited(Run.import_artifact)
    snapshot = _awaited(Run.snapshot)
    fork = _forked(Run.fork)
    interrupt = _awaited(Run.interrupt)
    suspend = _awaited(Run.suspend, cancellable=False)
    resume = _awaited(Run.resume)
    finish = _awaited(Run.finish, cancellable=False)
    cancel = _awaited(Run.cancel, cancellable=False)

    @property
    def id(self) -> str:
        return self._blocking.id

    @property
    def info(self) -> RunInfo:
        return self._blocking.info

    @property
    def fs(self) -> AsyncFileSystem:
        return AsyncFileSystem(self._blocking.fs)


class AsyncGlovebox(_Twin[Glovebox]):
    """`Glovebox`, with every method awaited."""

    def __init__(self, url: str | None = None, token: str | None = None, *,
                 ca_file: LocalPath | None = None, capacity_timeout: float = CAPACITY_SECONDS,
                 timeout: float = SILENCE_SECONDS) -> None:
        super().__init__(Glovebox(url, token, ca_file=ca_file, capacity_timeout=capacity_timeout,
                                  timeout=timeout))

    run = _opened(Glovebox.run, AsyncRun)
    resume = _opened(Glovebox.resume, AsyncRun)
    run_info = _awaited(Glovebox.run_info)
    runs = _awaited(Glovebox.runs)
    snapshots = _awaited(Glovebox.snapshots)
    snapshot = _awaited(Glovebox.snapshot)
    delete_snapshot = _awaited(Glovebox.delete_snapshot)
    tenant = _awaited(Glovebox.tenant)
    upload_artifact = _awaited(Glovebox.upload_artifact)
    read_artifact = _awaited(Glovebox.read_artifact)
    download_artifact = _awaited(Glovebox.download_artifact)
    artifact = _awaited(Glovebox.artifact)
    artifacts = _awaited(Glovebox.artifacts)
    delete_artifact = _awaited(Glovebox.delete_artifact)
    approvals = _awaited(Glovebox.approvals)
    add_mcp_server = _awaited(Glovebox.add_mcp_server)
    mcp_servers = _awaited(Glovebox.mcp_servers)
    remove_mcp_server = _awaited(Glovebox.remove_mcp_server)
    approve = _awaited(Glovebox.approve)
    deny = _awaited(Glovebox.deny)
    close = _awaited(Glovebox.close)
