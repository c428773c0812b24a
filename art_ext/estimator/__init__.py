"""The only part of the package that touches the internals of ART's estimators."""

from art_ext.estimator.model import Model, check_estimator, default_batch_size, predict_labels

__all__ = ["Model", "check_estimator", "default_batch_size", "predict_labels"]
