"""Whether labels count the classes otherwise than the model does, judged by its clean predictions."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from scipy import optimize, stats

LEAST_GAIN = 0.1
"""Of the accuracy over all images. Every real model confuses a few similar classes."""
LEAST_RATIO, LEAST_LEAD = 4, 0.25
"""Of the images that get another label: how many times more are right, and how far that is from chance towards all."""
UNTRAINED, SURELY_TRAINED = 1.6, 0.85
"""Renumbered, an untrained network gets up to 1.6 / √classes of easy images right, but seldom 85%."""
LUCK = 1e-4
PAIRS_SHOWN = 4


def misnumbering(labels: np.ndarray, predictions: np.ndarray, names: Sequence[str] = ()) -> str | None:
    """A message with a few pairs, if another numbering would make the model far more accurate, beyond chance.

    :param names: Of the labels, where they have any.
    """
    for renumbered, judged in _renumberings(labels, predictions):
        if _is_far_better(labels[judged], renumbered[judged], predictions[judged]):
            gained = (renumbered == predictions) & (renumbered != labels)
            pairs = [
                f"label {label}{f' ({names[label]})' if names and names[label] != str(label) else ''} is predicted "
                f"as {renumbered[labels == label][0]} on {count} of {(labels == label).sum()}"
                for label, count in pd.Series(labels[gained]).value_counts().head(PAIRS_SHOWN).items()
            ]
            return (
                f"The labels seem to number the classes in another order than the model. It gets "
                f"{(labels == predictions).sum()} of {len(labels)} clean images right, and would get "
                f"{(renumbered == predictions).sum()} with other numbers: {'; '.join(pairs)}. Correct the labels, give "
                "`image_folder` the model's `classes` or `like=`, or keep the right outputs with `subset=`."
            )
    return None


def _renumberings(labels: np.ndarray, predictions: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Other labels, each with the images that may judge them: those whose own prediction did not choose them."""
    present, rank = np.unique(labels, return_inverse=True)
    predicted, column, counts = np.unique(predictions, return_inverse=True, return_counts=True)
    everyone = np.ones(len(labels), bool)
    # The usual slips can be told from a single image of each class: counting from 1, or in text order.
    for step in (-1, 1):
        yield labels + step, everyone
        yield np.roll(present, step)[rank], everyone
    as_text = np.argsort(present.astype(str))
    yield np.argsort(as_text)[rank], everyone
    yield as_text[rank], everyone
    if len(predicted) >= len(present):  # Some of a larger model's classes, in their order.
        yield np.sort(predicted[np.argsort(-counts, kind="stable")[: len(present)]])[rank], everyone
    # Any other order is fitted to every second image of a class, and judged on the rest.
    judged = pd.Series(labels).groupby(labels).cumcount().to_numpy() % 2 == 1
    rows, paired = np.unique(rank[judged]), np.isin(rank, rank[judged]) & ~judged & (predictions >= 0)
    together = np.zeros((len(rows), len(predicted)), np.float32)
    np.add.at(together, (np.searchsorted(rows, rank[paired]), column[paired]), 1)
    # A tie goes to the label as it is.
    chosen, columns = optimize.linear_sum_assignment(together + 0.5 * (present[rows, None] == predicted), maximize=True)
    seen, fitted = together[chosen, columns] > 0, present.copy()
    fitted[rows[chosen[seen]]] = predicted[columns[seen]]
    yield fitted[rank], judged


def _is_far_better(labels: np.ndarray, renumbered: np.ndarray, predictions: np.ndarray) -> bool:
    moved = (renumbered != labels) & (renumbered >= 0)
    before, after = (int((moved & (each == predictions)).sum()) for each in (labels, renumbered))
    if after - before <= LEAST_GAIN * len(labels) or after < LEAST_RATIO * before:
        return False
    classes = max(len(np.unique(labels)), len(np.unique(predictions)))
    if (renumbered == predictions).mean() < min(UNTRAINED / np.sqrt(classes), SURELY_TRAINED):
        return False
    # What the same predictions would score if they were dealt to these images at random.
    shares = [pd.Series(each[moved]).value_counts(normalize=True) for each in (renumbered, predictions)]
    chance, count = min(1.0, (shares[0] * shares[1]).sum()), int(moved.sum())
    return after / count - chance >= LEAST_LEAD * (1 - chance) and stats.binom.sf(after - 1, count, chance) < LUCK
