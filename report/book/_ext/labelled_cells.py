"""A Sphinx extension: each cell knows its column's head, so that a narrow screen can show the two together."""

from typing import Any

from bs4 import BeautifulSoup


def label(app: Any, page: str, template: str, context: dict[str, Any], doctree: object) -> None:
    if "<table" not in context.get("body", ""):
        return
    body = BeautifulSoup(context["body"], "html.parser")
    for table in body.select("table.table:not(.numbers)"):
        heads = [head.get_text().strip() for head in table.select("thead th")]
        for row in table.select("tbody tr"):
            for cell, head in zip(row.select("td"), heads, strict=False):
                cell["data-label"] = head
    context["body"] = str(body)


def setup(app: Any) -> None:
    app.connect("html-page-context", label)
