"""The manual's code runs, and its reference pages match the source."""

import re
import runpy
from pathlib import Path

import pytest
from sklearn.datasets import load_wine

import mltk

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md"), *(ROOT / "examples").glob("*/*.md")]


def text(page):
    return (ROOT / "docs" / page).read_text("utf-8")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", text(page), re.DOTALL)


def listing(name):
    return next(b for b in blocks("guides/plugins.md", "python") if b.startswith(f"# {name}"))


def test_the_guides_reader_and_listener(install, cli, penguins):
    install("feather-reader", "mltk.readers", "feather", listing("feather_reader.py"), ":read")
    install("bell", "mltk.listeners", "bell", listing("bell.py"))
    penguins.to_feather("p.feather")
    result = cli("train", "gaussian", "p.feather", "--target", "species")
    assert "gaussian-p has finished." in result.stderr


def test_the_python_page():
    names = {}
    load_wine(as_frame=True).frame.rename(columns={"target": "grape"}).to_csv(
        "wine.csv", index=False
    )
    exec("".join(blocks("guides/python.md", "python")), names)
    assert names["search"].best_score_ > 0.9
    assert (
        mltk.load("wine.onnx").evaluate(names["X"].assign(y=names["y"]), target="y")["accuracy"]
        > 0.95
    )
    assert len(mltk.load(names["own"]).predict("wine.csv")) == 178
    assert (names["answers"]["prediction"] == names["answers"]["species"]).mean() > 0.95


def test_the_generated_pages_are_current():
    for path, wanted in runpy.run_path(ROOT / "docs/make_reference.py")["pages"]().items():
        assert path.read_text("utf-8") == wanted, "Run python docs/make_reference.py."


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")
    ):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]


def test_the_paths_in_the_source_exist():
    paths = re.findall(r"`((?:core|plugins|exports|cli|src)/[\w/.]*)`", text("architecture.md"))
    assert paths and [path for path in paths if not (ROOT / path).exists()] == []
