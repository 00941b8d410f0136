"""The graph from token ids back to text."""

import numpy as np

from mltk.plugins import GraphBuilder, Port, Value, ints, where
from mltk.plugins.kinds.text.vocabulary import Vocabulary


def decode_in_onnx(graph: GraphBuilder, outputs: Value, vocabulary: Vocabulary, limit: int) -> None:
    """Add the output `prediction`: the text of each row of ids, up to its first 0 or `limit`."""
    ids = outputs.op("Pad", ints(0, 0, 0, limit)).slice(0, limit, axis=1)
    ends = (1 - ids.op("Sign")).op("CumSum", 1)
    ids = where(ends.equals(0), ids, 0)
    places = ids + vocabulary.pieces.shape[1] * np.sign(np.arange(limit))
    texts = places.join_strings(vocabulary.pieces.ravel(), limit)
    graph.output(texts, Port("prediction", "string", ("batch",)))
