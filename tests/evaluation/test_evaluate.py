import random
import tracemalloc

import numpy as np
import pytest
import torch
from art.attacks.evasion import AutoAttack, FastGradientMethod, SpatialTransformation
from evaluation_cases import QUICK, SHAPE, Scripted, X, Y, brightness_classifier, real_attacks, towards_grey, untimed
from pandas.testing import assert_frame_equal
from torch.utils.data import DataLoader, TensorDataset

from art_ext import ComposedAttack, Delta, DeltaAttack, Flow, metrics
from art_ext.evaluation import IncompleteEvaluationError, SanityWarning, evaluate

pytestmark = pytest.mark.filterwarnings("error::art_ext.evaluation.SanityWarning")
WITHIN_0_05 = [True] * 4 + [False] * 4 + [True] * 2


def run(attacks=real_attacks, x=X, y=Y, classifier=brightness_classifier, **options):
    return evaluate(classifier, x, y, attacks, **QUICK | options)


def test_records_match_the_linear_models_closed_form():
    evaluation = run()
    ours, pgd = (rows for _, rows in evaluation.records.groupby("attack", sort=False))
    assert ours["success"].tolist() == WITHIN_0_05
    assert pgd["success"].tolist()[2:] == [False] * 6 + [True] * 2
    assert (ours["gradient_passes"][:8] > 0).all()
    assert pgd["gradient_passes"][:8].isna().all()
    assert (pgd["seconds"][:8] > 0).all()
    assert ours["linf"].max() <= 0.05 + 1e-6
    np.testing.assert_allclose(ours["ssim"][:8], metrics.ssim(X[:8], evaluation.examples.x_adv["ours"]))
    row = evaluation.summary().table.loc["ours"]
    assert (row["clean_accuracy"], row["robust_accuracy"], row["count"]) == (0.8, 0.4, 4)


def test_all_five_metrics_by_default():
    x = X.repeat(2, 2).repeat(2, 3)
    evaluation = evaluate(brightness_classifier((1, 24, 24)), x, Y, {"a": towards_grey(0.05)})
    x_adv = evaluation.examples.x_adv["a"]
    for column in ("ssim", "lpips_vgg", "l2", "linf", "psnr"):
        expected = getattr(metrics, column.removesuffix("_vgg"))(x[:8], x_adv)
        np.testing.assert_allclose(evaluation.records[column][:8], expected, rtol=1e-5)
    assert "LPIPS (VGG)" in evaluation.summary().to_latex()


def test_an_attack_cannot_make_a_wrong_image_right_or_change_x():
    def in_place(x):
        x += 0.05 * np.sign(0.5 - x)
        return torch.from_numpy(x).double()

    x = X.copy()
    records = run({"a": Scripted(in_place)}, x).records
    assert np.array_equal(x, X)
    assert records["success"].tolist() == WITHIN_0_05
    assert records["output"][8:].tolist() == ["skipped"] * 2
    np.testing.assert_allclose(records["linf"], [0.05] * 8 + [np.nan] * 2, rtol=1e-5)


def test_targeted_attacks_get_targets_and_autoattack_gets_labels():
    def attacks(classifier):
        fgm = FastGradientMethod(classifier, eps=0.05)
        return {
            "ours": DeltaAttack(classifier, eps=0.05, max_iter=10, targeted=True),
            "FGM": FastGradientMethod(classifier, eps=0.05, targeted=True),
            "auto": AutoAttack(classifier, eps=0.06, eps_step=0.01, attacks=[fgm], targeted=True),
        }

    evaluation = run(attacks, targets=np.zeros(10, int), shard_size=4)
    success = evaluation.records.pivot(index="image", columns="attack", values="success")
    assert success["ours"].tolist() == success["FGM"].tolist() == [1, 1, 1, 1, 0, 1, 0, 1, 0, 0]
    assert success["auto"].tolist() == WITHIN_0_05
    assert evaluation.summary().table["count"].tolist() == [2, 2, 4, 4]


