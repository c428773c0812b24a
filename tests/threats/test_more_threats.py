"""Colour, L2, coarse flows, scaled threats and sweeps."""

import numpy as np
import pytest
import torch
from matplotlib.colors import hsv_to_rgb, rgb_to_hsv
from scipy.interpolate import RegularGridInterpolator
from toys import SHAPE, THREATS, Brightness, Net, images, learner, linear, patterns, toy, wrap

from art_ext import Affine, Color, ComposedAttack, ComposedTrainer, Delta, Flow, evaluate, metrics, plots, sweep
from art_ext.threats import PixelRange

UNIT = PixelRange(0.0, 1.0)


def coloured(x, hue=0.0, saturation=0.0, brightness=0.0, contrast=0.0, pixel_range=UNIT):
    params = torch.tensor([[hue, saturation, brightness, contrast]]).expand(len(x), -1)
    return Color(180, 1, 1, 1).render(torch.from_numpy(x), [params], pixel_range).numpy()


@pytest.mark.parametrize(("hue", "saturation"), [(40, 0), (-170, 0), (0, -0.4), (0, 0.4), (95, 0.2)])
def test_hue_and_saturation_are_those_of_hsv(hue, saturation):
    x = images(4)
    h, s, v = np.moveaxis(rgb_to_hsv(x.transpose(0, 2, 3, 1)), 3, 0)
    expected = hsv_to_rgb(np.stack([(h + hue / 360) % 1, np.minimum(s * (1 + saturation), 1), v], 3))
    np.testing.assert_allclose(coloured(x, hue, saturation), expected.transpose(0, 3, 1, 2), atol=1e-4)


def test_brightness_and_contrast_in_any_range_and_zero_changes_nothing():
    x = images(4)
    mean = x.mean((1, 2, 3), keepdims=True)
    expected = (mean + 0.7 * (x - mean) + 0.1).clip(0, 1)
    np.testing.assert_allclose(coloured(x, brightness=0.1, contrast=-0.3), expected, atol=1e-6)
    wide = coloured(510 * x - 255, brightness=0.1, contrast=-0.3, pixel_range=PixelRange(-255.0, 255.0))
    np.testing.assert_allclose(wide, 510 * expected - 255, atol=1e-3)
    np.testing.assert_array_equal(coloured(x), x)


def test_colour_has_a_finite_gradient_on_grey_and_pure_pixels():
    x = torch.from_numpy(images(2).round()).requires_grad_()
    params = torch.tensor([[0.0] * 4, [30, 0.2, 0.1, 0.1]], requires_grad=True)
    Color(180, 1, 1, 1).apply(x, params, UNIT).square().sum().backward()
    assert x.grad.abs().max() < 100
    assert params.grad.isfinite().all()


@pytest.mark.parametrize(("classes", "seed"), [(2, 0), (10, 1)])
def test_l2_breaks_exactly_the_images_that_a_linear_model_allows(classes, seed):
    classifier, x, y, gaps, slopes = linear(classes, seed, count=128)
    needed = (gaps / np.linalg.norm(slopes, axis=2).clip(min=1e-9)).min(1)
    eps = float(np.median(needed))
    result = ComposedAttack(classifier, Delta(eps, norm=2)).run(x, y)
    clear = np.abs(needed / eps - 1) > 1e-3
    np.testing.assert_array_equal(result.success[clear], (needed < eps)[clear])
    assert metrics.l2(x, result.x_adv).max() == pytest.approx(eps, rel=1e-4)


@pytest.mark.parametrize("options", [{}, {"early_stop": False}, {"optimizer": "paper", "max_iter": 25}])
def test_rounding_never_takes_an_l2_change_past_eps(options):
    classifier, x, y = toy()
    result = ComposedAttack(classifier, Delta(0.1, norm=2), levels=256, **options).run(x, y)
    assert 0.099 < metrics.l2(x, result.x_adv).max() <= 0.1
    assert result.success.any()


def test_a_coarse_flow_is_interpolated_between_its_nodes():
    flow = Flow(1, spacing=5)
    assert flow.shape(SHAPE) == (2, 4, 4)
    nodes = np.random.default_rng(0).uniform(-1, 1, (4, 4))
    dense = flow.field(torch.tensor(nodes).expand(1, 2, -1, -1), *SHAPE[1:])
    expected = RegularGridInterpolator([range(0, 20, 5)] * 2, nodes)(tuple(np.indices(SHAPE[1:])))
    np.testing.assert_allclose(dense[0, 1], expected, atol=1e-6)
    x = torch.from_numpy(images(1)).double()
    assert torch.equal(flow.apply(x, torch.tensor(nodes).expand(1, 2, -1, -1), UNIT), Flow(1).apply(x, dense, UNIT))


