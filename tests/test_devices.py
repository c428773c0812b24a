"""The attacks stay on the estimator's device and seldom wait for it."""

import warnings

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from toys import DEVICES, KINDS, THREATS, Net, toy, wrap

from art_ext import Delta, DeltaAttack
from art_ext.attacks import PAPER_ATTACKS
from art_ext.data import load_cifar10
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
    """Counts, between two backward passes, the operations that make the host wait for a GPU."""

    WAITING = ("_local_scalar_dense", "nonzero", "lift_fresh", "equal", "masked_select", "unique")

    def __init__(self):
        super().__init__()
        self.per_step = [0]

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name = func.__name__.split(".")[0]
        indices = args[1] if name in ("index", "index_put_") else ()
        by_mask = any(index is not None and index.dtype == torch.bool for index in indices)
        self.per_step[-1] += name in self.WAITING or by_mask
        if name == "convolution_backward":
            self.per_step.append(0)
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize("kind", KINDS)
def test_a_step_waits_for_the_device_at_most_once(kind, monkeypatch):
    classifier, x, y = toy(8, preprocessing=STANDARDISE)
    waits = Waits()
    for name in ("numpy", "tolist", "cpu"):
        original = getattr(torch.Tensor, name)

        def counted(*args, original=original, **kwargs):
            waits.per_step[-1] += 1
            return original(*args, **kwargs)

        monkeypatch.setattr(torch.Tensor, name, counted)
    with waits:
        KINDS[kind](classifier, THREATS["all"], levels=256).generate(x, y)
    # The first steps of a run all belong to one phase.
    assert len(waits.per_step) > 5
    assert max(waits.per_step[1:5]) <= 1
    assert np.median(waits.per_step) <= 1


@pytest.mark.gpu
@pytest.mark.parametrize("kind", KINDS)
def test_cuda_itself_counts_one_synchronisation_per_step(kind):
    classifier, x, y = toy(8, preprocessing=STANDARDISE, device_type="gpu")
    seen = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        classifier.model.register_forward_hook(
            lambda _, args, __: seen.append(len(caught)) if args[0].requires_grad else None
        )
        torch.cuda.set_sync_debug_mode("warn")
        try:
            KINDS[kind](classifier, THREATS["all"], levels=256).generate(x, y)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert seen[0] > 0
    assert np.diff(seen)[:4].max() <= 1
    assert np.median(np.diff(seen)) <= 1


@pytest.mark.parametrize("device", DEVICES)
def test_out_of_memory_names_batch_size(device):
    def greedy(batch):
        return batch + batch.new_empty(2**58)[0] if len(batch) > 4 else batch

    _, x, y = toy(8)
    classifier = wrap(Net(before=greedy), device_type=device)
    with pytest.raises(torch.OutOfMemoryError, match="batch_size=8"):
        DeltaAttack(classifier, batch_size=8).generate(x, y)
    assert DeltaAttack(classifier, batch_size=4).run(x, y).success.any()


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
