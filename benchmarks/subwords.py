"""The tokenisers' graphs against Hugging Face's, on every line of the text data sets."""

import gzip
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from common import arguments

from mltk.plugins.kinds.sequences.batching import alike
from mltk.plugins.kinds.text.encoding import sizes
from mltk.plugins.kinds.text.published import PublishedEncoder

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MODELS = [MINILM, "FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base"]
SETS = ("banking77", "clothing_reviews", "cmudict", "goemotions", "multi30k", "sms_spam", "sst2")
SETS += ("trec", "ud_english_ewt", "wikipedia_text", "wnut17", "word_eval")


def lines(data: Path, sets: list[str]) -> Iterator[str]:
    for path in (path for name in sets for path in sorted((data / name).iterdir())):
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as file:
            # Of a treebank's word, only its form; the sentence is there as a comment.
            yield from (line.split("\t")[1] if line.count("\t") == 9 else line for line in file)


def exactness(data: Path, sets: list[str], names: list[str]) -> None:
    texts = np.array(list(dict.fromkeys(lines(data, sets))), object)
    for name in names:
        tokenizer = PublishedEncoder.read(name, texts[:10]).tokenizer
        assert not tokenizer.outside, tokenizer.outside
        wrong = sum(len(tokenizer.differences(texts[rows])) for rows in alike(sizes(texts), 40_000))
        print(f"{name}: {wrong} of {len(texts):,} distinct lines differ", flush=True)


def main() -> None:
    parser = arguments(__doc__, [])
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--sets", nargs="+", default=SETS)
    given = parser.parse_args()
    exactness(given.data, given.sets, given.models)


if __name__ == "__main__":
    main()
