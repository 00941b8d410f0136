"""The search network as a graph. Each step is that of network.py or terms.py."""

from collections.abc import Mapping

import numpy as np
from torch import Tensor

from mltk.plugins import Graph, GraphBuilder, Port, Value, ints, last_at_most, op, take, where
from mltk.plugins.kinds.search.network import (
    CANDIDATES,
    EXCLUDED,
    FEEDBACK,
    NEAR_BEST,
    QUERY_LEVELS,
    Index,
    SearchNetwork,
)
from mltk.plugins.kinds.search.terms import LEVELS, Postings


def export_network(network: SearchNetwork, example: Mapping[str, Tensor]) -> Graph:
    graph, index = GraphBuilder("network"), network.index
    steps = graph.input(Port("steps", "int64", ("batch", "width")))
    lengths = graph.input(Port("lengths", "int64", ("batch",)))
    encoded = network.encoder.add_nodes(steps, lengths)
    assert encoded
    real = (steps.size(1).arange() < lengths.unsqueeze(1)).cast("int64")
    codes = take(index.codes.words, steps).cast("int64") * real
    query, words = _unit(encoded), _word_scores(index, steps, codes)
    documents, scores = _best(index, query, *_candidates(index, query, words), network.hits)
    found = (codes.max(1).unsqueeze(1) > 0) & (scores > EXCLUDED / 2)
    shape = ("batch", network.hits)
    graph.output(where(found, documents, np.int32(-1)), Port("outputs.documents", "int32", shape))
    graph.output(where(found, scores, 0.0), Port("outputs.scores", "float32", shape))
    return Graph(graph.model(), network, example, ties=network.near_ties)


def _word_scores(index: Index, steps: Value, codes: Value) -> Value:
    """Return `[batch, passages]`, with the words' weight. Only the queries' terms are read."""
    postings, count, batch = index.postings, len(index.owners), steps.size(0)
    keys, owners = _terms(index, steps, codes)
    terms = _find(postings, keys)
    idf = take(postings.idf, terms)
    most = _sum_at(batch, owners, idf).op("Max", 1e-6)
    shares = idf / most[owners] * (float(index.mixture[0]) / LEVELS)

    offsets = steps.graph.constant(postings.offsets)
    firsts = offsets[terms].cast("int64")
    sizes = offsets[terms + 1].cast("int64") - firsts
    starts, entries = sizes.cumsum() - sizes, sizes.sum(0).arange()
    marks = op("ScatterElements", entries.full_like(0), starts, starts.full_like(1))
    term = marks.cumsum() - 1  # Of each entry of their lists, end to end.
    places = entries + _at(firsts - starts, term)
    passages = _at(postings.passages, places).cast("int64") + _at(owners * count, term)
    weights = _at(postings.weights, places).cast("float32") * _at(shares, term)
    return _sum_at(batch * count, passages, weights).reshape(-1, count)


def _terms(index: Index, steps: Value, codes: Value) -> tuple[Value, Value]:
    """Return the terms' keys and their queries. One that is unknown keeps them from being none."""
    tokens, words = steps.reshape(-1), codes.reshape(-1)
    letters, rows = words > 0, tokens.size().arange() / steps.size(1)
    ends = letters & ~(take(index.codes.continues, tokens) & letters).shift(-1, np.False_)
    sums = words.cumsum().compress(ends).pad(1, 0, 0)
    stems = take(index.codes.stems, tokens).cast("int64").compress(letters)
    keys = op("Concat", sums - sums.shift(1, 0), stems, axis=0)
    return keys, op("Concat", ints(0), rows.compress(ends), rows.compress(letters), axis=0)


def _find(postings: Postings, keys: Value) -> Value:
    """Return each key's term, or 0."""
    known = keys.graph.constant(postings.keys)
    places = last_at_most(known, len(postings.keys), keys)
    return where(known[places].equals(keys), places, 0)


def _candidates(index: Index, query: Value, words: Value) -> tuple[Value, Value, Value]:
    """Return the best passages' documents and vectors, and their scores for words."""
    graph, documents = query.graph, int(index.owners[-1]) + 1
    columns = graph.constant(np.ascontiguousarray(index.vectors.numpy().T))
    scales, owners = graph.constant(index.scales.numpy()), graph.constant(index.owners.numpy())
    step = query.op("Abs").max(1).unsqueeze(1) / float(QUERY_LEVELS)
    rounded = ((query / step).op("Round") + 64.0).cast("uint8")
    products = rounded.op("MatMulInteger", columns, np.uint8(64)).cast("float32")
    rough = products * step * scales + words
    if documents < len(index.owners):
        each = owners.op("Expand", rough.op("Shape"))
        lowest = rough.slice(0, documents, axis=1).full_like(EXCLUDED)
        best = lowest.op("ScatterElements", each, rough, axis=1, reduction="max")
        rough = where(rough >= _along(best, each) - NEAR_BEST, rough, EXCLUDED)
    rough, places = _top(rough, min(CANDIDATES, len(index.owners)))
    vectors = columns.op("Gather", places, axis=1).cast("float32").op("Transpose", perm=[1, 2, 0])
    kept = where(rough > EXCLUDED, _along(words, places), EXCLUDED)
    return owners[places], vectors * scales[places].unsqueeze(2), kept


def _best(
    index: Index, query: Value, owners: Value, vectors: Value, kept: Value, hits: int
) -> tuple[Value, Value]:
    def scores_for(query: Value) -> Value:
        return (vectors @ query.unsqueeze(2)).squeeze(2) + kept

    count = min(CANDIDATES, len(index.owners))
    nearest = _top(scores_for(query), min(FEEDBACK, count))[1]
    centre = _unit(vectors.op("GatherND", nearest.unsqueeze(2), batch_dims=1).sum(1))
    scores, order = _top(scores_for(_unit(query + centre * float(index.mixture[1]))), count)
    documents = _along(owners, order)
    same = documents.unsqueeze(2).equals(documents.unsqueeze(1)) & np.tri(count, k=-1, dtype=bool)
    scores, order = _top(where(same.cast("float32").max(2) > 0.0, EXCLUDED, scores), hits)
    return _along(documents, order), scores


def _unit(vectors: Value) -> Value:
    return vectors / vectors.op("ReduceL2", ints(1))


def _top(values: Value, count: int) -> list[Value]:
    return values.graph.ops("TopK", 2, values, ints(count))


def _along(matrix: Value, columns: Value) -> Value:
    return matrix.op("GatherElements", columns, axis=1)


def _at(vector: Value | np.ndarray, places: Value) -> Value:
    """Index a vector. Gather would copy each element by a call of its own."""
    return op("GatherElements", vector, places)


def _sum_at(size: Value, places: Value, values: Value) -> Value:
    zeros = op("Expand", 0.0, size.reshape(1))
    return zeros.op("ScatterElements", places, values, reduction="add")
