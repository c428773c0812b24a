"""Figures 4 to 8: attacked sample images and their differences."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from art_ext import plots
from art_ext.data import CIFAR10_CLASSES, imagenet_classes
from art_ext.evaluation.records import outcomes
from art_ext.models import NASNET
from report import captions, flips
from report.evidence import Evidence, where
from report.exhibits import Exhibit, FigureExhibit, Section, TableExhibit
from report.experiments.attacks import picture_key
from report.experiments.plan import GALLERY_NETWORKS, IMAGENET_GALLERY_THREATS, THREATS
from report.store import Experiment
from report.style import PAGE_WIDTH
from report.wording import METHODS, NETWORKS, listing

CIFAR10_NAMES = ("fig4-cifar10-undefended", "fig5-cifar10-delta-trained", "fig6-cifar10-delta-stadv-trained")
IMAGENET_NAMES = ("fig7-imagenet", "fig8-imagenet-continued")
CIFAR10_COLUMNS, IMAGENET_COLUMNS = 12, 2
CIFAR10_MAGNIFICATION, IMAGENET_MAGNIFICATION = 5, flips.MAGNIFICATION
LEGEND = (
    "Labels are the network's predictions. Where the optimiser of Jordan et al. failed, an asterisk marks an "
    "image from art_ext's search instead. A frame and a cross mark a failed attack. The images were chosen for their "
    "successes, so they do not show success rates."
)


def section(evidence: Evidence) -> Section:
    exhibits: list[Exhibit] = []
    cifar10, imagenet = evidence.experiments["gallery"], evidence.experiments["imagenet"]
    defended = captions.defended(evidence.retrained)
    stand_in = "" if evidence.imagenet_model == NASNET else ", in place of the NASNet-A Mobile of Jordan et al"
    for name, network in zip(CIFAR10_NAMES, GALLERY_NETWORKS, strict=True):
        cells = shown_cells(where(cifar10.records, network=network), THREATS)
        caption = (
            f"CIFAR-10 test images against the {NETWORKS[network]} ResNet-32. Top: the originals and a row per threat. "
            f"Bottom: the differences, magnified {CIFAR10_MAGNIFICATION} times around mid-grey. Each column is one "
            f"image, attacked by art_ext's version of the optimiser of Jordan et al. {captions.threats()}"
        )
        caption += "" if network == "normal" else f" {defended}"
        caption += f" {LEGEND} {evidence.credit('gallery')}"
        images = ranking(cells)[:CIFAR10_COLUMNS]
        exhibits.append(_gallery(name, caption, cifar10, cells, images, CIFAR10_CLASSES, magnify=CIFAR10_MAGNIFICATION))

    cells = shown_cells(imagenet.records, IMAGENET_GALLERY_THREATS)
    ranked, figures = ranking(cells), len(IMAGENET_NAMES)
    # The repository has room for a few photographs in print, and the book shows the rest too.
    printed, rest = (np.array_split(part, figures) for part in np.split(ranked, [IMAGENET_COLUMNS * figures]))
    for name, images, further in zip(IMAGENET_NAMES, printed, rest, strict=True):
        caption = (
            f"ImageNet photographs against the undefended {evidence.imagenet_model}{stand_in}. Left: the originals "
            f"and a row per threat. Right: the differences, magnified {IMAGENET_MAGNIFICATION} times around mid-grey. "
            "Each photograph has a column for art_ext's version of the optimiser of Jordan et al., and beside it one "
            f"for the least visible attack, which minimises 1 - SSIM. {captions.SSIM} "
            f"{captions.threats(captions.IMAGENET_SIDE)} {LEGEND} {evidence.credit('imagenet')}"
        )
        options = {"magnify": IMAGENET_MAGNIFICATION, "side_by_side": True}
        grid = _gallery(name, caption, imagenet, cells, images, imagenet_classes(), **options)
        exhibits.append(replace(grid, flips=[_photograph(imagenet, cells, image) for image in (*images, *further)]))

    photos = where(evidence.records("photos"), method="paper")
    facts = {
        "cifar10_samples": cifar10.records["image"].nunique(),
        "cifar10_columns": CIFAR10_COLUMNS,
        "imagenet_samples": imagenet.records["image"].nunique(),
        "imagenet_printed": sum(map(len, printed)),
        "cifar10_broken": _broken(where(cifar10.records, method="paper")),
        "imagenet_broken": _broken(photos).loc[evidence.photos_model],
        "imagenet_correct": outcomes(where(photos, attack=THREATS[0]))["correct"].sum(),
        "imagenet_threats": list(IMAGENET_GALLERY_THREATS),
    }
    legend = f"{defended} {evidence.credit('gallery', 'photos')}"
    return Section([*exhibits, _successes(pd.concat([cifar10.records, photos]), legend)], facts)


def _photograph(experiment: Experiment, cells: pd.DataFrame, image: int) -> flips.Photograph:
    classes, network, records = imagenet_classes(), cells["network"].iloc[0], experiment.records
    place = np.searchsorted(np.unique(records["image"]), image)
    rows = where(pd.concat([cells, where(records, method="ssim")]), image=image)
    rows = rows.sort_values("attack", key=lambda names: names.map(THREATS.index), kind="stable")
    tiles = []
    for _, row in rows.iterrows():
        change = experiment.pictures[picture_key(network, row["attack"] + "/ssim" * (row["method"] == "ssim"))][place]
        tiles.append(
            flips.Tile(row["attack"], METHODS[row["method"]], classes[row["prediction"]], row["success"], change)
        )
    original = experiment.pictures[picture_key(network, "original")][place]
    return flips.Photograph(image, classes[rows["clean_prediction"].iloc[0]], original, tiles)


def _successes(records: pd.DataFrame, legend: str) -> TableExhibit:
    records = where(records, method="paper")
    correct = records["clean_prediction"] == records["label"]
    data = (
        records.assign(correct=correct, broken=correct & records["success"])
        .groupby(["network", "attack"], sort=False)
        .agg(images=("image", "size"), correct=("correct", "sum"), broken=("broken", "sum"))
        .reset_index()
    )
    rows = [
        {
            "Network": NETWORKS.get(str(network), network),
            "Images": own["images"].max(),
            "Correct": own["correct"].max(),
            **own.set_index("attack")["broken"],
        }
        for network, own in data.groupby("network", sort=False)
    ]
    caption = (
        "Successes of art_ext's version of the optimiser of Jordan et al. The first rows "
        f"are ResNet-32 networks on CIFAR-10's first test images, and the last is on {captions.PHOTOS}. Correct counts "
        "the images that are right "
        f"when clean, and each threat's column those of them that it breaks. {captions.threats()} On ImageNet, flow "
        f"and shift may reach {captions.flow_pixels(captions.IMAGENET_SIDE)} px. {legend}"
    )
    return TableExhibit("table-gallery-successes", caption, pd.DataFrame(rows), data)


def shown_cells(records: pd.DataFrame, threats: Sequence[str]) -> pd.DataFrame:
    """The record behind each picture: the paper's optimiser's, unless only our search succeeded."""
    records = records[records["attack"].isin(threats)]
    paper, search = (where(records, method=method).set_index(["attack", "image"]) for method in ("paper", "search"))
    stand_in = search["success"] & ~paper["success"]
    return pd.concat([paper[~stand_in], search[stand_in]]).loc[paper.index].reset_index()


def ranking(cells: pd.DataFrame) -> np.ndarray:
    """Images that start out right come first, then by successes of the paper's optimiser, of either, and by index."""
    scores = pd.DataFrame(
        {
            "correct": cells["clean_prediction"] == cells["label"],
            "paper": cells["success"] & (cells["method"] == "paper"),
            "either": cells["success"],
        }
    )
    totals = scores.groupby(cells["image"]).sum()
    return totals.sort_values([*totals, "image"], ascending=[False, False, False, True]).index.to_numpy()


