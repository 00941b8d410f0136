"""Heads from outside the package: the example, and one that a family makes itself."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from starlette.testclient import TestClient

import mltk
from mltk.core.analysis.report import page
from mltk.core.settings import Training
from mltk.core.training.weighted import pack, weighted
from mltk.plugins.heads.classify import Classify
from mltk.plugins.heads.regress import Regress

ORDINAL = Path(__file__).parents[3] / "examples/mltk-ordinal/src/mltk_ordinal/__init__.py"
FAMILY = """
from dataclasses import dataclass
import torch
from torch import nn
from mltk import plugins

MLTK_API = 1

class Net(nn.Module):
    def __init__(self, shape, outputs):
        super().__init__()
        self.encoder = plugins.TableEncoder(shape)
        self.layer = nn.Linear(self.encoder.width, outputs)

    def forward(self, numbers, categories):
        return self.layer(self.encoder(numbers, categories))

@plugins.hookimpl
def mltk_build(shape, head):
    return Net(shape, head.outputs)
"""


def family(source):
    Path("own.py").write_text(FAMILY + source)
    return "own.py"


@pytest.fixture
def uninstall(install):
    return install("mltk-ordinal", "mltk.heads", "ordinal", ORDINAL.read_text(), ":Ordinal")


def test_an_outside_head_from_training_to_a_file_that_needs_no_plugin(
    uninstall, cli, penguins, write_report, monkeypatch
):
    monkeypatch.setattr(page, "write", write_report)
    sizes = np.array(["small", "medium", "large"])
    known = penguins.dropna()
    table = known.assign(size=sizes[np.digitize(known["body_mass_g"], [3700, 4700])])
    table.drop(columns="body_mass_g").to_csv("sizes.csv", index=False)
    grades = [word for size in sizes for word in ("--grades", size)]
    cli("train", "mlp", "sizes.csv", "--target", "size", "--task", "ordinal", *grades, "--onnx")
    run = "runs/mlp-sizes"
    report = Path(run, "report.html").read_text()
    assert "mean_steps_off" in report and 'alt="Confusion"' in report
    scores = cli("evaluate", run, "sizes.csv", "--json").json()
    assert scores["mean_steps_off"] < scores["baseline"]["mean_steps_off"] / 2

    before = cli("predict", run, "sizes.csv").table()
    uninstall()
    assert cli("predict", run, "sizes.csv").table().equals(before)
    assert list(before) == ["prediction", *(f"probability_{size}" for size in sizes)]
    assert "ordinal" in cli("inspect", run).stdout
    row = json.loads(table.iloc[0].to_json())
    served = TestClient(mltk.make_app(run)).post("/predict", json=row).json()
    assert served["probabilities"]["large"] == pytest.approx(before["probability_large"][0], 1e-3)
    assert "no task 'ordinal'" in cli("evaluate", run, "sizes.csv", fails=True).stderr


def test_the_ordinal_head_keeps_the_contract_and_its_formula(uninstall, cli):
    from mltk_ordinal import Ordinal

    assert "passed all" in cli("check", "--head", "ordinal").stdout
    head, passing = Ordinal("y", ("1", "2", "3"), (1 / 3,) * 3), np.array([[0.9, 0.25]])
    outputs = np.log(passing / (1 - passing))
    assert head.predict(outputs)["probabilities"][0] == pytest.approx([0.1, 0.675, 0.225])
    loss = head.loss(torch.from_numpy(outputs), torch.tensor([2]))
    assert float(loss) == pytest.approx(-np.log(0.225))


def test_a_head_is_given_to_families_that_use_its_loss(uninstall):
    run = mltk.train("rnn", task="ordinal", epochs=2, width=8)
    assert "mean_steps_off" in run.metrics["valid"]
    with pytest.raises(mltk.MltkError, match="takes --task classify, not 'ordinal'"):
        mltk.train("gaussian", task="ordinal")
    with pytest.raises(mltk.MltkError, match="--grades is not for the task 'regress'"):
        mltk.train("mlp", task="regress", grades=["a"])


@pytest.mark.parametrize("hook", ["mltk_loss(model, batch)", "mltk_train(job)"])
def test_a_family_that_trains_in_its_own_way_gets_only_what_it_lists(uninstall, penguins, hook):
    file = family(f"@plugins.hookimpl\ndef {hook}: ...")
    with pytest.raises(mltk.MltkError, match="takes --task classify or regress, not 'ordinal'"):
        mltk.train("own", plugin=file, task="ordinal")
    with pytest.raises(mltk.MltkError, match=r"cannot take --weight.*any_head=True"):
        mltk.train("own", penguins.assign(w=2), plugin=file, target="species", weight="w")


def test_a_familys_own_head_further_outputs_and_options_named_as_mltks(cli, penguins):
    file = family("""
