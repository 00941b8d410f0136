"""A column of text as a few numbers: projections of the TF-IDF vector of its n-grams.

x = sqrt(count) idf / norm,  for words and for characters apart        numbers = x W
"""

import functools
from collections.abc import Callable, Iterator, Mapping

import numpy as np
import pandas as pd
from scipy import sparse

from mltk.plugins import (
    Array,
    Features,
    Feeds,
    GraphBuilder,
    MltkError,
    Port,
    Privacy,
    Ragged,
    Session,
    Supervision,
    Value,
    evenly_spaced,
    op,
    quoted,
    take,
)
from mltk.plugins.kinds.sequences.batching import consecutive
from mltk.plugins.kinds.sequences.shape import FIRST
from mltk.plugins.kinds.text import encoding
from mltk.plugins.kinds.text.alphabet import plain
from mltk.plugins.kinds.text.characters import CharacterTable, as_rows
from mltk.plugins.kinds.text.fitting import withhold
from mltk.plugins.kinds.text.identifiers import shared_in_texts, without_identifiers
from mltk.plugins.kinds.text.limits import MAX_CHARACTERS
from mltk.plugins.kinds.text.onnx_graph import whole_words
from mltk.plugins.kinds.text.vocabulary import Vocabulary, count_chunks, fit_vocabulary

_LIMITS = (MAX_CHARACTERS, MAX_CHARACTERS)  # The characters and the words that are read of a text,
_UNSTATED_LIMITS = (4000, 1000)  # and what they are for an encoder that stores none.
_SIZES = {"words": (1, 2), "characters": (3, 4)}
_MOST_NGRAMS = {"words": 30_000, "characters": 15_000}  # The commonest.
_MOST_WEIGHTS = 2_500_000  # With many classes, fewer n-grams are kept.
_FITTED_CHARACTERS = 20_000_000  # The rows beyond these are only transformed.
_COUNTED_CHARACTERS = 3_000_000  # In choosing the n-grams.
_BATCH, _BATCH_CHARACTERS = 256, 2**20  # Padding included.
_RADIX = 2**15  # No vocabulary or alphabet is larger.

Pools = Mapping[str, Array]  # For each unit, its n-grams as rows of ids that end in zeros.


def fit_transform(
    name: str, texts: Array, supervision: Supervision, personal: bool
) -> tuple[Vocabulary, Feeds, Features]:
    """Return a column's vocabulary and weights, and its out-of-fold values for these texts.

    Of `personal` names, only words that many rows share are kept.
    """
    # It imports torch, which writing the graph does without.
    from mltk.plugins.kinds.table.projection import fit_projection, projection_size

    length = max(1.0, float(np.mean([len(text) for text in texts])))
    rows = evenly_spaced(len(texts), int(_FITTED_CHARACTERS / length))
    share = _MOST_WEIGHTS / sum(projection_size(supervision.outputs)) / sum(_MOST_NGRAMS.values())
    chunks, privacy = count_chunks(texts[rows], fold=True), supervision.privacy
    shared = shared_in_texts(texts[rows], True, privacy.take(rows))
    withheld = withhold(chunks, shared, "words")
    least = privacy.min_rows if personal else 2
    vocabulary = fit_vocabulary(chunks, "words", True, _MOST_NGRAMS["words"], least, withheld)
    some = evenly_spaced(len(texts), int(_COUNTED_CHARACTERS / length))
    pools = _commonest_ngrams(vocabulary, texts[some], min(1, share), privacy.take(some), personal)
    if not pools:
        lack = "name is shared by five rows" if personal else "word or run of letters comes twice"
        raise MltkError(
            f"No {lack} in {quoted(name)}, so there is nothing to learn from it. "
            f"Leave it out with --drop {quoted(name)}."
        )

    count = _counter(vocabulary, pools)
    counts = count(texts[rows])
    idf = {
        unit: np.asarray(np.log((1 + len(rows)) / (1 + matrix.getnnz(0))) + 1, np.float32)
        for unit, matrix in counts.items()
    }
    projection, fitted, titles = fit_projection(_tfidf(counts, idf), supervision.take(rows))

    values = np.zeros((len(texts), len(titles)), np.float32)
    values[rows] = fitted
    others = np.setdiff1d(np.arange(len(texts)), rows)
    for start in range(0, len(others), len(rows)):
        block = others[start : start + len(rows)]
        values[block] = _tfidf(count(texts[block]), idf) @ projection

    weights: Feeds = {"limits": np.array(_LIMITS)}
    ends = np.cumsum([len(pool) for pool in pools.values()])
    for (unit, pool), part in zip(pools.items(), np.split(projection, ends[:-1]), strict=True):
        weights[f"{unit}/ngrams"], weights[f"{unit}/idf"] = pool.astype(np.int32), idf[unit]
        weights[f"{unit}/projection"] = np.ascontiguousarray(part, np.float32)
    return vocabulary, weights, Features(name, titles, values)


