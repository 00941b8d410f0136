"""Text beside other columns, and target statistics: against scikit-learn and pandas."""

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.metrics import roc_auc_score
from starlette.testclient import TestClient

import mltk
from mltk.core.contract.family import load_family
from mltk.core.onnx.sessions import Session
from mltk.core.settings import ReadOptions
from mltk.core.training.config import resolve_config
from mltk.core.training.prepare import prepare
from mltk.plugins.kinds.table.target_statistics import PRIOR_ROWS, acts_as_code
from mltk.plugins.kinds.text.characters import CharacterTable


def prepared(family, frame, known=None, **options):
    return prepare(resolve_config(load_family(family), {"data": frame, **options}, None), known)


def numbers_of(preprocessor, frame):
    """The tensor `numbers`, unscaled, by name."""
    [block] = preprocessor.stream(frame, ReadOptions(), ())
    values = Session(preprocessor.to_onnx().SerializeToString()).run(block.feeds)["mltk/numbers"]
    numbers = preprocessor.shape.numbers
    return pd.DataFrame(
        {n.name: v * n.scale + n.centre for n, v in zip(numbers, values.T, strict=True)}
    )


@pytest.fixture(scope="module")
def reviews():
    random = np.random.default_rng(0)
    filler = [
        "the",
        "a",
        "dress",
        "shirt",
        "was",
        "fits",
        "colour",
        "size",
        "very",
        "quite",
        "and",
        "it",
        "for",
        "my",
    ]
    mood, size = random.integers(0, 2, 400), random.normal(size=400)
    words = (["awful", "torn", "itchy"], ["lovely", "superb", "comfy"])
    texts = [
        " ".join(random.permutation([*random.choice(filler, 6), random.choice(words[m])]))
        for m in mood
    ]
    liked = np.where(2 * mood - 1 + 0.8 * size > 0, "yes", "no")
    return pd.DataFrame({"review": texts, "size": size, "liked": liked})


@pytest.fixture(scope="module")
def text_run(reviews, tmp_path_factory):
    run = mltk.train(
        "trees", reviews, target="liked", rounds=80, out=tmp_path_factory.mktemp("text")
    )
    mltk.export(run)
    return run


def test_the_graph_projects_scikit_learns_tfidf(reviews):
    preprocessor = prepared("trees", reviews, target="liked").spec.preprocessor
    [encoder] = preprocessor.further[0].featurizer.ngrams
    weights = safetensors.numpy.load(encoder.weights)
    new = ["lovely lovely dress", "", "AWFUL zebra", "itchyish"]
    spellings = {
        "words": (" ", {i: word for word, i in encoder.vocabulary.ids.items()}, "word", (1, 2)),
        "characters": (
            "",
            {i: c for c, i in CharacterTable(encoder.vocabulary).ids.items()},
            "char",
            (3, 4),
        ),
    }
    expected = 0
    for unit, (glue, spelling, analyzer, sizes) in spellings.items():
        known = [glue.join(spelling[i] for i in row if i) for row in weights[f"{unit}/ngrams"]]
        counter = CountVectorizer(
            analyzer=analyzer,
            ngram_range=sizes,
            vocabulary=known,
            token_pattern=r"\w+" if glue else None,
        )
        seen, unseen = (
            counter.transform(f" {t}" for t in part).sqrt() for part in (reviews["review"], new)
        )
        expected += TfidfTransformer().fit(seen).transform(unseen) @ weights[f"{unit}/projection"]
    actual = numbers_of(preprocessor, pd.DataFrame({"review": new, "size": 0}))
    np.testing.assert_allclose(actual.iloc[:, 1:], expected, atol=1e-4)


