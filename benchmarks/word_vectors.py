"""word2vec against gensim: the same words, settings and threads, and the same scorer for both."""

import gzip
import tempfile
import time
from pathlib import Path

import torch
from common import arguments
from gensim.models import KeyedVectors, Word2Vec

import mltk
from mltk.plugins.kinds.text.alphabet import plain, words_in


def report(name: str, vectors: KeyedVectors, speed: float, tests: Path) -> None:
    similar = [
        vectors.evaluate_word_pairs(tests / file)[1].statistic
        for file in ("wordsim353.tsv", "simlex999.txt")
    ]
    analogies = vectors.evaluate_word_analogies(tests / "questions-words.txt", 30_000)[0]
    print(
        f"{name}: WordSim-353 {similar[0]:.3f}, SimLex {similar[1]:.3f}, analogies "
        f"{analogies:.1%}; {speed:,.0f} words a second on {torch.get_num_threads()} threads",
        flush=True,
    )


def main() -> None:
    given = arguments(__doc__, ["skipgram", "cbow"]).parse_args()
    corpus, tests = given.data / "wikipedia_text/wikipedia.txt.gz", given.data / "word_eval"
    with gzip.open(corpus, "rt", encoding="utf-8") as lines:
        sentences = [[w for w in words_in(plain(line, True)) if w[0].isalnum()] for line in lines]
    words = 5 * sum(map(len, sentences))
    for method in given.only:
        with tempfile.TemporaryDirectory() as folder:
            start = time.perf_counter()
            run = mltk.train("word2vec", corpus, method=method, epochs=5, out=folder)
            print(f"{method}: {time.perf_counter() - start:.0f} s with reading")
            mltk.export(run, word_vectors=run.path / "vectors.txt")
            ours = KeyedVectors.load_word2vec_format(run.path / "vectors.txt")
            # A hundredth of the lines validate.
            report(f"mltk {method}", ours, 0.99 * words / run.history[-1]["seconds"], tests)
        peer = Word2Vec(sg=int(method == "skipgram"), workers=torch.get_num_threads(), seed=0)
        peer.build_vocab(sentences)
        start = time.perf_counter()
        peer.train(sentences, total_examples=len(sentences), epochs=5)
        report(f"gensim {method}", peer.wv, words / (time.perf_counter() - start), tests)


if __name__ == "__main__":
    main()
