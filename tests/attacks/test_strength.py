"""The search against closed forms, against its own parts, and on the real networks."""

import itertools

import numpy as np
import pytest
import torch
from scipy import ndimage
from toys import SHAPE, Brightness, images, linear, toy, wrap

from art_ext import Affine, ComposedAttack, Delta, DeltaAttack, DeltaStAdvAffineAttack, Flow, metrics
from art_ext.attacks import PAPER_ATTACKS
from art_ext.data import load_cifar10
from art_ext.models import cifar10_classifier
from benchmarks.autoattack import stored
from benchmarks.masking import disguised
from benchmarks.networks import CASES


@pytest.mark.parametrize("max_iter", [None, 60])
@pytest.mark.parametrize(("classes", "seed"), [(2, 0), (10, 1), (10, 2)])
def test_delta_breaks_exactly_the_images_that_a_linear_model_allows(classes, seed, max_iter):
    classifier, x, y, gaps, slopes = linear(classes, seed, count=128)
    needed = (gaps / np.abs(slopes).sum(2).clip(min=1e-9)).min(1)
    eps = float(np.median(needed))
    result = DeltaAttack(classifier, eps, max_iter=max_iter).run(x, y)
    clear = np.abs(needed / eps - 1) > 1e-3
    np.testing.assert_array_equal(result.success[clear], (needed < eps)[clear])


@pytest.mark.parametrize("options", [{}, {"max_iter": 1}, {"early_stop": False}, {"optimizer": "paper"}])
def test_a_survivor_of_a_linear_model_sits_at_the_optimum(options):
    classifier, x, y, _, slopes = linear(2)
    result = DeltaAttack(classifier, 1e-3, **options).run(x, y)
    optimum = -1e-3 * np.sign(slopes[np.arange(len(x)), 1 - y]).reshape(x.shape)
    assert (~result.success).sum() > 16
    np.testing.assert_allclose((result.x_adv - x)[~result.success], optimum[~result.success], atol=1e-6)


def test_a_users_threat_reaches_both_ends_of_uneven_bounds():
    classifier, x, y, _, slopes = linear(2)
    result = ComposedAttack(classifier, Brightness(darker=1e-4, lighter=3e-4)).run(x, y)
    expected = np.where(slopes[np.arange(len(x)), 1 - y].sum(1) > 0, -1e-4, 3e-4)
    np.testing.assert_allclose(result.params[0].ravel()[~result.success], expected[~result.success], rtol=1e-3)


@pytest.mark.parametrize("options", [{}, {"early_stop": False}])
def test_a_flow_gets_all_that_a_linear_model_allows(options):
    classifier, x, y, gaps, slopes = linear(2, count=64)
    rows, pixels = np.arange(len(x)), 0.002
    slope = slopes[rows, 1 - y].reshape(x.shape)
    offsets = itertools.product([0], [0], *[(-pixels, 0, pixels)] * 2)
    changes = [(slope * (ndimage.shift(x, offset, order=1, mode="nearest") - x)).sum(1) for offset in offsets]
    most = np.min(changes, 0).sum((1, 2))
    result = ComposedAttack(classifier, Flow(pixels), **options).run(x, y)
    resists = gaps[rows, 1 - y] + most > 0
    assert resists.sum() > 16
    np.testing.assert_array_equal(result.success, ~resists)
    np.testing.assert_allclose((slope * (result.x_adv - x)).sum((1, 2, 3))[resists], most[resists], rtol=0.01)


def test_each_image_reaches_its_own_target():
    classifier, x, y = toy()
    targets = (y + 1 + np.arange(len(y)) % 3) % 4
    x_adv = DeltaStAdvAffineAttack(classifier, targeted=True).generate(x, targets)
    np.testing.assert_array_equal(classifier.predict(x_adv).argmax(1), targets)


class Spot(torch.nn.Module):
    """Fooled by light in one place, with no gradient to lead there."""

    def forward(self, x):
        return torch.stack([0.5 + 0.01 * x.mean((1, 2, 3)), x[:, 0, 9, 11]], 1)


def test_pose_search_finds_what_no_gradient_points_to():
    x = np.zeros((1, *SHAPE), np.float32)
    x[0, 0, 6, 8] = 1
    result = ComposedAttack(wrap(Spot(), classes=2), Affine(pixels=3)).run(x, [0])
    assert result.success[0]
    np.testing.assert_allclose(result.params[0][0], [0, 3, 3, 0, 0], atol=0.5)


class WarpDetector(torch.nn.Module):
    """Lures the joint search into a flow that it then punishes, so that only δ alone succeeds."""

    def __init__(self, original):
        super().__init__()
        self.original = torch.from_numpy(original)

    def forward(self, x):
        change = (x - self.original).flatten(1)
        alarm, lure = change.abs().amax(1) > 0.011, change.sum(1) - change.sum(1).detach()
        return torch.stack([0.009 + 10 * alarm, change.mean(1).detach() + lure], 1)


def test_a_combination_breaks_what_only_a_part_can():
    x = images(1) / 2
    classifier = wrap(WarpDetector(x), classes=2)
    part, whole = (ComposedAttack(classifier, threat).run(x, [0]) for threat in (Delta(0.01), Delta(0.01) >> Flow(1)))
    assert part.success[0]
    np.testing.assert_array_equal(whole.x_adv, part.x_adv)


