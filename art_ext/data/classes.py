"""From the names that users give classes to the indices that models predict."""

import functools
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from art_ext.data.samples import imagenet_classes

NUMBER = re.compile(r"[-+]?\d+(\.\d*|,\d{1,2})?([eE][-+]?\d+)?")
MOST_CLASSES = 10**6


class Classes(NamedTuple):
    """The classes' names in label order, and the label of each name that was given.

    :param alphabetical: Nothing but the order of the names decided the labels.
    """

    names: tuple[str, ...]
    labels: dict[str, int]
    alphabetical: bool = False


def number_classes(given: Sequence[str], classes: Sequence[str] | str | None) -> Classes:
    """Labels from ``classes``, or else as indices, as ImageNet's classes, or in alphabetical order."""
    given = sorted(set(given))
    numbers = {name: float(name.replace(",", ".")) for name in given if NUMBER.fullmatch(name)}
    indices = {name: int(number) for name, number in numbers.items() if number % 1 == 0 and 0 <= number < MOST_CLASSES}
    if classes is None and len(numbers) == len(given):
        if wrong := numbers.keys() - indices.keys():
            raise ValueError(f"{min(wrong)!r} is not the index of a class. Count the classes from 0.")
        return Classes(tuple(map(str, range(max(indices.values()) + 1))), indices)
    if classes is None and len(numbers) >= len(given) / 2:
        classes = "imagenet"
    if classes is None or isinstance(classes, str):
        if classes not in (None, "imagenet"):
            raise ValueError(f'`classes` must be "imagenet" or the names in label order, got {classes!r}.')
        matches = {name: _imagenet_matches(name) for name in given}
        if classes is None and sum(map(bool, matches.values())) <= len(given) / 2:
            return _alphabetical(given)
        names, source = imagenet_classes(), "ImageNet"
    else:
        names, source = tuple(map(str, classes)), "`classes`"
        lookup = _lookup([[name] for name in names])
        matches = {name: lookup.get(name) or lookup.get(_loose(name), []) for name in given}
    labels = {}
    for name in given:
        found = matches[name] or ([indices[name]] if indices.get(name, len(names)) < len(names) else [])
        if len(found) != 1:
            problem = f"fits the classes {found}" if found else "is not a class"
            raise ValueError(
                f"{name!r} {problem} of {source}. Correct the name, use the class's index, or pass "
                "`classes=` with your model's class names in label order."
            )
        labels[name] = found[0]
    return Classes(names, labels)


def _alphabetical(given: list[str]) -> Classes:
    """In torchvision's order. Spellings that differ only in letter case and separators are one class."""
    spellings = {_loose(name): name for name in given}
    names = sorted(spellings.values())
    labels = {name: label for label, name in enumerate(names)}
    return Classes(tuple(names), {name: labels[spellings[_loose(name)]] for name in given}, alphabetical=True)


def _imagenet_matches(name: str) -> list[int]:
    wordnet_id = re.match(r"n\d{8}", name.lower())
    keys = [wordnet_id[0]] if wordnet_id else [name, _loose(name)]
    return next((lookup[key] for lookup in _imagenet_lookups() for key in keys if key in lookup), [])


@functools.cache
def _imagenet_lookups() -> list[dict[str, list[int]]]:
    """A class's first name goes before another's synonym."""
    from timm.data import ImageNetInfo

    info = ImageNetInfo()
    descriptions = info.label_descriptions()
    return [
        _lookup(list(zip(info.label_names(), descriptions, imagenet_classes(), strict=True))),
        _lookup([description.split(", ") for description in descriptions]),
    ]


def _lookup(names_by_label: Sequence[Sequence[str]]) -> dict[str, list[int]]:
    lookup: dict[str, list[int]] = {}
    for label, names in enumerate(names_by_label):
        for key in {*names, *map(_loose, names)}:
            lookup.setdefault(key, []).append(label)
    return lookup


def _loose(name: str) -> str:
    """A key for all spellings of the name, which no exact name can equal."""
    return "\0" + re.sub(r"[\s_.-]+", " ", unicodedata.normalize("NFKC", name)).strip().casefold()
