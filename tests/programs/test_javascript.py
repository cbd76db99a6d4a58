"""JavaScript contexts, on the image that has Node."""

import pytest

from harness.cells import cell, printed, value

pytestmark = [pytest.mark.long, pytest.mark.once]
JS = {"language": "javascript"}


@pytest.fixture
def run(server):
    with server.api.start_run(image="programs") as started:
        yield started


def test_declarations_last_and_can_be_made_again(run):
    assert value(run, "const x = 1; function f() { return {x} }; f()", **JS) == "{ x: 1 }"
    assert value(run, "const x = await Promise.resolve(2); f()", **JS) == "{ x: 2 }"
    assert printed(run, "console.log(1); require('child_process').execSync('cat; echo 2', "
                        "{stdio: 'inherit'}); console.log('é'.repeat(2e5))", **JS
                   ) == "1\n2\n" + "é" * 200_000 + "\n"
    assert value(run, "process.env.A", env={"A": "b"}, **JS) == "'b'"
    assert cell(run, "process.env.A", **JS)["results"] == []
    (image,) = cell(run, "Buffer.from('89504e47', 'hex')", **JS)["results"]
    assert image["png"] == "iVBORw=="


def test_imports_and_the_bridge(run):
    run.put("mine.mjs", b"export default 1; export const b = 2").ok()
    assert value(run, "import a, {b as c} from './mine.mjs'\nimport * as os from 'node:os'\n"
                      "[a, c, os.EOL, (await import('path')).sep, 'import(1)']", **JS
                 ) == "[ 1, 2, '\\n', '/', 'import(1)' ]"
    result = cell(run, "const {call} = require('glovebox_bridge')\n"
                       "await call('workspace.write_text', {path: 'a', content: 'x'})\n"
                       "await call('nonsense')", **JS)
    assert result["error"]["name"] == "ToolError" and run.get("a").body == b"x"


def test_errors_timeouts_and_exits(run):
    printed(run, "let x = 41; function f() { throw new TypeError('no') }", **JS)
    error = cell(run, "f()", **JS)["error"]
    assert (error["name"], error["value"]) == ("TypeError", "no")
    assert len(error["traceback"].splitlines()) == 3
    for code in "while (true);", "await new Promise(() => {})":
        assert cell(run, code, timeout_seconds=1, **JS)["timed_out"]
        assert value(run, "x", **JS) == "41"
    result = cell(run, "process.exit(3)", **JS)
    assert (result["exit_code"], result["error"]["name"]) == (3, "ContextEnded")
