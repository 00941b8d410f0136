"""Graphs: nodes with features, and edges between them."""

from dataclasses import dataclass

from mltk.plugins import Components, Kind, option
from mltk.plugins.kinds.table import ColumnOptions


@dataclass(frozen=True)
class GraphOptions(ColumnOptions):
    id: str | None = option(None, "The column of the nodes that the edges refer to.")
    directed: bool = option(False, "An edge leads from its source to its target only.")
    fixed_graph: bool = option(False, "Make a model that refuses any graph but the training one.")
    edge_features: bool = option(False, "Use the edges' columns; or bonds, and stereochemistry.")
    descriptors: bool = option(False, "Use RDKit's descriptors of each molecule.")
    fingerprint: bool = option(False, "Use counts of each molecule's substructures.")
    other_columns: bool = option(False, "Use the other columns of a table of molecules.")


_PARTS = Components(
    f"{__name__}.reader:GraphReader",
    f"{__name__}.preprocessor:GraphPreprocessor",
    f"{__name__}.adapter:make_adapter",
    f"{__name__}.inspector:GraphInspector",
)
KIND = Kind(
    name="graph",
    summary="Nodes and edges, or molecules.",
    options=GraphOptions,
    order=5,
    levels={"example": _PARTS},
    optional_tensors={
        "edge_features": ("edge_features",),
        **dict.fromkeys(("descriptors", "fingerprint", "other_columns"), ("numbers", "categories")),
    },
    contains=("table",),
)
