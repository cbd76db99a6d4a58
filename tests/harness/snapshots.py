"""Snapshots through the API, and a look at what the server has stored of them."""

from .api import Run, output


def take(run, key=None, **settings):
    return run.post("snapshots", settings, {"Idempotency-Key": key} if key else None)


def listed(api, query=""):
    return api.request("GET", f"/v1/snapshots?{query}").ok()["snapshots"]


def fork(run, **settings):
    return [Run(run.api, created) for created in run.post("fork", settings).ok()["runs"]]


def read(run, script):
    return output(run.sh(script))


def note(result):
    """What a result says of the restore before it, or None."""
    notes = [event["message"] for event in result.get("sandbox_events", [])
             if event["kind"] == "RESTARTED"]
    assert len(notes) <= 1, notes
    return notes[0] if notes else None


def stored_files(server):
    """Whole and partial objects of the filesystem store, by name."""
    return {path.name: path
            for path in (server.state_dir / "worker/artifacts/.snapshots").glob("*/*/*/*")}
