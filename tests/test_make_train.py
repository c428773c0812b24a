import json

import pandas as pd
import pytest
import torch

from art_ext.models import cifar10_classifier
from report.experiments.plan import PROFILES, plan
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
    assert kept.loc[3000, "trained"] == kept.loc[3000, "δ"] == 0
    assert {shard.network for shard in plan(PROFILES["quick"], tmp_path) if shard.checkpoint} == {"delta"}


def test_a_recipe_continues_the_one_before_it_and_blends_back_into_that(data_folder, tmp_path, monkeypatch):
    first = recipes.Recipe(epochs=1, attack_steps=1, optimizer="Muon")
    monkeypatch.setitem(recipes.RECIPES, "warm_up", first)
    monkeypatch.setitem(recipes.RECIPES, "half_budget", recipes.Recipe(after="warm_up", epochs=1, blend=0.75))
    main(["--recipes", "half_budget", "--images", "4", "--out", str(tmp_path)])
    warm, finished = (weights(tmp_path / f"{name}.resnet32.pt") for name in ("warm_up", "half_budget"))
    assert (finished - warm).abs().max().item() == pytest.approx(0.25e-3, rel=2e-3)
    assert not torch.equal(warm, weights("normal"))


def test_a_doubt_is_tried_on_the_survivors_alone(data_folder, tmp_path, monkeypatch):
    network = cifar10_classifier("stadv_delta")
    monkeypatch.setattr(assess, "PAPER_ATTACKS", {})
    monkeypatch.setattr(assess, "DOUBTS", ["a wider budget"])
    monkeypatch.setattr(assess, "_doubting_attacks", lambda *_: [assess.ComposedAttack(network, wide.threat)])
    narrow, wide = (recipes.Recipe("stadv_delta", flow=False, budget_share=share) for share in (0.25, 8))
    kept = assess.assess(network, narrow, 8, True, tmp_path / "shards")
    assert kept["trained"].tolist() == kept["start trained"].tolist()
    assert kept["clean"].sum() >= kept["trained"].sum() > kept["a wider budget"].sum() == 0
    assert not (tmp_path / "shards").exists()
