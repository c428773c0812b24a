"""What every result promises, for every kind of attack and threat."""

import contextlib
import copy
import io

import numpy as np
import pytest
import torch
from PIL import Image
from toys import DEVICES, KINDS, THREATS, Net, OneAtATime, images, toy, wrap

from art_ext import Affine, ComposedAttack, Delta, DeltaAttack, Flow


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("targeted", "levels", "seed"), [(False, None, 0), (True, None, 1), (False, 256, 2)])
@pytest.mark.parametrize("threat", THREATS)
@pytest.mark.parametrize("kind", KINDS)
def test_results_keep_their_promises(kind, threat, targeted, levels, seed, device):
    classifier, x, predicted = toy(24, seed, device_type=device)
    y = np.argsort(classifier.predict(x))[:, -2] if targeted else predicted.copy()
    y[:2] = predicted[:2] if targeted else (predicted[:2] + 1) % 4
    before = x.copy()
    attack = KINDS[kind](classifier, THREATS[threat], targeted=targeted, levels=levels)
    result = attack.run(x, y)

    np.testing.assert_array_equal(x, before)
    assert result.x_adv.dtype == np.float32
    assert 0 <= result.x_adv.min() <= result.x_adv.max() <= 1
    for stage, params in zip(THREATS[threat].stages, result.params, strict=True):
        lower, upper = stage.bounds()
        assert np.all((params >= np.float32(lower)) & (params <= np.float32(upper)))
    np.testing.assert_array_equal(result.replay(x), result.x_adv)
    for batch_size in (1, 7, 128):
        np.testing.assert_array_equal(
            (classifier.predict(result.x_adv, batch_size).argmax(1) == y) == targeted, result.success
        )
    np.testing.assert_array_equal(classifier.predict(result.x_adv).argmax(1), result.prediction)
    assert result.gradient_passes.max() <= attack.max_iter
    if levels:
        np.testing.assert_array_equal(np.rint(result.x_adv * 255).astype(np.float32) / 255, result.x_adv)
    if kind != "fixed":
        np.testing.assert_array_equal(result.x_adv[:2], x[:2])
        assert result.success[:2].all()
    if kind in ("search", "perceptual"):
        assert 2 < result.success.sum() < len(x)


def margins(classifier, x, y):
    logits = classifier.predict(x)
    own = logits[np.arange(len(x)), y].copy()
    logits[np.arange(len(x)), y] = -np.inf
    return own - logits.max(1)


@pytest.mark.parametrize("kind", KINDS)
def test_a_survivor_is_the_best_attempt_that_the_model_saw(kind):
    classifier, x, y = toy(1)
    seen = []
    hook = classifier.model.register_forward_hook(lambda _, args, __: seen.append(args[0].detach().numpy().copy()))
    result = KINDS[kind](classifier, Delta(1e-4) >> Flow(1e-3), batch_size=1).run(x, y)
    hook.remove()
    seen = np.concatenate(seen)
    if kind == "fixed":
        losses = [classifier.compute_loss(batch, y.repeat(len(batch))).max() for batch in (result.x_adv, seen)]
        assert losses[0] == pytest.approx(losses[1], abs=1e-5)
    else:
        best = margins(classifier, seen, y.repeat(len(seen))).min()
        assert margins(classifier, result.x_adv, y)[0] == pytest.approx(best, abs=1e-5)
        assert 0 < best < margins(classifier, x, y)[0] - 1e-3


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_a_result_depends_on_neither_the_run_nor_the_neighbours(kind):
    classifier, x = wrap(OneAtATime()), images(6)
    attack = KINDS[kind](classifier, THREATS["all"], max_iter=None if kind == "search" else 25)
    first = attack.run(x)
    np.testing.assert_array_equal(attack.generate(x), first.x_adv)
    attack.set_params(batch_size=2)
    order = [4, 1, 5, 0]
    second = attack.run(x[order])
    np.testing.assert_allclose(second.x_adv, first.x_adv[order], atol=1e-5)
    np.testing.assert_array_equal(second.gradient_passes, first.gradient_passes[order])
    np.testing.assert_array_equal(second.forward_passes, first.forward_passes[order])


def test_the_seed_sets_the_random_start():
    classifier, x, y = toy(2)
    first, second = (KINDS["fixed"](classifier, Delta(0.1), seed=seed).generate(x, y) for seed in (0, 1))
    assert not np.array_equal(first, second)


@pytest.mark.parametrize("failure", [None, RuntimeError, KeyboardInterrupt])
@pytest.mark.parametrize("kind", KINDS)
def test_the_model_is_left_as_found(kind, failure):
    classifier, x, y = toy(8)
    model = classifier.model.train()
    model.body[5].eval()
    model.body[0].weight.grad = torch.ones_like(model.body[0].weight)
    model.body[0].bias.requires_grad_(False)
    state, modes = copy.deepcopy(model.state_dict()), [module.training for module in model.modules()]
    calls = []

    def fail_midway(*_):
        calls.append(1)
        if failure and len(calls) == 9:
            raise failure

    model.register_forward_hook(fail_midway)
    attack = KINDS[kind](classifier, THREATS["all"])
    with pytest.raises(failure) if failure else contextlib.nullcontext():
        attack.generate(x, y)
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert [module.training for module in model.modules()] == modes
    assert (model.body[0].weight.grad == 1).all()
    assert [p.grad is None for p in model.parameters()].count(False) == 1
    assert not model.body[0].bias.requires_grad


def test_uint8_images_stay_adversarial_as_png():
    classifier = wrap(Net(before=lambda x: x / 255), clip_values=(0, 255))
    x = np.rint(images(16) * 255).astype(np.uint8)
    y = classifier.predict(x.astype(np.float32)).argmax(1)
    result = ComposedAttack(classifier, Delta(1) >> Flow(0.02) >> Affine(0.5)).run(x, y)
    loaded = []
    for image in result.x_adv:
        Image.fromarray(image.astype(np.uint8).transpose(1, 2, 0)).save(file := io.BytesIO(), "PNG")
        loaded.append(np.asarray(Image.open(file), np.float32).transpose(2, 0, 1))
    np.testing.assert_array_equal(loaded, result.x_adv)
    np.testing.assert_array_equal(classifier.predict(np.array(loaded)).argmax(1) != y, result.success)
    assert result.success.any()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("eps", "on_grid", "most"), [(2.9, True, 2), (3, True, 3), (0.9, True, 0), (1.7, False, 1.7)])
def test_rounding_never_takes_a_pure_delta_past_eps(kind, eps, on_grid, most):
    classifier, x, _ = toy(8)
    x = x if on_grid else np.random.default_rng(0).random(x.shape, np.float32)
    x_adv = KINDS[kind](classifier, Delta(eps / 255) >> Flow(0), levels=256).generate(x)
    assert np.abs(x_adv - x).max() * 255 == pytest.approx(most - 0.01, abs=0.0101)
    np.testing.assert_allclose(x_adv * 255, np.rint(x_adv * 255), atol=1e-3)


def test_levels_refuse_an_eps_that_reaches_no_level():
    classifier, x, _ = toy(2)
    with pytest.raises(ValueError, match="Round `x` first"):
        DeltaAttack(classifier, eps=0.2 / 255, levels=256).generate(x * 0.99)
