"""What a user can say about graphs."""

from dataclasses import dataclass

from mltk.core.kinds.table.options import TableOptions
from mltk.core.options import option


@dataclass(frozen=True)
class GraphOptions(TableOptions):
    id: str | None = option(None, "The column of the nodes that the edges refer to.")
    smiles: str | None = option(None, "DATA is a table of molecules, written in this column.")
    directed: bool = option(False, "An edge leads from its source to its target only.")
    fixed_graph: bool = option(False, "Make a model that refuses any graph but the training one.")
