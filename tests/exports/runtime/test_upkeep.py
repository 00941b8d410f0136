"""Odd inputs, drift, comparing two files, and the formats of answers."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mltk


def drifted(model, data):
    return {row["column"] for row in mltk.load(model).drift(data) if row["drifted"]}


def test_inputs_far_outside_training_are_named(shop, shop_run, caplog):
    model = mltk.load(shop_run)
    model.predict(shop)
    assert not caplog.text
    model.predict(shop.assign(**{"Monthly Fee": shop["Monthly Fee"] * 1000, "Age": None}))
    assert "'Monthly Fee' is far outside training's range" in caplog.text
    assert "'Age' is empty in 600 of 600 rows" in caplog.text
    model.predict({"Age": 900, "Monthly Fee": 20, "Plan": "Basic", "Joined": "2021-01-01"})
    assert "'Age' is far outside training's range, 18 to 79, in 1 row" in caplog.text


@pytest.mark.parametrize("seed", range(5))
def test_a_half_of_the_table_has_not_drifted(shop, shop_run, seed):
    assert drifted(shop_run, shop.sample(frac=0.5, random_state=seed)) == set()


@pytest.mark.parametrize(
    ("column", "change"),
    [
        ("Monthly Fee", lambda c: 2 * c),
        ("Monthly Fee", lambda c: c.mask(c.index % 3 == 0)),
        ("Plan", lambda c: c.replace({"None": "Premium"})),
        ("Plan", lambda c: c.replace({"None": "Gold"})),
        ("Joined", lambda c: c + pd.Timedelta(days=500)),
    ],
)
def test_the_column_that_moved_is_found(shop, shop_run, column, change):
    assert drifted(shop_run, shop.assign(**{column: change(shop[column])})) - {"(prediction)"} == {
        column
    }


def test_a_score_is_the_kolmogorov_smirnov_distance(cli, shop, shop_run):
    fee = shop["Monthly Fee"]
    shop.assign(**{"Monthly Fee": 1.5 * fee}).to_csv("new.csv", index=False)
    first, *_ = cli("drift", shop_run, "new.csv", "--json").json()
    assert first["score"] == pytest.approx(stats.ks_2samp(fee, 1.5 * fee).statistic, abs=0.04)


def test_unknown_words_are_drift():
    run = mltk.train("rnn", epochs=1)
    texts = pd.read_csv(run.path / "example.csv").iloc[:, 0]
    model = mltk.load(mltk.export(run))
    assert "unknown words" not in drifted(model, list(texts))
    assert "unknown words" in drifted(model, [text[::-1] for text in texts])


def test_a_file_of_format_1_is_judged_by_its_ranges(stored, penguins):
    model = mltk.load(stored / "table")
    rows = penguins
    number = model.metadata["schema"]["numbers"][0]["name"]
    assert drifted(model, rows) == set()
    assert drifted(model, rows.assign(**{number: rows[number] * 1000})) == {number}


def test_against_agrees_with_scipys_paired_bootstrap(cli, penguins, mass_run):
    rows = penguins.dropna(subset="body_mass_g")
    rows.to_csv("p.csv", index=False)
    worse = mltk.export(
        mltk.train("linear", rows[["body_mass_g", "bill_depth_mm"]], target="body_mass_g")
    )
    difference = cli(
        "evaluate", mass_run, "p.csv", "--against", worse, "--fail-if-worse", "--json"
    ).json()["difference"]
    errors = [
        (mltk.load(m).predict(rows)["prediction"] - rows["body_mass_g"]) ** 2
        for m in (mass_run, worse)
    ]
    oracle = stats.bootstrap(
        errors,
        lambda a, b: np.sqrt(a.mean()) - np.sqrt(b.mean()),
        paired=True,
        n_resamples=2000,
        method="percentile",
        random_state=1,
    )
    assert difference["verdict"] == "better"
    assert difference["interval"] == pytest.approx(list(oracle.confidence_interval), rel=0.03)
    failed = cli("evaluate", worse, "p.csv", "--against", mass_run, "--fail-if-worse", fails=True)
    assert (failed.exit_code, "The model is worse" in failed.stdout) == (3, True)
    assert (
        "not clearly"
        in cli("evaluate", worse, "p.csv", "--against", worse, "--fail-if-worse").stdout
    )


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("a.parquet", pd.read_parquet),
        ("a.CSV.gz", pd.read_csv),
        ("a.jsonl", lambda f: pd.read_json(f, lines=True)),
    ],
)
def test_each_format_holds_the_same_answers(cli, shop, shop_run, name, read):
    shop.to_csv("shop.csv", index=False)
    cli("predict", shop_run, "shop.csv", "--keep-all", "-o", name)
    written, expected = read(name), mltk.load(shop_run).predict(shop)
    assert set(written) == {*shop, *expected}
    assert list(written["Churn"]) == list(shop["Churn"])
    pd.testing.assert_frame_equal(written[list(expected)], expected, check_dtype=False, atol=1e-5)


def test_a_pickled_model_needs_no_file(shop, shop_run):
    sent = pickle.dumps(mltk.load(shutil.copy(shop_run.path / "model.onnx", "m.onnx")))
    Path("m.onnx").unlink()
    assert pickle.loads(sent).predict(shop).equals(shop_run.predict(shop))


def test_runs_lists_them(cli, shop_run):
    shutil.copytree(shop_run, "runs/first")
    [row] = cli("runs", "--json").json()
    assert (Path(row["run"]).as_posix(), row["score"], row["state"]) == (
        "runs/first",
        shop_run.metrics["valid"]["accuracy"],
        "exported",
    )
    assert "mlp, validation accuracy" in repr(shop_run)
