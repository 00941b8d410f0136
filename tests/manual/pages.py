"""Reads the commands and listings off the pages of a manual, and runs the commands."""

import re
import shlex
from pathlib import Path

import pandas as pd
import pytest

import mltk
from mltk.core.runs import store
from mltk.core.training.job import Job

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
SYNOPSIS = re.compile(r"FAMILY|\[RUN\]")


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


def listing(page, start):
    """Return a page's program, from the blocks that begin with a comment of its name."""
    return "\n\n".join(b for b in blocks(page, "python") if b.startswith(f"# {start}"))


def flags_on(page):
    if page.stem == "performance" or "examples" in page.parts[-3:]:  # They have their own.
        return set()
    named = re.findall(r"`[^`\n]*`", page.read_text("utf-8"))
    own = [code for code in named if re.match(r"`(--|mltk |export |predict )", code)]
    return set(re.findall(r"--[a-z][\w-]*", " ".join(own)))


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
        case ["predict" | "review", *_, "-o", file]:
            assert len(pd.read_csv(file).columns) > 2
        case ["predict", *_, "--draw" | "--masks", folder]:
            assert list(Path(folder).rglob("*.*"))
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


def shortened(words):
    """Return a command that stops after a few epochs or seconds."""
    words = ["0.3" if word.startswith("precision=") else word for word in words]  # Out of reach.
    if "--max-time" in words:
        at = words.index("--max-time")
        words = words[:at] + words[at + 2 :]
    if words[0] not in ("train", "compare", "tune") or "--resume" in words:
        return words
    if words[:2] == ["train", "auto"]:  # What it chooses may have no epochs.
        return [*words, "--max-time", 3]
    timed = words[0] != "train"
    return [*words, *["--max-time", 3] * timed, *["--epochs", 3] * ("--epochs" not in words)]


def stop_a_training(cli, family):
    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(Job, "log", interrupt)
        cli("train", family, "--epochs", 3, fails=True)


def run_commands(lines, cli, pip_install, downloads=True):
    for program, *words in lines:
        if program == "pip" and re.match(r"\./(examples/)?mltk-", words[-1]):
            pip_install(words[-1])
        elif program == "mltk" and (downloads or "--pretrained" not in words):
            if "--resume" in words:
                stop_a_training(cli, words[1])
            assert_did_its_job(words, cli(*shortened(words)))
