"""Loaded by Schemathesis, in its own virtual environment."""

import schemathesis
from schemathesis.core.failures import AcceptedNegativeData
from schemathesis.openapi.checks import EnsureResourceAvailability


@schemathesis.hook
def filter_failure(context, failure, case, response):
    body = case.body if isinstance(case.body, dict) else {}
    if isinstance(failure, AcceptedNegativeData):
        # The document says in words that a tool takes an empty argument for an absent one. To say
        # it in the schemas would spoil the types of generated clients.
        has_empty_argument = any(value in ("", [], {}) for value in body.values())
        return not ("/tools/" in case.path and has_empty_argument)
    if isinstance(failure, EnsureResourceAvailability):
        # What is missing is then the run that the body names, and not the new artifact.
        return not (case.path.endswith("/claim") and "no such run" in response.text)
    return True


@schemathesis.hook
def before_load_schema(context, document):
    """Links a run to every route under it, since Schemathesis infers only a few of those links."""
    routes = [(path, operation) for path, methods in document["paths"].items()
              for operation in methods.values()]
    links = {operation["operationId"]: {"operationId": operation["operationId"],
                                        "parameters": {"path.run": "$response.body#/run_id"}}
             for path, operation in routes if path.startswith("/v1/runs/{run}")}
    document["paths"]["/v1/runs"]["post"]["responses"]["201"]["links"] = links
    document["paths"]["/v1/runs/{run}/resume"]["post"]["responses"]["200"]["links"] = links
