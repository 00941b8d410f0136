"""Heads from outside the package: the example, and one that a family makes itself."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from starlette.testclient import TestClient

import mltk
from mltk.core.analysis.report import page
from mltk.core.contract.family import load_family
from mltk.core.data.ragged import join_rows, records
from mltk.core.runs import store
from mltk.core.runs.loading import load_run
from mltk.core.settings import Training
from mltk.core.training.config import resolve_config
from mltk.core.training.prepare import prepare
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
    return install("mltk-ordinal", "mltk.heads", "ordinal", ORDINAL.read_text("utf-8"), ":Ordinal")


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
    report = Path(run, "report.html").read_text("utf-8")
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


def test_a_family_that_trains_in_its_own_way_gets_only_what_it_lists(uninstall, penguins):
    file = family("@plugins.hookimpl\ndef mltk_loss(model, batch): ...")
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


SHELF = '''
"""A cell such as "a=3.5 c=1" lists the items on a shelf, each with its size."""
from dataclasses import dataclass
import numpy as np
import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits
from mltk.plugins import Output, Port, Supervised, Tensors

NAMES = ("a", "b", "c")

class Neck(nn.Module):
    def __init__(self, width, mean):
        super().__init__()
        self.presence, self.sizes = nn.Linear(width, 3), nn.Linear(width, 3)
        self.register_buffer("mean", torch.tensor(mean))
        self.register_buffer("seen", torch.zeros(()))

    def forward(self, features):
        if self.training:
            self.seen += len(features)
        sizes = self.sizes(features) + self.mean
        return Tensors({"presence": self.presence(features), "sizes": sizes})

@dataclass(frozen=True)
class Shelf(Supervised):
    task = "shelf"
    output_names = ("presence", "sizes")
    outputs = 16
    mean: float = 0.0

    @classmethod
    def fit(cls, target, options):
        sizes = cls(target.column.name).read_table(target.column.table)[0]["sizes"]
        return cls(target.column.name, float(np.nanmean(sizes[target.rows])))

    def layers(self):
        return Neck(self.outputs, self.mean)

    def read(self, column):
        cells = [[item.split("=") for item in text.split()] for text in column.texts()]
        items = [np.array([NAMES.index(name) for name, _ in cell], np.int64) for cell in cells]
        sizes = [np.array([size for _, size in cell], np.float32) for cell in cells]
        return {"items": items, "sizes": sizes}, column.present()

    def loss(self, outputs, target):
        real, items = target["items"] >= 0, target["items"].clamp(min=0)
        has = torch.zeros_like(outputs["presence"]).scatter_add(1, items, real.float())
        errors = (outputs["sizes"].gather(1, items) - target["sizes"])[real]
        return binary_cross_entropy_with_logits(outputs["presence"], has) + errors.square().mean()

    def predict(self, outputs):
        return {"prediction": outputs["sizes"], "chances": 1 / (1 + np.exp(-outputs["presence"]))}

    def to_onnx(self, graph, outputs):
        chances = graph.op("Sigmoid", outputs["presence"])
        for name, value in ("prediction", outputs["sizes"]), ("chances", chances):
            self.add_output(graph, value, Port(name, "float32", ("batch", 3)))

    def describe(self):
        return [Output(n, labels=NAMES, prefix=f"{n}_") for n in ("prediction", "chances")]

    def metrics(self, answers, truth):
        rows, places = np.nonzero(truth["items"] >= 0)
        at = rows, truth["items"][rows, places]
        errors = answers["prediction"][at] - truth["sizes"][rows, places]
        chance = answers["chances"][at].mean()
        return {"chance_of_items": float(chance), "mae": float(np.abs(errors).mean())}

    def baseline(self, count):
        return {"prediction": np.full((count, 3), self.mean), "chances": np.full((count, 3), 0.5)}
'''


def test_a_head_with_layers_named_outputs_and_a_ragged_target(install, write_report, monkeypatch):
    install("mltk-shelf", "mltk.heads", "shelf", SHELF, ":Shelf")
    monkeypatch.setattr(page, "write", write_report)
    x = np.random.default_rng(0).normal(size=(600, 3)).round(2)
    has = (x > 0) | (np.arange(3) == x.argmax(1)[:, None])
    cells = [
        " ".join(f"{name}={size:.2f}" for name, size, own in zip("abc", *row, strict=True) if own)
        for row in zip(5 + 2 * x, has, strict=True)
    ]
    table = pd.DataFrame(x, columns=["x", "y", "z"]).assign(shelf=cells)
    asked = {"target": "shelf", "task": "shelf"}
    run = mltk.train("mlp", table, epochs=15, out="run", **asked)
    assert "chance_of_items" in Path("run/report.html").read_text("utf-8")
    assert load_run(run).model.head_layers.seen > 0
    kept = store.read_arrays(run.path / store.VALIDATION)
    assert kept["outputs"].dtype.names == ("presence", "sizes")
    assert set((kept["truth"]["items"] >= 0).sum(1)) == {1, 2, 3}

    by_torch = run.predict(table)
    model = mltk.load(mltk.export(run))
    answers = model.predict(table)
    pd.testing.assert_frame_equal(answers, by_torch, atol=1e-4, check_dtype=False)
    errors = np.abs(answers.filter(like="prediction").to_numpy() - (5 + 2 * x))[has]
    scores = model.evaluate(table)
    assert scores["mae"] == pytest.approx(errors.mean(), abs=1e-4)
    assert scores["mae"] < scores["baseline"]["mae"] / 2 and scores["chance_of_items"] > 0.7

    with pytest.raises(mltk.MltkError, match="not 'shelf'"):
        mltk.train("linear", table, **asked)
    with pytest.raises(mltk.MltkError, match="takes no --weight"):
        mltk.train("mlp", table.assign(w=2), weight="w", **asked)


def test_records_of_differing_lengths_are_padded_and_joined():
    first = records(boxes=[np.ones((1, 2)), np.ones((0, 2))], count=np.array([1, 0]))
    both = join_rows([first, records(boxes=[np.full((2, 2), 2.0)], count=np.array([2]))])
    nothing = [np.nan] * 2
    np.testing.assert_array_equal(both["boxes"], [[[1, 1], nothing], [nothing] * 2, [[2, 2]] * 2])
    assert both["count"].tolist() == [1, 0, 2]


def test_a_batch_has_its_weights_by_name():
    table = pd.DataFrame({"x": np.arange(40.0), "y": np.arange(40.0), "w": np.arange(40) % 3 + 1})
    for weight in ("w", None):
        asked = {"data": table, "target": "y", **({"weight": weight} if weight else {})}
        prepared = prepare(resolve_config(load_family("mlp"), asked, None))
        [batch] = prepared.datasets["valid"].in_order(40)
        given = None if batch.weight is None else batch.weight.tolist()
        assert given == (table["w"][prepared.split.held_out].tolist() if weight else None)
