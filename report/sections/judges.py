"""What was minimised, against what judges it."""

import pandas as pd

from art_ext.evaluation.statistics.intervals import median_interval
from art_ext.metrics.table import METRICS, metric_columns
from report import captions
from report.evidence import Evidence, where
from report.exhibits import Section, TableExhibit
from report.experiments.attacks import JUDGED_EXPERIMENTS, JUDGES
from report.experiments.plan import COMBINATION, FOCUS_NETWORK
from report.sections.visibility import COLUMNS, distortion_needed
from report.wording import NETWORKS, count, digits, estimate, listing, span

MINIMISED = ("ssim", "lpips", "ssim+lpips", "cvvdp")


def section(evidence: Evidence) -> Section:
    evidence = evidence.judged
    records = pd.concat(evidence.records(name) for name in JUDGED_EXPERIMENTS)
    records = where(records, network=FOCUS_NETWORK, attack=COMBINATION)
    data = quieter_than_the_search(records)
    rows = [
        {
            "Minimised": listing(METRICS[column].label for column in metric_columns(str(method).split("+"))),
            **{
                METRICS[row["judge"]].label: estimate(row, "ratio", lambda v: digits(v, 2)) for _, row in own.iterrows()
            },
        }
        for method, own in data.groupby("minimised", sort=False)
    ]
    caption = (
        "How many times quieter an image gets when a metric is minimised (rows) than under art_ext's default search, "
        f"by each judge (columns). Cells are medians, with 95% intervals, over the {count(data['images'].max())} of "
        f"CIFAR-10 test images {span(where(records, method='search')['image'])} that δ+StAdv breaks on the "
        f"{NETWORKS[FOCUS_NETWORK]} ResNet-32. {captions.SSIM} {captions.LPIPS} {captions.JUDGES} "
        f"{captions.threats(affine=False)} {evidence.credit(*JUDGED_EXPERIMENTS)}"
    )
    facts = {"gain": data.set_index(["minimised", "judge"])["ratio"]}
    return Section([TableExhibit("table-judges", caption, pd.DataFrame(rows), data)], facts)


def quieter_than_the_search(records: pd.DataFrame) -> pd.DataFrame:
    """A row for each minimised metric and judge, over the images that both attacks break."""
    rows = []
    for method in MINIMISED:
        for judge in (*COLUMNS.values(), *JUDGES):
            before, after = (
                distortion_needed(where(records, method=m), judge)[COMBINATION] for m in ("search", method)
            )
            ratios = (before / after).dropna()
            low, high = median_interval(ratios)
            keys = {"minimised": method, "judge": judge, "images": len(ratios)}
            rows.append(keys | {"ratio": ratios.median(), "ratio_low": low, "ratio_high": high})
    return pd.DataFrame(rows)
