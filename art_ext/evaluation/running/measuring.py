"""The metrics of a study, ours and the user's, on images in the classifier's layout."""

from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from art_ext.evaluation.records import COLUMNS, FLAGS
from art_ext.evaluation.running.adapters import call_on_arrays
from art_ext.image_format import ImageFormat
from art_ext.inputs import as_array
from art_ext.metrics.table import METRICS, STORED, metric_columns, metric_of

OwnMetric = Callable[[Any, Any], Any]
Metrics = dict[str, OwnMetric | None]
"""By column: the user's function, or None for one of ours."""


def metric_functions(metrics: Any) -> Metrics:
    functions: Metrics = {}
    for entry in [metrics] if isinstance(metrics, str | Mapping) or callable(metrics) else metrics:
        for name, metric in entry.items() if isinstance(entry, Mapping) else [(getattr(entry, "__name__", ""), entry)]:
            # Our own functions need the layout and the range, which only their names bring.
            if callable(metric) and getattr(metric, "__module__", "").startswith("art_ext.metrics."):
                metric = metric.__name__
            if not callable(metric):
                functions |= dict.fromkeys(metric_columns([metric]))
                continue
            name = "custom" if name in ("", "<lambda>") else name
            if not isinstance(name, str) or name[0] == "_" or name in {*functions, *STORED, "lpips", *COLUMNS, *FLAGS}:
                raise ValueError(f'A metric cannot be named {name!r}. Name it as in metrics={{"mine": function}}.')
            functions[name] = metric
    return functions


class Measures:
    def __init__(self, metrics: Metrics, image_format: ImageFormat, device: torch.device, batch_size: int) -> None:
        self.metrics, self.image_format, self.device, self.batch_size = metrics, image_format, device, batch_size
        bounds = image_format.bounds
        if bounds is None and any(METRICS[column].needs_range for column in METRICS.keys() & metrics):
            raise ValueError(
                "SSIM, LPIPS and PSNR need the pixel range, and the classifier has no `clip_values`. Pass "
                'clip_values=(low, high), or metrics=("l2", "linf").'
            )
        clip_values = None if bounds is None else as_array(image_format.inward(torch.from_numpy(bounds)))
        self._range = SimpleNamespace(clip_values=clip_values, channels_first=True)

    def __call__(self, x: np.ndarray, x_adv: np.ndarray, flow: np.ndarray | None = None) -> dict[str, Any]:
        batches = [slice(start, start + self.batch_size) for start in range(0, len(x), self.batch_size)]

        def measured(column: str) -> Any:
            if metric_of(column).of_flow:
                return np.nan if flow is None else METRICS[column].function(flow)
            return np.concatenate([self.of_batch(column, x[rows], x_adv[rows]) for rows in batches])

        return {column: measured(column) for column in self.metrics}

    @torch.no_grad()
    def of_batch(self, column: str, x: np.ndarray, x_adv: np.ndarray) -> np.ndarray:
        if (own := self.metrics[column]) is None:
            pair = [self.image_format.load(images, self.device, np.float64) for images in (x, x_adv)]
            return as_array(METRICS[column].function(*pair, estimator=self._range))
        values = call_on_arrays(own, self.device, x, x_adv, refusals=Exception)
        if values.size == 1 < len(x):  # Many libraries give the mean of a batch.
            return np.concatenate([self.of_batch(column, x[[row]], x_adv[[row]]) for row in range(len(x))])
        if values.size != len(x):
            raise ValueError(f"The metric {column!r} must give one value per image, got shape {values.shape}.")
        return values.ravel().astype(np.float64)
