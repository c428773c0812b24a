"""LPIPS (Zhang et al. 2018), from the ``lpips`` package's networks and calibration."""

import functools
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.resources import files
from typing import Any, Unpack

import torch
from torch import Tensor

from art_ext.data.downloads import downloaded, hub_weights
from art_ext.metrics.pairs import FormatKeywords, measure_pairs, require_size

VGG_REPOSITORY = "timm/vgg16.tv_in1k"
LEAST_SIDE = {"vgg": 16, "alex": 31}


def lpips(x: Any, x_adv: Any, net: str = "vgg", version: str = "0.1", **image_format: Unpack[FormatKeywords]) -> Any:
    """Learned perceptual distance of each pair: 0 for equal images, more the more they differ.

    :param net: The backbone, downloaded on first use: ``"vgg"`` (``timm/vgg16.tv_in1k`` on Hugging Face)
        or ``"alex"`` (torchvision's AlexNet, the paper's choice). Their values are not comparable.
    :param version: Of the calibration. As in the package, ``"0.0"`` also does not standardise the images.
    """
    _check_net(net)
    if version not in ("0.0", "0.1"):
        raise ValueError(f'version must be "0.0" or "0.1", got {version!r}.')
    return measure_pairs(lambda a, b: _distance_from(a, net, version, version != "0.0")(b), x, x_adv, **image_format)


def lpips_authors(x: Any, x_adv: Any, **image_format: Unpack[FormatKeywords]) -> Any:
    """LPIPS as the paper's code computes it: AlexNet with the first calibration, but on standardised images."""
    return measure_pairs(lambda a, b: _distance_from(a, "alex", "0.0")(b), x, x_adv, **image_format)


def lpips_objective(x: Tensor, net: str = "vgg") -> Callable[[Tensor], Tensor]:
    """A function from ``x_adv`` to LPIPS per image, for an attack's inner loop.

    The clean images' features are computed once. A call checks nothing and stays on the device.

    :param x: The clean images, (N, C, H, W) in [0, 1].
    """
    _check_net(net)
    return _distance_from(x.detach(), net)


def _check_net(net: str) -> None:
    if net not in LEAST_SIDE:
        raise ValueError(f'net must be "vgg" or "alex", got {net!r}.')


def _distance_from(x: Tensor, net: str, version: str = "0.1", standardises: bool = True) -> Callable[[Tensor], Tensor]:
    lpips = Lpips(x, net, version, standardises)
    return functools.partial(lpips.distance, lpips.reference(x))


class Lpips:
    """`lpips_objective` in two halves, so that a batch can change its images without starting again."""

    def __init__(self, like: Tensor, net: str, version: str = "0.1", standardises: bool = True) -> None:
        require_size(like, LEAST_SIDE[net], f"LPIPS ({net})")
        if like.shape[1] not in (1, 3):
            raise ValueError(f"LPIPS needs grey or RGB images, got {like.shape[1]} channels. Use ssim instead.")
        self._network, self._standardises = _network(net, version, like.device), standardises
        self.weights = [layer.model[-1].weight.flatten() for layer in self._network.lins]

    def reference(self, x: Tensor) -> list[Tensor]:
        from lpips import normalize_tensor

        scaled = (2 * x.float() - 1).expand(-1, 3, -1, -1)
        if self._standardises:
            scaled = self._network.scaling_layer(scaled)
        scaled = scaled.contiguous(memory_format=torch.channels_last)
        with _full_precision(x.device):
            return [normalize_tensor(layer) for layer in self._network.net(scaled)]

    def distance(self, reference: list[Tensor], x_adv: Tensor) -> Tensor:
        layers = zip(reference, self.reference(x_adv), self.weights, strict=True)
        return torch.stack([((a - b).square().mean((2, 3)) * w).sum(1) for a, b, w in layers]).sum(0)


@contextmanager
def _full_precision(device: torch.device) -> Iterator[None]:
    """Switch off autocast and TF32, whose rounding is as large as a quiet attack's effect on features."""
    cudnn: Any = torch.backends.cudnn
    with ExitStack() as undo:
        # A flag that has been set stops following its parent, so the parent goes first and is put back to following.
        for owner, parent in ((cudnn, torch.backends), (cudnn.conv, None)):
            if cudnn.conv.fp32_precision == "tf32":
                follows = parent is not None and owner.fp32_precision == parent.fp32_precision
                undo.callback(setattr, owner, "fp32_precision", "none" if follows else owner.fp32_precision)
                owner.fp32_precision = "ieee"
        with torch.autocast(device.type, enabled=False):
            yield


@functools.cache
@torch.inference_mode(False)
def _network(net: str, version: str, device: torch.device) -> Any:
    from lpips import LPIPS

    # On the meta device the skeleton takes no memory and draws no random numbers.
    with torch.device("meta"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="torchvision")
        network = LPIPS(net=net, version=version, pretrained=False, pnet_rand=True, verbose=False)
    backbone = _backbone_weights(net)
    # lpips keeps torchvision's layer numbers: its slice2.5.weight is features.5.weight.
    names = {name: "features." + name.partition(".")[2] for name in network.net.state_dict()}
    network.net.load_state_dict({name: backbone[source] for name, source in names.items()}, assign=True)
    with (files("lpips") / "weights" / f"v{version}" / f"{net}.pth").open("rb") as file:
        calibration = torch.load(file, map_location="cpu", weights_only=True)
    network.lins.load_state_dict(
        {name.removeprefix("lin"): weight for name, weight in calibration.items()}, assign=True
    )
    return network.requires_grad_(False).to(device, torch.float32, memory_format=torch.channels_last)


def _backbone_weights(net: str) -> dict[str, Tensor]:
    from safetensors import safe_open
    from torchvision.models import AlexNet_Weights

    if net == "alex":
        alexnet = AlexNet_Weights.IMAGENET1K_V1
        return downloaded(
            lambda: dict(alexnet.get_state_dict(check_hash=True, weights_only=True, map_location="cpu")),
            "the weights of LPIPS (alex)",
            f'Put {alexnet.url} into {torch.hub.get_dir()}/checkpoints, or use net="vgg"',
        )
    with safe_open(hub_weights(VGG_REPOSITORY), "pt") as file:
        names = [name for name in file.keys() if name.startswith("features.")]  # noqa: SIM118
        return {name: file.get_tensor(name) for name in names}
