"""`mltk review` finds labels that were changed on purpose."""

import numpy as np
import pandas as pd
import pytest

import mltk
from mltk.core.errors import MltkError

SWAPPED = [3, 50, 170, 200, 290, 330]


@pytest.fixture(scope="module")
def swapped(penguins):
    frame = penguins.dropna().reset_index(drop=True)
    others = {"Adelie": "Gentoo", "Gentoo": "Chinstrap", "Chinstrap": "Gentoo"}
    frame.loc[SWAPPED, "species"] = frame["species"][SWAPPED].map(others)
    frame.loc[[0, 100], "species"] = None  # They are skipped, and still counted.
    return frame


@pytest.mark.parametrize(
    ("family", "options"),
    [("linear", {}), ("linear", {"valid_fraction": 0.2}), ("mlp", {"epochs": 15})],
    ids=["stored", "held-out", "trained"],
)
def test_swapped_classes_come_first(swapped, family, options):
    run = mltk.train(family, swapped, target="species", **options)
    found = mltk.review(run, data=swapped)
    assert list(found)[:5] == ["row", "label", "prediction", "probability", "island"]
    assert sorted(found["row"][:6]) == SWAPPED
    assert found["label"].tolist() == swapped["species"][found["row"]].tolist()
    assert (found["label"] != found["prediction"]).all()
    assert found["probability"].is_monotonic_decreasing and found["probability"][5] > 0.7


def test_mended_labels_go_back_to_training(swapped, cli):
    swapped.to_csv("birds.csv", index=False)
    cli("train", "linear", "birds.csv", "--target", "species")
    assert "would overwrite" in cli("review", "-o", "birds.csv", fails=True).stderr
    cli("review", "-o", "wrong.csv")
    wrong = pd.read_csv("wrong.csv")[:6]
    wrong.assign(label=wrong["prediction"]).to_csv("wrong.csv", index=False)
    said = cli("train", "linear", "birds.csv", "--target", "species", "--labels", "wrong.csv")
    assert "Took 6 labels" in said.stderr
    assert not set(cli("review").table()["row"]) & set(SWAPPED)


def test_a_slipped_digit_in_a_number(penguins):
    frame = penguins.dropna().reset_index(drop=True)
    frame.loc[[10, 250], "body_mass_g"] *= 3
    found = mltk.review(mltk.train("linear", frame, target="body_mass_g"), data=frame)
    assert found["row"].tolist() == [250, 10]


def test_a_missing_label_among_several():
    x = np.random.default_rng(0).uniform(1, 2, (200, 2)) * np.random.default_rng(1).choice(
        [-1, 1], (200, 2)
    )
    tags = [[name for name, value in zip("ab", row, strict=True) if value > 0] + ["c"] for row in x]
    row = next(n for n, own in enumerate(tags) if len(own) == 3)
    tags[row] = ["a", "c"]
    frame = pd.DataFrame({"p": x[:, 0], "q": x[:, 1], "tags": tags})
    assert mltk.review(mltk.train("linear", frame, target="tags"), data=frame)["row"][0] == row


def test_what_has_no_labels_to_review(stored):
    for name in ("scores", "words"):
        with pytest.raises(MltkError, match="review is for classes, labels or a number"):
            mltk.review(stored / name)
