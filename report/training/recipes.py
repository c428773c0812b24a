"""How each network is trained."""

from dataclasses import dataclass, replace
from pathlib import Path

import torch
from art.estimators.classification import PyTorchClassifier
from torch import Tensor

from art_ext import ComposedTrainer, Delta, Flow, Threat
from art_ext.data import load_cifar10
from art_ext.models import cifar10_classifier

VALIDATION_IMAGES = 300
BATCH_SIZE = 128


@dataclass(frozen=True)
class Recipe:
    """Adam on a published network. The defaults are the paper's recipe.

    :param budget_share: Of the paper's budgets, 8/255 and 0.775 px.
    :param annealed: Lower the learning rate along a cosine, and flip images at random.
    """

    start: str = "normal"
    flow: bool = True
    budget_share: float = 1.0
    epochs: int = 8
    attack_steps: int = 5
    learning_rate: float = 1e-3
    clean_share: float = 0.5
    trades: float = 0.0
    ramp_epochs: float = 0.0
    average_decay: float = 0.0
    annealed: bool = False

    @property
    def threat(self) -> Threat:
        delta = Delta(self.budget_share * 8 / 255)
        return delta >> Flow(self.budget_share * 0.775) if self.flow else delta


_TUNED = Recipe("stadv_delta", attack_steps=4, clean_share=0.0, average_decay=0.99, annealed=True)
PAPER_RECIPES = {"delta": Recipe(flow=False), "stadv_delta": Recipe()}
RECIPES = {
    **PAPER_RECIPES,
    "half_budget": replace(_TUNED, budget_share=0.5, epochs=10),
    "full_attacked": replace(_TUNED, epochs=4, ramp_epochs=1),
    "full_trades": replace(_TUNED, epochs=4, ramp_epochs=1, trades=1.0),
}


def _flip(x: Tensor) -> Tensor:
    return torch.where(torch.rand(len(x), 1, 1, 1, device=x.device) < 0.5, x.flip(3), x)


def train(recipe: Recipe, images: int, checkpoint: Path) -> tuple[PyTorchClassifier, list[dict[str, float]]]:
    """Train on the first `images` training images, resuming from `checkpoint`. Returns the history too."""
    published = cifar10_classifier(recipe.start)
    optimizer = torch.optim.Adam(published.model.parameters(), recipe.learning_rate)
    classifier = PyTorchClassifier(
        published.model,
        published.loss,
        published.input_shape,
        published.nb_classes,
        optimizer,
        clip_values=published.clip_values,
        preprocessing=published.preprocessing,
    )
    trainer = ComposedTrainer(
        classifier,
        recipe.threat,
        attack_steps=recipe.attack_steps,
        clean_share=recipe.clean_share,
        trades=recipe.trades,
        ramp_epochs=recipe.ramp_epochs,
        average_decay=recipe.average_decay,
        augment=_flip if recipe.annealed else None,
        checkpoint=checkpoint,
    )
    trainer.fit(
        *load_cifar10("train", images),
        recipe.epochs,
        BATCH_SIZE,
        validation_data=load_cifar10(count=min(images, VALIDATION_IMAGES)),
        scheduler=torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, recipe.epochs) if recipe.annealed else None,
    )
    return classifier, trainer.history
