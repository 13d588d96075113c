"""The manual's tables of results are those of the records."""

import runpy

import pytest

from support import REPOSITORY

TOOL = runpy.run_path(str(REPOSITORY / "docs" / "tools" / "results.py"))


def test_the_tables_are_current():
    pages = {page: page.read_text(encoding="utf-8") for page in TOOL["PAGES"]}
    assert [page for page, text in pages.items() if TOOL["rendered"](text) != text] == [], "run: make reference"


def test_only_a_marked_table_is_replaced():
    fenced, marker = "```\n<!-- reproduce 9 -->\n```\n", "<!-- reproduce 4 cpu wide test_raw_f1 -->\n"
    text = TOOL["rendered"](f"{fenced}{marker}| stale |\n<!-- end -->\n| other |\n")
    assert text.startswith(f"{fenced}{marker}\n| Model ")
    assert text.endswith(" (81.78) |\n\n<!-- end -->\n| other |\n")
    with pytest.raises(ValueError, match="is not followed by a table"):
        TOOL["rendered"](f"{marker}Prose\n<!-- end -->\n")
