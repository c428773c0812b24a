"""Steering in bfloat16, and successes that survive an 8-bit file."""

import copy

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from toys import DEVICES, KINDS, THREATS, images, linear, toy, wrap

from art_ext import ComposedAttack, Delta, DeltaAttack, Flow, PerceptualAttack
from art_ext.estimator import Model, Network, borrowed, steering
from art_ext.estimator.steering import Survey, has_bfloat16
from art_ext.inputs import format_of


class Wide(nn.Module):
    """Large enough to be worth steering. Only its first two batch norms may be folded."""

    def __init__(self, flatten=lambda x: x.flatten(1)):
        super().__init__()
        torch.manual_seed(0)
        self.convs = nn.ModuleList(nn.Conv2d(before, 48, 3, padding=1) for before in (3, 48, 48))
        self.norms = nn.ModuleList(nn.BatchNorm2d(48, momentum=1.0) for _ in range(3))
        self.head, self.flatten = nn.Linear(48 * 3 * 4, 4), flatten
        with torch.no_grad():
            self.head.bias -= self(torch.from_numpy(images(64))).mean(0)
        self.eval()

    def forward(self, x):
        for conv, norm in zip(self.convs[:2], self.norms, strict=False):
            x = norm(conv(x)).relu_()
        x = self.convs[2](x)
        return self.head(self.flatten(nn.functional.avg_pool2d((self.norms[2](x) + x).relu(), 4)))


def model_of(classifier, precision):
    x = images(2)
    return Model(Network(classifier, format_of(x, classifier), x), 8, precision)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("precision", "error"), [("float32", 1e-2), ("bfloat16", 0.05)])
@pytest.mark.parametrize("flatten", [lambda x: x.flatten(1), lambda x: x.view(len(x), -1)], ids=["flatten", "view"])
def test_steering_agrees_with_the_model_and_leaves_it_alone(precision, error, flatten, device):
    classifier = wrap(Wide(flatten), device_type=device)
    before = copy.deepcopy(classifier.model.state_dict())
    with borrowed(classifier):
        model, x = model_of(classifier, precision), torch.tensor(images(8, seed=1), device=classifier.device)
        own, steered = (model.gradient(x, lambda logits: logits[:, 0], mode) for mode in ("own", "steer"))
    assert model.steering.bfloat16 == (precision == "bfloat16")
    torch.testing.assert_close(steered[0], own[0], atol=error * own[0].std().item() * 2, rtol=0)
    assert (steered[1].sign() == own[1].sign()).float().mean() > 1 - 2 * error
    torch.testing.assert_close(classifier.model.state_dict(), before, rtol=0, atol=0)


def test_a_batch_norm_before_its_convolution_is_never_folded():
    blocks = [
        layer for width in range(3, 43) for layer in (nn.ReLU(), nn.BatchNorm2d(width), nn.Conv2d(width, width + 1, 1))
    ]
    model, x = nn.Sequential(*blocks).eval(), torch.from_numpy(images(1))
    with torch.no_grad(), Survey() as survey:
        model(x)
    assert len(survey.layers) == 40
    assert survey.folds() == {}


def test_bfloat16_is_not_used_where_it_would_mislead():
    classifier = wrap(Wide(lambda x: (x.flatten(1) + 1000) - 1000))
    with borrowed(classifier):
        assert model_of(classifier, "bfloat16").steering_error == 0


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", KINDS)
def test_auto_steers_in_bfloat16_and_judges_in_float32(kind, device, monkeypatch):
    monkeypatch.setattr(steering, "WORTH_BFLOAT16_ON_CUDA", 0)
    classifier, x, types = wrap(Wide(), device_type=device), images(24), []
    y = classifier.predict(x).argmax(1)
    classifier.model.convs[1].register_forward_hook(lambda _, __, output: types.append(output.dtype))
    exact = KINDS[kind](classifier, Delta(1 / 255), precision="float32").run(x, y)
    assert set(types) == {torch.float32}
    auto = KINDS[kind](classifier, Delta(1 / 255)).run(x, y)
    assert (torch.bfloat16 in types) == has_bfloat16(classifier.device)
    assert types[-1] == torch.float32
    np.testing.assert_array_equal(classifier.predict(auto.x_adv, 5).argmax(1) != y, auto.success)
    assert 0 < exact.success.sum() < len(x)
    assert auto.success.sum() >= exact.success.sum() - 1


