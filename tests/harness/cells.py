"""Calls of sandbox.run_code."""

from .api import Stream, output


def cell(run, code, **arguments):
    return run.tool("sandbox.run_code", code=code, **arguments).ok()


def printed(run, code, **arguments):
    """The standard output of code that must succeed."""
    return output(cell(run, code, **arguments))


def value(run, code, **arguments):
    """The text of the last expression of code that must succeed."""
    result = cell(run, code, **arguments)
    assert result["exit_code"] == 0 and result["results"][-1]["is_main"], result
    return result["results"][-1]["text"]


def stream_cell(run, code, **arguments):
    return Stream(run.api.send("POST", f"{run.path}/tools/sandbox.run_code",
                               {"code": code, **arguments}, {"Accept": "text/event-stream"}))
