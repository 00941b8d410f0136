"""Forecasts, from training to the file and the server."""

import json
import shutil

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import torch
from starlette.testclient import TestClient

import mltk
from mltk import plugins
from mltk.core.analysis.report import page
from mltk.core.onnx.ports import SEQUENCE
from mltk.exports.unexported import open_run
from mltk.plugins.heads.forecast import Forecast
from mltk.plugins.kinds.forecast.reader import shops

SHOPS = shops()
SALES = SHOPS.data
ONE = SALES[SALES["shop"] == "A"]


@pytest.fixture(scope="module")
def run(tmp_path_factory, write_report):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(page, "write", write_report)
        folder = tmp_path_factory.mktemp("shops")
        run = mltk.train("auto", SALES, **SHOPS.options, interval=0.8, epochs=2, out=folder)
    mltk.export(run)
    return run


@pytest.fixture(scope="module")
def model(run):
    return mltk.load(run)


def test_it_beats_the_seasonal_naive_forecast_and_the_report_draws_it(run):
    scores = run.metrics["valid"]
    assert scores["mase"] < 0.5 * scores["baseline"]["mase"]
    assert 0.75 < scores["coverage"] < 0.9
    report = (run.path / "report.html").read_text("utf-8")
    assert "A typical forecast" in (run.path / "mistakes.html").read_text("utf-8")
    assert "A typical forecast" not in report
    assert "the seasonal naive forecast" in report


def test_a_run_that_goes_on_is_not_backtested_on_its_new_steps(model):
    options = {**SHOPS.options, "epochs": 1}
    earlier = SALES[SALES["date"] < SALES["date"].sort_values().iloc[len(SALES) // 2]]
    later = mltk.train("mlp", SALES, from_=mltk.train("mlp", earlier, **options), **options)
    assert open_run(later).evaluate(SALES)["examples"] == model.evaluate(SALES)["examples"]
    with pytest.raises(mltk.MltkError, match="mltk evaluate"):
        model.drift(SALES)


def test_predict_continues_each_series(run, cli):
    SALES.sample(frac=1, random_state=0).to_csv("history.csv", index=False)
    answers = cli("predict", run, "history.csv", "--keep", "promotion").table()
    assert list(answers) == ["shop", "date", "prediction", "lower", "upper", "promotion"]
    future = SALES[SALES["sales"].isna()].drop(columns="sales")
    assert len(answers) == len(answers.merge(future)) == len(future)
    assert answers.eval("lower < prediction < upper").all()


def test_a_promotion_has_the_effect_that_it_was_generated_with(model):
    ahead = SALES["sales"].isna()
    without, with_one = (
        model.predict(SALES.assign(promotion=SALES["promotion"].mask(ahead, value)))["prediction"]
        for value in (0, 1)
    )
    assert with_one.sum() / without.sum() == pytest.approx(1.5, abs=0.1)


def test_known_columns_need_their_future(model):
    with pytest.raises(mltk.MltkError, match="End each series with 7 rows"):
        model.predict(SALES.dropna())


def alone(run, sales, promotion=None, date=np.nan):
    session = onnxruntime.InferenceSession(run.path / "model.onnx")
    sales = np.array([sales], np.float32)
    promotion = np.zeros(sales.size + 7) if promotion is None else promotion
    feeds = {
        "sales": sales,
        "promotion": np.array([promotion], np.float32),
        "date": np.array([date]),
    }
    return np.concatenate(session.run(["prediction", "lower", "upper"], feeds))


def test_the_file_takes_raw_history_in_any_units(run, model):
    sales, last = ONE["sales"].dropna(), ONE.dropna()["date"].iloc[-1]
    day = float(np.datetime64(last).astype(int))
    expected = model.predict(ONE)[["prediction", "lower", "upper"]].T
    for unit in (1, 1e-6, 1e9):
        np.testing.assert_allclose(
            alone(run, unit * sales, ONE["promotion"], day) / unit, expected, 1e-4
        )


@pytest.mark.parametrize("history", [[50], [50, 50, 50], [50] * 5000, [50] * 30 + [np.nan] * 9])
def test_a_constant_of_any_length_goes_on(run, history):
    np.testing.assert_allclose(alone(run, history)[0], 50, 0.05)


def test_a_lone_spike_is_passed_over_and_a_weekly_one_is_not(run):
    quiet = 50 + np.random.default_rng(0).normal(size=42)
    assert alone(run, np.where(np.arange(42) == 37, 5000, quiet))[0].max() < 55
    assert alone(run, np.where(np.arange(42) % 7 == 2, 5000, quiet))[0, 2] > 4000


def test_only_a_series_that_was_below_zero_is_forecast_there(run, model):
    falling = np.linspace(200, 0, 100)
    assert alone(run, falling).min() == 0
    assert alone(run, [-1, *falling])[0].min() < 0
    frame = pd.DataFrame({"sales": [-1, *falling, *[np.nan] * 7], "promotion": 0})
    assert model.predict(frame)["prediction"].min() < 0


def test_a_backtest_is_what_forecasts_from_the_past_alone_would_score(model):
    """Each origin's forecast is made again with what follows it blanked, and scored by hand."""
    dates = pd.date_range("2024-04-01", periods=58).astype(str)  # Training ended on the 49th.
    frame = ONE[:58].assign(date=dates, shop="new").reset_index(drop=True)
    frame.loc[45, "sales"] = np.nan
    rows = []
    for origin in (48, 49, 50):
        past, later = frame["sales"][: origin + 1], frame["sales"][origin + 1 : origin + 8]
        answers = model.predict(frame.assign(sales=past))
        answers["naive"] = past.groupby(past.index % 7).ffill()[-7:].to_numpy()
        rows.append(answers.assign(actual=later.to_numpy(), scale=past.diff(7).abs().mean()))
    table, scores = pd.concat(rows), model.evaluate(frame)
    assert scores["examples"] == 3
    for own, name in ((scores, "prediction"), (scores["baseline"], "naive")):
        error = (table[name] - table["actual"]).abs()
        assert own["mase"] == pytest.approx((error / table["scale"]).mean(), 1e-4)
        assert own["smape"] == pytest.approx(
            (200 * error / (table[name] + table["actual"])).mean(), 1e-4
        )
        assert own["mae"] == pytest.approx(error.mean(), 1e-4)
        assert own["rmse"] == pytest.approx(np.sqrt((error**2).mean()), 1e-4)
    assert scores["coverage"] == table.eval("lower <= actual <= upper").mean()


def test_against_an_older_and_worse_file(run, model, caplog):
    """The other adds 100 to each forecast. Its training ended sooner, so it scores more origins."""
    proto = onnx.load(model.path)
    last = next(node for node in proto.graph.node if "prediction" in node.output)
    last.output[0] = "unbiased"
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(100), "bias"))
    proto.graph.node.append(onnx.helper.make_node("Add", ["unbiased", "bias"], ["prediction"]))
    about = json.loads(proto.metadata_props[0].value)
    about["schema"]["end"] -= 60 * 86_400
    proto.metadata_props[0].value = json.dumps(about)
    onnx.save(proto, "worse.onnx")
    scores = model.evaluate(SALES, against="worse.onnx")
    assert scores["examples"] == scores["against"]["examples"] == 6 * 22
    assert scores["difference"]["verdict"] == "better"
    assert scores["difference"]["value"] == pytest.approx(
        scores["mase"] - scores["against"]["mase"]
    )
    assert "6 of 6 series have no value after the time of training" in caplog.text
    assert model.evaluate(ONE, against="worse.onnx")["difference"]["verdict"] == "unclear"
    assert "only 4 independent groups" in caplog.text


