"""The page, in headless Chromium."""

import shutil

import pytest

import fixtures
from benchmarks.models import chain, downloaded, plant, tokens
from bisect_debug import debug

from .conftest import renamed
from .test_evidence import HOSTILE

pytestmark = pytest.mark.real


@pytest.fixture
def opened(tmp_path):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        quiet = ["--disable-background-networking", "--disable-component-update"]
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        problems = []

        def show(model, scheme="light", **options):
            debug(model, html=(path := tmp_path / "page.html"), **options)
            assert path.stat().st_size < 5_000_000
            page = browser.new_page(viewport={"width": 1280, "height": 720}, color_scheme=scheme, offline=True)
            page.on("pageerror", problems.append)
            page.on("request", lambda request: request.url == path.as_uri() or problems.append(request.url))
            page.goto(path.as_uri())
            return page

        yield show
        assert problems == []


def test_quantised_minilm_shows_what_is_wrong_without_scrolling(opened):
    page = opened(downloaded("minilm-quantized"), inputs=tokens(1, 12))
    assert "wrong values in DequantizeLinear" in page.inner_text("h1")
    for selector in ("h1", ".graph .fault", ".maps"):
        box = page.locator(selector).first.bounding_box()
        assert box["y"] + box["height"] <= 720


def test_six_thousand_layers_sort_and_search_in_the_dark(opened):
    model, feeds = chain(6000)
    plant(model, "prelu_last_axis", 4000)
    page = opened(model, "dark", inputs=feeds)
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(18, 21, 26)"
    assert page.locator("tbody tr").count() > 6000
    page.click("th:has-text('added')")
    assert "PRelu" in page.locator("tbody tr").first.inner_text()
    page.fill("input", "prelu")
    assert page.locator("tbody tr").count() == 1


def test_hostile_names_are_shown_and_not_run(opened):
    page = opened(renamed(fixtures.load("matmul_column").model, {**HOSTILE, "add": HOSTILE["c"]}))
    assert page.evaluate("window.hit") is None
    assert HOSTILE["c"] in page.inner_text("h1") + page.inner_text("dl >> nth=0")
