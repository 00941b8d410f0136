"""Brings a network's tensors to one of a few shapes, each of which can be recorded once.

That changes no answer, since none depends on its batch or on padding.
"""

import numpy as np

from mltk.core.tensors import INNER, Feeds

_STEPS = f"{INNER}steps"
_SHORTEST = 16


def bucket(size: int, least: int = 1) -> int:
    return max(least, 1 << (size - 1).bit_length())


def padded(tensors: Feeds) -> Feeds:
    """The batch repeats its last example, and sequences get zeros."""
    found = {}
    for name, values in tensors.items():
        if more := bucket(len(values)) - len(values):
            values = np.concatenate([values, values[-1:].repeat(more, axis=0)])
        if name == _STEPS:
            widths = [(0, 0)] * values.ndim
            widths[1] = (0, bucket(values.shape[1], _SHORTEST) - values.shape[1])
            values = np.pad(values, widths)
        found[name] = np.ascontiguousarray(values)
    return found


def cropped(outputs: Feeds, tensors: Feeds, *, by_position: bool) -> Feeds:
    """The outputs for `tensors`, from those for their padded form."""
    own = [slice(len(next(iter(tensors.values()))))]
    own += [slice(tensors[_STEPS].shape[1])] if by_position else []
    return {name: values[tuple(own[: values.ndim])] for name, values in outputs.items()}
