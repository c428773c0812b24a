import numpy as np
import pytest
import torch
from toys import THREATS, Net, images, linear, toy, wrap

from art_ext import Affine, ComposedAttack, Delta, Flow, PerceptualAttack, metrics
from art_ext.data import load_cifar10
from art_ext.models import cifar10_classifier


def l2(x, x_adv):
    return (x_adv - x).flatten(1).norm(dim=1)


@pytest.mark.parametrize(("classes", "seed"), [(2, 0), (10, 1), (10, 2)])
@pytest.mark.parametrize("metric", [l2, lambda x, x_adv: 1e-6 * l2(x, x_adv) ** 2])
def test_l2_on_a_linear_model_is_within_five_percent_of_the_closed_form(classes, seed, metric):
    classifier, x, y, gaps, slopes = linear(classes, seed, count=64)
    nearest = (gaps / np.linalg.norm(slopes, axis=2).clip(min=1e-9)).min(1)
    result = PerceptualAttack(classifier, Delta(1.0), metric).run(x, y)
    assert result.success.all()
    np.testing.assert_allclose(metrics.l2(x, result.x_adv), nearest, rtol=0.05, atol=1e-4)


def test_a_target_on_a_linear_model_is_reached_at_the_least_l2():
    from scipy.optimize import nnls

    classifier, x, y, _, _ = linear(10, count=8)
    targets, weight = (y + 3) % 10, classifier.model[1].weight.detach().double().numpy()
    nearest = []
    for logits, target in zip(classifier.predict(x), targets, strict=True):
        # Least-distance programming (Lawson and Hanson): min |d| subject to rows @ d >= needed.
        rows, needed = weight[target] - weight, logits - logits[target]
        system, unit = np.vstack([rows.T, needed]), np.eye(rows.shape[1] + 1)[-1]
        residual = system @ nnls(system, unit)[0] - unit
        nearest.append(np.linalg.norm(residual[:-1] / residual[-1]))
    result = PerceptualAttack(classifier, Delta(1.0), l2, targeted=True).run(x, targets)
    assert result.success.all()
    np.testing.assert_allclose(metrics.l2(x, result.x_adv), nearest, rtol=0.05)


@pytest.mark.parametrize("options", [{}, {"levels": 256}, {"max_iter": 12}, {"targeted": True, "max_iter": 80}])
@pytest.mark.slow
def test_it_keeps_every_success_and_is_never_more_visible(options):
    classifier, x, y = toy()
    y = (y + options.get("targeted", 0)) % 4
    loud, quiet = (kind(classifier, THREATS["all"], **options).run(x, y) for kind in (ComposedAttack, PerceptualAttack))
    np.testing.assert_array_equal(quiet.success, loud.success)
    gain = (metrics.ssim(x, quiet.x_adv) - metrics.ssim(x, loud.x_adv))[loud.success]
    assert gain.min() >= -1e-12
    assert gain.max() > 0
    if "max_iter" in options:
        assert (quiet.gradient_passes[quiet.success] == options["max_iter"]).all()


def test_lpips_is_lowered_in_any_pixel_range():
    x = np.tile(images(2), (1, 1, 3, 2))
    model = Net(before=lambda batch: torch.nn.functional.adaptive_avg_pool2d(batch, (12, 16)) / 255)
    classifier, threat = wrap(model, x.shape[1:], clip_values=(0, 255)), Delta(30) >> Flow(0.5)
    loud = ComposedAttack(classifier, threat).run(255 * x)
    quiet = PerceptualAttack(classifier, threat, "lpips", max_iter=40).run(255 * x)
    assert quiet.success.all()
    assert (metrics.lpips(x, quiet.x_adv / 255) < 0.5 * metrics.lpips(x, loud.x_adv / 255)).all()


@pytest.mark.parametrize(
    ("metric", "cause"),
    [
        ("psnr", "ssim"),
        (lambda x, x_adv: l2(x, x_adv).sum(), "one value per image"),
        (lambda x, x_adv: l2(x, x_adv.detach()), "differentiable"),
        (metrics.ssim, "1 - similarity"),
    ],
)
def test_a_metric_that_cannot_be_minimised_is_refused(metric, cause):
    classifier, x, y = toy(2)
    with pytest.raises(ValueError, match=cause):
        PerceptualAttack(classifier, Delta(0.1), metric).generate(x, y)


