"""One exception for each error code of the API."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ._types import CommandResult, Destination, parse


class GloveboxError(Exception):
    """The base of all the others, and the class of a code that is newer than this client."""

    code = "unknown"
    retry_after: float | None = None  # the seconds that the server asked the client to wait

    def __init__(self, message: str, details: Mapping[str, Any] | None = None) -> None:
        super().__init__(message)
        self.details = dict(details or {})
        self.code = self.details.get("code", self.code)

    @property
    def retryable(self) -> bool:
        """True if the server promised that nothing started."""
        return self.details.get("retryable") is True


class ToolValidation(GloveboxError):
    """A tool's arguments, or a path, are wrong."""
    code = "tool_validation"


class BadRequest(GloveboxError):
    """Something other than a tool's arguments is malformed."""
    code = "bad_request"


class TooLarge(GloveboxError):
    """The request is over a limit of size."""
    code = "too_large"


class Unauthenticated(GloveboxError):
    """The token is missing, expired or revoked."""
    code = "unauthenticated"


class Forbidden(GloveboxError):
    """The token lacks a scope."""
    code = "forbidden"


class PolicyDenied(GloveboxError):
    """The operator's policy, or a person, refused the call."""
    code = "policy_denied"


class NotFound(GloveboxError):
    """There is no such run, tool, file, artifact or approval."""
    code = "not_found"


class LeaseLost(GloveboxError):
    """The lease lapsed, or somebody else resumed the run."""
    code = "lease_lost"


class RunNotActive(GloveboxError):
    """The run is suspended or has ended."""
    code = "run_not_active"


class ApprovalRequired(GloveboxError):
    """The run is suspended. Once a person approves, resume it and repeat the call with the id."""
    code = "approval_required"

    @property
    def approval_id(self) -> str:
        return str(self.details["approval_id"])

    @property
    def destinations(self) -> list[Destination]:
        return [parse(Destination, item) for item in self.details["destinations"]]


class WorkspaceLost(GloveboxError):
    """The sandbox is gone, and the run asked to be told."""
    code = "workspace_lost"


class ExecutionRejected(GloveboxError):
    """An unknown image, a limit over its ceiling, or a deadline too near."""
    code = "execution_rejected"


class ArtifactIntegrity(GloveboxError):
    """The bytes of an artifact or a file do not match their digest."""
    code = "artifact_integrity"


class CredentialUnavailable(GloveboxError):
    """The credential is not for this tenant and host."""
    code = "credential_unavailable"


class SandboxEscapeSuspected(GloveboxError):
    """An invariant broke, and the sandbox was destroyed."""
    code = "sandbox_escape_suspected"


class Internal(GloveboxError):
    """The server failed, and its log says why."""
    code = "internal"


class Configuration(GloveboxError):
    """The client's settings, or the server's, cannot work."""
    code = "configuration"


class OutcomeUnknown(GloveboxError):
    """Contact was lost, and the request may have had its effect."""
    code = "outcome_unknown"


class FetchFailed(GloveboxError):
    """An outbound request did not complete, and may have had its effect."""
    code = "fetch_failed"


class ExecutionUnavailable(GloveboxError):
    """The server stayed full, draining or out of reach. Nothing started."""
    code = "execution_unavailable"


class StoreUnavailable(GloveboxError):
    """The database or the artifact store stayed out of reach. Nothing started."""
    code = "store_unavailable"


class QuotaExceeded(GloveboxError):
    """The workspace, or the tenant's storage, is full."""
    code = "quota_exceeded"


class CommandFailed(GloveboxError):
    """For `check=True`: the command was killed, or exited with another status than 0."""
    code = "command_failed"
    result: CommandResult


_CLASSES = {kind.code: kind for kind in GloveboxError.__subclasses__()}


def _from_reply(error: Mapping[str, Any]) -> GloveboxError:
    return _CLASSES.get(error["code"], GloveboxError)(error["message"], error)
