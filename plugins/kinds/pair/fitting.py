"""Fits the comparison of two sides, and writes its graph."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from safetensors.numpy import load, save
from scipy.linalg import block_diag

from mltk.plugins import (
    Array,
    Features,
    Feeds,
    GraphBuilder,
    Port,
    Session,
    Supervision,
    Value,
    evenly_spaced,
    notice,
    op,
)
from mltk.plugins.kinds.pair import measures, overlap
from mltk.plugins.kinds.pair.columns import Comparison
from mltk.plugins.kinds.text.in_table import vectors
from mltk.plugins.kinds.text.in_table.featurizer import TextFeaturizer, text_batches
from mltk.plugins.kinds.text.published import PublishedEncoder

_COUNTED = 3_000_000  # Characters from which frequencies are taken.
# What knowing the sides must gain: as a share of the error, and in standard errors.
_DIRECTED, _SURE = 0.05, 3
_PASSES_TOGETHER = 1.0  # That there must be time for, to read the sides together too.
_SCORES = "scores/{}"  # Among the encoder's weights: the layer of each reading.


Build = Callable[[Mapping[str, Value]], Sequence[Value]]
Run = Callable[[Build], list[Array]]  # Runs some nodes on the training rows.


def fit_transform(
    comparison: Comparison, inputs: Feeds, run: Run, supervision: Supervision, options: Any
) -> tuple[Comparison, list[Features]]:
    if comparison.texts:
        comparison = _with_frequencies(comparison, inputs, supervision)
    built: list[measures.Measures] = []

    def build(values: Mapping[str, Value]) -> list[Value]:
        built.append(_measure(comparison, values))
        return built[0].matrices()

    mutual, left, right = run(build)
    symmetrised = np.hstack([mutual, np.minimum(left, right), np.maximum(left, right)])
    if (symmetric := options.symmetric) is None:
        symmetric = comparison.symmetric and not _sides_matter(
            symmetrised, left - right, supervision
        )
    notice(
        "Swapping the sides will give the same answer; --no-symmetric tells them apart."
        if symmetric
        else "The two sides are told apart; --symmetric makes them interchangeable."
    )
    comparison = replace(comparison, symmetric=symmetric)
    matrix = symmetrised if symmetric else np.hstack([mutual, left, right])
    titles = zip(built[0].titles(symmetric), matrix.T, strict=True)
    features = [Features(what, [title], values[:, None]) for (what, title), values in titles]
    texts = {name: inputs[name] for name in comparison.texts if name in comparison.phrases}
    if texts and not symmetric:  # What a side says may then count too.
        alone, more = TextFeaturizer(columns=tuple(texts)).fit_ngrams(texts, supervision)
        comparison, features = replace(comparison, alone=alone), features + more
    if comparison.texts and (
        found := _fit_encoder(comparison, inputs, run, features, supervision, options)
    ):
        return found[0], features + found[1]
    return comparison, features


def _with_frequencies(
    comparison: Comparison, inputs: Feeds, supervision: Supervision
) -> Comparison:
    length = sum(np.mean([len(text) for text in inputs[name]]) for name in comparison.texts)
    rows = evenly_spaced(len(supervision.target), int(_COUNTED / max(length, 1)) + 1)
    texts = np.concatenate([inputs[name][rows] for name in comparison.texts])

    graph = GraphBuilder("pieces")
    pieces = overlap.pieces_of(graph.input(Port("text", "string", ("batch",))))
    graph.output(pieces.hashes % overlap.BUCKETS, Port("buckets", "int64", ("pieces",)))
    graph.output(pieces.texts, Port("texts", "int64", ("pieces",)))
    session, buckets, owners = Session(graph.model(pruned=True).SerializeToString(), 1), [], []
    for part in text_batches({"text": texts}):
        found = session.run({"text": texts[part]})
        buckets.append(found["buckets"])
        owners.append(found["texts"] + part.start)
    frequencies = overlap.fit_frequencies(
        np.concatenate(buckets),
        np.concatenate(owners),
        ~pd.Series(texts).duplicated().to_numpy(),
        np.tile(np.arange(len(rows)), len(comparison.texts)),
        supervision.privacy.take(rows),
    )
    return replace(comparison, frequencies=frequencies.tobytes())


def _sides_matter(symmetrised: Array, differences: Array, supervision: Supervision) -> bool:
    from mltk.plugins.kinds.table.relevance import Judge

    gain = Judge(supervision, symmetrised).gain(differences)
    return gain.share > _DIRECTED and gain.sureness > _SURE


def _fit_encoder(
    comparison: Comparison,
    inputs: Feeds,
    run: Run,
    known: list[Features],
    supervision: Supervision,
    options: Any,
) -> tuple[Comparison, list[Features]] | None:
    """Add an encoder: frozen, tuned on each side apart, or tuned on the two together as well."""
    options = vectors.for_text(options)
    every = np.concatenate([inputs[name] for name in comparison.texts])
    if not (found := vectors.fetch(every, len(supervision.target), options)):
        return None
    from mltk.plugins.kinds.text.in_table.tuning import Tuner

    published, weights = found
    texts = run(lambda values: _records(comparison, values, published))
    tuner, readings = Tuner(published, weights, supervision), _readings(comparison.symmetric)
    if options.freeze or (passes := tuner.passes(texts)) < _PASSES_TOGETHER:
        texts, readings = texts[:2], readings[:1]
        passes = tuner.passes(texts)
    if passes < 0 and not options.pretrained:
        notice("--max-time leaves no time to read the texts with an encoder.")
        return None
    what = " and ".join(comparison.texts) if len(comparison.texts) == 2 else measures.WHOLE
    if not options.freeze and (tuned := tuner.tune(texts, readings, passes)):
        weights, layers, scores = tuned
        features = [
            Features(what, [f"score {n + 1}, read {how}" for n in range(own.shape[1])], own)
            for how, own in zip(("apart", "together"), scores, strict=False)
        ]
        jointly = "reading the two sides together"
        if features[1:] and not vectors.helps(
            features[1:], [*known, features[0]], supervision, jointly
        ):
            layers, features = layers[:1], features[:1]
    else:
        layers, features = _fit_frozen(
            vectors.encode(published, weights, texts[:2]), comparison.symmetric, what, supervision
        )
    if not (
        options.pretrained or vectors.helps(features, known, supervision, "the pretrained encoder")
    ):
        return None
    weights |= {_SCORES.format(n): layer for n, layer in enumerate(layers)}
    return replace(comparison, published=published, weights=save(weights)), features


def _fit_frozen(
    sides: list[Array], symmetric: bool, what: str, supervision: Supervision
) -> tuple[list[Array], list[Features]]:
    """Return a layer that gives the vectors' cosine, and then scores of the other blocks."""
    import torch

    from mltk.plugins.kinds.table.projection import fit_projection

    cosine, *blocks = (
        b.numpy() for b in measures.apart([*map(torch.from_numpy, sides)], symmetric)
    )
    joined = np.hstack(blocks)
    scale = np.float32(1 / (np.sqrt(np.square(joined).sum(1).mean()) or 1))
    projection, values, titles = fit_projection(
        joined * scale, supervision.unskewed, len(joined) + 1
    )
    layer = block_diag(1, projection * scale).astype(np.float32)
    titles = [f"pretrained {title}" for title in ("cosine", *titles)]
    return [layer], [Features(what, titles, np.hstack([cosine, values]))]


