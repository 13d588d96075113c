"""Every block of every tutorial and guide, run as it is written."""

from pathlib import Path

import pytest

from page_blocks import blocks_of
from page_reader import check_flags
from support import REPOSITORY

DOCS = REPOSITORY / "docs"
PAGES = [str(page.relative_to(DOCS)) for part in ("tutorials", "guides") for page in sorted((DOCS / part).glob("*.md"))]


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES)
def test_a_reader_can_follow(page, reader):
    reader.follow((DOCS / page).read_text(encoding="utf-8"), page)


def test_the_commands_of_the_readme_and_the_results_have_real_flags(cli):
    pages = [REPOSITORY / "README.md", *sorted((DOCS / "results").glob("*.md"))]
    blocks = [(page, block) for page in pages for block in blocks_of(page.read_text("utf-8")) if block.language == "sh"]
    commands = [(page, arguments) for page, block in blocks for arguments in block.commands()]
    assert len(commands) > 10
    for page, arguments in commands:
        # A shell variable has no value here, and a command that reads a run needs the run.
        if not any("$" in each or each in ("--init", "test", "validate", "predict") for each in arguments):
            check_flags(cli, arguments, page.name)


def fenced(language, text):
    return f"```{language}\n{text}\n```\n\n"


COUNT = fenced("sh", "chartless treebank --words dev.trees | head -2 | wc -l")


@pytest.mark.parametrize(
    ("page", "complaint"),
    [
        (COUNT + fenced("text", "3"), "line 5: the output was"),
        (COUNT + "<!-- figures vary -->\n" + fenced("text", "3 trees"), "the output was"),
        (fenced("python", "print(1)") + fenced("text", "... 2"), "the output was"),
        (fenced("sh", "chartless treebank absent.trees | wc -l"), "absent.trees"),
        (fenced("sh", "cat absent.trees\ntrue"), "absent.trees"),
        (fenced("yaml", "seed: 1"), "not a command"),
        (fenced("sh", "# Needs a cluster.\nsrun chartless score a b --jason > out"), "--jason"),
        (fenced("sh", "# Needs a cluster.\nsrun chartless fit --config pcfg-quick \\\n --trainer.device 2"), "device"),
    ],
)
def test_a_wrong_page_is_caught(page, complaint, reader):
    with pytest.raises((AssertionError, pytest.fail.Exception), match=complaint):
        reader.follow(page, "page")


def test_a_page_may_save_files_vary_its_figures_and_show_an_error(reader):
    page = "Save it as `say.py`:\n\n" + fenced("python", "import os\nprint(os.environ['WORD'], input(), 12.5)")
    page += fenced("sh", "export WORD=owls") + fenced("sh", "echo hunt | python say.py")
    page += "<!-- figures vary -->\n" + fenced("text", "owls hunt 3")
    page += fenced("sh", "chartless treebank absent.trees") + fenced("text", "chartless: error: absent.trees...")
    page += fenced("sh", "# Needs a cluster.\nchartless score a b > out; sbatch job")
    reader.follow(page, "page")
    assert Path("say.py").read_text().startswith("import os")
