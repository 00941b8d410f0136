"""Stops commands at each of their writes, renames and deletes, and then reopens the run.

    python stopping.py [SAMPLE]

It works in the current folder. With SAMPLE, it tries so many seeded stops of each scenario. This
is a process of its own so that it can import once and fork for each stop, with no other threads.
"""

import contextlib
import copy
import gc
import io
import itertools
import json
import os
import random
import shlex
import shutil
import signal
import sys
import tempfile
import traceback
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from mltk.cli.main import main
from mltk.core import files
from mltk.core.analysis.report import page
from mltk.plugins.families.auto import members

RUN = Path("run")
TRAIN = "train mlp data.csv --target y --epochs 2 --bins 0 --embedding 0 --out run"
OLD, NEW = f"{TRAIN} --widths 3 --drop b", f"{TRAIN} --widths 4"
OVERWRITE, RESUME = f"{NEW} --overwrite", "train mlp --resume --out run"
EXPORT = "export run --threshold 0.3"
MEMBERS = "--member linear --member gaussian --processes 1"
AUTO = f"train auto data.csv --target y {MEMBERS} --out run --overwrite"
TUNE = "tune linear data.csv --target y --trials 2 --out run"
SIGNALS = (signal.SIGINT, signal.SIGKILL, signal.SIGTERM)
ALIKE = ("config.toml", "schema.json", "split.json", "weights.safetensors", "report.html")


def cli(command):
    """Run a command in this process, and return what it said on standard error."""
    with (
        contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO())),
        contextlib.redirect_stderr(io.StringIO()) as said,
    ):
        main(shlex.split(command), standalone_mode=False)
    return said.getvalue()


def is_change(event, arguments):
    """Whether an audit event is about to change a file or a folder."""
    if event == "open":
        path, _, flags = arguments
        inside = not isinstance(path, int) and os.path.abspath(path).startswith(os.getcwd())  # noqa: PTH100, PTH109
        return inside and bool(flags & (os.O_EXCL | os.O_APPEND))
    if event == "os.mkdir":
        return not Path(arguments[0]).exists()
    if event == "os.remove":
        return arguments[1] != -1 or Path(arguments[0]).exists()
    return event in ("os.rename", "os.rmdir")


