"""`chartless parse`, `Parser` and saved models."""

import json
import select
import shutil
import signal
import subprocess
import sys
import threading
from argparse import Namespace
from contextlib import suppress
from itertools import count, islice

import nltk
import pytest
import torch

from chartless import InputError, Parser
from chartless.commands import lines as line_commands
from chartless.inference.hardware import has_fast_bf16
from chartless.limits import MAX_LINE, MAX_WORDS
from chartless.models.storage import load_model
from chartless.text.sentences import Sentence
from chartless.text.words import written_form
from support import assert_well_formed, cases, slow_after_first, toy_treebank, trees_of

SENTENCES = [tree.words for tree in trees_of(toy_treebank(30, seed=9))]


@pytest.fixture
def folder(runs, tmp_path):
    return shutil.copytree(runs() / "model", tmp_path / "model")


def edit(path, **changes):
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


def cut(path):
    path.write_bytes(path.read_bytes()[:-9])


@cases("sentences.jsonl")
def test_awkward_sentences(cli, runs, case):
    brackets = cli("parse", runs(), "--tokenized", stdin=case["line"] + "\n")
    (line,) = cli("parse", runs(), "--tokenized", "--format", "jsonl", stdin=case["line"] + "\n").out.splitlines()
    record = json.loads(line)
    assert (brackets.status, brackets.out, record["words"]) == (0, record["tree"] + "\n", case["words"])
    leaves = nltk.Tree.fromstring(brackets.out).leaves() if record["tree"] else []
    assert leaves == [written_form(word) for word in case["words"]]


@pytest.mark.parametrize("model", ["SpanClassifier", "GradientDecoding", "ChartParser"])
@pytest.mark.parametrize("decoder", ["greedy", "confident", "cky"])
def test_a_parse_is_the_same_alone_and_in_a_batch(runs, model, decoder):
    parser = Parser.from_pretrained(runs(model), decoder=decoder, precision="fp32")
    assert parser.parse(SENTENCES) == [parser.parse([words])[0] for words in SENTENCES]


def test_a_failed_line_keeps_its_place_and_the_job_goes_on(cli, runs, monkeypatch):
    monkeypatch.setattr("chartless.text.sentences._BLOCK_WORDS", 5)
    lines = [b"the owl", b"a " * (MAX_WORDS + 1), b"caf\xe9", b"", b"x" * (MAX_LINE + 9), "a\u2028b\rc d".encode()]
    result = cli("parse", runs(), "--tokenized", stdin=b"\r\n".join(lines))
    assert result.status == 1
    assert [bool(line) for line in result.out.splitlines()] == [True, False, False, False, False, True]
    for message in (
        "line 2: the sentence has 2,001 words",
        "line 3: the text is not utf-8",
        "line 5: the line is longer",
    ):
        assert message in result.err
    records = cli("parse", runs(), "--tokenized", "--format", "jsonl", stdin=b"\n".join(lines)).out.splitlines()
    assert ["error" in json.loads(record) for record in records] == [False, True, True, False, True, False]


@pytest.mark.parametrize("model", ["SpanClassifier", "ChartParser"])
def test_jsonl_spans_have_probabilities_if_the_model_gives_any(cli, runs, model):
    record = json.loads(
        cli("parse", runs(model), "--tokenized", "--format", "jsonl", stdin="the owl sees the barn .").out
    )
    (tree,) = trees_of(record["tree"])
    assert [(span["start"], span["end"], span["label"]) for span in record["spans"]] == tree.spans() != []
    assert all(
        span["probability"] is None if model == "ChartParser" else 0 < span["probability"] <= 1
        for span in record["spans"]
    )


