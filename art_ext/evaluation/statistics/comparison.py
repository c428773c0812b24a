"""Is a difference real? Two attacks or two models, paired on the same images."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd
from scipy import stats

from art_ext.evaluation.records import limits_of, loosely_bounded, metrics_in, outcomes, runs_of
from art_ext.evaluation.statistics.intervals import mean_interval, median_interval, paired_shares_interval
from art_ext.metrics.table import shown_name

FIGURES = ["images", "a", "b", "difference", "low", "high", "p"]


def compare(
    records: pd.DataFrame,
    a: str,
    b: str,
    *,
    metrics: str | Iterable[str] | None = None,
    at: Mapping[str, float] | None = None,
    loose: bool = False,
) -> pd.DataFrame:
    """The ``difference`` a - b, its 95% interval ``low`` to ``high``, and a two-sided ``p``, for each measure.

    Accuracy is over the images that both met, with McNemar's exact test. Distortion is over those that both
    broke: the median of the differences with a sign test, and their mean with a paired t-test.

    Two attacks are compared on each model, and two models under each attack that both met and in the worst
    case. Where there are several of those, the index has their name before the measure's.

    :param metrics: Those to compare; by default all that the records hold.
    :param at: Count only the successes within these distortions, as in ``summarise``.
    :param loose: As there. The column ``upper_bound`` then marks the rows in which ``a`` or ``b`` is only that.
    """
    results = outcomes(records, at)
    table = paired(results, a, b, metrics_in(records, metrics))
    (groups, measures), by_model = zip(*table.index, strict=True), table.index.names[0] == "attack"
    compared = results[results["model"].isin([a, b] if by_model else groups)]
    if bounded := loosely_bounded(compared, limits_of(records, at), loose):
        marked = by_model | np.isin(groups, list(bounded))
        table["upper_bound"] = marked & (np.array(measures) == "robust_accuracy")
    return table.droplevel(0) if table.index.get_level_values(0).nunique() == 1 else table


def paired(results: pd.DataFrame, a: str, b: str, columns: list[str]) -> pd.DataFrame:
    """``compare`` on outcomes, always with both levels of the index."""
    names = {kind: [*results[kind].unique()] for kind in ("attack", "model")}
    kinds = [kind for kind in names if a != b and {a, b} <= set(names[kind])]
    if len(kinds) != 1:
        raise ValueError(
            f"{a!r} and {b!r} must be either two of the attacks {names['attack']} or two of the models "
            f"{names['model']}."
        )
    results = results[results[kinds[0]].isin([a, b])]
    by_model = kinds == ["model"]
    if by_model:
        # The worst cases must be over the same attacks.
        results = results[results.groupby("attack")["model"].transform("nunique") == 2]
    groups: dict[str, dict[str, pd.DataFrame]] = {}
    for model, attack, own in runs_of(results, columns):
        group, side = (attack, model) if by_model else (model, attack)
        groups.setdefault(group, {})[side] = own.set_index("image")
    rows: dict[tuple[str, str], list[float]] = {}
    for group, sides in groups.items():
        if a in sides and b in sides:
            first, second = sides[a].align(sides[b], "inner", axis=0)
            if len(first):
                rows |= {(group, measure): row for measure, row in _measures(first, second, columns, by_model).items()}
    if not rows:
        raise ValueError(f"{a!r} and {b!r} share no images under one {'attack' if by_model else 'model'}.")
    index = pd.MultiIndex.from_tuples(rows, names=["attack" if by_model else "model", "measure"])
    return pd.DataFrame(rows.values(), index, FIGURES)


def _measures(first: pd.DataFrame, second: pd.DataFrame, columns: list[str], clean: bool) -> dict[str, list[float]]:
    rows = {"robust_accuracy": _accuracy(first["robust_share"], second["robust_share"])}
    if clean:
        rows["clean_accuracy"] = _accuracy(first["clean_share"], second["clean_share"])
    both = first["broken"] & second["broken"]
    for column in columns:
        a, b = (side.loc[both, column].to_numpy(float) for side in (first, second))
        rows[f"{shown_name(column)}_median"], rows[f"{shown_name(column)}_mean"] = _distortion(a, b)
    return rows


def _accuracy(a: pd.Series, b: pd.Series) -> list[float]:
    if not np.isin([a, b], (0, 1)).all():
        return _distortion(a.to_numpy(), b.to_numpy())[1]
    only_a, only_b = int((a > b).sum()), int((b > a).sum())
    interval = paired_shares_interval(only_a, only_b, len(a))
    return [len(a), a.mean(), b.mean(), (only_a - only_b) / len(a), *interval, _sign_test(only_a, only_b)]


def _distortion(a: np.ndarray, b: np.ndarray) -> tuple[list[float], list[float]]:
    if not len(a) or not np.isfinite([a, b]).all():
        return [len(a), *[np.nan] * 6], [len(a), *[np.nan] * 6]
    gaps = a - b
    signs = _sign_test(int((gaps > 0).sum()), int((gaps < 0).sum()))
    medians = [len(a), np.median(a), np.median(b), np.median(gaps), *median_interval(gaps), signs]
    if np.ptp(gaps) > 1e-12 * np.abs(gaps).max():
        test = stats.ttest_rel(a, b)
        evidence = [*test.confidence_interval(), test.pvalue]
    else:
        # A t-test needs some spread.
        evidence = [*mean_interval(gaps), signs]
    return medians, [len(a), a.mean(), b.mean(), gaps.mean(), *evidence]


def _sign_test(above: int, below: int) -> float:
    """On the discordant pairs of two accuracies, this is McNemar's exact test."""
    return float(stats.binomtest(above, above + below).pvalue) if above + below else 1.0
