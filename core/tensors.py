"""The words in which graphs' inputs and outputs are described, without importing onnx."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Feeds = dict[str, Array]  # Arrays by name, as onnxruntime takes them.

# Begins every inner name of an exported file, so that none can equal a column's.
INNER = "mltk/"


@dataclass(frozen=True)
class Port:
    """An input or an output. `type` is a numpy type's name or "string"; a named size is free."""

    name: str
    type: str
    shape: tuple[int | str, ...]
