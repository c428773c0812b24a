"""The one loop that calls the model: it keeps the batches full, and keeps each image's best attempt and cost."""

from art_ext.engine.batch import Scorer
from art_ext.engine.loop import run

__all__ = ["Scorer", "run"]
