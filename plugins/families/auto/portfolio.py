"""The candidates for a table or for molecules, in the order in which they are tried."""

from collections.abc import Collection
from dataclasses import replace

from mltk.plugins import Member

_MLP = Member("mlp", {"log_target": False})
_PLAIN_MLP = {"bins": 0, "embedding": 0, "widths": (256, 256, 256), "activation": "gelu"}
_EXTRA_TREES = {"extra_trees": True, "min_leaf": 3, "column_fraction": 0.6, "learning_rate": 0.06}

_DEEP = {"leaves": 96, "min_leaf": 5, "row_fraction": 0.7, "learning_rate": 0.03, "rounds": 1000}
_PERIODIC = {"frequency": 0.3, "embedding": 4, "widths": (192, 192, 192), "activation": "gelu"}
_QUICK = {"learning_rate": 4e-3, "weight_decay": 0.1}
_TABM = {"members": 8, "bins": 32, "widths": (128, 128), "average": 0.99, "patience": 10}

# Unlike models gain the most from being averaged. Those that take little time come first.
_FIRST = (
    Member("trees", {"leaves": 48, "column_fraction": 0.6, "rounds": 1000}),
    _MLP,
    Member("trees", {"leaves": 8, "learning_rate": 0.06, "column_fraction": 0.25, "l2": 3}),
    Member("linear", {"l2": 2}),
    Member("forest"),
    Member("trees"),
    Member("trees", {**_EXTRA_TREES, "leaves": 16, "rounds": 1500}),
    Member("trees", {"leaves": 4, "learning_rate": 0.1, "column_fraction": 0.1, "min_leaf": 3}),
    Member("trees", {**_DEEP, "column_fraction": 1, "split_fraction": 0.35, "l2": 3}),
    Member("mlp", {**_MLP.options, **_TABM, **_QUICK}),
    Member("mlp", {**_MLP.options, **_PERIODIC, **_QUICK}),
    Member("mlp", {**_MLP.options, "bins": 16, "widths": (512, 256, 128), "activation": "gelu"}),
)
_LATER = (
    Member("mlp", {**_MLP.options, "bins": 8, "widths": (384,), "dropout": 0.4}),
    Member("mlp", {**_MLP.options, **_PLAIN_MLP, "weight_decay": 0.1}),
)

_GNN = {"other_columns": True, "batch_size": 48, "patience": 0}
_MOLECULE_TREES = {"learning_rate": 0.05, "min_leaf": 5, "column_fraction": 0.15, "rounds": 1500}
_MOLECULES_FIRST = (
    Member("trees", {**_MOLECULE_TREES, "extra_trees": True, "leaves": 24}),
    Member("mlp", {**_MLP.options, **_PLAIN_MLP, "widths": (256, 128), "dropout": 0.2}),
    Member("gnn", {**_GNN, "conv": "gin", "descriptors": True}),
    Member("gnn", {**_GNN, "conv": "dmpnn"}),
)
_MOLECULES_LATER = (
    Member("trees", {**_MOLECULE_TREES, "leaves": 8}),
    Member("linear", {"l2": 100}),
)


def candidates(families: Collection[str], skewed: bool, molecules: bool = False) -> list[Member]:
    """Return the members to try. Where time is short, the last are never reached.

    A family that the portfolio does not know is tried with its defaults.
    """
    first, later = (_MOLECULES_FIRST, _MOLECULES_LATER) if molecules else (_FIRST, _LATER)
    known = {member.family for member in (*first, *later)}
    logged = [replace(member, log_scale=True) for member in first[:2] if skewed]
    others = [Member(name) for name in families if name not in known]
    return [member for member in (*first, *logged, *others, *later) if member.family in families]
