"""The HTML reports, in headless Chromium."""

import re

import pytest
from helpers import chain
from photographs import photograph

from opdiff.report.changes import compare
from opdiff.report.html import render_report
from opdiff.report.schema import SampleEffect
from opdiff.report.sweep import Fault, Sweep, summarise, total
from opdiff.report.zoo_files import summary_markdown, write_sweep

HOSTILE = "</script><img src=x onerror=\"document.title='run'\">{{7*7}}|[a](b)"


@pytest.fixture
def visit(browser):
    """Open a file, and fail if the page raises an error or asks for anything else."""
    page, trouble = browser.new_page(), []
    page.on("pageerror", trouble.append)
    page.on("request", lambda r: r.url.endswith("report.html") or trouble.append(r.url))

    def go(path):
        page.goto(path.as_uri())
        return page

    yield go
    assert (trouble, page.locator("img").count(), page.title().startswith("opdiff")) == (
        [],
        0,
        True,
    )
    page.close()


def test_a_clean_model(check, models, tmp_path, visit):
    check(models / "convnet", out=tmp_path)
    page = visit(tmp_path / "report.html")
    assert (page.inner_text("#verdict"), page.locator(".culprit").count()) == ("match", 0)
    assert (
        page.get_attribute("#plot .local", "d").count("M")
        == page.locator("#ops tr.op").count()
        == 19
    )


def test_where_an_image_differs(build, check, tmp_path, visit):
    names = ("dark.jpg", "<img src=x>.jpg")
    photos = [
        photograph(tmp_path / name, light=light)
        for name, light in zip(names, (0.3, 1), strict=True)
    ]
    check(build("image_models") / "segmenter", inputs=photos, out=tmp_path)
    page = visit(tmp_path / "report.html")
    assert "labels changed" in page.inner_text("#effects")
    assert names[1] in page.inner_text("#effects figcaption >> nth=0")
    assert page.locator("#effects svg.map path >> nth=-1").bounding_box()["width"] > 0
    assert "same  changed" in page.inner_text("#effects .wrong >> nth=-1")
    assert "as deploy.yaml says: resized to 32x64" in page.inner_text("#inputs")


def test_a_faulty_model_with_hostile_names(check, tmp_path, visit):
    check(chain(tmp_path / "m", ["dense", "gelu~", "dense", "tanh"], layer=HOSTILE), out=tmp_path)
    page = visit(tmp_path / "report.html")
    assert HOSTILE in page.inner_text(".culprit")
    assert page.locator(".culprit").bounding_box()["y"] < page.locator("#plot").bounding_box()["y"]
    assert [page.locator(f".graph .node.{role}").count() for role in ("root", "victim")] == [1, 2]
    assert page.locator(".histogram .bar").count() == 11
    assert page.locator(".worst tbody tr").count() == 8
    page.click("#ops th >> text=local")
    assert page.locator("#ops tr.op td").nth(1).inner_text() == "pd_op.gelu"
    page.fill("#filter", "matmul")
    assert page.locator("#ops tr.op").count() == 2


def test_five_thousand_rows_are_never_all_in_the_page(check, tmp_path, visit):
    report = check(chain(tmp_path / "m", ["tanh"]))
    row = report.ops[1]
    report.ops = [row.model_copy(update={"id": k, "local_error": k * 1e-9}) for k in range(5000)]
    (tmp_path / "report.html").write_text(render_report(report), encoding="utf-8")
    page = visit(tmp_path / "report.html")
    page.evaluate("document.getElementById('scroller').scrollTop = 1e9")
    page.locator("#ops tr.op >> text='4999'").wait_for()
    assert page.locator("#ops tr.op").count() == 60
    page.fill("#filter", "2500")
    assert page.inner_text("#shown") == "1 of 5000 ops"


def test_a_sweep(check, tmp_path, visit):
    name = "<b>a #1"
    report = check(chain(tmp_path / "m", ["dense", "gelu~"], layer=HOSTILE), out=tmp_path / name)
    models = [summarise(name, report)]
    before = [Fault(model=name, op="pd_op.roll", kind="mismatch")]
    sweep = Sweep(
        name=HOSTILE, models=models, counts=total(models), changes=compare(before, models)
    )
    write_sweep(sweep, tmp_path)
    page = visit(tmp_path / "report.html")
    assert page.locator("#matrix th").all_inner_texts()[2:] == ["gelu", "roll"]
    assert [text.strip() for text in page.locator("#matrix td").all_inner_texts()] == [
        name,
        "mismatch",
        "1 new",
        "1 fixed",
    ]
    assert HOSTILE in page.inner_text("#changes")
    assert "<img" not in summary_markdown(sweep).replace("\\<", "")
    page.click("#matrix a")
    assert "pd_op.gelu" in page.inner_text(".culprit")


def test_repairs_and_what_is_left(fix, check, build, tmp_path, visit):
    folder = chain(tmp_path / "model", ["dense", "gelu~"], layer=HOSTILE)
    fix(folder, out=tmp_path)
    page = visit(tmp_path / "report.html")
    assert page.locator("#verdict").inner_text() == "proved"
    op, by, before, after, _ = page.locator("#repairs td").all_inner_texts()
    assert (op, by) == (f"pd_op.gelu\nop 3 {HOSTILE}", "opdiff's lowering")
    assert float(before) > 1e-4 > float(after)

    fix(build("repair_models") / "ends_in_eigenvectors", out=tmp_path)
    page = visit(tmp_path / "report.html")
    assert page.locator("#verdict").inner_text() == "unmendable"
    assert "has no converter for it" in page.locator(".unmended").inner_text()

    check(folder, out=tmp_path, remedies=True)
    assert "a repair for every culprit" in visit(tmp_path / "report.html").inner_text("#outlook")


def test_equal_faults_are_told_once_and_folded_away_under_a_proved_file(fix, tmp_path, visit):
    report, _ = fix(chain(tmp_path / "model", ["dense", "gelu~"] * 3), out=tmp_path)
    page = visit(tmp_path / "report.html")
    assert (len(report.culprits), page.locator(".culprit").count()) == (3, 1)
    assert page.locator("#repairs tbody tr").count() == 1
    assert page.locator(".badge:visible").all_inner_texts() == ["proved"]
    assert "one size only" not in page.inner_text("main")
    page.click("#diagnosis > summary")
    assert "ops 3, 6, 9" in page.inner_text(".culprit h3")
    assert "paddle2onnx's export was tried at one size only" in page.inner_text("#diagnosis")
    assert [page.locator(f"#op-{k}").count() for k in (3, 6, 9)] == [1, 1, 1]


def test_a_map_of_accepted_differences_has_a_scale_and_is_not_red(fix, tmp_path, visit):
    report, _ = fix(chain(tmp_path / "model", ["tanh"]))
    worst = SampleEffect(source="a.jpg", message="", map=["04", "20"], largest=3.8e-5)
    report.fix.effects[0].worst = [worst]
    (tmp_path / "report.html").write_text(render_report(report), encoding="utf-8")
    page = visit(tmp_path / "report.html")
    assert not page.is_visible("svg.map")
    page.click("#file-effects summary")
    assert page.inner_text(".scale").split() == ["0", "up", "to", "3.8e-05", "absolute"]
    fill = page.eval_on_selector("svg.map path", "path => getComputedStyle(path).fill")
    red, _, blue = map(int, re.findall(r"\d+", fill))
    assert red < blue
