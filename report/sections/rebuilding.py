"""Where the results were computed, and what they cost."""

from collections import Counter

import pandas as pd

from report.evidence import Evidence
from report.exhibits import Section, markdown_table
from report.experiments.attacks import PASS_COLUMNS
from report.experiments.plan import PROFILES, plan
from report.store import Experiment
from report.wording import count, digits


def section(evidence: Evidence) -> Section:
    costs = pd.DataFrame.from_dict({name: _cost(own) for name, own in evidence.experiments.items()}, "index")
    cells = pd.DataFrame(
        {
            "Experiment": costs.index,
            "Device": costs["device"],
            "Gradient passes": costs["gradient_passes"].map(count),
            "Forward passes": costs["forward_passes"].map(count),
            "Minutes": (costs["seconds"] / 60).map("{:.1f}".format),
        }
    )
    scaled = {
        profile: costs[[*PASS_COLUMNS, "seconds"]].mul(_scale(evidence, profile), axis=0).sum() for profile in PROFILES
    }
    profiles = pd.DataFrame(
        {
            "Profile": name,
            "Accuracy images": count(len(PROFILES[name].accuracy)),
            "Compared images": count(len(PROFILES[name].compared)),
            "Gradient passes (millions)": digits(total["gradient_passes"] / 1e6, 2),
            "Forward passes (millions)": digits(total["forward_passes"] / 1e6, 2),
            "Hours": digits(total["seconds"] / 3600, 2),
        }
        for name, total in scaled.items()
    )
    shards = [shard for experiment in evidence.experiments.values() for shard in experiment.shards.values()]
    machines = pd.DataFrame({"Device": shard["device"], **shard["versions"]} for shard in shards).fillna("")
    facts = {
        "costs": markdown_table(cells),
        "profiles": markdown_table(profiles),
        "machines": markdown_table(machines.value_counts(sort=False).reset_index(name="Shards")),
        "warned": [
            name for own in evidence.experiments.values() for name, s in own.shards.items() if s.get("warnings")
        ],
        "shards": len(shards),
    }
    return Section([], facts)


def _cost(experiment: Experiment) -> dict[str, object]:
    shards = experiment.shards.values()
    return {
        "device": ", ".join(dict.fromkeys(shard["device"].partition(" (")[0] for shard in shards)),
        "seconds": sum(shard["seconds"] for shard in shards),
        **experiment.records.reindex(columns=PASS_COLUMNS).sum().to_dict(),
    }


def _scale(evidence: Evidence, profile: str) -> pd.Series:
    """By experiment, how many times the stored images a profile has."""
    planned: Counter[str] = Counter()
    for shard in plan(PROFILES[profile]):
        planned[shard.experiment] += shard.stop - shard.start
    stored = {
        name: sum(shard["settings"]["stop"] - shard["settings"]["start"] for shard in experiment.shards.values())
        for name, experiment in evidence.experiments.items()
    }
    return pd.Series({name: planned[name] / images for name, images in stored.items()})
