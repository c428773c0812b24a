"""The engine keeps batches full and counts what it spends."""

import numpy as np
import pytest
import torch
from art.preprocessing.expectation_over_transformation.pytorch import EoTPyTorch
from toys import THREATS, Net, OneAtATime, images, linear, toy, wrap

from art_ext import ComposedAttack, ConvergenceWarning, Delta, DeltaAttack, Flow
from art_ext.steppers.noise import Noise, mix


def gradient_batches(classifier):
    sizes = []
    classifier.model.register_forward_hook(
        lambda _, args, __: sizes.append(len(args[0])) if args[0].requires_grad else None
    )
    return sizes


def test_survivors_of_the_whole_input_share_full_batches():
    classifier, x, y = toy(400)
    sizes = gradient_batches(classifier)
    result = ComposedAttack(classifier, THREATS["delta"], batch_size=16).run(x, y)
    assert 100 < result.success.sum() < 350
    assert max(sizes) == 16
    # Batch by batch, each of the 25 would end on a long run of nearly empty calls.
    assert result.gradient_passes.sum() > 0.8 * 16 * len(sizes)


def test_a_large_batch_takes_few_calls_in_few_sizes():
    classifier, x, y = toy(512)
    sizes = []
    classifier.model.register_forward_hook(lambda _, args, __: sizes.append(len(args[0])))
    ComposedAttack(classifier, THREATS["delta"], batch_size=1024).run(x, y)
    assert len(sizes) <= 200
    assert len(set(sizes)) <= 8


def test_free_slots_change_only_the_time():
    classifier, x = wrap(OneAtATime()), images(12)
    one, many = (ComposedAttack(classifier, THREATS["delta"], batch_size=size).run(x) for size in (1, 64))
    assert 0 < one.success.sum() < len(x)
    for field in ("x_adv", "success", "phase", "gradient_passes", "forward_passes"):
        np.testing.assert_array_equal(getattr(one, field), getattr(many, field))


def test_passes_are_those_that_the_model_saw():
    classifier, x, y = toy(5)
    attack, passes = ComposedAttack(classifier, Delta(0.002) >> Flow(0.01), batch_size=1), []
    classifier.model.register_forward_hook(lambda _, args, __: passes.append(args[0].requires_grad))

    def uncounted(count):
        passes.clear()
        result = attack.run(x[:count], y[:count])
        return sum(passes) - result.gradient_passes.sum(), passes.count(False) - result.forward_passes.sum()

    first, later = uncounted(5), uncounted(2)
    assert 0 < min(later) <= max(first) <= 3
    assert uncounted(4) == later


def test_a_fixed_run_takes_exactly_max_iter_steps():
    classifier, x, y = toy(5)
    sizes = gradient_batches(classifier)
    result = DeltaAttack(classifier, 0.3, early_stop=False, max_iter=7, batch_size=5).run(x, y)
    assert [size for size in sizes if size > 2] == [5] * 7
    assert (result.gradient_passes == 7).all()


@pytest.mark.parametrize("options", [{}, {"optimizer": "paper"}])
def test_a_vast_max_iter_costs_nothing_until_it_is_used(options):
    classifier, x, y = toy(4)
    vast, usual = (DeltaAttack(classifier, 0.1, max_iter=n, **options).run(x, y) for n in (10**9, None))
    assert vast.success.all()
    np.testing.assert_array_equal(vast.x_adv, usual.x_adv)


def test_more_than_ten_classes():
    classifier, x, y, gaps, slopes = linear(200, count=64)
    needed = (gaps / np.abs(slopes).sum(2).clip(min=1e-9)).min(1)
    eps = float(np.median(needed))
    clear = np.abs(needed / eps - 1) > 1e-3
    np.testing.assert_array_equal(DeltaAttack(classifier, eps).run(x, y).success[clear], (needed < eps)[clear])


class BothWays(EoTPyTorch):
    """Two samples of each image: itself and its mirror image."""

    def __init__(self):
        super().__init__(nb_samples=2, clip_values=(0, 1))

    def _transform(self, x, y, **kwargs):
        raise NotImplementedError

    def forward(self, x, y=None):
        return torch.stack([x, x.flip(3)], 1).flatten(0, 1), y


