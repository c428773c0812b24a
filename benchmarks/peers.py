"""Other libraries' attacks, each as a function from images and labels to adversarial images."""

import itertools
import sys
import warnings
from collections.abc import Callable
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any
from unittest.mock import MagicMock, patch

import numpy as np
import torch
from art.attacks.evasion import AutoProjectedGradientDescent, CompositeAdversarialAttackPyTorch
from art.estimators.classification import PyTorchClassifier
from torch import Tensor, nn
from torch.nn import functional

from art_ext import Affine, metrics
from art_ext.estimator import default_batch_size
from art_ext.metrics.learned import Lpips
from art_ext.metrics.objectives import BORDER_WEIGHT
from art_ext.threats import PixelRange
from benchmarks.measure import Attack

EPS, PIXELS, DEGREES = 8 / 255, 0.775, 7.5


class Standardise(nn.Module):
    def __init__(self, classifier: PyTorchClassifier) -> None:
        super().__init__()
        step = classifier.preprocessing
        self.mean, self.std = (torch.tensor(v, device=classifier.device).view(-1, 1, 1) for v in (step.mean, step.std))

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean) / self.std


def network(classifier: PyTorchClassifier) -> nn.Module:
    return nn.Sequential(Standardise(classifier), classifier.model).eval()


