"""The attacks inside ART's real classes."""

import numpy as np
import pytest
import torch
from art.attacks.evasion import AutoAttack, ProjectedGradientDescent
from art.defences.postprocessor import Rounded
from art.defences.preprocessor import FeatureSqueezing, JpegCompression, SpatialSmoothing
from art.defences.preprocessor.preprocessor import PreprocessorPyTorch
from art.defences.trainer import (
    AdversarialTrainer,
    AdversarialTrainerAWPPyTorch,
    AdversarialTrainerOAATPyTorch,
    AdversarialTrainerTRADESPyTorch,
)
from art.estimators.classification.hugging_face import HuggingFaceClassifierPyTorch
from art.metrics import adversarial_accuracy
from art.preprocessing.expectation_over_transformation import EoTGaussianNoisePyTorch
from toys import SHAPE, THREATS, Net, images, learner, patterns, toy, wrap

from art_ext import ComposedAttack, Delta, DeltaAttack, DeltaStAdvAttack, Flow, StAdvAttack, auto_attack

pytestmark = pytest.mark.filterwarnings("error::art_ext.GradientMaskingWarning")


@pytest.fixture(autouse=True)
def seeded(tmp_path, monkeypatch):
    np.random.seed(0)  # noqa: NPY002 - ART draws from the global generator.
    torch.manual_seed(0)
    # ART leaves the weights of copied estimators under the home folder, where its worker processes look too.
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr("art.config.ART_DATA_PATH", str(tmp_path / ".art" / "data"))


def fooled(classifier, x, y):
    return classifier.predict(x).argmax(1) != y


def test_auto_attack_keeps_the_warps_that_an_lp_bound_drops():
    classifier, x, y = toy()
    attacks = [ProjectedGradientDescent(classifier, eps=1e-5, eps_step=1e-5, max_iter=1), StAdvAttack(classifier)]
    assert not fooled(classifier, AutoAttack(classifier, eps=1e-4, attacks=attacks).generate(x, y), y).any()
    assert fooled(classifier, auto_attack(classifier, attacks).generate(x, y), y).all()
    assert fooled(classifier, auto_attack(classifier).generate(x, y), y).all()
    with pytest.raises(TypeError, match="drop warped"):
        auto_attack(classifier, eps=8 / 255)


@pytest.mark.parametrize("options", [{"targeted": True}, {"parallel_pool_size": 1}])
@pytest.mark.slow
def test_auto_attack_targeted_and_parallel(options, caplog):
    classifier, x, y = toy()
    attack = ComposedAttack(classifier, THREATS["all"], max_iter=30)
    expected = attack.run(x, y).success
    x_adv = auto_attack(classifier, [attack], **options).generate(x, y)
    assert 0 < expected.sum() < len(x)
    assert fooled(classifier, x_adv, y)[expected].all()
    assert "Error completing attack" not in caplog.text


def test_adversarial_accuracy_is_the_share_that_survives():
    classifier, x, y = toy()
    attack = ComposedAttack(classifier, THREATS["flow"])
    assert adversarial_accuracy(classifier, x, np.eye(4)[y], attack_crafter=attack) == 1 - attack.run(x).success.mean()


@pytest.mark.parametrize("build", [DeltaStAdvAttack, lambda c: ComposedAttack(c, Delta(0.3) >> Flow(0))])
def test_set_params_takes_effect_and_rolls_back(build):
    classifier, x, y = toy(4)
    attack = build(classifier)
    attack.set_params(eps=0.002, max_iter=3, early_stop=False, eps_step=0.002, verbose=False)
    for bad in ({"max_iter": 9, "eps": -1}, {"eps": 0.5, "max_iter": 0}, {"eps": 0.5, "unknown": 1}):
        with pytest.raises(ValueError, match=r"eps|max_iter|unknown"):
            attack.set_params(**bad)
    result = attack.run(x, y)
    assert (attack.eps, attack.max_iter) == (0.002, 3)
    assert np.abs(result.params[0]).max() == np.float32(0.002)
    assert (result.gradient_passes == 3).all()


def train_madry(classifier, attack, x, y):
    AdversarialTrainer(classifier, attack, ratio=1.0).fit(x, y, batch_size=64, nb_epochs=8)


def train_trades(classifier, attack, x, y):
    AdversarialTrainerTRADESPyTorch(classifier, attack, beta=6.0).fit(x, y, batch_size=64, nb_epochs=8)


def train_awp(classifier, attack, x, y):
    trainer = AdversarialTrainerAWPPyTorch(classifier, learner(), attack, "PGD", gamma=0.001, beta=6.0, warmup=1)
    trainer.fit(x, y, validation_data=(x[:8], y[:8]), batch_size=64, nb_epochs=8)


