"""Rows with no target, the names of classes, and a faster model that the first one teaches."""

import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from PIL import Image
from safetensors.numpy import load_file

import mltk
from mltk.core.contract.family import load_family
from mltk.core.errors import MltkError, recording
from mltk.core.runs import store
from mltk.core.runs.loading import load_run
from mltk.core.training import distillation
from mltk.core.training.config import resolve_config
from mltk.core.training.prepare import prepare
from mltk.core.training.unlabelled import class_names
from mltk.plugins import Classify, Encoded
from mltk.plugins.encoders.transfer import recipe, self_training
from mltk.plugins.heads.multilabel import Multilabel
from mltk.plugins.heads.regress import Regress

TOPICS = {"food": "bread soup rice lunch", "sport": "goal match team run", "money": "bank card fee"}


def made(count, seed=0):
    random = np.random.default_rng(seed)
    topics = np.resize(list(TOPICS), count)
    words = (random.choice([*TOPICS[topic].split(), "the"], 7) for topic in topics)
    return pd.DataFrame({"text": list(map(" ".join, words)), "topic": topics})


@pytest.fixture(scope="module")
def pile():
    return (frame := made(200)).assign(topic=frame.topic.where(frame.index < 45))


@pytest.fixture(scope="module")
def options(text_model):
    return {"target": "topic", "pretrained": str(text_model("bert")), "epochs": 2}


def prepared(data, **options):
    return prepare(resolve_config(load_family("transformer"), {"data": data, **options}, None))


def test_labels_spread_over_clusters_that_one_example_each_misplaces():
    torch.manual_seed(0)
    truth = torch.arange(400) % 2
    points = torch.randn(400, 16)
    points[:, 0] += 6 * truth - 3
    known = Encoded(torch.eye(2, 16)[[0, 0]] * torch.tensor([[-2.0], [2.0]]), truth[:2])
    known.vectors[:, 1] = torch.tensor([-7.0, 7.0])
    nearest = torch.cdist(points, known.vectors).argmin(1)
    head = Classify("y", ("a", "b"), (0.5, 0.5))
    spread = self_training.with_pseudo_labels(known, points, head, head.loss, 1e-2).target[-400:]
    assert (nearest == truth).float().mean() < 0.85
    assert (spread.argmax(1) == truth).float().mean() > 0.95
    assert spread.sum(1) == pytest.approx(np.ones(400), abs=1e-5)


@pytest.mark.parametrize(
    "head",
    [
        Classify("y", ("a", "b", "c"), (0.2, 0.3, 0.5)),
        Classify("y", ("a", "b", "c"), (0.2, 0.3, 0.5), weights=(3.0, 1.0, 0.5)),
        Regress("y", 0.0, 1.0),
        Multilabel("y", ("a", "b", "c"), ";", (0.1, 0.5, 0.3), (0.5,) * 3, False),
    ],
    ids=["classes", "weighted", "number", "labels"],
)
def test_outputs_are_at_the_minimum_of_the_loss_for_their_soft_target(head):
    outputs = torch.randn(5, head.outputs, generator=torch.manual_seed(0)).requires_grad_()
    head.loss(outputs, head.soft_target(outputs.detach())).backward()
    assert outputs.grad.abs().max() < 1e-6


@pytest.mark.parametrize("helps", [True, False])
def test_validation_decides_on_true_labels_whether_the_step_stays(
    pile, options, monkeypatch, helps
):
    truths = []
    monkeypatch.setattr(recipe, "is_gain", lambda _, __, truth: truths.append(truth) or helps)
    alone, both = (mltk.train("transformer", data, **options) for data in (pile.dropna(), pile))
    assert len(truths[0]) == both.metrics["valid"]["examples"] == alone.metrics["valid"]["examples"]
    weights = [load_file(run.path / store.WEIGHTS)["output.weight"] for run in (alone, both)]
    assert np.allclose(*weights, atol=1e-4) != helps
    assert (both.metrics["valid"] == alone.metrics["valid"]) != helps


