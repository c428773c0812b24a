"""Input as users have it gives the result of clean input, or an error that names the cause."""

import numpy as np
import pytest
import torch
from art.estimators.certification.randomized_smoothing import PyTorchRandomizedSmoothing
from art.estimators.classification import BlackBoxClassifier
from torch import nn
from toys import SHAPE, THREATS, Brightness, Net, images, toy, wrap

from art_ext import (
    Affine,
    ComposedAttack,
    Delta,
    DeltaAttack,
    DeltaStAdvAffineAttack,
    DeltaStAdvAttack,
    Flow,
    GradientMaskingWarning,
    StAdvAttack,
)
from art_ext.attacks import PAPER_ATTACKS

pytestmark = pytest.mark.filterwarnings("error::art_ext.GradientMaskingWarning")


def attack(classifier, threat=THREATS["all"], **options):
    return ComposedAttack(classifier, threat, max_iter=40, **options)


@pytest.fixture(scope="module")
def plain():
    classifier, x, y = toy()
    result = attack(classifier).run(x, y)
    assert 0 < result.success.sum() < len(x)
    return classifier, x, y, result


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


FORMS = {
    "list": np.ndarray.tolist,
    "tensor": torch.tensor,
    "list of tensors": lambda array: list(torch.tensor(array)),
    "tensor with grad": lambda array: torch.tensor(array).float().requires_grad_(),
    "float64": lambda array: array.astype(np.float64),
    "read-only": read_only,
    "reversed": lambda array: array[::-1].copy()[::-1],
    "fortran": np.asfortranarray,
}


@pytest.mark.parametrize("form", FORMS)
def test_any_container_gives_the_same_result(plain, form):
    classifier, x, y, _ = plain
    mask = np.random.default_rng(0).integers(0, 2, x.shape).astype(np.uint8)
    masked, convert = attack(classifier, Delta(0.01) >> Flow(0.05)), FORMS[form]
    expected = masked.generate(x, y, mask=mask)
    for labels in (y, y[:, None], np.eye(4)[y], y.astype(np.uint8)):
        np.testing.assert_array_equal(masked.generate(convert(x), convert(labels), mask=convert(mask)), expected)


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")])
def test_the_callers_grad_mode_does_not_matter(plain, context):
    classifier, x, y, expected = plain
    with context():
        result = attack(classifier).run(torch.tensor(x), y)
        np.testing.assert_array_equal(result.replay(x), expected.x_adv)
    np.testing.assert_array_equal(result.x_adv, expected.x_adv)


def test_a_model_in_train_mode_is_attacked_in_eval_mode(plain):
    _, x, _, expected = plain
    np.testing.assert_array_equal(attack(wrap(Net().train())).generate(x), expected.x_adv)


MEAN, STD = np.float32([0.4, 0.5, 0.6]).reshape(3, 1, 1), np.float32([0.2, 0.25, 0.5]).reshape(3, 1, 1)


@pytest.mark.parametrize(("mean", "std", "flat"), [(0, 1 / 255, 0), (0.5, 0.5, 0), (MEAN, STD, 0), (MEAN, STD, 1)])
def test_default_budgets_and_results_follow_the_pixel_range(plain, mean, std, flat):
    x = plain[1]
    model = Net(before=lambda batch: 0.5 + 0.1 * (batch * torch.tensor(std) + torch.tensor(mean) - 0.5))
    bounds = [np.float32((value - mean) / std) for value in (0, 1)]
    scaled = wrap(model, clip_values=[bound.ravel() for bound in bounds] if flat else bounds)
    reference = wrap(Net(before=lambda batch: 0.5 + 0.1 * (batch - 0.5)))
    y = reference.predict(x).argmax(1)
    expected = DeltaStAdvAffineAttack(reference).generate(x, y)
    result = DeltaStAdvAffineAttack(scaled).run((x - mean) / std, y)
    np.testing.assert_allclose(result.threat.stages[0].eps, np.ravel(8 / 255 / std), rtol=1e-6)
    assert np.abs(result.x_adv * std + mean - expected).mean() < 0.01 * np.abs(expected - x).mean()


def test_default_budgets_are_the_papers(plain):
    threat_for = DeltaStAdvAffineAttack(plain[0]).threat_for
    assert threat_for(np.zeros((1, 3, 32, 32))) == Delta(8 / 255) >> Flow(0.775) >> Affine(7.5, 0.775)
    assert threat_for(np.zeros((1, 3, 32, 224))).stages[1] == Flow((5.575, 0.775))


def test_channels_last(plain):
    _, x, y, expected = plain
    model = Net(before=lambda batch: batch.permute(0, 3, 1, 2))
    last = x.transpose(0, 2, 3, 1)
    result = attack(wrap(model, last.shape[1:], channels_first=False)).run(last, y)
    np.testing.assert_array_equal(result.success, expected.success)
    assert np.abs(result.x_adv - expected.x_adv.transpose(0, 2, 3, 1)).mean() < 1e-5
    assert [values.shape for values in result.params] == [(16, 12, 16, 3), (16, 12, 16, 2), (16, 5)]
    np.testing.assert_array_equal(result.replay(last), result.x_adv)


