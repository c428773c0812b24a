"""All stored results, checked to belong together."""

from pathlib import Path

import pandas as pd

from art_ext import __version__
from report import captions, store
from report.experiments.attacks import JUDGED_EXPERIMENTS, JUDGES
from report.experiments.plan import PROFILES, plan

# That release did not record its version in a shard.
FIRST_VERSION = "0.1.0"
EXPERIMENTS = tuple(dict.fromkeys(shard.experiment for shard in plan(PROFILES["default"]) if not shard.recipe))
"""Training has files of its own."""
SEPARATE = ("library", "photos", "strength", "reference", "random", "least_budget", "judges")
"""The committed ones stand in where a folder lacks these. No table mixes them with that folder's others."""


class Evidence:
    """The experiments in a folder that ``report.reproduce`` wrote."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.borrowed = [name for name in SEPARATE if not (folder / f"{name}.json").is_file()]
        self.experiments = {
            name: store.read(store.COMMITTED if name in self.borrowed else folder, name) for name in EXPERIMENTS
        }
        weights: dict[str, tuple[str, str]] = {}
        for name, experiment in self.experiments.items():
            for network, digest in experiment.weights.items() if name not in SEPARATE else ():
                first, known = weights.setdefault(network, (name, digest))
                if digest != known:
                    raise ValueError(
                        f"In {folder}, {first} and {name} attacked different weights for the network {network}. "
                        "Recompute one of them, with the same --networks as the other."
                    )

    def records(self, experiment: str, **values: object) -> pd.DataFrame:
        """An experiment's records that have the given value in each named column."""
        return where(self.experiments[experiment].records, **values)

    def versions(self, *names: str) -> set[str]:
        """Of art_ext, behind these experiments."""
        shards = [shard for name in names for shard in self.experiments[name].shards.values()]
        return {shard["versions"].get("art_ext", FIRST_VERSION) for shard in shards}

    def credit(self, *names: str) -> str:
        return captions.credit(self.versions(*names))

    @property
    def older(self) -> list[str]:
        """The experiments that this version of art_ext did not make."""
        return [name for name, own in self.experiments.items() if not own.is_current]

    @property
    def older_versions(self) -> list[str]:
        return sorted(self.versions(*self.older) - {__version__})

    @property
    def judged(self) -> "Evidence":
        """These results, or the committed ones if no judge has seen these."""
        own = all(set(JUDGES) <= set(self.records(name)) and name not in self.borrowed for name in JUDGED_EXPERIMENTS)
        return self if own else Evidence(store.COMMITTED)

    @property
    def imagenet_model(self) -> str:
        return next(iter(self.experiments["imagenet"].weights))

    @property
    def photos_model(self) -> str:
        return next(iter(self.experiments["photos"].weights))

    @property
    def retrained(self) -> list[str]:
        """The networks that came from ``make train`` instead of the published checkpoints."""
        settings = [shard["settings"] for shard in self.experiments["accuracy"].shards.values()]
        return list(dict.fromkeys(each["network"] for each in settings if "checkpoint_sha256" in each))


def where(table: pd.DataFrame, **values: object) -> pd.DataFrame:
    for column, value in values.items():
        table = table[table[column] == value]
    return table
