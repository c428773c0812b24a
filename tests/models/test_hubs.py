"""A published model gets its publisher's pixels and class names."""

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image

from art_ext.cli import main
from art_ext.data import image_folder, sample_images
from art_ext.models import hub_classifier, imagenet_classifier, torch_classifier


@pytest.fixture(scope="module")
def photo():
    """A bull mastiff, 310 x 233 px."""
    return Image.fromarray(np.uint8(255 * sample_images()[0][0].transpose(1, 2, 0))).resize((310, 233))


def scores_and_label(classifier, photo, folder, name):
    (folder / "photos" / name).mkdir(parents=True, exist_ok=True)
    photo.save(folder / "photos" / name / "a.png")
    image, label = image_folder(folder / "photos", like=classifier)[0]
    np.testing.assert_array_equal(image, (255 * image).round() / 255)
    return classifier.predict(image[None].numpy())[0], label


@torch.no_grad()
def by_timm(network, photo):
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    return network.eval()(transform(photo)[None])[0]


@torch.no_grad()
def by_transformers(name, photo):
    inputs = transformers.AutoImageProcessor.from_pretrained(name)(photo, return_tensors="pt")
    return transformers.AutoModelForImageClassification.from_pretrained(name)(**inputs).logits[0]


@pytest.mark.parametrize("load", [hub_classifier, imagenet_classifier])
def test_timms_own_pipeline(load, photo, tmp_path):
    scores, label = scores_and_label(load("timm/resnet18.a1_in1k"), photo, tmp_path, "bull_mastiff")
    np.testing.assert_allclose(scores, by_timm(timm.create_model("resnet18.a1_in1k", True), photo), atol=1e-3)
    assert scores.argmax() == label == 243


@pytest.mark.slow
def test_transformers_own_pipeline(photo, tmp_path):
    scores, label = scores_and_label(hub_classifier("microsoft/resnet-50"), photo, tmp_path, "n02108422")
    np.testing.assert_allclose(scores, by_transformers("microsoft/resnet-50", photo), atol=1e-3)
    assert scores.argmax() == label == 243


@pytest.mark.parametrize("crop_mode", ["center", "squash", "border"])
def test_a_timm_module_brings_its_transform_and_names(crop_mode, photo, tmp_path):
    overlay = {"crop_mode": crop_mode, "crop_pct": 0.8, "label_names": ["dog", "cat"]}
    network = timm.create_model("test_vit", num_classes=2, pretrained_cfg_overlay=overlay)
    scores, label = scores_and_label(torch_classifier(network), photo, tmp_path, "cat")
    np.testing.assert_allclose(scores, by_timm(network, photo), atol=1e-5)
    assert label == 1


def test_a_saved_model_with_a_background_class_and_reversed_channels(photo, tmp_path):
    names = dict(enumerate(["background", *timm.data.ImageNetInfo().label_descriptions()]))
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1], id2label=names)
    transformers.ResNetForImageClassification(config).save_pretrained(tmp_path / "model")
    transformers.MobileViTImageProcessor().save_pretrained(tmp_path / "model")
    classifier = hub_classifier(tmp_path / "model")
    scores, label = scores_and_label(classifier, photo, tmp_path, "n02108422")
    np.testing.assert_allclose(scores, by_transformers(tmp_path / "model", photo), atol=1e-5)
    colours = image_folder(tmp_path / "photos", like=classifier)[0][0].mean((1, 2))
    assert (label, colours.argsort().tolist()) == (244, np.asarray(photo).mean((0, 1)).argsort().tolist())


def test_a_subset_keeps_those_scores_and_names_in_its_order(photo, tmp_path):
    whole, _ = scores_and_label(hub_classifier("timm/resnet18.a1_in1k"), photo, tmp_path, "n02108422")
    classifier = hub_classifier("timm/resnet18.a1_in1k", subset=[701, "bull mastiff", "n01440764"])
    scores, label = scores_and_label(classifier, photo, tmp_path, "n02108422")
    assert (scores.tolist(), label, classifier.nb_classes) == (whole[[701, 243, 0]].tolist(), 1, 3)
    for subset in ([1], [1, 1, 2], [0, 4], [-1, 0], ["cat", "dog"]):
        with pytest.raises(ValueError, match="`subset`"):
            torch_classifier(torch.nn.Flatten(), (1, 2, 2), subset=subset)


def test_a_published_part_that_would_get_raw_pixels_is_asked_about():
    model = torch.nn.Sequential(timm.create_model("test_resnet"), torch.nn.Softmax(1))
    with pytest.raises(ValueError, match="`mean` and `std`"):
        torch_classifier(model, (3, 32, 32))
    assert torch_classifier(model, (3, 32, 32), mean=0).nb_classes == 1000
    assert torch_classifier(model.insert(0, torch.nn.BatchNorm2d(3, 0.5)), (3, 32, 32)).nb_classes == 1000


@pytest.mark.parametrize(
    "load",
    [
        lambda: hub_classifier("facebook/dinov2-small"),
        lambda: torch_classifier(timm.create_model("test_resnet", num_classes=0)),
        lambda: imagenet_classifier("timm/fastvit_mci0.apple_mclip", pretrained=False),
    ],
)
def test_an_embedding_model_is_refused(load):
    with pytest.raises(ValueError, match="embeddings"):
        load()


@pytest.mark.slow
def test_the_command_says_what_a_published_model_gets(photo, tmp_path, capsys):
    (tmp_path / "photos" / "bull mastiff").mkdir(parents=True)
    photo.save(tmp_path / "photos" / "bull mastiff" / "a.png")
    paths = ["--images", str(tmp_path / "photos"), "--out", str(tmp_path / "out")]
    assert main(["evaluate", "--model", "microsoft/resnet-50", *paths, "--eps", "4/255", "--metrics", "linf"]) == 0
    assert (
        "224 x 224 px, cropped as its publisher does; mean 0.485 0.456 0.406, std 0.229 0.224 0.225; classes by their "
        "names: 243 = bull mastiff"
    ) in capsys.readouterr().out