def test_interactive_mode_answers_a_line_before_reading_the_next(runs):
    command = [sys.executable, "-m", "chartless", "parse", runs(), "--tokenized", "--interactive"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        print("the owl", file=process.stdin, flush=True)
        assert select.select([process.stdout], [], [], 120)[0]
        assert "(NN owl)" in process.stdout.readline()


def test_blocks_start_small_and_stay_bounded():
    endless, options = (Sentence(number, ["a"] * 9) for number in count()), Namespace(interactive=False, file="x")
    blocks = list(islice(line_commands.in_blocks(endless, options, starts_small=True), 9))
    assert list(map(len, blocks)) == [100, 200, 400, 800, 1_600, 3_200, 6_400, 10_000, 10_000]
    assert [sentence.number for block in blocks for sentence in block] == list(range(32_700))


@pytest.mark.parametrize(
    ("ending", "flags", "status"), slow_after_first([("head", ["--tokenized"], 0), ("ctrl-c", [], 130)])
)
def test_endless_input_is_answered_in_order_and_ends_cleanly(runs, ending, flags, status):
    def feed():
        with suppress(OSError, ValueError):
            for number in count():
                process.stdin.write(f"The owl n{number} hunts.\n".encode())

    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    # A test runner in the background may have been told to ignore Ctrl-C, which its children would inherit.
    script = (
        "import signal; signal.signal(2, signal.default_int_handler); from chartless.commands.main import run; run()"
    )
    with subprocess.Popen([sys.executable, "-c", script, "parse", runs(), *flags], bufsize=0, **pipes) as process:
        threading.Thread(target=feed, daemon=True).start()
        watchdog = threading.Timer(120, process.kill)
        watchdog.start()
        assert all(f" n{number})".encode() in process.stdout.readline() for number in range(500))
        if ending == "ctrl-c":
            process.send_signal(signal.SIGINT)
            process.stdout.read()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", status)
        watchdog.cancel()


def test_the_longest_sentence_allowed_is_parsed(runs):
    words = ["the", "owl"] * (MAX_WORDS // 2)
    assert_well_formed(Parser.from_pretrained(runs()).parse([words])[0], words)


@pytest.mark.parametrize(
    ("sentences", "message"),
    [
        (["Owls hunt"], "sentence 1: a sentence is a list of words"),
        ([["a"], ["b", ""]], "sentence 2: word 2"),
        ([[3]], "word 1"),
        ([["\ud800"]], "valid Unicode"),
    ],
)
def test_the_api_explains_bad_sentences(runs, sentences, message):
    with pytest.raises(InputError, match=message):
        Parser.from_pretrained(runs()).parse(sentences)


@pytest.mark.parametrize(
    "options", [{"decoder": "beam"}, {"precision": "fp4"}, {"device": "abacus"}, {"batch_tokens": 0}]
)
def test_the_api_explains_bad_options(runs, options):
    with pytest.raises(InputError, match=str(*options.values())):
        Parser.from_pretrained(runs(), **options)


def test_bf16_is_the_default_only_where_it_is_native_and_never_for_gradients(runs, monkeypatch):
    intel, amd = {"avx512_bf16": True}, {"avx512_bf16": True, "sse4a": True}
    for capabilities, fast in [({"avx2": True}, False), (intel, False), (amd, True), ({"amx_bf16": True}, True)]:
        monkeypatch.setattr(torch.cpu, "get_capabilities", capabilities.copy)
        assert has_fast_bf16(torch.device("cpu")) == fast
    monkeypatch.setattr("chartless.inference.hardware.has_fast_bf16", lambda _: True)
    monkeypatch.setenv("CHARTLESS_KERNELS", "off")
    assert Parser.from_pretrained(runs()).precision == "bf16"
    assert Parser.from_pretrained(runs("GradientDecoding")).precision == "fp32"


def test_parsing_imports_no_training_library_and_scoring_no_torch(runs, toy):
    script = f"""
import sys
from chartless.commands.main import main
assert main(["score", {str(toy / "dev.trees")!r}, {str(toy / "dev.trees")!r}]) == main(["treebank", {str(toy)!r}]) == 0
assert "torch" not in sys.modules
assert main(["parse", {str(runs())!r}, "--tokenized"]) == 0
assert not {{"pytorch_lightning", "torchmetrics", "datasets", "wandb"}} & set(sys.modules)
assert not {{"nltk", "spacy", "matplotlib"}} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], input="owl\n", capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: edit(folder / "chartless.json", format_version=99), "version 99.*upgrade chartless"),
        (lambda folder: edit(folder / "chartless.json", family="os.system"), "its family is 'os.system'"),
        (lambda folder: edit(folder / "chartless.json", labels=["", "S"]), "damaged or incomplete"),
        (lambda folder: (folder / "chartless.json").write_text("[]"), "chartless did not write it"),
        (lambda folder: (folder / "chartless.json").unlink(), "neither a model folder"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"cut"), "damaged or incomplete"),
        (lambda folder: (folder / "tokenizer.json").write_text("{"), "damaged or incomplete"),
        (lambda folder: cut(folder / "model.safetensors"), r"model\.safetensors cannot be read"),
        (lambda folder: cut(folder / "chartless.json"), r"chartless\.json cannot be read"),
        (lambda folder: (folder / "encoder.json").unlink(), r"encoder\.json is missing"),
        (lambda folder: (folder / "model.safetensors").write_text("version https://git-lfs.x"), "git lfs pull"),
        (lambda folder: (folder / "chartless.json").rename(folder / "config.json"), "another library's model"),
        (lambda folder: edit(folder / "encoder.json", model_type="trap"), "transformers .* does not know"),
        (lambda folder: edit(folder / "encoder.json", model_type="detr"), "no text encoder"),
        (shutil.rmtree, "no such run or model folder"),
    ],
)
def test_an_unusable_model_is_explained(folder, damage, message):
    damage(folder)
    with pytest.raises(InputError, match=message):
        Parser.from_pretrained(folder)


def test_a_models_configuration_cannot_name_code(folder):
    expected = Parser.from_pretrained(folder).parse(SENTENCES)
    (folder / "trap.py").write_text("raise SystemExit")
    edit(
        folder / "encoder.json",
        auto_map={"AutoModel": "trap.Model"},
        attn_implementation="trap",
        _name_or_path=str(folder),
    )
    assert Parser.from_pretrained(folder).parse(SENTENCES) == expected
    assert Parser(load_model(folder)).parse(SENTENCES) == expected


def test_no_pickle_is_opened_and_no_inner_configuration_names_code(folder, monkeypatch):
    seen = []
    monkeypatch.setattr("transformers.AutoConfig.for_model", lambda **given: seen.append(given))
    # A plain BERT would not reach transformers at all.
    edit(folder / "encoder.json", hidden_act="relu")
    edit(folder / "encoder.json", part={"_attn_implementation": "a/b", "inner": {"auto_map": {}, "size": 1}})
    with pytest.raises(InputError):
        Parser.from_pretrained(folder)
    assert seen[0]["part"] == {"inner": {"size": 1}}
    monkeypatch.undo()
    # Unpickling this would make the folder `ran`.
    (folder / "model.safetensors").write_bytes(f"cos\nmkdir\n(V{folder / 'ran'}\ntR.".encode())
    for source in (folder, folder / "model.safetensors"):
        with pytest.raises(InputError, match=r"cannot be read|not a file"):
            Parser.from_pretrained(source)
    assert not (folder / "ran").exists()


def test_a_hub_id_is_downloaded(folder, monkeypatch):
    asked = []
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *names: asked.append(names))
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: str(folder))
    assert Parser.from_pretrained("some-lab/parser").parse(SENTENCES) == Parser.from_pretrained(folder).parse(SENTENCES)
    assert asked == [("some-lab/parser", "chartless.json")]