def test_eot_follows_the_mean_of_each_images_samples():
    plain, x, _, _, _ = linear(2, count=4)
    weight = plain.model[1].weight.detach().numpy().reshape(2, *x.shape[1:])
    mean_slope = (weight[0] - weight[1]) + (weight[0] - weight[1])[..., ::-1]
    classifier = wrap(plain.model, classes=2, preprocessing_defences=BothWays())
    x_adv = DeltaAttack(classifier, 0.01, early_stop=False).generate(x, [0, 1, 0, 1])
    expected = -0.01 * np.sign(mean_slope) * np.reshape([1, -1, 1, -1], (4, 1, 1, 1))
    np.testing.assert_allclose(x_adv - x, expected, atol=1e-6)


def test_the_result_names_the_phase_that_broke_each_image():
    classifier, x, y = toy(64)
    y[0] = (y[0] + 1) % 4
    result = ComposedAttack(classifier, THREATS["affine"]).run(x, y)
    assert result.phase[0] == "clean"
    np.testing.assert_array_equal(result.phase == "", ~result.success)
    assert {"gentle", "poses"} <= set(result.phase[1:]) <= {"", "gentle", "poses", "descent", "smoothed", "patches"}


def test_a_search_that_is_still_breaking_images_at_its_end_says_so(recwarn):
    rough = wrap(Net(before=lambda x: x + 0.02 * (300 * x).sin()))
    with pytest.warns(ConvergenceWarning, match="max_iter=8"):
        DeltaAttack(rough, 0.003, max_iter=4).run(images(64))
    classifier, x, y, _, _ = linear(2)
    assert 0 < DeltaAttack(classifier, 0.003).run(x, y).success.mean() < 1
    assert not [w for w in recwarn if w.category is ConvergenceWarning]


def test_noise_is_standard_normal_and_unrelated_between_keys():
    drawn = Noise(4096, torch.device("cpu")).normal(mix(torch.arange(256), 0), 4096).numpy()
    assert (drawn.mean(), drawn.std()) == pytest.approx((0, 1), abs=0.02)
    assert np.abs(np.corrcoef(drawn) - np.eye(256)).mean() < 0.02


@pytest.mark.parametrize("max_iter", [1, 3, 20, None])
@pytest.mark.parametrize("threat", ["delta", "affine", "all"])
@pytest.mark.filterwarnings("ignore::art_ext.GradientMaskingWarning")
def test_no_image_gets_more_than_eight_passes_a_step(threat, max_iter):
    classifier = wrap(Net(before=lambda x: torch.from_numpy(x.detach().numpy())))
    attack = ComposedAttack(classifier, THREATS[threat], max_iter=max_iter)
    result = attack.run(images(3))
    assert (2 * result.gradient_passes + result.forward_passes).max() <= 8 * attack.max_iter


@pytest.mark.filterwarnings("ignore::art_ext.GradientMaskingWarning")
def test_flat_scores_hold_nothing_up():
    classifier, calls = wrap(Net(before=lambda x: 0 * x)), []
    classifier.model.register_forward_hook(lambda *_: calls.append(1))
    result = ComposedAttack(classifier, THREATS["all"], batch_size=1024).run(images(3))
    assert not result.success.any()
    assert len(calls) <= 450
    assert (2 * result.gradient_passes + result.forward_passes).max() <= 8000


def test_parts_side_by_side_change_only_the_time():
    classifier, x, calls = wrap(OneAtATime()), images(6), []
    classifier.model.register_forward_hook(lambda *_: calls.append(1))
    wide = ComposedAttack(classifier, THREATS["all"], batch_size=64).run(x)
    assert len(calls) < 0.5 * wide.gradient_passes.max() + 0.2 * wide.forward_passes.max()
    narrow = ComposedAttack(classifier, THREATS["all"], batch_size=1).run(x)
    for field in ("x_adv", "success", "phase", "gradient_passes", "forward_passes"):
        np.testing.assert_array_equal(getattr(narrow, field), getattr(wide, field))
