"""The last line of a long text counts, in any batch; and past the limits, the cut is said."""

import numpy as np
import pandas as pd
import pytest
import torch

import mltk
from mltk.core.contract.family import load_family
from mltk.core.data.dataset import Batch
from mltk.core.data.ragged import Ragged
from mltk.core.runs.loading import load_run
from mltk.core.training.config import resolve_config
from mltk.core.training.prepare import prepare
from mltk.plugins.kinds.sequences import adversarial
from mltk.plugins.kinds.sequences.dataset import SequenceDataset
from mltk.plugins.kinds.text.examples import spelling

FILLER = ["the", "parcel", "came", "on", "monday", "with", "a", "note", "inside", "it"]
ENDS = {"no": " all is lovely", "yes": " refund this broken thing"}


def letters(count, words):
    random = np.random.default_rng(0)
    labels = ["no", "yes"] * (count // 2)
    texts = [" ".join(random.choice(FILLER, words)) + ENDS[label] for label in labels]
    return pd.DataFrame({"text": texts, "complaint": labels})


@pytest.fixture(scope="module")
def rnn(tmp_path_factory):
    options = {"width": 8, "embedding": 8, "epochs": 8, "learning_rate": 0.03}
    out = tmp_path_factory.mktemp("long")
    return mltk.train("rnn", letters(120, 8), target="complaint", out=out, **options)


def test_an_rnn_reads_to_the_end(rnn, caplog):
    model, long = mltk.load(mltk.export(rnn)), letters(2, 3000)
    assert model.predict(long).prediction.tolist() == ["no", "yes"]
    assert "Cut" not in caplog.text
    model.predict(letters(2, 30_000))
    assert "Cut 2 texts: a text is read whole, up to 100,000 characters" in caplog.text
    load_run(rnn).spec.make_adapter().items([{"text": "it " * 40_000}, "it"])  # For the server.
    assert "Cut 1 text" in caplog.text


def test_a_column_of_text_is_read_to_the_end(caplog):
    data = letters(60, 900)
    assert data.text.str.len().min() > 4100
    model = mltk.load(mltk.export(mltk.train("linear", data, target="complaint", text=["text"])))
    assert model.predict(letters(6, 1500)).prediction.tolist() == ["no", "yes"] * 3
    model.predict(letters(2, 30_000))
    assert "a text in 'text' has over 100,000 characters" in caplog.text


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("transformer", {"target": "complaint"}),
        ("transformer", {"target": "complaint", "pooling": "last", "positions": "learnt"}),
        ("transformer", {"task": "language", "text": "text"}),
        ("word2vec", {"text": "text"}),
    ],
)
def test_both_ends_count_and_the_batch_does_not(family, options):
    run = mltk.train(family, letters(60, 8), epochs=1, **options)
    model, middle = mltk.load(mltk.export(run)), " parcel" * 700
    texts = [f"it{middle} broken", f"it{middle} lovely", f"note{middle} broken", "a note"]
    together = model.predict(texts).select_dtypes("number")
    alone = pd.concat(model.predict([text]).select_dtypes("number") for text in texts)
    np.testing.assert_allclose(together, alone, atol=1e-5)
    assert len(together.drop_duplicates()) == 4


def test_a_source_too_long_to_answer_is_counted(caplog):
    values = {"data": spelling().data, "target": "spoken", "task": "generate"}
    preprocessor = prepare(
        resolve_config(load_family("transformer"), values, None)
    ).spec.preprocessor
    preprocessor.warn_truncated(preprocessor.too_long(["a" * 20, "a" * 21]))
    assert "The answers to 1 text of over 20 characters may leave out the end" in caplog.text


def test_a_batch_with_one_long_text_has_the_same_loss_in_parts(rnn, monkeypatch):
    trained, lengths = load_run(rnn), np.array([3, 9000, 5, 2])
    steps = torch.from_numpy(Ragged(np.arange(lengths.sum()) % 12 + 2, lengths).padded())
    model, batch = trained.model, Batch((steps, torch.tensor(lengths)), torch.tensor([0, 1, 1, 0]))
    with torch.no_grad():
        whole = trained.spec.head.loss(model(*batch.inputs), batch.target)
        monkeypatch.setattr(adversarial, "PADDED", 100)
        arguments = (model.encoder, model.from_vectors, batch, trained.spec.head, 0)
        torch.testing.assert_close(adversarial.adversarial_loss(*arguments), whole)


def test_short_texts_are_not_all_padded_to_one_long_one():
    lengths = np.array([*[5] * 50, 30_000, *[5] * 50])
    data = SequenceDataset(Ragged(np.ones(lengths.sum(), np.int32), lengths), np.arange(101))
    batches = list(data.in_order(128))
    assert torch.cat([batch.target for batch in batches]).tolist() == list(range(101))
    assert sum(batch.inputs[0].numel() for batch in batches) < 150_000
