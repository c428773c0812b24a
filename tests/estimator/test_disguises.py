"""Models that look robust and are not, and ordinary models that are awkward to call."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from toys import DEVICES, KINDS, SHAPE, THREATS, Net, images, toy, wrap

from art_ext import BudgetWarning, ComposedAttack, Delta, DeltaAttack, Flow, PerceptualAttack, Stage
from art_ext.estimator import Network, predict_labels
from art_ext.estimator.surrogates import Softening
from art_ext.inputs import format_of


class Around(nn.Module):
    def __init__(self, call, net=None):
        super().__init__()
        self.net, self.call = net or Net(), call

    def forward(self, x):
        return self.call(self.net, x)


def run(model, eps=1.6 / 255, count=32, **options):
    classifier, x = wrap(model, **options), images(count)
    y = predict_labels(classifier, x)
    result = DeltaAttack(classifier, eps).run(x, y)
    np.testing.assert_array_equal(predict_labels(classifier, result.x_adv) != y, result.success)
    return result


@pytest.mark.parametrize("off", [-1e4, -1e9, -torch.inf])
@pytest.mark.parametrize("extra", [1, 30])
def test_classes_that_are_switched_off_change_nothing(off, extra, recwarn):
    padded = Net(after=lambda logits: nn.functional.pad(logits, (0, extra), value=off))
    expected = run(Net()).success
    assert 0 < expected.mean() < 1
    np.testing.assert_array_equal(run(padded, classes=4 + extra).success, expected)
    assert not [w for w in recwarn if "masking" in str(w.message)]


SAME_MODEL = {
    "log of a softmax": lambda net, x: (1e3 * net(x)).softmax(1).log(),
    "no_grad": lambda net, x: torch.no_grad()(net)(x),
    "inference mode": lambda net, x: torch.inference_mode()(net)(x),
    "detached input": lambda net, x: net(x.detach()),
    "input's data": lambda net, x: net(x.data),
    "squeezed": lambda net, x: net(x).squeeze(),
    "reentrant checkpoint": lambda net, x: checkpoint(net, x, use_reentrant=True),
    "checkpoint": lambda net, x: checkpoint(net, x, use_reentrant=False),
    "vote of twins": lambda net, x: ((1e3 * net(x)).softmax(1) + (2e3 * net(x)).softmax(1)) / 2,
    "log of a softmax and a little": lambda net, x: ((1e3 * net(x)).softmax(1) + 1e-12).log(),
}


@pytest.mark.filterwarnings("ignore::art_ext.GradientMaskingWarning", "ignore:None of the inputs")
@pytest.mark.parametrize("disguise", SAME_MODEL)
@pytest.mark.slow
def test_a_disguise_protects_no_image(disguise):
    model = Around(SAME_MODEL[disguise])
    np.testing.assert_array_equal(run(model, count=17).success, run(Net(), count=17).success)
    assert all(weight.requires_grad and weight.grad is None for weight in model.parameters())


STAIRCASES = {
    "round": lambda net, x: net((31 * x).round() / 31),
    "floor in place": lambda net, x: net((31 * x).floor_() / 31),
    "uint8": lambda net, x: net((31 * x).to(torch.uint8).float() / 31),
    "thresholds": lambda net, x: net(sum((x > level / 16).float() for level in range(16)) / 16),
    "NumPy": lambda net, x: net(torch.from_numpy(np.round(31 * x.detach().numpy()) / 31)),
    "vote": lambda net, x: ((300 * net(x)).softmax(1) + (300 * net(x.flip(3))).softmax(1)) / 2,
}


@pytest.mark.parametrize("disguise", STAIRCASES)
def test_a_hidden_gradient_protects_no_image(disguise):
    result = run(Around(STAIRCASES[disguise]), eps=0.04, count=8)
    assert result.success.all()
    assert ("patches" in result.phase) == (disguise == "NumPy")


@pytest.mark.parametrize(
    ("function", "slope_at_zero"),
    [
        (nn.ReLU(inplace=True), 0.5),
        (lambda x: x.clamp(min=0), 0.5),
        (lambda x: torch.clamp_min(x, 0.0), 0.5),
        (nn.LeakyReLU(0.2, inplace=True), 0.6),
        (nn.ReLU6(inplace=True), 0.5 * 0.9753),
        (lambda x: x.view(1, -1).relu_(), 0.5),
        (lambda x: x.clamp(max=0.0), None),
        (lambda x: x.clamp(0, 1), None),
    ],
)
def test_a_relu_is_softened_under_any_name(function, slope_at_zero):
    x, plain = (torch.tensor([[-2.0, 0.0, 2.0]], requires_grad=True) for _ in range(2))
    with Softening(torch.ones(1), 1):
        softened = function(x.clone())
    expected = function(plain.clone())
    (softened + expected).sum().backward()
    assert torch.equal(softened, expected)
    assert x.grad[0, 1] == pytest.approx(plain.grad[0, 1].item() if slope_at_zero is None else slope_at_zero, rel=1e-4)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16], ids=str)
def test_a_model_in_another_precision(dtype, device):
    model = Net().to(dtype)
    plain, result = run(Net(), device_type=device), run(model, device_type=device)
    assert (result.success != plain.success).sum() <= (0 if dtype == torch.float64 else 2)
    assert {weight.dtype for weight in model.parameters()} == {dtype}


@pytest.mark.parametrize("pack", [lambda logits: (logits, logits), lambda logits: {"logits": logits}])
@pytest.mark.parametrize("y", [None, [0, 1]])
def test_a_container_for_output_gets_the_remedy(pack, y):
    with pytest.raises(TypeError, match=r"model, a Net, returns a (tuple|dict).*torch_classifier"):
        DeltaAttack(wrap(Net(after=pack))).run(images(2), y)


def test_scores_that_depend_on_the_batch_are_refused():
    without_statistics = Net()
    without_statistics.body[1] = nn.BatchNorm2d(8, track_running_stats=False)
    for model in (without_statistics, Net(before=lambda x: x - x.mean(0) + 0.5), Net(before=lambda x: x / x.mean())):
        with pytest.raises(ValueError, match="rest of the batch"):
            DeltaAttack(wrap(model)).run(images(4))


class Counting(Net):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))
        self.register_buffer("last", torch.zeros(1), persistent=False)

    def forward(self, x):
        if hasattr(self, "calls"):
            self.calls += 1
            self.last = x.detach().mean((1, 2, 3))
        return super().forward(x)


@pytest.mark.parametrize("kind", KINDS)
def test_buffers_that_change_in_eval_mode_are_put_back(kind):
    model = Counting()
    before = copy.deepcopy(dict(model.named_buffers()))
    KINDS[kind](wrap(model), THREATS["delta"]).run(images(4))
    torch.testing.assert_close(dict(model.named_buffers()), before, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("top", "eps", "words"),
    [(255, 8 / 255, "almost nothing"), (255, 0.3, "almost nothing"), (1, 8, "any image"), (1, 1, "any image")],
)
def test_a_budget_in_the_wrong_units_is_questioned(top, eps, words):
    classifier = wrap(Net(before=lambda x: x / top), clip_values=(0, top))
    with pytest.warns(BudgetWarning, match=f"eps.*{words}"):
        DeltaAttack(classifier, eps, max_iter=2).run(images(2) * top)


@pytest.mark.filterwarnings("error::art_ext.BudgetWarning")
def test_ordinary_budgets_are_not_questioned():
    classifier, x, y = toy(2)
    for eps in (0.25 / 255, 0.3):
        assert DeltaAttack(classifier, eps, max_iter=2).run(x, y).x_adv.shape == x.shape
    assert PerceptualAttack(classifier, Delta(1.0), max_iter=5).run(x, y).success.all()


@pytest.mark.parametrize("dtype", [np.uint8, np.int64])
def test_less_than_a_level_of_integer_images_is_refused(dtype):
    classifier = wrap(Net(before=lambda x: x / 255), clip_values=(0, 255))
    with pytest.raises(ValueError, match=r"spans \[0, 255\].*less than one level.*eps=8"):
        DeltaAttack(classifier, 8 / 255).run(np.rint(images(2) * 255).astype(dtype))


@pytest.mark.parametrize("channels", [2, 4, 13])
def test_a_wrong_layout_is_refused_for_any_number_of_channels(channels):
    last = images(2, channels).transpose(0, 2, 3, 1)
    model = Net(channels, before=lambda x: x.permute(0, 3, 1, 2))
    with pytest.raises(ValueError, match="channels_first"):
        DeltaAttack(wrap(model, last.shape[1:])).run(last)
    assert DeltaAttack(wrap(model, last.shape[1:], channels_first=False)).run(last).success.any()
    assert DeltaAttack(wrap(Net(channels), (channels, *SHAPE[1:]))).run(images(2, channels)).success.any()


BROKEN_STAGES = {
    "zero means no change": lambda x, params: x * params,
    "no gradient in its parameters": lambda x, params: x + (params * 50).round() / 50,
    "no gradient in the image": lambda x, params: x.detach() + params,
    "mixes the images": lambda x, params: x + params.mean(0),
    "keep their shape": lambda x, params: (x + params)[..., 1:],
    "in place": lambda x, params: x.add_(params),
    "NaN": lambda x, params: x + params.sqrt() * 0,
}


@pytest.mark.parametrize("fault", BROKEN_STAGES)
def test_a_stage_that_breaks_the_contract_is_named(fault):
    class Mine(Stage):
        def shape(self, image_shape):
            return (3, 1, 1)

        def bounds(self):
            return -0.1, 0.1

        def apply(self, x, params, pixel_range):
            return BROKEN_STAGES[fault](x, params)

    classifier, x, y = toy(2)
    with pytest.raises(ValueError, match=f"Mine.*{fault}"):
        ComposedAttack(classifier, Flow(0.1) >> Mine()).run(x, y)


@pytest.mark.parametrize(
    "activation", [nn.ReLU(), nn.ReLU6(), nn.GELU(), nn.GELU("tanh"), nn.SiLU(inplace=True)], ids=repr
)
def test_only_the_images_that_ask_for_it_are_softened(activation):
    x, plain = (torch.linspace(-7, 7, 15).repeat(3, 1).requires_grad_() for _ in range(2))
    with Softening(torch.tensor([0.5, 0.0]), 3):
        softened = activation(x.clone())
    (softened + activation(plain.clone())).sum().backward()
    assert torch.equal(x.grad[1:], plain.grad[1:])
    assert x.grad[0].diff().abs().max() < 0.6 * plain.grad[0].diff().abs().max()


@pytest.mark.filterwarnings("ignore")
def test_a_dynamically_quantised_model_is_attacked():
    model = torch.ao.quantization.quantize_dynamic(Net(), {nn.Linear})
    assert run(model, eps=8 / 255).success.sum() >= run(Net(), eps=8 / 255).success.sum() > 24
    assert run(model).success.sum() >= run(Net()).success.sum() - 2


@pytest.mark.slow
def test_a_compiled_model_is_not_compiled_for_the_attack():
    graphs = []
    model = torch.compile(Net(), fullgraph=True, backend=lambda graph, inputs: graphs.append(graph) or graph.forward)
    np.testing.assert_array_equal(run(model).x_adv, run(Net()).x_adv)
    assert not graphs


def test_attention_over_as_many_tokens_as_classes_is_no_vote():
    model = Net(
        after=lambda logits: ((logits[:, None] * logits[..., None]).softmax(-1) @ logits[..., None])[..., 0] + logits
    )
    classifier, x = wrap(model), images(2)
    assert not Network(classifier, format_of(x, classifier), x).outputs.votes


def test_a_gradient_that_is_noise_at_a_fine_scale_protects_no_image():
    assert run(Net(before=lambda x: x + 1e-3 * (1e5 * x).sin()), eps=0.04, count=8).success.all()
