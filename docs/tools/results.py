"""Rewrite the manual's tables from the records in benchmarks/results. `make reference` runs this.

A table stands between a marker and `<!-- end -->`, each on a line of its own. The marker is one of these:

    <!-- reproduce TABLE SCALE [wide] [METRIC...] -->    a table of `chartless reproduce`, or some of its metrics
    <!-- reproduce benchmark REPORT [PART] -->           the tables that a script in benchmarks/ saved, or one of them
"""

import json
import re
from pathlib import Path

from chartless.experiments.comparison import comparison_table
from chartless.experiments.reproduce.records import Records
from chartless.experiments.reproduce.tables import Table
from chartless.text.printing import markdown_table

REPOSITORY = Path(__file__).resolve().parents[2]
RESULTS = REPOSITORY / "benchmarks" / "results"
PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").rglob("*.md"))]
# A fenced block is matched only to be passed over. Only a table's lines are replaced, so a lost end loses no prose.
MARKED = re.compile(r"(?m)^```(?s:.*?)^```|^(<!-- reproduce (.*) -->)\n(?:(?:\|.*)?\n)*(<!-- end -->)?")


def rendered(text: str) -> str:
    """Return a page with its marked tables made afresh."""

    def replaced(match: re.Match[str]) -> str:
        if not match[1]:
            return match[0]
        if not match[3]:
            raise ValueError(f"{match[1]} is not followed by a table and <!-- end -->")
        # Without the blank lines, some renderers take the comments for part of the table.
        return f"{match[1]}\n\n{marked_table(*match[2].split())}\n\n{match[3]}"

    return MARKED.sub(replaced, text)


def marked_table(name: str, scale: str, *words: str) -> str:
    if name == "benchmark":
        tables = json.loads((RESULTS / f"{scale}.json").read_bytes())["tables"]
        return "\n\n".join(markdown_table(*tables[part]) for part in words or tables)
    table = Table(name, scale)
    metrics = {metric: table.metrics[metric] for metric in words if metric != "wide"} or table.metrics
    return comparison_table(table.groups(Records(RESULTS / scale)), metrics, "markdown", wide="wide" in words)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(rendered(page.read_text(encoding="utf-8")), encoding="utf-8")
