"""Graphs from files to tensors."""

from pathlib import Path

import numpy as np
import onnxruntime as ort
import pandas as pd
import pytest
from hypothesis import given, strategies as st

import mltk
from mltk.core.data.task import Task
from mltk.core.onnx.sessions import Session
from mltk.core.settings import ReadOptions
from mltk.plugins.kinds.graph import GraphOptions, molecules, reader
from mltk.plugins.kinds.graph.preprocessor import GraphPreprocessor
from mltk.plugins.kinds.graph.sources import read_graphs

NODES = "id,x,label\nann,1,a\nBob,2,b\n007,3,\n"
EDGES = "source,target\nann,Bob\n007,ann\n"


def folder(**tables):
    Path("g").mkdir(exist_ok=True)
    for name, text in tables.items():
        Path("g", name if "." in name else f"{name}.csv").write_text(text, "utf-8")
    return "g"


def read(data, **options):
    return read_graphs(data, ReadOptions(), GraphOptions(**options), [])


def front(data, **options):
    found = read(data, **options)
    preprocessor = GraphPreprocessor.fit(
        found, np.arange(len(found)), GraphOptions(**options), Task(keep_rare=True)
    )
    return Session(preprocessor.to_onnx().SerializeToString())


@pytest.fixture(scope="module")
def fronts():
    def one(weighted, directed):
        edges = [(0, 1, 2.0) if weighted else (0, 1)]
        return front({"nodes": {"x": [0, 1]}, "edges": edges}, directed=directed)

    return {(w, d): one(w, d) for w in (False, True) for d in (False, True)}


@given(
    st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5), st.integers(1, 9)), max_size=30),
    st.booleans(),
    st.booleans(),
)
def test_the_front_graph_against_a_dense_matrix(fronts, listed, weighted, directed):
    source, target, weights = np.array(listed, np.int64).reshape(-1, 3).T
    wanted = np.zeros((7, 7))
    np.add.at(wanted, (target, source), weights / 2)
    wanted = wanted if weighted else 1.0 * (wanted > 0)
    wanted = wanted if directed else np.maximum(wanted, wanted.T)
    np.fill_diagonal(wanted, 1)
    feeds = {"nodes": np.ones((7, 1), np.float32), "edges": np.stack([source, target])}
    feeds |= {"edge_weights": weights.astype(np.float32)} if weighted else {}
    _, edges, found, asked = fronts[weighted, directed].run(feeds).values()
    assert edges[::-1].tolist() == np.array(wanted.nonzero()).tolist()
    assert found.tolist() == wanted[wanted > 0].tolist() and asked.tolist() == list(range(7))


@pytest.mark.parametrize("node", [-1, 3, 4])
def test_the_file_refuses_an_edge_to_nowhere(fronts, node):
    feeds = {"nodes": np.ones((3, 1), np.float32), "edges": np.array([[node], [0]])}
    with pytest.raises(mltk.MltkError, match=r"^An edge names a node that is not there\.$"):
        fronts[False, False].run(feeds)


def test_features_against_numpy():
    age = np.array([20, 30, np.nan, 70], np.float32)
    nodes = {"age": age, "word": [0, 0, 0, 4], "same": [0] * 4, "edges": list("uvuv")}
    numbers = np.array([age, nodes["word"], nodes["same"]], np.float32).T
    feeds = {"nodes": numbers, "input_edges": np.array(list("uvwu"), object)}
    session = front({"nodes": nodes, "edges": []})
    found, *_ = session.run(feeds | {"edges": np.zeros((2, 0), np.int64)}).values()
    scaled = np.nan_to_num((age - 30) / np.nanstd(age))
    hot = [[1, 0, 0, 1], [0, 1, 0, 0], [1, 1, 0, 1], [0, 0, 1, 0]]
    np.testing.assert_allclose(found.T, [scaled, [0, 0, 0, 1], [0] * 4, *hot], atol=1e-6)


