"""Which attack meets which network on which images, cut into shards."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import NamedTuple

from art_ext.attacks import PAPER_ATTACKS
from art_ext.hashing import digest
from art_ext.models import CIFAR10_NETWORKS
from benchmarks import random_defences, reference
from benchmarks.networks import CASES
from report.training.assess import FIRST_IMAGE
from report.training.recipes import RECIPES, REPORTED_RECIPES

SEED = 0
IMAGENET_MODEL = "timm/resnet50.a1_in1k"
THREATS = tuple(PAPER_ATTACKS)
PARTS, COMBINATION = ("δ", "StAdv"), "δ+StAdv"
IMAGENET_GALLERY_THREATS = THREATS[:-1]
GALLERY_NETWORKS = ("normal", "delta", "stadv_delta")
TRAINABLE_NETWORKS = ("delta", "stadv_delta")
FOCUS_NETWORK = "stadv_delta"
BUDGET_SHARES = (0, 0.125, 0.25, 0.5, 1)
SMOOTH, COLOUR = "smooth", "colour"
"""A smooth flow within StAdv's budget, and one change of colour for the whole image."""
COMBINATIONS = {COMBINATION: PARTS, f"δ+{SMOOTH}": ("δ", SMOOTH), f"{COLOUR}+δ": (COLOUR, "δ")}
CURVES = ("δ", "StAdv", SMOOTH, COLOUR, "affine", *COMBINATIONS)
LIBRARY_THREATS = {"δ": "delta", "StAdv": "stadv", COMBINATION: "delta+stadv"}
"""With their names in the authors' library."""
LIBRARY_BATCH = 50
SCALED_THREATS = (*PARTS, COMBINATION, "affine")
FURTHER_MINIMISED = ("search", "cvvdp", "ssim+lpips")
"""What the table of judges sets beside SSIM and LPIPS."""
REFERENCE_CASES = tuple(case for case in reference.THREATS if case[1] not in ("δ", "δ in L2"))
"""An addition has AutoAttack instead."""


@dataclass(frozen=True)
class Profile:
    """The images of each kind of experiment: indices into CIFAR-10's test set, or into the photographs."""

    accuracy: range
    compared: range
    by_lpips: range
    lpips_threats: tuple[str, ...]
    least_budget: range
    budgets: range
    contrast: range
    lemmas: range
    cifar10_samples: range
    imagenet_samples: tuple[range, ...]
    photos: range
    least_visible_photos: range
    strength: int
    """The most images of each of the benchmark's cases."""
    reference: range
    random: dict[str, range]
    """By network. Both sides draw for a whole batch at once, so a slice would give other results."""
    library: range
    """The authors' library stops a whole batch at once, so a slice of these would give other results."""
    assessed: range


# Tuning and benchmarks used test images below this one.
FIRST_UNTUNED = 4000
_ALL = range(10000)


def _untuned(count: int) -> range:
    return range(FIRST_UNTUNED, FIRST_UNTUNED + count)


PROFILES = {
    "quick": Profile(
        accuracy=_untuned(50),
        compared=_untuned(16),
        by_lpips=_untuned(2),
        lpips_threats=(*PARTS, COMBINATION),
        least_budget=_untuned(4),
        budgets=_untuned(16),
        contrast=range(1000),
        lemmas=range(50),
        cifar10_samples=range(4),
        imagenet_samples=(range(1),),
        photos=range(1),
        least_visible_photos=range(0),
        strength=16,
        reference=_untuned(16),
        random={},
        library=range(0),
        assessed=range(0),
    ),
    "default": Profile(
        accuracy=_untuned(1000),
        compared=_untuned(100),
        by_lpips=_untuned(48),
        lpips_threats=(*PARTS, COMBINATION),
        least_budget=_untuned(40),
        budgets=_untuned(200),
        contrast=_ALL,
        lemmas=range(1000),
        cifar10_samples=range(20),
        # Photograph 6 is the first that a pose alone breaks.
        imagenet_samples=(range(5), range(6, 7)),
        photos=range(100),
        least_visible_photos=range(20),
        strength=500,
        reference=_untuned(200),
        random={"wong_mnist": _untuned(64), "delta": _untuned(12)},
        library=_untuned(100),
        assessed=range(FIRST_IMAGE, FIRST_IMAGE + 1000),
    ),
}
PROFILES["full"] = replace(
    PROFILES["default"],
    accuracy=_ALL,
    compared=_ALL,
    by_lpips=_ALL,
    lpips_threats=CURVES,
    least_budget=_ALL,
    random={"wong_mnist": _untuned(1000), "delta": _untuned(1000)},
    budgets=_ALL,
    lemmas=_ALL,
    imagenet_samples=(range(20),),
    least_visible_photos=range(100),
)


class Shard(NamedTuple):
    """One piece of work. It holds all that its result depends on, and a worker needs nothing else."""

    experiment: str
    start: int
    stop: int
    dataset: str = "cifar10"
    network: str = ""
    threat: str = ""
    methods: tuple[str, ...] = ()
    """"search" and "paper" are optimisers; "scale" is the least budget; "library" is the authors' own code; and any
    other is the least visible attack by the metrics that it names."""
    max_iter: int | None = None
    budget_shares: tuple[float, float] | None = None
    """Of the paper's δ and of its flow, where they are not the whole."""
    checkpoint: str = ""
    """The file of a network from ``make train``, or the folder in which a `recipe` is trained."""
    checkpoint_sha256: str = ""
    recipe: str = ""
    seed: int = SEED

    @property
    def path(self) -> tuple[str, ...]:
        """What ``--only`` selects by, such as ("accuracy", "stadv", "delta+affine", "search", "4000")."""
        shares = "x".join(f"{share:g}" for share in self.budget_shares or ())
        threat = shares or self.threat.replace("δ", "delta").lower()
        parts = (self.experiment, self.network, threat, "+".join(self.methods), str(self.start))
        return tuple(re.sub(r"[^\w.+]", "_", part) for part in parts if part)

    @property
    def name(self) -> str:
        return "-".join(self.path)


