"""What is fitted to graphs holds no value of a few nodes, graphs or molecules."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from rdkit import Chem

from mltk.core.contract.family import load_family
from mltk.core.training.config import resolve_config
from mltk.core.training.prepare import prepare
from mltk.plugins.kinds.table.descriptors import describe

COUNT = 240
PLACES = np.arange(COUNT)


def stored(data, **options):
    """Return all that the file gets from the data but the weights: its metadata, and a graph."""
    spec = prepare(resolve_config(load_family("gnn"), {"data": data, **options}, None)).spec
    graph = spec.preprocessor.to_onnx().SerializeToString().decode("latin-1")
    return json.dumps(spec.to_json()) + graph


@pytest.mark.parametrize("whole", [False, True])
def test_ids_and_values_of_few_nodes_or_graphs_are_not_stored(whole):
    few = 8 if whole else 4  # Eight nodes are one graph.
    nodes = pd.DataFrame(
        {
            "id": [f"person{n}" for n in PLACES],
            "team": np.where(few > PLACES, "secret", np.resize(["north", "south"], COUNT)),
            "bonus": np.where(PLACES == 3, 87654.0, 0.0),
        }
    )
    sources = np.concatenate([[0] * 6, PLACES[PLACES % 8 < 7]])  # Node 0 has six edges of its own.
    targets = np.concatenate([np.arange(2, 8), sources[6:] + 1])
    via = ["private"] * 6 + np.resize(["mail", "phone"], len(sources) - 6).tolist()
    ends = {"source": nodes["id"].to_numpy()[sources], "target": nodes["id"].to_numpy()[targets]}
    data = {"nodes": nodes, "edges": pd.DataFrame(ends | {"via": via})}
    if whole:
        nodes["graph"] = PLACES // 8
        split = np.where(np.arange(30) < 24, "train", "valid")
        data["graphs"] = pd.DataFrame({"graph": range(30), "y": list("ab" * 15), "split": split})
    else:
        nodes["y"] = np.resize(list("aab"), COUNT)
    default, kept = (stored(data, edge_features=True, keep_rare=keep) for keep in (False, True))
    for planted in ("secret", "private", "87654"):
        assert planted not in default and planted in kept
    assert "north" in default and "phone" in default and "person" not in default


def test_a_label_of_one_graph_in_the_tu_format_has_no_flag():
    parts = {
        "A": [f"{n + 1}, {n + 2}" for n in PLACES[PLACES % 8 < 7]],
        "graph_indicator": PLACES // 8 + 1,
        "graph_labels": np.arange(30) % 2,
        "node_labels": np.where(PLACES < 8, 987654, PLACES % 2),
    }
    Path("tu").mkdir()
    for name, lines in parts.items():
        Path("tu", f"DS_{name}.txt").write_text("\n".join(map(str, lines)))
    assert "label=1" in (default := stored("tu", valid="tu")) and "987654" not in default


def test_no_molecule_nor_a_substructure_of_few_is_stored():
    rare = [f"{'C' * n}[Se]Br" for n in range(2, 6)]
    frame = pd.DataFrame({"smiles": rare + [f"{'C' * n}{a}" for n in range(2, 12) for a in "NO"]})
    frame["y"] = np.arange(len(frame)) ** 0.5
    default = stored(frame, valid=frame, descriptors=True, fingerprint=True)
    own, common = (describe(Chem.MolFromSmiles(s), ()).substructures for s in ("C[Se]Br", "CCCCO"))
    assert "[Se]" not in default and any(str(number) in default for number in common)
    assert not any(str(number) in default for number in np.setdiff1d(own, common))
