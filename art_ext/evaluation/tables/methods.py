"""A study's provenance, gathered from its parts, and as a paragraph for a paper."""

from typing import Any

import pandas as pd

from art_ext.evaluation.records import metrics_in
from art_ext.evaluation.storing.parts import Part
from art_ext.metrics.table import metric_of

SHOWN_SETTINGS = ("eps", "norm", "metric", "budget", "targeted", "max_iter", "levels")


def provenance_of(parts: list[Part], records: pd.DataFrame) -> dict[str, Any]:
    """Where calls differ in what may differ, such as the device, the latest stands. Precisions are listed."""
    if not parts or not all(part.run.provenance for part in parts):
        raise ValueError("These records carry no provenance. Load the folder that `evaluate` wrote, from 0.4.0 on.")
    models: dict[str, Any] = {}
    for part in parts:
        own = part.run.provenance
        attacks = models.get(part.run.model, {}).get("attacks", {})
        used = {*attacks.get(part.run.attack, {}).get("precision", ()), *filter(None, [part.notes["precision"]])}
        attacks[part.run.attack] = own["attack"] | {"precision": sorted(used)}
        models[part.run.model] = own["model"] | {"resizing": own["call"]["resizing"], "attacks": attacks}
    commands = dict.fromkeys(tuple(part.run.provenance["call"]["command_line"]) for part in parts)
    return {
        **{name: parts[-1].run.settings[name] for name in ("version", "seed", "draws")},
        "images": int(records["image"].nunique()),
        "metrics": metrics_in(records),
        "random": not records["repeatable"].all(),
        "models": models,
        "command_lines": [list(words) for words in commands],
    }


def methods(provenance: dict[str, Any]) -> str:
    models = provenance["models"]
    sentences = [f"We evaluated {provenance['images']} images with art_ext {provenance['version']}."]
    sentences += [_of_model(name, model) for name, model in models.items()]
    attacks = (_of_attack(name, each) for model in models.values() for name, each in model["attacks"].items())
    sentences += dict.fromkeys(attacks)
    if provenance["random"]:
        sentences.append(f"A random model's accuracy is the mean over {provenance['draws']} predictions of each image.")
    sentences.append("Robust accuracy counts the images that are right after the attack, with a 95% Wilson interval.")
    if labels := ", ".join(metric_of(column).label for column in provenance["metrics"]):
        sentences.append(f"Distortion ({labels}) is over the images that were right and that the attack broke.")
    machines = (
        f"{model['device']} with PyTorch {model['libraries']['torch']} and ART "
        + model["libraries"]["adversarial-robustness-toolbox"]
        for model in models.values()
    )
    sentences.append(f"The study ran with seed {provenance['seed']} on {' and on '.join(dict.fromkeys(machines))}.")
    return " ".join(sentences)


def _of_model(name: str, model: dict[str, Any]) -> str:
    revision = f", revision {model['revision'][:7]}" if model["revision"] else ""
    mean, std = (_numbers(model["normalisation"][key]) for key in ("mean", "std"))
    images = model["resizing"] or " x ".join(map(str, model["input_shape"])) + " values"
    defences = f", behind {', '.join(model['defences'])}" if model["defences"] else ""
    return (
        f'The model "{name}" is {model["name"]} (hash {model["hash"][:8]}{revision}){defences}, on images of '
        f"{images}, normalised by mean {mean} and standard deviation {std}."
    )


def _of_attack(name: str, attack: dict[str, Any]) -> str:
    settings = {key: attack["settings"].get(key) for key in SHOWN_SETTINGS[2 * ("threat" in attack) :]}
    facts = [f"{key}={value}" for key, value in settings.items() if value]
    threat = f" under {attack['threat']}" if "threat" in attack else ""
    precision = f", in {' and '.join(attack['precision'])}" if attack["precision"] else ""
    return f'The attack "{name}" is {attack["kind"]}{threat}' + f" ({', '.join(facts)})" * bool(facts) + f"{precision}."


def _numbers(values: Any) -> str:
    return values if isinstance(values, str) else "(" + ", ".join(f"{value:.4g}" for value in values) + ")"
