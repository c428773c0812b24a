"""The attacks stay on the estimator's device and seldom wait for it."""

import contextlib
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from toys import DEVICES, KINDS, THREATS, Net, OneAtATime, images, toy, wrap

from art_ext import ComposedAttack, Delta, DeltaAttack
from art_ext.attacks import PAPER_ATTACKS
from art_ext.attacks.result import replay_device
from art_ext.data import load_cifar10
from art_ext.engine import calls, server
from art_ext.estimator import replay
from art_ext.estimator.lending import fitting_batch_size
from art_ext.models import cifar10_classifier

STANDARDISE = (np.float32([0.1, 0, -0.1]), np.float32([1, 0.9, 1.1]))


@pytest.mark.parametrize("kind", KINDS)
def test_no_tensor_is_made_on_the_default_device(kind):
    classifier, x, y = toy(8, preprocessing=STANDARDISE)
    for threat, mask in ((THREATS["all"], None), (Delta(0.004), x > 0.2)):
        attack = KINDS[kind](classifier, threat, levels=256)
        expected = attack.generate(x, y, mask=mask)
        with torch.device("meta"):
            result = attack.run(x, y, mask)
            np.testing.assert_array_equal(result.replay(x), expected)


class Waits(TorchDispatchMode):
    """Records the operations that make the host wait for a GPU, or copy to it."""

    WAITING = ("_local_scalar_dense", "nonzero", "lift_fresh", "equal", "masked_select", "unique")

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name = func.__name__.split(".")[0]
        indices = args[1] if name in ("index", "index_put_") else ()
        if name in self.WAITING or any(index is not None and index.dtype == torch.bool for index in indices):
            self.seen.append(name)
        return func(*args, **(kwargs or {}))


def watch_steps(monkeypatch, context):
    """Runs each step inside `context()`, but for a stepper's first and those that confirm. Returns the steppers."""
    step, steppers = calls.step, set()

    def watched(model, kind, batches, with_gradient):
        present = {batch.stepper for batch in batches}
        with context() if present <= steppers and not kind.confirms else contextlib.nullcontext():
            step(model, kind, batches, with_gradient)
        steppers.update(present)

    monkeypatch.setattr(calls, "step", watched)
    return steppers


def run_every_stepper(device):
    classifier, x, y = toy(24, preprocessing=STANDARDISE, device_type=device)
    for kind in KINDS.values():
        kind(classifier, THREATS["all"]).generate(x, y)
    rough = wrap(Net(before=lambda x: x + 0.02 * (300 * x).sin()), device_type=device)
    DeltaAttack(wrap(Net(before=lambda x: 0 * x), device_type=device)).generate(x[:2])
    ComposedAttack(rough, THREATS["all"], max_iter=1000, levels=256).generate(x)


@pytest.mark.slow
def test_no_step_waits_for_the_device(monkeypatch):
    waits = Waits()
    steppers = watch_steps(monkeypatch, lambda: waits)
    run_every_stepper("cpu")
    expected = {"Look", "Gentle", "Descent", "Candidates", "Smoothed", "Patches", "FixedDescent", "Adam"}
    assert {type(stepper).__name__ for stepper in steppers} == expected | {"Slide", "Shrink", "Stretch"}
    assert waits.seen == []


@pytest.mark.gpu
def test_cuda_itself_counts_no_synchronisation_in_a_step(monkeypatch):
    @contextlib.contextmanager
    def strict():
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(replay, "CALLS_BEFORE_RECORDING", np.inf)
    steppers = watch_steps(monkeypatch, strict)
    run_every_stepper("gpu")
    assert steppers


@pytest.mark.parametrize("kind", KINDS)
def test_a_gpus_way_of_serving_changes_nothing(kind, monkeypatch):
    classifier, x = wrap(OneAtATime()), images(6)
    attack = KINDS[kind](classifier, THREATS["all"], max_iter=None if kind == "search" else 60)
    often = attack.run(x)
    monkeypatch.setattr(server, "steps_per_look", lambda device: 4)
    monkeypatch.setattr(server, "looks_ride_along", lambda device: True)
    seldom = attack.run(x)
    np.testing.assert_allclose(seldom.x_adv, often.x_adv, atol=1e-5)
    np.testing.assert_array_equal(seldom.gradient_passes, often.gradient_passes)
    np.testing.assert_array_equal(seldom.forward_passes, often.forward_passes)


