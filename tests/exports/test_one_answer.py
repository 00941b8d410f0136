"""An example gets one answer from `predict`, the server and onnxruntime, alone or in any batch."""

import unicodedata

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st
from starlette.testclient import TestClient

import mltk
from mltk.exports.server.limits import Limits
from mltk.exports.server.metrics import Meters
from mltk.exports.server.plain import PlainCall
from mltk.exports.server.served import ServedModel

TOWNS = ["New York", "Zürich", "Straße", "서울", "İzmir", "Na", "St. John's", "A+", "Đà Nẵng"]
CODES = ["007", "12", "1.50", "-3", "0", "100", *(f"{n}0" for n in range(20, 34))]
MISSING = ["", "NA", "n/a", "NULL", "?", " nan ", "#N/A", "unasked", "UNASKED", "-999", "-999.0"]
NOTES = ["paid late", "Paid early", "asked for a refund", "no word from them"]
RESPELT = [
    str,
    str.upper,
    str.lower,
    str.swapcase,
    " {}\t".format,
    lambda text: text.replace(" ", " \u00a0"),
    lambda text: text.replace(" ", ""),
    lambda text: unicodedata.normalize("NFD", text),
    lambda text: text.translate({code: code + 0xFEE0 for code in range(ord("A"), ord("z"))}),
    "{}.0".format,
    "0{}".format,
    "{}0".format,
    lambda text: text.replace(".", ","),
]


def spellings(values):
    respelt = st.builds(lambda how, text: how(text), *map(st.sampled_from, (RESPELT, values)))
    return st.one_of(respelt, respelt, st.sampled_from([*MISSING, "other", "x" * 300]))


ROWS = st.fixed_dictionaries(
    {
        "town": spellings(TOWNS),
        "code": spellings([*CODES, "A-2", "B-71"]),
        "member": spellings(["Yes", "No", "true", "F", "1", "0"]),
        "note": st.sampled_from([*NOTES, *MISSING, "REFUND"]),
        "age": st.sampled_from([-999.0, 18.0, 44.5, None]),
    }
)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    """A model in which every category, and being missing, moves the answer."""
    random = np.random.default_rng(0)
    choices = {"town": TOWNS, "code": CODES, "member": ["Yes", "No"], "note": NOTES}
    choices["age"] = ["20", "35", "61"]
    frame = pd.DataFrame({n: random.choice([*own, "unasked"], 900) for n, own in choices.items()})
    frame["y"] = sum(random.normal(size=30)[pd.factorize(frame[name])[0]] for name in choices)
    frame.loc[:40, "note"] = "unasked about the null na"
    frame.loc[50:79, "code"] = [f"{'AB'[n % 2]}-{n}" for n in range(30)]  # These are pooled.
    options = {"text": ["note"], "many_levels": 16, "missing": ["unasked", "-999"]}
    options["categorical"] = ["code"]
    out = tmp_path_factory.mktemp("one")
    return mltk.export(mltk.train("linear", frame, target="y", split="random", out=out, **options))


@pytest.fixture(scope="module")
def client(path):
    with TestClient(mltk.make_app(path)) as client:
        yield client


@pytest.fixture(scope="module")
def ways(path, client):
    model, session = mltk.load(path), onnxruntime.InferenceSession(path)

    def tensors(rows):
        listed = [
            {"name": name, "shape": [len(rows)], "data": [row[name] for row in rows]}
            | {"datatype": "FP32" if name == "age" else "BYTES"}
            for name in rows[0]
        ]
        reply = client.post("/v2/models/model/infer", json={"inputs": listed})
        return reply.json()["outputs"][0]["data"]

    return {
        "onnxruntime": lambda rows: session.run(["prediction"], feeds(rows))[0],
        "records": lambda rows: model.predict(rows)["prediction"],
        "table": lambda rows: model.predict(pd.DataFrame(rows))["prediction"],
        "server": lambda rows: [a["prediction"] for a in client.post("/predict", json=rows).json()],
        "tensors": tensors,
    }


def feeds(rows):
    return {
        name: np.array([row[name] for row in rows], np.float32 if name == "age" else object)
        for name in rows[0]
    }


@settings(max_examples=40)
@given(st.lists(ROWS, min_size=1, max_size=12))
def test_a_row_in_any_spelling(ways, rows):
    alone = [ways["records"]([row]).item() for row in rows]
    for name, way in ways.items():
        np.testing.assert_allclose(way(rows), alone, atol=1e-5, err_msg=name)
    np.testing.assert_allclose(ways["onnxruntime"](rows[-1:]), alone[-1:], atol=1e-5)


