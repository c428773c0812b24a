import socket
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest
import timm
import torch
from toys import SHAPE, Net, images

from art_ext.data import load_cifar10, sample_images
from art_ext.models import NASNET, ResNet32, cifar10_classifier, describe_device, imagenet_classifier, torch_classifier


@pytest.mark.parametrize(
    ("network", "correct"), [("normal", 185), ("delta", 174), ("stadv", 175), ("stadv_delta", 172)]
)
def test_checkpoints_keep_their_accuracy(data_folder, network, correct):
    x, y = load_cifar10(count=200)
    classifier = cifar10_classifier(network)
    assert not classifier.model.training
    assert (classifier.predict(x, batch_size=50).argmax(axis=1) == y).sum() == correct


def test_a_saved_state_dict_loads_and_is_normalised_by_art(tmp_path):
    torch.manual_seed(0)
    model = ResNet32().eval()
    torch.save(model.state_dict(), tmp_path / "mine.pt")
    x = sample_images("cifar10")[0][:2]
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    expected = model((torch.from_numpy(x) - mean) / std).detach()
    for path in (tmp_path / "mine.pt", str(tmp_path / "mine.pt")):
        np.testing.assert_allclose(cifar10_classifier(path).predict(x), expected, atol=1e-3)


@pytest.mark.parametrize(
    "content",
    [
        {"linear.bias": torch.zeros(10)},
        torch.zeros(3),
        Fraction(1, 2),
        b"",
        b"hello",
        b"PK\x03\x04 cut short",
    ],
    ids=["partial", "tensor", "object", "empty", "text", "truncated"],
)
def test_other_files_are_refused(tmp_path, content):
    path = tmp_path / "other.pt"
    if isinstance(content, bytes):
        path.write_bytes(content)
    else:
        torch.save(content, path)
    with pytest.raises(ValueError, match="holds no ResNet32 weights"):
        cifar10_classifier(path)


def test_good_weights_beside_a_pickled_object_are_refused(tmp_path):
    torch.save({"state_dict": ResNet32().state_dict(), "rate": Fraction(1, 2)}, tmp_path / "record.pt")
    with pytest.raises(ValueError, match="holds no ResNet32 weights"):
        cifar10_classifier(tmp_path / "record.pt")


def test_unknown_names_list_the_choices():
    with pytest.raises(FileNotFoundError, match="normal, delta, stadv, stadv_delta"):
        cifar10_classifier("robust")
    with pytest.raises(ValueError, match="timm/<model>"):
        imagenet_classifier("resnet18")


def test_resnet18_knows_the_sample_photographs():
    x, y = sample_images("imagenet")
    classifier = imagenet_classifier("timm/resnet18.a1_in1k")
    assert (classifier.input_shape, classifier.nb_classes) == ((3, 224, 224), 1000)
    assert classifier.predict(x[:4]).argmax(axis=1).tolist() == y[:4].tolist()


def test_a_timm_model_gets_its_own_size_and_normalisation():
    config = timm.get_pretrained_cfg("test_vit")
    classifier = imagenet_classifier("timm/test_vit", pretrained=False)
    assert classifier.input_shape == config.input_size != (3, 224, 224)
    assert tuple(classifier.preprocessing.mean) == config.mean == (0.5, 0.5, 0.5)


@pytest.fixture
def model_store():
    return pytest.importorskip("pytorchcv.models.common.model_store")


def test_nasnet_loads_the_weights_it_is_given(model_store, monkeypatch, tmp_path):
    x = sample_images("imagenet")[0][:1]
    untrained = imagenet_classifier(NASNET, pretrained=False)
    torch.save(untrained.model.state_dict(), tmp_path / "nasnet.pth")
    monkeypatch.setattr(model_store, "get_model_file", lambda name: tmp_path / "nasnet.pth")
    logits = imagenet_classifier(NASNET).predict(x)
    assert logits.shape == (1, 1000)
    np.testing.assert_allclose(logits, untrained.predict(x), rtol=1e-4, equal_nan=False)


def test_nasnet_offline_is_an_error_not_random_weights(model_store, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setattr(model_store, "imgclsmob_repo_url", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        with pytest.raises(OSError, match=r"copy its ~/\.torch/models/nasnet"):
            imagenet_classifier(NASNET)


class Returning(torch.nn.Module):
    def __init__(self, form):
        super().__init__()
        self.net, self.form = Net(), form

    def forward(self, x):
        return self.form(self.net(x), x.flatten(1))


@pytest.mark.parametrize(
    ("form", "output"),
    [
        (lambda scores, _: scores, None),
        (lambda scores, features: SimpleNamespace(logits=scores, features=features), None),
        (lambda scores, features: {"features": features, "logits": scores}, None),
        (lambda scores, _: {"pred": scores}, None),
        (lambda scores, features: (scores, features), None),
        (lambda scores, features: (features, scores), 1),
    ],
)
def test_a_module_is_wrapped_whatever_it_returns(form, output):
    x, mean = images(3), torch.tensor([0.4, 0.5, 0.6])
    classifier = torch_classifier(Returning(form).train(), SHAPE, mean=mean.tolist(), std=0.25, output=output)
    expected = Net()((torch.from_numpy(x) - mean[:, None, None]) / 0.25).detach()
    assert (classifier.nb_classes, classifier.clip_values.tolist(), classifier.model.training) == (4, [0, 1], False)
    np.testing.assert_allclose(classifier.predict(x), expected, atol=1e-3)
    np.testing.assert_allclose(classifier.model.cpu()(torch.from_numpy(x)).detach(), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_shape": (3, 8, 8)}, "fails on .* `input_shape`"),
        ({"input_shape": (12, 16)}, "channels, height, width"),
        ({"mean": (0.5, 0.5)}, "one per channel"),
        ({"mean": (124, 116, 104)}, r"images in \[0, 1\]"),
        ({"model": Returning(lambda scores, features: {"a": scores, "b": features})}, "`output=`"),
    ],
)
def test_a_module_that_cannot_be_wrapped_names_the_cause(options, message):
    with pytest.raises(ValueError, match=message):
        torch_classifier(**{"model": Net(), "input_shape": SHAPE} | options)


def test_the_cpu_is_described_with_its_threads():
    assert describe_device("cpu").startswith(f"cpu ({torch.get_num_threads()} thread")
