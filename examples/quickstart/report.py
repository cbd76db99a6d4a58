"""Totals a CSV of sales by region, and writes report.md: python3 report.py sales.csv"""

import csv
import sys
from collections import defaultdict
from decimal import Decimal
from pathlib import Path


def main(source: str) -> None:
    revenue: dict[str, Decimal] = defaultdict(Decimal)
    with open(source, newline="", encoding="utf-8-sig") as file:
        sales = list(csv.DictReader(file))
    for sale in sales:
        revenue[sale["region"]] += int(sale["units"]) * Decimal(sale["unit_price"])

    total = sum(revenue.values())
    lines = ["# Sales by region", ""]
    lines += ["| Region |  Revenue | Share |", "| ------ | -------: | ----: |"]
    for region, amount in sorted(revenue.items(), key=lambda item: -item[1]):
        lines.append(f"| {region:6} | {amount:8,.2f} | {amount / total:5.0%} |")
    Path("report.md").write_text("\n".join(lines) + "\n", encoding="utf-8")
    print(f"Read {len(sales)} sales worth {total:,.2f}.")


if __name__ == "__main__":
    main(sys.argv[1])
