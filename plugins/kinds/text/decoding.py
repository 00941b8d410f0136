"""The graph from token ids back to text."""

import numpy as np

from mltk.plugins import GraphBuilder, Port, ints
from mltk.plugins.kinds.text.vocabulary import Vocabulary


def decode_in_onnx(graph: GraphBuilder, outputs: str, vocabulary: Vocabulary, limit: int) -> None:
    """Add the output `prediction`: the text of each row of ids, up to its first 0 or `limit`."""
    padded = graph.op("Pad", outputs, ints(0, 0, 0, limit))
    ids = graph.op("Slice", padded, ints(0), ints(limit), ints(1))
    ends = graph.op("CumSum", graph.op("Sub", np.int64(1), graph.op("Sign", ids)), np.int64(1))
    ids = graph.op("Where", graph.op("Equal", ends, np.int64(0)), ids, np.int64(0))
    places = graph.op("Add", ids, vocabulary.pieces.shape[1] * np.sign(np.arange(limit)))
    texts = graph.join_strings(vocabulary.pieces.ravel(), places, limit)
    graph.output(texts, Port("prediction", "string", ("batch",)))
