"""Two records in a row: finding them, what is measured of them, and swapping them."""

import re
import unicodedata

import numpy as np
import pandas as pd
import pytest
from starlette.testclient import TestClient

import mltk
from mltk.core.errors import MltkError
from mltk.plugins import GraphBuilder, Port, Session
from mltk.plugins.kinds.pair import columns, overlap

BRANDS = ["Acme", "Müller", "Zenith", "Orbit", "Nova"]
THINGS = ["kettle", "red toaster", "steel lamp", "small radio"]


@pytest.fixture(scope="module")
def products():
    random, rows = np.random.default_rng(0), []
    for number in range(400):
        name, same = f"{random.choice(BRANDS)} {random.choice(THINGS)}", number % 3 == 0
        code, other = (f"{random.choice(['kx', 'tb'])}{random.integers(100, 9999)}" for _ in "ab")
        price, other = float(random.integers(10, 300)), code if same else other
        left = (number, f"{name} {code}", price)
        right = (
            number + 900,
            f"{name.upper()} {other[:2]}-{other[2:]}",
            price * random.uniform(0.8, 1.2),
        )
        rows.append((*left, *right, "same" if same else "other"))
    names = [f"{side}_{name}" for side in ("left", "right") for name in ("id", "name", "price")]
    frame = pd.DataFrame(rows, columns=[*names, "match"]).round(2)
    return frame.assign(right_price=frame["right_price"].mask(frame.index % 7 == 0))


@pytest.fixture(scope="module")
def model(products, tmp_path_factory):
    out = tmp_path_factory.mktemp("pairs")
    return mltk.load(
        mltk.export(mltk.train("trees", products[:300], target="match", rounds=40, out=out))
    )


def swapped(frame):
    other = {"left": "right", "right": "left"}
    return frame.rename(columns=lambda name: re.sub("left|right", lambda m: other[m[0]], name))


def pieces(text):
    text = "".join(
        c for c in unicodedata.normalize("NFKD", text.casefold()) if not unicodedata.combining(c)
    )
    squeezed = [re.sub(r"[^a-z0-9]", "", stretch) for stretch in text.split()]
    codes = [stretch for stretch in squeezed if re.search(r"\d", stretch)]

    def runs(texts, size):
        return {text[at : at + size] for text in texts for at in range(len(text) - size + 1)}

    whole = ["".join(squeezed)]
    words, numbers = (set(re.findall(pattern, text)) for pattern in ("[a-z0-9]+", r"\d+"))
    return (
        words,
        numbers,
        {c for c in codes if not c.isdigit()},
        runs(codes, 4),
        runs(whole, 3),
        runs(whole, 6),
    )


def test_the_overlaps_are_those_of_sets():
    random, words = (
        np.random.default_rng(0),
        ["Crème", "creme", "KX-350b", "kx350B", "12", "1,2", "a", "--", "ab12"],
    )
    texts = np.array(
        [" ".join(random.choice(words, random.integers(0, 5))) for _ in range(240)], object
    )
    feeds, graph = dict(zip("abcd", texts.reshape(4, -1), strict=True)), GraphBuilder("test")
    a, b, c, d = (graph.input(Port(name, "string", ("batch",))) for name in feeds)
    found = overlap.measure([[a, b], [c, d]], np.full(overlap.BUCKETS, 16, np.uint8))
    for name, value in zip("lrs", [*found.totals, found.shared], strict=True):
        graph.output(value, Port(name, "float32", ("batch", 3, 6)))
    graph.output(found.codes[0], Port("codes", "float32", ("batch", 3, 2)))
    session = Session(graph.model().SerializeToString())
    outputs = session.run(feeds)
    for row, own in enumerate(zip(*feeds.values(), strict=True)):
        a, b, c, d = map(pieces, own)
        whole = (map(set.union, a, b), map(set.union, c, d))
        sizes = [
            [(len(x), len(y), len(x & y)) for x, y in zip(*pair, strict=True)]
            for pair in ((a, c), (b, d), whole)
        ]
        assert (
            np.stack([outputs[name][row] for name in "lrs"], -1).tolist()
            == np.array(sizes).tolist()
        )
    codes = session.run(
        {
            n: np.array([t], object)
            for n, t in zip("abcd", ["x KX-350b", "", "kx 350c", ""], strict=True)
        }
    )
    assert codes["codes"][0, 0].tolist() == [3, 0]  # kx3, x35 and 350, but not 50b.
    empty = session.run(dict.fromkeys("abcd", np.array([""], object)))
    assert not any(values.any() for values in empty.values())


