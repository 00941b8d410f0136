"""The cost of one answer and of `--explain` for a model of adult, and effects against `shap`'s."""

import time
from pathlib import Path

import numpy as np
import pandas as pd
from common import arguments

import mltk
from mltk.core.onnx.sessions import time_one_row


def time_adult(path: Path, rows: pd.DataFrame) -> None:
    model = mltk.load(path)
    [(block, _)] = model.stream_answers(rows, (), {})
    singles = [{name: v[row : row + 1] for name, v in block.feeds.items()} for row in range(64)]
    milliseconds = time_one_row(model.path.read_bytes(), singles)
    start = time.perf_counter()
    model.predict(rows, explain=True)
    print(
        f"{model.path.stat().st_size / 1e6:.1f} MB, {milliseconds:.2f} ms a row, "
        f"{time.perf_counter() - start:.1f} s to explain {len(rows)} rows"
    )


def compare_with_shap(path: Path, rows: pd.DataFrame) -> None:
    """Print the summed absolute gap over the summed absolute effects, for a table of numbers."""
    import shap

    model = mltk.load(path)
    medians = {n["name"]: n["spread"]["centre"] for n in model.metadata["schema"]["numbers"]}

    def predict(matrix: np.ndarray) -> np.ndarray:
        return model.predict(dict(zip(medians, matrix.T, strict=True)))["prediction"].to_numpy(
            float
        )

    explainer = shap.ExactExplainer(predict, np.array([list(medians.values())]))
    exact = explainer(rows[list(medians)].to_numpy(), silent=True).values
    ours = model.predict(rows, explain=True)[[f"effect_{name}" for name in medians]].to_numpy()
    gaps = np.abs(ours - exact).sum(1) / np.abs(exact).sum(1)
    print(f"{len(medians)} columns: mean gap {gaps.mean():.1%}, worst {gaps.max():.1%}")


def main() -> None:
    parser = arguments(__doc__, [])
    parser.add_argument("--adult", type=Path, help="an exported run")
    parser.add_argument("--wine", type=Path, help="the same, to regress the white wines' quality")
    given = parser.parse_args()
    if given.adult:
        time_adult(given.adult, pd.read_csv(given.data / "adult/test.csv.gz", nrows=100))
    if given.wine:
        wines = pd.read_csv(given.data / "wine_quality/winequality-white.csv", sep=";")
        compare_with_shap(given.wine, wines[:50:5])


if __name__ == "__main__":
    main()
