import warnings
from types import SimpleNamespace

import lpips as reference_lpips
import numpy as np
import pytest
import torch
import torchvision
from scipy.ndimage import gaussian_filter
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from art_ext import metrics
from art_ext.metrics import learned, pairs

ALL = [metrics.ssim, metrics.lpips, metrics.l2, metrics.linf, metrics.psnr]


def pair(shape=(3, 3, 32, 40), noise=0.03):
    random = np.random.default_rng(0)
    x = np.clip(0.5 + 2 * gaussian_filter(random.normal(size=shape), (0, 0, 3, 3)), 0, 1)
    return x.astype("float32"), np.clip(x + noise * random.normal(size=shape), 0, 1).astype("float32")


def tensors(*args, **kwargs):
    return map(torch.from_numpy, pair(*args, **kwargs))


def skimage_ssim(x, x_adv, **options):
    options |= {"gaussian_weights": True, "use_sample_covariance": False, "data_range": 1, "channel_axis": 0}
    images = zip(np.float64(x), np.float64(x_adv), strict=True)
    return [structural_similarity(a, b, **options) for a, b in images]


@pytest.fixture
def uncached_networks(monkeypatch):
    monkeypatch.setattr(learned, "_network", learned._network.__wrapped__)


@pytest.mark.parametrize("shape", [(3, 3, 32, 40), (2, 1, 11, 11), (1, 5, 64, 13)])
def test_ssim_and_psnr_agree_with_scikit_image(shape):
    x, x_adv = pair(shape)
    np.testing.assert_allclose(metrics.ssim(x, x_adv), skimage_ssim(x, x_adv), rtol=0, atol=1e-10)
    expected = [peak_signal_noise_ratio(a, b, data_range=1) for a, b in zip(x, x_adv, strict=True)]
    np.testing.assert_allclose(metrics.psnr(x, x_adv), expected, rtol=1e-6)


def test_norms_are_in_the_images_units_and_uint8_does_not_wrap():
    x = np.full((2, 1, 4, 4), 10, dtype=np.uint8)
    x_adv = x.copy()
    x_adv[0, 0, 0, :2] = 13, 6
    assert metrics.l2(x, x_adv, clip_values=(0, 255)).tolist() == [5, 0]
    assert metrics.linf(x, x_adv, clip_values=(0, 255)).tolist() == [4, 0]
    assert metrics.psnr(x, x_adv, clip_values=(0, 255))[1] == np.inf


@pytest.mark.parametrize("shape", [(3, 3, 32, 40), (2, 1, 7, 7)])
def test_the_uniform_and_the_authors_ssim_are_scikit_images(shape):
    x, x_adv = map(np.float64, pair(shape))
    expected = [structural_similarity(a, b, data_range=1, channel_axis=0) for a, b in zip(x, x_adv, strict=True)]
    np.testing.assert_allclose(metrics.ssim(x, x_adv, "uniform"), expected, rtol=0, atol=1e-10)
    expected = [structural_similarity(a, b, data_range=2, channel_axis=0) for a, b in zip(x, x_adv, strict=True)]
    np.testing.assert_allclose(metrics.ssim_authors(x, x_adv), expected, rtol=0, atol=1e-10)
    with pytest.raises(ValueError, match="window"):
        metrics.ssim(x, x_adv, 7)


@pytest.mark.parametrize(("net", "version"), [("vgg", "0.1"), ("alex", "0.1"), ("alex", "0.0")])
def test_lpips_agrees_with_the_lpips_package(net, version, monkeypatch, uncached_networks):
    torch.manual_seed(0)
    if net == "vgg":
        backbone = torchvision.models.vgg.make_layers(torchvision.models.vgg.cfgs["D"])
        weights = learned._backbone_weights("vgg")
        backbone.load_state_dict({name.removeprefix("features."): w for name, w in weights.items()})
    else:
        backbone = torchvision.models.alexnet().features
        weights = backbone.state_dict(prefix="features.")
        monkeypatch.setattr(torchvision.models.WeightsEnum, "get_state_dict", lambda *_, **__: weights)
    with monkeypatch.context() as patch, warnings.catch_warnings(action="ignore"):
        name = {"vgg": "vgg16", "alex": "alexnet"}[net]
        patch.setattr(torchvision.models, name, lambda **_: SimpleNamespace(features=backbone))
        reference = reference_lpips.LPIPS(net=net, version=version, verbose=False)
    x, x_adv = tensors()
    expected = reference(x, x_adv, normalize=True).flatten()
    state = torch.get_rng_state()
    with torch.inference_mode():
        found = metrics.lpips(x, x_adv, net, version)
    assert torch.equal(state, torch.get_rng_state())
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=0)
    if version == "0.0":
        expected = reference(*(reference.scaling_layer(2 * images - 1) for images in (x, x_adv))).flatten()
        torch.testing.assert_close(metrics.lpips_authors(x, x_adv), expected, rtol=1e-4, atol=0)


def test_missing_weights_are_an_error_with_a_remedy(monkeypatch, uncached_networks):
    def offline(*_, **__):
        raise OSError("no network")

    monkeypatch.setattr(torchvision.models.WeightsEnum, "get_state_dict", offline)
    with pytest.raises(OSError, match=r"Put .*alexnet.* into"):
        metrics.lpips(*pair(), net="alex")


