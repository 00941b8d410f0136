"""The `auto` family: its ensemble, its limits, and how it hands other kinds of data on."""

import importlib.util
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import mltk
from mltk import plugins
from mltk.core.contract.family import load_family
from mltk.core.runs import store
from mltk.core.runs.loading import load_run
from mltk.core.training.delegation import delegate
from mltk.plugins import Member
from mltk.plugins.families.auto import portfolio, search
from mltk.plugins.families.auto.selection import select

QUICK = {"rounds": 40, "learning_rate": 0.2, "leaves": 4}
THIRD_PARTY = """
    from torch import nn
    from mltk import plugins

    class Square(nn.Module):
        def __init__(self, width, outputs):
            super().__init__()
            self.layer = nn.Linear(width, outputs)

        def forward(self, numbers, categories):
            return self.layer(numbers.square())

    @plugins.hookimpl
    def mltk_describe():
        return plugins.Description(training=plugins.Training(epochs=15, learning_rate=0.1))

    @plugins.hookimpl
    def mltk_build(shape, head):
        return Square(len(shape.numbers), head.outputs)
"""


@pytest.fixture(autouse=True)
def small_portfolio(monkeypatch):
    monkeypatch.setattr(
        portfolio, "_FIRST", (Member("trees", QUICK), Member("mlp"), Member("linear"))
    )
    monkeypatch.setattr(portfolio, "_LATER", [Member("trees", QUICK | {"l2": n}) for n in range(2)])


@pytest.fixture(scope="module")
def prices():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(400, 3)), columns=["a", "b", "c"])
    return frame.assign(y=np.exp(frame["a"] / 2) + frame["b"] ** 2 + (frame["c"] > 0))


def squared_error(truth):
    return lambda outputs: (outputs - truth).square().mean()


def test_selection_finds_the_inverse_variance_weights_and_drops_the_useless():
    noise = torch.randn(4, 20_000, generator=torch.Generator().manual_seed(0))
    outputs = [noise[0], 2 * noise[1], 50 + noise[2]]
    weights = select(outputs, squared_error(0), [1, 1, 1])
    assert weights == pytest.approx([0.8, 0.2, 0], abs=0.02)
    assert select(outputs, squared_error(0), [5, 1, 1], budget=4) == [0, 1, 0]
    assert select(outputs[:2], squared_error(0), [0.5, 0.02], budget=0.51) == [1, 0]


def test_few_rows_do_not_decide_between_members_that_are_alike():
    noise = torch.randn(5, 12, generator=torch.Generator().manual_seed(0))
    weights = select(list(3 + noise), squared_error(0), [0.1] * 5)
    assert weights == pytest.approx([0.2] * 5, abs=0.08)


def test_one_file_holds_the_weighted_members_of_any_family(prices, install, cli):
    install("mltk-square", "mltk.families", "square", THIRD_PARTY)
    prices.to_csv("prices.csv", index=False)
    flags = ["--member", "trees", "--member", "square", "--processes", 1, "--onnx", "--out", "run"]
    log = cli("train", "auto", "prices.csv", *flags).stderr
    assert "ms a row" in log and "(log scale)" in log

    model, ensemble = mltk.load("run"), load_run("run").model
    weights = {row["member"]: row["weight"] for row in model.metadata["details"]["members"]}
    assert weights["square"] > 0.05 and len(weights) > 1
    assert sum(weights.values()) == pytest.approx(1)
    assert [port["name"] for port in model.metadata["inputs"]] == ["a", "b", "c"]
    assert len(ensemble.models) == 5 + len(weights) - 1
    losses = [line["valid_loss"] for line in mltk.Run("run").history]
    assert losses[-1] < losses[0]
    assert mltk.Run("run").metrics["valid"]["rmse"] == pytest.approx(
        losses[-1] ** 0.5 * prices["y"].std(ddof=0), rel=1e-3
    )
    assert model.evaluate(prices)["r2"] > 0.85


def test_ctrl_c_keeps_the_best_so_far(prices, monkeypatch, caplog):
    real = plugins.fit_members

    def interrupted(*arguments, **options):
        yield next(real(*arguments, **options))
        raise KeyboardInterrupt

    monkeypatch.setattr(search.plugins, "fit_members", interrupted, raising=False)
    run = mltk.train("auto", prices, processes=1)
    assert "Keeping the best ensemble so far" in caplog.text
    assert len(load_run(run).model.models) == 1
    assert run.metrics["valid"]["r2"] > 0.5


