import json
from dataclasses import replace

import pandas as pd
import pytest

from art_ext import __version__
from art_ext.models import cifar10_classifier
from report import reproduce
from report.experiments import plan as plan_module
from report.experiments import worker
from report.experiments.plan import PROFILES, plan
from report.sections.training import Run
from report.training import assess, recipes
from report.training.__main__ import main


def weights(network):
    return cifar10_classifier(network).model.linear.weight


def test_make_train_leaves_a_network_that_make_reproduce_can_use(data_folder, tmp_path, monkeypatch):
    monkeypatch.setitem(recipes.RECIPES, "delta", recipes.Recipe(flow=False, attack_steps=1))
    main(["--recipes", "delta", "--images", "8", "--epochs", "1", "--out", str(tmp_path), "--assess", "1"])

    # Adam's first step moves a weight by the learning rate at most.
    moved = (weights(tmp_path / "delta.resnet32.pt") - weights("normal")).abs().max().item()
    assert moved == pytest.approx(1e-3, rel=1e-3)
    assert [row["epoch"] for row in json.loads((tmp_path / "delta.json").read_text())["history"]] == [0, 1]
    kept = pd.read_csv(tmp_path / "delta.csv", index_col="image")
    assert kept.loc[5000, "trained"] == kept.loc[5000, "δ"] == 0
    assert {shard.network for shard in plan(PROFILES["quick"], tmp_path) if shard.checkpoint} == {"delta"}


def test_the_pipeline_trains_a_recipe_after_its_warm_up_and_stores_both(data_folder, tmp_path, monkeypatch):
    first = recipes.Recipe(epochs=1, attack_steps=1, optimizer="Muon", learning_rate=0.1, shifts=True)
    monkeypatch.setitem(recipes.RECIPES, "warm_up", first)
    monkeypatch.setitem(recipes.RECIPES, "paper_delta", recipes.Recipe(after="warm_up", epochs=1, flips=True))
    monkeypatch.setitem(PROFILES, "default", replace(PROFILES["default"], assessed=range(5000, 5001)))
    monkeypatch.setattr(plan_module, "REPORTED_RECIPES", ["paper_delta"])
    monkeypatch.setattr(worker, "IMAGES", 4)
    reproduce.main(["--only", "training", "--out", str(tmp_path)])
    warm, finished = (weights(tmp_path / "networks" / f"{name}.resnet32.pt") for name in ("warm_up", "paper_delta"))
    assert (finished - warm).abs().max().item() == pytest.approx(1e-3, rel=2e-3)
    assert (warm - weights("normal")).abs().max() > 2e-3
    run = Run.read(tmp_path / "training", "paper_delta")
    assert (run.history["epoch"].tolist(), run.kept.index.tolist(), run.version) == ([0, 1, 1, 2], [5000], __version__)


def test_fewer_epochs_shorten_the_cosine_too():
    short, plain = (recipes.RECIPES[name].lasting(3) for name in ("warm_up", "paper_delta"))
    assert (short.epochs, short.cosine_epochs, plain.cosine_epochs) == (3, 3, 0)


def test_a_doubt_is_tried_on_the_survivors_alone(data_folder, tmp_path, monkeypatch):
    network = cifar10_classifier("stadv_delta")
    monkeypatch.setattr(assess, "PAPER_ATTACKS", {})
    monkeypatch.setattr(assess, "DOUBTS", ("a wider budget",))
    monkeypatch.setattr(assess, "_doubting_attacks", lambda *_: [assess.ComposedAttack(network, wide.threat)])
    narrow, wide = (recipes.Recipe("stadv_delta", flow=False, budget_share=share) for share in (0.25, 8))
    kept = assess.assess(network, narrow, 8, True, tmp_path / "shards")
    assert kept["trained"].tolist() == kept["start trained"].tolist()
    assert kept["clean"].sum() >= kept["trained"].sum() > kept["a wider budget"].sum() == 0
    assert not (tmp_path / "shards").exists()
