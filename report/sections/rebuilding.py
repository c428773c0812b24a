"""Where the results were computed, and what they cost."""

from collections import Counter

import pandas as pd

from report.evidence import Evidence
from report.exhibits import Section, markdown_table
from report.experiments.attacks import PASS_COLUMNS
from report.experiments.plan import PROFILES, plan
from report.store import Experiment
from report.wording import count, digits, listing


def section(evidence: Evidence) -> Section:
    costs = pd.DataFrame.from_dict({name: _cost(own) for name, own in evidence.experiments.items()}, "index")
    cells = pd.DataFrame(
        {
            "Experiment": costs.index,
            "Device": costs["device"],
            "art_ext": [listing(sorted(evidence.versions(name))) for name in costs.index],
            "Passes": costs["passes"].map(count),
            "Minutes": (costs["seconds"] / 60).map("{:.1f}".format),
        }
    )
    scaled = {
        profile: costs[["passes", "seconds"]].mul(_scale(evidence, profile), axis=0).sum() for profile in PROFILES
    }
    profiles = pd.DataFrame(
        {
            "Profile": name,
            "Accuracy images": count(len(PROFILES[name].accuracy)),
            "Compared images": count(len(PROFILES[name].compared)),
            "Passes (millions)": digits(total["passes"] / 1e6, 2),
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
        "warned": _warnings(evidence),
        "shards": len(shards),
    }
    return Section([], facts)


def _cost(experiment: Experiment) -> dict[str, object]:
    shards = experiment.shards.values()
    gradients, forwards = experiment.records.reindex(columns=PASS_COLUMNS).sum()
    return {
        "device": ", ".join(dict.fromkeys(shard["device"].partition(" (")[0] for shard in shards)),
        "seconds": sum(shard["seconds"] for shard in shards),
        # Beside AutoAttack, passes are counted from outside, for a whole shard.
        "passes": 2 * gradients + forwards + sum(shard.get("passes", 0) for shard in shards),
    }


def _warnings(evidence: Evidence) -> dict[str, list[str]]:
    """The texts, by shard."""
    shards = {name: shard for own in evidence.experiments.values() for name, shard in own.shards.items()}
    return {name: shard["warnings"] for name, shard in shards.items() if shard.get("warnings")}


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
