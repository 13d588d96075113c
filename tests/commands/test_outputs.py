"""No command reads its own output, no output replaces an input, and a failed write loses nothing."""

import errno
import io
import os
import stat
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from unittest import mock

import pytest

from chartless import InputError
from chartless.commands.main import main, run
from chartless.experiments.speed.benchmark import Timing
from chartless.experiments.speed.report import PLOT, TABLE, write_report
from chartless.files import read_lines, write_text
from support import AMBIGUOUS, OWLS, full_disk

NEW = ["grammar", "new", "--nonterminals=4", "--terminals=9", "--binary-rules=14", "--lexical-rules=15", "--em-steps=2"]
FILES = {"a.trees": f"{OWLS}\n", "text": "a b a\n", "g.pcfg": AMBIGUOUS, "text.svg": "a b\n", TABLE: "a b\n"}


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(name).write_text(text)


def unchanged():
    return all(Path(name).read_text() == text for name, text in FILES.items())


@pytest.mark.parametrize(
    ("command", "file"),
    [
        ("treebank a.trees", "a.trees"),
        ("treebank", "a.trees"),
        ("score a.trees a.trees", "a.trees"),
        ("cky g.pcfg text", "text"),
        ("cky g.pcfg link", "text"),
        ("cky g.pcfg", "text"),
        ("cky g.pcfg text", "g.pcfg"),
        ("grammar sample g.pcfg", "g.pcfg"),
        ("parse MODEL text", "text"),
        ("parse MODEL --tokenized", "text"),
        ("surprisal MODEL text", "text"),
        ("pairs MODEL text", "text"),
    ],
)
def test_a_command_refuses_the_file_that_it_appends_to(runs, capsys, command, file):
    os.link("text", "link")
    arguments = [str(runs()) if each == "MODEL" else each for each in command.split()]
    with open(file, "a") as output, open(file) as given, redirect_stdout(output), mock.patch("sys.stdin", given):
        assert main(arguments) == 2
    assert "own output goes to this file" in capsys.readouterr().err
    assert unchanged()


@pytest.mark.parametrize("name", ["all.trees", "log.txt"])
@pytest.mark.parametrize("pattern", [".", "*"])
def test_a_folder_is_read_without_the_file_that_the_output_goes_to(capsys, pattern, name):
    with open(name, "w") as output, redirect_stdout(output):
        assert main(["treebank", pattern]) == 0
    assert Path(name).read_text() == FILES["a.trees"]
    assert f"skipped {name}, because the command's own output goes there" in capsys.readouterr().err


def test_messages_are_not_read_back_either():
    with open("text", "a") as errors, redirect_stderr(errors):
        assert main(["cky", "g.pcfg", "text"]) == 2
    assert len(Path("text").read_text().splitlines()) == 2


def test_output_that_comes_back_through_another_program_is_not_read_for_ever():
    def copy_onto_itself():
        with open("text", "a", buffering=1) as tee:
            for number, line in read_lines("text"):
                print(line, file=tee)
                assert number < 5_000

    with pytest.raises(InputError, match="text: the file grows while it is read"):
        copy_onto_itself()


def test_a_device_may_be_both_input_and_output():
    with open(os.devnull, "w") as output, redirect_stdout(output):
        assert list(read_lines(os.devnull)) == []


@pytest.mark.parametrize(
    "command",
    [
        "grammar new --lengths text.svg --output ./text.svg",
        "grammar new --lengths text.svg --output link.svg",
        "grammar new --lengths - --output text.svg",
        "parse MODEL text.svg --heat-map link.svg",
        "parse MODEL --heat-map text.svg",
        "heads MODEL text.svg --picture link.svg",
        f"benchmark MODEL {TABLE} --output .",
    ],
)
def test_no_output_replaces_an_input(capsys, command):
    Path("link.svg").symlink_to("text.svg")
    with open("text.svg") as given, mock.patch("sys.stdin", given):
        assert main(command.split()) == 2
    assert "would replace the input" in capsys.readouterr().err
    assert unchanged()


def test_a_failed_write_keeps_the_old_file(cli, runs):
    model = runs()
    # Importing matplotlib may write its font cache.
    import matplotlib.figure  # noqa: F401

    for arguments in ([*NEW, "--output", "g.pcfg"], ["parse", model, "text", "--heat-map", "text.svg"]):
        with full_disk():
            result = cli(*arguments)
        assert result.status == 2
        assert f"cannot write {arguments[-1]}: File too large. The previous one is kept" in result.err
    Path(PLOT).write_text("old")
    with full_disk(1_000), pytest.raises(OSError, match=f"cannot write {PLOT}"):
        write_report([Timing("model", 1, None, 1.0, 1.0, 1.0, None)], Path(), "title")
    assert [Path(name).read_text() for name in (PLOT, "g.pcfg", "text.svg")] == ["old", AMBIGUOUS, "a b\n"]
    assert {*os.listdir()} == {*FILES, PLOT}


