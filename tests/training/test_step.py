"""One update, against ART's own and against values worked out by hand."""

import math

import numpy as np
import pytest
import torch
from art.data_generators import NumpyDataGenerator
from art.defences import preprocessor
from art.defences.trainer import AdversarialTrainer
from torch import nn
from toys import Net, images, learner, wrap
from training_cases import X, Y, trainer

from art_ext import Delta, DeltaAttack
from art_ext.estimator.steering import has_bfloat16
from art_ext.inputs import format_of
from art_ext.randomness import seeded
from art_ext.training.fitting import FittedNetwork
from art_ext.training.losses import focused

pytestmark = pytest.mark.filterwarnings("ignore::art_ext.CollapseWarning")
PIXEL = np.full((1, 1, 1, 1), 0.5, np.float32)


class Watched(nn.Module):
    """Keeps the batches that it is trained on, and passes its outputs through one function in each mode."""

    def __init__(self, body, in_training=lambda z: z, in_eval=lambda z: z):
        super().__init__()
        self.body, self.in_training, self.in_eval, self.batches = body, in_training, in_eval, []

    def forward(self, x):
        if self.training and torch.is_grad_enabled():
            self.batches.append(x.detach().clone())
        return (self.in_training if self.training else self.in_eval)(self.body(x))


def line(weights, biases, rate=1.0, **options):
    """A linear classifier of one pixel, with plain gradient descent."""
    layer = nn.Linear(1, len(weights))
    layer.load_state_dict({"weight": torch.tensor(weights)[:, None], "bias": torch.tensor(biases)})
    model = Watched(nn.Sequential(nn.Flatten(), layer))
    return wrap(model, (1, 1, 1), len(weights), optimizer=torch.optim.SGD(model.parameters(), rate), **options)


def plain(in_training=lambda z: z, in_eval=lambda z: z, **options):
    torch.manual_seed(0)
    model = Watched(nn.Sequential(nn.Flatten(), nn.Linear(576, 2)), in_training, in_eval)
    return wrap(model, classes=2, optimizer=torch.optim.SGD(model.parameters(), 0.1), **options)


def assert_same_weights(first, second):
    torch.testing.assert_close(first.model.state_dict(), second.model.state_dict())


def test_the_loss_of_trades_and_its_gradient():
    # At the range's end the pixel can only rise, and p = (1/4, 3/4) becomes q = (1/10, 9/10).
    classifier = line([0.0, 4 * math.log(3)], [0.0, math.log(3)])
    training = trainer(classifier, Delta(0.25), trades=6, attack_steps=5)
    training.fit(np.zeros((32, 1, 1, 1), np.float32), np.ones(32), 1)
    clean, attacked = classifier.model.batches
    assert clean.max() == 0
    # An image that starts at zero is on its own prediction, where the divergence has no gradient.
    moved = (attacked > 0).float().mean().item()
    assert moved > 0.25
    assert attacked[attacked > 0].tolist() == pytest.approx([0.25] * round(32 * moved))
    divergence = 0.25 * math.log(0.25 / 0.1) + 0.75 * math.log(0.75 / 0.9)
    assert training.history[1]["loss"] == pytest.approx(-math.log(0.75) + 6 * moved * divergence, rel=1e-5)
    # In the second logit: p - 1 from cross-entropy, q - p through q, and p (1 - p) (logit p - logit q) through p.
    slope = -0.25 + 6 * moved * (0.15 - 0.75 * 0.25 * math.log(3))
    assert classifier.model.body[1].bias.tolist() == pytest.approx([slope, math.log(3) - slope], rel=1e-5)


def test_focus_weights_attacked_images_by_their_labels_probability():
    # The model ignores its pixel. The labels have probabilities 1/5 and 4/5, so the weights are 2/3 and 4/3.
    classifier = line([0.0, 0.0], [0.0, math.log(4)])
    training = trainer(classifier, Delta(0.1), clean_share=0, focus=0.5)
    training.fit(0 * PIXEL.repeat(2, 0), [0, 1], 1)
    slope = (2 / 3 * 0.8 - 4 / 3 * 0.2) / 2
    assert classifier.model.body[1].bias.tolist() == pytest.approx([slope, math.log(4) - slope], rel=1e-5)
    assert training.history[1]["loss"] == pytest.approx(-math.log(0.2 * 0.8) / 2)


@pytest.mark.parametrize("attacked", [[True, True, False], [False] * 3])
def test_focus_leaves_clean_images_alone_and_hopeless_ones_equal(attacked):
    logits = torch.tensor([[0.0, 9.0], [0.0, 90.0], [5.0, 0.0]], requires_grad=True)
    focused(logits, torch.zeros(3, dtype=torch.long), torch.tensor(attacked), 1.0).sum().backward()
    assert logits.grad[:, 0].tolist() == pytest.approx([1, 1, 1])


