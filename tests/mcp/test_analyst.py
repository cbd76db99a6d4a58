"""An analyst's work through the official clients, on a server that `glovebox setup` left."""

import base64
import json
import subprocess

import pytest

from harness import setup_host
from harness.mcp import Official, blocks, structure
from harness.setup_host import as_user

host = setup_host.host

MESSY = """
import openpyxl
book = openpyxl.Workbook()
for row in [("Sales, second quarter",), (), (" Region ", "Month", "Amount (EUR)"),
            ("north", "April", "1,200.50"), ("North ", "May", 800), ("SOUTH", "April", "n/a"), (),
            ("south", "May", "€ 300"), ("south", "May", "€ 300"), ("Total", None, 2600.5)]:
    book.active.append(row)
book.save("sales.xlsx")
"""
READ_BACK = "import pandas; print(pandas.read_excel('clean-2.xlsx').to_csv(index=False), end='')"


def cell(client, code):
    """Gives the text of the last value, and the images."""
    result = client.call("sandbox_run_code", code=code)
    value = structure(result)
    assert not value.get("error"), value
    return "".join(each.get("text") or "" for each in value["results"]), blocks(result, "image")


def clean_and_chart(client, out):
    tools = {tool["name"]: tool for tool in client.ask("listTools")["tools"]}
    assert "pandas" in tools["sandbox_run_code"]["description"]
    client.ok("folder_copy_in", path="~/in/sales.xlsx")
    assert client.ok("workspace_read_text", path="sales.xlsx")["binary"]
    assert "Total" in cell(client, "import pandas as pd\n"
                                   "raw = pd.read_excel('sales.xlsx', header=2)\nraw")[0]
    cell(client, "raw.columns = ['region', 'month', 'amount']")
    cell(client, "table = raw.dropna(subset=['month']).drop_duplicates().copy()")
    cell(client, "table['region'] = table.region.str.strip().str.title()")
    mistake = client.ok("sandbox_run_code", code="table.amount.astype(float)")
    assert mistake["error"]["name"] == "ValueError" and not mistake["context_fresh"]
    cell(client, "digits = table.amount.astype(str).str.replace(r'[^0-9.]', '', regex=True)")
    cell(client, "table['amount'] = pd.to_numeric(digits, errors='coerce').fillna(0)")
    assert "2000.5" in cell(client, "totals = table.groupby('region').amount.sum()\ntotals")[0]
    said, (draft,) = cell(client, "import matplotlib.pyplot as plt\n"
                                  "axes = totals.plot.bar()\nplt.show()")
    assert base64.b64decode(draft["data"]).startswith(b"\x89PNG") and len(said) < 200
    assert list(out.iterdir()) == [] and client.ask("listResources")["resources"] == []
    cell(client, "axes.set_title('Sales')\naxes.figure.savefig('chart.png')\n"
                 "table.to_excel('clean.xlsx', index=False)")
    for name in ("chart.png", "clean.xlsx"):
        assert client.ok("artifact_export", path=name)["saved_as"] == name


@pytest.mark.long
@pytest.mark.parametrize("first, second", [(2, "python"), ("python", 1)])
def test_a_messy_spreadsheet_becomes_a_chart_and_a_workbook(host, first, second):
    def connect(release):
        entry = json.loads(host.setup("--image", "data").stdout)["mcpServers"]["glovebox"]
        entry["args"] += ["--in", "~/in", "--out", "~/out"]
        return Official(release, [*host.enter, *as_user(65534), "env", f"HOME={home}"], stdio=entry)

    home = host.scratch / "home"
    host.setup("--image", "data")
    made = host.run(host.program, "run", "--out", home / "in", "python", "-c", MESSY)
    assert made.returncode == 0, made.stderr
    subprocess.run(["chown", "-R", "nobody", home], check=True)
    with connect(first) as client:
        clean_and_chart(client, home / "out")
    host.stop()
    with connect(second) as client:
        assert len(client.ask("listResources")["resources"]) == 2
        back = client.ok("sandbox_run_code", code="totals")
        assert back["error"]["name"] == "NameError" and back["context_fresh"]
        assert not back["workspace_fresh"]
        cell(client, "import pandas as pd\ntable = pd.read_excel('clean.xlsx')\n"
                     "table[table.amount > 0].to_excel('clean.xlsx', index=False)")
        assert client.ok("artifact_export", path="clean.xlsx")["saved_as"] == "clean-2.xlsx"
    assert (home / "out/chart.png").read_bytes().startswith(b"\x89PNG")
    assert {file.stat().st_uid for file in (home / "out").iterdir()} == {65534}
    read = host.run(host.program, "run", "--in", home / "out/clean-2.xlsx", "python", "-c",
                    READ_BACK)
    assert read.stdout.split() == ["region,month,amount", "North,April,1200.5", "North,May,800.0",
                                   "South,May,300.0"], read.stderr
