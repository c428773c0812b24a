"""Put the README and docs/ into the book as they are."""

import os
import re
import shutil
from pathlib import Path
from urllib.parse import unquote

# Code comes first, so that what looks like a link inside it is passed over.
_CODE_OR_LINK = re.compile(
    r"^ *(?P<fence>`{3,}).*?^ *(?P=fence)|`[^`\n]+`"
    r"|(?P<image>!?)\[(?P<text>(?:[^\[\]]|\[[^\[\]]*\])*)\]\((?!\w+:|#)(?P<path>[^)#\s]+)(?P<anchor>#[^)\s]*)?\)",
    re.DOTALL | re.MULTILINE,
)


def manual_pages(root: Path) -> list[str]:
    """Every page of docs/, in the order in which the README's tables list them and then by name."""
    rows = re.findall(r"^\|.*", (root / "README.md").read_text(encoding="utf-8"), re.MULTILINE)
    listed = re.findall(r"\]\((docs/[^)#]+\.md)", "\n".join(rows))
    found = sorted(path.relative_to(root).as_posix() for path in (root / "docs").glob("*.md"))
    return ["README.md", *(page for page in dict.fromkeys([*listed, *found]) if page in found), "CHANGELOG.md"]


def copy_manual(root: Path, source: Path) -> None:
    """Mirror the pages and the files that they link to, so that their relative links hold in the site too."""
    pages = manual_pages(root)
    chapters = {f"report/book/{page.name}": page.name for page in (root / "report" / "book").glob("*.md")}
    in_site = {page: page for page in pages} | chapters | dict.fromkeys(("figures", "figures/README.md"), "citing.md")

    def relinked(page: str, link: re.Match[str]) -> str:
        if not link["path"]:
            return link[0]
        target = Path(os.path.normpath(Path(page).parent / unquote(link["path"]))).as_posix()
        if target.startswith("..") or not (root / target).exists():
            raise ValueError(f"{page} links to {link['path']}, which is not in the repository.")
        if target in in_site:
            anchor = "" if target.startswith("figures") else link["anchor"] or ""
            return f"[{link['text']}]({'../' * page.count('/')}{in_site[target]}{anchor})"
        if (root / target).is_dir() or target.endswith(".md"):
            return link["text"]
        if not (source / target).exists():
            (source / target).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(root / target, source / target)
        return f"{link['image']}[{link['text']}]({link['path']})"

    (source / "docs").mkdir(exist_ok=True)
    for page in pages:
        text = (root / page).read_text(encoding="utf-8")
        text = _CODE_OR_LINK.sub(lambda link: relinked(page, link), text)  # noqa: B023
        (source / page).write_text(text, encoding="utf-8", newline="\n")