def stopped(command, point=None, number=signal.SIGKILL):
    """Run a command in a child that is signalled before a change. Return the changes so far."""
    gc.collect()  # A child that freed a session would wait for threads that it does not have.
    if not (pid := os.fork()):
        changes, status = os.open("../changes", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 1
        os.dup2(os.open("../said", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        count = itertools.count()

        def change(description):
            os.write(changes, f"{description}\n".encode())
            if next(count) == point:
                signal.raise_signal(number)

        sys.addaudithook(lambda e, a: is_change(e, a) and change(f"{e} {a[:2]}"))
        os.fsync = lambda _: change("written")
        try:
            main(shlex.split(command))
        except SystemExit as end:
            status = end.code
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    expected = 130 if number == signal.SIGINT else -number
    assert point is None or status == expected, (status, Path("../said").read_text("utf-8"))
    return Path("../changes").read_text("utf-8").splitlines()


def contents():
    """Return all that tells one finished run from another, read with no help from mltk."""
    arrays = {n: dict(np.load(RUN / n)) for n in ("sample.npz", "validation.npz")}
    history = (RUN / "history.jsonl").read_text("utf-8").splitlines()
    return {
        **{name: (RUN / name).read_bytes() for name in ALIKE},
        **{name: [v.tobytes() for v in values.values()] for name, values in arrays.items()},
        "history": [json.loads(line)["valid_loss"] for line in history],
        "metrics": json.loads((RUN / "run.json").read_text("utf-8"))["metrics"],
    }


def exported():
    return (RUN / "model.onnx").read_bytes() if (RUN / "model.onnx").exists() else None


def reset(start):
    shutil.rmtree(RUN, ignore_errors=True)
    if start:
        shutil.copytree(f"../{start}", RUN)


def keep(name):
    shutil.copytree(RUN, f"../{name}")


def spare_the_slow_parts():
    """Draw no charts, and convert the network to ONNX just once."""
    page._sections = lambda job, *_: [page.Safe(str(job.options))]
    convert, converted = torch.onnx.export, []

    def once(*arguments, **settings):
        converted[:] = converted or [convert(*arguments, **settings)]
        return copy.copy(converted[0])

    torch.onnx.export = once
    members._milliseconds = lambda *_: 0.01  # The clock must have no say in an ensemble.


class Scenarios:
    """Unbroken runs to compare with, and the folders that the stopped commands start from."""

    def __init__(self):
        numbers = np.random.default_rng(0).normal(size=(40, 2)).round(2)
        frame = pd.DataFrame(numbers, columns=["a", "b"])
        frame.assign(y=np.where(frame["a"] > 0, "yes", "no")).to_csv("data.csv", index=False)
        cli(NEW)
        self.new = contents()
        cli(AUTO)
        self.auto = contents()
        reset(None)
        cli(f"{OLD} --onnx")
        (RUN / "notes.txt").write_text("mine")
        self.old, self.old_files = contents(), [exported()]
        keep("old")
        cli(EXPORT)
        self.old_files.append(exported())
        for name, start, command, change in [
            ("stopped", None, NEW, "checkpoint"),
            ("stopped overwrite", "old", OVERWRITE, "checkpoint"),
            ("ready", "old", OVERWRITE, "model.onnx"),
        ]:
            reset(start)
            point = next(n for n, line in enumerate(stopped(command)) if change in line)
            reset(start)
            stopped(command, point + (change == "checkpoint"))
            keep(name)
        self.all = {
            "train": (None, NEW),
            "overwrite": ("old", OVERWRITE),
            "resume": ("stopped", RESUME),
            "resume an overwrite": ("stopped overwrite", RESUME),
            "overwrite an overwrite": ("stopped overwrite", OVERWRITE),
            "export": ("old", EXPORT),
            "finish moving in": ("ready", "inspect run"),
            "auto": ("old", AUTO),
            "tune": (None, TUNE),
            "tune over a run": ("old", f"{TUNE} --overwrite"),
        }

    def check_tune(self, start, command, number):
        """The earlier run stays until the search's own is whole, and no finished trial is lost."""
        study, said = RUN / "study.jsonl", Path("../said").read_text("utf-8")
        if start:
            cli("runs")
            record = json.loads((RUN / "run.json").read_text("utf-8"))
            assert "finished" in record and (RUN / "notes.txt").read_text("utf-8") == "mine"
            assert record["family"] == "linear" or (contents() == self.old and exported())
        before = study.read_bytes() if study.exists() else b""
        assert not before or number == signal.SIGKILL or "--resume --out run" in said, said
        cli(f"{command} --resume" if study.exists() else command)
        assert study.read_bytes().startswith(before) and contents()["metrics"]["valid"]["auc"] > 0.9
        assert not [p for p in RUN.iterdir() if p.is_symlink() or (p.name[0] == "." and p.is_dir())]

    def check(self, start, command, number):
        """The folder is one whole run with its own file, and the training can be finished."""
        had_run, said = start not in (None, "stopped"), Path("../said").read_text("utf-8")
        new, resume = (
            (self.auto, RESUME.replace("mlp", "auto")) if command == AUTO else (self.new, RESUME)
        )
        if exported():  # As a program that does not use mltk finds it.
            assert exported() in self.old_files and contents() == self.old
        try:
            opened = cli("inspect run")
        except Exception as error:
            opened = str(error)
        assert not list(RUN.rglob("*.part"))
        if "has not finished training" in opened or "not a run" in opened or not RUN.exists():
            assert not had_run and (start is None or RESUME in opened), opened
        elif exported():
            assert "Error" not in opened and contents() == self.old
            assert exported() in self.old_files[: 1 + (command == EXPORT)]
        else:
            assert "has not been exported" in opened and contents() == new, opened
        if command != EXPORT:
            if resume in opened:
                assert number == signal.SIGKILL or resume in said, said
                cli(resume)
            elif "has not been exported" not in opened:  # It was stopped before it began.
                assert not start or command in (OVERWRITE, AUTO)
                cli(command)
            assert contents() == new and not exported()
            assert not [p for p in RUN.iterdir() if p.name[0] == "." and p.is_dir()]
        assert not (RUN / "checkpoint.safetensors").exists()
        assert not had_run or (RUN / "notes.txt").read_text("utf-8") == "mine"


def run(sample):
    Path("work").mkdir()
    Path("temporary").mkdir()
    tempfile.tempdir = str(Path("temporary").resolve())
    os.chdir("work")
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits none.
    spare_the_slow_parts()
    scenarios, counts = Scenarios(), {}
    for name, (start, command) in scenarios.all.items():
        reset(start)
        changes = stopped(command)
        # SIGTERM takes the path of SIGINT, so the full grid leaves it to the sample.
        stops = list(itertools.product(range(len(changes)), SIGNALS[: 3 if sample else 2]))
        size = sample and (sample // 2 if command.startswith((AUTO, TUNE)) else sample)
        stops = random.Random(name).sample(stops, min(size or len(stops), len(stops)))
        for point, number in stops:
            reset(start)
            try:
                stopped(command, point, number)
                check = scenarios.check_tune if command.startswith(TUNE) else scenarios.check
                check(start, command, number)
                with files.temporary_folder() as own:  # It clears away what a kill left.
                    assert list(own.parent.glob("mltk-*")) == [own]
            except Exception as error:
                error.add_note(f"{name}: {number.name} before change {point}, {changes[point]}")
                raise
        counts[name] = len(stops)
        print(f"{name}: {len(stops)} stops", file=sys.stderr, flush=True)
    print(json.dumps(counts))


if __name__ == "__main__":
    run(int(sys.argv[1]) if sys.argv[1:] else None)