def test_trees_read_text_unasked_and_use_the_other_columns_too(text_run):
    model = mltk.load(text_run)
    assert text_run.metrics["valid"]["auc"] > 0.97
    rows = [
        {"review": r, "size": s} for r, s in [("so lovely", 0), ("so awful", 0), ("so awful", 3)]
    ]
    assert model.predict(rows)["prediction"].tolist() == ["yes", "no", "yes"]
    [stored] = model.metadata["schema"]["further"]
    assert (stored["kind"], stored["columns"]) == ("text", ["review"])
    assert stored["state"]["ngrams"] == []  # They are in the graph alone.


def test_text_gives_the_same_bits_in_any_batch(reviews):
    preprocessor = prepared("trees", reviews, target="liked").spec.preprocessor
    alone = pd.concat(numbers_of(preprocessor, reviews[n : n + 1]) for n in range(3))
    np.testing.assert_array_equal(alone, numbers_of(preprocessor, reviews)[:3])


def test_text_means_the_same_however_it_comes(text_run):
    model = mltk.load(text_run)
    rows = [
        {"review": r, "size": 0.5} for r in ("  Lovely, isn’t it? ", None, "N/A", "torn " * 9000)
    ]
    pd.DataFrame(rows).to_csv("new.csv", index=False)
    expected = model.predict("new.csv")
    pd.testing.assert_frame_equal(model.predict(rows), expected)
    client = TestClient(mltk.make_app(text_run))
    served = [
        answer["probabilities"]["yes"] for answer in client.post("/predict", json=rows).json()
    ]
    np.testing.assert_allclose(served, expected["probability_yes"], atol=1e-6)
    assert client.get("/models").json()[0]["fields"][0] == {"name": "review", "type": "text"}


def test_older_families_drop_text_until_they_are_told(reviews, caplog):
    assert not prepared("mlp", reviews, target="liked").spec.preprocessor.further
    assert "--text reads one as text" in caplog.text
    alone = reviews.assign(liked=reviews["review"].str.contains("lovely|superb")).drop(
        columns="size"
    )
    assert (
        mltk.train("linear", alone, target="liked", text=["review"]).metrics["valid"]["accuracy"]
        == 1
    )


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        ("vae", {"text": ["review"]}, "--text needs a --target"),
        ("mlp", {"text": ["liked"], "target": "liked"}, "also the target"),
        (
            "mlp",
            {"text": ["review"], "drop": ["review"], "target": "liked"},
            "both --drop and --text",
        ),
        ("mlp", {"pretrained": "auto", "target": "liked"}, "Name a column with --text"),
        ("mlp", {"text": ["empty"], "target": "liked"}, "nothing to learn"),
    ],
)
def test_text_that_cannot_be_used_is_refused(reviews, family, options, message):
    with pytest.raises(mltk.MltkError, match=message):
        prepared(family, reviews.assign(empty=""), **options)


@pytest.fixture(scope="module")
def access():
    random = np.random.default_rng(0)
    manager, role = random.integers(0, 1500, 6000), random.integers(0, 60, 6000)
    effects = random.normal(size=1500)[manager] + random.normal(size=60)[role]
    return pd.DataFrame(
        {
            "manager": [f"m{m}" for m in manager],
            "role": 7 * role,
            "y": effects + random.normal(size=6000),
        }
    )


def test_statistics_are_those_of_a_group_by(access):
    preprocessor = prepared("trees", access, target="y", keep_rare=True).spec.preprocessor
    new = pd.concat([access.head(300), pd.DataFrame({"manager": ["new", None], "role": [1, None]})])
    actual = numbers_of(preprocessor, new.assign(manager=new["manager"].str.upper()))
    residuals = (access["y"] - access["y"].mean()) / access["y"].std(ddof=0)
    for columns in (["manager"], ["role"], ["manager", "role"]):
        groups, name = residuals.groupby([access[c] for c in columns]), " and ".join(columns)
        counts, sums = (np.r_[groups.transform(f)[:300], 0, 0] for f in ("size", "sum"))
        np.testing.assert_allclose(actual[f"{name}: count"], np.log1p(counts), atol=1e-4)
        np.testing.assert_allclose(
            actual[f"{name}: target mean"], sums / (counts + PRIOR_ROWS), atol=1e-4
        )


