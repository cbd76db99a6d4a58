"""Run an agent's code in a Glovebox sandbox.

    with Glovebox().run() as run:
        print(run.command(["python3", "-c", "print(6 * 7)"]).stdout)
"""

from . import errors
from ._async import (
    AsyncAttachment, AsyncCodeOutput, AsyncFileSystem, AsyncForward, AsyncGlovebox, AsyncOutput,
    AsyncProcess, AsyncRun, AsyncWatch,
)
from ._attachment import Attachment
from ._client import Glovebox
from ._code import CodeError, CodeResult, Display
from ._forward import Forward
from ._fs import FileSystem, Watch
from ._output import Chunk, CodeOutput, Output
from ._process import Process
from ._run import Run
from ._types import (
    Approval, Artifact, ArtifactRef, CommandResult, Destination, Entry, FetchResult, FileChange,
    FileEvent, FileInfo, FileListing, Limits, Listing, McpServer, OutputArtifacts, Port, PortInfo,
    ProcessInfo, ProcessOutput, ProcessResult, ProcessUsage, RefusedHost, RunInfo, SandboxEvent,
    Snapshot, Tenant, TenantUsage, Usage,
)
from .errors import GloveboxError

__all__ = [
    "Approval", "Artifact", "ArtifactRef", "AsyncAttachment", "AsyncCodeOutput", "AsyncFileSystem",
    "AsyncForward", "AsyncGlovebox", "AsyncOutput", "AsyncProcess", "AsyncRun", "AsyncWatch",
    "Attachment", "Chunk", "CodeError", "CodeOutput", "CodeResult", "CommandResult", "Destination",
    "Display", "Entry", "FetchResult", "FileChange", "FileEvent", "FileInfo", "FileListing",
    "FileSystem", "Forward", "Glovebox", "GloveboxError", "Limits", "Listing", "McpServer",
    "Output", "OutputArtifacts", "Port", "PortInfo", "Process", "ProcessInfo", "ProcessOutput",
    "ProcessResult", "ProcessUsage", "RefusedHost", "Run", "RunInfo", "SandboxEvent", "Snapshot",
    "Tenant", "TenantUsage", "Usage", "Watch", "errors",
]
