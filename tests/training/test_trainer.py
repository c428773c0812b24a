import numpy as np
import pytest
import torch
from art.data_generators import NumpyDataGenerator, PyTorchDataGenerator
from torch.utils.data import DataLoader, TensorDataset
from toys import DEVICES, Net, learner, patterns, wrap
from training_cases import THREAT, X, Y, count_updates, trainer

from art_ext import Affine, CollapseWarning, ComposedAttack, Delta, Flow

HELD_OUT = patterns(100, seed=1)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("threat", "options"),
    [
        (THREAT, {"clean_share": 0}),
        (THREAT, {"trades": 6, "ramp_epochs": 1, "average_decay": 0.9}),
        (THREAT, {"clean_share": 0, "bfloat16": True}),
        ([Delta(0.06), Flow(0.1), Delta(0.06) >> Affine(2)], {"clean_share": 0.1}),
    ],
)
@pytest.mark.slow
def test_robust_accuracy_rises(threat, options, device):
    classifier = learner(device_type=device)
    classifier.fit(X, np.eye(2)[Y], nb_epochs=3)
    training = trainer(classifier, threat, **options)
    training.fit(X, Y, 6, 64, validation_data=HELD_OUT)
    first, *_, last = training.history
    assert (first["epoch"], last["epoch"], last["held_out"]) == (0, 6, True)
    assert last["robust_accuracy"] > first["robust_accuracy"] + 0.3
    assert last["clean_accuracy"] == (classifier.predict(HELD_OUT[0]).argmax(1) == HELD_OUT[1]).mean()
    assert 1 - ComposedAttack(classifier, THREAT).run(*HELD_OUT).success.mean() > first["robust_accuracy"] + 0.3


def watch(classifier):
    """Every batch that reaches the model with gradients on, and whether it was in train mode."""
    seen = []
    classifier.model.register_forward_pre_hook(
        lambda model, args: seen.append((model.training, args[0].detach().clone())) if torch.is_grad_enabled() else None
    )
    return seen


def test_the_attack_runs_in_eval_mode_and_the_update_in_train_mode_on_a_half_clean_batch():
    classifier, x = learner(), np.full((8, 3, 12, 16), 0.5, np.float32)
    classifier.model.eval()
    seen = watch(classifier)
    trainer(classifier, Delta(0.1), clean_share=0.5, ramp_epochs=4).fit(x, np.zeros(8), 2, 8)
    updates = [index for index, (training, _) in enumerate(seen) if training]
    assert len(updates) == 2
    for index, budget in zip(updates, (0.025, 0.05), strict=True):
        assert [(training, len(batch)) for training, batch in seen[index - 3 : index]] == [(False, 4)] * 3
        change = (seen[index][1] - 0.5).abs().amax((1, 2, 3))
        assert sorted(change.tolist()) == pytest.approx([0] * 4 + [budget] * 4, abs=1e-6)
    assert not classifier.model.training
    assert classifier.model.layers[2].num_batches_tracked == 2


def noisy(batch):
    return batch + 0.01 * torch.randn_like(batch)


def fit_arrays(training, **options):
    training.fit(X[:129], Y[:129], 3, 64, **options)


def fit_numpy_generator(training, **options):
    training.fit_generator(NumpyDataGenerator(X[:128], np.eye(2)[Y[:128]], batch_size=48), 3, **options)


def fit_loader(training, **options):
    loader = DataLoader(TensorDataset(torch.tensor(X[:128]), torch.tensor(Y[:128])), 48, shuffle=True)
    training.fit_generator(PyTorchDataGenerator(loader, 128, 48), 3, **options)


@pytest.mark.parametrize("fit", [fit_arrays, fit_numpy_generator, fit_loader])
@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_weights(fit, tmp_path):
    def run(path, killed_at=None):
        classifier = learner()
        calls = count_updates(classifier, killed_at)
        training = trainer(classifier, checkpoint=tmp_path / path, average_decay=0.9, augment=noisy)
        fit(training, scheduler=torch.optim.lr_scheduler.LambdaLR(classifier.optimizer, lambda n: np.exp(-n)))
        assert classifier.optimizer.param_groups[0]["lr"] == pytest.approx(3e-3 * np.exp(-3))
        return classifier.model.state_dict(), len(calls)

    expected, _ = run("whole.pt")
    with pytest.raises(KeyboardInterrupt):
        run("killed.pt", killed_at=5)
    assert len(torch.load(tmp_path / "killed.pt", weights_only=True)["history"]) == 2
    for batches_left in (6, 0):
        weights, batches = run("killed.pt")
        torch.testing.assert_close(weights, expected, rtol=0, atol=0)
        assert batches == batches_left


