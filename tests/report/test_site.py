"""The site that `make report` built, as a reader meets it. The browser tests need Chromium and Playwright."""

import json
import re
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest
from PIL import Image

from report.store import ROOT

SITE = ROOT / "report" / "_build" / "html"
pytestmark = pytest.mark.skipif(not (SITE / "index.html").is_file(), reason="needs `make report`")

# Tables of numbers, formulas and code may scroll inside their own box. Nothing else may leave the article.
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
  each("html, article dt, article h1, article h2", scrolls);
  each("article :is(img, caption, p)", e => !e.closest("td, th") && outside(e, article));
  each("article span.math .katex-html > .base", e => outside(e, article));
  each("article div.math", box => {
    const left = box.getBoundingClientRect().left, signs = [...box.querySelectorAll(".katex-html span")];
    const cut = signs.some(sign => sign.textContent.trim() && sign.getBoundingClientRect().left < left - 1);
    return cut || outside(box, article) || (scrolls(box) && getComputedStyle(box).overflowX != "auto");
  });
  each("article .pst-scrollable-table-container:not(:has(table.numbers))", scrolls);
  each("article td[data-label]", e => outside(e, article));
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


def test_a_verdict_leads_to_a_table_with_its_numbers(pages):
    cards = pages[SITE / "index.html"].select("div.claim")
    assert cards
    for card in cards:
        link = urlsplit(card.find("a", string="See the evidence")["href"])
        table = pages[SITE / link.path].find(id=link.fragment)
        assert table.name == "table"
        first = re.search(r"\b0\.0\d{2,}|\b\d[\d,]*\d\b(?!\.\d)", card.select("p")[-1].get_text())
        assert first is None or first[0] in table.get_text(), card.get_text()
        assert ("Correction." in card.get_text()) == ("holds-with-a-correction" in card["class"])


def test_pictures_are_described_in_words(pages):
    images = [image for page in pages.values() for image in page.select("article img")]
    assert images
    assert [image["src"] for image in images if len(image.get("alt", "").split()) < 5] == []


def test_the_tutorial_offers_its_notebook(pages):
    link = pages[SITE / "tutorial.html"].select_one("article a[href$='.ipynb']")
    cells = json.loads((SITE / link["href"]).read_bytes())["cells"]
    assert any("DeltaStAdvAttack" in "".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    outputs = json.dumps([cell.get("outputs") for cell in cells])
    assert not re.search(rf"Warning|it/s|{re.escape(str(ROOT))}", outputs)
    prose = "".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "markdown")
    assert not re.search(r"\}`|\]\((?!https:)", prose)


def test_the_reference_gives_an_attacks_inherited_options_and_methods(pages):
    page = pages[SITE / "api" / "DeltaStAdvAttack.html"]
    signature = page.find(id="art_ext.DeltaStAdvAttack")
    assert "savable=True" in signature.get_text()
    described = {name.get_text() for name in signature.parent.select(".field-list strong")}
    assert {"eps", "flow_pixels", "max_iter", "early_stop"} <= described
    assert "degrees" not in described
    assert page.find(id="art_ext.DeltaStAdvAttack.run")
    assert page.find(id="art_ext.DeltaStAdvAttack.generate")
    assert "DeltaStAdvAttack" in page.select_one(".bd-docs-nav").get_text()


def test_no_two_pages_have_one_name_in_the_sidebar(pages):
    names = [link.get_text().strip() for link in pages[SITE / "index.html"].select(".bd-docs-nav a")]
    assert "Manual" in names[:3]
    assert len(names) == len(set(names))


@pytest.mark.parametrize("width", [320, 1200])
def test_photographs_are_shown_pixel_for_pixel_and_flip(pages, visit, width):
    page = visit("galleries.html")
    page.set_viewport_size({"width": width, "height": 900})
    assert page.locator(".flips .tiles").count() == 6
    tile = page.locator("#fig7-imagenet .tile").first
    shown = []
    for _ in range(2):
        (picture,) = tile.locator("img:visible").all()
        assert picture.bounding_box()["width"] == picture.evaluate("image => image.naturalWidth") == 224
        shown.append(np.asarray(Image.open(SITE / picture.get_attribute("src")), int))
        tile.click()
    assert 0 < np.abs(shown[0] - shown[1]).max() <= 8


def test_a_tall_table_keeps_its_heads_on_a_phone(visit):
    page = visit("distortion.html")
    page.set_viewport_size({"width": 390, "height": 700})
    table = page.locator("#table-distortion-imagenet")
    table.locator("tbody tr").last.scroll_into_view_if_needed()
    box = table.locator("..")
    box.evaluate("box => box.scrollTop = box.scrollHeight")
    assert box.bounding_box()["height"] < 700
    assert table.locator("thead").bounding_box()["y"] >= box.bounding_box()["y"] - 1


def test_nothing_is_clipped(pages, visit):
    clipped = {}
    for name in (path.relative_to(SITE).as_posix() for path, page in pages.items() if page.select("article h1")):
        page = visit(name)
        for width in (320, 600, 1200):
            page.set_viewport_size({"width": width, "height": 900})
            page.evaluate("document.getAnimations().forEach(animation => animation.finish())")
            if found := page.evaluate(CLIPPED):
                clipped[name, width] = found
    assert not clipped, "\n".join(f"{where}: {found}" for where, found in clipped.items())


@pytest.mark.parametrize(("query", "statement"), [("Theorem 1", "Neither part"), ("Definition 1", "Local contrast")])
def test_the_first_search_result_is_the_statement(visit, query, statement):
    link = visit(f"search.html?q={query}").locator("ul.search li a").first.get_attribute("href")
    assert statement in visit(link).locator(".proof:has(:target)").inner_text()


def test_search_finds_bibtex(visit):
    assert "citing" in visit("search.html?q=bibtex").locator("ul.search li a").first.get_attribute("href")