@pytest.mark.parametrize(
    ("given", "expected"),
    [({}, (0.2, 0.7)), ({"clean_share": 0.5}, (0.5, 0)), ({"trades": 6}, (0, 0)), ({"focus": 1}, (0.2, 1))],
)
def test_naming_a_published_mix_gives_its_plain_loss(given, expected):
    training = trainer(plain(), **given)
    assert (training.clean_share, training.focus) == expected


@pytest.mark.parametrize("lead", [1.0, 40.0])
def test_the_attack_of_trades_moves_away_from_the_prediction_whatever_the_label(lead):
    found = []
    for label in (0, 1):
        classifier = line([0.0, 4.0], [0.0, lead])
        trainer(classifier, Delta(0.25), trades=6).fit(PIXEL.repeat(32, 0), np.full(32, label), 1)
        found.append(classifier.model.batches[1].flatten().tolist())
    # Cross-entropy would send every pixel one way, and the other way for the other label.
    assert found[0] == found[1]
    assert set(found[0]) == {0.25, 0.75}


@pytest.mark.parametrize(("decay", "kept"), [(0.99, (1 / 10, 2 / 11, 3 / 12)), (0.15, (1 / 10, 0.15, 0.15))])
def test_the_moving_average(decay, kept):
    # On a black pixel only the biases learn, and they stay opposite.
    bias = average = 0.0
    for share in kept:
        bias += 1 - 1 / (1 + math.exp(-2 * bias))
        average = share * average + (1 - share) * bias
    classifier = line([0.0, 0.0], [0.0, 0.0])
    trainer(classifier, Delta(0), average_decay=decay).fit(0 * PIXEL, [1], 3)
    assert classifier.model.body[1].bias.tolist() == pytest.approx([-average, average], rel=1e-5)


@pytest.mark.parametrize("loss", [nn.CrossEntropyLoss(), nn.NLLLoss(), nn.BCEWithLogitsLoss()], ids=str)
def test_soft_labels_direct_the_attack_and_the_update(loss):
    # The model says 0.9 or more where the label says 0.6, so the loss rises with its confidence.
    classifier = line([0.0, 4 * math.log(3)], [0.0, math.log(3)], loss=loss)
    training = trainer(classifier, Delta(0.25), clean_share=0)
    training.fit(PIXEL, [[0.4, 0.6]], 1)
    assert classifier.model.batches[0].item() == 0.75
    assert training.history[1]["loss"] == pytest.approx(-0.4 * math.log(1 / 82) - 0.6 * math.log(81 / 82))


@pytest.mark.parametrize(
    ("defence", "y"),
    [
        (None, np.full((16, 2), 0.5, np.float32)),
        (preprocessor.LabelSmoothing(0.7), np.eye(2, dtype=np.float32)[Y[:16]]),
        (preprocessor.SpatialSmoothing(channels_first=True, apply_fit=True), Y[:16]),
        (preprocessor.GaussianAugmentation(1e-9, augmentation=False), Y[:16]),
    ],
)
def test_an_update_without_a_threat_is_that_of_arts_fit(defence, y):
    options = {"preprocessing_defences": defence, "preprocessing": (0.5, 0.25)}
    ours, arts = (plain(loss=nn.CrossEntropyLoss(torch.tensor([1.0, 3.0])), **options) for _ in "12")
    trainer(ours, Delta(0)).fit(X[:16], y, 1)
    arts.fit(X[:16], y, nb_epochs=1)
    assert_same_weights(ours, arts)


RANDOM_DEFENCES = [
    preprocessor.GaussianAugmentation(0.05, ratio=0.5),
    preprocessor.Mixup(2),
    preprocessor.MixupPyTorch(2, device_type="cpu"),
    preprocessor.CutMix(2, channels_first=True),
    preprocessor.CutMixPyTorch(2, channels_first=True, device_type="cpu"),
    preprocessor.Cutout(4, channels_first=True),
]


@pytest.mark.parametrize("defence", RANDOM_DEFENCES, ids=lambda defence: type(defence).__name__)
def test_a_random_defence_gives_what_it_gives_in_art_and_keeps_the_pairs_of_trades(defence):
    classifier, x, y = plain(preprocessing_defences=defence, preprocessing=(0.5, 0.25)), X[:16], Y[:16]
    rows, cpu = np.eye(2, dtype=np.float32)[y], torch.device("cpu")
    fitted = FittedNetwork(classifier, format_of(x, classifier), x[:2], False)
    with seeded(cpu, 0):
        inputs, labels = fitted.prepare(torch.tensor(x), torch.tensor(y))
    with seeded(cpu, 0):
        expected, rows = classifier._apply_preprocessing(x, rows, fit=True)
    np.testing.assert_allclose(inputs, expected, atol=1e-6)
    np.testing.assert_allclose(labels, classifier.reduce_labels(rows), atol=1e-6)

    trainer(classifier, Delta(0.01), trades=6).fit(x, y, 1)
    clean, attacked = classifier.model.batches
    assert len(clean) == len(expected)
    assert (clean - attacked).abs().max() == pytest.approx(0.01 / 0.25, rel=1e-3)


