"""The optimiser, and the three learning-rate schedules of Khalighinejad et al. (Table 14) with a quadratic one."""

import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, Literal

import torch
from torch import nn
from torch.optim import Optimizer, lr_scheduler

from chartless.errors import InputError, check_choice, first_line
from chartless.inference.hardware import has_fast_bf16
from chartless.lightning_modules.trainers import time_limit
from chartless.models.muon import EMBEDDING_FACTOR, MuonWithAdamW, weight_roles

Algorithm = Literal["adamw", "muon"]
ScheduleName = Literal["plateau", "linear", "quadratic", "constant"]


@dataclass(frozen=True, kw_only=True)
class OptimizerOptions:
    """The optimiser and its schedule. Every schedule starts with a linear warm-up.

    Args:
        algorithm: `muon` gives the matrices to Muon and the rest to AdamW. It often learns faster from scratch.
        lr: The encoder's peak learning rate.
        head_lr: The peak learning rate of all other weights. If unset, `lr`.
        weight_decay: The weight decay. It is not applied to biases and normalisation layers.
        betas: Adam's decay rates.
        schedule: What follows the warm-up. `plateau` (the paper's default) cuts the rate when the dev score stalls.
            `linear` falls to 0 at the last step or at `trainer.max_time`, and `quadratic` is the square of that.
            `constant` keeps the peak rate.
        warmup_steps: The number of optimiser steps over which the rate rises to its peak.
        plateau_factor: What each cut multiplies the rate by.
        plateau_patience: How many validations without a new best pass before a cut.
    """

    algorithm: Algorithm = "adamw"
    lr: float = 5e-5
    head_lr: float | None = None
    weight_decay: float = 0.0
    betas: tuple[float, float] = (0.9, 0.98)
    schedule: ScheduleName = "plateau"
    warmup_steps: int = 160
    plateau_factor: float = 0.5
    plateau_patience: int = 2

    def __post_init__(self) -> None:
        check_choice("optimizer.algorithm", self.algorithm, Algorithm)
        check_choice("optimizer.schedule", self.schedule, ScheduleName)
        if min(self.lr, self.head_lr or 0, self.weight_decay, self.warmup_steps, self.plateau_patience) < 0:
            raise InputError("the optimizer's rates, weight decay, warm-up and patience cannot be negative")
        if not all(0 <= fraction < 1 for fraction in (*self.betas, self.plateau_factor)):
            raise InputError("optimizer.betas and optimizer.plateau_factor must be at least 0 and below 1")

    @property
    def falls_to_zero(self) -> bool:
        return self.schedule in ("linear", "quadratic")


@dataclass(frozen=True, kw_only=True)
class AdamOptions(OptimizerOptions):
    """The optimiser and its schedule, for a network that starts from scratch and has one rate."""

    lr: float = 1e-3


def new_optimizer(module: Any) -> dict[str, Any]:
    """Return what `configure_optimizers` gives: the module's `torch_classes`, or else what its options describe."""
    options, own, trainer = module.optimizer_options, module.torch_classes, module.trainer
    if "optimizer" in own:
        optimizer = _instantiate([each for each in module.parameters() if each.requires_grad], own["optimizer"])
    else:
        # With a fused optimiser, Lightning's mixed precision refuses to clip gradients.
        fused = trainer.precision == "32-true" and module.device.type in ("cpu", "cuda")
        optimizer = built_in_optimizer(module, getattr(module.network, "encoder", module.network), options, fused=fused)
    if "lr_scheduler" in own:
        scheduler = _instantiate(optimizer, own["lr_scheduler"])
        # A scheduler counts what the trainer's limit counts.
        by_step = trainer.max_steps >= 0 or isinstance(scheduler, lr_scheduler.OneCycleLR | lr_scheduler.CyclicLR)
        config = {"scheduler": scheduler, "interval": "step" if by_step else "epoch"}
        if isinstance(scheduler, lr_scheduler.ReduceLROnPlateau):
            # `observe_validation` steps this one, because validations need not come at the ends of epochs.
            config |= {"monitor": module.monitor, "frequency": sys.maxsize}
        return {"optimizer": optimizer, "lr_scheduler": config}
    if own:
        return {"optimizer": optimizer}
    optimizer.register_load_state_dict_pre_hook(_keep_settings)
    steps = trainer.estimated_stepping_batches if options.falls_to_zero else 0
    schedule = Schedule(optimizer, options, steps, timed=time_limit(trainer) is not None)
    return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}


def observe_validation(module: Any, score: float) -> None:
    """Tell the scheduler that `new_optimizer` made of a validation. A higher `score` is better."""
    if isinstance(scheduler := module.lr_schedulers(), Schedule):
        scheduler.observe(score)
    elif "lr_scheduler" in module.torch_classes and isinstance(scheduler, lr_scheduler.ReduceLROnPlateau):
        scheduler.step(float(module.trainer.callback_metrics[getattr(scheduler, "monitor", module.monitor)]))


def _instantiate(first: Any, named: dict[str, Any]) -> Any:
    try:
        return resolve_name(named["class_path"])(first, **named.get("init_args", {}))
    except (ValueError, TypeError) as error:
        advice = "; use --model.optimizer.algorithm muon" if named["class_path"].endswith(".Muon") else ""
        raise InputError(f"{named['class_path']} cannot be used like this: {first_line(error)}{advice}") from None