def test_against_another_horizon_is_refused(model):
    options = SHOPS.options | {"horizon": 2, "epochs": 1}
    other = mltk.export(mltk.train("linear", SALES, **options))
    with pytest.raises(mltk.MltkError, match=r"7 steps of 'prediction', and .* 2\. Compare"):
        model.evaluate(SALES, against=other)


def test_a_history_shorter_than_a_season_is_remarked_on(model, caplog):
    model.predict(ONE[-14:])
    assert "less than a season" not in caplog.text
    model.predict(ONE[-13:])
    assert "less than a season of history in the series 'A'" in caplog.text


@pytest.mark.matrix
def test_a_diagnosis_agrees_with_the_scores(run):
    diagnosis = mltk.diagnose(shutil.copytree(run.path, "copy"), data=SALES)
    assert diagnosis["certainty"]["value"] == pytest.approx(run.metrics["valid"]["mase"])
    losses = diagnosis["losses"]
    assert losses["train"] == pytest.approx(losses["valid"], rel=0.3)
    assert losses["train"] < losses["trivial"] < 4 * losses["train"]


def test_a_backtest_needs_history(model):
    with pytest.raises(mltk.MltkError, match="history in the same file"):
        model.evaluate(ONE[:7])


def test_the_server_takes_history_as_people_paste_it(run, model):
    rows = ONE.astype(object).where(ONE.notna(), None)
    columns = rows.to_dict("list") | {"shop": "A", "sales": ONE["sales"].dropna().tolist()}
    records, expected = rows.to_dict("records"), model.predict(ONE)
    with TestClient(mltk.make_app(run)) as client:

        def post(body):
            return client.post("/predict", json=body)

        for body in (columns, {"history": records}, records[::-1], [columns]):
            reply = post(body).json()
            [reply] = reply if isinstance(body, list) else [reply]
            assert (reply["shop"], reply["date"]) == ("A", expected["date"].tolist())
            assert reply["upper"] == pytest.approx(expected["upper"].tolist())
            assert reply["history"] == columns["sales"][-len(reply["history"]) :]
        assert post({"values": [3, 4, 5], "promotion": [0] * 10}).json()["step"] == [*range(4, 11)]
        assert post(client.get("/models").json()[0]["example"]).status_code == 200
        assert "has 140" in post(columns | {"date": columns["date"][:9]}).json()["error"]
        assert post({"sale": [1, 2]}).status_code == post([[]]).status_code == 422


