"""The options of `mltk export`: the family's, the head's and its own. The first of a name wins."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from mltk.core.contract.tasks import export_options
from mltk.core.errors import MltkError
from mltk.core.options import option, options_of, parsed_options

if TYPE_CHECKING:
    from mltk.core.runs.loading import TrainedRun


@dataclass(frozen=True)
class ExportOptions:
    tensors: bool = option(False, "The network alone, with standard operators only.")
    embedding: bool = option(False, "Also give the vector before the last layer.")
    dates: Literal["days", "iso"] = option("days", "Date inputs: days since 1970, or strings.")
    word_vectors: Path | None = option(None, "Also write this file, in word2vec's text format.")
    precision: Literal["fp32", "fp16", "int8"] = option("fp32", "The network's number format.")
    max_loss: float = option(1.0, "The points of score that --precision may cost.")
    docker: Path | None = option(None, "Also write a Docker build context in this folder.")
    triton: Path | None = option(None, "Also write a Triton repository in this folder.")


@dataclass(frozen=True)
class RoutedOptions:
    family: Any
    head: Any
    own: ExportOptions
    data: Any  # What the run was trained on, if it was named.


def route_options(trained: TrainedRun, given: Mapping[str, Any]) -> RoutedOptions:
    family, head = trained.family, trained.spec.head
    left = {name: value for name, value in given.items() if value is not None}

    def take(group: type) -> Any:
        names = [option.name for option in options_of(group) if option.name in left]
        return parsed_options(group, {name: left.pop(name) for name in names})

    groups = take(family.description.export_options), take(head.export_options), take(ExportOptions)
    routed = RoutedOptions(*groups, left.pop("data", None))
    if name := next(iter(left), None):
        use = export_options().get(name)
        raise MltkError(
            f"A run of '{family.name}' with the task '{head.task}' is not exported with "
            f"--{name.replace('_', '-')}. {use.help if use else ''}".rstrip()
        )
    return routed
