"""The paper's gallery: originals, a row per attack, and magnified differences."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from art_ext.evaluation.records import ABSTAINS, labelled_runs
from art_ext.image_format import RANGE_TOLERANCE, ImageFormat
from art_ext.inputs import as_array
from art_ext.plots.figures import PrintFigure
from art_ext.plots.text import plain, text_height, text_width, wrapped

if TYPE_CHECKING:
    from art_ext.evaluation import Evaluation

FAILED_COLOUR = "#D55E00"
FONT_SIZE = 7
# Lengths are in inches.
GAP = 0.03
CAPTION_HEIGHT = 0.12
HEADING_HEIGHT = 0.22
SHOWN_SHARE = 0.99
"""Of the changed values, the share that a difference's own scale keeps in range. A few large ones would blank it."""


class NothingToShowError(ValueError):
    """An evaluation kept no image that the model gets right."""


def gallery(
    x: Any,
    adversarial: Mapping[str, Any],
    *,
    success: Mapping[str, Any] | None = None,
    labels: Sequence[Any] | None = None,
    predictions: Mapping[str, Sequence[Any]] | None = None,
    marks: Mapping[str, Any] | None = None,
    magnify: float | None = None,
    width: float = 6.75,
    side_by_side: bool = False,
    clip_values: Any = (0, 1),
    channels_first: bool = True,
    model: str = "",
) -> Figure:
    """Show the originals and a row per attack, then the differences, magnified around mid-grey.

    :param x: The originals, grey or RGB, one per column.
    :param adversarial: Images shaped like ``x``, by attack name.
    :param success: A flag per image, by attack name. A failure gets a frame and a cross.
    :param labels: The text under each original.
    :param predictions: The text under each adversarial image, by attack name.
    :param marks: A flag per image, by attack name, that adds an asterisk for a caption to explain.
    :param magnify: One factor for all differences. By default each has its own, written under it.
    :param width: Of the figure, in inches.
    :param side_by_side: Put the differences to the right of the images instead of below them.
    :param model: A name to put beside the originals.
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
    first = "\n".join([*map(plain, textwrap.wrap(model, 18)), "original"])
    left = max(text_width(title, FONT_SIZE) for title in [first, *titles.values()]) + 4 * GAP
    column = (width - left - 3 * GAP * side_by_side) / (count * (1 + side_by_side))
    if column <= 2 * GAP:
        raise ValueError(f"{count} images do not fit into {width} inches. Pass fewer, or a larger width.")
    cell_width = column - GAP
    cell_height = cell_width * originals.shape[1] / originals.shape[2]
    size = float(np.clip(11 * column, 4.5, FONT_SIZE - 1))
    given = dict([(None, () if labels is None else labels), *(predictions or {}).items()])
    captions = {name: [wrapped(text, size, cell_width) for text in texts] for name, texts in given.items()}
    # Rows make room for a caption of several lines, and for a title that is taller than an image.
    more_lines = max(
        (text_height(t, size) - text_height("", size) for row in captions.values() for t in row), default=0
    )
    row_height = max([cell_height, *(text_height(title, FONT_SIZE) for title in [first, *titles.values()])])
    factor_height = CAPTION_HEIGHT if magnify is None else GAP
    image_row = row_height + (CAPTION_HEIGHT + more_lines if labels is not None or predictions else factor_height)
    images_end = GAP + image_row * (1 + len(rows))
    if side_by_side:
        difference_row, height = image_row, images_end
        differences_left, differences_top = left + count * column + 3 * GAP, GAP + image_row
    else:
        difference_row = row_height + factor_height
        differences_left, differences_top = left, images_end + HEADING_HEIGHT
        height = differences_top + difference_row * len(rows)
    figure = plt.figure(figsize=(width, height), layout="none", FigureClass=PrintFigure)

    def draw_row(images: np.ndarray, start: float, top: float, title: str) -> list[Axes]:
        cells = []
        for index, image in enumerate(images):
            corner = (start + index * column) / width, 1 - (top + (row_height + cell_height) / 2) / height
            cells.append(figure.add_axes((*corner, cell_width / width, cell_height / height)))
            cells[-1].imshow(image, interpolation="none")
            cells[-1].set(xticks=[], yticks=[])
            cells[-1].grid(False)
            cells[-1].spines[:].set_visible(False)
        cells[0].set_ylabel(title, rotation=0, ha="right", va="center", fontsize=FONT_SIZE)
        return cells

    _caption(draw_row(originals, left, GAP, first), captions[None], size)
    for position, (name, images) in enumerate(rows.items()):
        cells = draw_row(images, left, GAP + image_row * (1 + position), titles[name])
        _caption(cells, captions.get(name, []), size)
        factors = np.array([_factor(change) if magnify is None else magnify for change in images - originals])
        differences = np.clip(0.5 + factors[:, None, None, None] * (images - originals), 0, 1)
        top = differences_top + difference_row * position
        below = draw_row(differences, differences_left, top, "" if side_by_side else titles[name])
        if magnify is None:
            texts = [f"× {factor:.0f}" if factor >= 10 else f"× {factor:g}" if factor else "none" for factor in factors]
            _caption(below, texts, size)
        for index in np.flatnonzero(np.logical_not(as_array((success or {}).get(name, [])))):
            _mark_failure(cells[index])
            _mark_failure(below[index])
        for index in np.flatnonzero(as_array((marks or {}).get(name, []))):
            _badge(cells[index], "∗", 0.14, "black")  # noqa: RUF001
    heading = "differences" if magnify is None else f"differences × {magnify:g}"
    heading_at = (differences_left + count * column / 2) / width, 1 - (differences_top - 2 * GAP) / height
    figure.text(*heading_at, heading, ha="center", fontsize=FONT_SIZE + 1)
    return figure


def evaluation_gallery(
    evaluation: "Evaluation", class_names: Sequence[str] | None = None, *, model: str | None = None, **options: Any
) -> Figure:
    """The gallery of the images that ``evaluate`` kept, less those that were wrong to begin with.

    :param model: Which one to show, if there are several. By default, all, on the images that all get right.
    :param options: For ``gallery``.
    """
    examples, records = evaluation.examples, evaluation.records
    if examples is not None and examples.others:
        if model is None:
            raise ValueError("The models got other pixels, so each has its own gallery. Choose one with `model=`.")
        examples = examples.others.get(model, examples)
    if examples is None:
        raise NothingToShowError("This evaluation kept no images. Call evaluate with keep=8 or so.")
    records = records if "model" in records else records.assign(model="")
    if model is not None and model not in (models := [*records["model"].unique()]):
        raise ValueError(f"There is no model {model!r} here. Choose from {models}.")
    shown = records[records["image"].isin(examples.images) & ((records["model"] == model) | (model is None))]
    shown = shown[(shown["clean_prediction"] == shown["label"]).groupby(shown["image"]).transform("all")]
    if shown.empty:
        raise NothingToShowError("The classifier gets every kept image wrong. Call evaluate with a larger `keep`.")
    columns = np.isin(examples.images, shown["image"])
    runs = labelled_runs(shown)

    def pictures(rows: Any) -> np.ndarray:
        key = rows["model"].iloc[0], rows["attack"].iloc[0]
        return examples.x_adv[key if key in examples.x_adv else key[1]][columns]

    def names(classes: Any) -> list[Any]:
        known = dict(enumerate(() if class_names is None else class_names)) | {ABSTAINS: "abstains"}
        return [known.get(index, index) for index in classes]

    return gallery(
        examples.x[columns],
        {name: pictures(rows) for name, rows in runs.items()},
        success={name: rows["success"].to_numpy() for name, rows in runs.items()},
        labels=names(shown.drop_duplicates("image")["label"]),
        predictions={name: names(rows["prediction"]) for name, rows in runs.items()},
        model=model or "",
        **{"clip_values": examples.clip_values, "channels_first": examples.channels_first} | options,
    )


def _displayable(images: Any, clip_values: Any, channels_first: bool) -> np.ndarray:
    """(N, H, W, 3) in [0, 1]."""
    images = as_array(images)
    if images.ndim != 4 or not len(images) or images.shape[1 if channels_first else 3] not in (1, 3):
        raise ValueError(
            f"Expected a batch of grey or RGB images with channels_first={channels_first}, got shape {images.shape}."
        )
    bounds = ImageFormat.of(images.shape[1:], channels_first, clip_values).bounds
    if bounds is None:
        raise ValueError("A gallery needs the pixel range. Pass clip_values=(low, high).")
    low, high = bounds
    unit = (images - low) / (high - low)
    if not (np.abs(unit - 0.5) <= 0.5 + RANGE_TOLERANCE).all():
        raise ValueError(f"The images have NaN or pixels outside clip_values={clip_values}. Pass their range.")
    unit = np.moveaxis(unit, 1, 3) if channels_first else unit
    return np.broadcast_to(unit.clip(0, 1), (*unit.shape[:3], 3))


def _factor(change: np.ndarray) -> float:
    """A magnification with two digits that spreads the change from black to white; 0 if there is no change."""
    sizes = np.abs(change[change != 0])
    return float(f"{0.5 / np.quantile(sizes, SHOWN_SHARE):.2g}") if len(sizes) else 0.0


def _caption(cells: list[Axes], texts: Sequence[str], size: float) -> None:
    for cell, text in zip(cells, texts, strict=False):
        cell.set_xlabel(text, fontsize=size, labelpad=1)


def _mark_failure(cell: Axes) -> None:
    cell.spines[:].set(visible=True, color=FAILED_COLOUR, linewidth=1.5)
    _badge(cell, "×", 0.86, FAILED_COLOUR)


def _badge(cell: Axes, symbol: str, across: float, colour: str) -> None:
    style: dict[str, Any] = {"ha": "center", "va": "center", "color": "white", "fontsize": FONT_SIZE}
    box = {"boxstyle": "circle,pad=0.05", "facecolor": colour, "linewidth": 0}
    cell.text(across, 0.86, symbol, transform=cell.transAxes, bbox=box, **style)
