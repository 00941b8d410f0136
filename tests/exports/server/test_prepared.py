"""A model that is given its graph beforehand, in Python and behind the server."""

import pandas as pd
import pytest
from starlette.testclient import TestClient

import mltk


@pytest.fixture(scope="module")
def graph(stored):
    model = mltk.load(stored / "nodes")
    return model, stored / "nodes/example", model.predict(stored / "nodes/example")


def test_in_python_it_gives_the_rows_of_predict(graph):
    model, data, whole = graph
    prepared = model.prepare(data)
    pd.testing.assert_frame_equal(prepared.predict(), whole)
    expected = whole.set_index("id").loc[["p7", "p2", "p7"]].reset_index()[list(whole)]
    pd.testing.assert_frame_equal(prepared.predict(["p7", "p2", "p7"]), expected)
    pd.testing.assert_frame_equal(prepared.predict("p7"), expected[:1])
    for table in ({"id": ["p7", "p2", "p7"]}, expected):
        pd.testing.assert_frame_equal(prepared.predict(table), expected)
    with pytest.raises(mltk.MltkError, match="no node 'q1'"):
        prepared.predict(["p1", "q1"])


def test_a_request_names_nodes_and_no_route_does(graph, stored):
    _, data, whole = graph
    client = TestClient(mltk.make_app(stored / "nodes", graph=data))
    answers = client.post("/predict", json=whole["id"].tolist()).json()
    assert [answer["prediction"] for answer in answers] == whole["prediction"].tolist()
    assert client.post("/predict", json={"ID": whole["id"][3]}).json() == answers[3]
    for wrong in ("nobody", {"name": "p1"}, [["p1"]], None):
        assert client.post("/predict", json=[wrong]).status_code == 422
    assert not any('"p0"' in client.get(path).text for path in ("/models", "/openapi.json"))


def test_an_id_that_two_graphs_have_is_refused(graph):
    nodes = pd.read_csv(graph[1] / "nodes.csv")[:4].assign(id=[*"abac"], graph=[0, 0, 1, 1])
    edges = pd.DataFrame({"graph": [0, 1], "source": ["a", "a"], "target": ["b", "c"]})
    prepared = graph[0].prepare({"nodes": nodes, "edges": edges})
    assert len(prepared.predict(["b", "c"])) == 2
    with pytest.raises(mltk.MltkError, match="Several graphs have a node 'a'"):
        prepared.predict("a")


@pytest.mark.parametrize("name", ["table", "graphs"])
def test_other_models_take_no_graph(stored, graph, name):
    with pytest.raises(mltk.MltkError, match="answers for each node"):
        mltk.load(stored / name).prepare(graph[1])
