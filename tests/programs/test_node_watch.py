"""Node's own watcher, which watches each file once, follows edits from outside."""

import pytest

from harness.waiting import wait_for


@pytest.mark.long
@pytest.mark.once
def test_node_restarts_at_each_edit(server):
    with server.api.start_run(image="programs") as run:
        run.put("app.js", b"require('fs').writeFileSync('ran', 'v0'); setInterval(() => 0, 999)")
        run.tool("process.start", command=["node", "--watch", "app.js"]).ok()
        for version in range(4):
            wait_for(lambda: run.get("ran").body == b"v%d" % version, f"version {version}")
            run.command("sleep", "1")  # Node ignores what follows a change at once.
            run.tool("workspace.edit_text", path="app.js", old=f"'v{version}'",
                     new=f"'v{version + 1}'").ok()
