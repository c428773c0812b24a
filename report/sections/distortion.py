"""The distortion tables: how visible the successful attacks are."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from art_ext import plots
from art_ext.evaluation import summarise
from report import captions
from report.evidence import Evidence, where
from report.exhibits import Exhibit, FigureExhibit, Section, TableExhibit
from report.experiments.plan import COMBINATION, FOCUS_NETWORK, THREATS
from report.style import PAGE_WIDTH
from report.wording import METHODS, NETWORKS, count, digits, distortion, estimate, listing, span

TABLE_NAMES = {
    "normal": "table-distortion-undefended",
    "delta": "table-distortion-delta-trained",
    "stadv": "table-distortion-stadv-trained",
    "stadv_delta": "table-distortion-delta-stadv-trained",
}
AUTHORS = "one_minus_ssim_authors_median"
MEDIANS = (
    "Broken counts the images that were right when clean and wrong after the attack. The other columns are medians "
    "over those images, with 95% intervals, and lower is less visible. L2 is for pixels between 0 and 1, "
    "and L∞ is in levels of 255."
)


def section(evidence: Evidence) -> Section:
    paper, search = evidence.records("paper"), evidence.records("accuracy")
    records = pd.concat([paper, search[search["image"].isin(paper["image"])], evidence.records("least_visible")])
    photos = evidence.records("photos")
    cifar10, imagenet = _summaries(records), _summaries(photos)
    credit = evidence.credit("paper", "accuracy", "least_visible")
    exhibits: list[Exhibit] = [_figure(where(records, network=FOCUS_NETWORK), credit)]
    for network, name in TABLE_NAMES.items():
        subject = f"the {NETWORKS[network]} ResNet-32, on CIFAR-10 test images {span(paper['image'])}"
        subject += _correct(where(paper, network=network))
        subject += "" if network == "normal" else f" {captions.defended(evidence.retrained)}"
        exhibits.append(_table(name, subject, where(cifar10, network=network), credit))
    least = where(photos, method="ssim")
    subject = f"{evidence.photos_model}, on the first {photos['image'].nunique()} {captions.PHOTOS}{_correct(photos)}"
    subject += f" The least visible attack takes the first {least['image'].nunique()}{_correct(least)}"
    credit = evidence.credit("photos")
    exhibits.append(_table("table-distortion-imagenet", subject, imagenet, credit, captions.IMAGENET_SIDE))
    facts = {
        "cifar10": cifar10.set_index(["network", "attack", "method"]).sort_index(),
        "imagenet": imagenet.set_index(["attack", "method"]).sort_index(),
        "count": paper["image"].nunique(),
        "photos": photos["image"].nunique(),
        "windows": _windows(pd.concat([cifar10, imagenet])),
    }
    return Section(exhibits, facts)


def _windows(summaries: pd.DataFrame) -> dict[str, float] | None:
    """What the authors' SSIM changes: each row's median, and which of two threats is the quieter under one attack."""
    columns = ["one_minus_ssim_median", AUTHORS]
    if AUTHORS not in summaries:
        return None
    rows, pairs, swapped = summaries.dropna(subset=columns), 0, 0
    for _, own in rows.groupby(["network", "method"]):
        ours, theirs = (np.subtract.outer(*[own[column].to_numpy()] * 2) for column in columns)
        pairs, swapped = pairs + np.sum(ours > 0), swapped + np.sum((ours > 0) & (theirs < 0))
    ratio = rows[columns[1]] / rows[columns[0]]
    return {"least": ratio.min(), "most": ratio.max(), "pairs": pairs, "swapped": swapped}


def _correct(records: pd.DataFrame) -> str:
    right = records.loc[records["clean_prediction"] == records["label"], "image"]
    return f", of which it gets {count(right.nunique())} right when clean."


def _summaries(records: pd.DataFrame) -> pd.DataFrame:
    tables = [
        summarise(own).table.loc[own["attack"].unique()].reset_index().assign(network=network, method=method)
        for (network, method), own in records.groupby(["network", "method"], sort=False)
    ]
    table = pd.concat(tables).sort_values("attack", key=lambda names: names.map(THREATS.index), kind="stable")
    measures = [column for column in table if "_median" in column or "_mean" in column]
    return table[["network", "attack", "method", "images", "count", *measures]]


def _table(name: str, subject: str, data: pd.DataFrame, credit: str, side: int = captions.CIFAR10_SIDE) -> TableExhibit:
    rows = [
        {
            "Threat": row["attack"],
            "Attack": METHODS[row["method"]],
            "Broken": count(row["count"]),
            "LPIPS (VGG)": estimate(row, "lpips_vgg_median", distortion),
            "1 - SSIM": estimate(row, "one_minus_ssim_median", distortion),
            **({"Their form": distortion(row[AUTHORS])} if AUTHORS in data else {}),
            "L2": digits(row["l2_median"]),
            "L∞": digits(255 * row["linf_median"]),
        }
        for _, row in data.iterrows()
    ]
    methods = ["paper", "search"] + ["least"] * ("ssim" in set(data["method"]))
    authors = f"{captions.AUTHORS_SSIM} " * (AUTHORS in data)
    caption = (
        f"Distortion of successful attacks on {subject} {MEDIANS} {captions.SSIM} {authors}"
        f"{captions.LPIPS} {captions.threats(side)} {captions.methods(*methods)} {credit} {captions.RECONSTRUCTION}"
    )
    return TableExhibit(name, caption, pd.DataFrame(rows), data, labels=2)


def _figure(records: pd.DataFrame, credit: str) -> FigureExhibit:
    methods = ("paper", "search", "ssim")
    figure = Figure(figsize=(PAGE_WIDTH, 3.9), layout="constrained")
    for axes, method in zip(figure.subplots(len(methods), sharex=True), methods, strict=True):
        plots.distortion(where(records, method=method), "ssim", ax=axes)
        axes.set_title(METHODS[method], loc="left")
        axes.label_outer()
    caption = (
        f"1 - SSIM of the n successful attacks on the {NETWORKS[FOCUS_NETWORK]} ResNet-32, among CIFAR-10 test images "
        f"{span(records['image'])}. Boxes span the quartiles, and whiskers the 5th to the 95th percentile. "
        f"Each panel is an attack and each row a threat. {captions.SSIM} {captions.threats()} "
        f"{captions.methods('paper', 'search', 'least')} {credit}"
    )
    shown = records[records["method"].isin(methods) & records["success"]].dropna(subset="ssim")
    data = shown[["method", "attack", "image"]].assign(one_minus_ssim=1 - shown["ssim"])
    axes.set_xlim(data["one_minus_ssim"].min() / 1.5, 1)
    medians = data[data["attack"] == COMBINATION].groupby("method")["one_minus_ssim"].median()
    alt = (
        "Three panels of box plots of 1 - SSIM on a logarithmic axis, with a box for each threat. Under δ+StAdv the "
        f"median is {listing(f'{distortion(medians[method])} for {METHODS[method]}' for method in methods)}."
    )
    return FigureExhibit("distortion-by-threat", caption, figure, data, alt=alt)
