"""Which names the API reference lists, and on which page."""

import importlib
import inspect
from typing import NamedTuple

from art_ext.attacks import ThreatAttack

MODULES = (
    "art_ext",
    *(f"art_ext.{name}" for name in ("attacks", "attacks.composed", "threats", "metrics", "evaluation", "plots")),
    *(f"art_ext.{name}" for name in ("data", "models", "theory", "steppers.base", "schedules.base")),
)
FOREIGN_BASES = "Attack, EvasionAttack, Trainer, AdversarialTrainer, Module, Dataset, BaseException, tuple, object"
"""A class shows what it inherits, except from these, which other libraries document."""


def api() -> dict[str, list[tuple[str, str]]]:
    """By module, the kind and name of each public class and function. Each stands under its first module only."""
    seen, listed = set(), {}
    for name in MODULES:
        module = importlib.import_module(name)
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", "") == name]
        members = {key: getattr(module, key) for key in getattr(module, "__all__", own) if not key.startswith("_")}
        new = {key: value for key, value in members.items() if callable(value) and value not in seen}
        seen |= set(new.values())
        listed[name] = [("class" if inspect.isclass(value) else "function", key) for key, value in new.items()]
    return listed


class Page(NamedTuple):
    title: str
    module: str
    members: list[tuple[str, str]]

    @property
    def file(self) -> str:
        return f"api/{self.title.replace('.', '-')}"


def pages() -> list[Page]:
    """One for each module and, since each has many options, one for each attack."""
    attacks, modules = [], []
    for name, members in api().items():
        module = importlib.import_module(name)
        own = [
            (kind, key) for kind, key in members if kind == "class" and issubclass(getattr(module, key), ThreatAttack)
        ]
        attacks += [Page(member[1], name, [member]) for member in own]
        modules.append(Page(name, name, [member for member in members if member not in own]))
    return [page for page in attacks + modules if page.members]
