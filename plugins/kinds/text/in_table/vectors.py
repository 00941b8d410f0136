"""Columns of text as projections of a pretrained encoder's vectors. One encoder reads them all."""

from collections.abc import Iterable

import numpy as np

from mltk.plugins import (
    Array,
    Features,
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
from mltk.plugins.kinds.text.encoding import sizes
from mltk.plugins.kinds.text.published import PublishedEncoder

_PROJECTION = "projection"  # Stored among the published weights: [columns, vector, numbers].
_BATCH, _CHARACTERS = 32, 2**16  # The most texts in a batch, and their size with padding.


def fit_transform(
    columns: Feeds, published: PublishedEncoder, weights: Feeds, supervision: Supervision
) -> tuple[Feeds, list[Features]]:
    """Return the encoder's weights with the projections, and each column's out-of-fold values."""
    from mltk.plugins.kinds.table.projection import fit_projection  # Imports torch.

    projections, features = [], []
    encoded = _encode(published, weights, np.concatenate(list(columns.values())))
    for name, vectors in zip(columns, np.split(encoded, len(columns)), strict=True):
        projection, values, titles = fit_projection(vectors, supervision)
        projections.append(projection)
        features.append(Features(name, [f"pretrained {title}" for title in titles], values))
    return weights | {_PROJECTION: np.array(projections, np.float32)}, features


def to_onnx(published: PublishedEncoder, weights: Feeds, inputs: Iterable[Value]) -> Value:
    """Add the nodes from the columns' `inputs` to the matrix `[batch, features]`."""
    count, size, _ = weights[_PROJECTION].shape
    vectors = _vectors(published, weights, op("Concat", *inputs, axis=0))
    projected = vectors.reshape(count, -1, size) @ weights[_PROJECTION]
    return projected.op("Transpose", perm=[1, 0, 2]).op("Flatten")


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
