"""The one loop that calls the model. It keeps the batches full, confirms successes, and counts the cost."""

from art_ext.engine.calls import Scorer
from art_ext.engine.loop import run
from art_ext.engine.outcomes import UNKNOWN, Group, Outcome, looked_at, unseen

__all__ = ["UNKNOWN", "Group", "Outcome", "Scorer", "looked_at", "run", "unseen"]
