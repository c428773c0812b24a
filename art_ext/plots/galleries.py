"""The paper's gallery: originals, a row per attack, and magnified differences."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from art_ext.inputs import as_array
from art_ext.metrics.pairs import RANGE_TOLERANCE, pixel_bounds
from art_ext.plots.text import fitted, plain, text_width

if TYPE_CHECKING:
    from art_ext.evaluation import Evaluation

FAILED_COLOUR = "#D55E00"
FONT_SIZE = 7
# Lengths are in inches.
GAP = 0.03
CAPTION_HEIGHT = 0.12
HEADING_HEIGHT = 0.22


def gallery(
    x: Any,
    adversarial: Mapping[str, Any],
    *,
    success: Mapping[str, Any] | None = None,
    labels: Sequence[Any] | None = None,
    predictions: Mapping[str, Sequence[Any]] | None = None,
    marks: Mapping[str, Any] | None = None,
    magnify: float = 5,
    width: float = 6.75,
    side_by_side: bool = False,
    clip_values: Any = (0, 1),
    channels_first: bool = True,
) -> Figure:
    """Show the originals and a row per attack, then the differences, magnified around mid-grey.

    :param x: The originals, grey or RGB, one per column.
    :param adversarial: Images shaped like ``x``, by attack name.
    :param success: A flag per image, by attack name. A failure gets a frame and a cross.
    :param labels: The text under each original.
    :param predictions: The text under each adversarial image, by attack name.
    :param marks: A flag per image, by attack name, that adds an asterisk for a caption to explain.
    :param width: Of the figure, in inches.
    :param side_by_side: Put the differences to the right of the images instead of below them.
    """
    originals = _displayable(x, clip_values, channels_first)
    rows = {name: _displayable(images, clip_values, channels_first) for name, images in adversarial.items()}
    count = len(originals)
    if any(images.shape != originals.shape for images in rows.values()):
        raise ValueError("Each attack's images must have the shape of x.")
    for name, values in {"success": success, "predictions": predictions, "marks": marks}.items():
        if any(key not in rows or len(row) != count for key, row in (values or {}).items()):
            raise ValueError(f"{name} must map attacks of {list(rows)} to {count} values, one per image.")
    if labels is not None and len(labels) != count:
        raise ValueError(f"labels must have {count} values, one per image, got {len(labels)}.")

    titles = {name: plain(textwrap.fill(str(name), 18)) for name in rows}
    left = max(text_width(title, FONT_SIZE) for title in ["original", *titles.values()]) + 4 * GAP
    column = (width - left - 3 * GAP * side_by_side) / (count * (1 + side_by_side))
    if column <= 2 * GAP:
        raise ValueError(f"{count} images do not fit into {width} inches. Pass fewer, or a larger width.")
    cell_width = column - GAP
    cell_height = cell_width * originals.shape[1] / originals.shape[2]
    image_row = cell_height + (CAPTION_HEIGHT if labels is not None or predictions else GAP)
    images_end = GAP + image_row * (1 + len(rows))
    if side_by_side:
        difference_row, height = image_row, images_end
        differences_left, differences_top = left + count * column + 3 * GAP, GAP + image_row
    else:
        difference_row = cell_height + GAP
        differences_left, differences_top = left, images_end + HEADING_HEIGHT
        height = differences_top + difference_row * len(rows)
    figure = plt.figure(figsize=(width, height), layout="none")

    def draw_row(images: np.ndarray, start: float, top: float, title: str) -> list[Axes]:
        cells = []
        for index, image in enumerate(images):
            corner = (start + index * column) / width, 1 - (top + cell_height) / height
            cells.append(figure.add_axes((*corner, cell_width / width, cell_height / height)))
            cells[-1].imshow(image, interpolation="none")
            cells[-1].set(xticks=[], yticks=[])
            cells[-1].grid(False)
            cells[-1].spines[:].set_visible(False)
        cells[0].set_ylabel(title, rotation=0, ha="right", va="center", fontsize=FONT_SIZE)
        return cells

    _caption(draw_row(originals, left, GAP, "original"), () if labels is None else labels, column)
    for position, (name, images) in enumerate(rows.items()):
        cells = draw_row(images, left, GAP + image_row * (1 + position), titles[name])
        _caption(cells, (predictions or {}).get(name, ()), column)
        differences = np.clip(0.5 + magnify * (images - originals), 0, 1)
        top = differences_top + difference_row * position
        below = draw_row(differences, differences_left, top, "" if side_by_side else titles[name])
        for index in np.flatnonzero(np.logical_not(as_array((success or {}).get(name, [])))):
            _mark_failure(cells[index])
            _mark_failure(below[index])
        for index in np.flatnonzero(as_array((marks or {}).get(name, []))):
            _badge(cells[index], "∗", 0.14, "black")  # noqa: RUF001
    heading = f"differences × {magnify:g}"
    heading_at = (differences_left + count * column / 2) / width, 1 - (differences_top - 2 * GAP) / height
    figure.text(*heading_at, heading, ha="center", fontsize=FONT_SIZE + 1)
    return figure


def evaluation_gallery(evaluation: "Evaluation", class_names: Sequence[str] | None = None, **options: Any) -> Figure:
    """The gallery of the images that ``evaluate`` kept, less those that were wrong to begin with.

    :param options: For ``gallery``.
    """
    examples = evaluation.examples
    if examples is None:
        raise ValueError("This evaluation kept no images. Call evaluate with keep=8 or so.")
    records = evaluation.records
    shown = records[records["image"].isin(examples.images) & (records["clean_prediction"] == records["label"])]
    if shown.empty:
        raise ValueError("The classifier gets every kept image wrong. Call evaluate with a larger `keep`.")
    columns = np.isin(examples.images, shown["image"])
    attacks = dict(list(shown.groupby("attack", sort=False)))

    def names(classes: Any) -> list[Any]:
        return [index if class_names is None else class_names[index] for index in classes]

    return gallery(
        examples.x[columns],
        {name: images[columns] for name, images in examples.x_adv.items()},
        success={name: rows["success"].to_numpy() for name, rows in attacks.items()},
        labels=names(shown.drop_duplicates("image")["label"]),
        predictions={name: names(rows["prediction"]) for name, rows in attacks.items()},
        **{"clip_values": examples.clip_values, "channels_first": examples.channels_first} | options,
    )


def _displayable(images: Any, clip_values: Any, channels_first: bool) -> np.ndarray:
    """(N, H, W, 3) in [0, 1]."""
    images = as_array(images)
    if images.ndim != 4 or not len(images) or images.shape[1 if channels_first else 3] not in (1, 3):
        raise ValueError(
            f"Expected a batch of grey or RGB images with channels_first={channels_first}, got shape {images.shape}."
        )
    low, high = pixel_bounds(clip_values, images.shape, channels_first)
    unit = (images - low) / (high - low)
    if not (np.abs(unit - 0.5) <= 0.5 + RANGE_TOLERANCE).all():
        raise ValueError(f"The images have NaN or pixels outside clip_values={clip_values}. Pass their range.")
    unit = np.moveaxis(unit, 1, 3) if channels_first else unit
    return np.broadcast_to(unit.clip(0, 1), (*unit.shape[:3], 3))


def _caption(cells: list[Axes], texts: Sequence[Any], width: float) -> None:
    size = float(np.clip(11 * width, 4.5, FONT_SIZE - 1))
    for cell, text in zip(cells, texts, strict=False):
        cell.set_xlabel(fitted(text, size, width - GAP), fontsize=size, labelpad=1)


def _mark_failure(cell: Axes) -> None:
    cell.spines[:].set(visible=True, color=FAILED_COLOUR, linewidth=1.5)
    _badge(cell, "×", 0.86, FAILED_COLOUR)


def _badge(cell: Axes, symbol: str, across: float, colour: str) -> None:
    style: dict[str, Any] = {"ha": "center", "va": "center", "color": "white", "fontsize": FONT_SIZE}
    box = {"boxstyle": "circle,pad=0.05", "facecolor": colour, "linewidth": 0}
    cell.text(across, 0.86, symbol, transform=cell.transAxes, bbox=box, **style)
