"""Files that commits 5a10ce2 and 5e1e034 wrote, in `released/`, open whole. Never write them again."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from evaluation_cases import QUICK, X, Y, brightness_classifier, real_attacks
from pandas.testing import assert_frame_equal
from torch import nn
from torch.optim.lr_scheduler import MultiStepLR, OneCycleLR
from toys import patterns, wrap

from art_ext import ComposedTrainer, Delta, Evaluation, Flow, evaluate
from art_ext.evaluation import read_records, summarise
from art_ext.evaluation.shards import run_shards


@pytest.fixture
def released(tmp_path):
    return shutil.copytree(Path(__file__).parent / "released", tmp_path / "released")


def test_records(released):
    records = read_records(released / "records.csv")
    assert records.shape == (20, 15)
    assert records["success"][::2].tolist() == [True] * 4 + [False] * 4 + [True] * 2


def test_a_shard_folder_and_records_open_whole(released):
    records, evaluation = read_records(released / "records.csv"), Evaluation.load(released / "shards")
    assert_frame_equal(evaluation.records, records, check_exact=True)
    assert_frame_equal(Evaluation.load(released / "records.csv").records, records, check_exact=True)
    assert evaluation.summary().table["robust_accuracy"].tolist() == [0.4, 0.6, 0.4]
    assert np.array_equal(evaluation.examples.x, X[:8])
    for name, x_adv in evaluation.examples.x_adv.items():
        changes = np.abs(x_adv - X[:8]).max((1, 2, 3))
        np.testing.assert_allclose(changes, records.loc[records["attack"] == name, "linf"][:8], rtol=1e-5)


def test_they_are_never_mixed_with_todays_records(released):
    before = {path: path.read_bytes() for path in (released / "shards").iterdir()}
    with pytest.raises(ValueError, match=r"shards has format version 1.*Evaluation\.load"):
        evaluate(brightness_classifier, X, Y, real_attacks, folder=released / "shards", shard_size=4, **QUICK)
    assert {path: path.read_bytes() for path in (released / "shards").iterdir()} == before
    today = evaluate(brightness_classifier, X, Y, real_attacks, **QUICK).records
    with pytest.raises(ValueError, match="mix versions"):
        summarise(pd.concat([read_records(released / "records.csv"), today]))


def test_a_training_checkpoint(released):
    path = released / "checkpoint.pt"
    stored = torch.load(path, weights_only=True)

    def train(epochs):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Flatten(), nn.Linear(576, 2))
        classifier = wrap(model, classes=2, optimizer=torch.optim.Adam(model.parameters(), 3e-3))
        options = {"attack_steps": 3, "average_decay": 0.9, "checkpoint": path, "verbose": False}
        trainer = ComposedTrainer(classifier, Delta(0.06) >> Flow(0.1), **options)
        trainer.fit(*patterns(64), epochs, 32)
        return model.state_dict(), [row["seconds"] for row in trainer.history]

    torch.testing.assert_close(train(2)[0], stored["average"], rtol=0, atol=0)
    assert train(3)[1][:-1] == [row["seconds"] for row in stored["history"]]


def test_a_study_and_shards_of_5e1e034(released):
    study = Evaluation.load(released / "5e1e034" / "study")
    assert_frame_equal(study.records, read_records(released / "5e1e034" / "records.csv"), check_exact=True)
    assert study.summary().table["robust_accuracy"].tolist() == [0.5] * 3
    assert np.rint(255 * study.examples.x[:, 0, 0, 0]).tolist() == [20, 126]
    options = {"folder": released / "5e1e034" / "shards", "settings": {"weights": np.ones(2), "seed": 1}}
    assert run_shards(None, {"a": np.arange(3)}, **options)["a"]["twice"].tolist() == [0, 2, 4]


@pytest.mark.filterwarnings("ignore::art_ext.CollapseWarning")
@pytest.mark.parametrize(
    ("name", "schedule"),
    [
        ("checkpoint", lambda o: OneCycleLR(o, 0.01, 8)),
        ("numpy_milestones", lambda o: MultiStepLR(o, np.array([1, 3]))),
    ],
)
def test_a_checkpoint_of_5e1e034_goes_on_as_it_began(released, name, schedule):
    def train(path, epochs, decay=0.0, **options):
        torch.manual_seed(0)
        model = nn.Sequential(nn.AvgPool2d(4), nn.Flatten(), nn.Linear(36, 2))
        classifier = wrap(model, classes=2, optimizer=torch.optim.Adam(model.parameters(), 3e-3, weight_decay=decay))
        settings = {"attack_steps": 3, "average_decay": 0.9, "checkpoint": path, "verbose": False}
        trainer = ComposedTrainer(classifier, Delta(0.06) >> Flow(0.1), **settings)
        trainer.fit(*patterns(64), epochs, 32, scheduler=schedule(classifier.optimizer), **options)
        return model.state_dict()

    path = released / "5e1e034" / f"{name}.pt"
    with pytest.raises(ValueError, match="weight_decay"):
        train(path, 3, decay=0.1)
    train(path, 3)
    torch.testing.assert_close(train(path, 4), train(None, 4, scheduler_step="epoch"), rtol=0, atol=1e-4)
    assert torch.load(path, weights_only=True)["format_version"] == 4
