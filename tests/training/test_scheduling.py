"""Schedulers are stepped as they expect, or refused before any update."""

import numpy as np
import pytest
import torch
from timm.scheduler import CosineLRScheduler
from torch.optim import lr_scheduler as torchs
from toys import learner
from training_cases import X, Y, trainer
from transformers import get_constant_schedule_with_warmup, get_linear_schedule_with_warmup

pytestmark = pytest.mark.filterwarnings("ignore::art_ext.CollapseWarning")
STEPS = np.arange(24)
EPOCHS = STEPS // 8


def rates_under(schedule, rates, checkpoint=None, **options):
    """The rate at each update of three epochs of eight batches, as a share of the optimiser's."""
    optimizer = (classifier := learner(0.01)).optimizer
    optimizer.register_step_pre_hook(lambda *_: rates.append(100 * optimizer.param_groups[0]["lr"]))
    training = trainer(classifier, attack_steps=1, checkpoint=checkpoint)
    training.fit(X[:64], Y[:64], 3, 8, scheduler=(scheduler := schedule(optimizer)), **options)
    return scheduler, training.history


def cosine(shares):
    return (1 + np.cos(np.pi * shares)) / 2


@pytest.mark.parametrize(
    ("schedule", "options", "expected"),
    [
        (lambda o: torchs.CosineAnnealingLR(o, 3), {}, cosine(EPOCHS / 3)),
        (lambda o: torchs.CosineAnnealingLR(o, 100), {}, cosine(EPOCHS / 100)),
        (lambda o: torchs.CosineAnnealingLR(o, 24), {"scheduler_step": "batch"}, cosine(STEPS / 24)),
        (lambda o: torchs.CosineAnnealingLR(o, 24), {"scheduler_step": "epoch"}, cosine(EPOCHS / 24)),
        (lambda o: torchs.StepLR(o, 2, 0.5), {}, 0.5 ** (EPOCHS // 2)),
        (lambda o: torchs.MultiStepLR(o, np.array([1, 2])), {}, 0.1**EPOCHS),
        (lambda o: torchs.CyclicLR(o, 0, 0.01, 12), {}, 1 - np.abs(STEPS / 12 - 1)),
        (lambda o: CosineLRScheduler(o, 3), {}, cosine(EPOCHS / 3)),
        (lambda o: CosineLRScheduler(o, 24, t_in_epochs=False), {}, cosine(STEPS / 24)),
    ],
)
def test_a_schedule_is_followed_and_its_checkpoint_loads(schedule, options, expected, tmp_path):
    rates_under(schedule, rates := [], tmp_path / "run.pt", **options)
    np.testing.assert_allclose(rates, expected, atol=1e-9)
    assert len(torch.load(tmp_path / "run.pt", weights_only=True)["history"]) == 4


@pytest.mark.parametrize("length", [3, 24])
def test_one_cycle_runs_to_its_end_in_either_unit(length):
    scheduler, _ = rates_under(lambda o: torchs.OneCycleLR(o, 0.02, length), [])
    assert scheduler.last_epoch == length


@pytest.mark.parametrize(("mode", "watched", "best"), [("min", "loss", min), ("max", "robust_accuracy", max)])
def test_a_plateau_scheduler_watches_what_suits_its_mode(mode, watched, best):
    scheduler, history = rates_under(lambda o: torchs.ReduceLROnPlateau(o, mode), [])
    assert scheduler.best == best(row[watched] for row in history[1:])


class Holding(torchs.StepLR):
    def state_dict(self):
        return {"own": Holding}


@pytest.mark.parametrize(
    "schedule",
    [
        lambda o: torchs.CosineAnnealingLR(o, 24),
        lambda o: torchs.MultiStepLR(o, [12, 18]),
        lambda o: get_linear_schedule_with_warmup(o, 4, 24),
        lambda o: get_constant_schedule_with_warmup(o, 22),
        lambda o: torchs.OneCycleLR(o, 0.02, 21),
        lambda o: torchs.LambdaLR(o, lambda epoch: [1, 0.5][epoch]),
        lambda o: Holding(o, 1),
    ],
)
def test_a_doubtful_or_failing_schedule_is_refused_before_training(schedule, tmp_path):
    with pytest.raises(ValueError, match="scheduler"):
        rates_under(schedule, rates := [], tmp_path / "run.pt")
    assert not rates
    assert not (tmp_path / "run.pt").exists()