@pytest.mark.parametrize(
    ("x", "setup", "options"),
    [
        ((X * 255).round().astype(np.uint8), {"clip_values": (0, 255)}, {}),
        (X.transpose(0, 2, 3, 1), {"shape": (12, 12, 1), "channels_first": False}, {}),
        (X[:, 0].tolist(), {"shape": (12, 12)}, {}),
        (torch.from_numpy(X).double(), {"outputs": 1}, {}),
        (X, {"clip_values": None}, {"clip_values": (0, 1)}),
        (X, {"clip_values": None}, {"metrics": "l2"}),
    ],
)
def test_other_forms_of_input_give_the_same_outcome(x, setup, options):
    classifier = brightness_classifier(**setup)
    eps = 0.05 * (255 if np.max(np.asarray(x)) > 1 else 1)
    attacks = {"ours": DeltaAttack(classifier, eps=eps, max_iter=10), "FGM": FastGradientMethod(classifier, eps=eps)}
    with torch.no_grad():
        evaluation = run(attacks, x, np.eye(2)[Y], classifier, **options)
    assert evaluation.records["success"].tolist() == np.repeat(WITHIN_0_05, 2).tolist()
    assert evaluation.examples.x.ndim == 4


def test_loaders_and_memory_maps_give_the_records_of_an_array(tmp_path):
    expected = untimed(run(shard_size=4))
    np.save(tmp_path / "x.npy", X)
    assert_frame_equal(untimed(run(x=np.load(tmp_path / "x.npy", mmap_mode="r"), shard_size=4)), expected)
    data = TensorDataset(torch.from_numpy(X), torch.from_numpy(Y))
    for source in (DataLoader(data, batch_size=3), data, iter([(X[:9], Y[:9]), (X[9:], Y[9:])])):
        assert_frame_equal(untimed(run(x=source, y=None, shard_size=4)), expected)


def test_memory_does_not_grow_with_the_images():
    shape = (3, 128, 128)
    classifier = brightness_classifier(shape)

    def peak(count):
        x = np.broadcast_to(np.float32(0.51), (count, *shape))
        tracemalloc.start()
        run({"a": towards_grey(0.05)}, x, np.ones(count, int), classifier, metrics="linf", shard_size=16)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak(160) < 1.2 * peak(32)


def test_the_seed_fixes_arts_draws_and_the_callers_state_is_kept():
    classifier = brightness_classifier()
    classifier.model.train()

    def draws():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()  # noqa: NPY002

    before = draws()
    first, again, other = (untimed(run(classifier=classifier, seed=seed)) for seed in (0, 0, 1))
    assert draws() == before
    assert classifier.model.training
    assert_frame_equal(first, again, check_exact=True)
    assert not first.equals(other)


@pytest.mark.filterwarnings("ignore::art_ext.evaluation.SanityWarning")
def test_an_attack_carries_no_state_between_shards():
    classifier = brightness_classifier()
    attack = SpatialTransformation(classifier, max_translation=20, num_translations=3)
    run({"a": attack}, classifier=classifier, shard_size=5)
    assert attack.attack_trans_x is None


class Rounded(torch.nn.Module):
    def forward(self, x):
        return (x * 255).round() / 255


def weak_whole(classifier):
    """One half step, and a flow too small to help, miss the two images that are 0.03 and 0.04 from the boundary."""
    whole = ComposedAttack(classifier, Delta(0.05) >> Flow(0.01), max_iter=1, early_stop=False, eps_step=0.025)
    return {"part": FastGradientMethod(classifier, eps=0.05), "whole": whole}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"attacks": weak_whole}, "'whole' is weaker than a part.*'part' breaks 2"),
        ({"attacks": {"a": Scripted(lambda x: x + 1e-4, eps=0.5, norm="inf")}}, "Random noise does as well"),
        ({"attacks": {"a": Scripted(lambda x: x)}}, "every image unchanged"),
        ({"classifier": lambda: brightness_classifier(first=Rounded())}, "'ours': .*gradient masking"),
    ],
)
@pytest.mark.filterwarnings("default::art_ext.evaluation.SanityWarning")
def test_sanity_checks_warn(options, message, recwarn):
    with pytest.warns(SanityWarning, match=message):
        assert run(**options).warnings


