"""Generated graphs, for trying a family and for `mltk check`."""

import numpy as np
import pandas as pd

from mltk.plugins import Example


def clubs(categorical: bool) -> Example:
    """Generate one graph, in which friends say more of a person's club than the features do."""
    random, count = np.random.default_rng(0), 300
    club = np.arange(count) % 3
    source = np.repeat(np.arange(count), 3)
    step = np.where(random.random(len(source)) < 0.9, 3, 1) * random.integers(1, 99, len(source))
    names = np.array([f"p{number}" for number in range(count)], object)
    books, miles, tunes = (np.eye(3)[club] + random.normal(0, 0.7, (count, 3))).round(2).T
    nodes = pd.DataFrame({"id": names, "books": books, "miles": miles, "tunes": tunes})
    nodes["town"] = random.choice(["north", "south"], count)
    target = "club" if categorical else "fee"
    nodes[target] = np.array(["chess", "rowing", "choir"])[club] if categorical else 10 + 20 * club
    edges = pd.DataFrame({"source": names[source], "target": names[(source + step) % count]})
    return Example("clubs", {"nodes": nodes, "edges": edges}, {"target": target})


def trees() -> Example:
    """Generate graphs of red and blue nodes. The answer counts the edges that join the colours."""
    random = np.random.default_rng(0)
    sizes = random.integers(4, 16, 300)
    graph = np.repeat(np.arange(len(sizes)), sizes)
    first = (np.cumsum(sizes) - sizes)[graph]
    children = np.flatnonzero(np.arange(len(graph)) > first)
    parents = random.integers(first[children], children)
    red = random.random(len(graph)) < 0.5
    mixed = np.bincount(graph[children], red[children] != red[parents]).astype(int)
    colour = np.where(red, "red", "blue")
    tables = {
        "nodes": pd.DataFrame({"id": np.arange(len(graph)), "graph": graph, "colour": colour}),
        "edges": pd.DataFrame({"source": parents, "target": children}),
        "graphs": pd.DataFrame({"graph": np.arange(len(sizes)), "mixed": mixed}),
    }
    return Example("trees", tables, {"target": "mixed"})
