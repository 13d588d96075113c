"""A callback that compares the speed of the model being trained with CKY's."""

import logging
from collections.abc import Sequence
from functools import partial
from itertools import islice
from pathlib import Path

from pytorch_lightning import Callback, LightningModule, Trainer

from chartless.callbacks.wandb_runs import attempt, wandb_logger_of
from chartless.distributed import failing_together
from chartless.experiments.speed.benchmark import SENTENCES, BenchmarkOptions, Timing, benchmark_model
from chartless.experiments.speed.report import COLUMNS, PLOT, as_text, write_report
from chartless.inference.hardware import Precision, describe_device
from chartless.lightning_modules.base import ParserModule
from chartless.lightning_modules.trainers import is_validating_in_fit
from chartless.models import Ability

logger = logging.getLogger(__name__)


class CKYBenchmark(Callback):
    """Runs `chartless benchmark` on the dev sentences when training ends, and logs its table and plot.

    They go to the run's folder and to Weights & Biases, which also gets each speed as a scalar. Rank 0 times a copy of
    the model while the other ranks wait, so the benchmark does not change the training. Only span parsers are timed.

    Args:
        batch_sizes: The batch sizes to time, in sentences.
        batches: How many batches of each size a round parses.
        rounds: How many rounds are timed. The median is reported.
        lengths: Sentence lengths to time separately, each with one batch of the first size.
        torch_struct: Time torch-struct too, if it is installed. On a CPU that takes minutes.
        every_validation: Also run after each validation.
    """

    def __init__(
        self,
        *,
        batch_sizes: Sequence[int] = BenchmarkOptions.batch_sizes,
        batches: int = BenchmarkOptions.batches,
        rounds: int = BenchmarkOptions.rounds,
        lengths: Sequence[int] = BenchmarkOptions.lengths,
        torch_struct: bool = True,
        every_validation: bool = False,
    ) -> None:
        self.options = BenchmarkOptions(
            batch_sizes=batch_sizes, batches=batches, rounds=rounds, lengths=lengths, torch_struct=torch_struct
        )
        self.every_validation = every_validation
        self.timings: list[Timing] = []
        self._timed_step = -1

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.every_validation and is_validating_in_fit(trainer):
            self._run(trainer, pl_module)

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._run(trainer, pl_module)

    def _run(self, trainer: Trainer, module: LightningModule) -> None:
        is_due = trainer.global_step != self._timed_step and not trainer.fast_dev_run  # type: ignore[attr-defined]
        if is_due and isinstance(module, ParserModule) and module.model.can(Ability.SCORE_SPANS):
            self._timed_step = trainer.global_step
            with failing_together(trainer.world_size, patient=True):
                if trainer.is_global_zero:
                    self._time(trainer, module)

    def _time(self, trainer: Trainer, module: ParserModule) -> None:
        data = module.data_info
        trees = list(islice(data.dev_trees(), SENTENCES)) or islice(data.train_trees(), SENTENCES)
        sentences = [list(tree.words) for tree in trees]
        precision: Precision = "bf16" if trainer.precision == "bf16-mixed" else "fp32"
        device = trainer.strategy.root_device
        self.timings = benchmark_model(
            module.model, sentences, data.grammar, self.options, device=device, precision=precision
        )
        title, folder = f"{describe_device(device)}, model in {precision}", Path(trainer.default_root_dir)
        logger.info("speed on %s\n%s", title, as_text(self.timings))
        write_report(self.timings, folder, title)
        if wandb_logger := wandb_logger_of(trainer):
            step, table, plot = max(0, trainer.global_step - 1), list(map(list, self.timings)), [str(folder / PLOT)]
            mixed = (each for each in self.timings if each.length is None)
            speeds = {f"benchmark/{each.parser}, batch {each.batch_size}": each.rate for each in mixed}
            attempt("the metrics", partial(wandb_logger.log_metrics, speeds, step))
            attempt("the benchmark", partial(wandb_logger.log_table, "benchmark/table", [*COLUMNS], table, step=step))
            attempt("the benchmark", partial(wandb_logger.log_image, "benchmark/plot", plot, step=step))
