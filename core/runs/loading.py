"""Loads a finished run: its family, its specification and its weights."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

from mltk.core import registry
from mltk.core.contract.family import Family, load_family
from mltk.core.contract.from_code import BUILDERS
from mltk.core.contract.kind import KINDS
from mltk.core.data.dataset import Tensors
from mltk.core.errors import MltkError
from mltk.core.onnx.ports import Feeds
from mltk.core.runs import store
from mltk.core.runs.config import read_config
from mltk.core.runs.spec import ModelSpec, migrate, read_spec

PathLike = str | os.PathLike[str]
Plugin = PathLike | registry.Builder


@dataclass(frozen=True)
class TrainedRun:
    path: Path
    record: dict[str, Any]
    family: Family
    options: Any
    spec: ModelSpec
    model: nn.Module  # On the CPU, in evaluation mode.
    sample: Feeds


def build(family: Family, options: Any, spec: ModelSpec) -> nn.Module:
    model = family.call("build", options=options, shape=spec.preprocessor.shape, head=spec.head)
    if not isinstance(model, nn.Module):
        raise MltkError(f"{family.entry}: mltk_build must return a torch.nn.Module, not {model!r}.")
    if spec.head.layers:  # Not a wrapper, since the family's hooks expect its own class.
        model.add_module("head_layers", spec.head.layers())
        model.register_forward_hook(_through_head_layers)
    return model


def _through_head_layers(model: Any, inputs: object, outputs: object) -> object:
    """Apply the head's layers, unless the model is a `Sequential` and has done so."""
    return outputs if isinstance(outputs, Tensors) else model.head_layers(outputs)


def family_of(path: Path, record: dict[str, Any], plugin: Plugin | None) -> Family:
    """Load the family that trained a run. A file that the run names is never imported unasked."""
    name = record["family"]
    if plugin is None and record.get("token") and not (plugin := BUILDERS.get(record["token"])):
        raise MltkError(
            f"{path} was trained with your own function or class, {name}, which a run does not "
            f"store. Define it as it was, and pass plugin={name}. An exported file runs without it."
        )
    if plugin is None and record.get("plugin"):
        raise MltkError(
            f"{path} was trained with the plugin file {record['plugin']}. "
            "If you trust that file, name it again with --plugin."
        )
    if plugin is None and name not in registry.entries(registry.FAMILIES):
        raise MltkError(
            f"{path} needs the family '{name}'. Install the package {record['package']}. "
            "A file that was already exported runs without it."
        )
    return load_family(name, plugin)


def stored_model(run: Path, family: Family) -> tuple[dict[str, Any], dict[str, torch.Tensor]]:
    """Return the JSON of a run's specification, and its weights, as its family has them today."""
    with store.reading(run / store.SCHEMA) as file:
        spec = migrate(store.read_json(file))
    with store.reading(run / store.WEIGHTS) as file:
        weights = safetensors.torch.load(file.read_bytes())
    if family.description.migrate:
        family.description.migrate(spec, weights)
    return spec, weights


def load_run(run: PathLike | None, plugin: Plugin | None = None) -> TrainedRun:
    path = store.newest() if run is None else Path(run).expanduser()
    record = store.finished_record(path)
    store.mention_pending(path)
    with store.unchanged(path, record):
        return _load(path, record | {"id": store.run_id(path, record)}, plugin)


def _load(path: Path, record: dict[str, Any], plugin: Plugin | None) -> TrainedRun:
    family = family_of(path, record, plugin)
    stored = read_config(path / store.CONFIG)
    own = {o.name: o.parse(stored[o.name]) for o in family.own_options if o.name in stored}
    options = family.description.options(**own)
    described, weights = stored_model(path, family)
    with store.reading(path / store.SCHEMA):
        spec = read_spec(described, family.own_head(options))
    family = family.for_kind(KINDS[spec.kind])
    with torch.random.fork_rng(devices=[]):
        model = build(family, options, spec)
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        raise MltkError(
            f"The weights in {path} do not fit the network that '{family.name}' builds now "
            f"({str(error).splitlines()[1].strip()[:200]}). Use the plugin as it was, "
            "or train again."
        ) from error
    sample = store.read_arrays(path / store.SAMPLE)
    return TrainedRun(path, record, family, options, spec, model.eval(), sample)
