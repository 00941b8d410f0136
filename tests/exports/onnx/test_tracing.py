"""The direct converter: what it takes gives torch's answers, and it leaves the rest alone."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from mltk import MltkError
from mltk.core.onnx.sessions import Session
from mltk.exports.onnx import operators
from mltk.exports.onnx.convert import to_onnx
from mltk.exports.onnx.tracing import trace

torch.manual_seed(0)
W, STACK, ROWS = torch.randn(6, 6), torch.randn(6, 1, 4), torch.tensor([4, 0, 0])


def with_statistics(*layers):
    model = nn.Sequential(*layers)
    for name, value in model.state_dict().items():
        if "num_batches" not in name:
            value.uniform_(0.5, 1.5)
    return model.eval()


def as_image(*layers):
    model = with_statistics(*layers)
    return lambda x: model((x @ W.repeat(1, 15)).view(-1, 2, 5, 9)).flatten(1)


TAKEN = {
    "activations": lambda x: F.gelu(x).tanh() + F.silu(x) * x.relu() - x.sigmoid().log().neg(),
    "arithmetic": lambda x: (1 - x.abs().sqrt()) / 3 + 2 * x.square() @ W + x.exp().softmax(1),
    "types": lambda x: (x.double() * W[0] + (x.relu() == 0)).float(),
    "bounds": lambda x: x.clamp(-0.5, 1) + x.clamp(min=W[0]) + x.clamp(-W[1].abs(), W[2].abs()),
    "reductions": lambda x: x.sum(1, keepdim=True) + x[:, None].mean((1,)) * x.amax(1, True),
    "axes": lambda x: torch.baddbmm(STACK, x.T[:, :, None], STACK).transpose(0, 1).flatten(1),
    "columns": lambda x: torch.cat([x.index_select(1, ROWS), torch.addcmul(W[0], x, x)], dim=1),
    "tokens": lambda x: F.linear(x.reshape(-1, 2, 3), W[:, :3], W[0]),
    "layers": with_statistics(nn.BatchNorm1d(6), nn.Linear(6, 4), nn.BatchNorm1d(4), nn.Dropout()),
    "image": as_image(
        nn.Conv2d(2, 4, (3, 1), (1, 2), (1, 0), groups=2, bias=False),
        nn.BatchNorm2d(4),
        nn.MaxPool2d(2, ceil_mode=True),
    ),
}


def through_a_view(x):
    F.relu((doubled := 2 * x).view(-1, 2, 3), inplace=True)
    return doubled


LEFT = {
    "an unknown function": lambda x: x.cumsum(1),
    "an unknown argument": lambda x: F.gelu(x, approximate="tanh"),
    "a frozen shape": lambda x: x.view(x.shape[0], -1),
    "a frozen number": lambda x: x * x.shape[0],
    "a choice by value": lambda x: x if x.sum((0, 1)) else -x,
    "a way through numpy": lambda x: x + torch.tensor(x.numpy().max()),
    "a change in place": through_a_view,
    "noise": lambda x: x + torch.randn(6),
    "dropout": lambda x: F.dropout(x, 1e-9),
    "no batch": lambda x: x.T,
    "a column": lambda x: x[:, 0],
    "an index": lambda x: x[torch.tensor([0, 1, 2, 3, 4])],
    "a sum of everything": lambda x: x / x.sum(dim=None),
    "another type": lambda x: (x[:, None] * W.bfloat16()).float() + x.view(torch.int32)[:, None],
    "a type with no kernel": lambda x: (x == 0) + (x == 1),
    "a list": lambda x: [x + 1],
    "padding by name": as_image(nn.Conv2d(2, 4, 3, padding="same")),
    "a pool with no stride": lambda x: F.max_pool2d(x.view(-1, 1, 2, 3), 2),
    "a convolution's defaults": lambda x: F.conv2d(
        x.view(-1, 1, 2, 3), W[None, None, :2, :2], None
    ),
    "a norm with no gain": with_statistics(nn.Linear(6, 4), nn.BatchNorm1d(4, affine=False)),
}


@pytest.mark.parametrize("name", TAKEN)
def test_the_graph_gives_torchs_answers_at_any_batch_size(name):
    proto = trace(TAKEN[name], {"x": torch.randn(5, 6)}, ["y"])
    session = Session(proto.SerializeToString(), threads=1)
    for x in (torch.randn(1, 6), torch.randn(40, 6)):
        expected = TAKEN[name](x).detach().numpy()
        np.testing.assert_allclose(session.run({"x": x.numpy()})["y"], expected, 1e-4, 1e-4)


@pytest.mark.parametrize("name", LEFT)
def test_anything_else_is_left_to_torch_export(name):
    with pytest.raises(operators.UnsupportedError):
        trace(LEFT[name], {"x": torch.randn(5, 6)}, ["y"])


def test_a_fault_in_a_translation_is_shown(monkeypatch):
    monkeypatch.setitem(operators._OPERATORS, "relu", lambda graph, x, inplace: 1 / 0)
    with pytest.raises(MltkError, match="division by zero"):
        to_onnx(nn.ReLU(), {"x": torch.randn(5, 6)})


def test_a_table_trains_and_exports_without_torchs_compiler(python):
    program = """
        import sys, mltk
        from mltk.core.analysis.report import page
        page.write = lambda *arguments: None
        mltk.export(mltk.train("mlp", epochs=1))
        print(*{"torch._dynamo", "onnxscript"} & set(sys.modules))
    """
    assert not python(program).strip()


def test_a_norm_is_folded_and_a_tied_weight_is_stored_once():
    layer = nn.Linear(6, 6)
    model = with_statistics(layer, layer, nn.Linear(6, 2), nn.BatchNorm1d(2))
    graph = trace(model, {"x": torch.randn(5, 6)}, ["y"]).graph
    assert [node.op_type for node in graph.node] == ["Gemm", "Gemm", "Gemm", "Identity"]
    assert len(graph.initializer) == 4
