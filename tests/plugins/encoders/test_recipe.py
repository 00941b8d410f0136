"""The probe, the tuning, and the fit on all examples."""

import json
import logging
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from torch.nn.functional import cross_entropy

import mltk
from mltk.core.runs import store
from mltk.core.runs.loading import load_run
from mltk.core.training.checkpoint import State
from mltk.plugins import Joined
from mltk.plugins.encoders.text import TextEncoder
from mltk.plugins.encoders.transfer import probe, recipe
from mltk.plugins.encoders.transfer.network import PretrainedNetwork


@pytest.fixture
def train(text_model, texts):
    def run(**options):
        defaults = {"target": "topic", "pretrained": str(text_model("bert"))}
        return mltk.train("transformer", options.pop("data", texts), **defaults | options)

    return run


def vectors_of(trained, texts):
    tensors = trained.spec.preprocessor.encoding.tensors(np.array(texts.text.tolist(), object))
    with torch.no_grad():
        return trained.model.vectors(*map(torch.from_numpy, tensors.values()))


@pytest.mark.parametrize("held_out", [False, True])
def test_the_frozen_head_is_a_logistic_regression_on_all_rows_unless_some_are_kept_apart(
    train, texts, monkeypatch, held_out
):
    monkeypatch.setattr(probe, "_PENALTIES", [0.1])
    monkeypatch.setattr("mltk.core.training.unlabelled.class_names", lambda *_: None)
    encoded, pooled = [], TextEncoder.forward
    monkeypatch.setattr(
        TextEncoder,
        "forward",
        lambda *given: encoded.append(len(given[1])) or pooled(*given),
    )
    run = train(freeze=True, valid_fraction=0.25 if held_out else None)
    assert sum(encoded) == len(texts)

    trained = load_run(run)
    apart = json.loads((run.path / "split.json").read_text("utf-8"))["valid_rows"]
    fitted = texts.drop(texts.index[apart]) if held_out else texts
    vectors = vectors_of(trained, fitted)
    scaled = (vectors - vectors.mean(0)) / (vectors - vectors.mean(0)).square().mean().sqrt()
    oracle = LogisticRegression(C=1 / (0.1 * len(fitted)), tol=1e-8).fit(scaled, fitted.topic)
    ours = trained.model.read(vectors).softmax(1).detach()
    np.testing.assert_allclose(ours, oracle.predict_proba(scaled), atol=5e-3)


def test_validation_figures_are_from_before_the_fit_on_all_rows(train, texts):
    noise = texts.assign(topic=np.random.default_rng(0).permutation(texts.topic))
    options = {"data": noise, "freeze": True}
    run = train(test=noise, **options)
    apart = np.array(json.loads((run.path / "split.json").read_text("utf-8"))["valid_rows"])
    trained = load_run(run)
    seen = trained.model.read(vectors_of(trained, noise.iloc[apart])).detach()
    stored = store.read_arrays(run.path / store.VALIDATION)
    truth = torch.from_numpy(stored["truth"])
    assert cross_entropy(seen, truth) < cross_entropy(torch.from_numpy(stored["outputs"]), truth)


def test_tuning_is_kept_only_if_it_helps(train, tuned_run, caplog):
    frozen = load_run(train(freeze=True)).model.state_dict()
    tuned = load_run(tuned_run).model.state_dict()
    assert not torch.equal(
        tuned["encoder.blocks.0.qkv.weight"], frozen["encoder.blocks.0.qkv.weight"]
    )
    assert torch.equal(tuned["encoder.tokens.weight"], frozen["encoder.tokens.weight"])
    torch.testing.assert_close(
        load_run(train(learning_rate=1, epochs=2, bf16=False)).model.state_dict(), frozen
    )
    assert "Tuning the encoder did not help" in caplog.text


def test_max_time_stops_the_encoding_and_skips_the_tuning(train, caplog):
    train(max_time=0)
    assert "fitted to 32 of the examples" in caplog.text
    assert "leaves no time to tune" in caplog.text


def test_time_that_is_too_short_to_tune_in_goes_to_encoding(train, monkeypatch, caplog):
    batches, vectors = [], PretrainedNetwork.vectors
    monkeypatch.setattr(PretrainedNetwork, "vectors", lambda *a: batches.append(1) or vectors(*a))
    for module in (probe, recipe):  # A batch takes a second: one validates, and three train.
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: len(batches)))
    train(max_time=6)
    assert "leaves no time to tune" in caplog.text
    assert "of the examples" not in caplog.text