@pytest.mark.parametrize("options", [{"early_stop": False, "max_iter": 20}, {"optimizer": "paper"}])
def test_fixed_steps_and_the_papers_optimiser_reach_targets(options):
    classifier, x, y = toy()
    targets = (y + 1 + np.arange(len(y)) % 3) % 4
    x_adv = DeltaAttack(classifier, 0.1, targeted=True, **options).generate(x, targets)
    np.testing.assert_array_equal(classifier.predict(x_adv).argmax(1), targets)


def test_a_flow_above_a_pixel_gets_nearly_all_that_a_linear_model_allows():
    classifier, x, y, _, slopes = linear(2, count=8)
    x = ndimage.gaussian_filter(x, (0, 0, 3, 3))
    slope = slopes[np.arange(len(x)), 1 - y].reshape(x.shape)
    offsets = itertools.product([0], [0], *[range(-2, 3)] * 2)
    most = np.min([(slope * (ndimage.shift(x, o, order=1, mode="nearest") - x)).sum(1) for o in offsets], 0).sum((1, 2))
    x_adv = ComposedAttack(classifier, Flow(2), early_stop=False, max_iter=20).generate(x, y)
    assert ((slope * (x_adv - x)).sum((1, 2, 3)) / most).min() > 0.93


def test_a_larger_budget_is_never_weaker():
    classifier, x, _ = toy(24)
    targets = classifier.predict(x).argmin(1)
    for small, huge in ((Flow(1), Flow(1e6)), (Delta(0.1), Delta(1e6)), (Affine(30, 3), Affine(1e5, 1e6))):
        few, many = (ComposedAttack(classifier, t, targeted=True).run(x, targets).success for t in (small, huge))
        assert many.sum() >= few.sum() > 12


@pytest.mark.parametrize("name", ["wong_mnist", "trades_mnist"])
@pytest.mark.slow
def test_no_more_survivors_than_autoattack_on_networks_that_others_trained(data_folder, name):
    case = CASES[name]
    result = DeltaAttack(case.classifier(), case.eps).run(*case.load())
    assert (~result.success).sum() <= stored(name).survived.sum()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("disguise", "squares"), [("no_grad", 52), ("k-winners for ReLU", 49)])
@pytest.mark.slow
def test_a_rough_network_in_disguise_leaves_no_more_survivors_than_square(data_folder, disguise, squares):
    x, y = (values[:64] for values in CASES["wong_mnist"].load())
    assert (~DeltaAttack(disguised(disguise), 0.3).run(x, y).success).sum() <= squares


def test_a_zero_budget_switches_a_stage_off():
    classifier, x, y = toy()
    result = DeltaStAdvAffineAttack(classifier, 0.005, flow_pixels=0, degrees=0, shift_pixels=0).run(x, y)
    np.testing.assert_array_equal(result.x_adv, DeltaAttack(classifier, 0.005).generate(x, y))
    assert [values.any() for values in result.params] == [True, False, False]
    np.testing.assert_array_equal(DeltaAttack(classifier, 0).generate(x, y), x)


def test_eps_step_sets_the_step_of_a_fixed_run():
    classifier, x, y, _, _ = linear(2, count=2)
    one, two = (
        DeltaAttack(classifier, 0.1, early_stop=False, eps_step=0.01, max_iter=n).generate(x, y) for n in (1, 2)
    )
    assert np.median(np.abs(two - one)) == pytest.approx(0.01, rel=1e-3)


def test_the_papers_optimiser_is_adam_on_the_clamped_margin_for_twenty_steps():
    classifier, x, y = toy(4)
    delta = torch.zeros(x.shape, requires_grad=True)
    adam = torch.optim.Adam([delta], 0.01)
    x = 0.3 + 0.4 * x
    y = classifier.predict(x).argmax(1)
    own = torch.eye(4)[y].bool()
    for _ in range(20):
        logits = classifier.model(torch.from_numpy(x) + delta)
        adam.zero_grad()
        (logits[own] - logits.masked_fill(own, -torch.inf).amax(1)).clamp(min=0).sum().backward()
        adam.step()
    result = DeltaAttack(classifier, 0.3, optimizer="paper").run(x, y)
    assert result.success.all()
    np.testing.assert_allclose(result.params[0], delta.detach(), atol=1e-4)


def test_the_papers_optimiser_smooths_a_flow_after_it_succeeds(data_folder):
    (x, y), attack = load_cifar10(count=6), PAPER_ATTACKS["StAdv"](cifar10_classifier("normal"), optimizer="paper")
    smoothed = attack.run(x, y)
    attack.set_params(max_iter=21)
    early = attack.run(x, y)
    assert smoothed.success.all()
    assert np.median(metrics.flow_roughness(smoothed.flow) / metrics.flow_roughness(early.flow)) < 0.5


@pytest.mark.slow
def test_survivors_on_the_delta_trained_network(data_folder):
    x, y = load_cifar10(count=100)
    classifier = cifar10_classifier("delta")
    alive = {name: ~attack(classifier).run(x, y).success for name, attack in PAPER_ATTACKS.items()}
    limits = {"δ": 28, "StAdv": 1, "δ+StAdv": 0, "affine": 66, "δ+affine": 21, "δ+StAdv+affine": 0}
    assert {name: int(alive[name].sum()) for name in limits if alive[name].sum() > limits[name]} == {}
    assert not (alive["δ+affine"] & ~(alive["δ"] & alive["affine"])).any()


@pytest.mark.slow
def test_a_smooth_flow_finds_the_narrow_basins_that_a_plain_attack_does(data_folder):
    case, rows = CASES["trades_mnist"], [4092, 4139]
    x, y = (values[rows] for values in case.test_set())
    assert ComposedAttack(case.classifier(), Flow(1.4, spacing=9)).run(x, y).success.all()