def test_codes_that_training_never_saw_are_matched(model, products):
    assert list(model.ports("inputs")) == ["left_name", "left_price", "right_name", "right_price"]
    assert model.evaluate(products[300:])["f1"] > 0.95


def test_a_script_that_training_never_saw_is_compared_too(model):
    names = {
        "left_name": "красный стол жк350",
        "right_name": ["красный стол ЖК-350", "зелёная рыба мх72"],
    }
    answers = model.predict(pd.DataFrame(names).assign(left_price=10, right_price=10))
    assert answers["prediction"].tolist() == ["same", "other"]


def test_swapping_the_sides_gives_the_same_bits(model, products):
    answers = model.predict(products)
    pd.testing.assert_frame_equal(answers, model.predict(swapped(products)), check_exact=True)
    pd.testing.assert_frame_equal(answers[7:8], model.predict(products[7:8]), atol=1e-6)


def test_a_relation_with_a_direction_keeps_it():
    random, words = np.random.default_rng(0), [f"w{a}{b}" for a in "abcdef" for b in "ghijkl"]
    long = [random.choice(words, 8, replace=False) for _ in range(300)]
    frame = pd.DataFrame({"left": map(" ".join, long), "right": (" ".join(w[:4]) for w in long)})
    frame = pd.concat([frame[:150].assign(holds="yes"), swapped(frame[150:]).assign(holds="no")])
    run = mltk.train("linear", frame, target="holds", compare=("left", "right"))
    assert run.metrics["valid"]["accuracy"] > 0.95
    run = mltk.train("linear", frame, target="holds", compare=[("left", "right")], symmetric=True)
    assert run.metrics["valid"]["accuracy"] < 0.7


@pytest.mark.parametrize(
    ("names", "pairs"),
    [
        ("sentence1 sentence2 n", [("sentence1", "sentence2")]),
        ("Title_A Title_B urlA urlB", [("Title_A", "Title_B"), ("urlA", "urlB")]),
        ("ltable_name rtable_name", [("ltable_name", "rtable_name")]),
        ("note1 note2 note3", []),
    ],
)
def test_sides_are_found_by_their_names(names, pairs):
    assert list(columns._named_alike(names.split())) == pairs


def test_two_texts_are_compared_only_if_the_target_follows_their_likeness(products):
    def kinds(frame):
        run = mltk.train("auto", frame, target="match", member="linear", from_scratch=True)
        return mltk.load(mltk.export(run)).spec.preprocessor.further_kinds

    texts = products[["left_name", "right_name"]].set_axis(["offer", "listing"], axis=1)
    assert kinds(texts.assign(match=products["match"])) == ["pair"]
    assert kinds(
        texts.assign(match=texts["offer"].str.contains("Acme|Orbit|lamp") ^ (texts.index % 9 == 0))
    ) == ["text"]


def test_a_pair_is_one_effect_and_the_server_agrees(model, products):
    some = products[:4].astype(object).where(products.notna(), None)
    answers = model.predict(some, explain=True)
    effects = answers.filter(like="effect_")
    assert list(effects)[1:] == [
        "effect_left_name and right_name",
        "effect_left_price and right_price",
    ]
    np.testing.assert_allclose(effects.sum(axis=1), answers["probability_same"], atol=1e-5)
    with TestClient(mltk.make_app(model.path)) as client:
        reply = client.post("/predict", json=some.to_dict("records")).json()
    served = [answer["probabilities"]["same"] for answer in reply]
    np.testing.assert_allclose(served, answers["probability_same"], atol=1e-6)


def test_compare_is_repeatable_and_names_a_mistake(products, cli):
    products.to_csv("pairs.csv", index=False)
    flags = ["--compare", "left_name", "right_name", "--compare", "left_price", "right_price"]
    result = cli("train", "linear", "pairs.csv", "--target", "match", *flags, "--out", "run")
    assert "'left_name' with 'right_name', 'left_price' with 'right_price'" in result.stderr
    assert mltk.train("linear", config="run/config.toml").metrics == mltk.Run("run").metrics
    with pytest.raises(MltkError, match="'match' is given to --compare"):
        mltk.train("linear", products, target="match", compare=("left_name", "match"))


def test_a_caller_needs_no_mltk(model, programs_run):
    assert all("thresholds of probabilities" in printed for printed in programs_run(model))
