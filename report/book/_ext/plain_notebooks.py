"""A Sphinx extension that makes each notebook for download read well in Jupyter, away from the book."""

import re
from pathlib import Path
from typing import Any

import nbformat

ROLE = re.compile(r"\{[\w:-]+\}(?=`)")
LINK_INTO_THE_BOOK = re.compile(r"\[([^\]]+)\]\((?!\w+:)[^)]+\)")


def tidy(app: Any, error: Exception | None) -> None:
    for path in Path(app.outdir).rglob("*.ipynb"):
        notebook = nbformat.read(path, as_version=4)
        for cell in notebook.cells:
            cell.metadata = {}
            if cell.cell_type == "markdown":
                cell.source = LINK_INTO_THE_BOOK.sub(r"*\1*", ROLE.sub("", cell.source))
            else:
                # Progress bars and the notices of other libraries belong to the machine that built the book.
                cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
        nbformat.write(notebook, path)


def setup(app: Any) -> None:
    app.connect("build-finished", tidy)