USUAL = {"town": "New York", "code": "007", "member": "Yes", "note": "paid late", "age": 35.0}


def test_the_file_tells_spellings_of_a_category_from_others(ways):
    def answer(**change):
        return ways["onnxruntime"]([USUAL | change]).item()

    assert answer() == answer(town=" nEW  york") == answer(code="7.0") == answer(member="TRUE")
    assert answer(town="") == answer(town="N/a") == answer(town="Unasked")
    assert answer(age=None) == answer(age=-999.0) and answer(note="") == answer(note="NULL")
    assert len({answer(), *(answer(town=town) for town in ("", "Na", "NewYork"))}) == 4


@pytest.mark.parametrize("version", ["1.17", "web"])
def test_other_runtimes_read_spellings_alike(path, other_runtime, version):
    rows = [USUAL, USUAL | {"town": "ZÜRICH", "code": "1,5", "member": "NA", "note": "null"}]
    other_runtime(version, [(onnx.load(path), feeds(some)) for some in (rows[:1], rows)])


def test_the_server_says_what_predict_says(path, client, caplog):
    odd = USUAL | {"town": "Atlantis", "age": 5000.0}
    mltk.load(path).predict([odd])
    assert len(caplog.messages) == 2
    assert client.post("/predict", json=odd).json()["notes"] == caplog.messages
    assert client.post("/explain", json=odd).json()["notes"] == caplog.messages
    assert client.post("/predict", json=[USUAL, odd]).json()[0]["notes"] == caplog.messages
    inputs = [
        {"name": name, "shape": [1], "datatype": "FP32" if name == "age" else "BYTES", "data": [v]}
        for name, v in odd.items()
    ]
    reply = client.post("/v2/models/model/infer", json={"inputs": inputs}).json()
    assert reply["parameters"]["notes"].split("\n") == caplog.messages
    assert "notes" not in client.post("/predict", json=USUAL | {"town": "NEW YORK"}).json()


def test_names_that_fold_alike_stay_apart():
    names = ["a", "A", "1.1", "1.10", "7", "007", "NA", "EU"]
    frame = pd.DataFrame({"code": names * 10, "y": np.arange(80) % 8 + np.arange(80) / 1000})
    options = {"categorical": ["code"], "not_missing": ["NA"], "split": "random"}
    path = mltk.export(mltk.train("linear", frame, target="y", **options))
    cells = [*names, *(f"{name} " for name in names), "7.0", "07", "na"]
    found = onnxruntime.InferenceSession(path).run(None, {"code": cells})[0]
    np.testing.assert_allclose(found, mltk.load(path).predict({"code": cells})["prediction"])
    np.testing.assert_array_equal([*found[:8], found[6]], [*found[8:16], found[-1]])


def test_requests_in_one_batch_get_only_their_own_notes(path):
    served = ServedModel("one", mltk.load(path), Limits(), meters := Meters())
    rows = [USUAL, USUAL | {"age": 5000}, USUAL, USUAL | {"town": "Atlantis"}]
    calls = [PlainCall(served, pd.Series(row).to_json().encode(), {}) for row in rows]
    bodies = [reply.body for reply in served.work(calls)]
    assert [b"far outside" in body for body in bodies] == [False, True, False, False]
    served.oddities.flush()
    assert b'oddity="out_of_range"} 1.0' in meters.text()
    assert [b"Atlantis" in body for body in bodies] == [False, False, False, True]


@pytest.mark.parametrize("name", ["text", "language", "pairs"])
@settings(max_examples=8)
@given(st.lists(st.text("aNAül 가?.\u0308", max_size=30) | st.sampled_from(MISSING), min_size=1))
def test_a_text(stored, name, texts):
    model = mltk.load(stored / name)
    session = onnxruntime.InferenceSession(model.path)
    [port] = session.get_inputs()
    alone = [session.run(["prediction"], {port.name: [text]})[0][0] for text in texts]
    with TestClient(mltk.make_app(model.path)) as client:
        served = [answer["prediction"] for answer in client.post("/predict", json=texts).json()]
    together = session.run(["prediction"], {port.name: texts})[0].tolist()
    for answers in (served, together, model.predict(texts)["prediction"].tolist()):
        assert answers == (alone if name != "language" else pytest.approx(alone, abs=1e-4))
