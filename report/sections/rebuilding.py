"""Where the results were computed, and what they cost."""

from collections import Counter

import pandas as pd

from report.evidence import Evidence
from report.exhibits import Section, markdown_table
from report.experiments.plan import PROFILES, plan
from report.store import Experiment
from report.wording import MISSING, count, digits

# Milliseconds per image on two CPU cores. A ResNet-32 pass is the first pair and a ResNet-50 pass the second.
GRADIENT_MS, FORWARD_MS = 1.3, 0.5
IMAGENET_GRADIENT_MS, IMAGENET_FORWARD_MS = 100, 40
METRIC_STEP_MS = {"ssim": 0.1, "lpips": 6}


def section(evidence: Evidence) -> Section:
    costs = pd.DataFrame.from_dict({name: _cost(name, own) for name, own in evidence.experiments.items()}, "index")
    cells = pd.DataFrame(
        {
            "Experiment": costs.index,
            "Device": costs["device"],
            "Gradient passes": costs["gradient_passes"].map(count),
            "Forward passes": costs["forward_passes"].map(count),
            "Measured (min)": (costs["seconds"] / 60).map("{:.1f}".format),
            "Two cores, estimated (min)": (costs["estimate"] / 60).map(lambda m: f"{m:.0f}" if m else MISSING),
        }
    )
    scaled = {
        profile: costs[["gradient_passes", "forward_passes", "estimate"]].mul(_scale(evidence, profile), axis=0).sum()
        for profile in PROFILES
    }
    profiles = pd.DataFrame(
        {
            "Profile": name,
            "Accuracy images": count(len(PROFILES[name].accuracy)),
            "Compared images": count(len(PROFILES[name].compared)),
            "Gradient passes (millions)": digits(total["gradient_passes"] / 1e6, 2),
            "Forward passes (millions)": digits(total["forward_passes"] / 1e6, 2),
            "Two cores, estimated (h)": digits(total["estimate"] / 3600, 2),
        }
        for name, total in scaled.items()
    )
    shards = [shard for experiment in evidence.experiments.values() for shard in experiment.shards.values()]
    machines = pd.DataFrame({"Device": shard["device"], **shard["versions"]} for shard in shards)
    facts = {
        "costs": markdown_table(cells, labels=2),
        "profiles": markdown_table(profiles),
        "machines": markdown_table(machines.value_counts(sort=False).reset_index(name="Shards"), labels=6),
        "milliseconds": (GRADIENT_MS, FORWARD_MS, IMAGENET_GRADIENT_MS, IMAGENET_FORWARD_MS, METRIC_STEP_MS["lpips"]),
        "warned": [
            name for own in evidence.experiments.values() for name, s in own.shards.items() if s.get("warnings")
        ],
        "shards": len(shards),
    }
    return Section([], facts)


def _cost(name: str, experiment: Experiment) -> dict[str, object]:
    shards, records = experiment.shards.values(), experiment.records
    gradients = forwards = milliseconds = 0
    if "gradient_passes" in records:
        gradients, forwards = records["gradient_passes"].sum(), records["forward_passes"].sum()
        step, look = (IMAGENET_GRADIENT_MS, IMAGENET_FORWARD_MS) if name == "imagenet" else (GRADIENT_MS, FORWARD_MS)
        metric = (records["gradient_passes"] * records["method"].map(METRIC_STEP_MS)).sum()
        milliseconds = step * gradients + look * forwards + metric
    return {
        "device": ", ".join(dict.fromkeys(shard["device"] for shard in shards)),
        "seconds": sum(shard["seconds"] for shard in shards),
        "gradient_passes": gradients,
        "forward_passes": forwards,
        "estimate": milliseconds / 1000,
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
    return pd.Series(planned) / pd.Series(stored)
