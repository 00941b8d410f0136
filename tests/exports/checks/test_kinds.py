"""The kind that `mltk new` writes, the check of kinds, and a file whose kind is not installed."""

import contextlib
import runpy

import numpy as np
import pandas as pd
import pytest
from starlette.testclient import TestClient

import mltk
from mltk.core.contract.kind import KINDS
from mltk.core.onnx.sessions import Session
from mltk.plugins import assert_kind_conforms


def tones(count=200):
    """Return signals at one of two frequencies, and their table."""
    random = np.random.default_rng(0)
    high = random.random(count) < 0.5
    angles = np.outer(np.where(high, 9, 2), np.arange(24) / 24) + random.random((count, 1))
    signals = (np.sin(2 * np.pi * angles) + random.normal(0, 0.2, angles.shape)).round(3)
    cells = [" ".join(map(str, signal)) for signal in signals]
    return signals, pd.DataFrame({"wave": cells, "pitch": np.where(high, "high", "low")})


@pytest.mark.usefixtures("signal_kind")
def test_a_new_kind_passes_its_own_test():
    runpy.run_path("mltk-signal/tests/test_mltk_signal.py")["test_keeps_the_plugin_contract"]()


@pytest.mark.matrix
@pytest.mark.parametrize("kind", KINDS)
def test_the_built_in_kinds_pass(kind):
    assert_kind_conforms(kind)


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("old", "new", "finding"),
    [
        ("tuple(edges.tolist())", "edges.tolist()", "is stored whole"),
        ("self.inputs[0]", 'Port("x", "float32", ("batch", self.length))', "read and fitted"),
        (
            "np.stack(signals)",
            "np.stack(signals) - np.mean(signals, 0)",
            "predict gives the file's",
        ),
        ("import numpy as np", "import numpy as np, torch", "needs no torch"),
    ],
)
def test_the_check_finds_a_fault(signal_kind, old, new, finding):
    file = signal_kind.source / "preprocessor.py"
    file.write_text(file.read_text("utf-8").replace(old, new))
    with pytest.raises(AssertionError, match=finding):
        assert_kind_conforms("signal")


@pytest.mark.parametrize("power", [1, 2])
def test_an_adapter_that_takes_a_row_is_held_to_decode(signal_kind, power):
    (signal_kind.source / "adapter.py").write_text(
        "from mltk.plugins import Adapter\nfrom .preprocessor import parse\n"
        "class Own(Adapter):\n"
        "    def example(self):\n"
        "        return {self.preprocessor.column: '0 ' * self.preprocessor.length}\n"
        "    def items(self, examples):\n"
        "        cells = [example[self.preprocessor.column] for example in examples]\n"
        f"        return [{{'signal': parse(cell)[None] ** {power}}} for cell in cells]\n"
    )
    init = signal_kind.source / "__init__.py"
    third = ':SignalPreprocessor", f"{__name__}.adapter:Own"'
    init.write_text(init.read_text("utf-8").replace(':SignalPreprocessor"', third))
    with pytest.raises(AssertionError, match="adapter") if power > 1 else contextlib.nullcontext():
        assert_kind_conforms("signal")


def test_a_new_kind_is_recognised_and_served_with_its_plugin_and_without(signal_kind, cli):
    signals, frame = tones()
    frame.to_csv("tones.csv", index=False)
    assert (
        "the kind 'signal'"
        in cli("train", "linear", "tones.csv", "--target", "pitch", "--onnx").stderr
    )
    model, truth = mltk.load(run := "runs/linear-tones"), frame["pitch"].tolist()
    fitted = model.spec.preprocessor
    numbers, _ = (
        Session(fitted.to_onnx().SerializeToString()).run({"signal": np.float32(signals)}).values()
    )
    centre, scale = np.array([(f.centre, f.scale) for f in fitted.frequencies]).T
    np.testing.assert_allclose(numbers * scale + centre, np.abs(np.fft.rfft(signals)), atol=1e-4)
    assert model.predict("tones.csv")["prediction"].tolist() == truth
    assert model.predict({"wave": signals.tolist()})["prediction"].tolist() == truth

    client, examples = TestClient(mltk.make_app(run)), [{"signal": s} for s in signals.tolist()]
    assert [a["prediction"] for a in client.post("/predict", json=examples).json()] == truth
    for wrong, cause in [
        ({"signal": [1, 2]}, "takes the shape [24], not [2]"),
        ({"signal": ["a"] * 24}, "takes numbers"),
        ({"signal": [1e300] * 24}, "not a finite float32"),
        ("tones.csv", "with the field 'signal'"),
    ]:
        reply = client.post("/predict", json=wrong)
        assert reply.status_code == 422 and cause in reply.json()["error"]

    signal_kind.uninstall()
    advice = "install the package 'mltk-signal'"
    assert advice in cli("predict", run, "tones.csv", fails=True).stderr
    assert advice in cli("export", run, fails=True).stderr
    assert "np.float32).reshape([1, 24])" in cli("inspect", run).stdout
    client = TestClient(mltk.make_app(run))
    tensor = {"name": "signal", "shape": [200, 24], "datatype": "FP32", "data": signals.tolist()}
    reply = client.post("/v2/models/linear-tones/infer", json={"inputs": [tensor]})
    assert reply.json()["outputs"][0]["data"] == truth
    for route in ("/predict", "/explain", "/upload"):
        assert advice in client.post(route, json=examples[0]).json()["error"]
    assert advice in client.get("/models").json()[0]["trouble"]
    assert client.get("/openapi.json").is_success and client.get("/metrics").is_success


def test_a_broken_kind_stops_no_other(signal_kind, cli, penguins):
    file = signal_kind.source / "reader.py"
    file.write_text(file.read_text("utf-8") + "\nimport absent_library\n")
    penguins.to_csv("p.csv", index=False)
    trained = cli("train", "gaussian", "p.csv", "--target", "species")
    assert "Going on without the kind 'signal'" in trained.stderr
    assert "Broken kind: The kind 'signal' failed to import" in cli("plugins").stdout
