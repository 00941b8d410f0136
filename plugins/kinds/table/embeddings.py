"""A frozen encoder's vectors of some columns as a few numbers: scores, and which are there.

One linear model reads the vectors of all a row's photos or clips. With a few hundred rows, that one
score serves a model better than a score for each column does, or the vectors' leading directions.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
from safetensors.numpy import load, save

from mltk.plugins import Array, Features, Feeds, Supervision, Value, listing, notice, op

_ROWS_A_TOPIC = 1000
_SURE = 2.5  # Standard errors, by which a column's score must agree with the target.


def fit_embeddings(
    vectors: Feeds, supervision: Supervision, noun: str
) -> tuple[tuple[str, ...], bytes, list[Features]]:
    """Return the columns that help, the projection of their vectors, and its values out of fold.

    Each vector has the length 1, or 0 if it is missing.
    """
    from mltk.plugins.kinds.table.projection import fit_projection

    supervision = supervision.unskewed
    if not (kept := _helpful(vectors, supervision, noun)):
        return (), b"", []
    joined = np.hstack([vectors[name] for name in kept]) / np.float32(math.sqrt(len(kept)))
    projection, values, titles = fit_projection(joined, supervision, _ROWS_A_TOPIC)
    there = np.column_stack([vectors[name].any(1) for name in kept])
    titles += [f"{name} is there" for name in kept]
    source = " and ".join(kept) if len(kept) < 3 else noun
    features = [Features(source, titles, np.hstack([values, there]))]
    weights = np.ascontiguousarray(projection / math.sqrt(len(kept)), np.float32)
    return tuple(kept), save({"projection": weights}), features


def _helpful(vectors: Feeds, supervision: Supervision, noun: str) -> list[str]:
    """Return the columns that tell of the target, if together they tell what the others do not."""
    from mltk.plugins.kinds.table.projection import fit_projection
    from mltk.plugins.kinds.table.relevance import Judge

    assert supervision.beside is not None
    judge, target, kept = Judge(supervision), supervision.residuals, []
    for name, own in vectors.items():
        values = fit_projection(own, supervision, _ROWS_A_TOPIC)[1]
        if _agreement(values, target) > _SURE and judge.gain(values).share > 0:
            kept.append(name)
    if not (kept or supervision.beside.size):  # They are all that there is.
        return list(vectors)
    if idle := [name for name in vectors if name not in kept]:
        notice(f"Left out the {noun} of {listing(idle)}, which did not help in validation.")
    return kept


def _agreement(values: Array, target: Array) -> float:
    """Return by how many standard errors out-of-fold scores go the way of the target."""
    scores = values[:, : target.shape[1]]
    if scores.shape != target.shape:  # The head has too many outputs for scores.
        return math.inf
    products = ((scores - scores.mean(0)) * target).sum(1)
    return float(products.mean() / (products.std() or 1) * math.sqrt(len(products)))


def add_projection(vectors: Sequence[Value], projection: bytes) -> Value:
    """Add the nodes from each column's vectors to the matrix `[batch, features]`."""
    there = [own.op("Abs").max(1).op("Sign").unsqueeze(1) for own in vectors]
    scores = op("Concat", *vectors, axis=1) @ load(projection)["projection"]
    return op("Concat", scores, *there, axis=1)


def encode_present(flat: Value, present: Value, encode: Callable[[Value], Value]) -> Value:
    """Return a vector for each row of `flat`, which is 0 where it is not `present`.

    `encode` takes the numbers of the rows to work on. It is spared the missing ones, and a row that
    is the same as the one before it.
    """
    # With none present, the first stands in, since an encoder may not take an empty batch.
    none = present.cast("int64").max() < 1
    rows = (present | (none & (flat.size().arange() < 1))).nonzero()
    changed = (flat[rows] - flat[rows.shift(1, 0)]).op("Abs").max(1) > 0.0
    fresh = changed | (rows.size().arange() < 1)
    slots = (fresh.cumsum() - 1)[(present.cumsum() - 1).op("Max", 0)]
    return encode(rows.compress(fresh))[slots] * present.cast("float32").unsqueeze(1)
