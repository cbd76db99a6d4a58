"""Run an agent's code in a Glovebox sandbox.

    with Glovebox().run() as run:
        print(run.command(["python3", "-c", "print(6 * 7)"]).stdout)
"""

from . import errors
from ._async import AsyncGlovebox, AsyncOutput, AsyncRun
from ._client import Glovebox
from ._output import Chunk, Output
from ._run import Run
from ._types import (
    Approval, Artifact, ArtifactRef, CommandResult, Destination, Entry, FetchResult, FileChange,
    Limits, Listing, OutputArtifacts, RefusedHost, RunInfo, Usage,
)
from .errors import GloveboxError

__all__ = [
    "Approval", "Artifact", "ArtifactRef", "AsyncGlovebox", "AsyncOutput", "AsyncRun", "Chunk",
    "CommandResult", "Destination", "Entry", "FetchResult", "FileChange", "Glovebox",
    "GloveboxError", "Limits", "Listing", "Output", "OutputArtifacts", "RefusedHost", "Run",
    "RunInfo", "Usage", "errors",
]
