"""AUC on clothing reviews without their rating: a table whose signal is in its free text."""

import pandas as pd
from common import arguments, measure, split


def main() -> None:
    parser = arguments(__doc__, ["mlp", "linear", "trees"])
    given = parser.parse_args()
    frame = pd.read_csv(given.data / "clothing_reviews/reviews.csv.gz").drop(columns="Rating")
    text = {"text": ["Title", "Review Text"]}
    options = {"mlp": text, "linear": text, "trees": {}}
    for family in given.only:
        scores = measure(family, *split(frame), target="Recommended IND", **options[family])
        print(f"{family}: AUC {scores['auc']:.4f}, {scores['seconds']:.0f} s", flush=True)


if __name__ == "__main__":
    main()