@pytest.mark.parametrize("metric", [metrics.ssim, metrics.lpips, metrics.psnr])
def test_range_layout_and_chunking_do_not_change_the_value(metric, monkeypatch):
    x, x_adv = pair()
    expected = metric(x, x_adv)
    monkeypatch.setattr(pairs, "CHUNK_VALUES", 1)
    low, high = np.array([-2.0, -1, 0]), np.array([2.0, 3, 255])
    last = [images.transpose(0, 2, 3, 1) * (high - low) + low for images in (x, x_adv)]
    first = [images.transpose(0, 3, 1, 2) for images in last]
    estimator = SimpleNamespace(clip_values=np.stack([low, high]), channels_first=False)
    np.testing.assert_allclose(metric(*last, estimator=estimator), expected, rtol=1e-4)
    np.testing.assert_allclose(metric(*first, clip_values=(low, high)), expected, rtol=1e-4)
    np.testing.assert_allclose(metric(x[::-1], x_adv[::-1].tolist()), expected[::-1], rtol=1e-4)


def test_grey_images_are_measured_as_three_equal_channels():
    grey = pair((2, 1, 16, 16))
    np.testing.assert_allclose(metrics.lpips(*grey), metrics.lpips(*(g.repeat(3, 1) for g in grey)), 1e-5)


@pytest.mark.parametrize("metric", ALL)
def test_tensors_give_the_gradient_of_the_array_value(metric):
    x, x_adv = (0.25 + images.double() / 2 for images in tensors((1, 3, 16, 16)))
    (gradient,) = torch.autograd.grad(metric(x, x_adv.requires_grad_()).sum(), x_adv)
    step = (1e-3 * gradient / gradient.norm()).numpy()
    ahead, behind = (metric(x.numpy(), x_adv.detach().numpy() + sign * step) for sign in (1, -1))
    assert (ahead - behind).item() / 2e-3 == pytest.approx(gradient.norm().item(), rel=0.05)
    assert metric(x[:0].numpy(), x[:0].numpy()).shape == (0,)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: metrics.ssim(x * 255, x * 255), "outside the range 0 to 1.*clip_values"),
        (lambda x: metrics.l2(x, x * np.nan), "x_adv holds NaN"),
        (lambda x: metrics.ssim(x, x[:1]), "same shape"),
        (lambda x: metrics.ssim(x[0], x[0]), "single image"),
        (lambda x: metrics.ssim(x[..., :10], x[..., :10]), "at least 11 x 11"),
        (lambda x: metrics.ssim(x, x, channels_first=False), "channels_first"),
        (lambda x: metrics.lpips(x[..., :15], x[..., :15]), "at least 16 x 16"),
        (lambda x: metrics.lpips(x[..., :30], x[..., :30], "alex"), "at least 31 x 31"),
        (lambda x: metrics.lpips(x[:, :2], x[:, :2]), "grey or RGB"),
        (lambda x: metrics.lpips(x, x, "resnet"), "net must be"),
        (lambda x: metrics.ssim(x, x, clip_values=(1, 0)), "low < high"),
        (lambda x: metrics.ssim(x, x, clip_values=([0, 0], [1, 1])), "one per channel"),
        (lambda x: metrics.ssim(x, x, estimator=SimpleNamespace(clip_values=None)), "needs the pixel range"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call(pair()[0])


@pytest.mark.parametrize("noise", [0.1, 1e-4])
def test_ssim_objective_is_scikit_images_mirrored_map_even_for_a_tiny_change(noise):
    x, x_adv = pair(noise=noise)
    expected = [1 - full.mean() for _, full in skimage_ssim(x, x_adv, full=True)]
    found = metrics.ssim_objective(torch.from_numpy(x))(torch.from_numpy(x_adv))
    np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_ssim_objective_without_its_border_is_standard_ssim():
    x, x_adv = pair()
    found = metrics.ssim_objective(torch.from_numpy(x), border_weight=0)(torch.from_numpy(x_adv))
    np.testing.assert_allclose(found, 1 - np.array(skimage_ssim(x, x_adv)), rtol=1e-4)
    with pytest.raises(ValueError, match="border_weight"):
        metrics.ssim_objective(torch.from_numpy(x), border_weight=-1)


def test_ssim_objective_sees_a_change_in_the_corner():
    x = torch.full((2, 1, 32, 32), 0.5)
    x_adv = x.clone()
    x_adv[0, 0, 0, 0] = x_adv[1, 0, 16, 16] = 0.51
    corner, centre = metrics.ssim_objective(x)(x_adv)
    assert corner / centre == pytest.approx(1, abs=0.15)
    corner, centre = 1 - metrics.ssim(x.numpy(), x_adv.numpy())
    assert corner < centre / 1000


@pytest.mark.parametrize("objective", [metrics.ssim_objective, metrics.lpips_objective])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_objectives_ignore_autocast_tf32_and_the_default_device(objective, device):
    x, x_adv = tensors(noise=1e-3)
    expected = objective(x)(x_adv)
    x, x_adv = x.to(device), x_adv.to(device)
    with torch.autocast(device):
        distance = objective(x)
        with torch.device("meta"):
            torch.testing.assert_close(distance(x_adv).cpu(), expected, rtol=2e-3, atol=0)
    (gradient,) = torch.autograd.grad(distance(x.requires_grad_()).sum(), x)
    assert gradient.abs().max() < 1e-6
