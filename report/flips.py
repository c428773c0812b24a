"""Photographs at their own size, which a reader flips between attacked and original."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

MAGNIFICATION = 10
MID_GREY = 128


@dataclass(frozen=True, eq=False)
class Tile:
    """:param change: What the attack added to the photograph, in whole levels."""

    threat: str
    method: str
    prediction: str
    success: bool
    change: np.ndarray


@dataclass(frozen=True, eq=False)
class Photograph:
    """:param original: (C, H, W), in whole levels."""

    index: int
    prediction: str
    original: np.ndarray
    tiles: list[Tile]

    def file(self, kind: str, tile: int | str = "") -> str:
        return f"_static/photographs/{self.index}-{kind}{tile}.png"

    def save(self, book: Path) -> None:
        pictures = {self.file("original"): self.original}
        for number, tile in enumerate(self.tiles):
            pictures[self.file("attacked", number)] = self.original + tile.change
            pictures[self.file("difference", number)] = MID_GREY + MAGNIFICATION * tile.change
        for name, levels in pictures.items():
            (book / name).parent.mkdir(exist_ok=True)
            Image.fromarray(levels.clip(0, 255).astype(np.uint8).transpose(1, 2, 0)).save(book / name)