@pytest.mark.parametrize(
    "tables",
    [
        {"nodes": NODES, "edges": EDGES},
        {"nodes": NODES, "edges": f"```csv\n{EDGES}```\n"},
        {"nodes": NODES, "edges": "ann,Bob\n007,ann\n"},
        {"nodes": NODES, "edges": "Friends\n\nTo;From\nBOB;Ann\n\nann;7\n"},
        {"nodes": NODES, "edges": ",who,whom\n0,ann,Bob\n1,007,ann\n"},
        {"nodes": NODES, "edges.txt": "# Friends\nann Bob\n007 ann\n"},
        {"Nodes.TSV": NODES.replace(",", "\t").replace("id", "Person"), "EDGE.csv": EDGES},
        {"nodes": NODES, "edges": "ANN,BOB,knows\n7.0e+00,ann,knows\n"},
        {"nodes": NODES, "edges": "id,a,b\n1,ann,Bob\n2,007,ann\n"},
        {"nodes": NODES, "edges": "Target Node,SourceNode\nBob,ann\nann,007\n"},
        {"nodes": "x,name\n1,ann\n1,bo\n2,cy\n", "edges": "ann,bo\ncy,ann\n"},
        {"nodes": "id\n1\n2\n3\n", "edges.txt": "1.0 2.0 {}\n3.0 1.0 {}\n"},
        {"nodes": "x,label\n1,a\n1,b\n3,\n", "edges": "0,1\n2,0\n"},
        {"nodes": "x,label\n0,a\n2,b\n1,\n", "edges": "src,dst\n0.0,1.0\n2,0\n"},
    ],
)
def test_spellings_of_one_graph(tables):
    assert read(folder(**tables)).context.edges.tolist() == [[0, 2], [1, 0]]


@pytest.mark.parametrize("edges", ["", "source,target\n"])
def test_no_edges(edges):
    assert read(folder(nodes=NODES, edges=edges)).context.edges.shape == (2, 0)


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"edges": EDGES + "ann,cy\n"}, "edges.csv, row 4, column 'target': 'cy' is not a node"),
        ({"edges": "cy,Bob\n"}, "row 1, column '1': 'cy' is not a node"),
        ({"edges": EDGES + ",ann\n"}, "row 4, column 'source': '' is not a node"),
        ({"edges": "source,target,weight\nann,Bob,-1\n"}, "row 2, column 'weight'.*below 0"),
        ({"edges": "source\nann\n"}, "needs two columns"),
        ({"nodes": NODES + "ann,4,a\n"}, "row 5, column 'id': 'ann' is also the node of row 2"),
        ({"nodes": "id,split\nann,train\nBob,tset\n007,\n"}, "row 3.*'tset' is none of"),
        ({"graphs": "graph,y\n1,a\n"}, "needs a column 'graph'"),
        ({"nodes": "id,graph\nann,1\nBob,1\n007,2\n", "graphs": "graph,y\n1,a\n2,b\n"}, "another"),
        ({"nodes": "id,graph\nann,1\nBob,1\n007,1\n", "graphs": "graph,y\n1,a\n2,b\n"}, "no node"),
        ({"nodes.tsv": NODES}, "either could be the nodes"),
    ],
)
def test_faults_are_named(tables, message):
    with pytest.raises(mltk.MltkError, match=message):
        read(folder(**{"nodes": NODES, "edges": EDGES} | tables))


def test_ids_may_repeat_between_graphs():
    nodes, edges = "graph,id\nb,1\na,1\nb,2\na,2\n", "graph,source,target\na,1,2\nb,2,1\n"
    found = read(folder(nodes=nodes, edges=edges, graphs="graph,y\na,0\nb,1\n")).context
    assert found.edges.tolist() == [[1, 2], [3, 0]] and found.graph.tolist() == [1, 0, 1, 0]


def test_edges_count_within_their_graph_and_a_split_is_its_nodes():
    nodes, edges = "graph,split\nb,test\na,train\nb,test\na,train\n", "graph,u,v\na,0,1\nb,1,0\n"
    found = read(folder(nodes=nodes, edges=edges, graphs="graph,y\na,0\nb,1\n"))
    assert found.context.edges.tolist() == [[1, 2], [3, 0]]
    assert found.split.tolist() == ["train", "test"]


def test_edges_in_memory():
    nodes, rows = {"x": [5, 5, 6, 7]}, [[0, 1, 2], [1, 2, 3]]
    pairs = list(zip(*rows, strict=True))
    for edges in ({"edge_index": rows}, {"edges": np.array(rows)}, {"Links": pairs}):
        assert read({"nodes": nodes, **edges}).context.edges.tolist() == rows
    assert read({"nodes": nodes, "edges": [[0, 1, 0.5], [2, 3, 4]]}).context.weights.tolist() == [
        0.5,
        4,
    ]
    for edges, message in (({"edges": rows}, "could be two with weights"), ({}, "lacks 'edges'")):
        with pytest.raises(mltk.MltkError, match=message):
            read({"nodes": nodes, **edges})


