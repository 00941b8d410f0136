"""`gnn` against the same networks in PyTorch Geometric."""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from common import arguments
from graphs import SOLUBILITY
from torch import Tensor, nn
from torch_geometric import nn as pyg
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.utils import add_remaining_self_loops, to_torch_csr_tensor

import mltk
from mltk.core.onnx.sessions import Session
from mltk.core.runs.loading import load_run
from mltk.core.settings import ReadOptions
from mltk.core.timing import time_interleaved
from mltk.exports.onnx.assemble import Assembly
from mltk.plugins.kinds.graph import GraphOptions
from mltk.plugins.kinds.graph.sources import read_graphs

_EPOCHS, _WIDTH, _DROPOUT = 20, 64, 0.7


class Citations(nn.Module):
    """For one `fixed` graph, the normalised adjacency or the self-loops are made once.

    Features and adjacency are then CSR tensors, the quickest form, and dropout draws for the
    entries alone. Otherwise it takes any graph, as dense features and a list of edges.
    """

    def __init__(self, conv: str, features: int, fixed: bool = True) -> None:
        super().__init__()
        if conv == "gcn":
            self.first = pyg.GCNConv(features, _WIDTH, cached=fixed)
            self.second = pyg.GCNConv(_WIDTH, 7, cached=fixed)
        else:
            self.first = pyg.GATConv(features, 8, 8, dropout=_DROPOUT, add_self_loops=not fixed)
            self.second = pyg.GATConv(_WIDTH, 7, dropout=_DROPOUT, add_self_loops=not fixed)
        self.dropout = nn.Dropout(_DROPOUT)

    def forward(self, graph: Data) -> Tensor:
        x = graph.x
        if self.training:
            values = self.dropout(x.values())
            x = torch.sparse_csr_tensor(x.crow_indices(), x.col_indices(), values, x.shape)
        hidden = self.first(x, graph.edge_index).relu()
        return self.second(self.dropout(hidden), graph.edge_index)


class Molecules(nn.Module):
    def __init__(self, features: int) -> None:
        super().__init__()

        def mlp(outputs: int) -> nn.Module:
            return nn.Sequential(nn.Linear(_WIDTH, _WIDTH), nn.ReLU(), nn.Linear(_WIDTH, outputs))

        self.features, self.answer, self.dropout = (
            nn.Linear(features, _WIDTH),
            mlp(1),
            nn.Dropout(0.1),
        )
        self.layers = nn.ModuleList(pyg.GINConv(mlp(_WIDTH), train_eps=True) for _ in range(3))
        self.norms = nn.ModuleList(nn.BatchNorm1d(_WIDTH) for _ in range(3))

    def forward(self, graphs: Data) -> Tensor:
        states = self.features(graphs.x)
        for layer, norm in zip(self.layers, self.norms, strict=True):
            states = states + self.dropout(norm(layer(states, graphs.edge_index)).relu())
        return self.answer(pyg.global_add_pool(states, graphs.batch))


def as_data(nodes: Any, edges: Any) -> Data:
    both_ways = torch.from_numpy(np.hstack([edges, edges[::-1]]))
    return Data(torch.from_numpy(nodes), both_ways, y=torch.zeros(1, 1))


def peer_epoch(model: nn.Module, train: Any, valid: Any, loss: Callable[..., Tensor]) -> float:
    optimizer, stamps = torch.optim.Adam(model.parameters()), [time.perf_counter()]
    for _ in range(_EPOCHS):
        for batch in train:
            optimizer.zero_grad()
            loss(model.train()(batch)).backward()
            optimizer.step()
        with torch.no_grad():
            for batch in valid:
                loss(model.eval()(batch))
        stamps.append(time.perf_counter())
    return 1000 * float(np.median(np.diff(stamps)))


def compare(name: str, run: mltk.Run, epoch: float, peers: dict[str, Any], feeds: Any) -> None:
    ours = 1000 * np.median(np.diff([line["seconds"] for line in run.history]))
    assembly = Assembly(load_run(run))
    network, whole = (
        Session(trial.proto.SerializeToString(), threads=torch.get_num_threads())
        for trial in (assembly.network(), assembly.whole(assembly.trained.spec.head))
    )
    calls = {
        **peers,
        "network": partial(network.run, assembly.tensors(feeds)),
        "whole file": partial(whole.run, feeds),
    }
    with torch.inference_mode():
        times = ", ".join(f"{label} {ms:.3f}" for label, ms in time_interleaved(calls).items())
    print(f"{name}: an epoch {ours:.0f} ms against {epoch:.0f}; a call, ms: {times}", flush=True)


def against_peer(data: Path, folder: str) -> None:
    train = partial(mltk.train, "gnn", out=folder, overwrite=True, epochs=_EPOCHS)
    for conv in ("gcn", "gat"):
        run = train(data / "cora", conv=conv)
        model = mltk.load(mltk.export(run))
        [block] = model.spec.preprocessor.stream(data / "cora", ReadOptions(), [])
        prepared, node = model.prepare(data / "cora"), block.columns["id"][0]
        graph, peer = as_data(**block.feeds), Citations(conv, block.feeds["nodes"].shape[1])
        graph.x = graph.x.to_sparse_csr()
        graph.edge_index = to_torch_csr_tensor(add_remaining_self_loops(graph.edge_index)[0])
        epoch = peer_epoch(peer, [graph], [graph], lambda y: y[:140].logsumexp(1).mean())
        uncached = Citations(conv, block.feeds["nodes"].shape[1], fixed=False).eval()
        peers = {
            "PyTorch Geometric, prepared": partial(peer.eval(), graph),
            "from the file's inputs": partial(uncached, as_data(**block.feeds)),
            "mltk, prepared": prepared.predict,
            "mltk, prepared, one node": partial(prepared.predict, node),
        }
        compare(f"Cora, {conv}", run, epoch, peers, block.feeds)

    table = pd.read_csv(data / "esol/delaney-processed.csv")
    found = [
        read_graphs(table[i : i + 1], ReadOptions(), GraphOptions(), []).context
        for i in table.index
    ]
    graphs = [as_data(one.nodes.values, one.edges) for one in found]
    run, peer = train(table, **SOLUBILITY), Molecules(graphs[0].x.shape[1])
    held = run.metrics["valid"]["examples"]
    loaders = DataLoader(graphs[held:], 32, shuffle=True), DataLoader(graphs[:held], 128)
    usual = sorted(found, key=lambda one: one.count)[len(found) // 2]
    feeds = {"nodes": usual.nodes.values, "edges": usual.edges, "graph": usual.graph}
    epoch = peer_epoch(peer, *loaders, lambda y: y.square().mean())
    call = partial(peer.eval(), as_data(usual.nodes.values, usual.edges))
    compare("ESOL, gin", run, epoch, {"PyTorch Geometric": call}, feeds)


def main() -> None:
    given = arguments(__doc__, []).parse_args()
    with tempfile.TemporaryDirectory() as folder:
        against_peer(given.data, f"{folder}/run")


if __name__ == "__main__":
    main()
