"""Measuring a study's kept images again, with no model."""

import numpy as np
import pandas as pd
import torch

from art_ext.estimator import default_batch_size
from art_ext.evaluation.running.measuring import Measures, Metrics
from art_ext.evaluation.storing.kept import Kept
from art_ext.evaluation.storing.parts import Part
from art_ext.image_format import ImageFormat
from art_ext.metrics.table import metric_of


def measured(part: Part, metrics: Metrics) -> dict[str, np.ndarray]:
    """A column for each metric, with NaN for the images that were not attacked."""
    if flows := [column for column in metrics if metric_of(column).of_flow]:
        raise ValueError(f"{flows[0]} needs the attack's flow, which a study does not keep. Choose another folder.")
    images, attacked = part.all_images(), part.records["output"] != "skipped"
    image_format = ImageFormat(images["x"].shape[1:], part.run.channels_first, images.get("bounds"))
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    measure = Measures(metrics, image_format, device, default_batch_size(device, image_format.image_shape))
    columns = {column: np.full(len(attacked), np.nan) for column in metrics}
    for column, values in measure(images["x"][attacked], images["x_adv"][attacked]).items() if attacked.any() else ():
        columns[column][attacked] = values
    return columns


def rescored(records: pd.DataFrame, kept: Kept, metrics: Metrics) -> pd.DataFrame:
    """A copy of the records with these metrics."""
    columns = {column: np.full(len(records), np.nan) for column in metrics}
    for part, rows in kept.rows_in(records):
        for column, values in measured(part, metrics).items():
            columns[column][rows[rows >= 0]] = values[rows >= 0]
    records = records.drop(columns=list(columns), errors="ignore")
    for column, values in columns.items():
        records.insert(records.columns.get_loc("seconds"), column, values)
    return records
