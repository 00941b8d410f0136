"""The values that pass through the hooks."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from mltk.core.options import NoOptions
from mltk.core.settings import Training

if TYPE_CHECKING:
    import onnx
    import pandas as pd
    from torch import Tensor

    from mltk.core.heads import Head


@dataclass(frozen=True)
class Example:
    """A small data set that `mltk train` uses when given none, and `mltk check` always."""

    name: str
    data: pd.DataFrame | Mapping[str, pd.DataFrame]  # For graphs, their tables by name.
    options: Mapping[str, Any]  # What a user would pass with it, such as the target.


@dataclass(frozen=True, kw_only=True)
class Description:
    """What a family takes and how it likes to be trained.

    Attributes:
        summary: One line for `mltk plugins` and `--help`.
        kinds: The kinds of data that the network takes.
        tasks: Of "classify", "regress", "tag", "generate", "embed", "score" and "language"; those
            that a kind has.
        options: A frozen dataclass, each of whose fields becomes a flag.
        export_options: The same for `mltk export`.
        data: A function from the options to defaults for the kind's options, such as `image_size`.
        training: Defaults for the shared loop; or a function from the options, the shape and
            the number of training examples to them; or None if the family does not use the loop.
        example: A function from a kind and a task to an example. By default, the kind's own.
        head: For a family that learns with no target, a function from the options to its head.
        smaller: For `mltk diagnose`, a function from the options and the shape to the options
            that make a simpler network, whose answers this one could imitate.
        larger: The same for a more flexible network.
    """

    summary: str = ""
    kinds: tuple[str, ...] = ("table",)
    tasks: tuple[str, ...] = ("classify", "regress")
    options: type = NoOptions
    export_options: type = NoOptions
    data: Callable[[Any], Mapping[str, Any]] | None = None
    training: Training | Callable[[Any, Any, int], Training] | None = field(
        default_factory=Training
    )
    example: Callable[[str, str], Example] | None = None
    head: Callable[[Any], Head] | None = None
    smaller: Callable[[Any, Any], Mapping[str, Any]] | None = None
    larger: Callable[[Any, Any], Mapping[str, Any]] | None = None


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
    metrics at "end", and the file's `path` and measured `error` at "export".
    """

    name: Literal["start", "epoch", "end", "export"]
    run: Path
    values: Mapping[str, Any]
