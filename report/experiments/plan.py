"""Which attack meets which network on which images, cut into shards."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import NamedTuple

from art_ext.attacks import PAPER_ATTACKS
from art_ext.models import CIFAR10_NETWORKS

SEED = 0
IMAGENET_MODEL = "timm/resnet50.a1_in1k"
THREATS = tuple(PAPER_ATTACKS)
PARTS, COMBINATION = ("δ", "StAdv"), "δ+StAdv"
GALLERY_NETWORKS = ("normal", "delta", "stadv_delta")
TRAINABLE_NETWORKS = ("delta", "stadv_delta")
FOCUS_NETWORK = "stadv_delta"
BUDGET_SHARES = (0, 0.125, 0.25, 0.5, 1)
EQUAL_STEPS = 100


@dataclass(frozen=True)
class Profile:
    """The images of each kind of experiment: indices into CIFAR-10's test set, or into the samples."""

    accuracy: range
    compared: range
    budgets: range
    contrast: range
    lemmas: range
    cifar10_samples: range
    imagenet_samples: range


# The attacks were tuned and benchmarked on the test images below this one.
FIRST_UNTUNED = 2000
_ALL = range(10000)


def _untuned(count: int) -> range:
    return range(FIRST_UNTUNED, FIRST_UNTUNED + count)


PROFILES = {
    "quick": Profile(_untuned(50), _untuned(16), _untuned(16), range(1000), range(50), range(4), range(1)),
    # ResNet-50 gets eight of the first nine photographs right.
    "default": Profile(_untuned(1000), _untuned(100), _untuned(200), _ALL, range(1000), range(20), range(9)),
    "full": Profile(_ALL, _ALL, _ALL, _ALL, _ALL, range(20), range(20)),
}


class Shard(NamedTuple):
    """One piece of work. It holds all that its result depends on, and a worker needs nothing else."""

    experiment: str
    start: int
    stop: int
    dataset: str = "cifar10"
    network: str = ""
    threat: str = ""
    methods: tuple[str, ...] = ()
    """"search" and "paper" are optimisers; "ssim" and "lpips" are the least visible attack by that metric."""
    max_iter: int | None = None
    budget_shares: tuple[float, float] | None = None
    """Of the paper's δ and of its flow, where they are not the whole."""
    checkpoint: str = ""
    checkpoint_sha256: str = ""
    seed: int = SEED

    @property
    def path(self) -> tuple[str, ...]:
        """What ``--only`` selects by, such as ("accuracy", "stadv", "delta+affine", "search", "2000")."""
        shares = "x".join(f"{share:g}" for share in self.budget_shares or ())
        threat = shares or self.threat.replace("δ", "delta").lower()
        parts = (self.experiment, self.network, threat, "+".join(self.methods), str(self.start))
        return tuple(re.sub(r"[^\w.+]", "_", part) for part in parts if part)

    @property
    def name(self) -> str:
        return "-".join(self.path)


def plan(profile: Profile, networks: Path | None = None, imagenet_model: str = IMAGENET_MODEL) -> list[Shard]:
    """Every shard of a profile.

    :param networks: A folder with checkpoints from ``make train``, which replace the published ones.
    """
    own = {} if networks is None else _own_checkpoints(networks)
    shards = []
    for whole, size in _runs(profile, imagenet_model):
        checkpoint, digest = own.get(whole.network, ("", ""))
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
    objectives = [*product(CIFAR10_NETWORKS, ["ssim"]), (FOCUS_NETWORK, "lpips")]
    for (network, metric), threat in product(objectives, (*PARTS, COMBINATION)):
        yield run("tradeoff", profile.compared, network, threat, metric)._replace(max_iter=EQUAL_STEPS), 200
    for shares in product(BUDGET_SHARES, BUDGET_SHARES):
        cell = run("budgets", profile.budgets, FOCUS_NETWORK, COMBINATION, "search")
        yield cell._replace(budget_shares=shares), 1000
    for network, threat in product(GALLERY_NETWORKS, THREATS):
        row = run("gallery", profile.cifar10_samples, network, threat, "paper", "search")
        yield row._replace(dataset="cifar10 samples"), 20
    for threat in THREATS:
        row = run("imagenet", profile.imagenet_samples, imagenet_model, threat, "paper", "search")
        yield row._replace(dataset="imagenet samples"), 5


def _own_checkpoints(folder: Path) -> dict[str, tuple[str, str]]:
    paths = {name: folder.resolve() / f"{name}.resnet32.pt" for name in TRAINABLE_NETWORKS}
    found = {name: path for name, path in paths.items() if path.is_file()}
    if not found:
        wanted = " nor ".join(path.name for path in paths.values())
        raise ValueError(f"{folder} holds neither {wanted}. Run `make train` first.")
    return {name: (str(path), hashlib.sha256(path.read_bytes()).hexdigest()) for name, path in found.items()}
