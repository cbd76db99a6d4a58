"""Analyses a CSV of sales in a sandbox, and exports a chart: chart.py SALES.csv CHART.png"""

import sys
from pathlib import Path

from glovebox import Glovebox


def main(sales: str, target: str) -> None:
    box = Glovebox()
    with box.run(image="data") as run:
        run.upload(sales, "sales.csv")
        result = run.script(Path(__file__).with_name("plot.py").read_text(), check=True)
        print(result.stdout, end="")
        chart = run.export("chart.png", media_type="image/png")
    # The sandbox and its files are gone by now. The artifact is not.
    box.download_artifact(chart, target)
    print(f"Saved artifact {chart.artifact_id} as {target}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