def test_each_step_gets_the_range_that_it_needs():
    random, spreads = np.random.default_rng(0), np.array([1.0, 2, 4])
    head = Forecast("y", ("y",), 3, squared=False, size=1, coverage=0.8)
    actual = random.normal(size=(4000, 1, 3)) * spreads
    truth = np.concatenate([actual, actual + 99, np.ones((4000, 1, 1))], 2)
    outputs = np.tile([0, 0, 0, *[1] * 6, 0], (4000, 1))
    head = head.calibrate({"outputs": outputs, "truth": truth, SEQUENCE: np.arange(4000)})
    np.testing.assert_allclose(head.predict(outputs)["upper"][0], 1.2816 * spreads, 0.05)


def test_a_model_no_better_than_the_baseline_is_warned_of(caplog):
    truth = np.array([[[5.0, 5, 1]]])  # What came, the naive forecast, and the scale.
    head = Forecast("y", ("y",), 1, squared=False, size=1)
    head.calibrate({"outputs": np.array([[7.0, 0]]), "truth": truth})
    assert "does not beat the seasonal naive forecast: MASE 2.0000 against 0.0000" in caplog.text


def test_the_report_lists_one_mistake_for_each_segment():
    truth = np.array([[[actual, 0.0, 1]] for actual in (3, 4, 2, 1)])
    answers = {"prediction": np.zeros((4, 1)), SEQUENCE: np.array([7, 7, 9, 9])}
    head = Forecast("y", ("y",), 1, squared=False, size=1)
    assert head.scorer(head, answers | {"truth": truth}).rank()[0].tolist() == [0, 4, 2, 0]


def test_untrained_it_continues_a_trend_and_a_season():
    shape = plugins.ForecastShape(48, 6, (12,), 1, 0, 0, 0, ())
    network = plugins.Forecaster(shape, Forecast("y", ("y",), 6, squared=False, size=1))
    steps = torch.arange(54.0)
    values = steps / 2 + 10 * torch.sin(2 * torch.pi * steps / 12) - 40
    history = values[:48].index_fill(0, torch.tensor([3, 20, 41]), torch.nan)
    others = [torch.zeros(size) for size in ((1, 1), (1, 48, 0), (1, 54, 0), (1, 0), (1, 0))]
    error = (network(history[None, None], *others)[0, :6] - values[48:]).abs().mean()
    assert error < 0.4 * (values[48:] - values[36:42]).abs().mean()


def test_three_years_of_months_with_two_targets():
    months, noise = np.arange(48), np.random.default_rng(0).normal(1, 0.02, (2, 48))
    wave = np.sin(2 * np.pi * months / 12)
    frame = pd.DataFrame({"month": pd.period_range("2020-01", periods=48, freq="M").astype(str)})
    frame["a"], frame["b"] = noise * [(100 + 2 * months) * (1 + 0.3 * wave), 5 - wave - months / 20]
    run = mltk.train("linear", frame[:36], target=("a", "b"), horizon=12)
    answers = open_run(run).predict(frame[:36])
    assert list(answers) == ["month", "prediction_a", "prediction_b"]
    for name in "ab":
        actual, naive = frame[name][36:].to_numpy(), frame[name][24:36].to_numpy()
        assert (
            np.abs(answers[f"prediction_{name}"] - actual).mean()
            < np.abs(naive - actual).mean() / 2
        )


def test_intermittent_demand_is_forecast_by_its_mean(caplog):
    random = np.random.default_rng(0)
    demand = random.poisson(5, (10, 80)) * (random.random((10, 80)) < 0.2)
    frame = pd.DataFrame({"id": np.arange(800) // 80, "y": demand.ravel()})
    answers = open_run(mltk.train("mlp", frame, horizon=4, epochs=1)).predict(frame)
    assert "so the mean is forecast" in caplog.text
    assert answers["prediction"].mean() == pytest.approx(1, abs=0.3)
    assert answers["prediction"].min() >= 0


@pytest.mark.matrix
@pytest.mark.parametrize("family", ["linear", "mlp", "rnn", "transformer"])
@pytest.mark.usefixtures("_also_on_the_oldest_runtime")
def test_every_family_keeps_the_contract(family):
    plugins.assert_conforms(family, kind="forecast", interval=0.8)
