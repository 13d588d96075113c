import pytest
import torch

from chartless import InputError
from chartless.lightning_modules.optimization import OptimizerOptions, Schedule, built_in_optimizer


def make(total=6, timed=False, **options):
    optimizer = torch.optim.SGD([torch.nn.Parameter(torch.zeros(1))], lr=1.0)
    return optimizer, Schedule(
        optimizer, OptimizerOptions(warmup_steps=2, plateau_patience=0, **options), total, timed=timed
    )


def rates(optimizer, schedule, scores):
    seen = []
    for score in scores:
        seen.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        schedule.step()
        schedule.observe(score)
    return seen


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("constant", [0.5, 1, 1, 1, 1, 1, 1]),
        ("linear", [0.5, 1, 1, 0.75, 0.5, 0.25, 0]),
        ("quadratic", [0.5, 1, 1, 0.75**2, 0.5**2, 0.25**2, 0]),
        ("plateau", [0.5, 1, 1, 0.5, 0.5, 0.25, 0.125]),
    ],
)
def test_schedules_and_resuming_them(name, expected):
    scores = [90, 5, 5, 6, 1, 1, 1]
    assert rates(*make(schedule=name), scores) == expected
    first, second = make(schedule=name), make(schedule=name)
    rates(*first, scores[:4])
    second[1].load_state_dict(first[1].state_dict())
    assert rates(*second, scores[4:]) == expected[4:]


@pytest.mark.parametrize("total", [float("inf"), -1])
def test_a_linear_schedule_needs_an_end(total):
    with pytest.raises(InputError, match="needs an end"):
        make(total, schedule="linear")


@pytest.mark.parametrize(
    ("total", "steps_in_time", "expected"),
    [
        (-1, 8, [0.5, 1, 1, 1, 1, 0.75, 0.5]),
        (6, 6, [0.5, 1, 1, 0.75, 0.5, 0.25, 0]),
        (60, 4, [0.5, 1, 1, 0.5, 0, 0, 0]),
    ],
)
def test_a_time_limit_ends_the_linear_schedule_unless_the_steps_end_first(total, steps_in_time, expected):
    optimizer, schedule = make(total, timed=True, schedule="linear")
    seen = []
    for step in range(7):
        schedule.time_left = 1 - (step + 1) / steps_in_time
        seen += rates(optimizer, schedule, [0])
    assert seen == pytest.approx(expected)


def test_the_head_has_its_own_rate_and_biases_do_not_decay():
    network = torch.nn.Sequential(
        torch.nn.Linear(2, 2), torch.nn.Linear(2, 2), torch.nn.Linear(2, 2).requires_grad_(False)
    )
    optimizer = built_in_optimizer(
        network, network[0], OptimizerOptions(lr=0.1, head_lr=0.2, weight_decay=0.3), fused=False
    )
    settings = {
        weight: (group["lr"], group["weight_decay"]) for group in optimizer.param_groups for weight in group["params"]
    }
    assert [settings.get(weight) for weight in network.parameters()] == [
        (0.1, 0.3),
        (0.1, 0),
        (0.2, 0.3),
        (0.2, 0),
        None,
        None,
    ]
