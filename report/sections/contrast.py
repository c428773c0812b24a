"""Figure 3, and how many images have both kinds of pixel."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.stats import hypergeom

from report import captions
from report.evidence import Evidence, where
from report.exhibits import FigureExhibit, Section, TableExhibit
from report.experiments.contrast import DELTA_LEVELS, FLOW_PIXELS, LITERAL_FLOW
from report.experiments.plan import SEED
from report.style import BLUE, PAGE_WIDTH, RED
from report.wording import count, points

SAMPLE_SIZE = 384
PIXELS = 32 * 32
CONDITIONS = (
    "For an addition of at most δ and a flow of at most ε pixels, a pixel has low contrast if it differs from all "
    "eight neighbours by less than δ/(2ε), and high contrast if it differs from one of the four nearest by more than "
    "δ/ε."
)


def section(evidence: Evidence) -> Section:
    counts = evidence.records("contrast")
    blue = where(counts, flow_pixels=FLOW_PIXELS, channels="blue")
    sample = blue.iloc[np.sort(np.random.default_rng(SEED).choice(len(blue), SAMPLE_SIZE, replace=False))]
    readings = tally(counts)
    facts = {
        "readings": readings,
        "blue": readings.loc[FLOW_PIXELS, "blue"],
        "any": readings.loc[FLOW_PIXELS, "any"],
        "literal": readings.loc[LITERAL_FLOW, "blue"],
        "literal_flow": LITERAL_FLOW,
        "literal_threshold": DELTA_LEVELS / LITERAL_FLOW,
        "sample_size": SAMPLE_SIZE,
        "sample_lacking": _lacks_a_kind(sample).sum(),
        "sample_low": sample["low"].median() / PIXELS,
        "sample_high": sample["high"].median() / PIXELS,
    }
    return Section(
        [_figure(evidence.experiments["contrast"].pictures, sample), _table(readings, evidence.credit("contrast"))],
        facts,
    )


def tally(counts: pd.DataFrame) -> pd.DataFrame:
    """For each reading of ε and choice of channels, the images that lack a kind of pixel."""
    rows = {}
    for reading, own in counts.groupby(["flow_pixels", "channels"], sort=False):
        as_printed = (own["low"].eq(0) | own["high_or_equal"].eq(0)).sum()
        rows[reading] = {
            "images": len(own),
            "no_low": own["low"].eq(0).sum(),
            "no_high": own["high"].eq(0).sum(),
            "lacking": _lacks_a_kind(own).sum(),
            "lacking_as_printed": as_printed,
            "lacking_exactly": (own["addition_further"].eq(0) | own["flow_further"].eq(0)).sum(),
            "least_covered": own["either"].min() / PIXELS,
            "median_covered": own["either"].median() / PIXELS,
            "chance_of_clean_sample": hypergeom.pmf(0, len(own), as_printed, min(SAMPLE_SIZE, len(own))),
        }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis(["flow_pixels", "channels"])


def _lacks_a_kind(counts: pd.DataFrame) -> pd.Series:
    return counts["low"].eq(0) | counts["high"].eq(0)


def _figure(pictures: dict[str, np.ndarray], sample: pd.DataFrame) -> FigureExhibit:
    figure = Figure(figsize=(PAGE_WIDTH, 1.95), layout="constrained")
    *panels, scatter = figure.subplots(1, 4, width_ratios=[1, 1, 1, 1.05])
    images = {
        "photograph": pictures["photograph"][0].transpose(1, 2, 0),
        "low contrast": pictures["low"][0, 0],
        "high contrast": pictures["high"][0, 0],
    }
    for axes, (title, image) in zip(panels, images.items(), strict=True):
        axes.imshow(image, cmap="gray")
        axes.set(title=title, xticks=[], yticks=[])
        axes.spines[:].set_visible(True)
    data = pd.DataFrame(
        {"image": sample["image"], **{f"{kind}_percent": 100 * sample[kind] / PIXELS for kind in ("low", "high")}}
    )
    lacking = _lacks_a_kind(sample)
    scatter.plot(*data[~lacking].iloc[:, 1:].T.to_numpy(), "o", color=BLUE, ms=2, mew=0, alpha=0.7, label="both kinds")
    scatter.plot(*data[lacking].iloc[:, 1:].T.to_numpy(), "x", color=RED, ms=3.5, mew=0.8, label="one kind")
    scatter.set(xlabel="Low contrast (% of pixels)", ylabel="High contrast (% of pixels)", title="CIFAR-10")
    scatter.set(xlim=(-4, 100), ylim=(0, 102))
    scatter.legend(handletextpad=0, borderaxespad=0)
    caption = (
        "Left: an ImageNet photograph and, in white, the pixels of its blue channel that meet the low- and the "
        f"high-contrast condition. Right: the share of such pixels in the blue channel of {len(sample)} CIFAR-10 "
        f"test images drawn at random, of which {lacking.sum()} lack one kind. {CONDITIONS} Here δ is "
        f"{DELTA_LEVELS} levels of 255 and ε is {FLOW_PIXELS} px. {captions.REDRAWN}"
    )
    alt = (
        "A photograph, two black and white masks of its flat areas and of its edges, and a scatter plot of CIFAR-10 "
        f"images. The median image has {data['low_percent'].median():.0f}% low-contrast and "
        f"{data['high_percent'].median():.0f}% high-contrast pixels."
    )
    return FigureExhibit("fig3-contrast", caption, figure, data, alt=alt)


def _table(readings: pd.DataFrame, credit: str) -> TableExhibit:
    data = readings.reset_index()
    cells = pd.DataFrame(
        {
            "ε (px)": data["flow_pixels"].astype(str),
            "Channel": data["channels"],
            "No low": data["no_low"].map(count),
            "No high": data["no_high"].map(count),
            "Lack a kind": data["lacking"].map(count),
            "With ≥": data["lacking_as_printed"].map(count),
            "Exact test": data["lacking_exactly"].map(count),
            "Least covered (%)": data["least_covered"].map(points),
        }
    )
    caption = (
        f"How many of {count(data['images'].max())} CIFAR-10 test images have no low-contrast pixel, no high-contrast "
        "pixel, or lack either kind. The next two columns count again, with the ≥ that Jordan et al. print and with "
        "the exact interval that a flow reaches. The last gives the least share of an image's pixels that meet a "
        f"condition. {CONDITIONS} δ is {DELTA_LEVELS} levels of 255. Each row is a reading of ε, in the blue channel "
        f"or in any. {credit}"
    )
    return TableExhibit("table-contrast", caption, cells, data, labels=2)