def test_a_checkpoint_survives_other_settings_and_a_failed_save(tmp_path, monkeypatch):
    path = tmp_path / "run.pt"
    trainer(learner(), checkpoint=path).fit(X[:64], Y[:64], 2, 32)
    saved = path.read_bytes()
    with pytest.raises(ValueError, match=r"other settings: .*threat"):
        trainer(learner(), Delta(0.01), checkpoint=path).fit(X[:64], Y[:64], 3, 32)
    with pytest.raises(ValueError, match="other settings: data"):
        trainer(learner(), checkpoint=path).fit(X[:64] / 2, Y[:64], 3, 32)
    with pytest.raises(ValueError, match="past epoch 1"):
        trainer(learner(), checkpoint=path).fit(X[:64], Y[:64], 1, 32)
    diverging = learner()
    diverging.optimizer.register_step_post_hook(lambda *_: diverging.model.layers[-1].bias.data.fill_(torch.nan))
    with pytest.raises(FloatingPointError, match="learning rate"):
        trainer(diverging, checkpoint=path).fit(X[:64], Y[:64], 3, 32)

    def full_disk(content, file):
        file.write(b"half")
        raise OSError("No space left on device")

    monkeypatch.setattr(torch, "save", full_disk)
    with pytest.raises(OSError, match="No space"):
        trainer(learner(), checkpoint=path).fit(X[:64], Y[:64], 3, 32)
    assert path.read_bytes() == saved


def test_bfloat16_reaches_every_pass_of_a_step_and_is_part_of_the_checkpoint(tmp_path):
    classifier, path, seen = learner(), tmp_path / "run.pt", []
    training = trainer(classifier, bfloat16=True, checkpoint=path, augment=lambda batch: seen.clear() or batch)
    classifier.model.layers[2].register_forward_hook(lambda _, __, output: seen.append(output.dtype))
    training.fit(X[:64], Y[:64], 1)
    assert seen[:5] == [torch.bfloat16] * 4 + [torch.float32]
    with pytest.raises(ValueError, match="other settings: autocast"):
        trainer(learner(), checkpoint=path, augment=abs).fit(X[:64], Y[:64], 2)


def test_a_collapse_is_reported():
    classifier = learner(rate=0.02)
    classifier.fit(X, np.eye(2)[Y], nb_epochs=3)
    with pytest.warns(CollapseWarning, match="collapsed.*clean_share"):
        trainer(classifier, Delta(1.0), clean_share=0).fit(X, Y, 6, 64)


def test_training_leaves_the_global_generators_and_the_default_device_alone():
    training = trainer(learner())
    state = torch.get_rng_state()
    with torch.device("meta"), torch.no_grad():
        training.fit(X[:64], Y[:64], 1)
    assert torch.equal(torch.get_rng_state(), state)
    assert np.isfinite(training.history[1]["loss"])


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: trainer(wrap(Net())), "optimizer="),
        (lambda: trainer(learner(loss=torch.nn.MSELoss())), "CrossEntropyLoss"),
        (lambda: trainer(learner(), []), "must be a threat"),
        (lambda: trainer(learner(), clean_share=1.5), "clean_share"),
        (lambda: trainer(learner(), clean_share=0.5, trades=6), "clean_share"),
        (lambda: trainer(learner(), precision="half"), "precision"),
        (lambda: trainer(learner(), augment=lambda x: x[1:]).fit(X, Y), "augment"),
        (lambda: trainer(learner()).fit(X, np.full((512, 2), 0.7)), "Row 0 of `y`"),
        (lambda: trainer(learner()).fit(X, Y, batch_size=1), "batch_size"),
        (lambda: trainer(learner()).fit(X * 255, Y), "clip_values"),
        (lambda: trainer(learner()).fit(X, Y[1:]), "labels"),
        (lambda: trainer(learner()).fit(X[:0], Y[:0]), "no images"),
    ],
)
def test_bad_settings_are_refused(call, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        call()


@pytest.mark.parametrize(
    ("prepare", "frozen"),
    [
        (lambda model: model.eval().layers[2].requires_grad_(False), True),
        (lambda model: model.train().layers[2].eval(), True),
        (lambda model: model.train().layers.eval(), False),
        (lambda model: model.eval(), False),
    ],
)
def test_a_frozen_batch_norm_keeps_its_statistics(prepare, frozen):
    prepare((classifier := learner()).model)
    trainer(classifier).fit(X[:64], Y[:64], 2, 32)
    assert classifier.model.layers[2].num_batches_tracked == (0 if frozen else 4)


def test_a_nan_loss_stops_at_once_and_ruins_nothing():
    updates = count_updates(classifier := learner())
    with pytest.raises(FloatingPointError, match="batch 3"):
        trainer(classifier, augment=lambda x: x * (np.nan if len(updates) == 2 else 1)).fit(X, Y, 1, 32)
    assert len(updates) == 2
    assert all(value.isfinite().all() for value in classifier.model.state_dict().values())


def test_fitting_epoch_by_epoch_is_one_run():
    def weights(calls):
        training = trainer(classifier := learner(), ramp_epochs=2)
        for epochs in calls:
            training.fit(X[:96], Y[:96], epochs, 48)
        return classifier.model.state_dict()

    torch.testing.assert_close(weights([1, 1, 1]), weights([3]), rtol=0, atol=0)
