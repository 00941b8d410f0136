"""Columns of text as projections of a pretrained encoder's vectors. One encoder reads them all."""

from collections.abc import Mapping

import numpy as np
import safetensors.numpy

from mltk.plugins import (
    Array,
    Feeds,
    GraphBuilder,
    Port,
    Session,
    Supervision,
    Value,
    counted,
    inform,
    op,
)
from mltk.plugins.kinds.sequences.batching import consecutive
from mltk.plugins.kinds.table.encoders import VectorEncoder, describe, standardise, standardise_in
from mltk.plugins.kinds.text.encoding import sizes
from mltk.plugins.kinds.text.published import PublishedEncoder

_PROJECTION = "projection"  # Stored among the published weights: [columns, vector, numbers].
_BATCH, _CHARACTERS = 32, 2**16  # The most texts in a batch, and their size with padding.


def fit_transform(
    columns: Mapping[str, Array], source: str | VectorEncoder, supervision: Supervision
) -> tuple[VectorEncoder, Array]:
    """Return the encoder of these columns, and its out-of-fold values for their rows.

    `source` is what `--pretrained` takes, or an encoder whose published part is to be used again.
    """
    from mltk.plugins.kinds.table.projection import fit_projection  # Imports torch.

    texts = np.concatenate(list(columns.values()))
    if isinstance(source, str):
        published = PublishedEncoder.read(source, texts)
        weights = {n: np.ascontiguousarray(v) for n, v in published.weights(source).items()}
    else:
        published, weights = source.published, safetensors.numpy.load(source.weights)
    projections, values, names = [], [], []
    each_column = np.split(_encode(published, weights, texts), len(columns))
    for name, vectors in zip(columns, each_column, strict=True):
        projection, own, titles = fit_projection(vectors, supervision)
        projections.append(projection)
        values.append(own)
        names += [(f"{name}: pretrained {title}", name) for title in titles]
    weights[_PROJECTION] = np.ascontiguousarray(projections, np.float32)
    numbers = describe(joined := np.hstack(values), names)
    encoder = VectorEncoder(tuple(columns), published, safetensors.numpy.save(weights), numbers)
    return encoder, standardise(joined, numbers)


def to_onnx(encoder: VectorEncoder, inputs: Mapping[str, Value]) -> Value:
    """Add the nodes from the columns' `inputs` to the matrix `[batch, len(encoder.numbers)]`."""
    weights = safetensors.numpy.load(encoder.weights)
    count, size, _ = weights[_PROJECTION].shape
    texts = op("Concat", *(inputs[name] for name in encoder.columns), axis=0)
    vectors = _vectors(encoder.published, weights, texts)
    projected = vectors.reshape(count, -1, size) @ weights[_PROJECTION]
    by_row = projected.op("Transpose", perm=[1, 0, 2]).op("Flatten")
    return standardise_in(by_row, encoder.numbers)


def _vectors(published: PublishedEncoder, weights: Feeds, texts: Value) -> Value:
    return published.add_vectors(texts, weights).op("LpNormalization", axis=1)


def _encode(published: PublishedEncoder, weights: Feeds, texts: Array) -> Array:
    """Return the texts' vectors. Each different text is read once, among others of its length."""
    graph = GraphBuilder("vectors")
    vectors = _vectors(published, weights, graph.input(Port("text", "string", ("batch",))))
    graph.output(vectors, Port("vectors", "float32", ("batch", "size")))
    session = Session(graph.model().SerializeToString())
    distinct = np.array(sorted(dict.fromkeys(texts), key=len), object)
    inform(f"Reading {counted(len(distinct), 'text')} with {published.origin}.")
    parts = consecutive(sizes(distinct), _CHARACTERS, _BATCH)
    encoded = [session.run({"text": distinct[part]})["vectors"] for part in parts]
    places = {text: place for place, text in enumerate(distinct)}
    return np.concatenate(encoded)[[places[text] for text in texts]]
