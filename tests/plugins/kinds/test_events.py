"""Rows with their events, against pandas; and that no later event can reach an answer."""

from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import safetensors.numpy
from starlette.testclient import TestClient

import mltk
from mltk.core.errors import MltkError, recording
from mltk.core.runs.loading import load_run
from mltk.plugins.kinds.table.inputs import featurizer_runner

START = pd.Timestamp("2024-01-01")
DAYS = [START + pd.Timedelta(days=n) for n in (120, 180, 240)]


@pytest.fixture(scope="module")
def log():
    random, count = np.random.default_rng(0), 2500
    rates = random.gamma(0.7, size=160)
    return pd.DataFrame(
        {
            "customer_id": [f"C{n}" for n in random.choice(160, count, p=rates / rates.sum())],
            "when": START + pd.to_timedelta(random.integers(0, 300 * 24, count), "h"),
            "amount": np.where(random.random(count) < 0.1, np.nan, random.integers(-5, 90, count)),
            "channel": random.choice(["web", "shop", "app"], count),
        }
    )


@pytest.fixture(scope="module")
def rows(log):
    frame = pd.DataFrame(
        [(f"C{n}", day, 20 + n % 50) for day in DAYS for n in range(150)],
        columns=["customer_id", "as_of", "age"],
    )
    both = frame.reset_index().merge(log)
    soon = both[both["when"].between(both["as_of"], both["as_of"] + pd.Timedelta(days=30))]
    return frame.assign(again=np.where(frame.index.isin(soon["index"]), "yes", "no"))


def train(rows, log, out, **options):
    return mltk.train("trees", rows, events=log, target="again", rounds=30, out=out, **options)


@pytest.fixture(scope="module")
def run(rows, log, tmp_path_factory):
    mltk.export(run := train(rows, log, tmp_path_factory.mktemp("events")))
    return run


@pytest.fixture(scope="module")
def model(run):
    return mltk.load(run)


def days(times):
    return ((times - pd.Timestamp(0)) / pd.Timedelta(days=1)).to_numpy()


def rewritten(log, since):
    """Change everything about the events from a time on, and add more of them."""
    random, later = np.random.default_rng(1), log[log["when"] >= since]
    later = pd.concat([later, later]).assign(amount=1e6, channel="post")
    later["when"] = since + pd.to_timedelta(random.integers(0, 3, len(later)) * 900, "D")
    return pd.concat([later[::2], log[log["when"] < since], later[1::2]])


def in_file(rows, log):
    """Return the file's inputs, with each customer's events as they come in the log."""
    own = [log[log["customer_id"] == name] for name in rows["customer_id"]]
    width = max(map(len, own))

    def padded(values, fill, dtype):
        return np.array([[*v, *[fill] * (width - len(v))] for v in values], dtype)

    return {
        "as_of": days(rows["as_of"]),
        "age": rows["age"].to_numpy(np.float32),
        "events.when": padded([days(events["when"]) for events in own], np.nan, float),
        "events.amount": padded([events["amount"] for events in own], np.nan, np.float32),
        "events.channel": padded([events["channel"] for events in own], "", object),
    }


def in_json(rows, log):
    sent = log.assign(when=log["when"].map(str)).astype(object).where(log.notna(), None)
    return [
        {
            "as_of": str(row.as_of),
            "age": row.age,
            "events": sent[(sent["customer_id"] == row.customer_id).to_numpy()].to_dict("records"),
        }
        for row in rows.itertuples()
    ]


def test_the_features_are_those_of_pandas(run, rows, log):
    [inputs] = load_run(run).spec.preprocessor.further
    events, feeds = inputs.featurizer, in_file(rows, log)
    del feeds["age"]
    [values] = featurizer_runner(events, lambda given: [events.to_onnx(given)])(feeds)
    names = [number.name.removeprefix("events: ") for number in inputs.numbers]
    found = pd.DataFrame(np.sign(values) * np.expm1(np.abs(values)), columns=names)

    both = rows.reset_index().merge(log)
    both = both.assign(ago=days(both["as_of"]) - days(both["when"])).query("ago > 0")
    every, unit, window = (
        both.groupby("index"),
        events.aggregation.windows[0],
        events.aggregation.windows[-2],
    )
    recent = both[both["ago"] <= window].groupby("index")
    web, span = both.query("channel == 'web'").groupby("index"), events.aggregation.spans[-2]
    latest = both[both["ago"] == every["ago"].transform("min")].groupby("index")
    expected = {
        "count ever": every.size(),
        f"count in the last {span}": recent.size(),
        f"sum of amount in the last {span}": recent["amount"].sum(),
        "time since the last": every["ago"].min() / unit,
        "time since the first": every["ago"].max() / unit,
        "mean amount": every["amount"].mean(),
        "least amount": every["amount"].min(),
        "last amount": latest["amount"].mean(),
        "count of channel web ever": web.size(),
        "sum of amount of channel web": web["amount"].sum(),
        "time since channel web": web["ago"].min() / unit,
    }
    for name, own in expected.items():
        own = own.dropna()
        np.testing.assert_allclose(found[name][own.index], own, 1e-4, 1e-5, err_msg=name)
    assert (found["count ever"] == 0).sum() == len(rows) - every.ngroups > 0


