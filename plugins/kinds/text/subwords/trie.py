"""Finds every entry of a vocabulary at every place of a stream."""

from collections.abc import Iterable, Sequence

import numpy as np

from mltk.plugins import Value, do_while, take

_DEAD, _ROOT = 0, 1
_SYMBOLS = 1 << 23  # More than any symbol, so that a node and a symbol make one key.


def match(
    symbols: Value, entries: Iterable[tuple[Sequence[int], int]], *, backwards: bool = False
) -> Value:
    """Return `[D, N]`: the value of the entry of `d + 1` symbols that starts at `n`, or -1.

    With `backwards`, it is the entry that ends at `n`. All places go down the trie together, one
    level in each iteration, until none is left on it.
    """
    edges: dict[int, int] = {}
    values: dict[int, int] = {}
    for entry, value in entries:
        node = _ROOT
        for symbol in reversed(entry) if backwards else entry:
            node = edges.setdefault(node * _SYMBOLS + symbol, _ROOT + 1 + len(edges))
        values[node] = value
    by_node = np.full(_ROOT + 1 + len(edges), -1, np.int32)
    by_node[list(values)] = list(values.values())

    padded = symbols.pad(0, 1, _SYMBOLS - 1)  # No entry has this symbol. It is also at index -1.
    places, end = symbols.size().arange(), symbols.size()

    def step(depth: Value, nodes: Value) -> list[Value]:
        read = (places - depth).op("Max", -1) if backwards else (places + depth).op("Min", end)
        children = (nodes * _SYMBOLS + padded[read]).lookup(edges, _DEAD)
        return [children.max() > _DEAD, children, take(by_node, children)]

    return do_while(step, symbols.full_like(_ROOT), stacked=1)[1].cast("int64")
