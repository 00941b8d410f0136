"""Graphs: nodes with features, and edges between them."""

from mltk.plugins import Components, Kind
from mltk.plugins.kinds.graph.options import GraphOptions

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