@pytest.mark.slow
def test_on_a_real_network_it_is_five_times_quieter_and_keeps_out_of_the_border(data_folder):
    (x, y), classifier = load_cifar10(count=32), cifar10_classifier("stadv_delta")
    threat = Delta(8 / 255) >> Flow(0.775)
    loud, quiet = (kind(classifier, threat).run(x, y) for kind in (ComposedAttack, PerceptualAttack))
    broken = quiet.success & (quiet.gradient_passes > 0)
    before, after = (np.median(1 - metrics.ssim(x, result.x_adv)[broken]) for result in (loud, quiet))
    assert after < before / 5
    energy = (quiet.x_adv - x)[broken] ** 2
    assert energy[..., 2:-2, 2:-2].mean() > 0.9 * energy.mean()


@pytest.mark.slow
def test_allowing_a_pose_as_well_does_not_make_the_result_louder(data_folder):
    (x, y), classifier = load_cifar10(count=8), cifar10_classifier("stadv_delta")
    without = Delta(8 / 255) >> Flow(0.775)
    part, whole = (PerceptualAttack(classifier, t).run(x, y) for t in (without, without >> Affine(7.5, 0.775)))
    assert np.median(1 - metrics.ssim(x, whole.x_adv)) < 1.05 * np.median(1 - metrics.ssim(x, part.x_adv))
    assert not whole.params[2].any()


@pytest.mark.slow
def test_an_lpips_budget_does_not_give_up_on_images_that_converge_slowly(data_folder):
    # After a dozen steps each of these is still several budgets away.
    x, y = (values[[10, 16, 17]] for values in load_cifar10(count=18))
    result = PerceptualAttack(cifar10_classifier("stadv_delta"), Delta(1.0), "lpips", budget=0.003).run(x, y)
    assert result.success.all()
    assert 0 < metrics.lpips(x, result.x_adv).min() <= metrics.lpips(x, result.x_adv).max() <= 0.003


def test_a_budget_on_a_linear_model_breaks_what_the_closed_form_allows_in_few_steps():
    classifier, x, y, gaps, slopes = linear(10, count=64)
    nearest = (gaps / np.linalg.norm(slopes, axis=2).clip(min=1e-9)).min(1)
    budget = float(np.median(nearest))
    result, least = (PerceptualAttack(classifier, Delta(1.0), l2, b).run(x, y) for b in (budget, None))
    clear = np.abs(nearest / budget - 1) > 0.05
    np.testing.assert_array_equal(result.success[clear], (nearest < budget)[clear])
    assert metrics.l2(x, result.x_adv).max() <= budget
    np.testing.assert_array_equal(result.x_adv[~result.success], x[~result.success])
    np.testing.assert_array_equal(classifier.predict(result.x_adv).argmax(1), result.prediction)
    assert result.gradient_passes.sum() < least.gradient_passes.sum() / 3


def test_a_success_is_within_each_of_several_budgets():
    def l8(x, x_adv):
        return (x_adv - x).flatten(1).norm(8, dim=1)

    classifier, x, y = toy(32)
    threat = Delta(0.1) >> Flow(0.5)
    alone = PerceptualAttack(classifier, threat, "ssim", budget=2e-4).run(x, y)
    limit = float(np.median(l8(*map(torch.from_numpy, (x, alone.x_adv)))[alone.success]))
    both = PerceptualAttack(classifier, threat, ["ssim", l8], {"ssim": 2e-4, l8: limit}).run(x, y)
    assert alone.success.sum() / 2 < both.success.sum() <= alone.success.sum() < len(x)
    assert (1 - metrics.ssim(x, both.x_adv)).max() <= 2e-4
    assert l8(*map(torch.from_numpy, (x, both.x_adv))).max() <= limit


@pytest.mark.parametrize(
    ("metric", "budget", "cause"),
    [
        ("ssim", -0.01, "above zero"),
        ("ssim", 0.99, "1 - SSIM"),
        (["ssim", "lpips"], 0.01, "none for 'lpips'"),
        ("ssim", {"ssim": 0.01, "psnr": 30}, "psnr"),
    ],
)
def test_a_wrong_budget_is_named(metric, budget, cause):
    with pytest.raises(ValueError, match=cause):
        PerceptualAttack(toy(1)[0], Delta(0.1), metric, budget)


@pytest.mark.slow
def test_a_success_that_needs_nearly_all_of_its_budget_is_made_quiet(data_folder):
    """Plain Adam on a Lagrangian reaches 0.0236 here, and the search 0.159."""
    (x, y), classifier = (values[[4102]] for values in load_cifar10()), cifar10_classifier("delta")
    result = PerceptualAttack(classifier, Delta(8 / 255)).run(x, y)
    assert result.success.all()
    assert 1 - metrics.ssim(x, result.x_adv) < 0.026
