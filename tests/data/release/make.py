"""Wrote the files in this folder, with the code of released commits. They stand for what users have stored.

Never run it again to make a test pass. It is kept to show how the files were made, and as a start for the next release.
Each part ran in a worktree of its commit:

    git worktree add /tmp/released COMMIT
    PYTHONPATH=/tmp/released/src:tests/helpers python tests/data/release/make.py PART

The parts are `format_2` for 9dfe4b5, `runs` and `others` for 9eaa8dc, `format_5` for 8d66fde and `format_6` for
6e7a074.
"""

import json
import os
import re
import shutil
import signal
import sys
from contextlib import chdir
from pathlib import Path

import torch
import yaml
from pytorch_lightning import Callback

import chartless
import observations as observe
from chartless.commands.main import main

HERE = Path(__file__).resolve().parent
CHECKOUT = Path(chartless.__file__).parents[2]
# Runs record absolute paths, so they are made in a folder whose name says nothing about the machine.
WORK = Path("/tmp/chartless-release")
STEPS, MORE_STEPS = 40, 3

TEXT = ["Owls hunt small mice .", "The owl sleeps in the barn .", "mice and voles dig in the dark barn .", "Yes"]
SYMBOLS = ["a b b a b", "b a", "a a b a b b a"]
GRAMMAR = "0.3 S -> A A\n0.2 S -> S A\n0.5 S -> a\n0.2 A -> A A\n0.1 A -> S S\n0.3 A -> a\n0.4 A -> b\n"

# Each data set is one batch, and nothing drops out, so that the steps after a resume do not depend on a random order.
TREEBANK = "--data TreebankDataModule --data.train train.trees --data.dev train.trees"
PCFG = "--data PCFGDataModule --data.grammar g.pcfg --data.max_length 7 --data.train_size 30 --data.dev_size 6"
PCFG += " --data.test_size 6 --data.batch_tokens 512 --data.num_workers 0"
RATE = "--model.optimizer.lr 0.03 --model.optimizer.warmup_steps 2 --model.optimizer.schedule constant"
STILL = f"--model.encoder.dropout 0 --model.encoder.attention_dropout 0 {RATE}"
ENCODER = f"--model.encoder.layers 1 --model.encoder.width 8 --model.encoder.heads 1 {STILL}"
HEAD, DEEPER = "--model.head.width 8", "--model.encoder.layers 2"
BERT = f"{ENCODER} --model.encoder.window 16 {HEAD}"
NETWORK = f"--model.network.width 6 --model.network.layers 1 --model.network.dropout 0 {RATE}"
BINARIZE = "--model.head.binarize true"
EXTRAS = "--model.head.width 16 --model.head.length_embeddings 4 --model.head.neighbours true"
FACTORED = " ".join(f"--model.factored_attention.{each}" for each in ("layers 1", "width 8", "heads 1", "dropout 0"))
BUDGET = '{"class_path":"chartless.reproduce.budget.Budget","init_args":{"minutes":600,"report":"cost.json"}}'

# The whole folder of each of these runs is kept.
RUNS = {
    "gradient": f"GradientDecoding {BERT} {TREEBANK}",
    "chart": f"ChartParser {BERT} {FACTORED} {TREEBANK}",
    "masked": f"MaskedLanguageModel {ENCODER} {PCFG}",
    "copy-gate": f"CopyGate {ENCODER} {HEAD} --model.encoder.positions both --model.encoder.attention geometric {PCFG}",
    "with-budget": f"Transformer {ENCODER} {HEAD} {PCFG} --trainer.callbacks+={BUDGET}",
    "learned-splits": f"LearnedChart --model.chart.splits 2 {PCFG}",
    "grammar-reader": f"GrammarReader {PCFG}",
    "discriminative": f"DiscriminativeRNNG {NETWORK} {TREEBANK}",
    "generative": f"GenerativeRNNG {NETWORK} --model.min_count 1 --model.proposal runs/discriminative {TREEBANK}",
    "lstm": f"LSTMLanguageModel {NETWORK} {TREEBANK}",
    "kneser-ney": f"KneserNey --model.order 3 {TREEBANK}",
    "focal": f"focal.FocalParser --model.gamma 1 {BERT} {TREEBANK}",
    "recurrent": f"recurrent.RecurrentParser --model.lstm.width 4 {BERT} {TREEBANK}",
}
# Only the saved model of these is kept.
MODELS = {
    "roberta": f"SpanClassifier --model.encoder.name roberta {STILL} {EXTRAS} {TREEBANK}",
    "modernbert": f"SpanClassifier --model.encoder.name modernbert {STILL} {HEAD} {BINARIZE} {TREEBANK}",
    "shared-layers": f"SharedLayers {ENCODER} {HEAD} {DEEPER} --model.encoder.positions relative {PCFG}",
    "shared-gradient": f"SharedGradientDecoding {ENCODER} {HEAD} {DEEPER} {PCFG}",
    "learned-chart": f"LearnedChart {PCFG}",
    "gated": f"GenerativeRNNG {NETWORK} --model.network.composition gated {TREEBANK}",
}
DISTILLED = f"DistilledClassifier --model.teacher models/roberta --model.feedforward 16 {STILL} {TREEBANK}"
SUBWORDS = "--model.network.subwords 300"
# The kinds of model that format 6 added.
FORMAT_6 = {
    "tree-crf": f"TreeCRF {BERT} {TREEBANK}",
    "growing-chart": f"LearnedChart --model.chart.growth 1 {PCFG}",
    "in-order": f"GenerativeRNNG {NETWORK} {SUBWORDS} --model.network.order in-order {TREEBANK}",
    "lstm-subwords": f"LSTMLanguageModel {NETWORK} {SUBWORDS} {TREEBANK}",
    "kneser-ney-subwords": f"KneserNey --model.order 3 --model.subwords 300 {TREEBANK}",
}
NOT_PARSERS = ("masked", "lstm", "kneser-ney", "lstm-subwords", "kneser-ney-subwords")
LANGUAGE_MODELS = ("generative", "gated", "in-order", *NOT_PARSERS[1:])