def test_a_link_and_the_permissions_survive_a_write():
    Path("text").chmod(0o600)
    Path("link").symlink_to("text")
    write_text(Path("link"), "new")
    assert Path("link").is_symlink()
    assert (Path("text").read_text(), stat.S_IMODE(Path("text").stat().st_mode)) == ("new", 0o600)


def test_a_read_only_file_is_not_replaced():
    # Root may write to any file, so the system's answer is stood in for.
    with mock.patch("os.access", return_value=False), pytest.raises(OSError, match="text: the file is read-only"):
        write_text(Path("text"), "new")
    assert unchanged()


def test_pipes_and_standard_output_are_written_in_place(cli):
    expected = cli(*NEW).out
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        assert cli(*NEW, "--output", "pipe").status == 0
        assert reader.read() == expected
    with open("text", "a") as log:
        subprocess.run([sys.executable, "-m", "chartless", *NEW, "--output", "/dev/stdout"], stdout=log, check=True)
    assert Path("text").read_text() == FILES["text"] + expected


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize("file", ["a.trees", "many.trees"])
def test_a_full_disk_on_standard_output_is_reported(file):
    Path("many.trees").write_text(f"{OWLS}\n" * 3_000)
    call = [sys.executable, "-m", "chartless", "treebank", file]
    with open("/dev/full", "w") as full:
        done = subprocess.run(call, stdout=full, stderr=subprocess.PIPE, text=True)
        assert subprocess.run(call, stdout=full, stderr=full).returncode == 2
    assert (done.returncode, done.stderr) == (2, "chartless: error: [Errno 28] No space left on device\n")


@pytest.mark.parametrize(("command", "status"), [("a.trees >&-", 2), ("a.trees <&- 2>&-", 0), ("missing 2>&-", 2)])
def test_a_closed_standard_stream_gives_no_traceback(command, status):
    call = ["sh", "-c", f'"$0" -m chartless treebank {command}', sys.executable]
    done = subprocess.run(call, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (status, FILES["a.trees"] * (status == 0))
    assert "Traceback" not in done.stderr


@pytest.fixture
def no_inodes(monkeypatch):
    """Give every file the same number, as Windows does for pipes and for files on some network drives."""
    real = os.stat

    def without_inode(*arguments, **options):
        mode, _, _, *rest = real(*arguments, **options)
        return os.stat_result((mode, 0, 0, *rest))

    monkeypatch.setattr(os, "stat", without_inode)


@pytest.mark.usefixtures("no_inodes")
def test_windows_pipes_and_network_files_are_not_taken_for_each_other():
    (given, typed), (shown, printed) = os.pipe(), os.pipe()
    with open(typed, "w") as file:
        file.write(OWLS)
    with open(given) as stdin, open(printed, "w") as stdout, mock.patch("sys.stdin", stdin), redirect_stdout(stdout):
        assert main(["treebank"]) == 0
    with open("copy", "w") as output, redirect_stdout(output):
        assert main(["treebank", "a.trees"]) == 0
    with open(shown) as file:
        assert file.read() == Path("copy").read_text() == FILES["a.trees"]


def test_output_is_utf_8_and_goes_through_pythons_own_stream(monkeypatch):
    # A Windows console shows other than ASCII only if it is written through `sys.stdout`, and not by its descriptor.
    console = io.TextIOWrapper(io.BytesIO(), "cp437")
    Path("owl.trees").write_text("(TOP (N 梟))", encoding="utf-8")
    monkeypatch.setattr(sys, "argv", ["chartless", "treebank", "owl.trees"])
    monkeypatch.setattr(sys, "__stdout__", console)
    with redirect_stdout(console), pytest.raises(SystemExit, match=r"^0$"):
        run()
    assert console.buffer.getvalue().decode() == "(TOP (N 梟))\n"


@pytest.mark.parametrize(("platform", "status"), [("win32", 0), ("linux", 2)])
def test_a_reader_that_stops_early_on_windows_is_no_error(platform, status):
    closed = mock.Mock(io.StringIO(), **{"write.side_effect": OSError(errno.EINVAL, "Invalid argument")})
    closed.fileno.side_effect = OSError
    with redirect_stdout(closed), mock.patch("chartless.commands.main.sys", wraps=sys, platform=platform):
        assert main(["treebank", "a.trees"]) == status