def test_noise_is_no_concern_when_the_attack_leaves_no_survivor():
    attack = Scripted(lambda x: x - 0.01, eps=0.5, norm="inf")
    records = run({"a": attack}, np.full_like(X, 0.5001)[:1], [1], seed=1).records
    assert records[["success", "noise_success"]].all(axis=None)


def test_nan_images_fail_and_out_of_range_images_are_clipped_before_judging():
    def one_bright_pixel(x):
        x[:, 0, 0, 0] = 1000
        return x

    with pytest.warns(SanityWarning) as caught:
        records = run({"nan": Scripted(lambda x: x * np.nan), "far": Scripted(one_bright_pixel)}).records
    assert [str(warning.message)[:20] for warning in caught] == ["'nan' returned NaN o", "'far' returned pixel"]
    assert not records["success"][:16].any()
    assert records["output"][:2].tolist() == ["nan", "clipped"]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"x": np.concatenate([X[:9], X[9:] * np.nan]), "shard_size": 2}, ValueError, "NaN"),
        ({"x": X * 255}, ValueError, "clip_values"),
        ({"x": X[:0], "y": Y[:0]}, ValueError, "no images"),
        ({"y": None}, ValueError, "true labels"),
        ({"y": Y[:3]}, ValueError, "3 labels for 10"),
        ({"x": iter([X]), "y": None}, ValueError, "must be a pair"),
        ({"x": iter([(X, Y + 5)]), "y": None}, ValueError, "out of range"),
        ({"metrics": ["sim"]}, ValueError, "no metric 'sim'"),
        ({"metrics": ["lpips"]}, ValueError, "at least 16 x 16"),
        ({"shard_size": 0}, ValueError, "shard_size"),
        ({"clip_values": (1, 0)}, ValueError, "low < high"),
        ({"attacks": {}}, TypeError, "at least one attack"),
        ({"attacks": {"a": DeltaAttack}}, TypeError, "attack object"),
        ({"attacks": {"worst case": towards_grey(1)}}, ValueError, "name must be"),
        ({"attacks": {"a": Scripted(None, targeted=True)}}, ValueError, "Pass `targets="),
        ({"attacks": {"a": Scripted(None, targeted=True)}, "targets": [0]}, ValueError, "`targets` has 1"),
        ({"targets": Y}, ValueError, "no attack is targeted"),
        ({"classifier": torch.nn.Linear(1, 1), "attacks": {}}, TypeError, "PyTorchClassifier"),
        ({"classifier": brightness_classifier(clip_values=None)}, ValueError, "need the pixel range"),
        ({"classifier": brightness_classifier(), "client": object()}, TypeError, "pass functions"),
        ({"attacks": {"a": Scripted(lambda x: x[0])}}, IncompleteEvaluationError, "returned shape"),
    ],
)
def test_bad_input_names_its_cause(options, error, message):
    with pytest.raises(error, match=message):
        run(**options)


def test_a_bad_batch_loses_only_its_own_shard():
    batches = iter([(X[:4], Y[:4]), (X[4:8] * np.nan, Y[4:8]), (X[8:], Y[8:])])
    with pytest.raises(IncompleteEvaluationError, match=r"images-00000004: ValueError.*NaN") as caught:
        run(x=batches, y=None, shard_size=4)
    assert caught.value.evaluation.records["image"].unique().tolist() == [0, 1, 2, 3, 8, 9]
    assert caught.value.evaluation.examples.x.shape == (4, *SHAPE)


def test_a_folder_resumes_the_same_run_and_refuses_any_other(tmp_path):
    classifier = brightness_classifier()
    attacks = real_attacks(classifier)
    options = {"attacks": attacks, "classifier": classifier, "folder": tmp_path, "shard_size": 4}
    first = run(**options)
    assert_frame_equal(run(**options).records, first.records, check_exact=True)  # Timings included.
    for change, cause in [({"seed": 1}, "seed"), ({"x": X[::-1]}, "other inputs"), ({"metrics": "l2"}, "metrics")]:
        with pytest.raises(ValueError, match=cause):
            run(**options | change)
    attacks["PGD"].set_params(max_iter=3)
    with pytest.raises(ValueError, match=r"\(attacks;"):
        run(**options)
    classifier.model[-1].bias.data += 1e-3
    with pytest.raises(ValueError, match="classifier"):
        run(**options)
