"""The commands in the README and the docs, run on stand-in data of the names that they use.

Those of the latest release's manual, and its programs, must run too, or have an upgrade step.
"""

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
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from PIL import Image
from sklearn.datasets import load_digits, load_wine

import mltk
from mltk import plugins
from mltk.cli.main import main
from mltk.core import registry
from mltk.core.contract.family import load_family
from mltk.core.runs import store
from mltk.core.training.config import resolve_config
from mltk.core.training.job import Job
from mltk.exports.server import running

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
RELEASE = "6027de4"  # The commit of the latest one.
UPGRADE_STEPS = re.search(
    r"### To upgrade\n(.*?)\n#", (ROOT / "CHANGELOG.md").read_text("utf-8"), re.S
)[1]
SYNOPSIS = re.compile(r"FAMILY|\[RUN\]")
# .ci/install runs the installs, CI the targets of make, and the tests of examples/node the rest.
SET_UP = ("pip", "make", "npm", "node")


def pages_in(root):
    others = [*(root / "docs").rglob("*.md"), *root.glob("examples/*/README.md")]
    return [root / "README.md", *sorted(others)]


PAGES = pages_in(ROOT)


def shell_lines(page):
    """Return the words of each command on a page, without its `time` or its variables."""
    text = page.read_text("utf-8")
    indented = re.findall(r"^    ([a-zA-Z].*)", re.sub(r"```.*?```", "", text, flags=re.S), re.M)
    lines = [*indented, *re.findall(r"^\$ (.*)", text, re.M)]
    lines = [re.sub(r"^(time |\w+=\S+ )+", "", line) for line in lines if not SYNOPSIS.search(line)]
    return [shlex.split(line, comments=True) for line in lines]


def starting(page, program):
    return [words for words in shell_lines(page) if words[0] == program]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)


def block(page, language):
    return blocks(page, language)[0]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_no_command_is_left_out(page):
    """A command is run by a test below, or else what it names must exist."""
    for program, *words in shell_lines(page):
        if program == "python":  # A benchmark needs outside data.
            source = "".join(
                (ROOT / f).read_text("utf-8") for f in (words[0], "benchmarks/common.py")
            )
            assert [w for w in words if w.startswith("--") and f'"{w}"' not in source] == [], words
        elif program == "make":
            assert f"\n{words[0]}:" in (ROOT / "Makefile").read_text("utf-8")
        else:
            own_test = {"curl": "serving", "torchrun": "devices"}.get(program) == page.stem
            assert program in ("mltk", *SET_UP) or own_test, words


@pytest.fixture(scope="module")
def flags():
    families = registry.entries(registry.FAMILIES)
    known = {"--plugin", "--attention"}
    for words in (
        *([name] for name in main.list_commands(None)),
        *(["train", f] for f in families),
        ["tune", "mlp"],
    ):
        known |= set(re.findall(r"--[\w-]+", CliRunner().invoke(main, [*words, "--help"]).output))
    return known


def flags_on(page):
    if page.stem == "performance" or "examples" in page.parts[-3:]:  # They have their own.
        return set()
    named = re.findall(r"`[^`\n]*`", page.read_text("utf-8"))
    own = [code for code in named if re.match(r"`(--|mltk |export |predict )", code)]
    return set(re.findall(r"--[a-z][\w-]*", " ".join(own)))


def test_every_flag_in_the_manual_exists(flags):
    for page in PAGES:
        assert flags_on(page) <= flags, page


