"""The only part of the package that touches the internals of ART's estimators."""

from art_ext.estimator.model import (
    Model,
    borrowed,
    check_estimator,
    default_batch_size,
    is_random,
    predict_labels,
    predict_scores,
)

__all__ = [
    "Model",
    "borrowed",
    "check_estimator",
    "default_batch_size",
    "is_random",
    "predict_labels",
    "predict_scores",
]