def saved(x):
    return np.round(x * 255) / 255


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("threat", [Delta(0.3), Delta(8 / 255) >> Flow(0.5), Flow(0.5), Delta(1.0, norm=2)], ids=repr)
@pytest.mark.parametrize("kind", ["search", "paper", "perceptual"])
def test_a_success_survives_being_saved(kind, threat, device):
    classifier, x, y = toy(device_type=device)
    result = KINDS[kind](classifier, threat, max_iter=100).run(x, y)
    assert result.success.mean() > 0.9
    assert not result.between_levels.any()
    np.testing.assert_array_equal(classifier.predict(saved(result.x_adv)).argmax(1) != y, result.success)


@pytest.mark.parametrize("kind", KINDS)
def test_a_success_between_levels_counts_and_is_marked(kind):
    classifier, x, y = toy(64)
    result = KINDS[kind](classifier, Delta(1.4 / 255)).run(x, y)
    unsaved = KINDS[kind](classifier, Delta(1.4 / 255), savable=False).run(x, y)
    np.testing.assert_array_equal(result.success, unsaved.success)
    assert 0 < result.between_levels.sum() < result.success.sum()
    fooled = classifier.predict(saved(result.x_adv)).argmax(1) != y
    np.testing.assert_array_equal(result.between_levels, result.success & ~fooled)
    assert np.abs(result.x_adv - x).max() <= 1.4001 / 255


def test_a_success_that_needs_less_than_a_level_moves_only_some_pixels():
    classifier, x, *_ = linear(2)
    x = np.float32(np.round(255 * x) / 255)
    result = DeltaAttack(classifier, 8 / 255).run(x)
    levels = np.abs(255 * (result.x_adv - x)).reshape(len(x), -1)
    quick = result.success & (result.gradient_passes == 2) & (levels.max(1) < 1.5)
    np.testing.assert_allclose(levels[quick], levels[quick].round(), atol=1e-3)
    assert levels[quick].mean(1).min() < 0.3


def test_without_savable_or_off_the_grid_a_success_may_be_fainter_than_a_level():
    classifier, x, y = toy()
    for images_, options in ((x, {"savable": False}), (0.999 * x, {})):
        for result in (
            DeltaAttack(classifier, **options).run(images_, y),
            PerceptualAttack(classifier, THREATS["delta"], **options).run(images_, y),
        ):
            change = np.abs(result.x_adv - images_).max((1, 2, 3))[result.success]
            assert 0 < change[change > 0].min() < 0.5 / 255
            assert not result.between_levels.any()


def test_precision_must_be_known():
    with pytest.raises(ValueError, match="precision"):
        ComposedAttack(toy(1)[0], Delta(0.1), precision="half")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("threat", [Delta(0.003), Delta(0.007), Delta(2.5 / 255), Delta(0.15, norm=2)], ids=repr)
def test_a_saved_success_is_inside_eps_and_fools_the_model_or_is_marked(threat, dtype, kind, tmp_path):
    classifier, x, y = toy(24)
    result = KINDS[kind](classifier, threat).run(x.astype(dtype), y)
    files = (
        np.stack([np.asarray(Image.open(path)) for path in result.save_images(tmp_path)]).transpose(0, 3, 1, 2) / 255
    )
    sound = result.success & ~result.between_levels
    assert result.success.any()
    assert sound.any() or threat.eps < 1 / 255 or kind == "fixed"
    assert (classifier.predict(np.float32(files)).argmax(1) != y)[sound].all()
    assert (np.linalg.norm((files - x).reshape(len(x), -1), threat.norm, 1)[sound] <= 1.001 * threat.eps).all()


def test_probes_are_repeated_only_when_the_model_has_changed():
    classifier, x, calls = wrap(Wide()), images(2), []
    classifier.model.register_forward_hook(lambda *_: calls.append(1))

    def calls_of_an_attack():
        calls.clear()
        DeltaAttack(classifier, early_stop=False, max_iter=1).generate(x, [0, 1])
        return len(calls)

    first, second = calls_of_an_attack(), calls_of_an_attack()
    classifier.model.norms[0].running_var.data *= 2
    assert second < first == calls_of_an_attack()
