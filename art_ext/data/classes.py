"""From the names that users give classes to the indices that models predict."""

import functools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

NUMBER = re.compile(r"[-+]?\d+(\.\d*|,\d{1,2})?([eE][-+]?\d+)?")
MOST_CLASSES = 10**6
IMAGENET_CLASSES = 1000
REMEDY = "pass `classes=` with your model's class names in label order"
Synonyms = tuple[tuple[str, ...], ...]
"""For each label, the name to show and then any others."""


class Classes(NamedTuple):
    """The classes' names in label order, the label of each name that was given, and what decided those."""

    names: tuple[str, ...]
    labels: dict[str, int]
    rule: Literal["index", "alphabet", "imagenet", "given"]


def imagenet_classes() -> tuple[str, ...]:
    """Return a short name for each of ImageNet's 1,000 classes, in label order."""
    return tuple(names[0] for names in imagenet_synonyms())


@functools.cache
def imagenet_synonyms(subset: str = "imagenet-1k") -> Synonyms:
    from timm.data import ImageNetInfo

    info = ImageNetInfo(subset)
    return tuple(map(synonyms_in, info.label_descriptions(), info.label_names()))


def synonyms_in(description: str, *more: str) -> tuple[str, ...]:
    """The names in a publisher's description of a class, such as "tench, Tinca tinca"."""
    return (*description.split(", "), description, *more)


def number_classes(given: Sequence[str], classes: Synonyms | None, folders: bool) -> Classes:
    """Labels from ``classes``, or else as indices, as ImageNet's classes, or in alphabetical order.

    :param given: Each image's class.
    :param folders: They are folders, of which no two are one class. In a table, spellings may vary.
    """
    spellings = Counter(given)
    numbers = {name: _number(name) for name in spellings if (name.isdecimal() if folders else NUMBER.fullmatch(name))}
    words = [name for name in spellings if name not in numbers]
    if classes is not None:
        found = _matched(spellings, numbers, classes)
    elif not words:
        labels = {name: _index(name, number, MOST_CLASSES) for name, number in numbers.items()}
        found = Classes(tuple(map(str, range(max(labels.values()) + 1))), labels, "index")
    elif _mostly_imagenet(words):
        found = _matched(spellings, numbers, imagenet_synonyms())
    elif len(numbers) >= len(words):
        raise ValueError(f"{min(numbers)!r} may be an index, and {words[0]!r} is none. Correct that, or {REMEDY}.")
    else:
        found = _alphabetical(spellings, folders)
    first: dict[int, str] = {}
    for name, label in found.labels.items() if folders else ():
        if first.setdefault(label, name) != name:
            raise ValueError(
                f"the folders {first[label]!r} and {name!r} both mean class {label}. Merge or rename them."
            )
    return found


def loose(name: str) -> str:
    """The same text for names that differ only in letter case and separators."""
    return re.sub(r"[\s_.-]+", " ", unicodedata.normalize("NFKC", name)).strip().casefold()


def _number(text: str) -> float:
    return float(text.replace(",", "."))


def _index(name: str, number: float, count: int) -> int:
    if number % 1 or not 0 <= number < count:
        raise ValueError(f"{name!r} is not the index of a class. Count the classes from 0, or {REMEDY}.")
    return int(number)


def _mostly_imagenet(names: list[str]) -> bool:
    lookups = _lookups(imagenet_synonyms())
    return 2 * sum(bool(_fits(name, lookups)) for name in names) > len(names)


def _matched(given: Iterable[str], numbers: dict[str, float], classes: Synonyms) -> Classes:
    names, lookups, is_imagenet = tuple(own[0] for own in classes), _lookups(classes), classes is imagenet_synonyms()
    # Where a class is named by a number, no number is an index.
    numeric = _lookup([_number(name)] if NUMBER.fullmatch(name) else [] for name in names)
    labels = {}
    for name in given:
        found = _fits(name, lookups)
        if not found and name in numbers:
            found = numeric.get(numbers[name], []) if numeric else [_index(name, numbers[name], len(names))]
        if len(found) != 1:
            problem = f"fits the classes {found}" if found else "is not a class"
            raise ValueError(
                f"{name!r} {problem} of {'ImageNet' if is_imagenet else 'the model'}. Correct the name"
                f"{'' if numeric else ', use the index'}, or {REMEDY}."
            )
        labels[name] = found[0]
    return Classes(names, labels, "imagenet" if is_imagenet else "given")


def _alphabetical(spellings: Counter[str], folders: bool) -> Classes:
    """In torchvision's order, where capitals come first."""
    key = str if folders else loose
    usual = {key(name): name for name, _ in reversed(spellings.most_common())}
    names = sorted(usual.values())
    if len(names) < len(spellings) and names != sorted(names, key=loose):
        odd = next(name for name in spellings if usual[key(name)] != name)
        raise ValueError(
            f"{odd!r} and {usual[key(odd)]!r} are one class, and the order of the classes depends on such spellings. "
            f"Spell each class in one way, or {REMEDY}."
        )
    labels = {name: label for label, name in enumerate(names)}
    return Classes(tuple(names), {name: labels[usual[key(name)]] for name in spellings}, "alphabet")


def _fits(name: str, lookups: list[dict[object, list[int]]]) -> list[int]:
    wordnet_id = re.match(r"n\d{8}", name.lower())
    keys = [name, ("loosely", loose(name)), *([wordnet_id[0]] if wordnet_id else [])]
    return next((lookup[key] for lookup in lookups for key in keys if key in lookup), [])


def _lookups(classes: Synonyms) -> list[dict[object, list[int]]]:
    """A class's first name goes before another's synonym. A number has no other spellings: -1 is not 1."""

    def keys(names: tuple[str, ...]) -> list[object]:
        return [*names, *(("loosely", loose(name)) for name in names if not NUMBER.fullmatch(name))]

    return [_lookup(keys(names[:1]) for names in classes), _lookup(map(keys, classes))]


def _lookup(keys_by_label: Iterable[Iterable[object]]) -> dict[object, list[int]]:
    lookup: dict[object, list[int]] = {}
    for label, keys in enumerate(keys_by_label):
        for key in set(keys):
            lookup.setdefault(key, []).append(label)
    return lookup
