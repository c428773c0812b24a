"""A Sphinx extension: in the package's docstrings, an asterisk is an asterisk and never emphasis."""

import re
from typing import Any


def escape(app: Any, what: str, name: str, member: object, options: object, lines: list[str]) -> None:
    for index, line in enumerate(lines):
        if not line.lstrip().startswith((">>>", "...")):
            lines[index] = re.sub(r"(`+[^`]*`+)|\*", lambda found: found[1] or r"\*", line)


def setup(app: Any) -> None:
    app.connect("autodoc-process-docstring", escape)
