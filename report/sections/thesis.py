"""Whether a combination is quieter than its parts: in the minimised metric, and by judges that were left out."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from scipy.stats import binomtest

from art_ext.evaluation.statistics.intervals import median_interval
from art_ext.metrics.table import METRICS
from report import captions
from report.evidence import Evidence
from report.exhibits import Section, TableExhibit
from report.experiments.attacks import JUDGES
from report.experiments.plan import COMBINATION, COMBINATIONS
from report.sections.visibility import COLUMNS, LABELS, distortion_needed, least_visible_runs, legend_of
from report.wording import NETWORKS, count, digits, estimate, ratio

SIGNIFICANCE = 0.05
METHOD = (
    "A ratio is the median, with a 95% interval, of each image's distortion under its better part over that under the "
    "combination. Above 1 favours the combination, and a failure counts as infinite. p tests whether the combination "
    "beats each part on most images: the larger of two one-sided sign tests, with Holm's correction over the whole "
    "table. Images counts those that start out right and that any of the three attacks breaks."
)


def section(evidence: Evidence) -> Section:
    gains = _gains(evidence, list(COMBINATIONS), lambda method: [COLUMNS[method]])
    judged = _gains(evidence.judged, [COMBINATION], lambda method: JUDGES)
    own = f"Is a combination quieter than its parts, in the metric that was minimised? {METHOD} {legend_of(evidence)}"
    others = (
        f"Is δ+StAdv quieter than its parts, by judges that no attack saw? {METHOD} An image is left out if the judge "
        f"sees no change under either the combination or its better part. {captions.JUDGES} "
        f"{legend_of(evidence.judged, further=False)}"
    )
    tables = [
        _table("table-combination-gain", own, gains, ["Threat", "Network", "Minimised"]),
        _table("table-combination-judged", others, judged, ["Network", "Minimised", "Judge"]),
    ]
    facts = {
        "gains": gains.assign(wins=gains["p"] < SIGNIFICANCE),
        "judged": judged.assign(wins=judged["p"] < SIGNIFICANCE),
        "significance": SIGNIFICANCE,
        "labels": LABELS | {judge: METRICS[judge].label for judge in JUDGES},
    }
    return Section([*tables], facts)


def quieter_by(needed: pd.DataFrame, combination: str, parts: tuple[str, ...]) -> pd.Series:
    """Per image, the least distortion among `parts` over the combination's.

    An image that was wrong to begin with, or that resists all these attacks, has no ratio and is left out.
    """
    return (needed[list(parts)].min(axis=1) / needed[combination]).dropna()


def beats_each_part(needed: pd.DataFrame, combination: str) -> float:
    """The p-value: the larger of two one-sided sign tests, since the combination must win both."""
    ratios = (quieter_by(needed, combination, (part,)) for part in COMBINATIONS[combination])
    counts = [(int((ratio > 1).sum()), int((ratio != 1).sum())) for ratio in ratios]
    return max(binomtest(wins, total, alternative="greater").pvalue if total else 1.0 for wins, total in counts)


def holm(p: pd.Series) -> pd.Series:
    """P-values corrected for their number (Holm, 1979)."""
    return (p.sort_values() * np.arange(len(p), 0, -1)).cummax().clip(upper=1).reindex(p.index)


def _gains(evidence: Evidence, combinations: Sequence[str], judges_of: Callable[[str], Sequence[str]]) -> pd.DataFrame:
    rows, runs = [], least_visible_runs(evidence)
    for combination in combinations:
        parts = COMBINATIONS[combination]
        for (network, method), records in runs.items():
            for judge in judges_of(method) if {combination, *parts} <= set(records["attack"]) else ():
                needed = distortion_needed(records, judge)
                ratios = quieter_by(needed, combination, parts)
                low, high = median_interval(ratios)
                rows.append(
                    {"attack": combination, "network": network, "minimised": method, "judge": judge}
                    | {"images": len(ratios), "quieter": (ratios > 1).mean(), "p": beats_each_part(needed, combination)}
                    | {"ratio": ratios.median(), "ratio_low": low, "ratio_high": high}
                )
    gains = pd.DataFrame(rows)
    return gains.assign(p=holm(gains["p"]))


def _table(name: str, caption: str, gains: pd.DataFrame, labels: list[str]) -> TableExhibit:
    cells = pd.DataFrame(
        {
            "Threat": row["attack"],
            "Network": NETWORKS[row["network"]],
            "Minimised": LABELS[row["minimised"]],
            "Judge": METRICS[row["judge"]].label,
            "Images": count(row["images"]),
            "Ratio": estimate(row, "ratio", ratio),
            "p": "< 0.001" if row["p"] < 0.001 else digits(row["p"], 2),
        }
        for _, row in gains.iterrows()
    )
    return TableExhibit(name, caption, cells[[*labels, "Images", "Ratio", "p"]], gains, labels=len(labels))
