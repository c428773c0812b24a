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

    :param after: Another recipe, which runs first and hands on its weights.
    :param budget_share: Of the paper's budgets, 8/255 and 0.775 px.
    :param cosine_epochs: If above zero, the learning rate follows a cosine that would reach zero at this epoch.
    :param flips: Mirror images at random.
    :param shifts: Mirror them and shift them too.
    :param bfloat16: Update the weights in bfloat16, where the hardware has it.
    """

    start: str = "normal"
    after: str | None = None
    flow: bool = True
    budget_share: float = 1.0
    epochs: int = 5
    attack_steps: int = 5
    optimizer: Literal["Adam", "Muon"] = "Adam"
    learning_rate: float = 1e-3
    cosine_epochs: int = 0
    batch_size: int = 128
    clean_share: float = 0.5
    focus: float = 0.0
    ramp_epochs: float = 0.0
    average_decay: float = 0.0
    flips: bool = False
    shifts: bool = False
    bfloat16: bool = False

    def lasting(self, epochs: int | None) -> "Recipe":
        return self if epochs is None else replace(self, epochs=epochs, cosine_epochs=self.cosine_epochs and epochs)

    @property
    def threat(self) -> Threat:
        delta = Delta(self.budget_share * 8 / 255)
        return delta >> Flow(self.budget_share * 0.775) if self.flow else delta


_FOCUSED = Recipe(
    "stadv_delta",
    optimizer="Muon",
    learning_rate=1e-2,
    batch_size=256,
    clean_share=0.2,
    average_decay=0.99,
    shifts=True,
    bfloat16=True,
)
_HALF = replace(_FOCUSED, budget_share=0.5, epochs=34, cosine_epochs=60, focus=0.8)
_FULL = replace(_FOCUSED, epochs=20, cosine_epochs=20, focus=1.0, ramp_epochs=1.0)
# A network can learn to outwit a short attack, so a warm-up is followed by longer ones.
_FINISH = replace(_FOCUSED, shifts=False, flips=True, learning_rate=6e-3, attack_steps=8, focus=0.8)
RECIPES = {
    "delta": replace(_FOCUSED, start="delta", flow=False, focus=0.5, epochs=12, cosine_epochs=12),
    "stadv_delta": replace(_FINISH, after="warm_up", budget_share=0.5, clean_share=0.25, epochs=14, cosine_epochs=14),
    "full_budget": replace(
        _FINISH, after="full_warm_up", attack_steps=10, clean_share=0.18, focus=1.0, epochs=7, cosine_epochs=7
    ),
    "paper_delta": Recipe(flow=False),
    "paper_stadv_delta": Recipe(),
    "warm_up": _HALF,
    "full_warm_up": _FULL,
}
DEFAULT_RECIPES = ("delta", "stadv_delta")
DOUBTED_RECIPES = (*DEFAULT_RECIPES, "full_budget")
REPORTED_RECIPES = (*DOUBTED_RECIPES, "paper_delta", "paper_stadv_delta")


def _mirror(x: Tensor) -> Tensor:
    return torch.where(torch.rand(len(x), 1, 1, 1, device=x.device) < 0.5, x.flip(3), x)


def _mirror_and_shift(x: Tensor) -> Tensor:
    count, _, height, width = x.shape
    windows = pad(_mirror(x), [SHIFT] * 4, "reflect").unfold(2, height, 1).unfold(3, width, 1)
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
        ramp_epochs=recipe.ramp_epochs,
        average_decay=recipe.average_decay,
        augment=_mirror_and_shift if recipe.shifts else _mirror if recipe.flips else None,
        bfloat16=recipe.bfloat16 and has_bfloat16(network.device),
        checkpoint=checkpoint,
    )
    trainer.fit(
        *load_cifar10("train", images),
        recipe.epochs,
        recipe.batch_size,
        validation_data=load_cifar10(count=min(images, VALIDATION_IMAGES)),
        scheduler=CosineAnnealingLR(optimizer, recipe.cosine_epochs) if recipe.cosine_epochs else None,
        scheduler_step="epoch",
    )
    return trainer.history
