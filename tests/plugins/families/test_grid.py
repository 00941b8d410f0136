"""Everything with everything: each pair works to the end, or is refused before it trains."""

from pathlib import Path

import onnx
import pandas as pd
import pytest
from click.testing import CliRunner

import mltk
from mltk.cli.main import main
from mltk.core import registry
from mltk.core.contract.family import load_family
from mltk.core.contract.kind import KINDS
from mltk.core.runs.store import example
from mltk.core.training import pipeline
from mltk.core.training.config import resolve_config

FAMILIES = {n: load_family(n) for n, e in registry.entries(registry.FAMILIES).items() if e.built_in}
TASKS = [name for name, entry in registry.entries(registry.HEADS).items() if entry.built_in]
PAIRS = [
    (name, kind, task)
    for name, family in FAMILIES.items()
    for kind in family.description.kinds
    for task in family.heads_for(KINDS[kind])
]
SMALL = {"epochs": 1, "width": 16, "layers": 1, "max_time": 5}
EACH_IN_TURN = """
import mltk
for name, options in {}.items():
    try:
        mltk.train(name, out=name, device="cpu", **options)
    except mltk.MltkError as error:
        assert "cannot be split between processes" in str(error), error
        print(name + " ", end="")  # In one write, since two processes print.
"""


def brief(name):
    known = {option.name for group in FAMILIES[name].options.values() for option in group}
    return {option: value for option, value in SMALL.items() if option in known}


@pytest.fixture
def trainings(monkeypatch):
    """Lists the trainings that were begun."""
    begun, run_job = [], pipeline.run_job
    monkeypatch.setattr(pipeline, "run_job", lambda job: begun.append(job) or run_job(job))
    return begun


@pytest.mark.parametrize("name", [n for n, f in FAMILIES.items() if not f.description.delegate])
def test_any_other_pair_is_refused_at_once(name, trainings):
    for kind in KINDS:
        heads = FAMILIES[name].heads_for(KINDS[kind]) if kind in FAMILIES[name].kinds else {}
        taken = {*heads, *(head.stands_for for head in heads.values())}
        for task in (task for task in TASKS if task not in taken):
            with pytest.raises(mltk.MltkError, match=f"The family '{name}' takes --(kind|task)"):
                mltk.train(name, kind=kind, task=task)
    assert not trainings


def test_a_flag_of_other_families_is_refused_with_their_names(cli):
    refusal = "It is for auto, cnn, forest, gnn, linear, mlp"
    assert refusal in cli("train", "vae", "--interval", 0.8, fails=True).stderr
    with pytest.raises(mltk.MltkError, match=refusal):
        mltk.train("vae", interval=0.8)


def with_two_targets(name, kind):
    sample = resolve_config(FAMILIES[name], {"kind": kind, "task": "classify"}, None).example
    target = sample.options["target"]

    def doubled(table):
        return table.assign(again=table[target]) if target in table else table

    is_table = isinstance(sample.data, pd.DataFrame)
    data = doubled(sample.data) if is_table else {n: doubled(t) for n, t in sample.data.items()}
    return {**sample.options, "data": data, "target": [target, "again"], "task": "classify"}


@pytest.mark.matrix
@pytest.mark.parametrize(("name", "kind", "task"), PAIRS)
def test_a_pair_trains_exports_and_predicts(name, kind, task):
    options = with_two_targets(name, kind) if task == "multitarget" else {"task": task}
    run = mltk.train(name, **options | {"kind": kind} | brief(name))
    model = mltk.load(mltk.export(run))
    answers = model.predict(options["data"] if "data" in options else example(run.path))
    assert model.metadata["task"] == task
    assert len(answers) > 1
    assert answers.notna().any().all()


def with_flag(name, flag):
    """Returns the example and the options that use one of train's flags."""
    tasks = FAMILIES[name].description.tasks
    task = {"task": "regress"} if flag == "interval" and "regress" in tasks else {}
    sample = resolve_config(FAMILIES[name], task, None).example
    data, options = sample.data, {**sample.options, **brief(name)}
    if flag == "from":
        return data, options | {"from_": mltk.train(name, data, **options)}
    if flag == "interval":
        return data, options | {"interval": 0.8}
    if isinstance(data, pd.DataFrame):
        return data.assign(w=2.0), options | {"weight": "w"}
    return data | {"nodes": data["nodes"].assign(w=2.0)}, options | {"weight": "w"}


@pytest.mark.matrix
@pytest.mark.parametrize("flag", ["weight", "interval", "from"])
@pytest.mark.parametrize("name", FAMILIES)
def test_a_flag_of_train_works_or_is_refused_first(name, flag, trainings):
    data, options = with_flag(name, flag)
    trainings.clear()
    try:
        run = mltk.train(name, data, **options)
    except mltk.MltkError as error:
        refusal = str(error)
    else:
        assert run.metrics["valid"]["examples"] > 0
        assert ("coverage" in run.metrics["valid"]) == (flag == "interval")
        return
    assert f"--{flag}" in refusal or f"no option '{flag}'" in refusal
    assert not trainings


@pytest.mark.matrix
@pytest.mark.parametrize("name", FAMILIES)
def test_a_run_that_was_stopped_before_it_was_scored_resumes(name, monkeypatch):
    def stop(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(pipeline, "score", stop)
        with pytest.raises(KeyboardInterrupt):
            mltk.train(name, out="run", **brief(name))
    assert mltk.train(name, out="run", resume=True).metrics["valid"]["examples"] > 0


@pytest.mark.matrix
def test_under_torchrun_a_family_trains_or_says_that_it_cannot(torchrun):
    Path("program.py").write_text(EACH_IN_TURN.format({name: brief(name) for name in FAMILIES}))
    refused = set(torchrun("program.py").stdout.split())
    assert "mlp" not in refused
    for name in FAMILIES.keys() - refused:
        assert mltk.Run(name).metrics["valid"]["examples"] > 0


@pytest.mark.matrix
@pytest.mark.parametrize("name", FAMILIES)
def test_a_flag_of_export_or_predict_works_or_is_refused_by_name(name):
    run = mltk.train(name, **brief(name))
    if (data := example(run.path)).is_file():  # Each row is explained by thousands of calls.
        pd.read_csv(data).head(3).to_csv(data := "rows.csv", index=False)
    for named, command in {
        "--tensors": ["export", "--onnx", run, "--tensors"],
        "int8": ["export", "--onnx", run, "--precision", "int8", "--max-loss", 100],
        "--explain": ["predict", mltk.export(run, "whole.onnx"), data, "--explain"],
    }.items():
        result = CliRunner().invoke(main, list(map(str, command)), catch_exceptions=False)
        if result.exit_code:
            assert named in result.stderr.split("Error: ")[1]
        elif command[0] == "predict":
            assert "effect_base" in result.stdout
        else:
            assert onnx.load(result.stdout.strip()).graph.output
