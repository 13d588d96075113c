"""The entry point of `fit`, `validate`, `test` and `predict`."""

import logging
import re
import sys
import warnings
from contextlib import redirect_stdout

from chartless.commands.fit.arguments import Arguments
from chartless.errors import InputError

# Warnings from Lightning that do not apply to these modules and datamodules.
_NOISE = (
    ".*configure_optimizers` returned `None`",
    ".*`training_step` returned `None`",
    ".*does not have many workers",
    ".*is not supported by the model summary",
    ".*is smaller than the logging interval",
    ".*callbacks used to create the checkpoint need to be provided",
    ".*Total length of `(list|DataLoader|BatchLoader)` across ranks is zero",
    ".*isinstance\\(treespec, LeafSpec\\)",
)


def main(command: str, arguments: list[str]) -> int:
    completed = Arguments(command, arguments)
    from lightning_fabric.utilities.exceptions import MisconfigurationException

    from chartless.callbacks.preemption import Stopped, requeue
    from chartless.commands.fit import stages
    from chartless.commands.fit.launchers import is_first_on_its_node
    from chartless.commands.fit.lightning_cli import ChartlessCLI
    from chartless.distributed import SharedError

    results, level = sys.stdout, logging.getLogger("chartless").level
    # Lightning draws its progress bar and summaries on standard output, which is for results.
    asks_for_text = any(re.match(r"-h$|--(\S+\.)?help\b|--print_config", argument) for argument in arguments)
    with warnings.catch_warnings(), redirect_stdout(results if asks_for_text else sys.stderr):
        for message in _NOISE:
            warnings.filterwarnings("ignore", message)
        logging.getLogger("pytorch_lightning.utilities.rank_zero").addFilter(_is_not_a_tip)
        if not is_first_on_its_node():
            logging.getLogger("chartless").setLevel(logging.CRITICAL)
        try:
            stage = {"fit": stages.fit, "predict": stages.predict}.get(command, stages.score)
            return stage(ChartlessCLI(completed), results)
        except (SharedError, Stopped) as stop:
            # By now the W&B run is closed. That must come first, because requeueing ends the job's processes.
            if isinstance(stop, Stopped) and stop.requeues:
                requeue()
            # Only the node's first process fails. If another did, the launcher would kill the first too early.
            if is_first_on_its_node():
                raise
            return 0
        except (MisconfigurationException, ValueError) as error:
            # Lightning reports these settings with a plain ValueError.
            if isinstance(error, ValueError) and not re.search("val_check_interval|You set `", str(error)):
                raise
            raise InputError(str(error)) from None
        finally:
            logging.getLogger("chartless").setLevel(level)


def _is_not_a_tip(record: logging.LogRecord) -> bool:
    return "Tip:" not in record.getMessage()
