"""A finished run, brought back to life."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

from mltk.core import registry, runs
from mltk.core.blueprint import Blueprint
from mltk.core.config import parse_options, read_config
from mltk.core.errors import MltkError
from mltk.core.family import Family, load_family
from mltk.core.options import override
from mltk.core.tensors import Feeds

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Trained:
    path: Path
    record: dict[str, Any]
    family: Family
    options: Any
    blueprint: Blueprint
    model: nn.Module  # On the CPU, in evaluation mode.
    sample: Feeds


def build(family: Family, options: Any, blueprint: Blueprint) -> nn.Module:
    model = family.call("build", options=options, shape=blueprint.schema.shape, head=blueprint.head)
    if not isinstance(model, nn.Module):
        raise MltkError(f"{family.entry}: mltk_build must return a torch.nn.Module, not {model!r}.")
    return model


def family_of(path: Path, record: dict[str, Any], plugin: PathLike | None) -> Family:
    """The family that trained a run. A file that the run names is never imported unasked."""
    name = record["family"]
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


def load_trained(run: PathLike | None, plugin: PathLike | None = None) -> Trained:
    path = runs.newest() if run is None else Path(run).expanduser()
    record = runs.finished_record(path)
    family = family_of(path, record, plugin)
    own = {option.name for option in family.options["Network"]}
    stored = {key: value for key, value in read_config(path / runs.CONFIG).items() if key in own}
    options = override(family.description.options(), parse_options(family, stored))
    with runs.reading(path / runs.SCHEMA) as file:
        blueprint = Blueprint.from_json(runs.read_json(file))
    with torch.random.fork_rng(devices=[]):
        model = build(family, options, blueprint)
    with runs.reading(path / runs.WEIGHTS) as file:
        weights = safetensors.torch.load(file.read_bytes())
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        raise MltkError(
            f"The weights in {path} do not fit the network that '{family.name}' builds now "
            f"({str(error).splitlines()[1].strip()[:200]}). Use the plugin as it was, "
            "or train again."
        ) from error
    sample = runs.read_arrays(path / runs.SAMPLE)
    return Trained(path, record, family, options, blueprint, model.eval(), sample)
