"""The manual's code runs, and its reference pages match the source."""

import re
import runpy
import shlex
from pathlib import Path

import pytest
from sklearn.datasets import load_wine

import mltk
from mltk.core.contract.family import HOOKS

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md"), *(ROOT / "examples").glob("*/*.md")]


def text(page):
    return (ROOT / "docs" / page).read_text("utf-8")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", text(page), re.DOTALL)


def tutorial_file(name):
    return "\n\n".join(b for b in blocks("plugins.md", "python") if b.startswith(f"# {name}"))


def test_the_plugin_tutorial(cli):
    Path("gated.py").write_text(tutorial_file("gated.py"))
    for line in "".join(blocks("plugins.md", "sh")).splitlines():
        cli(*shlex.split(line)[1:])
    assert len(Path("answers.csv").read_text().splitlines()) == 345
    assert mltk.Run("runs/gated-penguins").metrics["valid"]["accuracy"] > 0.95


def test_the_tutorials_reader_and_listener(install, cli, penguins):
    install(
        "feather-reader", "mltk.readers", "feather", tutorial_file("feather_reader.py"), ":read"
    )
    install("bell", "mltk.listeners", "bell", tutorial_file("bell.py"))
    penguins.to_feather("p.feather")
    result = cli("train", "gaussian", "p.feather", "--target", "species")
    assert "runs/gaussian-p has finished." in result.stderr


def test_the_python_page():
    names = {}
    load_wine(as_frame=True).frame.rename(columns={"target": "grape"}).to_csv(
        "wine.csv", index=False
    )
    exec("".join(blocks("python.md", "python")), names)
    assert names["search"].best_score_ > 0.9
    assert (
        mltk.load("wine.onnx").evaluate(names["X"].assign(y=names["y"]), target="y")["accuracy"]
        > 0.95
    )
    assert len(mltk.load(names["own"]).predict("wine.csv")) == 178
    assert (names["answers"]["prediction"] == names["answers"]["species"]).mean() > 0.95


def test_the_options_page_is_current():
    script = runpy.run_path(ROOT / "docs/make_options.py")
    assert script["page"]() == text("options.md")
    assert script["tasks_page"]() == text("tasks.md")
    assert script["names_page"]() == text("hooks/names.md")


def test_every_public_name_is_documented():
    for hook in HOOKS:
        assert f"`mltk_{hook}" in text("hooks/families.md"), hook
    for name in mltk.__all__:
        assert f"`{name}" in text("python.md"), name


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


def test_the_kind_tutorial_shows_what_mltk_new_writes(cli):
    """tests/exports/checks/test_kinds.py runs that package, and tests/manual the commands."""
    cli("new", "signal", "--data-kind")
    source = "".join(file.read_text("utf-8") for file in Path("mltk-signal/src").rglob("*.py"))
    listings = [" ".join(block.split()) for block in blocks("hooks/kinds.md", "python")]
    assert listings and all(listing in " ".join(source.split()) for listing in listings)


@pytest.mark.parametrize("page", ["architecture.md", "extending.md"])
def test_the_paths_in_the_source_exist(page):
    paths = re.findall(r"`((?:core|plugins|exports|cli|src)/[\w/.]*)`", text(page))
    assert paths and [path for path in paths if not (ROOT / path).exists()] == []
