"""Uploads a CSV file of sales, sums it by region in a sandbox, and saves a chart.

python analyse_csv.py sales.csv chart.png
"""

import argparse
import base64
import os
import sys
from pathlib import Path

from e2b_code_interpreter import Execution, Sandbox  # type: ignore[import-untyped]

SUM = """
import pandas as pd
sales = pd.read_csv("sales.csv")
totals = sales.groupby("region")["amount"].sum().sort_values(ascending=False)
totals.reset_index()
"""
DRAW = 'totals.plot.bar(title="Sales by region", rot=0);'


def run(sandbox: Sandbox, code: str) -> Execution:
    execution: Execution = sandbox.run_code(code, timeout=300)
    if execution.error:
        sys.exit(execution.error.traceback)
    return execution


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv", type=Path, help="has the columns region and amount")
    parser.add_argument("chart", type=Path, help="the PNG file to write")
    args = parser.parse_args()
    if "E2B_API_URL" not in os.environ:
        sys.exit("Set E2B_API_URL and the rest first: the env file of `sandbar local` has them.")

    with Sandbox.create(timeout=900) as sandbox:
        sandbox.files.write("sales.csv", args.csv.read_bytes())
        table = run(sandbox, SUM).results[0].data
        # The second cell uses what the first one left.
        png = run(sandbox, DRAW).results[0].png
    assert table and png

    for region, amount in zip(table["region"], table["amount"], strict=True):
        print(f"{region:8}{amount:8.2f}")
    args.chart.write_bytes(base64.b64decode(png))
    print(f"Saved {args.chart}")


if __name__ == "__main__":
    main()