def at_most_four(x):
    return x + x.new_empty(2**58)[0] if len(x) > 4 else x


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", KINDS)
def test_a_default_batch_is_halved_until_it_fits_and_a_given_one_is_never_exceeded(kind, device):
    _, x, _ = toy(9)
    classifier = wrap(Net(before=at_most_four), device_type=device)
    with pytest.raises(torch.OutOfMemoryError, match="batch_size=8"):
        KINDS[kind](classifier, THREATS["all"], batch_size=8).generate(x)
    given, halved = (KINDS[kind](classifier, THREATS["all"], batch_size=size).run(x) for size in (4, None))
    assert given.success.any()
    np.testing.assert_array_equal(halved.x_adv, given.x_adv)


@pytest.mark.slow
def test_tf32_widens_the_margin_only_where_it_is_used_and_lpips_leaves_it_free():
    # In a process of its own, since a flag that has been set never follows its parent again.
    program = """
import torch
from art_ext import metrics
from art_ext.estimator.network import uses_tf32

convolution, x = torch.nn.Conv2d(1, 1, 1), torch.rand(1, 3, 16, 16)
metrics.lpips(x, x / 2)
print(uses_tf32(convolution, (8, 0)), uses_tf32(convolution, (7, 5)), uses_tf32(torch.nn.Linear(1, 1), (8, 0)))
torch.backends.fp32_precision = "ieee"
print(uses_tf32(convolution, (8, 0)))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["True", *["False"] * 3]


def test_replay_stays_on_the_attacks_gpu_if_there_is_one():
    second = torch.device("cuda", 1)
    assert [replay_device(second, gpus) for gpus in (2, 1, 0)] == [second, torch.device("cpu"), torch.device("cpu")]


class Recurrent(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.lstm, self.head = torch.nn.LSTM(48, 8, 2, batch_first=True, dropout=0.5), torch.nn.Linear(8, 4, bias=False)

    def forward(self, x):
        return self.head(self.lstm(4 * (x - 0.5).transpose(1, 2).flatten(2))[0].sum(1))


@pytest.mark.parametrize("device", DEVICES)
def test_a_recurrent_layer_is_differentiated_in_training_mode_without_dropout(device):
    model, states = Recurrent().eval(), set()
    model.lstm.register_forward_hook(lambda m, args, _: states.add((args[0].requires_grad, m.training, m.dropout)))
    assert DeltaAttack(wrap(model, device_type=device), 0.2).run(images(8)).success.all()
    assert states == {(True, True, 0.0), (False, False, 0.5)}
    assert (model.lstm.training, model.lstm.dropout) == (False, 0.5)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["tf32", "ieee"])
@pytest.mark.parametrize("name", ["δ", "δ+StAdv+affine"])
def test_success_on_a_real_network_holds_at_any_batch_size(data_folder, monkeypatch, name, precision):
    monkeypatch.setattr(torch.backends.cudnn.conv, "fp32_precision", precision)
    (x, y), classifier = load_cifar10(count=500), cifar10_classifier("stadv_delta")
    result = PAPER_ATTACKS[name](classifier).run(x, y)
    np.testing.assert_array_equal(result.replay(x), result.x_adv)
    attacked = result.gradient_passes > 0
    for batch_size in (3, 64):
        fooled = classifier.predict(result.x_adv, batch_size).argmax(1) != y
        np.testing.assert_array_equal(fooled[attacked], result.success[attacked])


def test_a_gpus_batch_follows_the_model_and_the_free_memory():
    sizes = [fitting_batch_size(gigabytes * 2**30, 130 * 2**20, (3, 224, 224)) for gigabytes in (78, 16, 0.1)]
    assert sizes == [128, 16, 1]
    assert fitting_batch_size(78 * 2**30, 4 * 2**20, (3, 32, 32)) == 1024


@pytest.mark.parametrize("device", DEVICES)
def test_an_attack_is_a_function_of_tensors(device):
    classifier, x, y = toy(4, device_type=device)
    attack = DeltaAttack(classifier)
    x_adv = attack(*(torch.tensor(values, device=classifier.device) for values in (x, y)))
    assert x_adv.device == classifier.device
    np.testing.assert_array_equal(x_adv.cpu(), (result := attack.run(x, y)).x_adv)
    assert repr(result).splitlines()[1] == "  4 of 4 images meet the goal: 4 gentle"
