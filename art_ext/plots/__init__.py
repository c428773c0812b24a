"""Figures of an evaluation. Each function returns a Matplotlib figure and changes no global style."""

from art_ext.plots.charts import accuracy_curve, budget_curve, distortion
from art_ext.plots.galleries import NothingToShowError, evaluation_gallery, gallery

__all__ = ["NothingToShowError", "accuracy_curve", "budget_curve", "distortion", "evaluation_gallery", "gallery"]
