"""The values that pass through the hooks."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from mltk.core.options import NoOptions
from mltk.core.settings import Training

if TYPE_CHECKING:
    import onnx
    import pandas as pd
    from torch import Tensor, nn

    from mltk.core.contract.head import Head


@dataclass(frozen=True)
class Example:
    """A small data set that `mltk train` uses when given none, and `mltk check` always."""

    name: str
    data: pd.DataFrame | Mapping[str, pd.DataFrame]  # For graphs, their tables by name.
    options: Mapping[str, Any]  # What a user would pass with it, such as the target.


@dataclass(frozen=True)
class Range:
    """The values that `mltk tune` may give an option: whole numbers, if both ends are."""

    low: float
    high: float
    log: bool = False


@dataclass(frozen=True)
class Backbone:
    """What a family brings to a kind that makes the rest of the model itself.

    Attributes:
        build: A function from the options and the shape to a module and the width of its output.
        unused: As in a `Description`.
        training: A function from the options and the kind's default `Training` to this family's.
    """

    build: Callable[[Any, Any], tuple[nn.Module | None, int]]
    unused: Callable[[Any, Any, Any], Mapping[str, str]] | None = None
    training: Callable[[Any, Training], Training] = lambda options, usual: usual


@dataclass(frozen=True, kw_only=True)
class Description:
    """What a family takes and how it likes to be trained.

    Attributes:
        summary: One line for `mltk plugins` and `--help`.
        kinds: The kinds of data that the network takes.
        tasks: The names of the heads that it was written for.
        takes: The names of the optional tensors that the network takes, such as "edge_features".
        backbones: For a kind that has a recipe, the `Backbone` that stands in for the hooks.
        any_head: Whether it learns through `head.loss` alone. It then takes `--weight`, and other
            heads that have a loss and outputs of the same shape. One that uses the shared loop
            with no loss hook takes the weights, and those heads if it lists two types of target.
        options: A frozen dataclass, each of whose fields becomes a flag.
        export_options: The same for `mltk export`.
        data: A function from the options to defaults for the kind's options, such as `image_size`.
        training: Defaults for the shared loop; or a function from the options, the shape and
            the number of training examples to them; or None if the family does not use the loop.
        example: A function from a kind and a task to an example. By default, the kind's own.
        head: For a family that learns with no target, a function from the options to its head.
        pretrained: A function from the options to the published encoder that the kind is to
            prepare the data for, if any: a folder, a name on Hugging Face, or "auto".
        semi_supervised: Whether, with such an encoder, its train hook learns from
            `job.unlabelled`, `job.class_names` and `job.teacher_outputs`, as `fine_tune` does.
        out_of_fold: For `mltk review`, a function from a job and each training example's fold to
            their outputs, if that is quicker than training on each fold; or else to None.
        migrate: A function that is given the JSON of a stored run's specification and its weights
            by name, and changes both in place to what the family builds today.
        smaller: For `mltk diagnose`, a function from the options and the shape to the options
            that make a simpler network, whose answers this one could imitate.
        larger: The same for a more flexible network.
        unused: A function from the options, the shape and the head to the options that this
            network would ignore, each with what it is for. Changing one of them is an error.
        search: For `mltk tune`, a `Range` or a tuple of choices for each option to vary.
        cross_validate: Whether its train hook fits a table on `job.folds()`, and then calls
            `job.valid_outputs`. No rows are then held out from training, where that can be done.
        refit: Whether its train hook can fit once more on all the rows, after validation on the
            latest. It then chooses nothing on `job.valid`, and follows `job.choices`, as `fit`
            does. By default, a family with no train hook of its own can.
        delegate: For a table family that hands other data on: a function from the options, the
            kind, the level of the answers, and whether the data could also be read as a table, to
            another family's name and options; or to None, to keep it.
    """

    summary: str = ""
    kinds: tuple[str, ...] = ("table",)
    tasks: tuple[str, ...] = ("classify", "regress")
    takes: tuple[str, ...] = ()
    backbones: Mapping[str, Backbone] = field(default_factory=dict)
    any_head: bool | None = None
    options: type = NoOptions
    export_options: type = NoOptions
    data: Callable[[Any], Mapping[str, Any]] | None = None
    training: Training | Callable[[Any, Any, int], Training] | None = field(
        default_factory=Training
    )
    example: Callable[[str, str], Example] | None = None
    head: Callable[[Any], Head] | None = None
    pretrained: Callable[[Any], str | None] | None = None
    semi_supervised: bool = False
    out_of_fold: Callable[[Any, Tensor], Tensor | None] | None = None
    migrate: Callable[[dict[str, Any], dict[str, Tensor]], None] | None = None
    smaller: Callable[[Any, Any], Mapping[str, Any]] | None = None
    larger: Callable[[Any, Any], Mapping[str, Any]] | None = None
    unused: Callable[[Any, Any, Any], Mapping[str, str]] | None = None
    search: Mapping[str, Range | Sequence[Any]] | None = None
    cross_validate: bool = False
    refit: bool | None = None
    delegate: Callable[[Any, str, str, bool], tuple[str, Mapping[str, Any]] | None] | None = None


@dataclass(frozen=True)
class Graph:
    """An ONNX graph, and the torch function that it must match.

    Attributes:
        proto: The graph. For "model", its first output is the network's; any further ones become
            outputs of the exported file, under their names here.
        function: Takes the graph's inputs as tensors, and returns its outputs.
        example: Inputs by name. A graph other than "model" is verified on these.
        name: The stem of the file.
        metadata: JSON values to store in the file. `mltk inspect` shows them, and shows a list
            of dictionaries as a table.
        ties: For a network that makes hard choices, as an argmax does: takes the inputs, and
            says for each example whether a choice is so close that rounding could turn it.
            A few such examples may differ.
    """

    proto: onnx.ModelProto
    function: Callable[..., Tensor | tuple[Tensor, ...]]
    example: Mapping[str, Tensor]
    name: str = "model"
    metadata: Mapping[str, Any] = field(default_factory=dict)
    ties: Callable[..., Tensor] | None = None


@dataclass(frozen=True)
class Event:
    """Something that happened to the run in the folder `run`.

    `values` holds the settings at "start", the line of history at "epoch", the validation
    metrics at "end", and the file's `path` and measured `error` at "export". A training that does
    not reach its end has a "stop", whose `error` is a line of text, or None if it was interrupted.
    """

    name: Literal["start", "epoch", "end", "stop", "export"]
    run: Path
    values: Mapping[str, Any]