@dataclass(frozen=True)
class Projection(plugins.Embed):
    task = "project"
    level = "example"

@dataclass(frozen=True)
class Options:
    order: int = 2

@dataclass(frozen=True)
class ExportOptions:
    precision: float = 1.0

class Ranged(nn.Module):
    def __init__(self, model, width):
        super().__init__()
        self.model, self.width = model, width

    def forward(self, numbers, categories):
        y = self.model(numbers, categories)
        return y, y[:, 0] - self.width, y[:, :1] + self.width, y * 2

@plugins.hookimpl
def mltk_describe():
    return plugins.Description(
        tasks=("project",), options=Options, export_options=ExportOptions,
        head=lambda options: Projection(options.order),
    )

@plugins.hookimpl
def mltk_loss(model, batch):
    return (model(*batch.inputs) - 1).square().mean()

@plugins.hookimpl
def mltk_export(model, example, export_options):
    ranged = Ranged(model, export_options.precision)
    return plugins.to_onnx(ranged, example, outputs=("outputs", "low", "high", "twice"))
""")
    penguins.to_csv("p.csv", index=False)
    cli("train", "--plugin", file, "p.csv", "--order", 3, "--epochs", 1, "--out", "run")
    cli("export", "run", "--plugin", file, "--precision", 0.25)
    table = cli("predict", "run", "p.csv", "--keep", "island").table()
    assert list(table) == ["prediction_1", "prediction_2", "prediction_3", "island", "low", "high"]
    assert np.allclose(table["high"] - table["low"], 0.5, atol=1e-5)
    row = json.loads(penguins.iloc[0].to_json())
    served = TestClient(mltk.make_app("run")).post("/predict", json=row).json()
    answer = mltk.load("run").predict(row)
    assert served["low"] == pytest.approx(answer["low"][0]) == pytest.approx(table["low"][0], 1e-5)
    assert len(served["twice"]) == 3


def test_the_loss_of_each_answer():
    outputs, target = torch.randn(9, 3, generator=torch.manual_seed(0)), torch.arange(9) % 3
    weighted = Classify("y", ("a", "b", "c"), (1 / 3,) * 3, weights=(1.0, 2.0, 5.0))
    wanted = -outputs.log_softmax(1)[torch.arange(9), target]
    torch.testing.assert_close(weighted.losses(outputs, target), wanted)
    squares = Regress("y", 0, 1).losses(outputs[:, :1], outputs[:, 1])
    torch.testing.assert_close(squares, (outputs[:, 0] - outputs[:, 1]) ** 2)


def test_a_head_is_told_that_its_charts_belong_to_its_scorer():
    with pytest.raises(mltk.MltkError, match=r"Old\.charts belongs in .* `scorer`"):
        type("Old", (Regress,), {"charts": lambda self, answers, truth: {}})


def test_a_weighted_head_is_of_its_own_class_and_counts_a_weight_as_repeats():
    head, target = Classify("y", ("a", "b"), (0.5, 0.5), weights=(1.0, 3.0)), np.array([0, 1, 1])
    outputs, rows = torch.randn(3, 2, generator=torch.manual_seed(0)), [0, 0, 1, 2, 2, 2]
    own = weighted(head, target, 2.0).for_training(Training(label_smoothing=0))
    assert isinstance(own, Classify) and own.classes == head.classes
    packed = torch.from_numpy(pack(target, np.array([2, 1, 3])))
    assert own.split_weights(packed)[0] == head
    wanted = head.loss(outputs[rows], torch.from_numpy(target[rows]))
    torch.testing.assert_close(own.loss(outputs, packed), wanted)