def write(name, value):
    """Write a JSON object with one line for each key."""
    lines = (f"{json.dumps(key)}: {json.dumps(each)}" for key, each in value.items())
    text = re.sub(r"(\.\d{6})\d+", r"\1", "{\n" + ",\n".join(lines) + "\n}\n")
    (HERE / name).write_text(text)


def fit(folder, flags):
    trainer = f"--trainer.max_steps {STEPS} --trainer.max_epochs -1 --trainer.check_val_every_n_epoch {STEPS}"
    device = "--trainer.accelerator cpu --trainer.precision 32-true"
    observe.printed("fit", "--model", *f"{flags} {trainer} {device}".split(), "--output", folder)


def outputs(name, folder, flags, **options):
    sentences = [line.split() for line in (SYMBOLS if PCFG in flags else TEXT)]
    found = {"sentences": sentences}
    if name not in NOT_PARSERS:
        found["parser"] = observe.parser_outputs(observe.load_parser(folder, **options), sentences)
    if name in LANGUAGE_MODELS:
        model = observe.load_language_model(folder, **options)
        found["language_model"] = observe.language_model_outputs(model, sentences)
    return found


def save_encoders():
    """Save two untrained Hugging Face encoders that are not BERT, with a byte-level tokenizer."""
    import tokenizers
    import transformers

    backend = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token="<unk>"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel()
    special = {"cls_token": "<s>", "pad_token": "<pad>", "sep_token": "</s>", "unk_token": "<unk>"}
    backend.train_from_iterator(TEXT, tokenizers.trainers.BpeTrainer(vocab_size=50, special_tokens=[*special.values()]))
    backend.post_processor = tokenizers.processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    shape = {"vocab_size": 50, "hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 1}
    shape |= {"num_hidden_layers": 1, "max_position_embeddings": 34, "pad_token_id": 1}
    shape |= {"bos_token_id": 0, "eos_token_id": 2, "cls_token_id": 0, "sep_token_id": 2}
    for kind in ("roberta", "modernbert"):
        torch.manual_seed(0)
        transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **shape)).save_pretrained(kind)
        transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **special).save_pretrained(kind)


def runs():
    """Train every kind of model, and note what it gives, how it validates, and how it validates after a resume."""
    shutil.rmtree(WORK / "runs", ignore_errors=True)
    sys.path.insert(0, str(HERE / "variants"))
    save_encoders()
    expected = {}
    for name, flags in MODELS.items():
        fit(f"runs/{name}", flags)
        shutil.copytree(f"runs/{name}/model", f"models/{name}", dirs_exist_ok=True)
        expected[f"models/{name}"] = outputs(name, f"models/{name}", flags)
    for name, flags in (RUNS | {"distilled": DISTILLED}).items():
        fit(run := f"runs/{name}", flags)
        kept = shutil.copytree(run, HERE / run, dirs_exist_ok=True)
        (kept / "config.yaml").write_text((kept / "config.yaml").read_text().replace(f"{WORK}/", ""))
        expected[run] = outputs(name, run, flags) | {"validated": observe.validation_figures(run)}
        shutil.copytree(run, resumed := f"{run}-resumed")
        observe.printed("fit", "--output", resumed, "--resume", "--trainer.max_steps", STEPS + MORE_STEPS)
        checkpoint = f"{resumed}/checkpoints/last.ckpt"
        expected[run]["resumed_steps"] = torch.load(checkpoint)["global_step"]
        expected[run]["resumed_loss"] = observe.validation_figures(resumed, "--ckpt_path", checkpoint)["val_loss"]
    shutil.copytree("models", HERE / "models", dirs_exist_ok=True)
    write("outputs.json", expected)


