"""How each network is trained."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

import torch
from art.estimators.classification import PyTorchClassifier
from timm.optim import Muon
from torch import Tensor
from torch.optim.lr_scheduler import CosineAnnealingLR

from art_ext import ComposedTrainer, Delta, Flow, Threat
from art_ext.data import load_cifar10

VALIDATION_IMAGES = 300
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
    :param blend: The share of the starting weights to mix into the final ones, which buys back clean accuracy.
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
    trades: float = 0.0
    ramp_epochs: float = 0.0
    average_decay: float = 0.0
    flips: bool = False
    bfloat16: bool = False
    blend: float = 0.0

    @property
    def threat(self) -> Threat:
        delta = Delta(self.budget_share * 8 / 255)
        return delta >> Flow(self.budget_share * 0.775) if self.flow else delta


# Two attack steps teach the features cheaply, but the network learns to outwit them, so longer attacks follow.
_WARM_UP = Recipe(
    "stadv_delta",
    budget_share=0.5,
    epochs=11,
    attack_steps=2,
    optimizer="Muon",
    learning_rate=5e-3,
    cosine_epochs=18,
    batch_size=64,
    clean_share=0.0,
    average_decay=0.995,
    flips=True,
    bfloat16=True,
)
_FINISH = replace(_WARM_UP, after="warm_up", epochs=3, attack_steps=5, learning_rate=3e-3, cosine_epochs=3)
_FULL = replace(_FINISH, budget_share=1.0, epochs=2, attack_steps=4, cosine_epochs=2, ramp_epochs=0.5)
PAPER_RECIPES = {"delta": Recipe(flow=False), "stadv_delta": Recipe()}
RECIPES = {
    **PAPER_RECIPES,
    "warm_up": _WARM_UP,
    "half_budget": replace(_FINISH, blend=0.1),
    "full_attacked": _FULL,
    "full_trades": replace(_FULL, trades=3.0),
}


def _flip(x: Tensor) -> Tensor:
    return torch.where(torch.rand(len(x), 1, 1, 1, device=x.device) < 0.5, x.flip(3), x)


def train(recipe: Recipe, network: PyTorchClassifier, images: int, checkpoint: Path) -> list[dict[str, float]]:
    """Train `network` in place on the first `images` training images, resuming from `checkpoint`.

    :return: The trainer's history.
    """
    start = copy.deepcopy(network.model.state_dict())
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
        trades=recipe.trades,
        ramp_epochs=recipe.ramp_epochs,
        average_decay=recipe.average_decay,
        augment=_flip if recipe.flips else None,
        bfloat16=recipe.bfloat16,
        checkpoint=checkpoint,
    )
    trainer.fit(
        *load_cifar10("train", images),
        recipe.epochs,
        recipe.batch_size,
        validation_data=load_cifar10(count=min(images, VALIDATION_IMAGES)),
        scheduler=CosineAnnealingLR(optimizer, recipe.cosine_epochs) if recipe.cosine_epochs else None,
    )
    for name, value in network.model.state_dict().items():
        if value.is_floating_point():
            value.lerp_(start[name], recipe.blend)
    return trainer.history
