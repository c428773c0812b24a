"""What an attacker may do to an image. Everything here is torch on (N, C, H, W), with no model."""

from art_ext.image_format import PixelRange
from art_ext.threats.affine import Affine
from art_ext.threats.base import Chain, Stage, Threat
from art_ext.threats.color import Color
from art_ext.threats.delta import Delta
from art_ext.threats.flow import Flow

__all__ = ["Affine", "Chain", "Color", "Delta", "Flow", "PixelRange", "Stage", "Threat"]
