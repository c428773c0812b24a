"""A linear classifier whose least adversarial addition is known, and attacks with known behaviour."""

import numpy as np
import torch
from art.attacks.evasion import ProjectedGradientDescent
from art.estimators.classification import PyTorchClassifier

from art_ext import DeltaAttack

SHAPE = (1, 12, 12)
# Class 1 is brighter than 0.5, so the least addition that flips a flat image is its distance from 0.5.
BRIGHTNESS = np.array([0.51, 0.48, 0.53, 0.46, 0.6, 0.3, 0.7, 0.2, 0.52, 0.9], np.float32)
X = np.ones((10, *SHAPE), np.float32) * BRIGHTNESS[:, None, None, None]
Y = np.array([1, 0, 1, 0, 1, 0, 1, 0, 0, 0])  # The last two are wrong to begin with.
QUICK = {"metrics": ("ssim", "linf"), "verbose": False}


def brightness_classifier(shape=SHAPE, clip_values=(0, 1), outputs=2, first=None, **options):
    size, middle = int(np.prod(shape)), 0.5 if clip_values is None else np.mean(clip_values)
    linear = torch.nn.Linear(size, outputs)
    signs = torch.tensor([-1.0, 1.0])[-outputs:]
    linear.load_state_dict({"weight": signs[:, None].repeat(1, size) / size, "bias": -signs * middle})
    model = torch.nn.Sequential(first or torch.nn.Identity(), torch.nn.Flatten(), linear)
    if outputs == 1:
        model.extend([torch.nn.Sigmoid(), torch.nn.Flatten(0)])
    loss = torch.nn.CrossEntropyLoss() if outputs == 2 else torch.nn.BCELoss()
    return PyTorchClassifier(model, loss, shape, 2, clip_values=clip_values, device_type="cpu", **options)


def real_attacks(classifier):
    """Ours, and one of ART's whose result depends on its random start."""
    pgd = ProjectedGradientDescent(classifier, eps=0.025, eps_step=0.02, max_iter=2, num_random_init=1)
    return {"ours": DeltaAttack(classifier, eps=0.05, max_iter=10), "PGD": pgd}


class Scripted:
    """An attack that returns ``change(x)``."""

    def __init__(self, change, **attributes):
        self.change = change
        vars(self).update(attributes)

    def generate(self, x, y):
        return self.change(x)


def towards_grey(step):
    return Scripted(lambda x: x + step * np.sign(0.5 - x))


def untimed(evaluation):
    return evaluation.records.drop(columns="seconds")
