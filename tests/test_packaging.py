import graphlib
import subprocess
import sys
import tomllib

import grimp
import pytest

import chartless
from support import OWLS, REPOSITORY


def test_every_package_on_disk_is_listed_for_the_wheel():
    settings = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["tool"]["setuptools"]
    on_disk = {
        ".".join([package, *file.parent.relative_to(REPOSITORY / folder).parts])
        for package, folder in settings["package-dir"].items()
        for pattern in ("*.py", "*.yaml")
        for file in (REPOSITORY / folder).rglob(pattern)
    }
    assert on_disk == set(settings["packages"])


def test_the_public_names_resolve():
    assert [getattr(chartless, name).__name__ for name in chartless.__all__] == chartless.__all__


@pytest.mark.parametrize(
    "arguments",
    [
        "--help",
        "treebank trees",
        "treebank trees --binarize --format svg",
        "score trees trees --by label",
        "score trees trees --diff svg --sentence 1",
    ],
)
def test_light_commands_import_only_the_standard_library(tmp_path, arguments):
    (tmp_path / "trees").write_text(OWLS * 2)
    script = (
        "import sys; before = set(sys.modules); from chartless.commands.main import main; status = main();"
        "print(status, *{name.partition('.')[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)"
    )
    done = subprocess.run([sys.executable, "-c", script, *arguments.split()], cwd=tmp_path, capture_output=True)
    assert done.stdout.splitlines()[-1] == b"0 chartless"


def test_a_closed_pipe_ends_the_command_quietly(tmp_path):
    (tmp_path / "many").write_text(f"{OWLS}\n" * 20_000)
    command = [sys.executable, "-m", "chartless", "treebank", tmp_path / "many"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == f"{OWLS}\n"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 0)


def test_the_files_of_models_import_no_circle_not_even_for_type_checking():
    graph = grimp.build_graph("chartless", cache_dir=None)
    modules = {"chartless.models", *graph.find_descendants("chartless.models")}
    assert "chartless.models.base" in graph.find_modules_directly_imported_by("chartless.models.storage")
    imports = {module: graph.find_modules_directly_imported_by(module) & modules for module in modules}
    # This raises `CycleError`, which names the circle.
    graphlib.TopologicalSorter(imports).prepare()
