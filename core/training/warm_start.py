"""`train --from RUN`: goes on from a finished run's options, preprocessor and weights."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from mltk.core.contract.family import Family
from mltk.core.contract.head import Head
from mltk.core.contract.kind import KINDS
from mltk.core.errors import MltkError
from mltk.core.options import options_of
from mltk.core.runs import store
from mltk.core.runs.config import parse_options, read_config
from mltk.core.runs.loading import stored_model
from mltk.core.runs.spec import read_head
from mltk.core.settings import ReadOptions

_FIXED = ("target", "task", "each", "kind")
_AFRESH = ("split", "valid_fraction", "seed", "device", "labels", "valid_table", "test_table")


def inherited_options(family: Family, run: Path, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the run's options on its data and its network. Those of the loop start afresh."""
    record = store.finished_record(run)
    if record["family"] != family.name:
        raise MltkError(f"{run} is a run of '{record['family']}'. Train that family from it.")
    if family.description.training is None:
        raise MltkError(
            f"'{family.name}' is fitted in one go, so it cannot go on from {run}. "
            "Leave out --from, and train on the old and the new data together."
        )
    stored = read_config(run / store.CONFIG)
    afresh = {*_AFRESH, *(o.name for o in (*family.options["Training"], *options_of(ReadOptions)))}
    afresh -= {"missing", "not_missing", *(option.name for option in family.own_options)}
    known = {option.name for group in family.options.values() for option in group}
    inherited = parse_options(family, {n: v for n, v in stored.items() if n in known - afresh})
    kinds = (KINDS[kind] for kind in family.kinds)
    fixed = {*_FIXED, *(option.name for kind in kinds for option in options_of(kind.options))}
    for name, value in parse_options(family, {n: given[n] for n in given.keys() & fixed}).items():
        if name in inherited and str(value).casefold() != str(inherited[name]).casefold():
            raise MltkError(
                f"--from keeps the inputs and the target of {run}, so "
                f"--{name.replace('_', '-')} cannot change. Leave it out, or train afresh."
            )
    return inherited


def epochs(usual: int) -> int:
    """Return a tenth of a fresh training's limit, so that the learning rate gets to fall."""
    return min(usual, max(2, usual // 10))


def load_weights(model: nn.Module, run: Path, family: Family, head: Head) -> None:
    """Copy the run's weights. Outputs that the head has gained keep their random ones."""
    spec, stored = stored_model(run, family)
    earlier, own = read_head(spec, head), model.state_dict()
    if head.outputs > earlier.outputs:
        places = torch.from_numpy(head.layout.places_of(earlier.layout))
        for name in stored.keys() & own.keys():
            old, new = stored[name], own[name].clone()
            if old.ndim == new.ndim and all(map(int.__le__, old.shape, new.shape)):
                sizes = zip(old.shape, new.shape, strict=True)
                grown = (earlier.outputs, head.outputs)
                new[tuple(places if pair == grown else slice(pair[0]) for pair in sizes)] = old
                stored[name] = new
    try:
        model.load_state_dict(stored)
    except RuntimeError as error:
        raise MltkError(
            f"The network differs in shape from that of {run}, whose weights so do not fit. "
            "Leave out the options that size it, or --from."
        ) from error
