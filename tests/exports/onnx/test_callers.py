"""The file takes what callers have: dates as strings, pixels of any mode, and a program to copy."""

import re
import shutil
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import onnx
import onnxruntime as ort
import pandas as pd
import pytest
from hypothesis import given, strategies as st
from PIL import Image
from starlette.testclient import TestClient

import mltk
from mltk.core.errors import MltkError
from mltk.core.io.iso_dates import DateInput, IsoDates
from mltk.core.io.zones import SEVERAL
from mltk.core.onnx.builder import GraphBuilder
from mltk.core.onnx.ports import Port
from mltk.core.onnx.sessions import Session
from mltk.exports.onnx.iso_dates import with_iso_dates
from mltk.plugins.kinds.image.onnx_graph import with_channels

STORED = sorted(path.parent for path in Path(__file__).parents[2].glob("stored/f*/*/model.onnx"))
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def parser(zone="", hours_matter=False, missing=(), shape=("batch",), offsets=()):
    graph = GraphBuilder("front")
    graph.output(graph.input(Port("t", "float64", shape)), Port("days", "float64", shape))
    dates = IsoDates({"t": DateInput(zone, hours_matter, offsets)}, missing)
    session = Session(with_iso_dates(graph.model(), dates).SerializeToString())
    return lambda texts: session.run({"t": np.array(texts, object)})["days"]


@pytest.mark.parametrize("zone", ["", SEVERAL, "+05:45", "Europe/Berlin", "Australia/Lord_Howe"])
def test_dates_are_read_as_the_standard_library_reads_them(zone):
    parse, clock = parser(zone), {"": UTC, SEVERAL: UTC}.get(zone)
    clock = clock or (timezone(timedelta(minutes=345)) if zone[0] == "+" else ZoneInfo(zone))

    def check(texts):
        read = map(datetime.fromisoformat, texts)
        read = [t if t.tzinfo and zone else t.replace(tzinfo=clock) for t in read]
        wanted = [(t - EPOCH) / timedelta(days=1) for t in read]
        np.testing.assert_allclose(parse(texts), wanted, rtol=1e-15)

    @given(
        st.lists(st.datetimes(datetime(1, 1, 2), datetime(9999, 12, 30)), min_size=1, max_size=9),
        st.sampled_from([10, 16, 19, 21, 23, 26, 29]),
        st.sampled_from(["", "Z", "+02:00", "-0930", "+11", "-00:30"]),
        st.sampled_from("T "),
    )
    def any_spelling(times, length, offset, separator):
        texts = [f"{t.isoformat(separator, 'microseconds')}789"[:length] for t in times]
        check([text + (offset if length > 10 else "") for text in texts])

    any_spelling()
    changes = ("2024-03-30", "2024-04-06", "2024-10-05", "2024-10-26", "2024-02-28", "2100-02-28")
    check([str(t) for day in changes for t in pd.date_range(day, periods=200, freq="15min")])


@pytest.mark.parametrize(
    "text",
    [
        *("2023-02-29", "2100-02-29", "2024-04-31", "2024-13-01", "2024-00-10", "2024-01-00"),
        *("2024-01-31T24:00", "2024-01-31T10:60", "2024-01-31T10:00:60", "2024-01-31T10"),
        *("2024-1-5", "05/01/2024", "20240105", "19753", "2024-01", "2024-01-31x", "12024-01-31"),
        *("2024-01-31T10:00+25:00", "2024-01-31+02:00", "２０２４-01-31", "2024-01-31\0", "soon"),
    ],
)
def test_a_bad_string_is_never_another_date(text):
    with pytest.raises(MltkError, match=r"The input 't' has a (day|string) that"):
        parser()(["2024-01-01", text])


def test_missing_dates_and_offsets_that_cannot_be_placed():
    parse = parser(missing=("1900-01-01",), shape=("batch", "length"))
    found = parse([["", " NA ", "null"], ["1900-01-01", " 1970-01-02 ", "None"]])
    np.testing.assert_array_equal(found, [[np.nan] * 3, [np.nan, 1, np.nan]])
    assert parse([[], []]).shape == (2, 0)
    assert list(parser("", True)(["1970-01-01T06:00Z", "1970-01-01T06:00+00:00"])) == [0.25] * 2
    with pytest.raises(MltkError, match="training's times named no zone"):
        parser("", True)(["1970-01-01T06:00+02:00"])
    with pytest.raises(MltkError, match="no offset, and training's were in several zones"):
        parser(SEVERAL, True)(["1970-01-01T06:00"])
    local = parser(offsets=(60,))  # As in a forecast.
    assert list(local([f"1970-01-01T06:00{end}" for end in ("", "+01:00", "+02:00")])) == [0.25] * 3
    for end in ("Z", "+09:00"):
        with pytest.raises(MltkError, match="another zone than training's times"):
            local([f"1970-01-01T06:00{end}"])


