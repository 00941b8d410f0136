import importlib
import json
import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

import mltk
from mltk.plugins import Job


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return f"sqlite:///{tmp_path_factory.mktemp('mlflow') / 'mlflow.db'}"


@pytest.fixture
def mlflow(monkeypatch, store, request):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", store)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", request.node.name)
    return pytest.importorskip("mlflow")


def statuses(mlflow):
    records = mlflow.search_runs(experiment_names=[os.environ["MLFLOW_EXPERIMENT_NAME"]])
    return list(records.sort_values("start_time")["status"])


def test_a_run_is_recorded_in_a_local_store(mlflow, monkeypatch, penguins):
    with monkeypatch.context() as patch:
        patch.delenv("MLFLOW_TRACKING_URI")
        assert not (mltk.train("gaussian").path / "mlflow.txt").exists()
    monkeypatch.delenv("MLFLOW_EXPERIMENT_NAME")
    run = mltk.train("mlp", penguins, target="species", epochs=3, out="birds")
    file = mltk.export(run)

    client = mlflow.MlflowClient()
    [record] = client.search_runs([client.get_experiment_by_name("mltk").experiment_id])
    assert (record.info.run_name, record.info.status) == ("birds", "FINISHED")
    assert record.data.params["epochs"] == "3"
    assert record.data.metrics["valid/accuracy"] == run.metrics["valid"]["accuracy"]
    curve = client.get_metric_history(record.info.run_id, "valid_loss")
    assert [(m.step, m.value) for m in curve] == [
        (h["epoch"], h["valid_loss"]) for h in run.history
    ]
    assert (
        Path(client.download_artifacts(record.info.run_id, "model.onnx")).read_bytes()
        == file.read_bytes()
    )

    # MLflow loads and serves it, and a gap is a gap.
    address = f"runs:/{record.info.run_id}/model"
    model, rows = mlflow.pyfunc.load_model(address), penguins[:12].drop(columns="species")
    assert rows["sex"].isna().any() and mlflow.onnx.load_model(address).graph.input
    expected, schema = run.predict(rows), model.metadata.get_input_schema()
    assert schema.input_names() == [port["name"] for port in mltk.load(run).metadata["inputs"]]
    body = f'{{"dataframe_records": {rows.to_json(orient="records")}}}'
    reply = importlib.import_module("mlflow.pyfunc.scoring_server").invocations(
        body, "application/json", model, schema
    )
    for answers in (model.predict(rows), json.loads(reply.response)["predictions"]):
        assert list(answers["prediction"]) == list(expected["prediction"])
        np.testing.assert_allclose(answers["probabilities"], expected.iloc[:, 1:], atol=1e-6)


def test_no_record_is_left_running(mlflow, monkeypatch):
    for error in (RuntimeError, KeyboardInterrupt):
        with monkeypatch.context() as patch, pytest.raises(error):
            patch.setattr(Job, "loss", Mock(side_effect=error))
            mltk.train("mlp", epochs=1, out=error.__name__)
    assert statuses(mlflow) == ["FAILED", "KILLED"]

    client, run_id = mlflow.MlflowClient(), Path("KeyboardInterrupt/mlflow.txt").read_text("utf-8")
    record = client.get_run(run_id)
    machine = record.data.tags["mltk.process"].split(" ", 1)[1]
    with subprocess.Popen([sys.executable, "-c", ""]) as gone:
        pass
    for tag in (f"{gone.pid} {machine}", f"{gone.pid} elsewhere", f"{os.getpid()} {machine}"):
        client.create_run(record.info.experiment_id, tags={"mltk.process": tag})
    mltk.train("mlp", resume=True, out="KeyboardInterrupt")
    dead = "KILLED" if os.name == "posix" else "RUNNING"  # Windows is not asked who lives.
    assert statuses(mlflow) == ["FAILED", "FINISHED", dead, "RUNNING", "RUNNING"]
