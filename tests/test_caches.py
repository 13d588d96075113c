"""Caches save time, but nothing needs them."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import chartless
from chartless.files import cache_folder

KERNEL = """
from chartless.pcfg.compiling import kernel

@kernel()
def double(number):
    return 2 * number
"""


@pytest.mark.slow
def test_an_install_and_a_home_that_cannot_be_written(tmp_path):
    # Permissions do not stop root, but no one can make a folder where a file stands.
    package = tmp_path / "install" / "chartless"
    shutil.copytree(Path(chartless.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    for folder, _, _ in os.walk(package):
        Path(folder, "__pycache__").touch()
    (tmp_path / "home").touch()
    environment = {"HOME": str(tmp_path / "home"), "PYTHONPATH": str(package.parent), "PATH": os.environ["PATH"]}
    script = f"""
import chartless.models.spans.decoding.binary, chartless.configs.paper as paper, chartless.commands.main as main
assert main.__file__.startswith({str(package)!r})
assert paper.merged_file(paper.cell_names()[0]).is_file()
main.run()
"""
    call = [sys.executable, "-c", script, "grammar", "sample", "-", "--count=1"]
    done = subprocess.run(call, input="1 S -> owl", env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "owl\n", "")


def test_the_cache_folder_is_the_usual_one_if_it_can_be_made(tmp_path, monkeypatch):
    monkeypatch.delenv("CHARTLESS_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache_folder() == tmp_path / "chartless"


@pytest.fixture
def load_kernel(tmp_path, monkeypatch):
    """Import a kernel as a new process would, with its cache in `tmp_path`."""
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    (tmp_path / "doubling.py").write_text(KERNEL)

    def load():
        spec = importlib.util.spec_from_file_location("doubling", tmp_path / "doubling.py")
        monkeypatch.setitem(sys.modules, "doubling", module := importlib.util.module_from_spec(spec))
        spec.loader.exec_module(module)
        assert module.double(21) == 42
        return "cached" if module.double.stats.cache_hits else "compiled"

    return load


def test_a_kernel_is_compiled_only_once(load_kernel):
    assert [load_kernel(), load_kernel()] == ["compiled", "cached"]
