"""What each round of the search is worth: the survivors that it saves on the tuning images."""

import argparse
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from art_ext import Affine, ComposedAttack, Delta, Flow, engine
from art_ext.attacks.composed import facts_of
from art_ext.data import load_cifar10, load_mnist
from art_ext.estimator import Model
from art_ext.models import cifar10_classifier
from art_ext.schedules.search import search
from art_ext.steppers.base import Images, Problem
from benchmarks.masking import disguised
from benchmarks.measure import show
from benchmarks.networks import trades_mnist, wong_cifar10_l2, wong_mnist

TUNING: dict[str, Any] = {
    "Wong": (wong_mnist, load_mnist, slice(1000, 2000), Delta(0.3)),
    "TRADES": (trades_mnist, load_mnist, slice(1000, 1300), Delta(0.3)),
    "delta": (partial(cifar10_classifier, "delta"), load_cifar10, slice(2000, 2200), Delta(8 / 255)),
    "L2": (wong_cifar10_l2, load_cifar10, slice(2000, 3000), Delta(0.5, norm=2)),
    "Flow": (wong_mnist, load_mnist, slice(1000, 1400), Flow(1.4, spacing=9)),
    "Pose": (wong_mnist, load_mnist, slice(1000, 1400), Affine(15, 1.5)),
    "NumPy": (partial(disguised, "through NumPy"), load_mnist, slice(1000, 1100), Delta(0.3)),
}


class Without(ComposedAttack):
    """The search with no lanes in one round. The round keeps its place, so that the others draw the same numbers."""

    omitted = ""
    names: tuple[str, ...] = ()

    def _solve(self, model: Model, problem: Problem, images: Iterator[Images]) -> Iterator[engine.Group]:
        track = search(problem, self.max_iter, facts_of(model))
        self.names = tuple(each.name for each in track.rounds)
        rounds = [
            replace(each, lanes=[replace(lane, steps=0) for lane in each.lanes]) if each.name == self.omitted else each
            for each in track.rounds
        ]
        groups = (engine.looked_at(model, problem, each) for each in images)
        return engine.run(model, problem, [replace(track, rounds=rounds)], groups)


def saved_by_round(name: str) -> dict[str, int]:
    """Of the images that outlast the gentle round and then break, those that survive without each later round."""
    build, test_set, rows, threat = TUNING[name]
    attack, (x, y) = Without(build(), threat, verbose=False), (values[rows] for values in test_set())
    result = attack.run(x, y)
    hard, saved = result.success & (result.phase != "clean") & (result.phase != "gentle"), {}
    for omitted in attack.names[1:]:
        attack.omitted = omitted
        saved[omitted] = int((~attack.run(x[hard], y[hard]).success).sum())
    return saved


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=TUNING, default=list(TUNING))
    warnings.simplefilter("ignore")
    rows = [{"Case": name, **saved_by_round(name)} for name in parser.parse_args().only]
    show("More survivors without a round", rows)


if __name__ == "__main__":
    main()