def test_a_run_needs_its_model_no_more(train, texts, text_model, tmp_path):
    folder = shutil.copytree(text_model("bert"), tmp_path / "gone")
    data = texts.assign(topic=texts.text.str.count("bank|card|loan|fee|cash|rate") * 10.5)
    run = train(data=data, pretrained=str(folder), task="regress", epochs=1)
    valid_loss = mltk.diagnose(run, data=data)["losses"]["valid"]
    shutil.rmtree(folder)
    model = mltk.load(mltk.export(run))
    assert model.evaluate(data)["r2"] > 0.2
    assert "length" in str(model.drift(data))
    with pytest.raises(mltk.MltkError, match="has trained on all but 0"):  # It was refitted.
        mltk.train("transformer", data, from_=run.path, freeze=True)
    later = mltk.train("transformer", data, valid=data[:20], from_=run.path, freeze=True)
    before, after = (load_run(each).model.encoder.state_dict() for each in (run, later))
    torch.testing.assert_close(after, before)
    stored = run.metrics["valid"]  # From before the refit, and so are all later figures.
    scale = model.metadata["head"]["scale"]
    assert valid_loss == pytest.approx((stored["rmse"] / scale) ** 2, rel=1e-3)
    lower = mltk.load(mltk.export(run, precision="fp16", data=data)).metadata["precision"]
    assert lower["before"] == pytest.approx(stored["r2"], abs=1e-4)


@pytest.mark.matrix
def test_a_stopped_run_goes_on_to_the_same_weights(train, monkeypatch, caplog):
    monkeypatch.setattr(probe, "_PENALTIES", [10.0])  # So that the tuning is kept.
    options, save = {"epochs": 3, "learning_rate": 3e-3}, State.save
    whole = train(**options)

    def stop(state):
        save(state)
        raise KeyboardInterrupt

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(State, "save", stop)
        train(out="stopped", **options)
    resumed = train(out="stopped", resume=True, **options)
    torch.testing.assert_close(*(load_run(run).model.state_dict() for run in (whole, resumed)))
    assert "did not help" not in caplog.text


@pytest.mark.parametrize(
    ("options", "columns"),
    [
        ({"target": "words", "task": "multilabel", "freeze": True}, {"probability_bank"}),
        ({"target": ["topic", "size"]}, {"prediction_topic", "prediction_size"}),
        ({"target": "size", "task": "regress", "interval": 0.8}, {"lower", "upper"}),
        ({"weight": "size"}, {"probability_food"}),
    ],
)
@pytest.mark.matrix
def test_every_head_takes_a_pretrained_encoder(train, texts, options, columns):
    data = texts.assign(words=texts.text.str.replace(" ", ";"), size=texts.text.str.len() / 7)
    run = train(data=data, text="text", epochs=1, **options)
    answers = mltk.load(mltk.export(run, embedding=True)).predict(["bank fee"])
    assert set(answers) >= {*columns, "embedding_15"}


def test_training_from_scratch_on_a_small_set_names_pretrained(texts, train, caplog):
    with caplog.at_level(logging.INFO, "mltk"):
        train(freeze=True)
        assert "DATA --pretrained" not in caplog.text
        mltk.train("rnn", texts, target="topic", epochs=1)
    assert caplog.messages[-1].endswith("mltk train transformer DATA --pretrained")


def test_few_weighted_examples_are_tuned_on_again_and_not_repeated(train, texts, monkeypatch):
    steps, count, tune = [], Joined.steps, recipe.tune

    def tune_twice(job, network, judge, deadline):  # Whether or not tuning helps this tiny model.
        recipe.tune_aside(
            replace(job, train=Joined(job.train, job.valid)), network, judge, 1, deadline
        )
        return tune(job, network, judge, deadline)

    monkeypatch.setattr(recipe, "tune", tune_twice)
    monkeypatch.setattr(Joined, "steps", lambda *own: steps.append(count(*own)) or steps[-1])
    train(data=texts.assign(n=60), weight="n", epochs=1, batch_size=32)
    assert steps and max(steps) <= len(texts) // 32 + 2
