"""sandbox.run_code with the libraries of the data image, and through the Python client."""

import asyncio
import base64
import json

import pytest

from harness.api import output
from harness.cells import cell, printed, value
from harness.openapi import DocumentedApi
from harness.sdk import SOURCE, glovebox
from harness.wheel import wheel

PNG = b"\x89PNG"


@pytest.fixture(scope="module")
def run(server):
    with DocumentedApi(server.url).start_run(image="data") as started:
        yield started


def images(result):
    assert result["exit_code"] == 0 and result["stderr"] == "", result
    return [base64.b64decode(each.get("png", ""))[:4] for each in result["results"]]


@pytest.mark.once
def test_tables_and_figures_are_results(run):
    printed(run, "import matplotlib; matplotlib.use('Agg')\n"
                 "import pandas as pd, matplotlib.pyplot as plt\n"
                 "df = pd.DataFrame({f'column{n}': [n, 2] for n in range(15)})")
    (table,) = cell(run, "df.describe()")["results"]
    assert "column7" in table["text"] and "mean" in table["text"] and "<table" in table["html"]
    shown = cell(run, "df.plot(); plt.show(); display(1); plt.plot([1]); plt.show()")
    assert images(shown) == [PNG, b"", PNG] and shown["files_changed"] == []
    assert images(cell(run, "figure, axes = plt.subplots()\naxes.plot([1]);")) == [PNG]
    assert images(cell(run, "plt.plot([1]); plt.savefig('a.png'); plt.close()")) == []
    assert images(cell(run, "plt.plot([1])\nplt.gcf()")) == images(cell(run, "figure")) == [PNG]
    error = cell(run, "plt.plot([1])\ndf['missing']")["error"]
    assert error["name"] == "KeyError" and error["traceback"].count("\n") < 25
    assert images(cell(run, "")) == []


@pytest.mark.once
def test_ipythons_syntax_and_displays(run):
    printed(run, "name = 'x y'\nIn = 5")
    assert printed(run, "print(1)\n!echo {name}\nprint(2)") == "1\nx y\n2\n"
    assert value(run, "lines = !seq 2\nlines, In") == "(['1', '2'], 5)"
    timed = cell(run, "%time 6 * 7")
    assert "Wall time" in timed["stdout"] and timed["results"][0]["text"] == "42"
    error = cell(run, "%%time\n1 / 0")["error"]
    assert error["name"] == "ZeroDivisionError" and "IPython" not in error["traceback"]
    assert cell(run, "%nonsense")["error"]["name"] == "UsageError"
    assert cell(run, "x = (")["error"]["name"] == "SyntaxError"
    shown = cell(run, "%matplotlib inline\nfrom IPython.display import HTML, Markdown, display\n"
                      "import matplotlib.pyplot as plt\nplt.plot([1])\n"
                      "display(HTML('<i>'), plt.gcf()); plt.close()\nMarkdown('*a*')")
    assert images(shown) == [b"", PNG, b""]
    assert (shown["results"][0]["html"], shown["results"][2]["markdown"]) == ("<i>", "*a*")
    result = cell(run, "!sleep 99\nname = None", timeout_seconds=1)
    assert result["timed_out"] and value(run, "name") == "'x y'"
    assert cell(run, "exit(4)")["exit_code"] == 4


@pytest.mark.long
def test_a_package_can_be_imported_as_soon_as_pip_has_installed_it(run):
    run.put("tiny-1-py3-none-any.whl", wheel()).ok()
    assert value(run, "!pip install -q --no-index tiny-*.whl\nimport tiny\ntiny.ANSWER",
                 context="pip") == "42"


def test_an_interrupted_await_cleans_up_in_its_own_call(run):
    printed(run, "import asyncio, os")
    result = cell(run, "loop = asyncio.get_running_loop()\n"
                       "loop.call_soon(os.kill, os.getpid(), 2)\n"
                       "try: await asyncio.sleep(600)\nfinally: print('closed')")
    assert (result["stdout"], result["error"]["name"]) == ("closed\n", "KeyboardInterrupt")
    assert printed(run, "await asyncio.sleep(0)") == ""


def test_json_of_very_many_values_becomes_artifacts(run):
    first, *_, last = cell(run, "display(*[{'application/json': {'a': [{}] * 15000}}] * 9, "
                                "raw=True)")["results"]
    assert len(first["json"]["a"]) == 15000 and "json" not in last and last["artifacts"]["json"]


def test_the_python_client(server):
    with glovebox.Glovebox(server.url) as box, box.run() as run:
        assert run.code("x = 6").context_fresh and run.code("x * 7").text == "42"
        (large,) = run.code("'x' * 99999").results
        assert box.read_artifact(large.artifacts["text"]) == repr("x" * 99999).encode()
        with pytest.raises(glovebox.errors.CommandFailed, match="NameError") as raised:
            run.code("x", context="other", check=True)
        assert raised.value.result.error.name == "NameError"
        with run.stream_code("echo a", language="bash") as output:
            assert [chunk.text for chunk in output] == ["a\n"] and output.result.context_fresh

    async def main():
        async with glovebox.AsyncGlovebox(server.url) as box, box.run() as run:
            await run.code("x = 6")
            async with run.stream_code("print(x, end='')\nx + 1") as output:
                return [chunk.text async for chunk in output], output.result.text
    assert asyncio.run(main()) == (["6"], "7")


NOTEBOOK = """
import json, sys
from glovebox import CodeResult, _types
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
result = _types.parse(CodeResult, json.load(sys.stdin))
shell = InteractiveShell.instance(user_ns={"result": result})
with capture_output() as seen:
    shell.run_cell("result")
print(json.dumps([seen.stdout, *(each.data for each in seen.outputs)]))
"""


@pytest.mark.once
def test_a_notebook_displays_a_result_and_runs_none_of_its_scripts(run):
    """The image's IPython stands in for the notebook's."""
    result = cell(run, """print('out')
display({'text/html': '"><script>1</script>'}, {'image/png': b'png'}, raw=True)
1 / 0""")
    for file in (SOURCE / "glovebox").glob("*.py"):
        run.put(f"glovebox/{file.name}", file.read_bytes()).ok()
    text, page, image = json.loads(output(run.py(NOTEBOOK, stdin=json.dumps(result))))
    assert "out\n" in text and "ZeroDivisionError" in text
    assert page["text/html"].startswith("<iframe sandbox ") and "<script" not in page["text/html"]
    assert image == {"image/png": "cG5n", "text/plain": "[no text]"}