def test_grey_images_with_or_without_a_channel_axis():
    x = images(8, channels=1)
    with_axis = attack(wrap(Net(1), (1, 12, 16))).run(x)
    without = attack(wrap(Net(1, before=lambda batch: batch[:, None]), (12, 16))).run(x[:, 0])
    assert with_axis.success.any()
    np.testing.assert_allclose(without.x_adv, with_axis.x_adv[:, 0], atol=1e-3)
    np.testing.assert_array_equal(without.replay(x[:, 0]), without.x_adv)


HEADS = {
    "softmax": nn.Softmax(1),
    "log softmax": nn.LogSoftmax(1),
    "saturated softmax": lambda logits: (1e4 * logits).softmax(1),
    "softmax by hand": lambda logits: logits.exp() / logits.exp().sum(1, keepdim=True),
    "tiny": lambda logits: logits * 1e-12,
    "huge": lambda logits: logits * 1e12,
    "offset": lambda logits: logits + 100,
}


@pytest.mark.parametrize("head", HEADS)
def test_any_form_and_scale_of_output(plain, head):
    _, x, y, expected = plain
    np.testing.assert_array_equal(attack(wrap(Net(after=HEADS[head]))).run(x, y).success, expected.success)


@pytest.mark.parametrize(
    ("head", "loss"),
    [
        (lambda z: z[:, 1:] - z[:, :1], nn.BCEWithLogitsLoss()),
        (lambda z: z[:, 1] - z[:, 0], nn.BCEWithLogitsLoss()),
        (lambda z: (z[:, 1:] - z[:, :1]).sigmoid(), nn.BCELoss()),
        (lambda z: (1e4 * (z[:, 1:] - z[:, :1])).sigmoid().squeeze(1), nn.MSELoss()),
        (lambda z: 1 / (1 + (z[:, 0] - z[:, 1]).exp()), nn.BCELoss()),
    ],
)
def test_one_output_is_two_classes(head, loss):
    x = images(16)
    expected = attack(wrap(Net(classes=2), classes=2)).run(x)
    assert 0 < expected.success.sum() < len(x)
    result = attack(wrap(Net(classes=2, after=head), classes=2, loss=loss)).run(x)
    np.testing.assert_array_equal(result.success, expected.success)


def test_models_that_call_view_or_work_in_place(plain):
    _, x, y, expected = plain
    for before in (lambda batch: batch.view(len(batch), -1).view_as(batch), lambda batch: batch.mul_(2) / 2):
        np.testing.assert_array_equal(attack(wrap(Net(before=before))).run(x, y).success, expected.success)


@pytest.mark.parametrize(
    ("model", "symptom"),
    [
        (Net(before=lambda x: (x * 255).round() / 255), "zero or NaN"),
        (Net(before=torch.Tensor.detach), "zero or NaN"),
        (Net(before=torch.Tensor.detach).requires_grad_(False), "zero or NaN"),
        (Net(before=lambda x: x + (0 * x).sqrt()), "zero or NaN"),
    ],
)
def test_gradient_masking_is_never_quiet(plain, model, symptom):
    _, x, y, _ = plain
    with pytest.warns(GradientMaskingWarning, match=f"{symptom}.*gradient masking.*BPDA"):
        x_adv = attack(wrap(model), Delta(1 / 255)).generate(x, y)
    assert np.abs(x_adv - x).max() <= 1.0001 / 255


def test_a_flat_image_under_a_flow_is_not_gradient_masking(plain):
    flat = np.full((1, *SHAPE), 0.5, np.float32)
    np.testing.assert_array_equal(StAdvAttack(plain[0], max_iter=20).generate(flat), flat)


@pytest.mark.parametrize("shape", [(12, 16), SHAPE, (16, 1, 12, 16), (16, *SHAPE)])
@pytest.mark.parametrize("options", [{}, {"early_stop": False, "levels": 256}])
def test_masked_pixels_stay_as_they_were(plain, shape, options):
    classifier, x, y, _ = plain
    mask = np.random.default_rng(0).integers(0, 2, shape) * 0.5
    result = DeltaStAdvAttack(classifier, **options).run(x, y, mask=mask)
    fixed = np.broadcast_to(mask == 0, x.shape)
    mask[:] = 1
    np.testing.assert_array_equal(result.x_adv[fixed], x[fixed])
    np.testing.assert_array_equal(result.replay(x), result.x_adv)
    assert result.success.mean() > 0.8


