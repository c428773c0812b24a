"""A Sphinx extension that makes the package's docstrings into reference entries."""

import inspect
import re
from typing import Any

PARAMETER = re.compile(r"^:param (\w+):.*(?:\n +.*)*", re.MULTILINE)


def inherit_parameters(app: Any, what: str, name: str, member: Any, options: object, lines: list[str]) -> None:
    """A class also describes the options that its bases document."""
    if what != "class" or issubclass(member, BaseException):
        return
    lacking = set(inspect.signature(member).parameters) - set(PARAMETER.findall("\n".join(lines)))
    for base in member.__mro__[1:]:
        for found in PARAMETER.finditer(inspect.cleandoc(base.__doc__ or "")):
            if found[1] in lacking:
                lacking.remove(found[1])
                lines += ["", *found[0].splitlines(), ""]


def escape(app: Any, what: str, name: str, member: object, options: object, lines: list[str]) -> None:
    """An asterisk is an asterisk, and never emphasis."""
    for index, line in enumerate(lines):
        if not line.lstrip().startswith((">>>", "...")):
            lines[index] = re.sub(r"(`+[^`]*`+)|\*", lambda found: found[1] or r"\*", line)


def setup(app: Any) -> None:
    app.connect("autodoc-process-docstring", inherit_parameters)
    app.connect("autodoc-process-docstring", escape)
