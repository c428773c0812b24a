"""Small real models and images for the tests of attacks and training."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest
import torch
from art.estimators.classification import PyTorchClassifier
from torch import nn

from art_ext import Affine, Color, ComposedAttack, Delta, Flow, MinimalAttack, PerceptualAttack, Stage

SHAPE = (3, 12, 16)
DEVICES = ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)]
KINDS = {
    "search": partial(ComposedAttack, max_iter=40, verbose=False),
    "paper": partial(ComposedAttack, optimizer="paper", max_iter=25, verbose=False),
    "fixed": partial(ComposedAttack, early_stop=False, max_iter=5, verbose=False),
    "perceptual": partial(PerceptualAttack, max_iter=40, verbose=False),
    "minimal": partial(MinimalAttack, max_iter=40, verbose=False),
}


@dataclass(frozen=True)
class Brightness(Stage):
    darker: float
    lighter: float

    def shape(self, image_shape):
        return (1, 1, 1)

    def bounds(self):
        return -self.darker, self.lighter

    def apply(self, x, params, pixel_range):
        return x + params


THREATS = {
    "delta": Delta(1.6 / 255),
    "flow": Flow(0.04),
    "affine": Affine(2, 0.2, 0.02, 2),
    "all": Delta(0.6 / 255) >> Flow(0.02) >> Affine(0.5, 0.05),
    "new": Color(1, 0.01, 0.002, 0.01) >> Delta(0.03, norm=2) >> Flow(0.03, spacing=4),
    "user": Brightness(0.01, 0.02) >> Delta(1 / 255),
}


class Net(nn.Module):
    """A convolutional net with batch normalisation and dropout, between two optional functions."""

    def __init__(self, channels=3, classes=4, before=None, after=None):
        super().__init__()
        self.before, self.after = before or nn.Identity(), after or nn.Identity()
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            self.body = nn.Sequential(
                nn.Conv2d(channels, 8, 3),
                nn.BatchNorm2d(8),
                nn.Tanh(),
                nn.AvgPool2d(2),
                nn.Flatten(),
                nn.Dropout(0.2),
                nn.Linear(8 * 5 * 7, classes),
            )
        self.eval()
        with torch.no_grad():
            self.body[0].weight *= 4
            self.body[0].bias -= self.body[0].weight.sum((1, 2, 3)) / 2
            self.body[-1].bias -= self.body(torch.from_numpy(images(64, channels))).mean(0)

    def forward(self, x):
        return self.after(self.body(self.before(x)))


class OneAtATime(Net):
    """Rounds alike in any batch, so that any difference comes from the attack."""

    def forward(self, x):
        return torch.cat([Net.forward(self, image[None]) for image in x])


def images(count, channels=3, seed=0):
    """Noise on the 8-bit grid, with some pixels at both ends of the range."""
    levels = np.random.default_rng(seed).integers(-20, 276, (count, channels, *SHAPE[1:])).clip(0, 255)
    return levels.astype(np.float32) / 255


def wrap(model, shape=SHAPE, classes=4, **options):
    options = {"loss": nn.CrossEntropyLoss(), "clip_values": (0, 1), "device_type": "cpu", **options}
    return PyTorchClassifier(model, input_shape=shape, nb_classes=classes, **options)


def toy(count=16, seed=0, **options):
    """A classifier, images, and its own predictions as labels."""
    classifier, x = wrap(Net(), **options), images(count, seed=seed)
    return classifier, x, classifier.predict(x).argmax(1)


def linear(classes, seed=0, count=32):
    """A linear classifier with mid-grey images, its predictions, and (gap, gradient) towards every class."""
    rng = np.random.default_rng(seed)
    weight = rng.normal(size=(classes, np.prod(SHAPE))) * rng.uniform(0.7, 1.3, (classes, 1))
    model = nn.Sequential(nn.Flatten(), nn.Linear(weight.shape[1], classes))
    model[1].load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(-weight.sum(1) / 2)})
    x = rng.uniform(0.3, 0.7, (count, *SHAPE)).astype(np.float32)
    logits = (x.reshape(count, -1) - 0.5) @ weight.T
    y = logits.argmax(1)
    gaps = logits.max(1, keepdims=True) - logits
    gaps[np.arange(count), y] = np.inf
    return wrap(model, classes=classes), x, y, gaps, weight[y][:, None] - weight


def patterns(count, seed=0):
    """Two classes told apart by a faint texture that always holds, and by a plain bar that mostly does."""
    rng = np.random.default_rng(seed)
    y = rng.integers(0, 2, count)
    texture = np.random.default_rng(1).choice([-1, 1], SHAPE)
    x = 0.5 + 0.03 * (2 * y - 1)[:, None, None, None] * texture + rng.normal(0, 0.02, (count, *SHAPE))
    bar = np.where(rng.random(count) < 0.9, y, 1 - y)
    x[:, :, 4:7, 6:9] += 0.3 * (2 * bar - 1)[:, None, None, None]
    return x.clip(0, 1).astype(np.float32), y


class Learner(nn.Module):
    def __init__(self):
        super().__init__()
        layers = nn.Flatten(), nn.Linear(np.prod(SHAPE), 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.1)
        self.layers = nn.Sequential(*layers, nn.Linear(16, 2))

    def forward(self, x):
        return self.layers(x - 0.5)


def learner(rate=3e-3, **options):
    torch.manual_seed(0)
    model = Learner()
    return wrap(model, classes=2, optimizer=torch.optim.Adam(model.parameters(), rate), **options)
