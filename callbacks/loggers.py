"""A run's two loggers: one CSV file, and Weights & Biases."""

import csv
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pytorch_lightning.loggers import Logger, WandbLogger
from pytorch_lightning.utilities import rank_zero_only

from chartless.errors import InputError


class MetricsFile(Logger):
    """Adds rows to a CSV file. Lightning's `CSVLogger` would erase it on resuming or testing a run."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path

    @property
    def name(self) -> str:
        return ""

    @property
    def version(self) -> str:
        return ""

    @property
    def save_dir(self) -> str:
        return str(self.path.parent)

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """They are in the run's `config.yaml`."""

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        row: dict[str, Any] = {"step": step, **metrics}
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a+", newline="", encoding="utf-8") as file:
            file.seek(0)
            reader = csv.DictReader(file)
            columns = list(reader.fieldnames or ())
            if row.keys() <= set(columns):
                file.seek(0, os.SEEK_END)
                csv.DictWriter(file, columns).writerow(row)
                return
            rows = [*reader, row]
        wider = self.path.with_name(f".{self.path.name}.new")
        with wider.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, list(dict.fromkeys([*columns, *row])))
            writer.writeheader()
            writer.writerows(rows)
        wider.replace(self.path)


@dataclass(kw_only=True)
class WandbOptions:
    """Weights & Biases.

    Args:
        mode: If unset, the WANDB_MODE variable, or `offline`: records stay in the run's folder for `wandb sync`.
        project: If unset, the WANDB_PROJECT variable, or `chartless`.
        entity: The team or user.
        name: If unset, the name of the run's folder.
    """

    mode: Literal["offline", "online", "disabled"] | None = None
    project: str | None = None
    entity: str | None = None
    name: str | None = None


def wandb_logger(options: WandbOptions, run: Path, job: str) -> WandbLogger | None:
    """Return the logger, or `None` if it is disabled. It never prompts: online with no key fails at once."""
    mode = options.mode or os.environ.get("WANDB_MODE") or "offline"
    if mode == "disabled":
        return None
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    if mode == "online" and not _has_credentials(wandb.Settings().base_url):
        raise InputError(
            "Weights & Biases is set to online, but there is no API key. "
            "Run `wandb login`, set WANDB_API_KEY, or use --wandb.mode offline"
        )
    quiet: dict[str, Any] = {"console": "off", "quiet": True, "silent": mode != "online"}
    logger = WandbLogger(
        name=options.name or run.resolve().name,
        save_dir=str(run),
        project=options.project or os.environ.get("WANDB_PROJECT") or "chartless",
        entity=options.entity,
        job_type=job,
        mode=mode,
        settings=wandb.Settings(**quiet, git_root=os.getcwd(), login_timeout=1, init_timeout=30),
    )
    # Lightning always passes this setting, and wandb warns that it has no effect.
    logger._wandb_init.pop("anonymous", None)
    return logger


def _has_credentials(host: str) -> bool:
    from requests.utils import get_netrc_auth

    return bool(os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE") or get_netrc_auth(host))