def _measure(comparison: Comparison, inputs: Mapping[str, Value]) -> measures.Measures:
    frequencies = np.frombuffer(comparison.frequencies, np.uint8)
    return measures.measure(comparison.pairs, inputs, frequencies)


def _readings(symmetric: bool) -> list[Any]:
    return [functools.partial(measures.apart, symmetric=symmetric), measures.together]


def _records(
    comparison: Comparison,
    inputs: Mapping[str, Value],
    published: PublishedEncoder,
) -> list[Value]:
    """Return the texts that the encoder may read: each side, and the two together."""
    separator = f" {published.tokenizer.library.id_to_token(published.tokenizer.last)} "
    left, right, ordered, alphabetical = measures.records(comparison.pairs, inputs, separator)
    return [left, right, alphabetical if comparison.symmetric else ordered]


def to_onnx(comparison: Comparison, inputs: Mapping[str, Value]) -> Value:
    """Add the nodes from the columns' `inputs` to the matrix `[batch, features]`."""
    mutual, left, right = _measure(comparison, inputs).matrices()
    parts = [
        mutual,
        *(
            (left.op("Min", right), left.op("Max", right))
            if comparison.symmetric
            else (left, right)
        ),
    ]
    if comparison.alone:
        parts.append(comparison.alone.to_onnx(inputs))
    if comparison.published:
        weights = load(comparison.weights)
        layers = [weights[name] for name in map(_SCORES.format, (0, 1)) if name in weights]
        texts: Sequence[Value] = _records(comparison, inputs, comparison.published)[
            : 1 + len(layers)
        ]
        encoded = vectors.add_vectors(comparison.published, weights, texts)
        for reading, layer in zip(_readings(comparison.symmetric), layers, strict=False):
            parts.append(op("Concat", *reading(encoded), axis=1) @ layer)
    return op("Concat", *parts, axis=1)