def test_the_tu_format():
    parts = {
        "A": "1, 2\n2, 1\n4, 3\n",
        "graph_indicator": "1\n1\n2\n2\n",
        "graph_labels": "-1\n1\n",
        "node_labels": "0\n5\n5\n0\n",
        "node_attributes": " 1.500, 2\n0.25, 3\n1,4\n1, 5\n",
    }
    found = read(folder(**{f"DS_{name}.txt": text for name, text in parts.items()}))
    assert found.context.edges.tolist() == [[0, 1, 3], [1, 0, 2]]
    assert found.context.nodes.values.T.tolist() == [
        [1.5, 0.25, 1, 1],
        [2, 3, 4, 5],
        [1, 0, 0, 1],
        [0, 1, 1, 0],
    ]
    assert found.table[found.target].texts().tolist() == ["-1", "1"]
    with pytest.raises(mltk.MltkError, match=r"DS_A\.txt, row 1, column '2': '9' is not a node"):
        read(folder(**{"DS_A.txt": "1, 9\n"}))


def test_the_atoms_of_acetic_acid():
    found = read(pd.DataFrame({"SMILES": ["CC(=O)O "]})).context
    atoms = pd.DataFrame(found.nodes.values, columns=molecules.FEATURES)
    assert found.edges.tolist() == [[0, 1, 1], [1, 2, 3]]
    assert atoms["element=O"].tolist() == [0, 0, 1, 1] and atoms["double_bonds"].tolist() == [
        0,
        1,
        1,
        0,
    ]
    assert atoms.filter(like="hydrogens").to_numpy().argmax(1).tolist() == [3, 0, 0, 1]


def test_nodes_from_files_to_answers(cli):
    tables = reader.clubs(True).data
    nodes = tables["nodes"].assign(Split=np.repeat(["Train", "val", "test", ""], 75))
    nodes.loc[:9, "club"] = None
    edges = tables["edges"].assign(weight=np.resize([1, 2.5, 4], 900))
    data = folder(nodes=nodes.to_csv(index=False), edges=edges.to_csv(index=False))
    result = cli("train", "gnn", data, "--target", "club", "--epochs", 30, "--onnx", "--json")
    assert "65 train, 75 valid, 75 test" in result.stderr and "model sees" in result.stderr
    path, test = result.json()["model"], result.json()["metrics"]["test"]
    scores = cli("evaluate", path, data, "--json").json()
    assert (
        scores["log_loss"] == pytest.approx(test["log_loss"], abs=1e-4) and test["accuracy"] > 0.8
    )
    answers = cli("predict", path, data).table()
    assert answers["id"].tolist() == nodes["id"].tolist()

    both_ways = pd.concat([edges, edges.set_axis(["target", "source", "weight"], axis=1)])
    both_ways = both_ways[~both_ways.duplicated(["source", "target"], keep=False)]
    model, once = mltk.load(path), both_ways[both_ways["source"] < both_ways["target"]]
    moved = model.predict({"nodes": nodes[::-1], "edges": both_ways})[::-1].reset_index(drop=True)
    pd.testing.assert_frame_equal(moved, model.predict({"nodes": nodes, "edges": once}), atol=1e-5)
    feeds = {
        "nodes": np.array([[3, 0, 0]], np.float32),
        "town": np.array(["north"], object),
        "edges": np.zeros((2, 0), np.int64),
        "edge_weights": np.zeros(0, np.float32),
    }
    assert ort.InferenceSession(path).run(None, feeds)[0].tolist() == ["chess"]


def test_molecules_from_a_table_to_answers(cli, python):
    sizes = np.arange(60) % 12 + 1
    smiles = [
        "C" * size + end for size, end in zip(sizes, np.resize(list("ONFCS"), 60), strict=True)
    ]
    pd.DataFrame({"mol": [*smiles, "C1CC"], "size": [*sizes, 3]}).to_csv("m.csv", index=False)
    options = ["--smiles", "mol", "--target", "size", "--task", "regress", "--epochs", 60]
    result = cli("train", "gnn", "m.csv", *options, "--readout", "sum", "--onnx", "--out", "run")
    assert "m.csv, row 62, column 'mol': 'C1CC' is not a SMILES" in result.stderr
    Path("new.csv").write_text("Mol,note\nCCCCCCCCO,a\nnonsense,b\nOCCCCCCCC,c\nCCO,d\n")
    first, bad, again, short = cli("predict", "run", "new.csv").table()["prediction"]
    assert bad == "" and float(first) == pytest.approx(float(again)) == pytest.approx(8, abs=1)
    assert float(short) == pytest.approx(2, abs=1)
    assert "prediction [1]" in python(cli("inspect", "run").stdout.split("onnxruntime alone:")[1])
