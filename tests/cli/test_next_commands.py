"""Every command that mltk tells its user to run next does run, exactly as it is printed."""

import html
import os
import re
import shlex
from pathlib import Path

import pytest

from mltk.core import registry
from mltk.core.analysis.diagnosis import pipeline as diagnosis
from mltk.core.analysis.diagnosis.verdict import Verdict
from mltk.core.analysis.report import page
from mltk.core.contract.family import load_family
from mltk.core.contract.kind import KINDS
from mltk.core.errors import command_line
from mltk.core.runs import store
from mltk.exports.server import running

PRINTED = re.compile(r"(?:Next|To train the best|To see how to call it): (mltk .*)")
VERDICTS = ("good", "unclear", "model_bias", "overfitting", "outliers", "mismatch", "no_signal")
RUN = Path("my run")


def arguments_of(command):
    return shlex.split(command.replace(os.sep, "/"))[1:]  # To shlex, a backslash is an escape.


@pytest.fixture
def follow(cli, monkeypatch, write_report):
    """Trains, and runs each command that this leads to. Returns them all."""
    real, advice = diagnosis._next, []

    def for_every_verdict(verdict, *arguments):
        # A mismatch asks for test data, which for a forecast the training data cannot stand for.
        names = [n for n in VERDICTS if n != "mismatch" or arguments[-1].kind.name != "forecast"]
        verdicts = [Verdict(name, "", needs_data=name == "no_signal") for name in names]
        advice.extend(real(each, *arguments) for each in verdicts)
        return real(verdict, *arguments)

    def run(words, data=None, compare=()):
        with monkeypatch.context() as patch:
            patch.setattr(page, "write", write_report)
            first = cli("train", *words, "--out", RUN)
        data = str(data or store.example(RUN))
        blanks = dict.fromkeys(("DATA", "MORE-DATA", "TEST", "CHECKED-DATA"), data)
        waiting, done = PRINTED.findall(first.output), []
        while waiting := [c for c in (*waiting, *advice, *in_report()) if c not in done]:
            done.append(command := waiting[0])
            name, *rest = (blanks.get(word, word) for word in arguments_of(command))
            said = cli(name, *rest, *(("--folds", 2, *compare) if name == "compare" else ())).output
            if not (name == "train" and "--config" in rest):  # That would lead on for ever.
                waiting += [c for c in PRINTED.findall(said) if name != "train"]
        return done

    def in_report():
        found = re.findall(r"<code>(mltk [^<]*)</code>", (RUN / store.REPORT).read_text("utf-8"))
        return [html.unescape(command) for command in found if "my run" in command]

    monkeypatch.setattr(diagnosis, "_next", for_every_verdict)
    monkeypatch.setattr(diagnosis.trials, "trials", lambda *_: [])
    monkeypatch.setattr(running, "_run", lambda *_: None)
    bound = running._bound
    monkeypatch.setattr(running, "_bound", lambda _: bound(("127.0.0.1", 0)))
    return run


def test_on_a_users_own_table(follow, cli, shop):
    shop[:150].to_csv(data := "it's mine.csv", sep="|", index=False, encoding="cp1252")
    reading = ("--separator", "|", "--encoding", "cp1252")
    words = ("linear", data, "--target", "Churn", "--drop", "Monthly Fee", *reading)
    done = follow(words, data, compare=("--family", "linear", "--family", "gaussian"))
    names = {command.split()[1] for command in done}
    assert names >= {"export", "inspect", "diagnose", "compare", "train", "serve"}
    [best] = [command for command in done if command.split()[1] == "train" and "--drop" in command]
    assert command_line("--drop", "Monthly Fee") in best
    [predict] = PRINTED.findall(cli("train", *words, "--onnx").output)
    assert len(cli(*arguments_of(predict)).table()) == 150


CASES = [
    (name, kind)
    for name in registry.entries(registry.FAMILIES)
    for kind in load_family(name).description.kinds
    if not (load_family(name).description.delegate and kind != "table") and kind in KINDS
]


@pytest.mark.matrix
@pytest.mark.parametrize(("family", "kind"), CASES)
def test_on_every_familys_example(follow, cli, family, kind):
    described = load_family(family).description
    quick = ("--epochs", 1) if described.training else ()
    quick += {"auto": ("--max-time", 0), "trees": ("--rounds", 20)}.get(family, ())
    words = (family, *(("--kind", kind) if len(described.kinds) > 1 else ()), *quick)
    assert len(follow(words, compare=("--epochs", 1, "--max-time", 20))) > 4
    [predict] = PRINTED.findall(cli("train", *words, "--onnx").output)
    cli(*arguments_of(predict))
