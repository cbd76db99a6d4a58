"""Loaded by Schemathesis, in its own virtual environment."""

import schemathesis
from schemathesis.core.failures import AcceptedNegativeData


@schemathesis.hook
def filter_failure(context, failure, case, response):
    """The document says in words that a tool takes an empty argument for an absent one. To say it
    in the schemas would spoil the types of generated clients."""
    has_empty_argument = "/tools/" in case.path and isinstance(case.body, dict) and any(
        value in ("", [], {}) for value in case.body.values())
    return not (isinstance(failure, AcceptedNegativeData) and has_empty_argument)
