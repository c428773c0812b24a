"""Several models, any kind of attack, and a folder that grows and never gives a stale record."""

import shutil
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import torch
from art.attacks.evasion import AutoAttack, FastGradientMethod, HopSkipJump, SpatialTransformation
from art.defences.postprocessor import HighConfidence
from art.defences.preprocessor import SpatialSmoothing
from art.estimators.classification import BlackBoxClassifier
from art.estimators.classification.hugging_face import HuggingFaceClassifierPyTorch
from evaluation_cases import QUICK, SHAPE, Scripted, X, Y, brightness_classifier, real_attacks, towards_grey, untimed
from pandas.testing import assert_frame_equal
from torch.utils.data import DataLoader
from toys import toy

from art_ext import ComposedAttack, DeltaAttack, Evaluation, SanityWarning, StAdvAttack, Stage, evaluate, version
from art_ext.evaluation import IncompleteEvaluationError, read_records, summarise, write_records

pytestmark = pytest.mark.filterwarnings("error::art_ext.SanityWarning")
WITHIN_0_05 = [True] * 4 + [False] * 4 + [True] * 2
STEP = 0.05


def run(attacks=real_attacks, classifier=brightness_classifier, x=X, y=Y, **options):
    return evaluate(classifier, x, y, attacks, **QUICK | options)


