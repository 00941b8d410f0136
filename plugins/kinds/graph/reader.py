"""Reads graphs and molecules for training."""

import importlib.util
from collections.abc import Collection, Mapping
from dataclasses import replace

from mltk.plugins import Data, Example, Examples, Level, Reader, Sketch, Task, path_of, read_blocks
from mltk.plugins.kinds.graph.examples import clubs, trees
from mltk.plugins.kinds.graph.sketch import GraphSketch
from mltk.plugins.kinds.graph.sources import holds_graphs, read_graphs
from mltk.plugins.kinds.table import smiles
from mltk.plugins.kinds.table.sketch import MoleculeSketch


class GraphReader(Reader):
    def example(self, task: Task) -> Example:
        categorical = task.target_type != "continuous"
        return clubs(categorical) if categorical or self.options.fixed_graph else trees()

    def recognise(self, data: Data) -> Level | None:
        """Know nodes with their edges, in memory or in a folder, and a table of molecules."""
        if isinstance(data, Mapping) and "nodes" in data and "edges" in data:
            return "example"
        if (path := path_of(data)) and path.is_dir():
            return "example" if holds_graphs(path) else None
        if self.options.smiles:
            return "example"
        molecules = next(read_blocks(data, self.reading)).find("smiles")
        return "example" if molecules and importlib.util.find_spec("rdkit") else None

    def read(self, data: Data, expected: Collection[str]) -> Examples:
        examples = read_graphs(data, self.reading, self.options, expected)
        assert examples.items is not None
        valid = examples.items >= 0
        return (
            examples
            if valid.all()
            else examples.take(smiles.rows_to_train_on(examples.table, valid))
        )

    def arrange(self, examples: Examples, task: Task, settled: bool) -> Examples:
        if settled or (name := examples.context.smiles) is None:
            return examples
        return replace(examples, table=smiles.with_scaffolds(examples.table, name, task.group))

    def sketch(self, examples: Examples, task: Task) -> Sketch | None:
        """The nodes of one graph have no twins, since each has its own place in it."""
        if (graphs := examples.context).smiles:
            return MoleculeSketch(graphs.smiles)
        return None if graphs.graph is None else GraphSketch({*task.aside, *self.options.drop})
