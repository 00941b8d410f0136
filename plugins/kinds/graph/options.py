"""What a user can say about graphs."""

from dataclasses import dataclass

from mltk.plugins import option
from mltk.plugins.kinds.table.options import ColumnOptions


@dataclass(frozen=True)
class GraphOptions(ColumnOptions):
    id: str | None = option(None, "The column of the nodes that the edges refer to.")
    directed: bool = option(False, "An edge leads from its source to its target only.")
    fixed_graph: bool = option(False, "Make a model that refuses any graph but the training one.")
    edge_features: bool = option(False, "Use the edges' columns; or bonds, and stereochemistry.")
    descriptors: bool = option(False, "Use RDKit's descriptors of each molecule.")
    fingerprint: bool = option(False, "Use counts of each molecule's substructures.")
    other_columns: bool = option(False, "Use the other columns of a table of molecules.")