def others():
    """Store a spaCy pipeline with a parsed document, and a table cell's record."""
    import spacy

    from chartless.reproduce.records import Records

    nlp = spacy.blank("xx")
    nlp.add_pipe("chartless", config={"model": "models/roberta", "precision": "fp32", "device": "cpu"})
    nlp.to_disk(HERE / "spacy")
    spacy.tokens.DocBin(docs=[nlp("Owls hunt small mice. Yes")], store_user_data=True).to_disk(HERE / "parsed.spacy")

    origin = {"commit": "9eaa8dc", "hardware": "none: the figures are made up", "software": "chartless 0.1.0"}
    figures = json.loads((CHECKOUT / "benchmarks/results/cpu/copy-gate-100.json").read_text())["figures"]
    Records(HERE / "results/cpu").write("copy-gate-100", 0, [], origin, dict.fromkeys(figures, 12.25))


def earlier_format(version, flags, sentences, *export):
    """Store one model beside this folder, with the trees that it gives."""
    shutil.rmtree(run := f"runs/format-{version}", ignore_errors=True)
    fit(run, flags)
    if export:
        observe.printed("export", run, run := f"{run}-exported", *export)
    shutil.copytree(run if export else f"{run}/model", HERE.with_name(f"format-{version}"), dirs_exist_ok=True)
    trees = observe.load_parser(run).parse([line.split() for line in sentences])
    HERE.with_name(f"format-{version}.trees").write_text("".join(f"{tree}\n" for tree in trees))


def format_2():
    """Format 2 was the first to have the transformer variants and grammars."""
    earlier_format(2, f"SharedLayers {ENCODER} {HEAD} {DEEPER} {PCFG}", SYMBOLS)


def format_5():
    """Format 5 added the checksum, 8-bit weights and `head.capitals`."""
    earlier_format(5, f"SpanClassifier {BERT} --model.head.capitals true {TREEBANK}", TEXT, "--int8")


class Terminate(Callback):
    def on_train_batch_start(self, trainer, *_):
        if trainer.global_step == 10:
            os.kill(os.getpid(), signal.SIGTERM)


def format_6():
    """Store a model of each new kind, and a run with dropout that SIGTERM stopped in the middle of its fourth epoch."""
    shutil.rmtree("runs", ignore_errors=True)
    expected = json.loads((HERE / "outputs.json").read_text())
    for name, flags in FORMAT_6.items():
        fit(f"runs/{name}", flags)
        shutil.copytree(f"runs/{name}/model", HERE / "models" / name, dirs_exist_ok=True)
        search = {"search": chartless.SearchOptions(beam=100)} if name == "in-order" else {}
        expected[f"models/{name}"] = outputs(name, f"runs/{name}", flags, **search)
    write("outputs.json", expected)

    flags = f"SpanClassifier {BERT} {TREEBANK} --data.batch_tokens 30 --model.encoder.dropout 0.1"
    flags += " --model.optimizer.schedule linear --trainer.max_epochs 8 --trainer.log_every_n_steps 2"
    command = ["fit", "--model", *flags.split(), "--trainer.accelerator=cpu", "--trainer.precision=32-true"]
    observe.printed(*command, "--output", "runs/whole")
    assert main([*command, "--output", "runs/stopped", "--trainer.callbacks=__main__.Terminate"]) == 143
    kept = shutil.copytree("runs/stopped", HERE / "stopped", dirs_exist_ok=True)
    config = yaml.safe_load((kept / "config.yaml").read_text().replace(f"{WORK}/", ""))
    config["trainer"]["callbacks"] = None
    (kept / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    shutil.copyfile("runs/whole/metrics.csv", HERE / "stopped-uninterrupted.csv")


if __name__ == "__main__":
    torch.set_num_threads(1)
    os.environ |= {"CHARTLESS_CACHE": str(WORK / "cache"), "WANDB_MODE": "disabled"}
    WORK.mkdir(exist_ok=True)
    with chdir(WORK):
        shutil.copyfile(HERE.with_name("format-1.trees"), "train.trees")
        Path("g.pcfg").write_text(GRAMMAR)
        for part in sys.argv[1:]:
            globals()[part]()
