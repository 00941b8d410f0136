"""How an example of each kind of data is written in JSON."""

from mltk.core.blueprint import Blueprint
from mltk.exports.server.kinds.adapter import Adapter
from mltk.exports.server.kinds.graph import GraphAdapter, MoleculeAdapter
from mltk.exports.server.kinds.image import ImageAdapter
from mltk.exports.server.kinds.series import SeriesAdapter
from mltk.exports.server.kinds.table import TableAdapter
from mltk.exports.server.kinds.text import TextAdapter, WordsAdapter


def adapter_for(blueprint: Blueprint) -> Adapter:
    adapters: dict[str, type[Adapter]] = {
        "table": TableAdapter,
        "image": ImageAdapter,
        "text": WordsAdapter if blueprint.head.task == "tag" else TextAdapter,
        "series": SeriesAdapter,
        "graph": MoleculeAdapter if getattr(blueprint.schema, "smiles", None) else GraphAdapter,
    }
    return adapters[blueprint.kind](blueprint)
