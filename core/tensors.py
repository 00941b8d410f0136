"""The words in which graphs' inputs and outputs are described, without importing onnx."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Feeds = dict[str, Array]  # Arrays by name, as onnxruntime takes them.

# Begins every inner name of an exported file, so that none can equal a column's.
INNER = "mltk/"
PRESENT = f"{INNER}present"  # In tagging, the front graph's mask of what is not padding,
SEQUENCE = f"{INNER}sequence"  # and among answers that are scored, the sequence of each.
REFUSAL = "<<{}>>"  # In the name of a node that fails on purpose: why.


@dataclass(frozen=True)
class Port:
    """An input or an output. `type` is a numpy type's name or "string"; a named size is free."""

    name: str
    type: str
    shape: tuple[int | str, ...]


def joined(blocks: Sequence[Feeds]) -> Feeds:
    return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}
