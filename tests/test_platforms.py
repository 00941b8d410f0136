"""What differs on Windows and macOS, as far as any system can show it."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
from PIL import Image

import mltk
from mltk.core import files
from mltk.core.analysis.report import page
from mltk.core.errors import MltkError, command_line, recording
from mltk.core.runs import store


def test_a_suggested_command_reaches_the_program_as_it_was():
    words = ["my runs", r"C:\data\a b.csv", "R&D", "a|b", "it's", "256,128", "auc>=0.8", "é", ""]
    program = "import sys, json; print(json.dumps(sys.argv[1:]))"
    printed = subprocess.check_output(
        command_line(sys.executable, "-c", program, *words), shell=True
    )
    assert json.loads(printed) == words


@pytest.mark.parametrize(
    ("word", "typed"),
    [
        (r"runs\auto-churn\model.onnx", r"runs\auto-churn\model.onnx"),
        ("R&D costs.csv", '"R&D costs.csv"'),
        ("$(calc) it's", "'$(calc) it''s'"),
        ('5" ’disk', "'5\" ’’disk'"),
    ],
)
def test_windows_quotes(monkeypatch, word, typed):
    monkeypatch.setattr(sys, "platform", "win32")
    assert command_line(word) == typed


@pytest.mark.parametrize("family", ["linear", "trees", "forest", "mlp"])
def test_a_clock_that_has_not_ticked(monkeypatch, write_report, penguins, family):
    """Before Python 3.13, Windows' monotonic clock moves only 64 times a second."""
    monkeypatch.setattr(page, "write", write_report)
    monkeypatch.setattr(time, "monotonic", lambda now=time.monotonic(): now)  # noqa: B008
    run = mltk.train(family, penguins[::4], target="species")
    assert "bill_length_mm" in (run.path / store.REPORT).read_text("utf-8")
    assert store.read_record(run.path)["importance"]


@pytest.mark.parametrize("refusals", [3, 1000])
def test_a_file_that_another_program_has_open(monkeypatch, refusals):
    def replace(source, destination, real=os.replace, tries=[]):  # noqa: B006
        tries.append(source)
        if len(tries) <= refusals:
            raise PermissionError(13, "Access is denied")
        real(source, destination)

    (path := Path("answers.csv")).write_bytes(b"old")
    monkeypatch.setattr(sys, "platform", "win32")
    monkeypatch.setattr(os, "replace", replace)
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    if refusals == 3:  # As a virus scanner, or a server that reloads, holds it.
        files.write(path, b"new")
    else:
        with pytest.raises(MltkError, match=r"answers\.csv.* open in another program"):
            files.write(path, b"new")
    assert path.read_bytes() == (b"new" if refusals == 3 else b"old")
    assert list(Path().iterdir()) == [path]


def test_a_file_managers_own_files_are_no_data():
    for number in range(12):
        (folder := Path("photos", "ab"[number % 2])).mkdir(parents=True, exist_ok=True)
        Image.effect_noise((8, 8), 50).save(folder / f"{number}.png")
    clean = files.fingerprint(Path("photos"))
    for name in ("Thumbs.db", "a/desktop.ini", "a/Thumbs.db", "b/.DS_Store", "b/._1.png"):
        Path("photos", name).write_bytes(b"\0")
    with recording() as notices:
        mltk.train("cnn", "photos", epochs=1)
    assert not [notice for notice in notices if "passed over" in notice]
    assert files.fingerprint(Path("photos")) == clean


SCRIPT = """
import multiprocessing, sys, warnings
from concurrent.futures import ProcessPoolExecutor
import mltk

warnings.filterwarnings("error", category=EncodingWarning, module="mltk")
if __name__ == "__main__":
    multiprocessing.set_start_method("spawn")
    members = ["linear", "gaussian"]
    run = mltk.train("auto", "p.csv", target="species", member=members, processes=2, out="run")
    model = mltk.load(mltk.export(run))
    with ProcessPoolExecutor(1) as pool:
        answers = pool.submit(model.predict, "p.csv").result()
    assert answers.equals(model.predict("p.csv"))
    print(ascii(sorted(set(answers["prediction"]))))
"""


def test_spawned_processes_and_a_locale_that_is_not_utf8(penguins):
    names = {"Adelie": "Adélie", "Chinstrap": "帽带", "Gentoo": "Папуан"}
    penguins.replace(names).to_csv("p.csv", index=False)
    Path("script.py").write_text(SCRIPT, "utf-8")
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-X", "warn_default_encoding", "script.py"]
    done = subprocess.run(command, capture_output=True, env=os.environ | locale, check=False)
    assert done.stdout.decode().strip() == ascii(sorted(names.values())), done.stderr
    assert b"A process ended" not in done.stderr
    assert "帽带" in Path("run", store.REPORT).read_text("utf-8")