def test_changing_every_later_event_gives_the_same_bits(run, model, rows, log):
    some, other = rows[rows["as_of"] == DAYS[1]][:40], rewritten(log, DAYS[1])
    answers = [model.predict(some, events=events)["probability_yes"] for events in (log, other)]
    assert answers[0].nunique() > 10
    session = onnxruntime.InferenceSession(model.path)
    with TestClient(mltk.make_app(run)) as client:
        for events in (log, other):
            answers.append(session.run(["probabilities"], in_file(some, events))[0][:, 1])
            reply = client.post("/predict", json=in_json(some, events)).json()
            answers.append([answer["probabilities"]["yes"] for answer in reply])
    assert len({np.asarray(own, np.float32).tobytes() for own in answers}) == 1


def test_later_events_change_nothing_in_training(run, rows, log):
    again = train(rows, rewritten(log, DAYS[-1]), "again")
    for name in ("schema.json", "weights.safetensors"):
        assert (again.path / name).read_bytes() == (run.path / name).read_bytes()
    assert safetensors.numpy.load_file(run.path / "weights.safetensors")


@pytest.mark.parametrize("written", ["dates", "local midnights", "months"])
def test_an_event_counts_once_its_day_or_its_month_is_over(rows, log, written):
    def spelt(times):
        if written == "local midnights":
            return times.dt.normalize().dt.tz_localize("Europe/Berlin")
        return times.dt.strftime("%Y-%m-%d" if written == "dates" else "%Y-%m")

    rows = rows.assign(as_of=rows["as_of"] - pd.Timedelta(hours=9 + 24 * 9))
    some, log = rows[:150], log.assign(when=spelt(log["when"]))
    run = mltk.train("linear", rows, events=log, target="again")
    model, today = (
        mltk.load(mltk.export(run)),
        some[["customer_id"]].assign(amount=5, channel="web"),
    )

    def with_events(days_ago):
        more = today.assign(when=spelt(some["as_of"] - pd.Timedelta(days=days_ago)))
        return model.predict(some, events=pd.concat([log, more]))["probability_yes"]

    usual = model.predict(some, events=log)["probability_yes"]
    assert with_events(0).equals(usual)
    assert (with_events(30 if written == "months" else 1) != usual).all()
    event = {"when": str(spelt(some["as_of"])[0]), "amount": 5, "channel": None}
    sent = [{"as_of": str(some["as_of"][0]), "age": 20, "events": own} for own in ([], [event])]
    with TestClient(mltk.make_app(run)) as client:
        none, same_day = (one["probabilities"] for one in client.post("/predict", json=sent).json())
    assert none == same_day


def test_a_date_among_times_counts_from_the_next_day(model, rows, log):
    some = rows[:150].assign(as_of=DAYS[0] + pd.Timedelta(hours=9))
    today = some[["customer_id"]].assign(when=str(DAYS[0].date()), amount=50, channel="web")
    with pytest.raises(MltkError, match="has no time of day"):  # Its midnights are real ones.
        model.predict(some, events=today)
    log = log.assign(when=log["when"] + pd.to_timedelta(log.index % 59 + 1, "min"))
    model = mltk.load(mltk.export(mltk.train("linear", rows, events=log, target="again")))
    answers = (model.predict(some, events=events) for events in (log, pd.concat([log, today])))
    pd.testing.assert_frame_equal(*answers, check_exact=True)


def test_validation_is_by_time_with_a_gap(model):
    split = model.metadata["split"]
    assert (split["order"], split["gap"], split["group"]) == ("as_of", "60d", None)
    assert model.metadata["metrics"]["valid"]["examples"] == 150
    assert "customer_id" not in model.ports("inputs")


def test_a_log_as_people_save_it_gives_the_same_answers(model, rows, log, cli):
    rows.to_csv("rows.csv", index=False)
    messy = log.sample(frac=1, random_state=0).rename(columns=str.upper)
    messy["CUSTOMER_ID"], messy["CHANNEL"] = (
        messy.iloc[:, 0].str.lower(),
        messy.iloc[:, 3].str.title(),
    )
    messy.to_csv("log.csv", index=False, sep=";", decimal=",", date_format="%d.%m.%Y %H:%M")
    result = cli("predict", model.path, "rows.csv", "--events", "log.csv")
    expected = model.predict(rows, events=log)["probability_yes"]
    np.testing.assert_allclose(result.table()["probability_yes"], expected, atol=1e-6)
    strangers = (~log["customer_id"].isin(rows["customer_id"])).sum()
    assert f"{strangers} of the 2,500 events have an id that no row has" in result.stderr


