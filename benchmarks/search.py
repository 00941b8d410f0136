"""Search: nDCG@10 on Cranfield's test queries, and the cost of 100,000 documents.

The score is worked out here from the exported file's hits, with every judgement counted.
"""

import gzip
import itertools
import statistics
import tarfile
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from common import arguments
from sklearn.feature_extraction.text import CountVectorizer

import mltk
from mltk.core.onnx.sessions import Session


def ndcg(found: dict[str, list[str]], judged: pd.DataFrame) -> float:
    discounts, scores = 1 / np.log2(np.arange(2, 12)), []
    for query, own in judged.groupby("query-id"):
        hits = np.isin(found[str(query)][:10], own["corpus-id"].tolist())
        scores.append(hits @ discounts[: len(hits)] / discounts[: len(own)].sum())
    return float(np.mean(scores))


def bm25(texts: pd.Series, queries: pd.Series) -> np.ndarray:
    counter = CountVectorizer(stop_words="english")
    counts = counter.fit_transform(texts).astype(float).tocoo()
    sizes, frequency = np.asarray(counts.sum(1)).ravel(), np.bincount(counts.col)
    idf = np.log1p((len(texts) - frequency + 0.5) / (frequency + 0.5))
    norm = 1.2 * (0.25 + 0.75 * sizes[counts.row] / sizes.mean())
    counts.data = idf[counts.col] * counts.data / (counts.data + norm)
    return (counter.transform(queries) @ counts.T).toarray()


def cranfield(data: Path, scratch: Path, seed: int) -> None:
    with tarfile.open(data / "cranfield/cranfield.tar.gz") as archive:
        archive.extractall(scratch, filter="data")
    root = scratch / "cranfield"
    corpus, queries = (
        pd.read_json(root / f"{name}.jsonl", lines=True, dtype=str).set_index("_id")
        for name in ("corpus", "queries")
    )
    judged = pd.read_csv(root / "qrels/test.tsv", sep="\t", dtype=str)
    asked = queries.loc[judged["query-id"].unique(), "text"]
    ranks = np.argsort(-bm25(corpus["title"] + " " + corpus["text"], asked))[:, :10]
    by_words = dict(zip(asked.index, corpus.index.to_numpy()[ranks].tolist(), strict=True))
    print(f"BM25: {ndcg(by_words, judged):.3f}")
    for name, source in {"no labels": root / "corpus.jsonl", "tuned": root}.items():
        began = time.perf_counter()
        run = mltk.train("auto", source, task="search", max_time=900, seed=seed, out=scratch / name)
        seconds, frame = time.perf_counter() - began, asked.reset_index()
        hits = mltk.load(mltk.export(run), device="cpu").predict(frame, keep=["_id"])
        found = hits.groupby("_id")["prediction"].agg(list).to_dict()
        print(f"{name}: {ndcg(found, judged):.3f} in {seconds:.0f} s", flush=True)


def large(data: Path, scratch: Path, seed: int) -> None:
    """Wikipedia's paragraphs, in pieces of up to 70 words. A query is eight words of one."""
    with gzip.open(data / "wikipedia_text/wikipedia.txt.gz", "rt") as lines:
        pieces = (w[n : n + 70] for w in map(str.split, lines) for n in range(0, len(w), 70))
        texts = [" ".join(words) for words in itertools.islice(pieces, 100_000)]
    queries = [" ".join(text.split()[:8]) for text in texts[::200]]
    sessions, sizes = {}, {}
    for count in (10, len(texts)):
        frame = pd.DataFrame({"id": range(count), "text": texts[:count]})
        path = mltk.export(mltk.train("auto", frame, task="search", out=scratch / str(count)))
        sessions[count], sizes[count] = Session(path.read_bytes(), 1), path.stat().st_size
    times: dict[int, list[float]] = {count: [] for count in sessions}
    for query, (count, session) in itertools.product(queries, sessions.items()):
        began = time.perf_counter()
        session.run({"text": np.array([query], object)})
        times[count].append(1000 * (time.perf_counter() - began))
    for count, own in times.items():
        median, slow = statistics.median(own), np.quantile(own, 0.95)
        print(f"{count:,} documents: {median:.1f} ms, p95 {slow:.1f}; {sizes[count] / 1e6:.0f} MB")


if __name__ == "__main__":
    parser = arguments(__doc__, ["cranfield", "large"])
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    for case in given.only:
        with tempfile.TemporaryDirectory() as folder:
            globals()[case](given.data, Path(folder), given.seed)
