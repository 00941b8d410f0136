"""Validation accuracy where only the last line of a long text holds the answer."""

import tempfile
from typing import Any

import numpy as np
import pandas as pd
from common import arguments

import mltk

ENDS = {
    "complaint": [
        "I want a refund, the parcel arrived broken.",
        "This is unacceptable and I demand my money back.",
        "I am filing a complaint about the damaged delivery.",
    ],
    "none": [
        "Thanks again for the quick delivery.",
        "Have a nice day.",
        "I will order again soon.",
    ],
}
# Each with its family, its options, and the characters that come before the last line.
CASES: dict[str, tuple[str, dict[str, Any], int]] = {
    "ngrams": ("linear", {"text": ["text"]}, 4200),
    "rnn": ("rnn", {"epochs": 6}, 2800),
    "transformer": ("transformer", {"epochs": 40}, 2800),
    "frozen": ("transformer", {"pretrained": True, "freeze": True}, 1400),
    "tuned": ("transformer", {"pretrained": True, "epochs": 2}, 1400),
}


def main() -> None:
    given = arguments(__doc__, list(CASES)).parse_args()
    reviews = pd.read_csv(given.data / "clothing_reviews/reviews.csv.gz")["Review Text"].dropna()
    for name in given.only:
        family, options, size = CASES[name]
        random, labels = np.random.default_rng(0), list(ENDS) * 100
        starts = (" ".join(random.choice(reviews, 40))[:size] for _ in labels)
        texts = [f"{a}\n{random.choice(ENDS[b])}" for a, b in zip(starts, labels, strict=True)]
        frame = pd.DataFrame({"text": texts, "label": labels})
        with tempfile.TemporaryDirectory() as out:
            run = mltk.train(
                family,
                frame,
                target="label",
                valid_fraction=0.3,
                out=out,
                overwrite=True,
                **options,
            )
            print(f"{name}: accuracy {run.metrics['valid']['accuracy']:.3f}", flush=True)


if __name__ == "__main__":
    main()
