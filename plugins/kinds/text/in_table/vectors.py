"""Columns of text as projections of a pretrained encoder's vectors. One encoder reads them all."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mltk.plugins import (
    Array,
    Features,
    Feeds,
    GraphBuilder,
    MltkError,
    Port,
    Session,
    Supervision,
    Value,
    counted,
    inform,
    notice,
    op,
)
from mltk.plugins.encoders.hub import DEFAULT_ENCODER, has_extra, source_for
from mltk.plugins.kinds.sequences.batching import consecutive
from mltk.plugins.kinds.text.encoding import sizes
from mltk.plugins.kinds.text.published import PublishedEncoder

# Stored among the published weights, one or the other:
_PROJECTION = "projection"  # [columns, vector, numbers], for each column's own numbers,
_SCORES = "scores"  # or [columns * vector, numbers], which the encoder was tuned with.
_BATCH, _CHARACTERS = 32, 2**16  # The most texts in a batch, and their size with padding.
_FEWEST = 200  # Rows, on which it can be told whether an encoder helps.


def for_text(options: Any) -> Any:
    """Return a table's options, without an encoder that is meant for its photos."""
    return replace(options, pretrained=source_for(options.pretrained, "text"))


def fetch(texts: Array, rows: int, options: Any) -> tuple[PublishedEncoder, Feeds] | None:
    """Return the encoder that the options name, or one to try if that can be had."""
    if not (options.pretrained or (options.try_pretrained and rows >= _FEWEST and has_extra())):
        return None
    source = options.pretrained or DEFAULT_ENCODER
    try:
        published = PublishedEncoder.read(source, texts)
        weights = {n: np.ascontiguousarray(v) for n, v in published.weights(source).items()}
        if reason := published.tokenizer.outside:
            name = published.origin.name
            raise MltkError(f"The tokeniser of {name} cannot be in a graph: {reason}.")
    except MltkError as error:
        if options.pretrained:
            raise
        notice(f"Going on with no pretrained encoder. {error}")
        return None
    return published, weights


def helps(
    new: Sequence[Features], known: Sequence[Features], supervision: Supervision, what: str
) -> bool:
    """Say whether an encoder's features clearly add to the others. If not, tell the user."""
    from mltk.plugins.kinds.table.relevance import Judge

    judge = Judge(supervision, *(part.values for part in known))
    if judge.gain(np.hstack([part.values for part in new])).sureness > 1:
        return True
    notice(f"Left out {what}, which did not help in validation.")
    return False


def fit_transform(
    columns: Feeds, prose: bool, ngrams: list[Features], supervision: Supervision, options: Any
) -> tuple[PublishedEncoder, Feeds, list[Features]] | None:
    """Return an encoder, its weights and its out-of-fold values, unless none is to be used."""
    options = for_text(options)
    texts, rows = np.concatenate(list(columns.values())), len(supervision.target)
    if not ((prose or options.pretrained) and (found := fetch(texts, rows, options))):
        return None
    from mltk.plugins.kinds.text.in_table.tuning import Tuner

    published, weights = found
    tuner = Tuner(published, weights, supervision)
    passes = tuner.passes(list(columns.values()))
    if passes < 0 and not options.pretrained:
        notice("--max-time leaves no time to read the text with an encoder, so n-grams alone do.")
        return None
    tuned = None
    if not options.freeze:
        tuned = tuner.tune(list(columns.values()), [lambda vectors: list(vectors)], passes)
    if tuned:
        weights, [layer], [scores] = tuned
        titles = [f"tuned score {n + 1}" for n in range(scores.shape[1])]
        weights[_SCORES], features = layer, [Features(" and ".join(columns), titles, scores)]
    else:
        weights, features = fit_frozen(columns, published, weights, supervision)
    if options.pretrained or helps(features, ngrams, supervision, "the pretrained encoder"):
        return published, weights, features
    return None


def fit_frozen(
    columns: Feeds, published: PublishedEncoder, weights: Feeds, supervision: Supervision
) -> tuple[Feeds, list[Features]]:
    """Return the encoder's weights with the projections, and each column's out-of-fold values."""
    from mltk.plugins.kinds.table.projection import fit_projection  # Imports torch.

    projections, features = [], []
    for name, vectors in zip(columns, encode(published, weights, columns.values()), strict=True):
        projection, values, titles = fit_projection(vectors, supervision)
        projections.append(projection)
        features.append(Features(name, [f"pretrained {title}" for title in titles], values))
    return weights | {_PROJECTION: np.array(projections, np.float32)}, features


def to_onnx(published: PublishedEncoder, weights: Feeds, inputs: Iterable[Value]) -> Value:
    """Add the nodes from the columns' `inputs` to the matrix `[batch, features]`."""
    vectors = add_vectors(published, weights, list(inputs))
    if _SCORES in weights:
        return op("Concat", *vectors, axis=1) @ weights[_SCORES]
    pairs = zip(vectors, weights[_PROJECTION], strict=True)
    return op("Concat", *(own @ projection for own, projection in pairs), axis=1)


def add_vectors(published: PublishedEncoder, weights: Feeds, texts: Sequence[Value]) -> list[Value]:
    """Return the unit vectors of several columns. Each different text is read once."""
    graph, count = texts[0].graph, len(texts)
    distinct, _, places = graph.ops("Unique", 3, op("Concat", *texts, axis=0))
    vectors = published.add_vectors(distinct, weights).op("LpNormalization", axis=1)
    return graph.ops("Split", count, vectors[places], axis=0, num_outputs=count)


def encode(published: PublishedEncoder, weights: Feeds, columns: Iterable[Array]) -> list[Array]:
    """Return each column's vectors. A text is read once, among others of its length."""
    graph, columns = GraphBuilder("vectors"), list(columns)
    [vectors] = add_vectors(published, weights, [graph.input(Port("text", "string", ("batch",)))])
    graph.output(vectors, Port("vectors", "float32", ("batch", "size")))
    session, texts = Session(graph.model().SerializeToString()), np.concatenate(columns)
    distinct = np.array(sorted(dict.fromkeys(texts), key=len), object)
    inform(f"Reading {counted(len(distinct), 'text')} with {published.origin}.")
    parts = consecutive(sizes(distinct), _CHARACTERS, _BATCH)
    encoded = [session.run({"text": distinct[part]})["vectors"] for part in parts]
    places = {text: place for place, text in enumerate(distinct)}
    return np.split(np.concatenate(encoded)[[places[text] for text in texts]], len(columns))
