"""What an earlier release's users may expect: work for its Python client, to be run in its tree,
and a comparison with what its API said."""

from datetime import datetime, timezone

PRELUDE = """
import asyncio, os, pytest, glovebox
from glovebox import errors
assert glovebox.__file__.startswith(os.getcwd())
box = glovebox.Glovebox()
"""
WORK = """
with box.run(labels={"client": "released"}) as run:
    result = run.command("cat >a; echo é; exit 3", stdin=b"\\xff")
    assert (result.exit_code, result.stdout) == (3, "é\\n")
    assert [(file.path, file.change) for file in result.files_changed] == [("a", "CREATED")]
    assert run.script("print(input())", stdin="typed\\n", check=True).stdout == "typed\\n"
    with run.stream("echo streamed") as output:
        assert "".join(chunk.text for chunk in output) == "streamed\\n"
    assert output.result.ok
    run.upload("include", "headers")
    assert len(run.download("headers", "copy")) == len(os.listdir("include/glovebox"))
    run.import_artifact(box.upload_artifact("include/glovebox/api.h"), "api.h")
    assert run.read("api.h") == run.read("headers/glovebox/api.h")
    with pytest.raises(errors.NotFound):
        run.read("none")
    with pytest.raises(errors.ToolValidation):
        run.write("../a", "")
    kept = run.export("a")
    run.finish(attach=[kept])
assert box.read_artifact(kept) == b"\\xff" and box.artifact(kept) in box.artifacts(run_id=run.id)
box.delete_artifact(kept)

async def main():
    async with glovebox.AsyncGlovebox().run() as run:
        assert (await run.command(["echo", "hello"])).stdout == "hello\\n"
asyncio.run(main())
"""


def assert_holds(now, then, where):
    """A reply may gain fields, and must not lose or change one."""
    if isinstance(then, dict):
        if then.get("state") == "pending" and (
                datetime.fromisoformat(then["expires_at"]) < datetime.now(timezone.utc)):
            then = {**then, "state": "expired"}
        for key, value in then.items():
            assert_holds(now[key], value, f"{where}.{key}")
    elif isinstance(then, list):
        assert len(now) == len(then), where
        for index, value in enumerate(then):
            assert_holds(now[index], value, f"{where}[{index}]")
    else:
        assert now == then, where
