"""Every kind of attention against a dense formula, and against its contract."""

import math

import pytest
import torch
from torch.nn.functional import elu, normalize
from torch.utils._python_dispatch import TorchDispatchMode

from mltk import MltkError
from mltk.core import registry
from mltk.exports.checks.attention import attention_checks
from mltk.plugins import AttentionSpec, make_attention

NAMES = [e.name for e in registry.entries(registry.ATTENTION).values() if e.package == "mltk-onnx"]
SLOW = ("cluster", "mixed", "sinkhorn")  # To convert.
CAUSAL = ["additive", "full", "linear", "local", "mixed", "performer", "strided", "synthesizer"]
CHEAP = sorted(set(NAMES) - {"additive", "full", "synthesizer"})
SIZE, WINDOW, STRIDE = 8, 3, 5


def made(name, **settings):
    torch.manual_seed(0)
    usual = {"heads": 4, "size": SIZE, "length": 80, "window": WINDOW, "stride": STRIDE, "slots": 4}
    return make_attention(name, AttentionSpec(**usual | settings)).eval()


def dense(name, layer, head, q, k):
    """The N x N weights of one head on one sequence with no padding."""
    count, causal = len(q), layer.spec.causal
    i, j = torch.arange(count)[:, None], torch.arange(count)
    scores, allowed = q @ k.T / math.sqrt(SIZE), (j <= i) | (not causal)
    if name == "mixed":
        names = (
            ["local", "strided", "linear", "local"]
            if causal
            else ["local", "strided", "global", "linear"]
        )
        return dense(names[head], layer.by_head[head], 0, q, k)
    if name == "global":
        added = layer.tokens[head]
        seen = (added @ k.T / math.sqrt(SIZE)).softmax(1)
        return (q @ (seen @ k + added).T / math.sqrt(SIZE)).softmax(1) @ seen
    if name == "linformer":
        projection = layer.projection[:count].T
        return (q @ (projection @ k).T / math.sqrt(SIZE)).softmax(1) @ projection
    if name == "linear":
        scores = ((elu(q) + 1) @ (elu(k) + 1).T).log()
    elif name == "performer":
        a, b = (
            (x @ layer.directions - x.square().sum(1, True) / 2 / SIZE**0.5).exp() for x in (q, k)
        )
        scores = (a @ b.T).log()
    elif name == "additive":
        scores = torch.einsum("ijd,d->ij", torch.tanh(q[:, None] + k), layer.weights[head, :, 0])
    elif name == "synthesizer":
        scores = layer.bias[head, :count, :count]
    elif name == "local":
        allowed &= (i - j).abs() <= WINDOW
    elif name == "strided":
        allowed &= (i - j) % STRIDE == 0
    elif name == "cluster":
        cluster = ((q + k) @ layer.centres[head].T).argmax(1)
        same = cluster[:, None] == cluster
        rank = (same & (j < i)).sum(1)
        allowed = same & ((rank[:, None] - rank).abs() <= WINDOW)
    elif name == "sinkhorn" and count > 2 * WINDOW:
        a, b = (
            normalize(torch.stack([p.sum(0) for p in x.split(2 * WINDOW)]), dim=1) for x in (q, k)
        )
        pairing = (a @ b.T / 0.25).exp().fill_diagonal_(0)
        for _ in range(4):
            pairing = pairing / pairing.sum(0)
            pairing = pairing / pairing.sum(1, True)
        block = j // (2 * WINDOW)
        allowed = (block[:, None] == block) | (pairing.argmax(1)[block][:, None] == block)
    return scores.masked_fill(~allowed, -torch.inf).softmax(1)


def test_there_are_twelve():
    assert len(NAMES) == 12


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize(
    ("name", "causal"), [(n, False) for n in NAMES] + [(n, True) for n in CAUSAL]
)
@torch.no_grad()
def test_against_the_dense_formula(name, causal, training):
    layer, lengths = made(name, causal=causal).train(training), [70, 1, 5, 6, 7, 33]
    q, k = torch.randn(2, len(lengths), 4, 70, SIZE)
    real = torch.arange(70) < torch.tensor(lengths)[:, None]
    weights = layer(q, k, torch.eye(70).expand(len(lengths), 4, -1, -1), real)
    for row, n in enumerate(lengths):
        assert not weights[row, :, :n, n:].any()  # Exactly none.
        for head in range(4):
            expected = dense(name, layer, head, q[row, head, :n], k[row, head, :n])
            torch.testing.assert_close(weights[row, head, :n, :n], expected, atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "causal"),
    [pytest.param(n, False, marks=[pytest.mark.matrix] * (n in SLOW)) for n in NAMES]
    + [pytest.param(n, True, marks=pytest.mark.matrix) for n in CAUSAL],
)
def test_keeps_the_contract(name, causal):
    steps = [
        step for title, step, _ in attention_checks(name) if title.startswith("causal") == causal
    ]
    assert len(steps) == 3
    for step in steps:
        step()


