"""Labels in another numbering stop `evaluate` before its attacks, and weak models do not."""

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from art_ext import SanityWarning, evaluate
from art_ext.evaluation.statistics.numbering import misnumbering
from art_ext.models import torch_classifier

RNG = np.random.default_rng(0)
IMAGENETTE = np.array([0, 217, 482, 491, 497, 566, 569, 571, 574, 701])


def predictions_of(truth, accuracy, classes, seed=0):
    rng = np.random.default_rng(seed)
    return np.where(rng.random(len(truth)) < accuracy, truth, rng.integers(0, classes, len(truth)))


@pytest.mark.parametrize(
    ("truth", "renumbering", "accuracy"),
    [
        (RNG.choice(999, 8, replace=False), np.arange(1000) + 1, 0.9),
        (RNG.integers(0, 99, 200), np.arange(100) + 1, 0.35),
        (np.arange(20) % 2, np.array([1, 0]), 0.95),
        (np.arange(12), np.array(sorted(range(12), key=str)), 1),
        (np.arange(200) % 10, RNG.permutation(10), 0.65),
        (np.arange(200) % 10, np.array([0, 1, 2, 5, 4, 3, 6, 7, 8, 9]), 0.9),
        (RNG.integers(0, 1000, 512), RNG.permutation(1000), 0.75),
        (IMAGENETTE, np.searchsorted(IMAGENETTE, np.arange(1000)), 1),
        (IMAGENETTE.repeat(4), RNG.permutation(11)[np.searchsorted(IMAGENETTE, np.arange(1000))], 0.8),
    ],
    ids=[
        "from 1",
        "a weak model",
        "swapped",
        "text order",
        "shuffled",
        "two of ten",
        "ImageNet",
        "a subset",
        "a shuffled subset",
    ],
)
def test_another_numbering_is_found_and_the_right_one_is_not(truth, renumbering, accuracy):
    predictions = predictions_of(truth, accuracy, len(renumbering))
    assert "is predicted as" in misnumbering(renumbering[truth], predictions)
    assert misnumbering(truth, predictions) is None


@pytest.mark.parametrize("classes", [2, 10, 1000])
@pytest.mark.parametrize("count", [1, 8, 30, 512])
def test_guessing_and_weak_models_are_accepted(classes, count):
    for seed in range(30):
        truth = np.random.default_rng(100 + seed).integers(0, classes, count)
        for predictions in (predictions_of(truth, 0.3 * (seed % 2), classes, seed), 0 * truth + seed % classes):
            assert misnumbering(truth, predictions) is None


def test_untrained_networks_on_real_images_are_accepted():
    digits = load_digits()
    for seed in range(60):
        torch.manual_seed(seed)
        model = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))
        assert misnumbering(digits.target, model(torch.tensor(digits.data).float()).argmax(1).numpy()) is None


Y = np.arange(1200) // 400
X = np.float32(np.eye(3)[Y] * np.linspace(0.5, 1, 1200)[:, None]).reshape(-1, 3, 1, 1)


def run(x, y, attacked, model=None, **options):
    attacks = {"a": lambda x, y: attacked.extend(y) or 1 - x}
    classifier = torch_classifier(model or nn.Flatten(), (3, 1, 1))
    return evaluate(classifier, x, y, attacks, metrics="linf", shard_size=100, verbose=False, **options)


@pytest.mark.parametrize("form", ["array", "data set", "shuffled", "iterator"])
def test_any_input_is_checked_before_the_attacks(form, tmp_path):
    y, order = np.array([0, 2, 1])[Y], RNG.permutation(len(Y))
    data = TensorDataset(torch.tensor(X), torch.tensor(y))
    forms = {"data set": data, "shuffled": DataLoader(data, 50, True), "iterator": iter([(X[order], y[order])])}
    with pytest.raises(ValueError, match=r"label 2 is predicted as 1 on .*check_labels=False"):
        run(forms.get(form, X), None if form in forms else y, attacked := [], folder=tmp_path)
    assert not attacked
    assert not list(tmp_path.iterdir())


def test_the_check_can_be_overruled_and_the_records_still_say_so():
    with pytest.warns(SanityWarning, match="another order"):
        assert len(run(X, (Y + 1) % 3, [], check_labels=False).records) == len(X)


def test_the_sample_is_not_classified_twice():
    seen, model = [], nn.Flatten()
    model.register_forward_hook(lambda _, inputs, __: seen.extend(inputs[0].sum((1, 2, 3)).tolist()))
    run(X, Y, [], model)
    assert seen.count(float(X[2].sum())) == 1