@pytest.mark.matrix
def test_a_killed_training_leaves_no_process_behind():
    command = [sys.executable, "-m", "mltk", "train", "auto", "--processes", "2"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as training:
        assert next(line for line in training.stderr if " trees" in line or " mlp" in line)
        training.kill()
        training.communicate(timeout=120)  # The pipe closes when the last that holds it has ended.
    assert training.returncode < 0


def test_with_no_time_it_trains_one_member_and_says_so(prices, caplog):
    run = mltk.train("auto", prices, max_time=0)
    assert len(run.history) == 1
    assert "--max-time left no room" in caplog.text


def test_a_latency_that_nothing_meets_is_refused(prices):
    with pytest.raises(mltk.MltkError, match=r"Preprocessing a row takes 0\.\d+ ms"):
        mltk.train("auto", prices, max_time=0, max_latency=0.001)
    with pytest.raises(mltk.MltkError, match=r"--member takes .*trees.* not 'cnn'"):
        mltk.train("auto", prices, member=["cnn"])


@pytest.mark.matrix
def test_a_member_that_fails_is_left_out(prices, install, caplog):
    install("mltk-broken", "mltk.families", "broken", THIRD_PARTY.replace(".square()", "[:, :1]"))
    run = mltk.train("auto", prices, member=["trees", "broken"], processes=1)
    assert "Left out broken: RuntimeError" in caplog.text
    assert run.metrics["valid"]["r2"] > 0.5


@pytest.mark.matrix
def test_processes_give_what_one_does_and_a_slow_member_is_stopped(prices, install, monkeypatch):
    monkeypatch.setattr(portfolio, "_LATER", ())
    runs = [mltk.train("auto", prices, member=["trees", "linear"], processes=n) for n in (1, 2)]
    np.testing.assert_allclose(
        *(store.read_arrays(run.path / store.VALIDATION)["outputs"] for run in runs), atol=0.1
    )
    sleepy = (
        THIRD_PARTY
        + "\n    @plugins.hookimpl\n    def mltk_train():\n        import time; time.sleep(3600)"
    )
    install("mltk-sleepy", "mltk.families", "sleepy", sleepy)
    began = time.monotonic()
    mltk.train("auto", prices, member=["trees", "sleepy"], processes=2, max_time=20)
    assert time.monotonic() - began < 1800


def chosen(data, **options):
    other = delegate(load_family("auto"), {"data": data, **options}, None)
    return other and (other[0].name, other[1]["kind"])


def test_each_kind_of_data_goes_to_its_family(prices, tmp_path):
    for name in ("photos/cat", "photos/dog", "graph"):
        (tmp_path / name).mkdir(parents=True)
    for name in ("cat", "dog"):
        Image.new("L", (8, 8)).save(tmp_path / "photos" / name / "1.png")
    (tmp_path / "graph/nodes.csv").write_text("id,label\n1,a\n")
    (tmp_path / "graph/edges.csv").write_text("source,target\n1,1\n")
    (tmp_path / "tags.conll").write_text("Ann\tB-PER\nsings\tO\n\nHi\tO\n")
    pairs = pd.DataFrame(
        {"en": [f"a b c {n}" for n in range(9)], "de": [f"d e f {n}" for n in range(9)]}
    )

    assert chosen(prices) is None
    assert chosen(prices, text=["a", "b"]) is None
    assert chosen("photos") == ("cnn", "image")
    assert chosen(pd.DataFrame(np.eye(65)).add_prefix("pixel")) == ("cnn", "image")
    questions = pairs.assign(de="yes")
    assert chosen(questions, from_scratch=True) is None
    if importlib.util.find_spec("transformers"):
        assert delegate(load_family("auto"), {"data": questions}, None)[1]["pretrained"] == "auto"
    assert chosen("graph") == ("gnn", "graph")
    assert chosen("tags.conll")[1] == "text"
    assert chosen(pairs) == ("transformer", "text")
    assert chosen(prices, id="a", time="b") == ("rnn", "series")
    with pytest.raises(mltk.MltkError, match="No kind of data takes all of --flip --smiles"):
        chosen(prices, flip=True, smiles="a")


def test_good_photos_go_to_cnn_from_scratch_too(scenes):
    scenes(8).photos("good")
    given = {"data": "good", "task": "score", "from_scratch": True}
    assert delegate(load_family("auto"), given, None)[0].name == "cnn"


@pytest.mark.matrix
def test_a_run_that_was_handed_on_is_the_other_familys(cli):
    result = cli(
        "train", "auto", "--kind", "graph", "--epochs", 1, "--max-latency", 1, "--out", "r"
    )
    assert "training gnn" in result.stderr and "Ignoring --max-latency" in result.stderr
    assert store.read_record(mltk.Run("r").path)["family"] == "gnn"
    assert "max_time = 300" in (mltk.Run("r").path / store.CONFIG).read_text("utf-8")


def test_a_run_that_was_handed_on_is_named_and_resumed_as_it_was_asked_for(cli, stored):
    def interrupt(*_):
        raise KeyboardInterrupt

    words = ("train", "auto", stored / "nodes/example", "--target", "club", "--epochs", 2)
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(plugins.Job, "log", interrupt)
        cli(*words, fails=True)
    assert f"Saved the run in {Path('runs/auto-example')}," in cli(*words, "--resume").stdout
    assert len(mltk.Run("runs/auto-example").history) == 2


@pytest.mark.matrix
@pytest.mark.parametrize("family", ["trees", "auto"])
@pytest.mark.parametrize(
    ("options", "metric", "least"),
    [
        ({"target": "labels", "task": "multilabel", "drop": ["y", "high"]}, "micro_f1", 0.9),
        ({"target": ["y", "high"], "drop": ["labels"]}, None, None),
        ({"target": "y", "interval": 0.8, "drop": ["labels", "high"]}, "coverage", 0.7),
        ({"target": "y", "weight": "w", "drop": ["labels", "high"]}, "r2", 0.7),
    ],
    ids=["multilabel", "two targets", "interval", "weight"],
)
def test_every_head_trains_and_exports(prices, family, options, metric, least):
    frame = prices.assign(
        labels=np.where(prices["a"] > 0, "a", "z") + np.where(prices["c"] > 0, ";c", ""),
        high=pd.Series(np.where(prices["a"] > 0, "yes", "no")).mask(prices.index % 7 == 0),
        w=1 + prices.index % 3,
        code=[f"c{n % 40}" for n in prices.index],
        note=[f"row number {n} is {'up' if c > 0 else 'down'}" for n, c in enumerate(prices["c"])],
    )
    limit = {"member": ["trees", "linear"], "processes": 1} if family == "auto" else {"rounds": 200}
    model = mltk.load(mltk.export(mltk.train(family, frame, **options, **limit)))
    if metric:
        assert model.evaluate(frame)[metric] > least
    else:
        answers = model.predict(frame)
        assert (answers["prediction_high"] == frame["high"]).mean() > 0.8
        assert np.corrcoef(answers["prediction_y"], frame["y"])[0, 1] > 0.85
