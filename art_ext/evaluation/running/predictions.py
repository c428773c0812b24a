"""Any of ART's classifiers, with or without gradients, as a function from images to classes."""

import contextlib
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import torch
from art.estimators.certification.randomized_smoothing.randomized_smoothing import RandomizedSmoothingMixin
from art.estimators.classification import PyTorchClassifier

from art_ext import inputs
from art_ext.estimator import answers_vary, borrowed, predict_labels, predict_scores
from art_ext.evaluation.records import ABSTAINS
from art_ext.identity import rounding
from art_ext.image_format import ImageFormat

REPEATED_IMAGES = 4


@dataclass(frozen=True)
class Signature:
    """What a classifier takes and gives, in ART's names. Unlike the classifier, it can leave a worker."""

    input_shape: tuple[int, ...]
    channels_first: bool
    clip_values: Any
    nb_classes: int

    @classmethod
    def of(cls, classifier: Any, clip_values: Any) -> "Signature":
        shape = tuple(classifier.input_shape)
        channels_first = ImageFormat.of(shape, getattr(classifier, "channels_first", None)).channels_first
        clip_values = classifier.clip_values if clip_values is None else clip_values
        return cls(shape, channels_first, clip_values, classifier.nb_classes)

    def check_images(self, x: Any) -> np.ndarray:
        return inputs.check_images(x, cast(PyTorchClassifier, self))

    def check(self, x: Any, y: Any, targets: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """Images, class indices and target indices that suit the classifier."""
        images = self.check_images(x)
        labels = inputs.as_labels(y, len(images), self.nb_classes)
        try:
            return images, labels, None if targets is None else inputs.as_labels(targets, len(images), self.nb_classes)
        except ValueError as error:
            raise ValueError(str(error).replace("`y`", "`targets`")) from None


def device_of(classifier: Any) -> torch.device:
    return classifier.device if isinstance(classifier, PyTorchClassifier) else torch.device("cpu")


def in_eval_mode(classifier: Any) -> contextlib.AbstractContextManager[Any]:
    return borrowed(classifier) if isinstance(classifier, PyTorchClassifier) else contextlib.nullcontext()


def scores_of(classifier: Any, x: np.ndarray, batch_size: int) -> np.ndarray:
    """The outputs of ``predict``, (N, outputs)."""
    if isinstance(classifier, PyTorchClassifier):
        return predict_scores(classifier, x, batch_size)
    batches = np.split(np.array(x, np.float32), range(batch_size, len(x), batch_size))
    return np.concatenate([np.reshape(classifier.predict(b, batch_size=len(b)), (len(b), -1)) for b in batches])


def may_abstain(classifier: Any) -> bool:
    """A vote or a confidence threshold abstains with a row of zeros. Among plain logits that is only a tie."""
    return type(classifier).predict is not PyTorchClassifier.predict or bool(classifier.postprocessing_defences)


def classify(classifier: Any, x: np.ndarray, batch_size: int) -> np.ndarray:
    """The class of each image, or ``ABSTAINS``."""
    scores = scores_of(classifier, x, batch_size)
    if np.isnan(scores).any():
        raise ValueError("The model returns NaN for some images. Check its weights and preprocessing.")
    if max(2, scores.shape[1]) != classifier.nb_classes:
        raise ValueError(
            f"The model gives {scores.shape[1]} scores per image, and `nb_classes` is {classifier.nb_classes}."
        )
    if scores.shape[1] == 1:
        if isinstance(classifier, PyTorchClassifier):
            return predict_labels(classifier, x, batch_size)
        return (scores[:, 0] > 0.5).astype(np.int64)
    labels = scores.argmax(1)
    if may_abstain(classifier):
        labels[~scores.any(1)] = ABSTAINS
    return labels


def is_repeatable(classifier: Any, x: np.ndarray, batch_size: int) -> bool:
    """Whether the last few images get the same scores again, beside other ones."""
    few = max(1, min(REPEATED_IMAGES, len(x) - 1))
    answers = (torch.tensor(scores_of(classifier, images, batch_size)[-few:]) for images in (x[-few - 1 :], x[-few:]))
    # A smoothed classifier's vote is random even where it is unanimous.
    votes = isinstance(classifier, RandomizedSmoothingMixin)
    return not votes and not answers_vary((scores.float() for scores in answers), rounding(device_of(classifier)), 1e-6)


def doubts_about_batches(classifier: Any, x: np.ndarray, batch_size: int) -> list[str]:
    """For a classifier that is not repeatable. If one batch always gets the same scores, chance is not the cause."""
    first, *others = (scores_of(classifier, x[: REPEATED_IMAGES + 1], batch_size) for _ in range(4))
    if isinstance(classifier, RandomizedSmoothingMixin) or any(not np.array_equal(first, other) for other in others):
        return []
    return [
        "The classifier's predictions change with the other images of a batch, so a success may be luck and a "
        "failure proves little. Give batch normalisation running statistics."
    ]
