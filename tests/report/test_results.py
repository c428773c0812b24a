"""The committed results against today's code."""

import json
from dataclasses import asdict
from pathlib import Path

import pandas as pd
import pytest

from report import store
from report.compare import differences
from report.evidence import EXPERIMENTS, Evidence
from report.experiments.attacks import attack_images
from report.experiments.plan import PROFILES, Shard, plan, select
from report.experiments.worker import classifier_of, compute, images_of
from report.training.recipes import RECIPES

DEFAULT = plan(PROFILES["default"])


@pytest.fixture(scope="module")
def evidence():
    return Evidence(store.COMMITTED)


@pytest.mark.parametrize(
    ("path", "count"),
    [
        ("accuracy/stadv_delta/delta+stadv", 50),
        ("accuracy/delta/delta", 50),
        ("accuracy/normal/affine", 10),
        ("paper/normal/delta+stadv", 16),
        ("tradeoff/normal/delta+smooth/ssim", 12),
        ("least_visible/stadv_delta/delta+stadv", 16),
    ],
)
@pytest.mark.slow
def test_a_recomputed_slice_matches(data_folder, evidence, path, count):
    (whole,) = select(DEFAULT, [path])
    shard = whole._replace(stop=whole.start + count)
    fresh, _, _ = attack_images(shard, classifier_of(shard), *images_of(shard), metrics=["ssim"])
    assert len(fresh) == count
    stored = evidence.experiments[shard.experiment]
    assert differences(fresh, stored.records, stored.is_current) == [], "Run `make reproduce`."


@pytest.mark.parametrize("name", ["lemmas", "contrast"])
def test_the_counts_match_on_the_packaged_test_images(evidence, name):
    fresh = store.join("test", {name: compute(Shard(name, 0, 20, "cifar10 samples"))})
    assert differences(fresh.records, evidence.records(name)) == []


def test_the_committed_results_are_the_default_profile(evidence):
    stored = {name: shard for own in evidence.experiments.values() for name, shard in own.shards.items()}
    planned = [shard for shard in DEFAULT if not shard.recipe]
    assert stored.keys() == {shard.name for shard in planned}
    # Results of an earlier release may stand only where the figures say so.
    cited = " ".join((Path(__file__).parents[2] / "figures/README.md").read_text(encoding="utf-8").split())
    assert ("the code is now version" in cited) == bool(evidence.older_versions)
    for shard in planned:
        assert json.dumps(Shard(**stored[shard.name]["settings"])) == json.dumps(shard)
    assert sum(path.stat().st_size for path in store.COMMITTED.rglob("*")) < 20e6


@pytest.mark.parametrize("name", RECIPES)
def test_the_committed_training_runs_followed_todays_recipes(name):
    stored = json.loads((store.COMMITTED / "training" / f"{name}.json").read_bytes())
    # A setting that only one side knows must be off.
    recipes = stored["recipe"], {**asdict(RECIPES[name]), "images": 20000}
    made, planned = ({key: value for key, value in recipe.items() if value} for recipe in recipes)
    assert made == planned
    assert len(stored["history"]) == RECIPES[name].epochs + 1


def test_flipped_outcomes_and_a_moved_median_are_noticed(evidence):
    stored = evidence.records("accuracy", network="delta", attack="δ").head(50)

    def flipped(count):
        return stored.assign(success=stored["success"] ^ stored.index.isin(stored.index[:count]))

    def louder(factor):
        return stored.assign(ssim=1 - factor * (1 - stored["ssim"]))

    assert differences(flipped(1), stored) == differences(louder(1.02), stored) == []
    assert "2 of 50 outcomes" in differences(flipped(2), stored)[0]
    assert "median" in differences(louder(1.04), stored)[0]
    assert "no stored counterpart" in differences(stored, stored.head(49))[0]


def test_another_version_may_differ_but_not_be_weaker(evidence):
    stored = evidence.records("accuracy", network="delta", attack="δ").head(50)
    broken = stored.index[stored["success"]]

    def losing(count):
        return stored.assign(success=stored["success"] & ~stored.index.isin(broken[:count]), ssim=0.5)

    assert differences(losing(1), stored, False) == differences(stored.assign(success=True), stored, False) == []
    assert "images survive" in differences(losing(2), stored, False)[0]


def test_results_record_the_version_that_made_them():
    fresh = store.join("test", {"contrast": compute(Shard("contrast", 0, 2, "cifar10 samples"))})
    assert fresh.is_current
    fresh.shards["contrast"]["versions"]["art_ext"] = "0.0.1"
    assert not fresh.is_current


def test_a_changed_count_is_noticed(evidence):
    stored = evidence.records("contrast").head(5)
    assert differences(stored.assign(low=stored["low"] + 1), stored) == ["low differs"]


def test_experiments_on_different_weights_are_not_drawn_together(tmp_path):
    for name, weights in zip(EXPERIMENTS, ["old", *["new"] * len(EXPERIMENTS)], strict=False):
        shard = {"settings": {"network": "delta"}, "weights_sha256": weights}
        store.write(tmp_path, name, store.Experiment("test", pd.DataFrame({"image": [0]}), {}, {"shard": shard}))
    with pytest.raises(ValueError, match="different weights for the network delta"):
        Evidence(tmp_path)


def test_missing_results_and_another_format_are_explained(tmp_path):
    with pytest.raises(FileNotFoundError, match="--only accuracy"):
        store.read(tmp_path, "accuracy")
    (tmp_path / "accuracy.json").write_text('{"format_version": 2}')
    with pytest.raises(ValueError, match="format version 2"):
        store.read(tmp_path, "accuracy")
