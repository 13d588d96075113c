"""Setting the Trainer's `devices` and `num_nodes` to match the processes that torchrun or SLURM has started."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from lightning_fabric.plugins.environments.cluster_environment import ClusterEnvironment
from lightning_fabric.plugins.environments.lightning import LightningEnvironment
from lightning_fabric.plugins.environments.slurm import SLURMEnvironment

from chartless.errors import InputError


class ProcessCounts(NamedTuple):
    nodes: int
    devices: int


def launched_layout(environment: Mapping[str, str]) -> ProcessCounts | None:
    """Return how many nodes, and processes on each, a launcher has started, or `None` if this process is on its own."""
    if "TORCHELASTIC_RUN_ID" in environment:
        processes = int(environment["WORLD_SIZE"])
        nodes = int(environment.get("GROUP_WORLD_SIZE") or processes // int(environment["LOCAL_WORLD_SIZE"]))
    # A batch script also has the job's SLURM variables, but only the tasks that srun started have a step's.
    elif int(environment.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        processes, nodes = int(environment["SLURM_STEP_NUM_TASKS"]), int(environment["SLURM_STEP_NUM_NODES"])
        if "SLURM_NTASKS_PER_NODE" not in environment:
            raise InputError("every node must run as many tasks as the others, so give SLURM --ntasks-per-node")
    else:
        return None
    if processes % nodes:
        raise InputError(f"{processes} processes cannot be shared equally among {nodes} nodes")
    return ProcessCounts(nodes, processes // nodes)


def follow_launcher(trainer: dict[str, Any]) -> None:
    """Update the Trainer's arguments in place. Otherwise each process would train on its own, or hang."""
    plugins = trainer["plugins"] or []
    plugins = plugins if isinstance(plugins, list) else [plugins]
    own = [*plugins, getattr(trainer["strategy"], "cluster_environment", None)]
    if any(isinstance(each, ClusterEnvironment) for each in own):
        return
    if layout := launched_layout(os.environ):
        # A list chooses which devices, and not only how many.
        chosen = trainer["devices"]
        chosen = [each for each in chosen.split(",") if each] if isinstance(chosen, str) and "," in chosen else chosen
        if not isinstance(chosen, list):
            trainer["devices"] = layout.devices
        elif len(chosen) != layout.devices:
            raise InputError(f"trainer.devices lists {len(chosen)}, but each node has {layout.devices} process(es)")
        trainer["num_nodes"] = layout.nodes
        if "TORCHELASTIC_RUN_ID" not in os.environ:
            # Under salloc, Lightning would not look for SLURM by itself, and every task would be rank 0.
            trainer["plugins"] = [*plugins, SLURMEnvironment(auto_requeue=False)]
    elif "SLURM_NTASKS" in os.environ:
        # Without srun, Lightning would wait for tasks that never start. This plugin makes it start them itself.
        trainer["plugins"] = [*plugins, LightningEnvironment()]


def is_first_on_its_node() -> bool:
    in_step = int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1
    return os.environ.get("LOCAL_RANK", os.environ.get("SLURM_LOCALID", "0") if in_step else "0") == "0"
