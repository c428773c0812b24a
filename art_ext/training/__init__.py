"""Adversarial training against any threat."""

from art_ext.training.trainer import CollapseWarning, ComposedTrainer

__all__ = ["CollapseWarning", "ComposedTrainer"]