@pytest.fixture(scope="module")
def dated(tmp_path_factory):
    """A table with days, Berlin's times and units, and its files with days and with strings."""
    random, folder = np.random.default_rng(0), tmp_path_factory.mktemp("dated")
    when = pd.to_datetime(random.integers(1.7e9, 1.75e9, 300), unit="s", utc=True)
    when, mass = when.tz_convert("Europe/Berlin"), random.uniform(1, 9, 300).round(1)
    frame = pd.DataFrame({"when": [t.isoformat() for t in when], "mass": [f"{m} kg" for m in mass]})
    frame["born"] = np.datetime64("1990-01-01") + random.integers(0, 9000, 300)
    frame["born"] = frame["born"].astype(str).mask(mass > 8, "")
    price = 10 * mass + when.hour + when.day_of_week + random.normal(size=300)
    frame["price"] = [f"${value:.2f}" for value in price]
    run = mltk.train("linear", frame, target="price", split="random", out=folder / "run")
    return frame, mltk.export(run), mltk.export(run, folder / "iso.onnx", dates="iso")


def test_a_file_of_iso_dates_answers_as_one_of_days(dated, other_runtime, cli):
    frame, days, iso = dated
    rows = frame[:20].assign(mass=np.float32(3))
    rows.loc[:2, "when"] = ["2024-07-01T09:30:00.250", "2024-07-01T07:30Z", "2024-07-01T00:00Z"]
    wanted = mltk.load(days).predict(rows)["prediction"]
    feeds = {name: rows[name].to_numpy(object) for name in ("when", "born")}
    feeds["mass"] = rows["mass"].to_numpy()
    np.testing.assert_allclose(ort.InferenceSession(iso).run(None, feeds)[0], wanted, 1e-6)
    np.testing.assert_allclose(mltk.load(iso).predict(rows)["prediction"], wanted, 1e-6)
    for version in ("1.17", "web"):
        other_runtime(version, [(onnx.load(iso), feeds)])

    with TestClient(mltk.make_app(iso)) as client:
        answers = client.post("/predict", json=rows.to_dict("records")).json()
        np.testing.assert_allclose([answer["prediction"] for answer in answers], wanted, 1e-6)

        def infer(**changes):
            inputs = [
                {
                    "name": n,
                    "datatype": "FP32" if n == "mass" else "BYTES",
                    "shape": [20],
                    "data": v,
                }
                for n, v in ({n: v.tolist() for n, v in feeds.items()} | changes).items()
            ]
            return client.post("/v2/models/iso/infer", json={"inputs": inputs}).json()

        np.testing.assert_allclose(infer()["outputs"][0]["data"], wanted, 1e-6)
        assert "'born', '2023-02-30' is not a date" in infer(born=["2023-02-30"] * 20)["error"]
        assert "'45322' is no ISO 8601 date" in infer(born=["45322"] * 20)["error"]
    assert "in Europe/Berlin unless it has an offset" in cli("inspect", iso).stdout
    assert (
        "Leave out --dates"
        in cli("export", days.parent, "--tensors", "--dates", "iso", fails=True).stderr
    )


def test_a_forecast_takes_its_time_as_a_string(stored):
    run = shutil.copytree(stored.parent / "format-2/forecast", Path("run"))
    iso = mltk.load(mltk.export(run, "iso.onnx", dates="iso"))
    assert iso.ports("inputs")["date"].type == "string"
    pd.testing.assert_frame_equal(*(m.predict(run / "example.csv") for m in (iso, mltk.load(run))))


@pytest.mark.parametrize("wanted", ["L", "RGB"])
def test_channels_are_converted_as_pillow_does(wanted):
    graph, port = GraphBuilder("front"), Port("image", "uint8", ("b", "h", "w", "c"))
    converted = with_channels(graph.input(port), len(wanted))
    graph.output(converted, Port("out", "uint8", ("b", "h", "w", len(wanted))))
    session = Session(graph.model().SerializeToString())
    rgba = np.random.default_rng(0).integers(0, 256, (256, 256, 4), np.uint8)
    rgba[..., 0], rgba[..., 3] = np.indices((256, 256))  # Every level at every opacity.
    for mode in ("L", "LA", "RGB", "RGBA"):
        image = Image.fromarray(rgba).convert(mode)
        shown = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        found = session.run({"image": np.asarray(image).reshape(1, 256, 256, -1)})["out"]
        np.testing.assert_array_equal(found.squeeze(), shown.convert(wanted))
        assert not session.run({"image": np.zeros((2, 0, 0, len(mode)), np.uint8)})["out"].size
    with pytest.raises(MltkError, match="An image has its channels last"):
        session.run({"image": np.zeros((1, 3, 32, 32), np.uint8)})


def test_an_image_file_takes_every_mode(stored, takes_every_mode):
    takes_every_mode(mltk.export(shutil.copytree(stored / "image", "run")))


@pytest.mark.parametrize("run", STORED, ids=lambda run: f"{run.parent.name}/{run.name}")
def test_the_programs_of_every_stored_kind(run, programs_run):
    programs_run(run)


def test_a_program_shows_classes_units_and_thresholds(dated, programs_run):
    for printed in programs_run(dated[2]):
        assert re.search(r"""units: \{.mass.: ?.kg., ?.prediction.: ?.\$.\}""", printed)
    names = ['say "no"\n# \\', "é\u2028😀\x1b"]
    frame = pd.DataFrame({names[0]: np.arange(80) % 7, "x": names * 40, "y": names * 40})
    run = mltk.train("linear", frame, target="y", out="it's\\here")
    for printed in programs_run(mltk.export(run, threshold=0.25)):
        assert re.search(r"classes: .*say .*😀", printed, re.DOTALL)
        assert re.search(r"thresholds of probabilities: .*: ?0.25\}", printed, re.DOTALL)
    programs_run(mltk.export(run, tensors=True))