def test_a_coarse_flow_is_smoother_and_evaluate_says_so():
    classifier, x, y = toy(8)
    attacks = {str(n): ComposedAttack(classifier, Flow(0.5, n), early_stop=False) for n in (1, 8)}
    attacks |= {"δ": ComposedAttack(classifier, Delta(0.1)), "unknown": lambda x, y: 1 - x}
    records = evaluate(classifier, x, y, attacks, metrics="flow_roughness", verbose=False).records
    roughness = records.groupby("attack")["flow_roughness"].mean()
    assert roughness["8"] == pytest.approx(metrics.flow_roughness(attacks["8"].run(x, y).flow).mean())
    assert roughness["δ"] == 0 < roughness["8"] < roughness["1"] / 4
    assert np.isnan(roughness["unknown"])


@pytest.mark.parametrize("threat", [Color(60, 0.5, 0.2, 0.5), Delta(1.0, norm=2), Flow(1, spacing=4)], ids=repr)
def test_new_threats_keep_a_mask_and_train(threat):
    classifier, x, y = toy()
    mask = np.random.default_rng(0).random(SHAPE[1:]) < 0.5
    result = ComposedAttack(classifier, threat, max_iter=30).run(x, y, mask)
    np.testing.assert_array_equal(result.x_adv[..., ~mask], x[..., ~mask])
    np.testing.assert_array_equal(result.replay(x), result.x_adv)
    assert result.success.mean() > 0.8
    trainer = ComposedTrainer(learner(), threat * 0.2, verbose=False)
    trainer.fit(*patterns(128), 3, 32)
    assert trainer.history[-1]["robust_accuracy"] > trainer.history[0]["robust_accuracy"]


def test_five_stages_break_all_that_each_breaks_alone():
    classifier, x, y = toy(12)
    threat = Color(2, 0.02) >> THREATS["all"] >> Flow(0.03, spacing=4)
    whole = ComposedAttack(classifier, threat)
    assert whole.max_iter == 6 * ComposedAttack(classifier, Delta(0.1)).max_iter
    alone = np.any([ComposedAttack(classifier, stage).run(x, y).success for stage in threat.stages], axis=0)
    assert alone.any()
    assert whole.run(x, y).success[alone].all()


def test_scaling_multiplies_every_budget():
    threat = Color(10, 0.2) >> Delta((0.1, 0.2, 0.4)) >> Delta(1, 2) >> Flow((1, 2), 8) >> Affine(4, 2, 0.2, 6)
    half = Color(5, 0.1) >> Delta((0.05, 0.1, 0.2)) >> Delta(0.5, 2) >> Flow((0.5, 1), 8) >> Affine(2, 1, 0.1, 3)
    assert threat * 0.5 == 0.5 * threat == np.float32(0.5) * threat == half
    assert Delta(0.25) * 2 == Delta(0.5)
    assert all(stage.is_off for stage in (threat * 0).stages)
    classifier, x, y = toy(4)
    scaled, direct = (
        ComposedAttack(classifier, t).generate(x, y)
        for t in (Brightness(0.5, 1) * 0.5 * 0.125, Brightness(1 / 32, 1 / 16))
    )
    np.testing.assert_array_equal(scaled, direct)


@pytest.mark.parametrize("norm", [np.inf, 2])
def test_a_sweep_of_a_linear_model_is_exact(norm):
    classifier, x, y, gaps, slopes = linear(10, count=64)
    needed = (gaps / np.linalg.norm(slopes, 1 if norm == np.inf else 2, axis=2).clip(min=1e-9)).min(1)
    y[:4], needed[:4] = (y[:4] + 1) % 10, 0
    eps, scales = 1.01 * np.median(needed), [2, 0, 0.25, 0.5, 1, 1.5]
    table = sweep(classifier, x, y, Delta(eps, norm), scales)
    assert table["scale"].tolist() == sorted(scales)
    assert table["robust_accuracy"].tolist() == [(needed > eps * scale).mean() for scale in sorted(scales)]
    assert ((table["low"] < table["robust_accuracy"]) & (table["robust_accuracy"] < table["high"])).all()
    line = plots.budget_curve({"_linear $": table}).axes[0].lines[0]
    np.testing.assert_allclose(line.get_ydata(), 100 * table["robust_accuracy"])


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Color(hue=-1), "hue.*non-negative"),
        (lambda: Color(contrast=20), "contrast.*fraction"),
        (lambda: Delta(0.1, norm=1), "norm"),
        (lambda: Delta((0.1, 0.2, 0.3), norm=2), "one number"),
        (lambda: Flow(1, spacing=0), "spacing"),
        (lambda: Flow(1, spacing=2.5), "spacing"),
        (lambda: Delta(0.1) * -1, "non-negative"),
        (lambda: ComposedAttack(wrap(Net(1), (1, 12, 16)), Color(10)).run(images(1, 1)), "hue.*grey"),
        (lambda: ComposedAttack(wrap(Net(), clip_values=None), Color(10)).run(images(1)), "clip_values"),
        (lambda: sweep(*toy(2), Delta(0.1), [1, -1]), "scales"),
        (lambda: sweep(*toy(2), Delta(0.1), []), "scales"),
        (lambda: metrics.flow_roughness(images(1)), "flow"),
    ],
)
def test_a_wrong_value_is_named(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