def test_a_folder_of_rows_and_events_needs_no_flag(rows, log, tmp_path, cli):
    (folder := tmp_path / "shop").mkdir()
    for name, frame in {"train": rows[:300], "test": rows[300:], "orders": log}.items():
        frame.to_csv(folder / f"{name}.csv", index=False)
    run = mltk.train("auto", folder, target="again", id="customer_id", member="linear")
    assert run.metrics["test"]["auc"] > 0.7
    said = cli("train", "linear", "shop", "--target", "again", "--onnx").stdout
    assert len(cli(*said.split("Next: mltk ")[1].split()).table()) == len(rows) - 300
    with recording() as notices:
        mltk.train("linear", folder / "train.csv", target="again")
    assert any("orders.csv looks like these rows' events" in line for line in notices)


def test_python_takes_no_events_a_request_and_an_estimator(model, rows, log):
    some = rows[:6]
    expected = model.predict(some, events=log)["probability_yes"]
    assert model.predict(in_json(some, log))["probability_yes"].equals(expected)
    none = model.predict(some, events=log[:0])["probability_yes"]
    with recording() as notices:
        strangers = model.predict(some.assign(customer_id="new"), events=log)["probability_yes"]
    assert none.equals(strangers) and "no event has any row's id" in notices[-1]
    inputs = rows.drop(columns="again")
    classifier = mltk.Classifier("linear", events=log).fit(inputs, rows["again"])
    assert classifier.score(inputs, rows["again"]) > 0.7


def test_the_events_are_one_effect(run, model, rows, log):
    answers = model.predict(rows[:5], events=log, explain=True, reasons=1)
    effects = answers.filter(like="effect_")
    assert set(effects) == {"effect_base", "effect_age", "effect_events"}
    np.testing.assert_allclose(effects.sum(axis=1), answers["probability_yes"], atol=1e-5)
    with TestClient(mltk.make_app(run)) as client:
        reply = client.post("/explain", json=in_json(rows[:5], log)).json()
    served = [answer["effects"]["events"] for answer in reply]
    np.testing.assert_allclose(served, effects["effect_events"], atol=1e-6)


def test_drift_sees_a_change_in_the_events(model, rows, log):
    def drifted(events):
        return {row["column"] for row in model.drift(rows, events=events) if row["drifted"]}

    assert drifted(log.assign(amount=5 * log["amount"])) - drifted(log) >= {"events: last amount"}


def test_what_cannot_be_dated_is_named(run, model, rows, log):
    spoilt = log.assign(when=log["when"].map(str))
    spoilt.loc[7, "when"] = "soon"
    with pytest.raises(MltkError, match="row 7, column 'when': 'soon' is not a date"):
        model.predict(rows, events=spoilt)
    with pytest.raises(MltkError, match="row 3, column 'as_of'"):
        model.predict(rows.assign(as_of=rows["as_of"].mask(rows.index == 3)), events=log)
    Path("failed.csv").touch()
    with pytest.raises(MltkError, match="has no rows"):
        model.predict(rows, events="failed.csv")
    with pytest.raises(MltkError, match="--events"):
        model.predict(rows)
    with pytest.raises(Exception, match="A row has no time"):
        model.call(in_file(rows[:1], log) | {"as_of": np.array([np.nan])})
    with pytest.raises(MltkError, match="in days since"):
        model.call(in_file(rows[:1], log) | {"as_of": np.array([1.7e9])})
    for event, cause in (
        ({"when": "2024-01-05"}, "lacks 'amount'"),
        (dict.fromkeys(log, "soon"), "not a date"),
    ):
        with pytest.raises(MltkError, match=cause):
            model.predict({"as_of": "2024-05-01", "age": 3, "events": [event]})
    with pytest.raises(MltkError, match="hold the same ids"):
        train(rows, log.assign(customer_id="x" + log["customer_id"]), "none")
    with pytest.raises(MltkError, match=r"several columns of times.*--event-time"):
        train(rows, log.assign(refunded=log["when"]), "two")
    with TestClient(mltk.make_app(run)) as client:
        reply = client.post("/predict", json={"as_of": "2024-05-01", "age": 3, "events": 4})
    assert reply.status_code == 422 and "a list of events" in reply.text


def test_the_page_has_a_grid_of_events(run, serving, page):
    with serving(run) as server, page.expect_response("**/explain") as response:
        page.goto(server.url)
        page.get_by_role("button", name="Add event").click()
        page.get_by_label("amount, event 2").fill("77")
        page.get_by_role("button", name="Predict").click()
        page.get_by_role("heading", name="Why").wait_for()
    assert response.value.request.post_data_json["events"][1]["amount"] == 77
    assert response.value.json()["effects"]["events"] != 0


def test_the_times_can_be_strings(run, model, rows, log, programs_run):
    iso = mltk.load(mltk.export(run, "iso.onnx", dates="iso"))
    assert {iso.ports("inputs")[name].type for name in ("as_of", "events.when")} == {"string"}
    pd.testing.assert_frame_equal(*(own.predict(rows, events=log) for own in (iso, model)))
    assert programs_run(iso) == programs_run(model)


def test_only_events_that_count_are_called_far_outside(model, rows, log):
    with recording() as notices:
        for customer in ("C1", "C2"):
            large = log[:1].assign(customer_id=customer, when=START, amount=1e7)
            model.predict(rows[rows["customer_id"] == "C1"], events=pd.concat([log, large]))
    assert sum("'amount' is far outside" in text for text in notices) == 1
