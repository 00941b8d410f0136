"""A table's text columns through a pretrained encoder, against `transformers`."""

import numpy as np
import pytest
import safetensors.numpy
import torch

import mltk
from mltk.core.runs.loading import load_run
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
    run = mltk.train("trees", frame, rounds=30, **options)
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