def _keep_settings(optimizer: Optimizer, state: dict[str, Any]) -> None:
    """Load only the moments from a checkpoint. Its settings would override a new weight decay, or another device's."""
    groups = zip(optimizer.param_groups, state["param_groups"], strict=False)
    state["param_groups"] = [now | {"params": stored["params"]} for now, stored in groups]
    # Stored moments find their weights by position alone, and fused AdamW would write past the end of a wrong one.
    for now, stored in zip(optimizer.param_groups, state["param_groups"], strict=False):
        for weight, number in zip(now["params"], stored["params"], strict=False):
            if state["state"].get(number, {}).get("exp_avg", weight).shape != weight.shape:
                raise InputError(
                    "the checkpoint has its weights in another order, as happens between transformers 4 and 5; "
                    "resume with the version that began the run, or start a new optimiser with --init"
                )


def built_in_optimizer(network: nn.Module, encoder: nn.Module, options: OptimizerOptions, *, fused: bool) -> Optimizer:
    """Return AdamW or Muon over the trainable weights, with `lr` for the encoder and `head_lr` for the rest."""
    in_encoder = set(encoder.parameters())
    roles = weight_roles(network) if options.algorithm == "muon" else {}
    # Group the weights by role, even if the rates are equal, so that a checkpoint loads whatever the rates are.
    members: dict[tuple[bool, bool, str | None], list[nn.Parameter]] = {}
    for weight in network.parameters():
        if weight.requires_grad:
            members.setdefault((weight in in_encoder, weight.ndim > 1, roles.get(weight)), []).append(weight)
    groups = []
    for (encodes, decays, role), weights in members.items():
        lr = options.lr if encodes or options.head_lr is None else options.head_lr
        lr *= EMBEDDING_FACTOR if role == "embedding" else 1
        groups.append({"params": weights, "lr": lr, "weight_decay": options.weight_decay * decays, "role": role})
    # The `lr` that is logged is the first group's. `fused=False` alone would select the slowest implementation.
    groups.sort(key=lambda group: group["role"] == "embedding")
    settings: dict[str, Any] = {"betas": options.betas, "fused": fused, "foreach": not fused}
    if options.algorithm == "adamw":
        return torch.optim.AdamW(groups, **settings)
    return MuonWithAdamW(groups, bf16=has_fast_bf16(next(network.parameters()).device), **settings)


class Schedule(lr_scheduler.LRScheduler):
    """Warm-up and decay in one scheduler, since torch's warm-ups silently undo `ReduceLROnPlateau`'s cuts.

    Attributes:
        time_left: The fraction of the time limit that remains, which the caller keeps up to date. A falling rate is
            capped at twice this fraction of its peak, so it reaches 0 in time, and a fast run is not affected.
    """

    def __init__(self, optimizer: Optimizer, options: OptimizerOptions, steps: float, *, timed: bool = False) -> None:
        self._total_steps = steps if 0 <= steps < math.inf else None
        if options.falls_to_zero and self._total_steps is None and not timed:
            raise InputError(
                f"the {options.schedule} schedule needs an end; set trainer.max_steps, max_epochs or max_time"
            )
        self.time_left = 1.0
        self._options = options
        self._scale = 1.0
        self.best = -math.inf
        self._stalled = 0
        super().__init__(optimizer)

    def get_lr(self) -> list[float | torch.Tensor]:
        step, warmup = self.last_epoch, self._options.warmup_steps
        if step < warmup:
            factor = (step + 1) / warmup
        elif self._options.falls_to_zero and self._total_steps is not None:
            factor = (self._total_steps - step) / max(1, self._total_steps - warmup)
        else:
            factor = self._scale
        factor = max(0.0, min(factor, 2 * self.time_left)) if self._options.falls_to_zero else factor
        power = 2 if self._options.schedule == "quadratic" and step >= warmup else 1
        return [peak * factor**power for peak in self.base_lrs]

    def observe(self, score: float) -> None:
        """Take note of a validation score; higher is better."""
        if self._options.schedule != "plateau" or self.last_epoch < self._options.warmup_steps:
            return
        self._stalled = 0 if score > self.best else self._stalled + 1
        self.best = max(self.best, score)
        if self._stalled > self._options.plateau_patience:
            self._scale *= self._options.plateau_factor
            self._stalled = 0
            self._apply()

    def state_dict(self) -> dict[str, Any]:
        """Return the progress but not the options, so that a resumed run can be given more steps."""
        return {"step": self.last_epoch, "scale": self._scale, "best": self.best, "stalled": self._stalled}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.last_epoch, self._scale = state_dict["step"], state_dict["scale"]
        self.best, self._stalled = state_dict["best"], state_dict["stalled"]
        self._apply()

    def _apply(self) -> None:
        self._last_lr = self.get_lr()
        for group, lr in zip(self.optimizer.param_groups, self._last_lr, strict=True):
            group["lr"] = lr


@contextmanager
def tf32_products(module: Any) -> Iterator[None]:
    """Let CUDA multiply fp32 matrices in TF32 if `module.allow_tf32` permits. A user's own setting in torch wins."""
    allowed = module.trainer.precision != "32-true" if module.allow_tf32 is None else module.allow_tf32
    matmul = torch.backends.cuda.matmul
    if not allowed or matmul.fp32_precision != "none":
        yield
        return
    # Setting `allow_tf32` sets the newer `fp32_precision` too. With only the newer set, reading the older one raises.
    matmul.allow_tf32 = True
    try:
        yield
    finally:
        matmul.allow_tf32, matmul.fp32_precision = False, "none"
