"""`predict --explain`, against the definition of a Shapley value and against closed forms."""

import itertools

import numpy as np
import pandas as pd
import pytest
from starlette.testclient import TestClient

import mltk
from mltk.core.analysis.report import page
from mltk.exports.runtime.shapley import shapley_values


def test_effects_are_the_mean_gain_over_all_orders(shop_run, shop):
    model, inputs = mltk.load(shop_run), ["Age", "Monthly Fee", "Plan", "Joined"]
    schema, rows = model.metadata["schema"], shop[inputs].iloc[[0, 1, 2, 7]]
    typical = {number["name"]: number["spread"]["centre"] for number in schema["numbers"]}
    typical["Joined"] = pd.Timestamp(schema["dates"][0]["spread"]["centre"], unit="D")
    typical["Plan"] = schema["categories"][0]["mode"]
    explained, orders = model.predict(rows, explain=True), list(itertools.permutations(inputs))
    for index, row in rows.iterrows():
        steps = [typical | dict(row[list(order[:n])]) for order in orders for n in range(5)]
        answers = model.predict(pd.DataFrame(steps))
        values = answers["probability_Left"].to_numpy().reshape(-1, 5)
        gains = pd.DataFrame(map(dict, map(zip, orders, np.diff(values)))).mean()
        actual = explained.loc[index, [f"effect_{name}" for name in ("base", *inputs)]]
        np.testing.assert_allclose(actual.astype(float), [values[0, 0], *gains[inputs]], atol=1e-5)


def test_a_linear_models_effects_are_its_terms(mass_run, penguins, cli):
    penguins.head(5).to_csv("new.csv", index=False)
    table = cli("predict", mass_run, "new.csv", "--explain").table()
    metadata = mltk.load(mass_run).metadata
    weights = {row["term"]: row["weight"] for row in metadata["details"]["weights"]}
    for number in metadata["schema"]["numbers"]:
        name, centre = number["name"], number["spread"]["centre"]
        terms = weights[name] * (penguins[name].head(5).fillna(centre) - centre)
        present = penguins[name].head(5).notna()
        np.testing.assert_allclose(table[f"effect_{name}"][present], terms[present], atol=0.01)
    np.testing.assert_allclose(
        table.filter(like="effect_").sum(axis=1), table["prediction"], rtol=1e-5
    )


@pytest.mark.parametrize("inputs", [0, 1, 6, 14, 1500])
def test_products_are_shared_evenly_whether_exact_or_sampled(inputs):
    weights = np.random.default_rng(0).normal(size=inputs)
    expected = weights + np.where(np.arange(inputs) < 2, 3 / min(max(inputs, 1), 2), 0)
    actual = shapley_values(lambda masks: masks @ weights + 3 * masks[:, :2].all(1), inputs)
    np.testing.assert_allclose(actual, expected, atol=1e-9)


def test_sampling_is_close_on_higher_interactions():
    actual = shapley_values(lambda masks: 3.0 * masks[:, :3].all(1), 14)
    np.testing.assert_allclose(actual, [1] * 3 + [0] * 11, atol=0.25)
    assert actual.sum() == pytest.approx(3)


def test_a_wide_tables_matrix_is_explained_by_column():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 101))).add_prefix("x")
    run = mltk.train(
        "trees", frame.assign(y=frame["x7"] * 9), rounds=30, column_fraction=1, leaves=4
    )
    effects = (
        mltk.load(mltk.export(run)).predict(frame.head(3), explain=True).filter(like="effect_x")
    )
    assert effects.shape == (3, 101)
    assert effects.abs().sum().idxmax() == "effect_x7"


def test_the_server_gives_the_same_effects(shop_run):
    client, row = (
        TestClient(mltk.make_app(shop_run)),
        {"Age": 70, "Monthly Fee": 9, "Plan": "Basic", "Joined": None},
    )
    answer, expected = (
        client.post("/explain", json=row).json(),
        mltk.load(shop_run).predict(row, explain=True),
    )
    assert answer["effect_base"] == pytest.approx(expected["effect_base"][0])
    assert answer["effects"] == pytest.approx({name: expected[f"effect_{name}"][0] for name in row})
    assert client.post("/explain", json=[row] * 17).status_code == 413
    assert client.get("/models").json()[0]["explains"]


def test_other_kinds_are_refused(stored):
    run = next(
        path
        for path in stored.iterdir()
        if (path / "model.onnx").exists() and mltk.load(path).metadata["kind"] == "image"
    )
    with pytest.raises(mltk.MltkError, match="takes a model of a table"):
        mltk.load(run).predict("photos", explain=True)


@pytest.mark.matrix
def test_the_report_charts_the_effects(shop, write_report, monkeypatch):
    monkeypatch.setattr(page, "write", write_report)
    mltk.export(run := mltk.train("trees", shop, target="Churn", rounds=10))
    assert 'alt="Effects"' in (run.path / "report.html").read_text("utf-8")