def changed(array, value):
    array = array.astype(float)
    array.flat[5] = value
    return array


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda x, y: {"x": changed(x, np.nan)}, "NaN"),
        (lambda x, y: {"x": changed(x, 1e300)}, "infinite"),
        (lambda x, y: {"x": changed(x, -0.01)}, "outside.*clip_values.*AWP"),
        (lambda x, y: {"x": (x * 255).astype(np.uint8)}, "Rescale"),
        (lambda x, y: {"x": x.transpose(0, 2, 3, 1)}, "channels_first"),
        (lambda x, y: {"x": x[0]}, r"x\[None\]"),
        (lambda x, y: {"x": x[..., :9]}, "Resize"),
        (lambda x, y: {"x": [x[0], x[1, :2]]}, "one size"),
        (lambda x, y: {"x": ["cat.png"]}, "real numbers"),
        (lambda x, y: {"y": y[1:]}, "15 labels for 16"),
        (lambda x, y: {"y": changed(y, -1)}, "range"),
        (lambda x, y: {"y": changed(y, 4)}, "range"),
        (lambda x, y: {"y": changed(y, 1.7)}, "whole numbers"),
        (lambda x, y: {"y": np.eye(5)[y]}, "one-hot"),
        (lambda x, y: {"y": np.ones((16, 4))}, "one class"),
        (lambda x, y: {"mask": np.ones((3, *SHAPE))}, "3 rows for 16.*AutoAttack"),
        (lambda x, y: {"mask": np.ones((5, 5))}, "broadcast"),
        (lambda x, y: {"mask": -np.ones(SHAPE)}, "negative"),
    ],
)
def test_bad_input_is_refused_with_its_cause(plain, spoil, cause):
    classifier, x, y, _ = plain
    with pytest.raises((ValueError, TypeError), match=cause):
        DeltaAttack(classifier).generate(**{"x": x, "y": y, **spoil(x, y)})


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda c, x: DeltaAttack(c, targeted=True).generate(x), "needs targets"),
        (lambda c, x: DeltaAttack(c, eps=-1), "eps.*non-negative"),
        (lambda c, x: StAdvAttack(c, flow_pixels=-1), "flow_pixels"),
        (lambda c, x: StAdvAttack(c, eps=0.1), "StAdvAttack.*unexpected keyword argument 'eps'"),
        (lambda c, x: DeltaAttack(c, (0.1, 0.2)).generate(x), "3 channels"),
        (lambda c, x: DeltaAttack(c, max_iter=0), "max_iter"),
        (lambda c, x: DeltaAttack(c, batch_size=2.5), "batch_size"),
        (lambda c, x: DeltaAttack(c, optimizer="paper", early_stop=False), "early_stop"),
        (lambda c, x: ComposedAttack(c, 8 / 255), "must be a threat"),
        (lambda c, x: ComposedAttack(c, Brightness(-1, 1)), "include zero"),
        (lambda c, x: DeltaStAdvAffineAttack(c).generate(x, mask=np.ones(SHAPE)), "cannot keep a `mask`"),
        (lambda c, x: DeltaAttack(c.model), "PyTorchClassifier"),
        (lambda c, x: DeltaAttack(BlackBoxClassifier(c.predict, SHAPE, 4)), "PyTorchClassifier"),
        (lambda c, x: DeltaAttack(PyTorchRandomizedSmoothing(Net(), c.loss, SHAPE, 4)), "vote"),
        (lambda c, x: DeltaAttack(wrap(Net(), classes=5)).generate(x), "nb_classes"),
        (lambda c, x: DeltaAttack(wrap(Net(), (12, 16, 3))).generate(x.transpose(0, 2, 3, 1)), "channels_first"),
        (lambda c, x: DeltaAttack(wrap(Net(), clip_values=None)).generate(x), "Pass `eps`"),
        (lambda c, x: DeltaAttack(wrap(Net(), clip_values=None), 0.1, levels=256).generate(x), "clip_values"),
        (lambda c, x: DeltaAttack(wrap(Net(after=lambda z: z * np.nan))).generate(x, [0] * 16), "returns NaN"),
        (lambda c, x: DeltaAttack(wrap(Net(after=lambda z: z[:, 0].abs() / 9), classes=2)).generate(x), "BCELoss"),
    ],
)
def test_bad_settings_are_refused_with_their_cause(plain, call, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        call(*plain[:2])


def test_use_amp_is_refused():
    classifier = wrap(Net())
    classifier._use_amp = True  # ART's own switch needs NVIDIA's apex.
    with pytest.raises(ValueError, match="use_amp"):
        DeltaAttack(classifier)


def test_without_clip_values_an_explicit_eps_works_unclipped(plain):
    x_adv = DeltaAttack(wrap(Net(), clip_values=None), 0.1, early_stop=False).generate(plain[1])
    assert (x_adv.min(), x_adv.max()) == pytest.approx((-0.1, 1.1))


@pytest.mark.parametrize("name", PAPER_ATTACKS)
def test_an_empty_batch_gives_an_empty_array(plain, name):
    classifier, x, y, _ = plain
    assert PAPER_ATTACKS[name](classifier).generate([]).shape == (0, *SHAPE)
    result = PAPER_ATTACKS[name](classifier).run(x[:0], y[:0])
    assert result.replay(x[:0]).shape == (0, *SHAPE)
    assert result.success.shape == (0,)
