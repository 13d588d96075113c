"""The reference pages must agree with the code."""

import json
import re
import runpy

import pytest
import yaml

from chartless import limits
from chartless.configs import find_config, shipped_names
from chartless.models import FAMILIES
from chartless.models.base import FORMAT_VERSION
from support import REPOSITORY

REFERENCE = REPOSITORY / "docs/reference"
SHIPPED = REPOSITORY / "src/chartless/shipped"


def table(page, heading):
    """Return the first table under a heading. Each cell is the list of the names that it has in backticks."""
    section = (REFERENCE / page).read_text(encoding="utf-8").split(f"# {heading}\n")[1]
    rows = re.search(r"(?m)(^\|.*\n)+", section)[0].splitlines()[2:]
    cells = (row.split("|")[1:-1] for row in rows)
    return [[[name.strip() for _, name in re.findall(r"(```|`)(.+?)\1", cell)] for cell in row] for row in cells]


def described(model):
    return json.loads((SHIPPED / model / "chartless.json").read_bytes())


@pytest.fixture(scope="module")
def generator():
    return runpy.run_path(str(REPOSITORY / "docs/tools/generate.py"))


def test_the_generated_pages_are_current(generator):
    for path, text in generator["generated_pages"]().items():
        assert path.read_text(encoding="utf-8") == text, "run: make reference"


def test_every_package_with_public_names_is_in_the_api_reference(generator):
    source = REPOSITORY / "src"
    files = [file for depth in ("", "*/", "*/*/") for file in source.glob(f"chartless/{depth}__init__.py")]
    public = {".".join(file.parent.relative_to(source).parts) for file in files if "__all__" in file.read_text("utf-8")}
    assert public == set(generator["PACKAGES"])


def test_one_table_has_every_model_and_config():
    rows = table("models.md", "Models and configs")
    registered = {(path.partition(":")[2], name) for name, family in FAMILIES.items() for path in family.modules}
    assert {(*model, *family) for _, model, family, _ in rows if model} == registered
    listed = [(config, model) for configs, model, _, _ in rows for config in configs]
    assert sorted(config for config, _ in listed) == shipped_names()
    for config, model in listed:
        named = yaml.safe_load(find_config(config).read_bytes()).get("model", {}).get("class_path")
        assert model == ([named] if named else []), config


def test_every_family_and_shipped_model_is_listed():
    assert {name for row in table("models.md", "What each family can do") for name in row[0]} == set(FAMILIES)
    shipped = {folder.name: described(folder.name)["family"] for folder in SHIPPED.iterdir() if folder.is_dir()}
    assert {name: family for (name,), (family,), _ in table("models.md", "Shipped models")} == shipped


def test_the_labels_and_tags_are_the_english_parsers():
    english = described("english")
    labels = {label for chain in english["labels"] for label in chain.split()}
    assert sorted(row[0][0] for row in table("labels.md", "Phrase labels")) == sorted(labels)
    assert sorted(row[0][0] for row in table("labels.md", "Part-of-speech tags")) == sorted(english["tags"])


@pytest.mark.parametrize(
    ("page", "words"),
    [
        ("limits.md", f"| A line of a file | {limits.MAX_LINE:,} characters"),
        ("limits.md", f"| A sentence | {limits.MAX_WORDS:,} words"),
        ("limits.md", f"| A sentence's subwords | {limits.MAX_SUBWORDS:,}."),
        ("limits.md", f"| A tree's depth | {limits.MAX_DEPTH:,} |"),
        ("formats.md", f"The current format is version {FORMAT_VERSION}."),
    ],
)
def test_the_limits_and_the_format_version_are_the_codes(page, words):
    assert words in (REFERENCE / page).read_text(encoding="utf-8")