def plan(
    profile: Profile, networks: Path | None = None, imagenet_model: str = IMAGENET_MODEL, work: Path = Path("out")
) -> list[Shard]:
    """Every shard of a profile.

    :param networks: A folder with checkpoints from ``make train``, which replace the published ones.
    :param work: The folder under which networks are trained.
    """
    own = {} if networks is None else _own_checkpoints(networks)
    shards = []
    for whole, size in _runs(profile, imagenet_model):
        checkpoint, digest = own.get(whole.network, ("", ""))
        if whole.recipe or whole.dataset == "benchmark":
            checkpoint, digest = str(work / "networks") if whole.recipe else "", ""
        run = whole._replace(checkpoint=checkpoint, checkpoint_sha256=digest)
        starts = range(run.start, run.stop, size)
        shards += [run._replace(start=start, stop=min(start + size, run.stop)) for start in starts]
    return shards


def select(shards: list[Shard], patterns: list[str]) -> list[Shard]:
    """The shards whose path starts with any pattern, such as "accuracy" or "accuracy/delta"."""
    chosen: set[Shard] = set()
    for pattern in patterns:
        wanted = tuple(pattern.strip("/").split("/"))
        matches = {shard for shard in shards if shard.path[: len(wanted)] == wanted}
        if not matches:
            known = dict.fromkeys("/".join(s.path[:2] if s.network else s.path[:1]) for s in shards)
            raise ValueError(f"{pattern!r} names no experiment. Choose from {', '.join(known)}.")
        chosen |= matches
    return [shard for shard in shards if shard in chosen]


def _runs(profile: Profile, imagenet_model: str) -> Iterator[tuple[Shard, int]]:
    """Whole runs, each with the most images per shard: what two cores finish in a few minutes."""

    def run(experiment: str, images: range, network: str = "", threat: str = "", *methods: str) -> Shard:
        return Shard(experiment, images.start, images.stop, "cifar10", network, threat, methods)

    yield run("lemmas", profile.lemmas), 2500
    yield run("contrast", profile.contrast), 2500
    for network, threat in product(CIFAR10_NETWORKS, THREATS):
        yield run("accuracy", profile.accuracy, network, threat, "search"), 1000
        yield run("paper", profile.compared, network, threat, "paper"), 400
        yield run("least_visible", profile.compared, network, threat, "ssim"), 400
        if threat in LIBRARY_THREATS:
            yield run("library", profile.library, network, threat, "paper", "library"), LIBRARY_BATCH
        if threat in SCALED_THREATS:
            yield run("least_budget", profile.least_budget, network, threat, "scale"), 400
    for network, threat in product(CIFAR10_NETWORKS, CURVES):
        if threat not in THREATS:  # Those are in least_visible.
            yield run("tradeoff", profile.compared, network, threat, "ssim"), 200
        if threat in profile.lpips_threats:
            yield run("tradeoff", profile.by_lpips, network, threat, "lpips"), 200
    for method in FURTHER_MINIMISED:
        yield run("judges", profile.by_lpips, FOCUS_NETWORK, COMBINATION, method), 200
    for shares in product(BUDGET_SHARES, BUDGET_SHARES):
        cell = run("budgets", profile.budgets, FOCUS_NETWORK, COMBINATION, "search")
        yield cell._replace(budget_shares=shares), 1000
    for network, threat in product(GALLERY_NETWORKS, THREATS):
        row = run("gallery", profile.cifar10_samples, network, threat, "paper", "search")
        yield row._replace(dataset="cifar10 samples"), 20
    for threat in THREATS:
        for method, images in (
            ("paper", profile.photos),
            ("search", profile.photos),
            ("ssim", profile.least_visible_photos),
        ):
            yield run("photos", images, imagenet_model, threat, method)._replace(dataset="photos"), 50
    for threat, images in product(IMAGENET_GALLERY_THREATS, profile.imagenet_samples):
        row = run("imagenet", images, imagenet_model, threat, "paper", "search", "ssim")
        yield row._replace(dataset="imagenet samples"), 5
    for name, case in CASES.items():
        yield run("strength", case.images[: profile.strength], name, "δ", "search")._replace(dataset="benchmark"), 500
    for name, threat in REFERENCE_CASES:
        yield run("reference", profile.reference, name, threat, "search")._replace(dataset="benchmark"), 500
    for (name, images), defence in product(profile.random.items(), random_defences.DEFENCES):
        yield run("random", images, name, defence, "search")._replace(dataset="benchmark"), 100
    for name in REPORTED_RECIPES:
        yield run("training", profile.assessed, name)._replace(recipe=repr(RECIPES[name])), len(_ALL)


def _own_checkpoints(folder: Path) -> dict[str, tuple[str, str]]:
    paths = {name: folder.resolve() / f"{name}.resnet32.pt" for name in TRAINABLE_NETWORKS}
    found = {name: path for name, path in paths.items() if path.is_file()}
    if not found:
        wanted = " nor ".join(path.name for path in paths.values())
        raise ValueError(f"{folder} holds neither {wanted}. Run `make train` first.")
    return {name: (str(path), digest([path.read_bytes()], 32).hex()) for name, path in found.items()}
