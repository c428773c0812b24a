"""A checkpoint resumes its own run, and no other."""

import shutil
from pathlib import Path

import pytest
import torch
from art.defences.preprocessor import LabelSmoothing
from torch import nn
from torch.optim.lr_scheduler import CosineAnnealingLR, LambdaLR, OneCycleLR, SequentialLR, StepLR
from toys import patterns, wrap
from training_cases import THREAT, count_updates, trainer

from art_ext import Delta

pytestmark = pytest.mark.filterwarnings("ignore::art_ext.CollapseWarning")
X, Y = patterns(16)


def scaling(factor):
    return lambda x: factor * x


def sequence(optimizer, milestone=1, factor=0.5):
    return SequentialLR(optimizer, [StepLR(optimizer, 1), LambdaLR(optimizer, scaling(factor))], [milestone])


def build(start=0, activation=nn.ReLU, dropout=0.1, frozen=False, group=(), **options):
    torch.manual_seed(start)
    model = nn.Sequential(nn.Flatten(), nn.Linear(576, 4), activation(), nn.Dropout(dropout), nn.Linear(4, 2))
    model[1].bias.requires_grad_(not frozen)
    optimizer = torch.optim.SGD([{"params": model.parameters(), **dict(group)}], 0.01, 0.9)
    return wrap(model, classes=2, optimizer=optimizer, **options)


def run(path, epochs=1, threat=THREAT, y=Y, schedule=lambda _: None, augment=None, precision="auto", **options):
    classifier = build(**options)
    training = trainer(classifier, threat, checkpoint=path, augment=augment, precision=precision)
    training.fit(X, y, epochs, 8, scheduler=schedule(classifier.optimizer))
    return classifier


def soft(share):
    return share * torch.eye(2)[Y] + (1 - share) / 2


CHANGES = [
    ("group", {}, {"lr": 0.02}, "optimizer .*lr"),
    ("group", {}, {"weight_decay": 0.1}, "optimizer .*weight_decay"),
    ("frozen", False, True, "optimizer .*trains"),
    ("start", 0, 1, "starting weights. .*manual_seed"),
    ("activation", nn.ReLU, nn.Tanh, "classifier .*probes"),
    ("dropout", 0.1, 0.2, "train mode"),
    ("preprocessing", (0, 1), (0.5, 1), "classifier .*preprocessing"),
    ("preprocessing_defences", LabelSmoothing(), LabelSmoothing(apply_fit=False), "train mode"),
    ("loss", nn.CrossEntropyLoss(), nn.CrossEntropyLoss(label_smoothing=0.1), "classifier .*loss"),
    ("threat", Delta(0.05), Delta(0.05, norm=2), "threat"),
    ("augment", scaling(0.9), scaling(0.8), "augment"),
    ("augment", lambda x: x.flip(2), lambda x: x.flip(3), "augment"),
    ("y", soft(0.8), soft(0.6), "soft_labels"),
    ("precision", "auto", "float32", "precision"),
    ("schedule", lambda o: CosineAnnealingLR(o, 5), lambda o: CosineAnnealingLR(o, 6), "scheduler"),
    ("schedule", lambda o: OneCycleLR(o, 0.1, 9), lambda o: OneCycleLR(o, 0.1, 9, pct_start=0.5), "scheduler"),
    ("schedule", sequence, lambda o: sequence(o, milestone=2), "scheduler"),
    ("schedule", sequence, lambda o: sequence(o, factor=0.1), "scheduler"),
]


@pytest.mark.parametrize(("name", "before", "after", "cause"), CHANGES, ids=[change[0] for change in CHANGES])
def test_a_change_is_refused_by_name_and_the_run_itself_resumes(name, before, after, cause, tmp_path):
    path = tmp_path / "run.pt"
    run(path, **{name: before})
    with pytest.raises(ValueError, match=f"run.pt .*other settings: {cause}"):
        run(path, 2, **{name: after})
    resumed, whole = (run(file, 2, **{name: before}).model.state_dict() for file in (path, None))
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)


def test_the_objects_of_an_interrupted_or_finished_run_go_on(tmp_path):
    classifier = build()
    count_updates(classifier, killed_at=4)
    training, scheduler = trainer(classifier, checkpoint=tmp_path / "run.pt"), StepLR(classifier.optimizer, 1, 0.5)
    with pytest.raises(KeyboardInterrupt):
        training.fit(X, Y, 2, 8, scheduler=scheduler)
    for epochs in (2, 3):
        training.fit(X, Y, epochs, 8, scheduler=scheduler)
    for path in (None, tmp_path / "run.pt"):
        fresh = run(path, 3, schedule=lambda optimizer: StepLR(optimizer, 1, 0.5))
        torch.testing.assert_close(classifier.model.state_dict(), fresh.model.state_dict(), rtol=0, atol=0)


