import subprocess
import sys
import tomllib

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


def test_a_closed_pipe_ends_the_command_quietly(tmp_path):
    (tmp_path / "many").write_text(f"{OWLS}\n" * 20_000)
    command = [sys.executable, "-m", "chartless", "treebank", tmp_path / "many"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == f"{OWLS}\n"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 0)
