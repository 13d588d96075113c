"""How often the training loop itself waits for the device, with all of the command's callbacks and loggers."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest
from jobs import PRELOADED, waits_in_fit


@pytest.mark.slow
def test_the_loop_and_its_callbacks_wait_once_in_an_optimiser_step_and_once_more_to_log(toy, tmp_path):
    flags = ["-c", toy / "tiny.yaml", "--output", tmp_path, "--model.optimizer.schedule=linear", "--data.dev=null"]
    flags += ["--trainer.max_steps=3", "--trainer.accumulate_grad_batches=2", "--trainer.log_every_n_steps=2"]
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED)
    with ProcessPoolExecutor(1, context) as process:
        batches = process.submit(
            waits_in_fit, *flags, "--trainer.max_time=01:00:00:00", "--wandb.mode=disabled"
        ).result()
    assert list(map(len, batches)) == [0, 1, 0, 2, 0], batches