def test_a_model_with_the_checkpoints_own_weights_resumes(tmp_path):
    run(tmp_path / "run.pt")
    path, classifier = shutil.copy(tmp_path / "run.pt", tmp_path / "moved.pt"), build(start=1)
    classifier.model.load_state_dict(torch.load(path, weights_only=True)["model"])
    trainer(classifier, checkpoint=path).fit(X, Y, 2, 8)
    torch.testing.assert_close(classifier.model.state_dict(), run(None, 2).model.state_dict(), rtol=0, atol=0)


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[data.index(torch.load(path, weights_only=True)["model"]["1.weight"].numpy().tobytes())] ^= 1
    path.write_bytes(data)


def edit_a_weight(path):
    content = torch.load(path, weights_only=True)
    content["model"]["1.weight"][0, 0] = 0
    torch.save(content, path)


@pytest.mark.parametrize(
    "damage",
    [
        flip_a_bit,
        edit_a_weight,
        lambda path: path.write_bytes(path.read_bytes()[:-999]),
        lambda path: path.write_bytes(b""),
        lambda path: torch.save({"format_version": 1}, path),
    ],
)
def test_damage_is_refused_by_name_and_changes_nothing(damage, tmp_path):
    path, classifier = tmp_path / "run.pt", build()
    run(path)
    damage(path)
    damaged = path.read_bytes()
    with pytest.raises(ValueError, match=r"run\.pt is (damaged|not a training checkpoint)"):
        trainer(classifier, checkpoint=path).fit(X, Y, 2, 8)
    assert path.read_bytes() == damaged
    torch.testing.assert_close(classifier.model.state_dict(), build().model.state_dict(), rtol=0, atol=0)


def test_a_second_trainer_is_refused_while_the_first_holds_the_file(tmp_path):
    path, link, classifier = tmp_path / "run.pt", tmp_path / "link.pt", build()
    link.symlink_to(path)

    def intrude(*_):
        for name in (path, link):
            with pytest.raises(BlockingIOError, match=f"Another trainer is using .*{name.name}"):
                run(name)

    classifier.optimizer.register_step_pre_hook(intrude)
    trainer(classifier, checkpoint=path).fit(X, Y, 1, 8)
    run(link, 2)
    assert len(torch.load(path, weights_only=True)["history"]) == 3


@pytest.fixture
def format_1(tmp_path):
    return Path(shutil.copy(Path(__file__).parents[1] / "released" / "checkpoint.pt", tmp_path))


def resume_format_1(path, epochs=3, start=0, **options):
    torch.manual_seed(start)
    model = nn.Sequential(nn.Flatten(), nn.Linear(576, 2))
    classifier = wrap(model, classes=2, optimizer=torch.optim.Adam(model.parameters(), 3e-3, **options))
    trainer(classifier, average_decay=0.9, checkpoint=path).fit(*patterns(64), epochs, 32)


@pytest.mark.parametrize("names_autocast", [True, False])
def test_format_1_goes_on_in_todays_format(format_1, names_autocast):
    before = torch.load(format_1, weights_only=True)
    if not names_autocast:
        del before["settings"]["autocast"]
        torch.save(before, format_1)
    resume_format_1(format_1, start=5)
    resume_format_1(format_1, 4, start=5)
    after = torch.load(format_1, weights_only=True)
    assert (after["format_version"], after["history"][1:3]) == (4, before["history"][1:])
    assert (after["settings"]["clean_share"], after["settings"]["focus"]) == (0.5, 0)
    with pytest.raises(ValueError, match="starting weights"):
        resume_format_1(format_1, 5, start=6)


def test_format_1_is_checked_as_far_as_it_can_be(format_1):
    with pytest.raises(ValueError, match=r"checkpoint\.pt .*weight_decay"):
        resume_format_1(format_1, weight_decay=0.1)
    flip_a_bit(format_1)
    with pytest.raises(ValueError, match=r"checkpoint\.pt is damaged"):
        resume_format_1(format_1)


def test_format_2_resumes_on_its_own_mix_and_refuses_a_focus(tmp_path):
    path = tmp_path / "run.pt"
    trainer(build(), clean_share=0.5, checkpoint=path).fit(X, Y, 1, 8)
    content = torch.load(path, weights_only=True)
    del content["settings"]["focus"]
    torch.save(content | {"format_version": 2}, path)
    with pytest.raises(ValueError, match="focus"):
        trainer(build(), clean_share=0.5, focus=0.7, checkpoint=path).fit(X, Y, 2, 8)
    trainer(resumed := build(), checkpoint=path).fit(X, Y, 2, 8)
    trainer(whole := build(), clean_share=0.5).fit(X, Y, 2, 8)
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)
