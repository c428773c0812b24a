"""All stored results, checked to belong together."""

from pathlib import Path

import pandas as pd

from art_ext import __version__
from report import store
from report.experiments.plan import PROFILES, plan

# That release did not record its version in a shard.
FIRST_VERSION = "0.1.0"
EXPERIMENTS = tuple(dict.fromkeys(shard.experiment for shard in plan(PROFILES["default"]) if not shard.recipe))
"""Training has files of its own."""
SEPARATE = ("library", "photos", "strength")
"""No table mixes these with other experiments, so the committed ones can stand in where a folder lacks them."""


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

    @property
    def older_versions(self) -> list[str]:
        """The versions of art_ext behind the experiments that this version did not make."""
        shards = [shard for own in self.experiments.values() if not own.is_current for shard in own.shards.values()]
        return sorted({shard["versions"].get("art_ext", FIRST_VERSION) for shard in shards} - {__version__})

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
