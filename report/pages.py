"""Fill the book's pages and the index of figures/ with exhibits and measured values."""

import json
import re
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jinja2

from art_ext import __version__
from art_ext.evaluation.tables.escaping import escape_markdown
from report import api, columns, flips, manual, wording
from report.exhibits import Exhibit, FigureExhibit, markdown_table
from report.store import ROOT

HERE = Path(__file__).parent
BOOK = HERE / "book"


class Pages:
    """Templates over the facts. A name or an exhibit that does not exist is an error."""

    def __init__(self, facts: Mapping[str, Any], exhibits: Mapping[str, Exhibit]) -> None:
        self.exhibits = exhibits
        self.templates = jinja2.Environment(
            loader=jinja2.FileSystemLoader([BOOK, HERE / "templates"]),
            undefined=jinja2.StrictUndefined,
            keep_trailing_newline=True,
            trim_blocks=True,
        )
        forms: tuple[Callable[..., str], ...] = (
            wording.count,
            wording.percent,
            wording.points,
            wording.digits,
            wording.listing,
        )
        forms += (wording.distortion, wording.ratio)
        self.templates.filters |= {form.__name__: form for form in forms} | {"text": escape_markdown}
        self.templates.globals |= {**facts, "networks": wording.NETWORKS, "estimate": wording.estimate}
        self.templates.globals |= {"points": wording.points, "version": __version__, "key": columns}
        self.templates.globals |= {"api": api.pages(), "manual_pages": manual.manual_pages(ROOT)}
        self.templates.globals |= {"exhibits": list(exhibits.values()), "show": self._show, "downloads": _downloads}
        self.templates.globals["bibtex"] = (HERE / "references.bib").read_text(encoding="utf-8")

    def write_index(self, figures: Path) -> None:
        self._render("figures.md", figures / "README.md")

    def write_book(self, source: Path, figures: Path) -> None:
        """Make ``source`` a Jupyter Book that needs nothing outside it."""
        shutil.copytree(BOOK, source)
        shutil.copytree(figures, source / "figures", ignore=shutil.ignore_patterns("README.md"))
        for exhibit in self.exhibits.values():
            for photograph in exhibit.flips if isinstance(exhibit, FigureExhibit) else ():
                photograph.save(source)
        (source / "api").mkdir()
        for entry in api.pages():
            self._render("api_page.md", source / f"{entry.file}.md", page=entry, foreign_bases=api.FOREIGN_BASES)
        manual.copy_manual(ROOT, source)
        for page in [*BOOK.glob("*.md"), BOOK / "_toc.yml"]:
            self._render(page.name, source / page.name)

    def _render(self, template: str, path: Path, **values: Any) -> None:
        path.write_text(self.templates.get_template(template).render(values), encoding="utf-8", newline="\n")

    def _show(self, name: str) -> str:
        """An exhibit in MyST, under an anchor of its name, with its caption and links to its files."""
        exhibit = self.exhibits[name]
        number = re.match(r"fig(\d)-", name)
        title, links = f"**Figure {number[1]}.** " if number else "", _downloads(exhibit)
        caption = f"{title}{escape_markdown(exhibit.caption)} ({links})"
        if isinstance(exhibit, FigureExhibit) and exhibit.flips:
            template = self.templates.get_template("flips.md")
            return template.render(exhibit=exhibit, title=title, links=links, magnification=flips.MAGNIFICATION)
        if isinstance(exhibit, FigureExhibit):
            # Without dark-light, the dark theme changes the picture's brightness and contrast.
            options = {"name": name, "width": "100%" if exhibit.is_wide else "420px", "class": "dark-light"}
            options["alt"] = json.dumps(exhibit.alt, ensure_ascii=False)
            lines = "".join(f":{option}: {value}\n" for option, value in options.items())
            return f":::{{figure}} figures/{name}.png\n{lines}\n{caption}\n:::"
        # A narrow cell may wrap before its interval, but not inside it.
        table = markdown_table(exhibit.cells, exhibit.labels).replace(", ", ",&nbsp;")
        return f":::{{table}} {caption}\n:name: {name}\n:class: numbers\n\n{table}\n:::"


def _downloads(exhibit: Exhibit) -> str:
    links = [f"{{download}}`{Path(file).suffix[1:].upper()} <figures/{file}>`" for file in exhibit.files]
    return ", ".join(links + ["[CSV key](columns.md)"] * (exhibit.data is not None))