class Apply(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def after(function, **options):
    return brightness_classifier(first=Apply(function), **options)


def steep():
    """Its scores differ, and its boundary is at 0.49 instead of 0.5."""
    return after(lambda x: 2 * x - 0.48)


def nudge(x, y):
    return x + STEP * np.sign(0.5 - x)


def test_each_model_has_its_own_worst_case():
    def attacks(classifier):
        return {"small": FastGradientMethod(classifier, eps=0.015), "large": FastGradientMethod(classifier, eps=0.025)}

    models = {"plain": brightness_classifier, "steep": steep()}
    evaluation = run(attacks, models)
    table = evaluation.summary().table
    assert table.index.tolist() == [(m, a) for m in models for a in ("small", "large", "worst case")]
    assert table["robust_accuracy"].tolist() == [0.7, 0.6, 0.6] * 2
    broken = evaluation.records.query("attack == 'small' and success and image < 8")
    assert broken[["image", "model"]].to_numpy().tolist() == [[0, "plain"], [1, "steep"]]
    assert not evaluation.records["transfer"].any()


def test_records_of_several_networks_do_not_pool():
    other = brightness_classifier()
    other.model[-1].bias.data += 0.1
    first = run({"a": nudge}).records
    assert len(summarise(pd.concat([first, run({"b": nudge}, other).records])).table) == 2
    assert "worst case" in summarise(pd.concat([first, run({"b": nudge}).records])).table.index
    with pytest.raises(ValueError, match="several networks"):
        summarise(pd.concat([first, run({"b": nudge}, after(lambda x: x - 0.05)).records]))


def test_a_transfer_attack_is_labelled_and_not_taken_for_masking():
    source = after(lambda x: 1 - x)
    wrapper = BlackBoxClassifier(lambda x: np.eye(2)[source.predict(x).argmax(1)], SHAPE, 2, clip_values=(0, 1))
    attacks = {"idle": Scripted(lambda x: x, estimator=source), "boxed": Scripted(lambda x: x, estimator=wrapper)}
    evaluation = run(attacks)
    assert evaluation.records["transfer"].all()
    assert "idle (transfer)" in repr(evaluation.summary())
    assert "transfer" in evaluation.summary().to_latex(grid=True)
    with pytest.warns(SanityWarning, match="masked"):
        assert not run(attacks, source, y=1 - Y).records["transfer"].any()


def test_functions_and_arrays_are_attacks():
    def in_torch(x, y):
        x.requires_grad_()
        return x - 0.05 * torch.autograd.grad((x.mean((1, 2, 3)) * (2 * y - 1)).sum(), x)[0].sign()

    attacks = {"numpy": nudge, "torch": in_torch, "array": nudge(X, Y), "tensor": torch.from_numpy(nudge(X, Y))}
    records = run(attacks, shard_size=3).records
    assert records["success"].tolist() == np.repeat(WITHIN_0_05, 4).tolist()
    np.testing.assert_allclose(records["linf"][:32], 0.05, rtol=1e-5)
    for array, message in [(X[:9], "9 rows for 10"), (X[:, 0], "has shape"), (np.uint8(255 * X), "Scale it")]:
        with pytest.raises(ValueError, match=message):
            run({"a": array})


@pytest.mark.filterwarnings("ignore:.*Random noise")
def test_a_black_box_classifier_and_attack(tmp_path):
    box = BlackBoxClassifier(lambda x: np.eye(2)[1 * (x.mean((1, 2, 3)) > 0.5)], SHAPE, 2, clip_values=(0, 1))
    attacks = {"HSJ": HopSkipJump(box, max_iter=1, max_eval=10, init_eval=10), "nudge": nudge}
    records = run(attacks, box, folder=tmp_path).records
    assert records.query("attack == 'nudge'")["success"].tolist() == WITHIN_0_05
    assert records.query("attack == 'HSJ'")["success"][:4].all()
    assert_frame_equal(run(attacks, box, folder=tmp_path).records, records)


def test_a_metric_is_a_function(tmp_path):
    def total(x, x_adv):
        return np.abs(x - x_adv).sum((1, 2, 3))

    metrics = ["linf", total, {"=Δ²": lambda x, x_adv: (x - x_adv).flatten(1).pow(2).sum(1)}]
    write_records(run({"a": nudge}, metrics=metrics, folder=tmp_path).records, tmp_path / "records.csv")
    for records in (Evaluation.load(tmp_path).records, read_records(tmp_path / "records.csv")):
        medians = summarise(records).table.filter(regex="median$").loc["a"].to_dict()
        assert medians == pytest.approx({"linf_median": 0.05, "total_median": 7.2, "=Δ²_median": 0.36}, rel=1e-4)
    with pytest.raises(ValueError, match=r"\(metrics; 'total' differs"):
        run({"a": nudge}, metrics=[*metrics[::2], {"total": lambda x, x_adv: 2 * total(x, x_adv)}], folder=tmp_path)
    for metric, message in [({"label": total}, "cannot be named"), (lambda x, x_adv: x - x_adv, "one value per")]:
        with pytest.raises(ValueError, match=message):
            run(metrics=metric)


def test_a_loader_may_yield_dicts():
    items = [{"pixel_values": x, "Label": y, "path": f"{y}.png"} for x, y in zip(X, Y, strict=True)]
    records = run({"a": nudge}, x=DataLoader(items, batch_size=3), y=None).records
    assert records["success"].tolist() == WITHIN_0_05
    assert records["file"].tolist() == [f"{y}.png" for y in Y]


def test_an_abstention_is_no_class():
    classifier = after(lambda x: x, postprocessing_defences=HighConfidence(0.025))
    records = run({"a": towards_grey(0.001)}, classifier).records
    assert records["clean_prediction"].tolist() == [-1, -1, 1, 0, 1, 0, 1, 0, -1, 1]
    votes = BlackBoxClassifier(lambda x: np.eye(2)[[0] * len(x)] * (x[:, 0, 0, :1] < 0.47), SHAPE, 2, (0, 1))
    records = run({"a": nudge(X, Y)}, votes).records
    assert records["clean_prediction"].tolist() == [-1, -1, -1, 0, -1, 0, -1, 0, -1, -1]
    assert records["prediction"][[3, 5]].tolist() == [-1, 0]


@pytest.mark.parametrize(("norm", "eps"), [(np.inf, 0.025), ("L2", 0.3)])
def test_an_attack_is_held_to_its_own_eps(norm, eps):
    with pytest.warns(SanityWarning, match="beyond its own eps for 8 images"):
        records = run({"a": Scripted(lambda x: nudge(x, Y), eps=eps, norm=norm)}).records
    assert records["success"][:8].tolist() == [True] * 2 + [False] * 6
    np.testing.assert_allclose(records["linf"][:8], 0.025, rtol=1e-5)


@pytest.mark.parametrize("member", [StAdvAttack, SpatialTransformation, lambda c: DeltaAttack(c, eps=0.1)])
def test_an_ensemble_that_would_discard_results_is_refused(member):
    with pytest.raises(ValueError, match="auto_attack"):
        run(lambda classifier: {"a": AutoAttack(classifier, eps=0.05, eps_step=0.01, attacks=[member(classifier)])})


def test_a_budget_in_other_units_is_questioned():
    with pytest.warns(SanityWarning, match="eps=8 is the whole of a pixel range"):
        run(lambda classifier: {"a": FastGradientMethod(classifier, eps=8.0)})


def test_scores_that_depend_on_the_batch_are_questioned():
    with pytest.warns(SanityWarning, match="other images of a batch"):
        run({"a": nudge}, after(lambda x: x + 0.1 * (x.mean() - 0.5)))


@pytest.mark.parametrize(("own", "given"), [(3, None), (None, 3)])
def test_no_pass_exceeds_a_batch_size_that_the_user_set(own, given, tmp_path):
    sizes = []

    def seen(x, *_):
        sizes.append(len(x))
        return x

    def attacks(classifier):
        return {"a": DeltaAttack(classifier, 0.05, batch_size=own, max_iter=5), "b": lambda x, y: nudge(seen(x), y)}

    run(attacks, after(seen), metrics=lambda x, _: seen(x)[:, 0, 0, 0], batch_size=given, folder=tmp_path)
    assert max(sizes) == 3


def test_a_prediction_that_the_attack_made_serves_only_for_its_own_model():
    passed = []

    class Telling(DeltaAttack):
        def run(self, x, y):
            result = super().run(x, y)
            passed.clear()
            return result

    source = after(lambda x: passed.append(len(x)) or x)
    attacks = {"a": Telling(source, 0.05, max_iter=10)}
    assert run(attacks, source).records["success"].tolist() == WITHIN_0_05
    assert sum(passed) == 8  # The random noise.
    other = after(lambda x: x + 0.15)
    assert run(attacks, other, X[:1], Y[:1]).records["prediction"].tolist() == [1]


def test_a_shard_fills_the_attacks_batch():
    sizes = []
    attack = Scripted(lambda x: sizes.append(len(x)) or x - 0.02, batch_size=600)
    run({"a": attack}, x=X[[0] * 700], y=[1] * 700, metrics="linf")
    assert sizes == [600, 100]


def test_only_what_is_new_is_computed(tmp_path):
    attacked = {"a": [], "b": []}

    def logging(name):
        return lambda x, y: attacked[name].extend(x[:, 0, 0, 0]) or nudge(x, y)

    def study(models, names, count, **options):
        attacks = {name: logging(name) for name in names} | {"array": nudge(X, Y)[:count]}
        return run(attacks, models, X[:count], Y[:count], **{"folder": tmp_path, "shard_size": 4} | options)

    one, two = {"m": brightness_classifier}, {"m": brightness_classifier, "n": steep}
    study(one, "ab", 3)
    study(one, "ab", 7, shard_size=2)
    assert attacked["a"] == attacked["b"] == X[:7, 0, 0, 0].tolist()
    grown = study(two, "abab", 10)
    assert (len(attacked["a"]), len(study(one, "b", 5).records), len(attacked["a"])) == (16, 10, 16)
    loaded, fresh = Evaluation.load(tmp_path), study(two, "ab", 10, folder=None)
    assert_frame_equal(loaded.records, grown.records, check_exact=True)
    assert_frame_equal(*(untimed(each).drop(columns="noise_success") for each in (loaded, fresh)), check_exact=True)
    assert np.array_equal(loaded.examples.x_adv["n", "b"], fresh.examples.x_adv["n", "b"])


def test_a_failing_attack_discards_nothing_else(tmp_path):
    with pytest.raises(IncompleteEvaluationError, match="'b' on images-00000000: ZeroDivisionError") as caught:
        run({"a": nudge, "b": lambda x, y: 1 / 0}, folder=tmp_path)
    finished = caught.value.evaluation.records
    assert finished["success"].tolist() == WITHIN_0_05
    repaired = run({"a": nudge, "b": nudge}, folder=tmp_path).records
    assert repaired["seconds"][::2].tolist() == finished["seconds"].tolist()


class Buffered(torch.nn.Module):
    def __init__(self, shift):
        super().__init__()
        self.register_buffer("shift", torch.tensor(shift), persistent=False)

    def forward(self, x):
        return x + self.shift


def hugging_face(shift):
    model = brightness_classifier().model
    model.register_forward_hook(lambda _, __, scores: type("Output", (), {"logits": scores}))
    processor = torch.nn.Sequential(Buffered(shift))
    return HuggingFaceClassifierPyTorch(
        model, torch.nn.CrossEntropyLoss(), SHAPE, 2, clip_values=(0, 1), processor=processor
    )


def smoothing(applied):
    return SpatialSmoothing(3, channels_first=True, apply_predict=applied)


MODELS = {
    "buffer": lambda changed: brightness_classifier(first=Buffered(0.002 * changed)),
    "code": lambda changed: after((lambda x: x.square() + 0.25) if changed else (lambda x: x)),
    "gradient": lambda changed: after((lambda x: x.detach() + 0 * x) if changed else (lambda x: x)),
    "processor": lambda changed: hugging_face(0.002 * changed),
    "defence": lambda changed: brightness_classifier(preprocessing_defences=smoothing(changed)),
}


@pytest.mark.parametrize("build", MODELS)
def test_a_changed_model_is_refused(build, tmp_path):
    first = run({"a": nudge}, MODELS[build](False), folder=tmp_path)
    assert_frame_equal(run({"a": nudge}, MODELS[build](False), folder=tmp_path).records, first.records)
    with pytest.raises(ValueError, match=r"other settings \(classifier;"):
        run({"new": nudge}, MODELS[build](True), folder=tmp_path)


@dataclass(frozen=True, slots=True)
class Brightness(Stage):
    _gain: float

    def shape(self, image_shape):
        return (1, 1, 1)

    def bounds(self):
        return -0.05, 0.05

    def apply(self, x, params, pixel_range):
        return x + self._gain * params


class Private:
    def __init__(self, step):
        self._step = step

    def generate(self, x, y):
        return x + self._step * np.sign(0.5 - x)


def from_environment(classifier, size, monkeypatch):
    """A stage whose behaviour no attribute shows."""
    import os

    class Hidden(Brightness):
        def apply(self, x, params, pixel_range):
            return x + float(os.environ["GAIN"]) * params

    monkeypatch.setenv("GAIN", str(20 * size))
    return ComposedAttack(classifier, Hidden(1), max_iter=5)


ATTACKS = {
    "default": lambda _, size, __: lambda x, y, step=size: x + step * np.sign(0.5 - x),
    "closure": lambda _, size, __: lambda x, y: x + size * np.sign(0.5 - x),
    "global": lambda _, size, monkeypatch: monkeypatch.setitem(globals(), "STEP", size) or (lambda x, y: nudge(x, y)),
    "by any name": lambda _, batch_size, __: lambda x, y: x + batch_size * np.sign(0.5 - x),
    "nested name": lambda _, size, __: Scripted(lambda x, own={"verbose": size}: x + own["verbose"] * np.sign(0.5 - x)),
    "private": lambda _, size, __: Private(size),
    "slots": lambda classifier, size, _: ComposedAttack(classifier, Brightness(20 * size), max_iter=5),
    "behaviour": from_environment,
    "source": lambda _, size, __: FastGradientMethod(after(lambda x: x + size), eps=0.05),
    "array": lambda _, size, __: X + size * np.sign(0.5 - X),
}


@pytest.mark.parametrize("build", ATTACKS)
def test_a_changed_attack_is_refused(build, tmp_path, monkeypatch):
    def study(size):
        return run(lambda classifier: {"a": ATTACKS[build](classifier, size, monkeypatch)}, folder=tmp_path).records

    assert_frame_equal(study(0.05), study(0.05))
    with pytest.raises(ValueError, match=rf"{tmp_path.name} .*'a'"):
        study(0.045)


def test_another_version_is_refused_and_still_loads(tmp_path, monkeypatch):
    written = version.__version__
    run(folder=tmp_path)
    monkeypatch.setattr(version, "__version__", "99")
    with pytest.raises(ValueError, match=rf"\(version; it has {written}, not 99"):
        run(folder=tmp_path)
    assert set(Evaluation.load(tmp_path).records["version"]) == {written}


def test_rounding_batch_size_and_verbose_do_not_block_a_resume(tmp_path):
    def attacks(**options):
        return lambda classifier: {
            "ours": DeltaAttack(classifier, 0.05, max_iter=5, **options),
            "FGM": FastGradientMethod(classifier, eps=0.05, batch_size=options["batch_size"]),
        }

    first = run(attacks(batch_size=2, verbose=True), after(lambda x: x), folder=tmp_path)
    again = run(attacks(batch_size=5, verbose=False), after(lambda x: x * (1 + 2e-6)), folder=tmp_path, batch_size=7)
    assert_frame_equal(again.records, first.records, check_exact=True)


def test_probing_leaves_the_models_gradients_alone(tmp_path):
    classifier = brightness_classifier()
    bias = classifier.model[-1].bias
    bias.grad = torch.ones(2)
    run({"a": nudge}, classifier, folder=tmp_path)
    assert (bias.grad.tolist(), classifier.model[-1].weight.grad) == ([1, 1], None)


def test_damage_to_any_file_is_named_or_harmless(tmp_path):
    expected = run({"a": nudge}, folder=tmp_path, metrics="linf", keep=1).records
    refusals = []
    for path in list(tmp_path.iterdir()):
        content = path.read_bytes()
        places = {*range(0, len(content), 97), *range(max(0, len(content) - 300), len(content), 3)}
        for damaged in [
            content[:9],
            *(content[:at] + bytes([content[at] ^ 0x41]) + content[at + 1 :] for at in places),
        ]:
            path.write_bytes(damaged)
            try:
                assert_frame_equal(Evaluation.load(tmp_path).records, expected, check_exact=True)
            except ValueError as error:
                refusals.append(path.name in str(error))
        path.write_bytes(content)
    assert len(refusals) > 50
    assert all(refusals)
    (tmp_path / "manifest.json").unlink()
    assert_frame_equal(run({"a": nudge}, folder=tmp_path, metrics="linf", keep=1).records, expected)


@pytest.mark.parametrize("other", [{"x": X + 0.001}, {"classifier": {"m": steep}}, {"seed": 1}])
def test_a_shard_from_another_study_is_refused(tmp_path, other):
    options = {"attacks": {"a": nudge}, "classifier": {"m": brightness_classifier}}
    run(**options, folder=tmp_path / "one")
    run(**options | other, folder=tmp_path / "two")
    shutil.copytree(tmp_path / "two", tmp_path / "one", dirs_exist_ok=True)
    with pytest.raises(ValueError, match=r"other (inputs|settings)"):
        Evaluation.load(tmp_path / "one")


def test_a_study_that_is_not_whole_says_so(tmp_path):
    run({"a": nudge}, folder=tmp_path)
    run({"b": nudge}, x=X[:4], y=Y[:4], folder=tmp_path)
    with pytest.warns(SanityWarning, match="'b' has 4 of 10"):
        Evaluation.load(tmp_path)
    with pytest.raises(FileNotFoundError, match="holds no records"):
        Evaluation.load(tmp_path / "absent")


def test_an_attack_may_itself_evaluate():
    built = []

    def transferred(x, y):
        return run({"inner": nudge}, x=x, y=y, keep=len(x)).examples.x_adv["inner"]

    records = run({"a": transferred}, lambda: built.append(1) or brightness_classifier(), shard_size=4).records
    assert (records["success"].tolist(), len(built)) == (WITHIN_0_05, 1)


def test_a_metric_may_assert_that_it_gets_tensors_and_give_a_batchs_mean():
    def mean_change(x, x_adv):
        assert torch.is_tensor(x)
        return (x - x_adv).abs().mean()

    records = run({"a": lambda x, y: 1 - x}, metrics=mean_change).records
    np.testing.assert_allclose(records["mean_change"][:8], np.abs(1 - 2 * X[:8, 0, 0, 0]), atol=1e-6)


@pytest.mark.parametrize("streamed", [False, True])
def test_targets_that_are_the_labels_are_refused(streamed, tmp_path):
    data = {"x": iter([(X, Y)]), "y": None} if streamed else {}
    with pytest.raises(ValueError, match="nothing to do"):
        run(lambda classifier: {"a": DeltaAttack(classifier, targeted=True)}, targets=Y, folder=tmp_path, **data)
    assert not list(tmp_path.iterdir())


def test_an_attack_that_aims_at_its_own_targets_is_refused_or_questioned():
    classifier, x, y = toy()
    aim = FastGradientMethod(classifier, eps=0.3, targeted=True)
    attack = Scripted(lambda x: aim.generate(x, (classifier.predict(x).argmax(1) + 2) % 4), targeted=True)
    with pytest.warns(SanityWarning) as caught:
        run({"a": attack}, classifier, x, y, targets=(y + 1) % 4)
    assert any("reached none of its targets" in str(each.message) for each in caught)
    attack = pytest.importorskip("torchattacks").PGD(classifier.model)
    attack.set_mode_targeted_least_likely(quiet=True)
    with pytest.raises(ValueError, match="picks its own targets"):
        run({"a": attack}, classifier, x, y, targets=(y + 1) % 4)
    attack.set_mode_targeted_by_label(quiet=True)
    assert run({"a": attack}, classifier, x, y, targets=(y + 1) % 4).records["success"].mean() > 0.5
