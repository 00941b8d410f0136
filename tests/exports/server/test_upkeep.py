"""Reloading a file, and counting odd inputs."""

import shutil
import time
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families
from starlette.testclient import TestClient

import mltk
from mltk.core import files
from mltk.exports.server import reloading

ROW = {"Age": 30, "Monthly Fee": 20, "Plan": "Basic", "Joined": "2021-01-01"}


def test_odd_values_are_counted_by_column(shop_run):
    with TestClient(mltk.make_app(shop_run)) as client:
        for change in ({}, {"Age": 900}, {"Age": 900, "Plan": "Gold"}, {"Monthly Fee": None}):
            assert client.post("/predict", json=ROW | change).status_code == 200
        families = text_string_to_metric_families(client.get("/metrics").text)
    samples = [
        s for family in families for s in family.samples if s.name == "mltk_input_values_total"
    ]
    assert {(s.labels["column"], s.labels["oddity"]): s.value for s in samples} == {
        ("Age", "out_of_range"): 2,
        ("Plan", "unseen"): 1,
        ("Monthly Fee", "missing"): 1,
    }


def test_a_replaced_file_is_taken_up_and_a_bad_one_is_not(shop_run, monkeypatch, caplog):
    monkeypatch.setattr(reloading, "SECONDS", 0.01)
    shutil.copy(shop_run.path / "model.onnx", "m.onnx")
    mltk.export(shop_run, "eager.onnx", threshold=1e-6)

    def answers_until(words):
        deadline = time.monotonic() + 60
        while words not in caplog.text and time.monotonic() < deadline:
            client.post("/predict", json=ROW).raise_for_status()
        assert words in caplog.text
        return client.post("/predict", json=ROW).json()["prediction"]

    with TestClient(mltk.make_app("m.onnx", reload=True)) as client:
        Path("m.onnx").write_bytes(b"half a file")
        assert answers_until("Still serving") == "Stayed"
        files.replace(Path("eager.onnx"), Path("m.onnx"))  # As `export` does.
        assert answers_until("Now serving") == "Left"
