"""What was fitted to graphs: the nodes' features, what edges mean, and what is answered."""

import functools
from dataclasses import dataclass

from mltk.plugins import DateInput, Port
from mltk.plugins.kinds.graph.features import EdgeFeatures, NodeFeatures
from mltk.plugins.kinds.graph.graphs import WEIGHTS, Axes
from mltk.plugins.kinds.graph.shape import GraphShape
from mltk.plugins.kinds.table.columns import TableColumns
from mltk.plugins.kinds.table.preprocessor import TablePreprocessor
from mltk.plugins.kinds.table.smiles import RDKitRelease


@dataclass(frozen=True)
class GraphInputs:
    features: NodeFeatures
    whole: bool
    directed: bool
    weight: float | None  # The mean in training, if edges had weights.
    id: str | None  # The nodes' column that edges referred to.
    smiles: str | None
    layout: tuple[str, ...]  # Of a table of molecules, to read one with no header by.
    density: float  # These three are as in GraphShape.
    size: int
    degree: float
    checksum: int | None = None  # Of the training graph, if no other is taken.
    edge_features: EdgeFeatures | None = None
    table: TablePreprocessor | None = None  # Of molecules, each as a whole.
    stereo: bool = False  # Whether molecules are read with their bonds and their chirality.
    release: RDKitRelease | None = None  # That parsed them in training.

    @property
    def inputs(self) -> list[Port]:
        ports = [*self.features.inputs, Port("edges", "int64", (2, "edges"))]
        ports += [Port(WEIGHTS, "float32", ("edges",))] if self.weight else []
        ports += [Port("graph", "int64", ("nodes",))] if self.whole else []
        return ports + [p for part in (self.edge_features, self.table) if part for p in part.inputs]

    @property
    def parts(self) -> list[TableColumns]:
        """The columns of the nodes, and of the edges and the molecules if they have any."""
        return [part for part in (self.features, self.edge_features, self.table) if part]

    @property
    def date_inputs(self) -> dict[str, DateInput]:
        return {name: own for part in self.parts for name, own in part.date_inputs.items()}

    @property
    def units(self) -> dict[str, str]:
        return {name: unit for part in self.parts for name, unit in part.units.items()}

    @functools.cached_property
    def axes(self) -> Axes:
        return {port.name: str(port.shape[0]) for port in self.inputs}

    @functools.cached_property
    def shape(self) -> GraphShape:
        return GraphShape(
            self.features.names or ("1",),
            *(self.density, self.whole, self.size, self.degree),
            weighted=self.weight is not None,
            fixed=self.checksum is not None,
            edge_features=self.edge_features.names if self.edge_features else (),
            table=self.table.shape if self.table else None,
        )
