"""The commands and programs of the latest release's manual run, or have an upgrade step."""

import ast
import io
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

import mltk
from mltk import plugins
from mltk.core.runs import store

from .pages import (
    PAGES,
    ROOT,
    block,
    blocks,
    flags_on,
    listing,
    pages_in,
    run_commands,
    shell_lines,
    starting,
)

RELEASE = "6027de4"  # The commit of the latest one.
UPGRADE_STEPS = re.search(
    r"### To upgrade\n(.*?)(\n#|\Z)", (ROOT / "CHANGELOG.md").read_text("utf-8"), re.S
)[1]


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """The tree of the latest release, from git's history."""
    git = ["git", "-C", ROOT]
    if not shutil.which("git") or subprocess.call([*git, "cat-file", "-e", RELEASE]):
        pytest.skip(f"the commit {RELEASE} is not in this clone")
    archive = subprocess.check_output([*git, "archive", RELEASE, "--", ".", ":!tests"])
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(root := tmp_path_factory.mktemp("released"), filter="data")
    return root


def has_upgrade_step(name):
    """Say whether the changelog's steps quote a name, a flag or a command as code."""
    quoted = " ".join(re.findall(r"`[^`]*`", UPGRADE_STEPS))
    return bool(re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", quoted))


def test_the_released_flags_exist(released, flags):
    shown = {flag for page in pages_in(released) for flag in flags_on(page)}
    assert len(shown) > 100
    assert [flag for flag in shown - flags if not has_upgrade_step(flag)] == []


def public_names(root, facade):
    """Yield each name that a module of a tree imports for users, with its members if a class."""
    for line in ast.walk(ast.parse((root / facade).read_text("utf-8"))):
        if isinstance(line, ast.ImportFrom) and re.match(r"mltk\.(?!core\.lazy)", line.module):
            source = (root / "src" / f"{line.module.replace('.', '/')}.py").read_text("utf-8")
            bodies = {n.name: n.body for n in ast.parse(source).body if isinstance(n, ast.ClassDef)}
            for name in (alias.name for alias in line.names):
                body = bodies.get(name, ())
                fields = [n.target.id for n in body if isinstance(n, ast.AnnAssign)]
                yield name, [*fields, *(n.name for n in body if isinstance(n, ast.FunctionDef))]


def has_member(owner, name):
    """Say whether a class has a method or a field, or has left it to a subclass."""
    fields = (vars(base).get("__annotations__", ()) for base in owner.__mro__)
    found = hasattr(owner, name) or any(name in own for own in fields)
    return found or any(has_member(subclass, name) for subclass in owner.__subclasses__())


def members_shown(root, owner):
    """Return the names after `owner.`, and those that begin a table's row in its reference."""
    shown = set()
    for page in pages_in(root):
        text = page.read_text("utf-8")
        shown.update(re.findall(rf"(?i)\b{owner}\.([a-z]\w*)", text))
        if page.parent.name == "hooks" and f"`{owner}" in text:
            shown.update(re.findall(r"`([a-z]\w*)", " ".join(re.findall(r"(?m)^\| [^|]*", text))))
    return shown


@pytest.mark.parametrize(
    ("module", "facade"), [(mltk, "src/mltk/__init__.py"), (plugins, "plugins/__init__.py")]
)
def test_the_released_names_exist(released, module, facade):
    text = "\n".join(page.read_text("utf-8") for page in pages_in(released))
    shown = set(re.findall(r"\b[a-zA-Z]\w*", " ".join(re.findall(r"(?s)```.*?```|`[^`]*`", text))))
    names, gone = dict(public_names(released, facade)), []
    for name in names.keys() & shown:
        if not hasattr(module, name):
            gone.append(name)
            continue
        owner, members = getattr(module, name), members_shown(released, name) & {*names[name]}
        gone += [f"{name}.{member}" for member in members if not has_member(owner, member)]
    assert len(names.keys() & shown) > 10
    unexplained = sorted(name for name in gone if not has_upgrade_step(name.split(".")[-1]))
    assert not unexplained, f"Restore these, or give them an upgrade step: {unexplained}"


def test_the_released_tutorials_plugin_passes(released):
    Path("gated.py").write_text(listing(released / "docs/plugins.md", "gated.py"))
    plugins.assert_conforms("gated", plugin="gated.py", task="classify")


@pytest.mark.matrix
@pytest.mark.usefixtures("_stand_ins")
def test_the_released_commands_run(released, cli, pip_install):
    """Each page's commands are run as far as the last that today's manual lacks."""
    today = [words for page in PAGES for words in starting(page, "mltk")]
    Path("gated.py").write_text(listing(released / "docs/plugins.md", "gated.py"))
    for line in block(released / "docs/plugins.md", "sh").splitlines():
        cli(*shlex.split(line)[1:])
    shutil.copytree(released / "examples", "examples")
    for page in pages_in(released):
        lines = [words for words in shell_lines(page) if not has_upgrade_step(shlex.join(words))]
        changed = [
            n for n, words in enumerate(lines, 1) if words[0] == "mltk" and words not in today
        ]
        shutil.rmtree(store.RUNS, ignore_errors=True)
        run_commands(lines[: max(changed, default=0)], cli, pip_install)


@pytest.mark.matrix
@pytest.mark.parametrize(
    "words",
    [
        "--head",
        *(f"--kind {kind}" for kind in ["table", "text", "image", "series", "graph", "forecast"]),
    ],
)
def test_what_the_released_mltk_new_wrote_passes(released, cli, pip_install, words):
    if has_upgrade_step(f"mltk new NAME {words}"):
        pytest.skip("it has an upgrade step")
    command = [sys.executable, "-m", "mltk", "new", "old", *words.split()]
    subprocess.check_call(command, env=os.environ | {"PYTHONPATH": str(released / "src")})
    pip_install("mltk-old")
    assert "passed all" in cli("check", *(["--head"] if words == "--head" else []), "old").stdout


@pytest.mark.matrix
@pytest.mark.parametrize("words", ["tabm", "--head ordinal"])
def test_the_released_example_plugins_pass(released, cli, pip_install, words):
    if has_upgrade_step(package := f"mltk-{words.split()[-1]}"):
        pytest.skip("it has an upgrade step")
    pip_install(released / "examples" / package)
    assert "passed all" in cli("check", *words.split()).stdout


@pytest.mark.matrix
@pytest.mark.usefixtures("_stand_ins")
def test_the_released_programs_run(released, cli, install, serving, penguins, shop, shop_run):
    docs, examples = released / "docs", released / "examples"
    Image.open("photos/0/0.png").convert("RGB").save("cat.jpg")
    mltk.export(mltk.train("cnn", "photos", channels=3, epochs=1))
    cells = json.loads((examples / "notebook.ipynb").read_text("utf-8"))["cells"]
    notebook = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    for program in (
        notebook,
        *("".join(blocks(docs / p, "python")) for p in ("images.md", "python.md")),
    ):
        exec(program, {})
    with serving("churn.onnx", "reviews.onnx") as server:
        address = server.url.removeprefix("http://")
        exec(block(docs / "serving.md", "python").replace("localhost:8000", address), {})
    Path("options.toml").write_text(block(docs / "training.md", "toml"))
    mltk.train("mlp", config="options.toml", epochs=1)

    install(
        "sharp", "mltk.attention", "sharp", block(docs / "hooks/attention.md", "python"), ":Sharp"
    )
    assert "passed all" in cli("check", "--attention", "sharp").stdout
    install(
        "feather",
        "mltk.readers",
        "feather",
        listing(released / "docs/plugins.md", "feather_reader.py"),
        ":read",
    )
    install("bell", "mltk.listeners", "bell", listing(released / "docs/plugins.md", "bell.py"))
    penguins.to_feather("p.feather")
    assert "has finished." in cli("train", "gaussian", "p.feather", "--target", "species").stderr

    Path("parts").mkdir()
    shop.to_parquet("parts/0.parquet", index=False)
    subprocess.check_call([sys.executable, examples / "dask/score.py", shop_run, "parts", "out"])
    assert len(pd.read_parquet("out")) == len(shop)
