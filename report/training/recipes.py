"""How each network is trained."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

import torch
from art.estimators.classification import PyTorchClassifier
from timm.optim import Muon
from torch import Tensor
from torch.nn.functional import pad
from torch.optim.lr_scheduler import CosineAnnealingLR

from art_ext import ComposedTrainer, Delta, Flow, Threat
from art_ext.data import load_cifar10
from art_ext.estimator.steering import has_bfloat16

VALIDATION_IMAGES = 300
SHIFT = 2
OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "Adam": torch.optim.Adam,
    "Muon": partial(Muon, momentum=0.9, nesterov=True),
}


@dataclass(frozen=True)
class Recipe:
    """Fine-tuning from a published network. The defaults are the paper's recipe.

    :param budget_share: Of the paper's budgets, 8/255 and 0.775 px.
    :param cosine: Let the learning rate fall to zero along a cosine.
    :param augment: Mirror and shift images at random.
    :param bfloat16: Update the weights in bfloat16, where the hardware has it.
    """

    start: str = "normal"
    flow: bool = True
    budget_share: float = 1.0
    epochs: int = 5
    attack_steps: int = 5
    optimizer: Literal["Adam", "Muon"] = "Adam"
    learning_rate: float = 1e-3
    cosine: bool = False
    batch_size: int = 128
    clean_share: float = 0.5
    focus: float = 0.0
    trades: float = 0.0
    ramp_epochs: float = 0.0
    average_decay: float = 0.0
    augment: bool = False
    bfloat16: bool = False

    @property
    def threat(self) -> Threat:
        delta = Delta(self.budget_share * 8 / 255)
        return delta >> Flow(self.budget_share * 0.775) if self.flow else delta


_FULL = Recipe(
    "stadv_delta",
    epochs=20,
    optimizer="Muon",
    learning_rate=1e-2,
    cosine=True,
    batch_size=256,
    ramp_epochs=1.0,
    average_decay=0.99,
    augment=True,
    bfloat16=True,
)
RECIPES = {
    "delta": replace(_FULL, start="delta", flow=False, epochs=12, clean_share=0.2, focus=0.5, ramp_epochs=0.0),
    "stadv_delta": replace(_FULL, focus=1.0),
    "half_budget": replace(_FULL, budget_share=0.5, epochs=60, clean_share=0.2, focus=0.8, ramp_epochs=0.0),
    "full_budget": replace(_FULL, clean_share=0.2, focus=1.0),
    "full_attacked": replace(_FULL, clean_share=0.0),
    "full_trades": replace(_FULL, clean_share=0.0, trades=6.0),
    "paper_delta": Recipe(flow=False),
    "paper_stadv_delta": Recipe(),
}
DEFAULT_RECIPES = ("delta", "stadv_delta")
DOUBTED_RECIPES = (*DEFAULT_RECIPES, "half_budget", "full_budget")


def _mirror_and_shift(x: Tensor) -> Tensor:
    count, _, height, width = x.shape
    x = torch.where(torch.rand(count, 1, 1, 1, device=x.device) < 0.5, x.flip(3), x)
    windows = pad(x, [SHIFT] * 4, "reflect").unfold(2, height, 1).unfold(3, width, 1)
    rows, columns = torch.randint(2 * SHIFT + 1, (2, count), device=x.device)
    return windows[torch.arange(count, device=x.device), :, rows, columns]


def train(recipe: Recipe, network: PyTorchClassifier, images: int, checkpoint: Path) -> list[dict[str, float]]:
    """Train `network` in place on the first `images` training images, resuming from `checkpoint`.

    :return: The trainer's history.
    """
    optimizer = OPTIMIZERS[recipe.optimizer](network.model.parameters(), recipe.learning_rate)
    classifier = PyTorchClassifier(
        network.model,
        network.loss,
        network.input_shape,
        network.nb_classes,
        optimizer,
        clip_values=network.clip_values,
        preprocessing=network.preprocessing,
    )
    trainer = ComposedTrainer(
        classifier,
        recipe.threat,
        attack_steps=recipe.attack_steps,
        clean_share=recipe.clean_share,
        focus=recipe.focus,
        trades=recipe.trades,
        ramp_epochs=recipe.ramp_epochs,
        average_decay=recipe.average_decay,
        augment=_mirror_and_shift if recipe.augment else None,
        bfloat16=recipe.bfloat16 and has_bfloat16(network.device),
        checkpoint=checkpoint,
    )
    trainer.fit(
        *load_cifar10("train", images),
        recipe.epochs,
        recipe.batch_size,
        validation_data=load_cifar10(count=min(images, VALIDATION_IMAGES)),
        scheduler=CosineAnnealingLR(optimizer, recipe.epochs) if recipe.cosine else None,
    )
    return trainer.history
