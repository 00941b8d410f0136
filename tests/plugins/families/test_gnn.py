"""The graph convolutions against dense formulas and PyTorch Geometric, in both of their forms."""

import itertools
import warnings
from dataclasses import replace

import numpy as np
import onnxruntime as ort
import pandas as pd
import pytest
import scipy.optimize
import scipy.sparse
import scipy.special
import torch

import mltk
from mltk.core.runs import store
from mltk.plugins import GraphShape, to_onnx
from mltk.plugins.families import gnn
from mltk.plugins.families.gnn.adjacency import EllpackAdjacency, SparseAdjacency
from mltk.plugins.families.gnn.convolutions import CONVOLUTIONS
from mltk.plugins.families.gnn.convolutions.spectral import Basis
from mltk.plugins.families.gnn.model import GNN
from mltk.plugins.families.gnn.readout import Membership, soft_topk
from mltk.plugins.families.gnn.sparse import Sparse

with warnings.catch_warnings(action="ignore"):
    from torch_geometric import nn as pyg

N, D, OUT = 30, 5, 8
SHAPE = GraphShape(tuple("abcde"), 1.0, False, N, 4.0, fixed=True)
OPTIONS = gnn.Options(width=OUT, heads=2, hops=3, frequencies=N, dropout=0)
FORMS = {
    "sparse": SparseAdjacency,
    "ellpack": lambda *graph: EllpackAdjacency(*graph[:3], 4, *graph[3:]),
}
FREE = [name for name in CONVOLUTIONS if name != "spectral"]


def random_graph(seed=0, *, weighted=True, directed=False, count=N):
    """`matrix[i, j]` weighs the edge from j to i. Node 0 is a hub, and the last is isolated."""
    random = np.random.default_rng(seed)
    matrix = 1.0 * (random.random((count, count)) < 0.08)
    matrix[0, : count - 3] = 1
    matrix *= random.uniform(0.2, 2, matrix.shape) if weighted else 1
    matrix = matrix if directed else np.maximum(matrix, matrix.T)
    matrix[-1] = matrix[:, -1] = 0
    np.fill_diagonal(matrix, 0)
    return torch.tensor(matrix).float(), torch.tensor(random.normal(size=(count, D))).float()


def tensors(matrix):
    looped = matrix + torch.eye(len(matrix))
    target, source = looped.nonzero().T
    return torch.stack([source, target]), looped[target, source], len(matrix)


def shaken(module):
    torch.manual_seed(0)
    for parameter in module.parameters():
        parameter.data.normal_(0, 0.5)
    return module.eval()


def directed_messages(layer, matrix, x, start):
    """`messages[i, j]` goes from j to i."""
    messages, others = start.relu() * matrix[..., None], 1 - torch.eye(N)
    for _ in range(3):
        onward = torch.einsum("ik,jkd->ijd", others, messages)
        messages = (start + onward @ layer.messages).relu() * matrix[..., None]
    return x @ layer.own + messages.sum(1) @ layer.received


def dense(name, layer, matrix, x):
    looped = matrix + torch.eye(N)
    degrees = looped.sum(1)
    normalised = looped / degrees.outer(degrees).sqrt()
    if name == "gcn":
        return normalised @ x @ layer.weight
    if name == "nn4g":
        return x @ layer.weight[:, :OUT] + matrix @ x @ layer.weight[:, OUT:]
    if name == "gin":
        summed = (1 + layer.eps) * x + matrix @ x
        return (summed @ layer.first + layer.first_bias).relu() @ layer.second
    if name == "dmpnn":
        return directed_messages(layer, matrix, x, (x @ layer.nodes).expand(N, N, OUT))
    if name == "cheb":
        own = torch.where(matrix.sum(1) > 0, matrix.sum(1), 1)
        powers = [torch.eye(N), -matrix / own.outer(own).sqrt()]
        for _ in range(2):
            powers.append(2 * powers[1] @ powers[-1] - powers[-2])
        return sum(t @ x @ w for t, w in zip(powers, layer.weight.split(OUT, 1), strict=True))
    if name == "gat":
        heads = []
        for w, a, b in zip(layer.weight.chunk(2, 1), layer.sending, layer.receiving, strict=True):
            scores = torch.nn.functional.leaky_relu((x @ w @ b)[:, None] + x @ w @ a, 0.2)
            heads.append((scores + looped.log()).softmax(1) @ x @ w)
        return torch.cat(heads, 1)
    if name == "monet":
        pairs = torch.stack(torch.broadcast_tensors(degrees, degrees[:, None]), 2) ** -0.5
        u, total = layer.coordinates(pairs).tanh(), 0
        for mu, s, w in zip(
            layer.centres, layer.sharpness, layer.weight.split(OUT, 1), strict=True
        ):
            total += (torch.exp(-0.5 * (((u - mu) * s) ** 2).sum(2)) * looped) @ x @ w
        return total / degrees[:, None]
    values, vectors = np.linalg.eigh((torch.eye(N) - normalised).double().numpy())
    knots, mapped = np.linspace(0, values.max(), 8), (x @ layer.weight).numpy()
    gains = np.stack([np.interp(values, knots, line) for line in layer.filter.T.numpy()], 1)
    return torch.tensor(vectors @ (gains * (vectors.T @ mapped)) + layer.gain.numpy() * mapped)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("name", "directed"), [*itertools.product(FREE, (False, True)), ("spectral", False)]
)
@torch.no_grad()
def test_against_dense_matrices(name, directed, form):
    matrix, x = random_graph(directed=directed)
    layer, graph = shaken(CONVOLUTIONS[name](D, OUT, OPTIONS, SHAPE)), FORMS[form](*tensors(matrix))
    if name == "spectral":
        basis = Basis(OPTIONS, SHAPE)
        basis.solve(*tensors(matrix)[:2])
        graph.basis = basis.vectors, basis.knots
    wanted = dense(name, layer, matrix, x) + layer.bias
    np.testing.assert_allclose(layer(x, graph), wanted, atol=1e-4, rtol=1e-4)


