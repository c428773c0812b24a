"""What an attacker may do to an image. Everything here is torch on (N, C, H, W), with no model."""

from art_ext.threats.affine import Affine
from art_ext.threats.base import Chain, Stage, Threat
from art_ext.threats.delta import Delta
from art_ext.threats.flow import Flow
from art_ext.threats.pixels import PixelRange

__all__ = ["Affine", "Chain", "Delta", "Flow", "PixelRange", "Stage", "Threat"]
