"""From a study's parts to one table of records, the kept images, and the doubts about both."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from art_ext.evaluation.statistics.sanity import findings
from art_ext.evaluation.storing.kept import Kept
from art_ext.evaluation.storing.parts import BOOKKEEPING, KEY, PIXELS, Part, Run


@dataclass(frozen=True, eq=False)
class Examples:
    """The first few images, with their positions and each attack's version of them.

    ``x_adv`` is keyed by the attack's name or, with several models, by (model, attack). ``others`` has,
    by name, the examples of each model that got other pixels than the first.
    """

    images: np.ndarray
    x: np.ndarray
    x_adv: dict[Any, np.ndarray]
    clip_values: Any
    channels_first: bool
    others: dict[str, "Examples | None"] = field(default_factory=dict)

    @classmethod
    def of(
        cls, images: np.ndarray, x: np.ndarray, x_adv: dict[Any, np.ndarray], bounds: Any, channels_first: bool
    ) -> "Examples":
        """Grey images get a channel axis, and unbounded ones the range of their values."""
        if bounds is None:
            values = np.stack([x, *x_adv.values()])
            bounds = np.array([values.min(), values.max()])
        if x.ndim == 3:
            x, x_adv, channels_first = x[:, None], {name: rows[:, None] for name, rows in x_adv.items()}, True
        return cls(images, x, x_adv, bounds, channels_first)


def join(
    parts: list[Part], runs: list[Run], positions: pd.Series | None = None, unreadable: dict[str, str] | None = None
) -> tuple[pd.DataFrame, Examples | None, tuple[str, ...], Kept] | None:
    """The records, examples, warnings and parts of ``runs``; None if there are no records.

    :param positions: By key, the images to take and their numbers. By default, all as they were stored.
    :param unreadable: The files that were left out. By default, those that the parts name.
    """
    numbers = {run.names: number for number, run in enumerate(runs)}
    parts = [part for part in parts if part.run.names in numbers]
    if not parts:
        return None
    stored = [name for name in parts[0].records.dtype.names or () if name not in BOOKKEEPING[1:]]
    # Where all images are kept, calls may have asked for other metrics.
    stored = [name for name in stored if all(name in (part.records.dtype.names or ()) for part in parts)]
    table = pd.DataFrame({name: _column([part.records[name] for part in parts]) for name in stored})
    table["_run"] = np.repeat([numbers[part.run.names] for part in parts], [len(part.records) for part in parts])
    positions = _stored_positions(table) if positions is None else positions
    rows = positions.index.get_indexer(table[KEY])
    table = table.assign(image=positions.to_numpy()[rows])[rows >= 0].drop_duplicates([KEY, "_run"])
    if table.empty:
        return None
    table = table.sort_values(["image", "_run"], ignore_index=True)

    def by_run(values: Iterable[Any]) -> Any:
        return pd.array(list(values)).take(table["_run"].to_numpy())

    records = table.drop(columns=[KEY, "_run"]).assign(
        transfer=by_run(run.traits["transfer"] for run in runs).astype(bool),
        version=by_run(run.settings["version"] for run in runs).astype(str),
    )
    if all("minimised" in run.traits for run in runs):
        minimised = by_run(run.traits["minimised"] for run in runs).astype(str)
        records.insert(len(records.columns) - 1, "minimised", minimised)
    records.insert(1 + ("file" in records), "attack", by_run(run.attack for run in runs).astype(str))
    records.insert(1 + ("file" in records), "model", by_run(run.model for run in runs).astype(str))
    if unreadable is None:
        unreadable = {file: error for part in parts for file, error in part.notes["unreadable"].items()}
        for file in records.loc[records["file"].isin(unreadable), "file"].unique() if unreadable else ():
            del unreadable[file]
    present = [runs[number] for number in np.unique(table["_run"])]
    several = len({run.model for run in present}) > 1
    relayed = [
        f"{f'On {part.run.model!r}, ' if several else ''}{part.run.attack!r}: {message}"
        for part in parts
        for message in part.notes["warnings"]
    ]
    left_out = [f"Left out of every figure: {error}" for error in unreadable.values()]
    doubts = findings(records, {run.names: run.traits for run in runs})
    alike = [run for run in present if run.preparation == present[0].preparation]
    if examples := _examples(parts, alike, positions, several):
        for model in {run.model for run in present} - {run.model for run in alike}:
            examples.others[model] = _examples(parts, [r for r in present if r.model == model], positions, several)
    return records, examples, (*doubts, *once_each(relayed), *left_out), Kept(parts, positions)


def added_twice(parts: list[Part]) -> list[str]:
    """A warning if one photograph came under two names in two calls, as after it was renamed."""
    first: dict[int, tuple[str, int]] = {}
    for part in parts if "file" in (parts[0].records.dtype.names or ()) else ():
        for pixels, file in zip(part.records[PIXELS].tolist(), part.records["file"].tolist(), strict=True):
            earlier, call = first.setdefault(pixels, (file, part.run.order[0]))
            if earlier != file and call != part.run.order[0]:
                return [f"{earlier} and {file} have the same pixels, so one photograph counts twice in every figure."]
    return []


def once_each(messages: Iterable[str]) -> list[str]:
    """Every shard repeats an attack's warning with its own counts."""
    return list({(text.partition(": ")[0], re.sub(r"\d+", "", text)): text for text in messages}.values())


def _column(pieces: list[np.ndarray]) -> Any:
    values = np.concatenate(pieces)
    if values.dtype.kind != "U":
        return values
    # Equal texts share one object, which keeps a million records small.
    codes, texts = pd.factorize(values.astype(object))
    return pd.Series(texts).take(codes).array


def _stored_positions(table: pd.DataFrame) -> pd.Series:
    """Files that were added between others have moved those, so that all are numbered again by name."""
    images = table.drop_duplicates([KEY, "image"])
    if not (images[KEY].is_unique and images["image"].is_unique):
        images = images.drop_duplicates(KEY).sort_values(["file", "image"])
        images = images.assign(image=np.arange(len(images)))
    return images.set_index(KEY)["image"]


def _examples(parts: list[Part], runs: list[Run], positions: pd.Series, several: bool) -> Examples | None:
    x: dict[int, np.ndarray] = {}
    x_adv: dict[tuple[str, str], dict[int, np.ndarray]] = {run.names: {} for run in runs}
    pictured = [part for part in parts if part.kept and part.run.names in x_adv]
    for part in pictured:
        x |= zip(part.records[KEY], part.kept["x"], strict=False)
        x_adv[part.run.names] |= zip(part.records[KEY], part.kept["x_adv"], strict=False)
    shared = [key for key in x if key in positions.index and all(key in own for own in x_adv.values())]
    shown = positions.loc[shared].sort_values().head(runs[0].settings["keep"])
    if shown.empty:
        return None
    return Examples.of(
        shown.to_numpy(),
        np.stack([x[key] for key in shown.index]),
        {names if several else names[1]: np.stack([own[key] for key in shown.index]) for names, own in x_adv.items()},
        pictured[0].kept.get("bounds"),
        pictured[0].run.channels_first,
    )
