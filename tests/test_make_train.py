import json

import pandas as pd
import torch

from art_ext.models import cifar10_classifier
from report.experiments.plan import PROFILES, plan
from report.training import recipes
from report.training.__main__ import main


def test_make_train_leaves_a_network_that_make_reproduce_can_use(data_folder, tmp_path, monkeypatch):
    monkeypatch.setitem(recipes.RECIPES, "delta", recipes.Recipe(flow=False, epochs=1, attack_steps=1))
    main(["--recipes", "delta", "--images", "8", "--out", str(tmp_path), "--assess", "1"])

    trained, start = (
        cifar10_classifier(name).model.linear.weight for name in (tmp_path / "delta.resnet32.pt", "normal")
    )
    # Adam's first step moves a weight by the learning rate at most.
    torch.testing.assert_close((trained - start).abs().max().item(), 1e-3, rtol=1e-3, atol=0)
    assert [row["epoch"] for row in json.loads((tmp_path / "delta.json").read_text())["history"]] == [0, 1]
    kept = pd.read_csv(tmp_path / "delta.csv", index_col="image")
    assert kept.loc[3000, "trained"] == kept.loc[3000, "δ"] == 0
    assert {shard.network for shard in plan(PROFILES["quick"], tmp_path) if shard.checkpoint} == {"delta"}
