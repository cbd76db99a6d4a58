"""Runs in the sandbox, whose image has pandas and matplotlib. A model would write this part."""
# mypy: disable-error-code="import"

import pandas

sales = pandas.read_csv("sales.csv")
revenue = (sales.units * sales.unit_price).groupby(sales.region).sum().sort_values()
axes = revenue.plot.barh(title="Revenue by region", xlabel="")
axes.figure.savefig("chart.png", bbox_inches="tight")
print(f"{revenue.idxmax()} leads, with {revenue.max():,.2f} of {revenue.sum():,.2f}.")
