"""The only part of the package that touches the internals of ART's estimators."""

from art_ext.estimator.lending import borrowed, check_estimator, default_batch_size, eagerly, out_of_memory
from art_ext.estimator.model import Model
from art_ext.estimator.network import (
    Network,
    answers_vary,
    check_batch_independence,
    check_numbers,
    predict_labels,
    predict_scores,
)
from art_ext.estimator.probing import Precision

__all__ = [
    "Model",
    "Network",
    "Precision",
    "answers_vary",
    "borrowed",
    "check_batch_independence",
    "check_estimator",
    "check_numbers",
    "default_batch_size",
    "eagerly",
    "out_of_memory",
    "predict_labels",
    "predict_scores",
]
