"""The site that `make report` built, as a reader meets it. The browser tests need Chromium and Playwright."""

import json
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest

from report.store import ROOT

SITE = ROOT / "report" / "_build" / "html"
pytestmark = pytest.mark.skipif(not (SITE / "index.html").is_file(), reason="needs `make report`")

# Tables and code may scroll inside their own box. Nothing else may leave the article, or need scrolling.
CLIPPED = """() => {
  const article = document.querySelector("article").getBoundingClientRect(), found = [];
  const outside = (element, box) => {
    const own = element.getBoundingClientRect();
    return own.width > 0 && (own.left < box.left - 1 || own.right > box.right + 1);
  };
  const each = (selector, isClipped) => document.querySelectorAll(selector).forEach(element => {
    if (isClipped(element)) found.push(`${element.tagName}: ${element.textContent.trim().slice(0, 60)}`);
  });
  const scrolls = element => element.scrollWidth > element.clientWidth + 1;
  each("article .pst-scrollable-table-container", box => { box.scrollLeft = box.scrollWidth; });
  each("html, article .math:is(div), article .katex-display, article dt, article h1, article h2", scrolls);
  each("article :is(img, caption, p, .katex-html > .base)", e => !e.closest("td, th") && outside(e, article));
  each("article table.numbers tr > :first-child", e => outside(e, article));
  each("article .math", formula => !formula.querySelector(".katex"));
  each("article img", image => !image.naturalWidth);
  return found;
}"""


@pytest.fixture(scope="module")
def pages():
    soup = pytest.importorskip("bs4").BeautifulSoup
    paths = [path for path in sorted(SITE.rglob("*.html")) if not path.relative_to(SITE).parts[0].startswith("_")]
    return {path: soup(path.read_text(encoding="utf-8"), "html.parser") for path in paths}


@pytest.fixture(scope="module")
def visit():
    """Opens a page of the site in Chromium, which may fetch nothing else."""
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium")
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=SITE))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}/"
    with server, playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium).new_page()
        page.route(lambda url: not url.startswith(address), lambda route: route.abort())

        def open_page(name):
            page.goto(address + name)
            page.evaluate("document.fonts.ready")
            return page

        yield open_page
        server.shutdown()


def test_every_link_and_anchor_leads_somewhere(pages):
    anchors = {path: {tag["id"] for tag in page.select("[id]")} for path, page in pages.items()}
    dead = []
    for path, page in pages.items():
        for link in (urlsplit(tag["href"]) for tag in page.select("a[href]")):
            target = (path.parent / unquote(link.path)).resolve() if link.path else path
            found = target.is_file() and (not link.fragment or unquote(link.fragment) in anchors[target])
            if not link.scheme and not found:
                dead.append((path.name, link.geturl()))
    assert dead == []


def test_a_verdict_leads_to_the_same_numbers(pages):
    def words(card):
        return card.get_text().removesuffix("\n").rpartition(". ")[0]

    cards = pages[SITE / "index.html"].select("div.claim")
    assert cards
    for card in cards:
        link = urlsplit(card.a["href"])
        assert words(pages[SITE / link.path].find(id=link.fragment)) == words(card)


def test_pictures_are_described_in_words(pages):
    images = [image for page in pages.values() for image in page.select("article img")]
    assert images
    assert [image["src"] for image in images if len(image.get("alt", "").split()) < 5] == []


def test_the_tutorial_offers_its_notebook(pages):
    link = pages[SITE / "tutorial.html"].select_one("article a[href$='.ipynb']")
    cells = json.loads((SITE / link["href"]).read_bytes())["cells"]
    assert any("DeltaStAdvAttack" in "".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")


def test_nothing_is_clipped(pages, visit):
    clipped = {}
    for name in (path.relative_to(SITE).as_posix() for path, page in pages.items() if page.select("article h1")):
        page = visit(name)
        for width in (390, 600, 1200):
            page.set_viewport_size({"width": width, "height": 900})
            page.evaluate("document.getAnimations().forEach(animation => animation.finish())")
            if found := page.evaluate(CLIPPED):
                clipped[name, width] = found
    assert not clipped, "\n".join(f"{where}: {found}" for where, found in clipped.items())


@pytest.mark.parametrize(("query", "statement"), [("Theorem 1", "Neither part"), ("Definition 1", "Local contrast")])
def test_the_first_search_result_is_the_statement(visit, query, statement):
    link = visit(f"search.html?q={query}").locator("ul.search li a").first.get_attribute("href")
    assert statement in visit(link).locator(".proof:has(:target)").inner_text()
