"""How visible a perturbation is: one value per image, for arrays and tensors.

Every metric but ``flow_roughness`` is called as ``metric(x, x_adv)`` on (N, C, H, W) images in [0, 1]. For other
images pass ``clip_values=(low, high)`` (numbers, or one per channel) and ``channels_first=False``, or pass
``estimator=`` to take both from an ART estimator. Arrays give a float64 array. Tensors give a
differentiable tensor on their device.
"""

from art_ext.metrics.flows import flow_roughness
from art_ext.metrics.judges import cvvdp, flip
from art_ext.metrics.learned import lpips, lpips_authors, lpips_objective
from art_ext.metrics.norms import l2, linf, psnr
from art_ext.metrics.structural import ssim, ssim_authors, ssim_objective

__all__ = [
    "cvvdp",
    "flip",
    "flow_roughness",
    "l2",
    "linf",
    "lpips",
    "lpips_authors",
    "lpips_objective",
    "psnr",
    "ssim",
    "ssim_authors",
    "ssim_objective",
]
