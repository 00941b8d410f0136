"""Whenever a command is stopped or overlaps another, the folder is one run with its own file."""

import json
import os
import shutil
import signal
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import optuna
import pytest
from optuna.storages.journal import JournalFileBackend, JournalStorage

import mltk
from mltk import MltkError
from mltk.cli import main
from mltk.core import files
from mltk.core.contract.family import Family
from mltk.core.errors import command_line
from mltk.core.runs import loading, staging, store
from mltk.core.training.job import Job
from mltk.exports.onnx import pipeline
from mltk.plugins.families.auto import members


@pytest.mark.parametrize("sample", [["6"], pytest.param([], marks=pytest.mark.matrix)])
@pytest.mark.posix
def test_a_stop_at_any_write_rename_or_delete(sample):
    command = [sys.executable, Path(__file__).with_name("stopping.py"), *sample]
    # Neither threads nor CUDA survive a fork.
    environment = os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
    assert done.returncode == 0, done.stderr
    assert min(json.loads(done.stdout).values()) >= 3


@pytest.fixture
def run(mass_run):
    return Path(shutil.copytree(mass_run, "runs/old"))


def retrain(run):
    return mltk.train("gaussian", out=run, overwrite=True)


def test_a_stopped_overwrite_of_a_released_run_can_be_moved_and_resumed(cli, stored, monkeypatch):
    run = Path(shutil.copytree(stored / "table", "runs/old"))
    (run / store.SAMPLE).chmod(0o600)
    before = cli("predict", run, run / store.EXAMPLE).stdout

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Job, "loss", interrupt)
        said = cli("train", "mlp", "--epochs", 1, "--out", run, "--overwrite", fails=True).stderr
    assert (
        "runs/old is as it was. To go on: mltk train mlp --resume --out runs/old"
        in said.replace("\\", "/")
    )
    run = run.rename("runs/my run")
    answers = cli("predict", run, run / store.EXAMPLE)
    assert answers.stdout == before and f"--resume --out {command_line(run)}" in answers.stderr
    assert "--resume to go on" in cli("train", "mlp", "--out", run, fails=True).stderr
    assert store.newest() == run
    assert len(mltk.train("mlp", resume=True).history) == len(mltk.Run(run).history) == 1
    assert stat.S_IMODE((run / store.SAMPLE).stat().st_mode) == 0o600 or sys.platform == "win32"
    assert (run / "answers.json").exists() and not (run / store.MODEL).exists()


def test_hooks_see_the_new_run_under_its_own_name(run, monkeypatch):
    seen = {}

    def listen(family, event):
        seen[event.name] = (event.run.name, store.read_record(event.run)["family"])
        (event.run / f"{event.name}.txt").touch()

    monkeypatch.setattr(Family, "announce", listen)
    retrain(run)
    assert seen == {"start": ("old", "gaussian"), "end": ("old", "gaussian")}
    assert (run / "start.txt").exists() and not list(run.glob(f"{staging.PREFIX}*"))


@pytest.mark.parametrize(("module", "step"), [(loading, "build"), (pipeline, "verify")])
def test_an_export_that_overlaps_a_retraining_writes_nothing(run, monkeypatch, module, step):
    real = getattr(module, step)

    def overlapped(*arguments):
        monkeypatch.setattr(module, step, real)
        retrain(run)
        return real(*arguments)

    monkeypatch.setattr(module, step, overlapped)
    with pytest.raises(MltkError, match="Another training replaced the run"):
        mltk.export(run)
    assert not list(run.glob("*.onnx")) and "accuracy" in mltk.Run(run).metrics["valid"]


def test_a_run_refuses_another_runs_file(stored, mass_run, shop_run):
    runs = [stored / "table", stored / "scores", mass_run.path, shop_run.path]
    for number, own in enumerate(runs):
        run = Path(shutil.copytree(own, str(number)))
        for other in runs:
            file = shutil.copy(other / store.MODEL, run)
            assert mltk.load(file).metadata
            for opening in (mltk.load, mltk.make_app):
                if other == own:
                    opening(run)
                    continue
                with pytest.raises(MltkError, match="exported from another run"):
                    opening(run)


def test_a_released_run_is_told_from_its_twin_by_its_scores(stored):
    run = Path(shutil.copytree(stored / "table", "run"))
    record = store.read_record(run)
    record["metrics"]["valid"]["log_loss"] += 1e-6
    store.write_json(run / store.RECORD, record)
    with pytest.raises(MltkError, match="exported from another run"):
        mltk.load(run)


def test_a_model_refuses_another_runs_sampler(stored, mass_run):
    run = Path(shutil.copytree(stored / "scores", "run"))
    shutil.copy(mass_run.path / store.MODEL, run / store.SAMPLER)
    with pytest.raises(MltkError, match="from another run"):
        mltk.load(run).sample(1)


def test_the_network_alone_does_not_replace_the_model(run):
    before = (run / store.MODEL).read_bytes()
    path = mltk.export(run, tensors=True)
    assert mltk.load(path).metadata["contents"] == "network"
    assert (run / store.MODEL).read_bytes() == before
    retrain(run)
    assert not path.exists()


@pytest.mark.parametrize("replacing", [False, True])
def test_sigterm_never_makes_a_finished_run_of_half_a_search(cli, run, monkeypatch, replacing):
    def terminate(*_):
        raise main._Terminated

    before = (run / store.WEIGHTS).read_bytes()
    monkeypatch.setattr(Job, "log", terminate)  # As the first member ends.
    monkeypatch.setattr(members, "_milliseconds", lambda *_: 0.01)
    monkeypatch.setattr(signal, "raise_signal", lambda _: None)
    out = run if replacing else Path("new")
    words = ("train", "auto", "--member", "linear", "--out", out, "--overwrite")
    assert "To go on: mltk train auto --resume" in cli(*words, fails=True).stderr
    assert "finished" not in store.read_record(store.training_folder(out))
    assert (run / store.WEIGHTS).read_bytes() == before


def test_a_search_goes_on_after_a_stale_lock_and_half_a_line():
    study = mltk.tune("linear", trials=2, out="run").path / store.STUDY
    whole = study.read_bytes()
    study.write_bytes(whole + b'{"op_code":4,"worker_id":"3f')
    Path(f"{study}.lock").symlink_to(study)
    mltk.tune("linear", trials=1, out="run", resume=True)
    assert study.read_bytes().startswith(whole)
    storage = JournalStorage(JournalFileBackend(str(study)))
    assert len(optuna.load_study(study_name="mltk", storage=storage).trials) == 3


@pytest.mark.posix
def test_only_an_abandoned_temporary_folder_is_cleared_away(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    for name in (f"mltk-{'0' * 32}", "mltk-mine"):
        (tmp_path / name / "inner").mkdir(parents=True)
    (link := tmp_path / f"mltk-{'1' * 32}").symlink_to("mltk-mine")
    with files.temporary_folder() as first, files.temporary_folder() as second:
        assert set(tmp_path.iterdir()) == {first, second, link, tmp_path / "mltk-mine"}
    assert not first.exists() and (link / "inner").exists()


@pytest.mark.matrix
def test_members_that_are_cut_off_leave_no_folder(tmp_path):
    (temporary := tmp_path / "temporary").mkdir()
    command = [sys.executable, "-m", "mltk", "train", "auto", "--processes", "2"]
    environment = os.environ | {"TMPDIR": str(temporary)}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as training:
        assert next(line for line in training.stderr if " trees" in line or " mlp" in line)
        training.terminate()
        training.communicate(timeout=120)
    assert training.returncode == -signal.SIGTERM and not list(temporary.glob("mltk-*"))
