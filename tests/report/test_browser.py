"""Reports of each kind in Chromium: on a desktop, on a phone and on A4, by mouse and by keyboard."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from rxcohort.report.shown.findings import Findings
from rxcohort.settings.study import StudySettings
from tests.report import world
from tests.report.support import changed, in_memory, refreshed, with_tables, written

pytestmark = pytest.mark.slow

#: A4 within the page's margins, in CSS pixels.
A4_WIDTH = 673
HEADLINES = {
    "passed": "Credible: all diagnostics pass",
    "failed": "Not credible: diagnostics fail",
    "refreshed": "The sequential test signalled at look 3",
    "several": "Credible: all diagnostics pass",
    "exact": "Exact edition",
}
SMALLEST_TEXT = """Math.min(...[...document.querySelectorAll("svg text")].map(
    (text) => parseFloat(getComputedStyle(text).fontSize) * Math.hypot(text.getScreenCTM().a, text.getScreenCTM().b)
))"""
CLIPPED_TEXT = """[...document.querySelectorAll("svg text")].filter((text) => {
    const [own, all] = [text, text.ownerSVGElement].map((each) => each.getBoundingClientRect());
    return Math.max(all.left - own.left, own.right - all.right, all.top - own.top - 1, own.bottom - all.bottom - 1) > 1;
}).map((text) => text.textContent)"""
CUT = """[...document.querySelectorAll(".scroll")].filter((box) => box.checkVisibility())
.filter((box) => box.scrollWidth > box.clientWidth + 1).map((box) => {
    const title = box.parentElement.querySelector("h4");
    return [title.textContent, getComputedStyle(title, "::after").content, box.tabIndex];
})"""


@pytest.fixture(scope="module")
def mapped(passed):
    random = np.random.default_rng(0)
    places = pd.DataFrame(random.random((len(world.CODES), 2)), columns=["x", "y"]).assign(code_id=world.CODES.index)
    places.loc[8, ["x", "y"]] = places.loc[2, ["x", "y"]] + [0.005, 0]  # Two dots that touch.
    vectors = random.normal(size=(len(places), 5))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    codes = world.CODES.assign(group=None, classes=[[]] * len(places), translations=[[]] * len(places))
    embeddings = codes.assign(role="indication", vector=list(vectors))
    return with_tables(passed, "", codes=codes, embeddings=embeddings, code_map=places)


@pytest.fixture(scope="module")
def pages(run, passed, mapped, tmp_path_factory):
    plain = {name: world.PROTOCOL[name] for name in ("target", "comparator")} | {"outcomes": {"bleed": world.BLEED}}
    matched = run.variant(StudySettings(**plain, labels={"target": "SGLT2 inhibitors"}))
    several = in_memory(study=run, matched=matched)
    studies = several.settings.studies | {"never run": matched.study.settings}
    balance = {"verdict": lambda rows: rows["verdict"].mask(rows["diagnostic"] == "balance", "fail")}
    kinds = {
        "passed": mapped,
        "failed": changed(passed, estimates={"verdict": "fail"}, diagnostics=balance),
        "refreshed": refreshed(passed, ["continue", "continue", "signal"]),
        "several": replace(several, settings=several.settings.model_copy(update={"studies": studies})),
        "exact": replace(passed, is_exact=True),
    }
    return {kind: written(results, tmp_path_factory.mktemp(kind))[0] for kind, results in kinds.items()}


@pytest.mark.parametrize("kind", HEADLINES)
def test_a_report_can_be_read_on_a_desktop_a_phone_and_a4(pages, visit, kind):
    page = visit(pages[kind])
    assert page.get_by_text(HEADLINES[kind]).first.bounding_box()["y"] < 500
    assert not page.evaluate(CLIPPED_TEXT) and not page.evaluate(CUT)
    assert not re.search(r"\b(nan|None|inf)\b|<NA>", page.locator("body").inner_text())

    page.set_viewport_size({"width": 360, "height": 740})
    page.locator(".cut").first.wait_for()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360 and page.evaluate(SMALLEST_TEXT) >= 7.5
    assert all("Scroll sideways" in cue and order == 0 for _, cue, order in page.evaluate(CUT))
    table = page.locator(".cut .scroll").first
    table.press("ArrowRight")
    page.wait_for_function("document.querySelector('.cut .scroll').scrollLeft > 0")

    page.emulate_media(media="print")
    page.set_viewport_size({"width": A4_WIDTH, "height": 1000})
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.get_by_text(f"target: [{world.TARGET}]").first.is_visible() and page.evaluate(SMALLEST_TEXT) >= 7.5
    assert not page.evaluate(CUT) and page.evaluate("document.documentElement.scrollWidth") <= A4_WIDTH
    assert page.pdf(format="A4").startswith(b"%PDF")


def test_the_first_screen_has_one_ratio_for_each_outcome(pages, visit):
    answers = visit(pages["passed"]).locator(".finding").all_inner_texts()
    assert [len(re.findall(r"\d times", text)) for text in answers] == [1, 1]


def test_each_of_several_studies_is_reached_by_keyboard(pages, visit):
    page = visit(pages["several"])
    assert "The study never run has no current result" in page.inner_text("#answers")
    for key in "Tab", "Tab", "Enter":
        page.keyboard.press(key)
    assert abs(page.get_by_role("heading", name="SGLT2 inhibitors against").bounding_box()["y"]) < 100
    page.locator("#study-2 summary").first.press("Enter")
    assert page.locator("#study-2 details").get_by_text("gastric ulcer with hemorrhage").is_visible()


def test_the_exact_edition_stays_marked(pages, visit):
    page = visit(pages["exact"])
    page.locator("#privacy").scroll_into_view_if_needed()
    assert page.get_by_role("alert").bounding_box()["y"] == 0 and page.title().startswith("EXACT")
    assert "rounded to the nearest" not in page.locator("body").inner_text()


def names(codes):
    return [
        name if name == code else f"{name} ({code})" for name, code in zip(codes["name"], codes["code"], strict=True)
    ]


@pytest.mark.parametrize("width", [1280, 360])
def test_the_map_by_mouse(pages, mapped, visit, width):
    page, codes = visit(pages["passed"]), Findings(mapped).codes.map
    page.set_viewport_size({"width": width, "height": 800})
    canvas = page.locator("canvas")
    canvas.scroll_into_view_if_needed()
    box = canvas.bounding_box()

    def place(code):
        return box["x"] + 20 + code.x * (box["width"] - 40), box["y"] + 20 + (1 - code.y) * (box["height"] - 40)

    assert world.RARE not in codes["code"].tolist()
    for code, name in zip(codes.itertuples(), names(codes), strict=True):
        page.mouse.move(*place(code))
        assert page.inner_text(".tip") == name

    at = codes["code"].tolist().index(world.DIABETES)
    vectors = np.stack(mapped.readers["embeddings", ""](None).set_index("code")["vector"][codes["code"]])
    x, y = place(codes.iloc[at])
    page.mouse.click(x, y)
    nearest = np.argsort(-vectors @ vectors[at])[1:9]
    assert page.locator(".found button").all_inner_texts() == names(codes.iloc[nearest])

    page.keyboard.down("Control")
    page.mouse.wheel(0, -450)
    page.keyboard.up("Control")
    page.mouse.down()
    page.mouse.move(x + 30, y - 10)
    page.mouse.up()
    page.mouse.move(x + 30 + 8 * 0.005 * (box["width"] - 40), y - 10)
    assert page.inner_text(".tip").endswith("(E113512)")


def test_the_map_by_keyboard(pages, visit):
    page = visit(pages["passed"])
    page.get_by_role("searchbox").fill("DIABETES e11.35")
    assert page.inner_text(".map output") == "2 found"
    page.keyboard.press("Enter")
    assert re.fullmatch(r"Nearest to Type 2 diabetes .*\(E113511\):", page.inner_text(".chosen"))

    canvas, neighbour = page.locator("canvas"), page.locator(".found button").first.inner_text()
    canvas.focus()
    views = [canvas.screenshot()]
    for key in "+", "ArrowLeft", "0":
        page.keyboard.press(key)
        views.append(canvas.screenshot())
    assert len({*views}) == 3 and views[0] == views[-1]
    for key in "Tab", "Enter":
        page.keyboard.press(key)
    assert page.inner_text(".chosen") == f"Nearest to {neighbour}:" and page.locator(".found button:focus").count() == 1