@pytest.mark.parametrize(("count", "size", "sizes"), [(17, 8, [8, 5, 4]), (5, 2, [2, 2, 2]), (18, 8, [8, 8, 2])])
def test_a_generators_single_image_shares_a_batch(count, size, sizes):
    body = learner().model
    classifier = wrap(Watched(body), classes=2, optimizer=torch.optim.SGD(body.parameters(), 0.01))
    y = np.eye(2)[Y[:count]]
    y[-1] = 0.5
    trainer(classifier, Delta(0)).fit_generator(NumpyDataGenerator(X[:count], y, size, drop_remainder=False), 1)
    assert [len(batch) for batch in classifier.model.batches] == sizes
    np.testing.assert_array_equal(torch.cat(classifier.model.batches).unique(dim=0), np.unique(X[:count], axis=0))


@pytest.mark.parametrize("options", [{}, {"trades": 6}])
def test_no_pass_exceeds_the_batch_size(options, tmp_path):
    classifier, sizes = learner(), []
    classifier.model.register_forward_pre_hook(lambda _, args: sizes.append(len(args[0])))
    trainer(classifier, checkpoint=tmp_path / "run.pt", **options).fit(
        X[:8], Y[:8], 1, 4, validation_data=(X[:9], Y[:9])
    )
    assert max(sizes) == 4


@pytest.mark.parametrize("mode", ["in_training", "in_eval"])
def test_a_softmax_in_one_mode_alone_changes_nothing(mode):
    squashed, bare = plain(**{mode: lambda logits: logits.softmax(1)}), plain()
    for classifier in (squashed, bare):
        trainer(classifier).fit(X[:16], Y[:16], 1)
    assert_same_weights(squashed, bare)


@pytest.mark.parametrize("output", [lambda z: (z, z), lambda z: {"logits": z}, torch.sum, lambda z: z.repeat(1, 2)])
def test_other_outputs_in_train_mode_are_refused_before_training(output):
    classifier = plain(output)
    with pytest.raises((TypeError, ValueError), match=r"In train mode .*auxiliary"):
        trainer(classifier).fit(X[:16], Y[:16], 1)
    assert_same_weights(classifier, plain())


@pytest.mark.parametrize("precision", ["auto", "float32"])
def test_the_attack_is_steered_in_bfloat16_and_the_update_is_not(precision):
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 64, 3, padding=1), nn.Conv2d(64, 64, 3, padding=1), nn.Flatten(), nn.Linear(64 * 192, 2)
    model, seen = Watched(nn.Sequential(*layers)), []
    classifier = wrap(model, classes=2, optimizer=torch.optim.SGD(model.parameters(), 1e-3))
    layers[1].register_forward_hook(lambda layer, _, output: seen.append((layer.training, output.dtype)))
    trainer(classifier, precision=precision, augment=lambda x: seen.clear() or x).fit(X[:4], Y[:4], 1)
    steered = precision == "auto" and has_bfloat16(classifier.device)
    assert seen[:4] == [(False, torch.bfloat16 if steered else torch.float32)] * 3 + [(True, torch.float32)]


def test_arts_trainer_gets_fresh_starts_in_every_epoch_and_repeats_them():
    def starts():
        classifier = plain()
        attack = DeltaAttack(classifier, 0.1, early_stop=False, max_iter=1, eps_step=1e-6)
        AdversarialTrainer(classifier, attack, ratio=1).fit(X[:1], np.eye(2, dtype=np.float32)[Y[:1]], 1, 4)
        return torch.cat(classifier.model.batches).flatten(1) - torch.tensor(X[:1]).flatten(1)

    found = starts()
    assert (torch.corrcoef(found) - torch.eye(4)).abs().max() < 0.2
    assert torch.equal(found, starts())


def test_starts_on_an_unchanged_model_ignore_neighbours_and_memory_format():
    x, options = images(4), {"early_stop": False, "max_iter": 1, "eps_step": 1e-6, "verbose": False}
    together = DeltaAttack(wrap(Net()), 0.1, **options).generate(x)
    alone = DeltaAttack(wrap(Net().to(memory_format=torch.channels_last)), 0.1, **options).generate(x[2:3])
    np.testing.assert_allclose(together[2:3], alone, atol=1e-5)
