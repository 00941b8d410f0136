"""What training learnt of how a column is written holds for every later cell."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from starlette.testclient import TestClient

import mltk

ROW = {
    "rate": "48%",
    "share": "0.5",
    "humidity": "60",
    "price": "$1200",
    "fee": "SEK 450",
    "tokyo": "2024-03-05T06:00:00+09:00",
    "berlin": "2024-07-05T06:00:00+02:00",
    "world": "2024-03-05T06:00:00-05:00",
    "clock": "2024-03-05T06:00:00",
    "day": "03/11/2023",
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    random, count = np.random.default_rng(0), 300

    def whole(most):
        return pd.Series(random.integers(1, most, count)).astype(str)

    def times(*zones):
        hours = pd.to_timedelta(random.integers(0, 9000, count), "h")
        moments = pd.Timestamp("2024-01-01", tz="UTC") + hours
        return [m.tz_convert(zones[n % len(zones)]).isoformat() for n, m in enumerate(moments)]

    frame = pd.DataFrame(
        {
            "rate": whole(100) + "%",
            "share": random.random(count),
            "humidity": whole(100),
            "price": "$" + whole(5000),
            "fee": "SEK " + whole(900),
            "tokyo": times("Asia/Tokyo"),
            "berlin": times("Europe/Berlin"),
            "world": times("Asia/Tokyo", "America/Lima"),
            "clock": [text[:19] for text in times("UTC")],
            "day": pd.date_range("2023-01-01", periods=count).strftime("%d/%m/%Y"),
            "y": whole(100) + "%",
        }
    )
    run = mltk.train("linear", frame, target="y", split="random", out=tmp_path_factory.mktemp("u"))
    return mltk.load(mltk.export(run))


@pytest.fixture(scope="module")
def ways(model):
    with TestClient(mltk.make_app(model.path)) as client:

        def reply(route, **body):
            if (response := client.post(route, **body)).status_code == 422:
                raise mltk.MltkError(response.json()["error"])
            return response

        def uploaded(rows):
            text = reply("/upload", content=pd.DataFrame(rows).to_csv(index=False)).text
            return float(text.splitlines()[1].rpartition(",")[2])

        def from_file(rows):
            pd.DataFrame(rows).to_csv("rows.csv", index=False)
            return model.predict("rows.csv")["prediction"][0]

        assert reply("/predict", json=client.get("/models").json()[0]["example"]).status_code == 200
        yield [
            lambda rows: model.predict(rows)["prediction"][0],
            lambda rows: reply("/predict", json=rows).json()[0]["prediction"],
            uploaded,
            from_file,
        ]


@pytest.mark.parametrize(
    "change",
    [
        {"rate": 0.48},
        {"rate": "48 %"},
        {"share": "50%"},
        {"price": 1200},
        {"price": "1,200.00 USD"},
        {"fee": "450"},
        {"tokyo": "2024-03-05 06:00"},
        {"tokyo": "2024-03-04T21:00:00Z"},
        {"berlin": "2024-07-05T06:00:00"},
        {"berlin": "2024-07-05T13:00:00+09:00"},
        {"world": "2024-03-05T11:00:00Z"},
        {"clock": "2024-03-05T06:00:00Z"},
        {"day": "2023-11-03"},
    ],
    ids=str,
)
def test_another_spelling_gets_the_same_answer(ways, change):
    wanted = ways[0]([ROW])
    for way in ways:
        assert way([ROW | change]) == pytest.approx(wanted, abs=1e-6)
        assert way([ROW | change, ROW | {"day": "25/04/2023"}]) == pytest.approx(wanted, abs=1e-6)


def test_a_time_with_no_offset_follows_the_zone_through_the_year(model):
    def answer(time):
        return model.predict([ROW | {"berlin": time}])["prediction"][0]

    assert answer("2031-01-05T06:00") == answer("2031-01-05T05:00Z") != answer("2031-01-05T04:00Z")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"rate": "48"}, "has no % sign"),
        ({"rate": 48}, "Write 48% or 0.48"),
        ({"rate": "$48"}, "were in '%'"),
        ({"humidity": "60%"}, "had no % sign"),
        ({"price": "¥1200"}, r"is in '¥', and training's values were in '\$'"),
        ({"price": "1200 SEK"}, "is not a number"),
        ({"price": "$1.200"}, "could hold a decimal mark or a thousands"),
        ({"fee": "$450"}, "were in 'SEK'"),
        ({"world": "2024-03-05T06:00:00"}, "has no offset"),
        ({"clock": "2024-03-05T06:00:00+09:00"}, "training's times named none"),
        ({"day": "04/25/2023"}, "has the month first, and training's dates had the day first"),
    ],
    ids=str,
)
def test_a_cell_in_other_terms_is_refused_alone_or_among_others(ways, change, cause):
    for way in ways:
        for rows in ([ROW | change], [ROW, ROW | change]):
            with pytest.raises(mltk.MltkError, match=cause):
                way(rows)


def test_neighbours_do_not_change_a_cell_s_decimal_mark(ways):
    for way in ways:
        assert way([ROW | {"humidity": "1,050"}]) == way([ROW | {"humidity": "1050"}])
        with pytest.raises(mltk.MltkError, match="'1,050' could hold a decimal mark or"):
            way([ROW | {"humidity": "1,050"}, ROW | {"humidity": "60,5"}])


def test_a_file_in_the_other_order_of_dates_can_be_named_so(model):
    rows = pd.DataFrame([ROW | {"day": "11/03/2023"}, ROW | {"day": "04/25/2023"}])
    assert model.predict(rows, date_order="mdy").iloc[0].equals(model.predict([ROW]).iloc[0])


def test_the_true_answers_are_held_to_the_target_s_spelling(model):
    with pytest.raises(mltk.MltkError, match="'y': '48' has no % sign"):
        model.evaluate(pd.DataFrame([ROW | {"y": "48"}]))


@pytest.mark.parametrize(
    ("others", "marker", "gap", "is_class"),
    [
        (["EU", "APAC"], "NA", "", True),
        (["Europe", "Asia"], "NA", "", True),
        (["DE", "ZA"], "NA", "", True),
        (["en", "de"], "na", "", True),
        (["EU", "APAC"], "NA", "NA", False),  # As R writes a table with gaps.
        (["YES", "NO"], "NA", "", False),
        (["setosa", "virginica"], "NA", "", False),
        (["1", "2"], "NA", "", False),
        (["EU", "APAC"], "N/A", "", False),
    ],
)
def test_na_is_a_class_among_codes_like_it(others, marker, gap, is_class):
    names = [*others, marker]
    rows = [f"{n % 3 + n / 1000},{gap if n < 9 else n % 7},{names[n % 3]}" for n in range(90)]
    Path("regions.csv").write_text("\n".join(["x,z,region", *rows]))
    model = mltk.load(mltk.export(mltk.train("linear", "regions.csv", target="region")))
    assert set(model.predict("regions.csv")["prediction"]) == set(names if is_class else others)
    assert model.evaluate("regions.csv")["examples"] == (90 if is_class else 60)


def test_an_interval_is_no_one_hot_vector():
    bands = ["[0,1]", "(1,2]", "(2,3]"]
    frame = pd.DataFrame({"x": np.arange(60) % 3 + np.arange(60) / 100, "y": bands * 20})
    model = mltk.load(mltk.export(mltk.train("linear", frame)))
    assert set(model.metadata["classes"]) == set(bands)
    assert model.evaluate(frame)["examples"] == 60


def test_a_forecast_by_the_hour_is_held_to_its_zone():
    times = pd.date_range("2024-01-01", periods=200, freq="h", tz="Asia/Tokyo")
    frame = pd.DataFrame({"time": times, "y": times.hour + np.arange(200) % 5})
    path = mltk.export(mltk.train("linear", frame, target="y", horizon=2))
    assert len(mltk.load(path).predict(frame)) == 2
    with pytest.raises(
        mltk.MltkError, match=r"another zone than training's times, which had \+09:00"
    ):
        mltk.load(path).predict(frame.assign(time=times.tz_convert("UTC")))