@pytest.fixture
def _stand_ins(shop, stored, monkeypatch):
    def example(kind, task):
        return resolve_config(
            load_family({"table": "mlp", "image": "cnn", "graph": "gnn"}.get(kind, "transformer")),
            {"kind": kind, "task": task},
            None,
        ).example.data

    def write(name, content, **how):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        text = (
            content.to_csv(index=False, **how)
            if isinstance(content, pd.DataFrame)
            else "\n".join(content)
        )
        Path(name).write_text(text + "\n", "utf-8")

    monkeypatch.setattr(running, "_run", lambda config, listener: None)
    monkeypatch.setattr(running, "_bound", lambda at, real=running._bound: real((at[0], 0)))
    write("penguins.csv", example("table", "classify"))
    write("today.csv", shop.join(example("table", "classify"), how="inner"))
    for name in ("churn.csv", "customers.csv", "sensors.csv"):
        write(name, shop.assign(Notes=""))
    write("houses.csv", shop.rename(columns={"Monthly Fee": "price"}))
    for name, target in {"wine.csv": "grape", "winequality-white.csv": "quality"}.items():
        write(name, load_wine(as_frame=True).frame.rename(columns={"target": target}))
    write(
        "evolutions.csv",
        pd.DataFrame({"cp": shop["Age"], "species": shop["Plan"], "cp_new": shop["Monthly Fee"]}),
    )
    reviews = example("text", "classify").set_axis(["text", "label"], axis=1)
    write("reviews.csv", reviews)
    write("tickets.csv", reviews[:60].rename(columns={"label": "intent"}))
    feedback = reviews[:100].set_axis(["Review", "Recommended"], axis=1)
    write("feedback.csv", feedback.assign(Title=feedback["Review"].str[:20], Age=shop["Age"]))
    write("people.conll", ["Ann\tB-PER\nsings\tO\n", "Ask\tO\nBo\tB-PER\nLi\tI-PER\n"] * 10)
    write("corpus.txt", [*reviews["text"], *["king queen man woman"] * 50])
    write(
        "treebank.conllu",
        ["1 a a DET _ _ _ _ _ _\n2 cat cat NOUN _ _ _ _ _ _\n".replace(" ", "\t")] * 20,
    )
    words = example("text", "generate").set_axis(["word", "phones"], axis=1)
    write("words.tsv", words, sep="\t")
    for part in ("train", "val", "test"):
        write(f"data/{part}.en", words["word"][:200])
        write(f"data/{part}.de", words["phones"][:200])
    write(
        "gestures.csv",
        example("series", "classify").set_axis(["recording", "t", "x", "y", "gesture"], axis=1),
    )
    write("sales.csv", sales := example("forecast", "forecast"))
    write("purchases.csv", sales.dropna().rename(columns={"sales": "amount"}))
    write("passengers.csv", sales[sales["shop"] == "A"][["date", "sales"]])
    for name, table in example("graph", "classify").items():
        write(f"citations/{name}.csv", table.rename(columns={"club": "topic"}))
    write(
        "molecules.csv",
        pd.read_csv(stored / "molecules/example.csv").set_axis(["smiles", "solubility"], axis=1),
    )
    write("PROTEINS/P_A.txt", [f"{n}, {n + 1}" for n in range(1, 40, 2)])
    write("PROTEINS/P_graph_indicator.txt", [str(1 + n // 2) for n in range(40)])
    write("PROTEINS/P_graph_labels.txt", list("12" * 10))
    for number, pixels in enumerate(load_digits().images[:60]):
        Path(f"photos/{number % 10}").mkdir(parents=True, exist_ok=True)
        Image.fromarray((15 * pixels).astype(np.uint8)).save(f"photos/{number % 10}/{number}.png")
    shutil.copytree("photos", "holiday")
    shutil.copy(stored / "table/model.onnx", "churn.onnx")
    shutil.copy(stored / "text/model.onnx", "reviews.onnx")


def assert_did_its_job(words, result):
    """Check what a command printed against the files that it read or wrote."""
    match words:
        case ["train", family, *_]:
            run = Path(re.search(r"Saved the run in (.+), with", result.stdout)[1])
            assert family in (store.read_record(run)["family"], "auto")  # It may hand data on.
            assert (run / store.MODEL).exists() == ("--onnx" in words)
        case ["export", *_]:
            assert mltk.load(result.stdout.strip()).metadata["outputs"]
        case ["predict", model, data]:
            expected = mltk.load(model).predict(data)
            assert len(expected) > 1
            pd.testing.assert_frame_equal(
                result.table().astype(expected.dtypes), expected, atol=1e-6
            )
        case ["sample", _, "-n", count, *_]:
            assert len(result.stdout.splitlines()) in (int(count), int(count) + 1)  # A header.
        case ["new", name, *_]:
            assert Path(f"mltk-{name}/pyproject.toml").exists()
        case ["check", *_]:
            assert "passed all" in result.stdout
        case ["serve", *_]:
            assert re.search(r"http://127\.0\.0\.1:\d+", result.output)
        case ["diagnose", *_]:
            assert re.search(r"mltk (train|export|compare) ", result.stdout)
        case _:
            assert len(result.stdout.splitlines()) > 1, words


@pytest.fixture
def pip_install(install, monkeypatch):
    """Makes the package in a folder importable, with its entry point, as `pip install` would."""

    def lay_out(folder):
        folder = Path(folder).resolve() if Path(folder).exists() else ROOT / folder
        project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        [(group, points)] = project["entry-points"].items()
        [(name, entry)] = points.items()
        install(project["name"], group, name, "", "".join(entry.partition(":")[1:]))
        monkeypatch.syspath_prepend(folder / "src")  # Ahead of the empty module.

    return lay_out


def shortened(words):
    """Return a command that stops after a few epochs or seconds."""
    if "--max-time" in words:
        at = words.index("--max-time")
        words = words[:at] + words[at + 2 :]
    if words[0] not in ("train", "compare", "tune") or "--resume" in words:
        return words
    timed = words[0] != "train" or words[1] == "auto"
    return [*words, *["--max-time", 3] * timed, *["--epochs", 3] * ("--epochs" not in words)]


def stop_a_training(cli, family):
    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(Job, "log", interrupt)
        cli("train", family, "--epochs", 3, fails=True)


@pytest.mark.usefixtures("_stand_ins")
@pytest.mark.parametrize(
    ("page", "downloads"),
    [
        pytest.param(README, False, id="README"),
        *(
            pytest.param(page, True, marks=pytest.mark.matrix, id=str(page.relative_to(ROOT)))
            for page in PAGES
            if starting(page, "mltk")
        ),
    ],
)
def test_the_commands_run(cli, pip_install, page, downloads):
    run_commands(shell_lines(page), cli, pip_install, downloads)


def run_commands(lines, cli, pip_install, downloads=True):
    for program, *words in lines:
        if program == "pip" and re.match(r"\./(examples/)?mltk-", words[-1]):
            pip_install(words[-1])
        elif program == "mltk" and (downloads or "--pretrained" not in words):
            if "--resume" in words:
                stop_a_training(cli, words[1])
            assert_did_its_job(words, cli(*shortened(words)))


@pytest.mark.matrix
@pytest.mark.usefixtures("_stand_ins")
@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_the_requests_of_the_serving_page(serving, shop, shop_run, capsys):
    shutil.copy(shop_run.path / store.MODEL, "churn.onnx")
    shop.to_excel("today.xlsx", index=False)
    with serving("churn.onnx", "reviews.onnx") as server:
        address = server.url.removeprefix("http://")
        reply, _ = (
            subprocess.check_output([word.replace("localhost:8000", address) for word in words])
            for words in starting(ROOT / "docs/serving.md", "curl")
        )
        exec(block("docs/serving.md", "python").replace("localhost:8000", address), {})
    assert list(json.loads(reply)["probabilities"]) == ["Left", "Stayed"]
    expected = mltk.load(shop_run).predict(shop)["prediction"]
    assert list(pd.read_csv("answers.csv")["prediction"]) == list(expected)
    review = mltk.load("reviews.onnx").predict(["A fine film."])["prediction"][0]
    assert review in capsys.readouterr().out


@pytest.mark.matrix
@pytest.mark.usefixtures("_stand_ins")
def test_the_torchrun_command(torchrun):
    [words] = starting(ROOT / "docs/devices.md", "torchrun")
    torchrun(*words[words.index("-m") :], "--epochs", 2)  # In two processes.
    assert len(mltk.Run("runs/cnn-photos").history) == 2


@pytest.mark.matrix
@pytest.mark.usefixtures("_stand_ins")
def test_the_smaller_listings(cli, install):
    Path("options.toml").write_text(block("docs/training.md", "toml"))
    run = mltk.train("mlp", config="options.toml", epochs=1)
    assert tomllib.loads((run.path / store.CONFIG).read_text())["widths"] == [512, 256]

    Image.open("photos/0/0.png").convert("RGB").save("cat.jpg")
    model = mltk.export(mltk.train("cnn", "photos", channels=3, epochs=1))
    exec(block("docs/images.md", "python"), names := {})
    assert list(names["prediction"]) == list(mltk.load(model).predict("cat.jpg")["prediction"])

    install(
        "sharp", "mltk.attention", "sharp", block("docs/hooks/attention.md", "python"), ":Sharp"
    )
    assert "passed all" in cli("check", "--attention", "sharp").stdout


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


def listing(root, name):
    """Return a file of the plugin tutorial, from the blocks that begin with its name."""
    own = [b for b in blocks(root / "docs/plugins.md", "python") if b.startswith(f"# {name}")]
    return "\n\n".join(own)


def test_the_released_tutorials_plugin_passes(released):
    Path("gated.py").write_text(listing(released, "gated.py"))
    plugins.assert_conforms("gated", plugin="gated.py", task="classify")


@pytest.mark.matrix
@pytest.mark.usefixtures("_stand_ins")
def test_the_released_commands_run(released, cli, pip_install):
    """Each page's commands are run as far as the last that today's manual lacks."""
    today = [words for page in PAGES for words in starting(page, "mltk")]
    Path("gated.py").write_text(listing(released, "gated.py"))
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
    cells = json.loads((examples / "notebook.ipynb").read_text())["cells"]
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
    install("feather", "mltk.readers", "feather", listing(released, "feather_reader.py"), ":read")
    install("bell", "mltk.listeners", "bell", listing(released, "bell.py"))
    penguins.to_feather("p.feather")
    assert "has finished." in cli("train", "gaussian", "p.feather", "--target", "species").stderr

    Path("parts").mkdir()
    shop.to_parquet("parts/0.parquet", index=False)
    subprocess.check_call([sys.executable, examples / "dask/score.py", shop_run, "parts", "out"])
    assert len(pd.read_parquet("out")) == len(shop)