@pytest.mark.parametrize("name", CHEAP)
def test_a_cheap_variant_builds_no_square_matrix(name):
    sizes = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            assert "attention" not in str(function)  # The fused kernel would hide one.
            sizes.append(result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    layer, x = made(name, length=2048, window=16, stride=16), torch.randn(1, 4, 2048, SIZE)
    with Watch():
        layer(x, x, x, torch.ones(1, 2048, dtype=torch.bool))
    assert max(sizes) <= 4 * 2048**2 / 16


def test_performers_error_falls_as_features_grow():
    torch.manual_seed(1)
    inputs = (*(0.6 * torch.randn(3, 4, 4, 50, SIZE)), torch.ones(4, 50, dtype=torch.bool))
    exact = made("full")(*inputs)

    def error(features):
        spec = AttentionSpec(heads=4, size=SIZE, length=50, features=features)
        gaps = [(make_attention("performer", spec)(*inputs) - exact).norm() for _ in range(9)]
        return torch.stack(gaps).median() / exact.norm()

    few, more, many = map(error, (16, 256, 4096))
    assert few > 2 * more > 6 * many  # With no bias, 16 times the features give about a quarter.
    frame = normalize(made("performer").directions[:, :SIZE], dim=0)
    torch.testing.assert_close(frame.T @ frame, torch.eye(SIZE))


def test_the_sort_gets_a_gradient():
    q, k, v = torch.randn(3, 1, 4, 30, SIZE)
    real = torch.ones(1, 30, dtype=torch.bool)
    reached = []
    for training in (False, True):
        made("sinkhorn").train(training)(q.requires_grad_(), k, v, real)[:, :, 0].sum().backward()
        reached.append(bool(q.grad[:, :, 1:].any()))  # Other queries act through the sort alone.
    assert reached == [False, True]


def test_centroids_move_to_the_data():
    layer = made("cluster", centroids=True, length=6).train()
    points = torch.randn(SIZE) + 0.1 * torch.randn(1, 4, 40, SIZE)
    for _ in range(100):
        layer(points, points, points, torch.ones(1, 40, dtype=torch.bool))
    assert (normalize(points, dim=3) @ layer.centres.mT).amax(3).min() > 0.9


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        *(
            (name, {"causal": True}, "cannot be causal")
            for name in sorted(set(NAMES) - set(CAUSAL))
        ),
        ("mixed", {"causal": True, "mix": ("full", "global")}, "'global' cannot be causal"),
        ("synthesizer", {"length": 5000}, "--max-length 2048"),
        ("additive", {"length": 5000}, "1,024 positions at most"),
        ("performr", {}, "Did you mean 'performer'"),
    ],
)
def test_misuse(name, settings, message):
    with pytest.raises(MltkError, match=message):
        made(name, **settings)


def test_a_length_past_the_greatest():
    x = torch.zeros(1, 4, 81, SIZE)
    with pytest.raises(MltkError, match="80 positions at most, not 81"):
        made("linformer")(x, x, x, torch.ones(1, 81, dtype=torch.bool))


def test_a_third_partys_faults_are_found(install, cli):
    source = """
        from mltk.plugins import Attention

        class Careless(Attention):
            can_be_causal = True

            def forward(self, queries, keys, values, real):
                mixed = values.mean(2, keepdim=True).expand_as(values)
                return mixed if values.shape[2] > 4 else 2 * mixed
    """
    install("careless", "mltk.attention", "careless", source, ":Careless")
    assert "careless (careless)" in cli("plugins").stdout
    found = cli("check", "--attention", "careless", "--json", fails=True).json()
    assert [bool(row["problem"]) for row in found] == [False] + [True] * 5