def _broken(records: pd.DataFrame) -> pd.DataFrame:
    """How many correct images each threat (columns) broke on each network (rows)."""
    broken = records["success"] & (records["clean_prediction"] == records["label"])
    return broken.groupby([records["network"], records["attack"]]).sum().unstack()


def _gallery(
    name: str,
    caption: str,
    experiment: Experiment,
    cells: pd.DataFrame,
    images: np.ndarray,
    classes: Sequence[str],
    **options: Any,
) -> FigureExhibit:
    network = cells["network"].iloc[0]
    places = np.searchsorted(np.unique(experiment.records["image"]), images)
    least = where(experiment.records, method="ssim")
    # For each attack that gets a column: its records, the ending of its pictures' keys, and its label.
    sources = (
        [(cells, "", " (Jordan et al.)"), (least, "/ssim", " (least visible)")] if len(least) else [(cells, "", "")]
    )
    originals = experiment.pictures[picture_key(network, "original")][places].repeat(len(sources), 0)
    rows, changes = {}, {}
    for threat in cells["attack"].unique():
        tables = [where(own, attack=threat).set_index("image").loc[images] for own, _, _ in sources]
        pictures = [experiment.pictures[picture_key(network, threat + ending)][places] for _, ending, _ in sources]
        rows[threat] = pd.concat(tables).loc[images]
        changes[threat] = np.stack(pictures, 1).reshape(originals.shape)
    suffixes = [label for _, _, label in sources] * len(images)
    figure = plots.gallery(
        originals,
        {threat: originals + change for threat, change in changes.items()},
        success={threat: row["success"].to_numpy() for threat, row in rows.items()},
        labels=[
            classes[label] + end for label, end in zip(rows[THREATS[0]]["clean_prediction"], suffixes, strict=True)
        ],
        predictions={threat: [classes[label] for label in row["prediction"]] for threat, row in rows.items()},
        marks={threat: (row["method"] == "search").to_numpy() for threat, row in rows.items()},
        clip_values=(0, 255),
        width=PAGE_WIDTH,
        **options,
    )
    shown = listing(dict.fromkeys(classes[label] for label in rows[THREATS[0]]["label"]))
    successes = listing(f"{row['success'].sum()} under {threat}" for threat, row in rows.items())
    alt = (
        f"A grid of {len(images)} images ({shown}), their attacked versions and the differences. The attacked images "
        f"that are misclassified number {successes}."
    )
    data = pd.concat(rows.values()).reset_index()
    return FigureExhibit(name, caption, figure, data, alt=alt)