def to_onnx(vocabulary: Vocabulary, weights: Feeds, strings: Value) -> Value:
    """Add the nodes from the column's `strings` to the matrix `[batch, features]`."""
    limits, parts = weights.get("limits", _UNSTATED_LIMITS), []
    for unit, ids in _tokenise(vocabulary, strings, *map(int, limits)).items():
        if f"{unit}/ngrams" not in weights:
            continue
        counts = _count(ids, weights[f"{unit}/ngrams"])
        # A batch has few of the n-grams. The first is always kept, so that no product is empty.
        used = counts.max(0).slice(1).pad(1, 0, np.float32(1)).nonzero()
        # The order of a sum follows the batch's size, and in float32 a tree could tell.
        counts = counts.op("Gather", used, axis=1).cast("float64")
        idf = weights[f"{unit}/idf"][:, None]
        # The idf and the norm are applied to the narrow product, not to the wide vector.
        projection, squared_idf = (
            take(matrix, used).cast("float64")
            for matrix in (idf * weights[f"{unit}/projection"], idf**2)
        )
        product = counts.op("Sqrt") @ projection
        squares = (counts @ squared_idf).op("Max", np.float64(1))
        parts.append((product / squares.op("Sqrt")).cast("float32"))
    return op("Sum", *parts)


def _tokenise(
    vocabulary: Vocabulary, strings: Value, characters: int, words: int
) -> dict[str, Value]:
    """Add the nodes from strings to rows of ids, for each unit. Ids below FIRST are not known."""
    table = CharacterTable(vocabulary)
    ids = table.read(strings, characters)
    return {"words": as_rows(whole_words(table, ids), words), "characters": as_rows(ids)}


def _count(ids: Value, pool: Array) -> Value:  # [B, N] -> [B, len(pool)]
    """Add the node that counts the n-grams of `pool`, in which the shorter ones come first."""
    sizes = np.count_nonzero(pool, axis=1)
    return ids.op(
        "TfIdfVectorizer",
        mode="TF",
        min_gram_length=int(sizes[0]),
        max_gram_length=int(sizes[-1]),
        max_skip_count=0,
        ngram_counts=[int(sizes[sizes < size].sum()) for size in range(1, sizes[-1] + 1)],
        ngram_indexes=range(len(pool)),
        pool_int64s=pool[pool > 0].tolist(),
    )


def _runner(
    vocabulary: Vocabulary, pools: Pools | None = None
) -> Callable[[Array], Iterator[Feeds]]:
    """Return a function from texts to batches of their ids or, given `pools`, of their counts."""
    graph = GraphBuilder("ngrams")
    strings = graph.input(Port("text", "string", ("batch",)))
    for unit, ids in _tokenise(vocabulary, strings, *_LIMITS).items():
        if pools is None:
            graph.output(ids, Port(unit, "int64", ("batch", unit)))
        elif unit in pools:
            graph.output(_count(ids, pools[unit]), Port(unit, "float32", ("batch", unit)))
    session = Session(graph.model().SerializeToString(), threads=1)
    return lambda texts: (
        session.run({"text": texts[part]})
        for part in consecutive(encoding.sizes(texts), _BATCH_CHARACTERS, _BATCH)
    )