def test_rare_values_have_the_statistics_of_their_pool(access):
    names = access["manager"].str.translate(str.maketrans("0123456789", "abcdefghij"))
    frame = access.assign(manager=names)
    actual = numbers_of(prepared("trees", frame, target="y").spec.preprocessor, frame)
    pools = names.where(names.map(names.value_counts()) >= 5, "")
    residuals = (frame["y"] - frame["y"].mean()) / frame["y"].std(ddof=0)
    for name, keys in {"manager": pools, "manager and role": [pools, frame["role"]]}.items():
        counts, sums = (residuals.groupby(keys).transform(f) for f in ("size", "sum"))
        wanted = (sums / (counts + PRIOR_ROWS)).where(counts >= 5, 0)
        np.testing.assert_allclose(actual[f"{name}: target mean"], wanted, atol=1e-4)


def test_training_values_do_not_give_the_target_away(access, reviews):
    random = np.random.default_rng(1)
    noise = access.head(3000).assign(
        y=random.integers(0, 2, 3000), note=np.resize(reviews["review"], 3000)
    )
    first = prepared("trees", noise, target="y")
    for data in (first, prepared("trees", noise, first.spec, target="y")):
        (numbers, _), target = data.datasets["train"].batch(range(3000))
        assert numbers.shape[1] > 10
        assert max(abs(roc_auc_score(target, column) - 0.5) for column in numbers.T) < 0.06


def test_a_reference_that_rows_share_is_kept_by_trees_alone():
    booking = np.r_[np.arange(100).repeat(2), np.arange(100, 300)]
    frame = pd.DataFrame(
        {
            "reference": [f"{n + 1000}" if n % 3 else f"PC-{n}" for n in booking],
            "guest_id": [f"g{n}" for n in booking],
            "receipt": [f"r{n}" for n in range(400)],
            "dose": [f"{n}" if n % 3 else f"<{n}" for n in booking],
            "x": np.arange(400) % 7 / 2,
            "y": booking % 2,
        }
    )
    for family, inputs in {"trees": ["reference", "x"], "mlp": ["x"]}.items():
        fitted = prepared(family, frame, target="y", keep_rare=True).spec.preprocessor
        assert sorted(value.name for value in fitted.to_onnx().graph.input) == inputs


@pytest.mark.parametrize("rows_a_level", [2, 12])
def test_statistics_do_not_let_cross_validation_flatter(rows_a_level):
    """The labels are tosses of a coin, so no model has a loss under ln 2."""
    labels = np.random.default_rng(0).integers(2, size=1200)
    frame = pd.DataFrame({"shop": [f"s{n // rows_a_level}" for n in range(1200)], "y": labels})
    options = {"member": ["gaussian", "linear"], "processes": 1, "keep_rare": rows_a_level < 5}
    run = mltk.train("auto", frame, target="y", **options)
    assert run.metrics["valid"]["log_loss"] > np.log(2) - 0.02


def test_older_families_keep_their_inputs_and_hear_of_codes(access, caplog):
    preprocessor = prepared("mlp", access, target="y", keep_rare=True).spec.preprocessor
    assert "'role' act as codes" in caplog.text and "--categorical" in caplog.text
    assert [port.type for port in preprocessor.inputs] == ["string", "float32"]
    assert [n.name for n in preprocessor.shape.numbers] == [
        "role",
        "manager: count",
        "manager: target mean",
    ]


@pytest.mark.parametrize("seed", range(5))
def test_a_code_is_told_from_a_quantity(seed):
    random = np.random.default_rng(seed)
    values, noise = random.integers(0, 200, 5000), random.normal(size=5000)

    def is_code(effects):
        target = effects + noise
        return acts_as_code(values.astype(np.float32), (target - target.mean())[:, None])

    assert is_code(random.normal(size=200)[values])
    assert not any(map(is_code, (0, values / 50, np.sin(values / 8), 3.0 * (values > 99))))
