"""Records each run in MLflow, if that is installed and has been told where: MLFLOW_TRACKING_URI."""

import json
import os
import platform
import re
import sys
import tempfile
import time
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from mltk import plugins

MLTK_API = 1
_LINK = "mlflow.txt"  # In the run's folder: the id of its MLflow run.
_MODEL = "model"  # Among the run's artifacts, so that its address is runs:/ID/model.
_LOADER = Path(__file__).with_name("mltk_pyfunc.py")
_PROCESS = "mltk.process"  # A tag.
_without_curves: set[str] = set()


@plugins.hookimpl
def mltk_event(event: plugins.Event) -> None:
    if not _is_wanted():
        return
    if not find_spec("mlflow"):
        if event.name == "start":
            plugins.notice(
                "MLFLOW_TRACKING_URI is set, but recording runs there needs an extra: "
                'pip install "mltk-onnx[mlflow]"'
            )
        return
    import mlflow

    client, link = mlflow.MlflowClient(), event.run / _LINK
    if event.name == "start":
        _start(client, link, event.values)
    if not link.exists():
        return
    run_id = link.read_text("utf-8")
    if event.name == "epoch" and run_id not in _without_curves:
        try:
            client.log_batch(run_id, metrics=_metrics(event.values, "", event.values["epoch"]))
        except Exception as error:  # A listener that raises would not hear of the run's end.
            _without_curves.add(run_id)
            plugins.notice(f"MLflow refused an epoch ({error}); going on without its curves.")
    elif event.name == "end":
        try:
            client.log_batch(run_id, metrics=_metrics(event.values, "valid/", 0))
        finally:
            client.update_run(run_id, name=event.run.resolve().name)
            client.set_terminated(run_id)
    elif event.name == "stop" and client.get_run(run_id).info.status == "RUNNING":
        client.set_terminated(run_id, "FAILED" if event.values["error"] else "KILLED")
    elif event.name == "export":
        client.log_artifact(run_id, str(event.values["path"]))
        _log_model(client, run_id, event.values["path"])


def _start(client: Any, link: Path, settings: Mapping[str, Any]) -> None:
    from mlflow.entities import Param

    _end_killed(client, experiment := _experiment(client))
    if link.exists():  # A resumed run goes on in its own record.
        client.update_run(run_id := link.read_text("utf-8"), status="RUNNING")
    else:
        link.write_text(run_id := client.create_run(experiment).info.run_id, "utf-8")
        given = {name: value for name, value in settings.items() if value is not None}
        client.log_batch(run_id, params=[Param(name, str(value)) for name, value in given.items()])
    client.set_tag(run_id, _PROCESS, f"{os.getpid()} {_machine()}")


def _end_killed(client: Any, experiment: str) -> None:
    """End the records whose process on this machine was killed, with no time to say so."""
    if os.name != "posix":  # On Windows, signal 0 is no mere question.
        return
    for record in client.search_runs([experiment], "attributes.status = 'RUNNING'"):
        process, _, machine = record.data.tags.get(_PROCESS, "").partition(" ")
        if machine == _machine() and process.isdecimal():
            try:
                os.kill(int(process), 0)
            except ProcessLookupError:
                client.set_terminated(record.info.run_id, "KILLED")
            except PermissionError:  # It is another user's.
                continue


def _machine() -> str:
    """Name the place in which a process's number means this process: a host, or a container."""
    space = Path("/proc/self/ns/pid")
    return f"{platform.node()} {space.stat().st_ino if space.exists() else ''}".strip()


def _log_model(client: Any, run_id: str, path: Path) -> None:
    """Log a whole model in MLflow's ONNX flavour, which MLflow serves with no mltk."""
    import mlflow.onnx
    import onnx
    import onnxruntime
    import pandas
    from mlflow.models import Model, ModelSignature

    proto = onnx.load(path)
    about = json.loads(next(entry.value for entry in proto.metadata_props if entry.key == "mltk"))
    if about["contents"] != "model":
        return
    with tempfile.TemporaryDirectory(prefix="mltk-") as folder:
        mlflow.onnx.save_model(
            proto,
            saved := str(Path(folder, _MODEL)),
            signature=ModelSignature(_schema(about["inputs"]), _schema(about["outputs"])),
            pip_requirements=[
                f"{m.__name__}=={m.__version__}" for m in (onnx, onnxruntime, pandas)
            ],
            onnx_execution_providers=["CPUExecutionProvider"],
            save_as_external_data=False,
            code_paths=[str(_LOADER)],
        )
        model = Model.load(saved)
        model.flavors["python_function"]["loader_module"] = _LOADER.stem
        model.save(Path(saved, "MLmodel"))
        client.log_artifacts(run_id, saved, _MODEL)


def _schema(ports: list[dict[str, Any]]) -> Any:
    import numpy as np
    from mlflow.types import Schema, TensorSpec

    return Schema(
        [
            TensorSpec(
                np.dtype(object if port["type"] == "string" else port["type"]),
                [size if isinstance(size, int) else -1 for size in port["shape"]],
                port["name"],
            )
            for port in ports
        ]
    )


def _is_wanted() -> bool:
    """Having MLflow for other work must not leave a store of it beside every run."""
    if mlflow := sys.modules.get("mlflow"):
        return bool(mlflow.is_tracking_uri_set())
    return bool(os.environ.get("MLFLOW_TRACKING_URI"))


def _experiment(client: Any) -> str:
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME")
    if not name and (known := os.environ.get("MLFLOW_EXPERIMENT_ID")):  # As set_experiment leaves.
        return known
    experiment = client.get_experiment_by_name(name := name or "mltk")
    return str(experiment.experiment_id if experiment else client.create_experiment(name))


def _metrics(values: Mapping[str, Any], prefix: str, step: int) -> list[Any]:
    from mlflow.entities import Metric

    now = int(1000 * time.time())
    figures = {name: value for name, value in values.items() if isinstance(value, float)}
    # A metric of several targets has a column's name, and MLflow takes only some characters.
    return [Metric(prefix + re.sub(r"[^\w -]", "_", n), v, now, step) for n, v in figures.items()]