def _commonest_ngrams(
    vocabulary: Vocabulary, texts: Array, share: float, privacy: Privacy, personal: bool
) -> Pools:
    """Return, of the n-grams that come twice or more, this `share` of the most that are kept.

    One that is only ever part of an identifier must be shared by enough rows. So must
    every word of `personal` names, and those are not spelt out.
    """
    plains = np.array([plain(text, True) for text in texts], object)
    public = np.array(list(map(without_identifiers, plains)), object)
    changed, run, pools = np.flatnonzero(public != plains), _runner(vocabulary), {}
    # A last text, which is empty, keeps the batch from being so.
    batches, public_batches = list(run(texts)), list(run(np.append(public[changed], "")))
    for unit, sizes in _SIZES.items():
        if personal and unit == "characters":
            continue
        ids, public_ids = (_joined(each, unit) for each in (batches, public_batches))
        ngrams, counts = [], []
        for size in sizes:
            found, rows = _ngrams_in(ids, size)
            keys, count = np.unique(found, return_counts=True)
            doubtful = np.isin(rows, changed) | personal
            ordinary = np.concatenate([found[~doubtful], _ngrams_in(public_ids, size)[0]])
            allowed = pd.Index(keys).isin(ordinary) & (not personal)
            codes = np.searchsorted(keys, found[doubtful])
            allowed |= privacy.shared(codes, len(keys), rows[doubtful])
            windows = keys[:, None] // _RADIX ** np.arange(size) % _RADIX
            ngrams.append(np.pad(windows, ((0, 0), (0, sizes[-1] - size))))
            counts.append(count * allowed)
        count = np.concatenate(counts)
        kept = np.argsort(-count, kind="stable")[: int(share * _MOST_NGRAMS[unit])]
        if len(kept := np.sort(kept[count[kept] > 1])):
            pools[unit] = np.concatenate(ngrams)[kept]
    return pools


def _joined(batches: list[Feeds], unit: str) -> Ragged:
    """Return each text's ids, and a zero after them."""
    grids = (np.pad(batch[unit], ((0, 0), (0, 1))) for batch in batches)
    return Ragged.join([Ragged.of_padded(ids, 1 + np.count_nonzero(ids, axis=1)) for ids in grids])


def _ngrams_in(ids: Ragged, size: int) -> tuple[Array, Array]:
    """Return each run of `size` known ids as the digits of one number, and its row."""
    values, count = np.pad(ids.values, (0, size - 1)), len(ids.values)
    parts = [values[place : place + count] for place in range(size)]
    known = np.logical_and.reduce([part >= FIRST for part in parts])
    keys = functools.reduce(lambda high, low: high * _RADIX + low, parts[::-1])
    return keys[known], ids.owners[known]


def _counter(
    vocabulary: Vocabulary, pools: Pools
) -> Callable[[Array], dict[str, sparse.csr_matrix]]:
    run = _runner(vocabulary, pools)

    def count(texts: Array) -> dict[str, sparse.csr_matrix]:
        blocks = [{unit: _sparse(batch[unit]) for unit in pools} for batch in run(texts)]
        return {unit: sparse.vstack([block[unit] for block in blocks], "csr") for unit in pools}

    return count


def _sparse(dense: Array) -> sparse.csr_matrix:
    places = np.flatnonzero(dense > 0)  # On floats, scipy's own conversion is ten times slower.
    return sparse.csr_matrix((dense.flat[places], divmod(places, dense.shape[1])), dense.shape)


def _tfidf(counts: Mapping[str, sparse.csr_matrix], idf: Feeds) -> sparse.csr_matrix:
    parts = []
    for unit, matrix in counts.items():
        norms = np.sqrt(np.maximum(matrix @ idf[unit] ** 2, 1))
        part = matrix.sqrt()
        part.data *= idf[unit][part.indices] / norms.repeat(np.diff(part.indptr))
        parts.append(part)
    return sparse.hstack(parts, "csr")
