"""The graph builder and the joiner, against numpy."""

import subprocess
import sys

import numpy as np
import onnx

from mltk.core.onnx.builder import GraphBuilder, do_while, if_else
from mltk.core.onnx.joining import extract, include
from mltk.core.onnx.ports import Port
from mltk.core.onnx.sessions import Session

X = np.float32([1, -2, 3])


def _vector(name):
    return Port(name, "float32", ("batch",))


def _run(model, **feeds):
    onnx.checker.check_model(model, full_check=True)
    return {k: v.tolist() for k, v in Session(model.SerializeToString()).run(feeds).items()}


def _scaling(source, factor, result="mltk/scaled"):
    graph = GraphBuilder("front")
    graph.output(graph.input(_vector(source)) * factor, _vector(result))
    return graph.model()


def test_values_and_plain_nodes_mix():
    graph = GraphBuilder("test")
    x = graph.input(_vector("x"))
    clipped = graph.op("Clip", X[:1] - x, "", np.float32(2))
    graph.output(graph.op("Softmax", clipped, axis=np.int64(0)).op("Log") - clipped, _vector("y"))
    expected = -np.log(np.exp(np.minimum(1 - X, 2)).sum())
    np.testing.assert_allclose(_run(graph.model(), x=X)["y"], [expected] * 3, rtol=1e-6)


def test_models_with_the_same_inner_names_lie_side_by_side_and_share_inputs():
    graph, twice = GraphBuilder("test"), _scaling("a", 2.0)
    before = twice.SerializeToString()
    [left] = include(graph, twice, "left")
    include(graph, _scaling("b", 10.0), "right")
    [again] = include(graph, twice, "again")
    graph.output(left + graph.named["mltk/right/scaled"] + again, _vector("y"))
    assert [value.name for value in graph.model().graph.input] == ["a", "b"]
    assert _run(graph.model(), a=X, b=X + 1)["y"] == (4 * X + 10 * (X + 1)).tolist()
    assert twice.SerializeToString() == before


def test_a_model_takes_what_an_earlier_one_gave_by_name_and_can_be_cut_off_again():
    graph = GraphBuilder("test")
    include(graph, _scaling("a", 2.0, "between"))
    graph.output(include(graph, _scaling("between", 3.0), "second")[0], _vector("y"))
    assert _run(graph.model(), a=X) == {"y": (6 * X).tolist()}
    part = extract(graph.model(), [_vector("between")], ["y"])
    assert _run(part, between=X) == {"y": (3 * X).tolist()}


def test_a_model_is_repeated_in_a_loop_and_then_a_branch_is_taken():
    graph, twice = GraphBuilder("test"), _scaling("a", 2.0)

    def step(iteration, x):
        return [iteration < 2, *include(x.graph, twice, "step", x)]

    [x] = do_while(step, graph.input(_vector("x")))
    graph.output(if_else(x.max() > 0.0, lambda x: x + 1.0, x), _vector("y"))
    outer = GraphBuilder("outer")
    outer.output(include(outer, graph.model(), "inner")[0], _vector("y"))
    assert _run(outer.model(), x=X)["y"] == (8 * X + 1).tolist()
    assert _run(outer.model(), x=-abs(X))["y"] == (-8 * abs(X)).tolist()


def test_sympy_is_imported_only_when_onnx_ir_needs_it():
    program = """
import sys
from mltk.core.onnx.builder import GraphBuilder, Port, ir
graph = GraphBuilder("test")
graph.input(Port("x", "float32", ("batch",)))
ir.from_proto(graph.model(pruned=True))
assert "sympy" not in sys.modules
assert (ir.SymbolicDim("n") + 1).evaluate({"n": 2}) == 3
"""
    subprocess.run([sys.executable, "-c", program], check=True)