def test_wrong_pseudo_labels_are_found_out_and_dropped(pile, options, monkeypatch):
    def wrong(*arguments, real=self_training.with_pseudo_labels):
        found = real(*arguments)
        return Encoded(found.vectors, found.target.roll(1, 1))

    monkeypatch.setattr(self_training, "with_pseudo_labels", wrong)
    with recording() as said:
        run = mltk.train("transformer", pile, **options, freeze=True, test=made(60, 1))
    assert "did not help, and are left out" in " ".join(said)
    assert run.metrics["test"]["accuracy"] > 0.6


def test_no_twin_or_group_of_a_held_out_row_is_learnt(options):
    labelled = made(60).assign(user=lambda frame: [f"u{n // 3}" for n in frame.index])
    others = made(120, 1).assign(topic=None, user=[f"u{n % 40}" for n in range(120)])
    copies = labelled.assign(topic=None, text=labelled.text.str.upper(), user="new")
    data = prepared(pd.concat([labelled, others, copies]), **options, group="user", text="text")
    held, pool = data.valid.table, data.unlabelled.table
    assert not {*held["user"].texts()} & {*pool["user"].texts()}
    assert not {*held["text"].texts()} & {text.lower() for text in pool["text"].texts()}
    assert len(pool) > 120


@pytest.mark.parametrize(
    ("names", "phrases"),
    [
        (["card_fee", "lostCard", "top-up"], ["card fee", "lost Card", "top up"]),
        (["1", "2", "3"], None),
        (["LABEL_0", "LABEL_1", "LABEL_2"], None),
    ],
)
def test_names_are_examples_if_they_are_words(options, names, phrases):
    frame = made(30)
    data = prepared(frame.assign(topic=np.resize(names, 30)), **options)
    found = class_names(data.spec, data.valid, None)
    assert (found and found._steps.values.tolist()) == phrases
    assert not found or found.target.tolist() == [0, 1, 2]


@pytest.fixture
def costs(monkeypatch):
    """A model takes a millisecond for each 16 pixels of a side, or for each block of BERT."""

    def cost(trained):
        encoder = trained.spec.preprocessor.shape.encoder
        size = encoder.config.get("size")
        blocks = encoder.config.get("layers", 0) * (encoder.plugin == "bert")
        return distillation.Cost(size[0] / 16 if size else 0.1 + blocks, 1.0)

    monkeypatch.setattr("mltk.api.train._cost", cost)


@pytest.mark.usefixtures("_also_on_the_oldest_runtime")
def test_a_bag_is_taught_and_takes_the_teachers_place(pile, options, monkeypatch, cli):
    monkeypatch.setattr(
        "mltk.exports.onnx.assemble.time_one_row", lambda graph, _: 0.1 + (b"LayerNorm" in graph)
    )
    pile = pd.concat([pile, pd.DataFrame({"text": ["bank 2024"], "topic": ["money"]})])
    pile.to_csv("pile.csv", index=False)
    (test := made(60, 1)).to_csv("test.csv", index=False)
    flags = "--max-latency", 0.5, "--test", "test.csv", "--out", "run", "--onnx"
    said = cli(
        "train",
        "auto",
        "pile.csv",
        "--target",
        "topic",
        *flags,
        "--pretrained",
        options["pretrained"],
    ).stderr
    assert "ms an example" in said and "the teacher" in said and "a bag of token vectors" in said
    both = store.read_record(run := mltk.Run("run").path)["distillation"]
    assert both["pupil"]["scores"]["test"] >= both["teacher"]["scores"]["test"] - 0.05
    assert both["pupil"]["megabytes"] == pytest.approx(
        (run / store.MODEL).stat().st_size / 1e6, 0.05
    )
    session = onnxruntime.InferenceSession(run / store.MODEL)
    [answers] = session.run(["prediction"], {"text": test.text.to_numpy(object)})
    assert (answers == test.topic).mean() == both["pupil"]["scores"]["test"]
    assert "taught" in cli("inspect", "run").stdout

    trained = load_run(run)
    ids = trained.spec.preprocessor.encoding.library.token_to_id
    moved = trained.model.encoder.changes.weight[trained.model.encoder.slots].any(1)
    assert moved[ids("bank")] and not moved[ids("2024")]