def twin(name, layer, graph):
    """PyTorch Geometric's layer with the same weights, as a function of the nodes."""
    looped = torch.stack([graph.source, graph.target])
    edges = looped[:, graph.source != graph.target]
    if name == "gin":
        mlp = torch.nn.Sequential(
            torch.nn.Linear(D, OUT), torch.nn.ReLU(), torch.nn.Linear(OUT, OUT)
        )
        peer = pyg.GINConv(mlp, layer.eps.item())
        values = {"nn.0.weight": layer.first.T, "nn.0.bias": layer.first_bias, "eps": peer.eps}
        peer.load_state_dict(values | {"nn.2.weight": layer.second.T, "nn.2.bias": layer.bias})
        return lambda x: peer(x, edges)
    if name == "monet":
        peer = pyg.GMMConv(D, OUT, 2, 3, root_weight=False)
        peer.root = None  # It forgets to say so itself.
        values = {"g": layer.weight, "mu": layer.centres, "sigma": 1 / layer.sharpness}
        peer.load_state_dict(values | {"bias": layer.bias})
        places = layer.coordinates(graph.degrees[looped.T] ** -0.5).tanh()
        return lambda x: peer(x, looped, places)
    parts = [part.T for part in layer.weight.split(OUT, 1)]
    values = {"lin.weight": parts[0], "bias": layer.bias}
    if name == "gcn":
        peer = pyg.GCNConv(D, OUT)
    elif name == "gat":
        peer = pyg.GATConv(D, OUT // 2, 2)
        values |= {"att_src": layer.sending[None], "att_dst": layer.receiving[None]}
    elif name == "cheb":
        peer = pyg.ChebConv(D, OUT, 4)
        values = {f"lins.{k}.weight": part for k, part in enumerate(parts)} | {"bias": layer.bias}
    else:
        peer = pyg.GraphConv(D, OUT)
        values = {
            "lin_root.weight": parts[0],
            "lin_rel.weight": parts[1],
            "lin_rel.bias": layer.bias,
        }
    peer.load_state_dict(values)
    return lambda x: peer(x, edges, **{"lambda_max": 2.0} if name == "cheb" else {})


@pytest.mark.parametrize("form", ["sparse", "ellpack"])
@pytest.mark.parametrize("name", ["gin", "gat", "monet", "dmpnn"])
@torch.no_grad()
def test_edge_features_against_pytorch_geometric_or_a_dense_formula(name, form):
    matrix, x = random_graph(weighted=False, directed=True)
    looped, weights, _ = tensors(matrix)
    every = torch.randn(N, N, 3, generator=torch.Generator().manual_seed(0)) * matrix[..., None]
    features, real = every[looped[1], looped[0]], looped[0] != looped[1]
    layer = shaken(CONVOLUTIONS[name](D, OUT, OPTIONS, replace(SHAPE, edge_features=tuple("uvw"))))
    if name == "gin":
        peer = pyg.GINEConv(torch.nn.Identity(), layer.eps.item())
        summed = peer(x, looped[:, real], features[real] @ layer.edges)
        wanted = (summed @ layer.first + layer.first_bias).relu() @ layer.second
    elif name == "gat":
        peer = pyg.GATConv(D, OUT // 2, 2, edge_dim=3, fill_value=0.0, bias=False)
        values = {"att_src": layer.sending[None], "att_dst": layer.receiving[None]}
        values |= {"lin_edge.weight": layer.edges.T.repeat_interleave(OUT // 2, 0)}
        values |= {"att_edge": torch.full((1, 2, OUT // 2), 2 / OUT), "lin.weight": layer.weight.T}
        peer.load_state_dict(values)
        wanted = peer(x, looped[:, real], features[real])
    elif name == "monet":
        peer = pyg.GMMConv(D, OUT, 2, 3, root_weight=False, bias=False)
        peer.root = None
        peer.load_state_dict({"g": layer.weight, "mu": layer.centres, "sigma": 1 / layer.sharpness})
        degrees = (1 + matrix.sum(1))[looped.T]
        wanted = peer(x, looped, layer.coordinates(torch.cat([degrees**-0.5, features], 1)).tanh())
    else:
        wanted = directed_messages(layer, matrix, x, x @ layer.nodes + every @ layer.edges)
    graph = FORMS[form](looped, weights, N, features)
    torch.testing.assert_close(layer(x, graph), wanted + layer.bias, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("name", [name for name in FREE if name != "dmpnn"])
def test_values_and_gradients_against_pytorch_geometric(name):
    matrix, x = random_graph(weighted=False)
    layer = shaken(CONVOLUTIONS[name](D, OUT, OPTIONS, SHAPE))
    graph, x = SparseAdjacency(*tensors(matrix)), x.requires_grad_()
    ours, theirs = layer(x, graph), twin(name, layer, graph)(x)
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
    gradients = [torch.autograd.grad(y.sin().sum(), x)[0] for y in (ours, theirs)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


def test_the_sparse_product_has_two_derivatives():
    matrix, x = (tensor.double() for tensor in random_graph(directed=True, count=8))
    sparse = Sparse.of(matrix)
    torch.testing.assert_close(sparse @ x, matrix @ x)
    inputs = (sparse.entries.requires_grad_(), x.requires_grad_())
    assert torch.autograd.gradcheck(sparse.pattern.matmul, inputs)
    assert torch.autograd.gradgradcheck(sparse.pattern.matmul, inputs)


@pytest.mark.parametrize("form", FORMS)
def test_attention_survives_huge_scores_and_an_overflow_stays_local(form):
    matrix, x = random_graph()
    graph = FORMS[form](*tensors(matrix))
    layer = shaken(CONVOLUTIONS["gat"](D, OUT, OPTIONS, SHAPE))
    assert layer(1e4 * x, graph).isfinite().all()
    x[5] = torch.inf
    spoilt = ~graph.sum_neighbours(x, graph.weights).isfinite().all(1)
    assert spoilt.tolist() == ((matrix + torch.eye(N))[:, 5] > 0).tolist()


def test_edges_that_all_weigh_one_are_summed_without_their_weights():
    matrix, x = random_graph(weighted=False)
    graph = EllpackAdjacency(*tensors(matrix), 4)
    graph.unit_weights = graph.weights
    torch.testing.assert_close(graph.sum_neighbours(x, graph.weights), matrix @ x + x)
    torch.testing.assert_close(graph.sum_neighbours(x, graph.without_loops()), matrix @ x)


@pytest.mark.parametrize("form", FORMS)
def test_a_graphs_sum_takes_its_own_nodes_wherever_they_are(form):
    sizes = torch.tensor([0, 1, 16, 0, 17, 50, 0])
    owners, x = torch.repeat_interleave(sizes)[torch.randperm(84)], torch.randn(84, D)
    x[owners == 4] = torch.inf
    members = Membership(FORMS[form](*tensors(torch.zeros(84, 84))), owners, sizes)
    expected = torch.stack([x[owners == number].sum(0) for number in range(7)])
    torch.testing.assert_close(members.reduce(x, "sum"), expected)


def test_soft_top_against_a_root_finder():
    scores = torch.tensor([0.3, 2, -1, 0.5, 1.2, -2, 0.1, 9, -9, -9, 9, 1])[:, None]
    graph = torch.tensor([0] * 7 + [1] * 4 + [2])
    members = Membership(SparseAdjacency(*tensors(torch.zeros(12, 12))), graph, graph.bincount())
    chosen, first = soft_topk(scores, members, 2)[:, 0], scores[:7, 0].numpy()
    root = scipy.optimize.brentq(lambda t: scipy.special.expit(first - t).sum() - 2, -9, 9)
    np.testing.assert_allclose(chosen[:7], scipy.special.expit(first - root), atol=1e-3)
    np.testing.assert_allclose(chosen[7:], [1, 0, 0, 1, 1], atol=0.08)


@pytest.mark.parametrize(
    ("conv", "readout"), list(zip(FREE, itertools.cycle(["sum", "mean", "max", "topk"])))
)
@torch.no_grad()
def test_order_and_company_change_nothing(conv, readout):
    options, whole = replace(OPTIONS, conv=conv, readout=readout), replace(SHAPE, whole=True)
    (matrix, x), (other, y) = random_graph(1), random_graph(2)
    order, everyone = torch.randperm(N), torch.arange(N)
    model = GNN(gnn.with_defaults(options, SHAPE), SHAPE, 3).eval()
    moved = model(x[order], *tensors(matrix[order][:, order])[:2], everyone)
    torch.testing.assert_close(moved, model(x, *tensors(matrix)[:2], everyone)[order])

    model, order = GNN(gnn.with_defaults(options, whole), whole, 3).eval(), torch.randperm(2 * N)
    alone = model(x, *tensors(matrix)[:2], 0 * everyone, torch.tensor([N]))
    both = tensors(torch.block_diag(other, matrix)[order][:, order])[:2]
    together = model(torch.cat([y, x])[order], *both, order // N, torch.tensor([N, N]))
    torch.testing.assert_close(together[1:], alone)


def test_twenty_repeats_on_several_threads_agree_with_scipy():
    class Sum(torch.nn.Module):
        def forward(self, nodes, edges, weights):
            graph = EllpackAdjacency(edges, weights, nodes.shape[0], 8)
            return graph.sum_neighbours(nodes, graph.weights)

    matrix, x = random_graph()
    example = dict(zip(("nodes", "edges", "weights"), (x, *tensors(matrix)), strict=False))
    settings = ort.SessionOptions()
    settings.intra_op_num_threads = 4
    proto = to_onnx(Sum(), example, free={"edges": [1]}).proto
    session = ort.InferenceSession(proto.SerializeToString(), settings)
    random, count = np.random.default_rng(0), 5000
    ends = (count * random.random((2, 200_000)) ** 3).astype(int)  # Some nodes are hubs.
    big = scipy.sparse.coo_array((random.random(200_000), tuple(ends)), (count, count))
    big = (big.tocsr() + scipy.sparse.eye_array(count)).tocoo()
    feeds = {
        "nodes": random.normal(size=(count, D)).astype(np.float32),
        "edges": np.stack([big.col, big.row]).astype(np.int64),
        "weights": big.data.astype(np.float32),
    }
    first, *rest = (session.run(None, feeds)[0] for _ in range(20))
    np.testing.assert_allclose(first, big @ feeds["nodes"], atol=2e-3, rtol=1e-4)
    assert all(np.array_equal(first, again) for again in rest)


def test_a_bag_of_words_trains_sparse_and_exports_dense():
    random = np.random.default_rng(0)
    topic = np.arange(90) % 3
    words = random.random((90, 150)) < np.where(np.arange(150) % 3 == topic[:, None], 0.15, 0.01)
    nodes = pd.DataFrame(1 * words).add_prefix("w").assign(label=np.array(list("abc"))[topic])
    data = {"nodes": nodes, "edges": [(i, i + 3) for i in range(87)]}
    run = mltk.train("gnn", data, conv="gat", epochs=40)
    assert mltk.load(mltk.export(run)).evaluate(data)["accuracy"] > 0.95


def test_spectral_takes_new_features_and_refuses_another_graph(caplog):
    run = mltk.train("gnn", conv="spectral", epochs=20)
    assert "tied to the training graph" in caplog.text
    model = mltk.load(mltk.export(run))
    nodes, edges = (pd.read_csv(store.example(run.path) / f"{n}.csv") for n in ("nodes", "edges"))
    turned = edges.rename(columns={"source": "target", "target": "source"}).sample(frac=1)
    assert model.evaluate({"nodes": nodes.assign(town="north"), "edges": turned})["accuracy"] > 0.9
    for data in ((nodes, edges[1:]), (nodes[::-1], edges), (nodes[:5], [])):
        with pytest.raises(mltk.MltkError, match="tied to the graph that it was trained on"):
            model.predict(dict(zip(("nodes", "edges"), data, strict=True)))
    with pytest.raises(mltk.MltkError, match="not for whole graphs"):
        mltk.train(
            "gnn", pd.DataFrame({"smiles": ["C", "CC"] * 9, "y": range(18)}), conv="spectral"
        )