def batched(classifier: PyTorchClassifier, attack: Callable[[Tensor, Tensor], Tensor]) -> Attack:
    """For peers that take one batch: give them our batch size, at which the model is fastest."""

    def run(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        size = default_batch_size(classifier.device, x.shape[1:])
        images, labels = (torch.tensor(values, device=classifier.device).split(size) for values in (x, y))
        return torch.cat([attack(*batch).detach() for batch in zip(images, labels, strict=True)]).cpu().numpy()

    return run


def apgd_t(classifier: PyTorchClassifier, eps: float, targets: int) -> Attack:
    import torchattacks

    return batched(classifier, torchattacks.APGDT(network(classifier), eps=eps, steps=100, n_classes=targets + 1))


def apgd(classifier: PyTorchClassifier) -> Attack:
    import torchattacks

    return batched(classifier, torchattacks.APGD(network(classifier), eps=EPS, steps=100))


def adv_lib_apgd(classifier: PyTorchClassifier) -> Attack:
    return batched(classifier, partial(_adv_lib().apgd, network(classifier), eps=EPS, norm=float("inf"), n_iter=100))


def art_apgd(classifier: PyTorchClassifier) -> Attack:
    return AutoProjectedGradientDescent(classifier, eps=EPS, max_iter=100, nb_random_init=1, verbose=False).generate


def pose_grid(classifier: PyTorchClassifier) -> Attack:
    """31 angles x 5 x 5 shifts; an image leaves at the first pose that breaks it."""
    model, threat = network(classifier), Affine(DEGREES, PIXELS)
    shifts = np.linspace(-PIXELS, PIXELS, 5)
    grid = [(*pose, 0, 0) for pose in itertools.product(np.linspace(-DEGREES, DEGREES, 31), shifts, shifts)]
    poses = torch.tensor([(0,) * 5, *grid], dtype=torch.float32, device=classifier.device)

    @torch.no_grad()
    def attack(x: Tensor, y: Tensor) -> Tensor:
        x_adv, rows = x.clone(), torch.arange(len(x), device=x.device)
        for pose in poses:
            x_adv[rows] = threat.apply(x[rows], pose.expand(len(rows), -1), PixelRange())
            rows = rows[model(x_adv[rows]).argmax(1) == y[rows]]
            if len(rows) == 0:
                break
        return x_adv

    return batched(classifier, attack)


def _with_aligned_corners(classifier: PyTorchClassifier, attack: Callable[[Tensor, Tensor], Tensor]) -> Attack:
    """The paper's library was written when `align_corners=True` was PyTorch's default."""

    def run(x: Tensor, y: Tensor) -> Tensor:
        names = ("grid_sample", "affine_grid")
        aligned: dict[str, Any] = {name: partial(getattr(functional, name), align_corners=True) for name in names}
        with patch.multiple(functional, **aligned), warnings.catch_warnings(action="ignore", category=UserWarning):
            return attack(x, y)

    return batched(classifier, run)


def _preset(classifier: PyTorchClassifier, name: str) -> Any:
    from recoloradv.utils import get_attack_from_name

    # It calls `.forward`, which on the bare model would skip the hooks that count passes.
    return get_attack_from_name(name, nn.Sequential(classifier.model), Standardise(classifier))


def recoloradv(classifier: PyTorchClassifier, name: str) -> Attack:
    preset = _preset(classifier, name)
    return _with_aligned_corners(classifier, lambda x, y: preset.attack(x, y)[0])


def paper_library(classifier: PyTorchClassifier, name: str) -> Attack:
    """The `mister_ed` inside `recoloradv`, with the paper's settings in place of the preset's."""
    attack = _preset(classifier, name).adv_attack_obj
    attack.loss_fxn.losses["adv"].kappa = 0.0
    settings = {"num_iterations": (20, 500), "signed": False, "verbose": False, "optimizer": torch.optim.Adam}
    settings["optimizer_kwargs"] = {"lr": 0.001 if "+" in name else 0.01}
    return _with_aligned_corners(classifier, lambda x, y: attack.attack(x, y, **settings)(x))


def composite(classifier: PyTorchClassifier, share: float) -> Attack:
    """With a share of its default bounds. It skips the estimator's preprocessing, so that goes into the model."""
    bare = PyTorchClassifier(network(classifier), classifier.loss, classifier.input_shape, 10, clip_values=(0, 1))
    size = default_batch_size(classifier.device, classifier.input_shape)
    usual = {"hue": (0, np.pi), "sat": (1, 0.3), "rot": (0, 10), "bri": (0, 0.2), "con": (1, 0.3), "pgd": (0, EPS)}
    bounds: dict[str, Any] = {
        f"{name}_epsilon": (rest - share * most, rest + share * most) for name, (rest, most) in usual.items()
    }
    attack = CompositeAdversarialAttackPyTorch(bare, batch_size=size, verbose=False, **bounds)
    return lambda x, y: attack.generate(x, np.eye(10)[y])


class _LpipsFeatures(nn.Module):
    """Features whose Euclidean distance is the square root of our LPIPS."""

    def __init__(self, like: Tensor) -> None:
        super().__init__()
        self.lpips = Lpips(like, "vgg")

    def features(self, x: Tensor) -> Tensor:
        layers = zip(self.lpips.reference(x), self.lpips.weights, strict=True)
        return torch.cat([(f * (w / f[0, 0].numel()).sqrt()[:, None, None]).flatten(1) for f, w in layers], 1)


def perceptual_advex(classifier: PyTorchClassifier, name: str, budget: float) -> Attack:
    """Laidlaw et al.'s LPA or PPGD with their defaults, on our LPIPS."""
    # Of the libraries that it imports, the attacks use none.
    absent = "robustness robustness.cifar_models.resnet robustness.datasets robustness.model_utils robustness.attacker"
    for module in [*absent.split(), "advex_uar.common", "torchvision.models.utils", "perceptual_advex.datasets"]:
        sys.modules.setdefault(module, MagicMock())
    attacks: Any = import_module("perceptual_advex.perceptual_attacks")
    distances: Any = import_module("perceptual_advex.distances")
    distances.normalize_flatten_features = attacks.normalize_flatten_features = lambda features: features
    features = _LpipsFeatures(torch.empty(1, *classifier.input_shape, device=classifier.device))
    kind = {"LPA": attacks.LagrangePerceptualAttack, "PPGD": attacks.PerceptualPGDAttack}[name]
    return batched(classifier, kind(network(classifier), bound=budget**0.5, lpips_model=features))


def _adv_lib() -> Any:
    # Importing it loads a plotting client that the attacks do not need.
    sys.modules.setdefault("visdom", ModuleType("visdom"))
    from adv_lib import attacks

    return attacks


def alma(classifier: PyTorchClassifier, steps: int) -> Attack:
    """ALMA on our padded 1 - SSIM. Its defaults suit 1,000 steps of L2; these two settings suit a short SSIM run."""
    augmented_lagrangian = _adv_lib().augmented_lagrangian
    augmented_lagrangian._distances["padded"] = lambda x, x_adv: metrics.ssim_objective(x, BORDER_WEIGHT)(x_adv)
    settings = {"num_steps": steps, "distance": "padded", "init_lr_distance": 3e-5, "α": 0.5}
    return batched(classifier, partial(augmented_lagrangian.alma, network(classifier), **settings))


def minimum_norm(classifier: PyTorchClassifier, norm: float, steps: int = 1000) -> dict[str, Attack]:
    """adv-lib's attacks that look for the least δ in this norm."""
    library = _adv_lib()
    # FMN's authors give the longer first step for L∞.
    attacks = {
        "FMN": partial(library.fmn, norm=norm, steps=steps, α_init=1.0 if norm == 2 else 10.0),
        "PDPGD": partial(library.pdpgd, norm=norm, num_steps=steps),
    } | ({"DDN": partial(library.ddn, steps=steps)} if norm == 2 else {})
    return {name: batched(classifier, partial(attack, network(classifier))) for name, attack in attacks.items()}