@pytest.mark.usefixtures("costs")
def test_no_validation_label_reaches_the_pupil_that_is_validated(pile, options):
    def outputs(data):
        run = mltk.train("transformer", data, **options, freeze=True, max_latency=1, device="cpu")
        held = store.read_json(run.path / store.SPLIT)["valid_rows"]
        return held, store.read_arrays(run.path / store.VALIDATION)["outputs"], run

    def honest(*arguments, real=distillation._Lessons.of):
        lessons = real(*arguments)
        assert not torch.equal(lessons.final, lessons.validated)
        return distillation._Lessons(lessons.examples, lessons.validated, -lessons.final)

    first = outputs(pile)
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(distillation._Lessons, "of", honest)
        second = outputs(pile)
    assert first[0] == second[0] and np.allclose(first[1], second[1], atol=1e-5)
    stored = [load_file(run.path / store.WEIGHTS)["output.weight"] for *_, run in (first, second)]
    assert not np.allclose(*stored, atol=1e-3)


@pytest.mark.usefixtures("costs")
def test_a_limit_that_is_met_or_cannot_be(pile, options):
    run = mltk.train("transformer", pile.dropna(), **options, freeze=True, max_latency=3)
    assert load_run(run).spec.preprocessor.encoder.plugin == "bert"
    with pytest.raises(MltkError, match="--from keeps it as it is"):
        mltk.train("transformer", made(60, 2), from_=run, max_latency=1)
    with pytest.raises(MltkError, match=r"The fastest takes 0\.1 ms"):
        mltk.train("transformer", pile, **options, max_latency=0.01, out="none")
    with pytest.raises(MltkError, match="the task 'interval' it cannot teach"):
        numbers = made(60).assign(topic=np.arange(60.0))
        mltk.train("transformer", numbers, **options, interval=0.8, max_latency=1)


@pytest.mark.usefixtures("costs")
def test_the_latest_rows_reach_the_pupil(pile, options):
    dated = pile.assign(day=np.arange(200))
    run = mltk.train("transformer", dated, **options, order="day", max_latency=1, max_time=60)
    assert store.read_record(run.path)["refitted"]
    assert load_run(run).spec.preprocessor.encoder.plugin == "bag"


def test_auto_reads_a_pile_with_ids_as_text(pile, options):
    tickets = pile.rename_axis("Ticket ID").reset_index()
    run = mltk.train("auto", tickets, **options, freeze=True)
    assert store.read_record(run.path)["family"] == "transformer"


@pytest.mark.usefixtures("costs")
def test_photos_teach_a_network_of_fewer_pixels(image_model, monkeypatch):
    random, model = np.random.default_rng(0), str(image_model("resnet"))
    monkeypatch.setattr("mltk.plugins.kinds.image.pretrained.FAST", model)
    colours = np.resize(["red", "green"], 90)
    for number, colour in enumerate(colours):
        pixels = random.integers(0, 100, (40, 40, 3), np.uint8)
        pixels[..., int(colour == "green")] += 150
        Image.fromarray(pixels).save(f"{number}.png")
    files = pd.DataFrame({"file": [f"{number}.png" for number in range(90)], "colour": colours})
    pile = files.assign(colour=files.colour.where(files.index < 30))
    options = {"target": "colour", "pretrained": model, "image_size": 80, "freeze": True}
    run = mltk.train("cnn", pile, **options, max_latency=2.5)
    assert (
        json.loads((run.path / store.SCHEMA).read_text("utf-8"))["schema"]["image"]["height"] == 32
    )
    assert mltk.load(mltk.export(run)).evaluate(files)["accuracy"] == 1
    assert mltk.review(run, data=pile).empty
