"""A table's text columns through a pretrained encoder, against `transformers`."""

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import torch

import mltk
from mltk.core.runs.loading import load_run
from mltk.core.training.reopen import reopen
from mltk.exports.onnx.assemble import Assembly


@pytest.mark.matrix
def test_each_column_is_a_projection_of_the_published_vector(text_model, texts):
    import transformers

    texts = texts.assign(text=texts["text"].str[:22])  # So that each fits one window.
    folder, frame = (
        text_model("bert"),
        texts.assign(other=texts["text"].to_numpy()[::-1], size=range(7, 367, 3)),
    )
    options = {"target": "topic", "text": ["text", "other"], "pretrained": str(folder)}
    run = mltk.train("trees", frame, rounds=30, freeze=True, **options)
    trained = load_run(run)
    [inputs] = trained.spec.preprocessor.further
    encoder, numbers = (
        inputs.featurizer.vectors,
        Assembly(trained).tensors(trained.sample)["numbers"],
    )
    centres, scales = np.array(
        [(n.centre, n.scale) for n in inputs.numbers if "pretrained" in n.name]
    ).T

    model, tokenizer = (
        kind.from_pretrained(folder)
        for kind in (transformers.AutoModel, transformers.AutoTokenizer)
    )
    expected = []
    for name, projection in zip(
        inputs.columns, safetensors.numpy.load(encoder.weights)["projection"], strict=True
    ):
        batch = tokenizer(
            trained.sample[name].tolist(),
            padding=True,
            truncation=True,
            max_length=24,
            return_tensors="pt",
        )
        with torch.no_grad():
            summed = (model(**batch).last_hidden_state * batch["attention_mask"][..., None]).sum(1)
        expected.append(torch.nn.functional.normalize(summed).numpy() @ projection)
    np.testing.assert_allclose(
        numbers[:, -len(scales) :] * scales + centres, np.hstack(expected), atol=1e-3
    )

    exported = mltk.load(mltk.export(run))
    assert exported.evaluate(frame)["accuracy"] > 0.9
    assert exported.metadata["schema"]["further"][0]["state"]["vectors"] is None


@pytest.fixture
def tunable(monkeypatch):
    """A tiny encoder with random weights learns only from a weak probe, and at a high rate."""
    monkeypatch.setattr("mltk.plugins.encoders.transfer.probe._PENALTIES", [10.0])
    monkeypatch.setattr("mltk.plugins.kinds.text.in_table.tuning._RATE", 30)


def reviews(texts, count):
    random = np.random.default_rng(0)
    words = texts.groupby("topic")["text"].agg(lambda own: " ".join(own).split())
    topics = random.choice(words.index, count)
    made = [" ".join(random.choice(words[topic], 6)) for topic in topics]
    return pd.DataFrame({"text": made, "size": random.random(count), "topic": topics})


def test_a_tuned_encoder_scores_training_rows_out_of_fold(text_model, texts, tunable):
    frame, folder = reviews(texts, 400), text_model("bert")
    options = {"target": "topic", "text": "text", "pretrained": str(folder)}
    run = mltk.train("linear", frame, **options)
    [inputs] = load_run(run).spec.preprocessor.further
    stored = safetensors.numpy.load(inputs.featurizer.vectors.weights)
    published = inputs.featurizer.vectors.published.weights(str(folder))
    assert not np.allclose(stored["blocks.0.expand.weight"], published["blocks.0.expand.weight"])
    assert mltk.load(mltk.export(run)).evaluate(reviews(texts, 600)[400:])["accuracy"] > 0.85

    # Reading the data again gives the rows the scores that they had, and not ones from memory.
    seen = safetensors.numpy.load(inputs.seen)["values"]
    again = reopen(load_run(run), frame)[1].datasets["train"].tensors["numbers"]
    last = inputs.numbers[-1]
    np.testing.assert_allclose(again[:, -1] * last.scale + last.centre, seen[:, -1], atol=1e-4)


def test_a_tuned_encoder_cannot_give_the_target_away(text_model, texts, tunable):
    frame = reviews(texts, 300).assign(topic=np.random.default_rng(1).choice(["a", "b"], 300))
    options = {"target": "topic", "text": "text", "pretrained": str(text_model("bert"))}
    assert mltk.train("trees", frame, rounds=20, **options).metrics["valid"]["auc"] < 0.62


def test_a_pair_that_is_read_together_can_be_swapped(text_model, texts, tunable, monkeypatch):
    monkeypatch.setattr("mltk.plugins.kinds.text.in_table.vectors.helps", lambda *_: True)
    both = reviews(texts, 600)
    left, right = both[:300], both[300:].reset_index()
    frame = pd.DataFrame(
        {"a": left["text"], "b": right["text"], "same": left["topic"] == right["topic"]}
    )
    options = {"target": "same", "compare": ("a", "b"), "pretrained": str(text_model("bert"))}
    run = mltk.train("linear", frame, **options)
    assert load_run(run).spec.preprocessor.shape.numbers[-1].name.endswith("read together")
    model = mltk.load(mltk.export(run))
    answers = model.predict(frame), model.predict(frame.rename(columns={"a": "b", "b": "a"}))
    pd.testing.assert_frame_equal(*answers, check_exact=True)