def train_oaat(classifier, attack, x, y):
    settings = {
        "norm": "inf",
        "epsilon": 0.08,
        "i_epsilon": 0.06,
        "i_lpips_weight": 0.0,
        "alpha": 0.5,
        "max_iter": 3,
        "lr": 0.02,
        "momentum": 0.9,
    }
    settings |= {
        "weight_decay": 0.0,
        "beta": 3.0,
        "beta_final": 6.0,
        "lpips_weight": 1.0,
        "mixup_alpha": 0.45,
        "mixup_epsilon": 0.1,
    }
    settings |= {"alternate_iter_eps": 1.0, "swa_save_epoch": 0, "list_swa_epoch": [0], "list_swa_tau": [0.9]}
    settings |= {"awp_gamma": 0.001, "awp_warmup": 1, "oaat_warmup": 0, "load_swa_model_tau": 0.9, "models_path": None}
    settings |= {"layer_names_activation": ["layers"], "lr_schedule": "linear"}
    trainer = AdversarialTrainerOAATPyTorch(classifier, learner(), learner(), [learner()], attack, settings)
    trainer.fit(x, y, validation_data=(x[:8], y[:8]), batch_size=64, nb_epochs=8)


@pytest.mark.parametrize("train", [train_madry, train_trades, train_awp, train_oaat])
def test_robust_accuracy_rises_under_arts_trainers(train):
    (x, y), (x_test, y_test), classifier = patterns(512), patterns(100, seed=1), learner()
    classifier.fit(x, np.eye(2)[y], nb_epochs=3)
    judge = DeltaStAdvAttack(classifier, 0.06, 0.1, max_iter=20)
    before = 1 - judge.run(x_test, y_test).success.mean()
    train(classifier, DeltaStAdvAttack(classifier, 0.06, 0.1, early_stop=False, max_iter=3), x, np.eye(2)[y])
    assert 1 - judge.run(x_test, y_test).success.mean() > before + 0.3


class Posterise(PreprocessorPyTorch):
    def __init__(self):
        super().__init__(device_type="cpu", apply_predict=True)

    def forward(self, x, y=None):
        return (x * 31).round() / 31, y

    def estimate_forward(self, x, y=None):
        return x


DEFENCES = {
    "jpeg": lambda: JpegCompression((0, 1), quality=90, channels_first=True),
    "smoothing": lambda: SpatialSmoothing(window_size=2, channels_first=True, clip_values=(0, 1)),
    "torch": Posterise,
}


@pytest.mark.parametrize("name", DEFENCES)
def test_defences_are_attacked_through_bpda(name):
    preprocessing = (np.float32([0.1, 0, -0.1]), np.float32([1, 0.9, 1.1]))
    classifier, x, y = toy(preprocessing_defences=DEFENCES[name](), preprocessing=preprocessing)
    result = DeltaAttack(classifier, 0.06, max_iter=40).run(x, y)
    np.testing.assert_array_equal(fooled(classifier, result.x_adv, y), result.success)
    assert result.success.mean() > 0.85


def test_a_defence_that_returns_float64():
    classifier, x = wrap(Net(), preprocessing_defences=FeatureSqueezing((0, 1), bit_depth=4)), images(8)
    squeezed = wrap(Net(before=lambda batch: (batch * 15).round() / 15))
    y = squeezed.predict(x).argmax(1)
    result = DeltaAttack(classifier, 0.06).run(x, y)
    assert result.success.all()
    assert fooled(squeezed, result.x_adv, y).all()


def test_training_only_steps_numpy_standardisation_and_postprocessing_change_nothing():
    preprocessing = (np.float32([0.1, 0, -0.1]), np.float32([1, 0.9, 1.1]))
    plain, x, y = toy(preprocessing=preprocessing)
    jpeg = JpegCompression((0, 1), quality=1, channels_first=True, apply_predict=False)
    classifier = wrap(Net(), preprocessing_defences=jpeg, postprocessing_defences=Rounded(decimals=6))
    classifier.set_params(preprocessing=preprocessing)
    expected, result = (DeltaAttack(each, 0.005).run(x, y) for each in (plain, classifier))
    np.testing.assert_array_equal(result.x_adv, expected.x_adv)
    np.testing.assert_array_equal(result.success, expected.success)


def test_eot_samples_are_averaged_per_image():
    plain, x, y = toy(6)
    noise = EoTGaussianNoisePyTorch(nb_samples=4, clip_values=(0.0, 1.0), std=(0.02, 0.02))
    result = DeltaAttack(wrap(Net(), preprocessing_defences=noise), 0.06, max_iter=30).run(x, y)
    assert result.success.shape == (6,)
    assert result.success.all()
    assert fooled(plain, result.x_adv, y).all()


def test_hugging_face_classifier_is_attacked_through_its_processor():
    from transformers import ViTConfig, ViTForImageClassification

    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    model = ViTForImageClassification(
        ViTConfig(image_size=8, patch_size=4, num_labels=4, initializer_range=0.3, **sizes)
    )
    classifier = HuggingFaceClassifierPyTorch(
        model,
        torch.nn.CrossEntropyLoss(),
        SHAPE,
        4,
        clip_values=(0, 1),
        processor=lambda batch: torch.nn.functional.interpolate(1 - 2 * batch, size=8, mode="bilinear"),
    )
    x = images(8)
    x_adv = DeltaStAdvAttack(classifier).generate(x)
    assert fooled(classifier, x_adv, classifier.predict(x).argmax(1)).all()
