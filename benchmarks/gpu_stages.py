"""What gpu.py runs, the most valuable stage first."""

import json
import signal
import socket
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from chartless.configs.paper import grammar_file
from chartless.files import replacing_files, write_text
from chartless.pcfg.grammar_files import read_grammar
from chartless.pcfg.sampling import samples

REPOSITORY = Path(__file__).resolve().parents[1]

_TESTS = (
    "test_gpu.py",
    "test_devices.py",
    "models/spans/test_networks.py",
    "models/charts/test_learned_charts.py",
    "commands/fit/test_pcfg_runs.py",
    "commands/fit/test_rnng_runs.py",
    "pcfg/test_triton_cky.py",
    "experiments/test_benchmark.py",
)
_TOY_GRAMMAR = "0.3 S -> A A\n0.2 S -> S A\n0.5 S -> a\n0.3 A -> S S\n0.3 A -> a\n0.4 A -> b\n"


class Setting(NamedTuple):
    output: Path
    encoder: Path | None
    treebank: Path | None
    rehearsal: bool

    @property
    def device(self) -> str:
        return "cpu" if self.rehearsal else "cuda"


class Command(NamedTuple):
    """What follows `python -m`, any variables that it needs, and the signal on which it saves its work and ends."""

    arguments: Sequence[object]
    environment: Mapping[str, str] = {}
    stop_signal: signal.Signals = signal.SIGTERM


# The commands of one step run at the same time.
Steps = Iterator[list[Command]]


class Stage(NamedTuple):
    """One part of the check.

    Attributes:
        resumes: Whether to start it again after its `minutes`, for as long as there is time.
        can_rehearse: Whether it means anything on a CPU. If not, a rehearsal leaves it as not run.
    """

    steps: Callable[[Setting], Steps]
    minutes: float
    resumes: bool = False
    can_rehearse: bool = True


def model_tests(setting: Setting) -> Steps:
    """The log names each test as it ends, so a failure is known even if the stage is cut short."""
    chosen = [*(f"tests/{name}" for name in _TESTS), "-k", "not pretend", "-n", "4", "--dist", "loadfile"]
    if setting.rehearsal:
        chosen = ["tests/models/spans/test_networks.py", "-k", "test_training_with_clipping and classifier-extras"]
    report = ["--verbose", "--tb=short", "--disable-warnings", "--junitxml", setting.output / "tests.xml"]
    yield [Command(["pytest", *chosen, *report], stop_signal=signal.SIGINT)]


def treebank_fit(setting: Setting) -> Steps:
    run = setting.output / "encoder"
    yield [Command(_fit(setting, run, steps=1_600))]
    write_text(sentence := setting.output / "sentence.txt", "The mutant mice did not develop tumors .\n")
    yield [Command(["chartless", "parse", run, sentence, "--tokenized", "--device", setting.device])]


def ddp(name: str, backend: str, ranks: int, setting: Setting) -> Steps:
    """Start each rank as torchrun would start a node with one device, so that they all use the first GPU."""
    options = {"process_group_backend": backend}
    strategy = json.dumps({"class_path": "DDPStrategy", "init_args": options})
    fit = [*_fit(setting, setting.output / name, steps=100), "--trainer.strategy", strategy]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    job = {"TORCHELASTIC_RUN_ID": name, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    job |= {"WORLD_SIZE": str(ranks), "LOCAL_WORLD_SIZE": "1", "LOCAL_RANK": "0"}
    job |= {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    yield [Command(fit, job | {"RANK": str(rank), "GROUP_RANK": str(rank)}) for rank in range(ranks)]


def speed_tables(setting: Setting) -> Steps:
    yield [_reproduce(setting, "5", "--scale", "cpu" if setting.rehearsal else "gpu")]


def accuracy_table(setting: Setting) -> Steps:
    # Cells run in the order of their patterns.
    cells = ["--cells=gradient-decoding-800", *([] if setting.rehearsal else ["--cells=*-800", "--cells=*"])]
    yield [_reproduce(setting, "4", "--scale", "gpu", *cells)]


STAGES = {
    "tests": Stage(model_tests, 8),
    "encoder": Stage(treebank_fit, 4),
    "ddp-nccl": Stage(partial(ddp, "ddp-nccl", "nccl", 1), 2, can_rehearse=False),
    "ddp-gloo": Stage(partial(ddp, "ddp-gloo", "gloo", 2), 2),
    "tables-5-11": Stage(speed_tables, 8),
    "table-4": Stage(accuracy_table, 9, resumes=True),
}


def _fit(setting: Setting, run: Path, steps: int) -> list[object]:
    """Return the command that trains `treebank-quick` from a local encoder."""
    treebank = setting.treebank or _sampled_treebank(setting)
    encoder = setting.encoder or _untrained_encoder(setting)
    command = ["chartless", "fit", "--config", "treebank-quick", "--output", run, "--resume"]
    command += ["--data.name", "auto", "--data.root", treebank, "--model.encoder.name", encoder]
    command += ["--trainer.accelerator", setting.device, "--trainer.enable_progress_bar", "false"]
    if setting.rehearsal:
        return [*command, "--trainer.max_steps", 2, "--model.encoder.layers", 1, "--trainer.precision", "32-true"]
    return [*command, "--trainer.max_steps", steps]


def _reproduce(setting: Setting, *arguments: str) -> Command:
    folders = ["--runs", setting.output / "reproduce", "--results", setting.output / "records"]
    command = ["chartless", "reproduce", *arguments, *folders]
    if setting.rehearsal:
        write_text(grammar := setting.output / "toy.pcfg", _TOY_GRAMMAR)
        command += ["--", "--model.encoder.layers=1", "--model.encoder.width=8", "--model.encoder.heads=1"]
        command += ["--data.grammar", grammar, "--data.max_length=4", "--data.longer_tests=[]", "--data.num_workers=0"]
        command += ["--data.train_size=20", "--data.dev_size=4", "--data.test_size=4", "--data.batch_tokens=32"]
        command += ["--trainer.max_steps=1", "--trainer.accelerator=cpu"]
    return Command(command)


def _sampled_treebank(setting: Setting) -> Path:
    folder = setting.output / "sampled-treebank"
    if not folder.exists():
        drawn = samples(read_grammar(grammar_file(100)), seed=0, min_length=2, max_length=30)
        with replacing_files(folder) as new:
            for split, count in {"train": 10_000, "dev": 500}.items():
                trees = (f"{each.tree}\n" for each in islice(drawn, 40 if setting.rehearsal else count))
                write_text(new / f"{split}.trees", "".join(trees))
    return folder


def _untrained_encoder(setting: Setting) -> Path:
    """Save a BERT of `treebank-quick`'s size as a Hugging Face folder. It loads just as a pretrained one does."""
    import transformers

    folder = setting.output / "untrained-encoder"
    if not folder.exists():
        characters = [chr(code) for code in range(33, 127)]
        pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *characters, *(f"##{each}" for each in characters)]
        vocabulary = dict.fromkeys([*pieces, *read_grammar(grammar_file(100)).words])
        width, layers = (24, 1) if setting.rehearsal else (384, 6)
        config = transformers.BertConfig(
            vocab_size=len(vocabulary), hidden_size=width, intermediate_size=4 * width, num_hidden_layers=layers
        )
        with replacing_files(folder) as new:
            transformers.BertTokenizer({piece: number for number, piece in enumerate(vocabulary)}).save_pretrained(new)
            transformers.BertModel(config).save_pretrained(new)
    return folder
