"""The only part of the package that touches the internals of ART's estimators."""

from art_ext.estimator.lending import borrowed, check_estimator, default_batch_size, out_of_memory
from art_ext.estimator.model import Model, Precision
from art_ext.estimator.network import (
    Network,
    check_batch_independence,
    check_numbers,
    is_random,
    predict_labels,
    predict_scores,
)

__all__ = [
    "Model",
    "Network",
    "Precision",
    "borrowed",
    "check_batch_independence",
    "check_estimator",
    "check_numbers",
    "default_batch_size",
    "is_random",
    "out_of_memory",
    "predict_labels",
    "predict_scores",
]
