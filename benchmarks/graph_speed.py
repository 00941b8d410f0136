"""`gnn` against the same networks in PyTorch Geometric, and its cost on a million edges."""

import os
import subprocess
import sys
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

import mltk
from mltk.core.kinds.graph.options import GraphOptions
from mltk.core.kinds.graph.sources import read_graphs
from mltk.core.sessions import Session
from mltk.core.settings import Reading
from mltk.core.trained import load_trained
from mltk.exports.assemble import Assembly
from mltk.exports.bench import race

_EPOCHS, _WIDTH = 20, 64


class Citations(nn.Module):
    def __init__(self, conv: str, features: int) -> None:
        super().__init__()
        self.first = pyg.GCNConv(features, _WIDTH) if conv == "gcn" else pyg.GATConv(features, 8, 8)
        self.second = (pyg.GCNConv if conv == "gcn" else pyg.GATConv)(_WIDTH, 7)
        self.dropout = nn.Dropout(0.6)

    def forward(self, graph: Data) -> Tensor:
        hidden = self.first(self.dropout(graph.x), graph.edge_index).relu()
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
    optimiser, stamps = torch.optim.Adam(model.parameters()), [time.perf_counter()]
    for _ in range(_EPOCHS):
        for batch in train:
            optimiser.zero_grad()
            loss(model.train()(batch)).backward()
            optimiser.step()
        with torch.no_grad():
            for batch in valid:
                loss(model.eval()(batch))
        stamps.append(time.perf_counter())
    return 1000 * float(np.median(np.diff(stamps)))


def compare(name: str, run: mltk.Run, peer: nn.Module, epoch: float, feeds: Any) -> None:
    ours = 1000 * np.median(np.diff([line["seconds"] for line in run.history]))
    assembly = Assembly(load_trained(run))
    network, whole = (
        Session(trial.proto.SerializeToString(), threads=torch.get_num_threads())
        for trial in (assembly.network(), assembly.whole(assembly.trained.blueprint.head))
    )
    calls = {
        "PyTorch Geometric": partial(peer.eval(), as_data(feeds["nodes"], feeds["edges"])),
        "network": partial(network.run, assembly.tensors(feeds)),
        "whole file": partial(whole.run, feeds),
    }
    with torch.inference_mode():
        times = ", ".join(f"{label} {ms:.3f}" for label, ms in race(calls).items())
    print(f"{name}: an epoch {ours:.0f} ms against {epoch:.0f}; a call, ms: {times}", flush=True)


def against_peer(data: Path, folder: str) -> None:
    train = partial(mltk.train, "gnn", out=folder, overwrite=True, epochs=_EPOCHS)
    for conv in ("gcn", "gat"):
        run = train(data / "cora", conv=conv)
        [block] = mltk.load(mltk.export(run))._blueprint.schema.stream(data / "cora", Reading(), [])
        graph, peer = as_data(**block.feeds), Citations(conv, block.feeds["nodes"].shape[1])
        epoch = peer_epoch(peer, [graph], [graph], lambda y: y[:140].logsumexp(1).mean())
        compare(f"Cora, {conv}", run, peer, epoch, block.feeds)

    table = pd.read_csv(data / "esol/delaney-processed.csv")
    found = [
        read_graphs(table[i : i + 1], Reading(), GraphOptions(), []).context for i in table.index
    ]
    graphs = [as_data(one.nodes.values, one.edges) for one in found]
    run, peer = train(table, **SOLUBILITY), Molecules(graphs[0].x.shape[1])
    held = run.metrics["valid"]["examples"]
    loaders = DataLoader(graphs[held:], 32, shuffle=True), DataLoader(graphs[:held], 128)
    usual = sorted(found, key=lambda one: one.count)[len(found) // 2]
    feeds = {"nodes": usual.nodes.values, "edges": usual.edges, "graph": usual.graph}
    compare("ESOL, gin", run, peer, peer_epoch(peer, *loaders, lambda y: y.square().mean()), feeds)


def measured(*words: object) -> str:
    start = time.perf_counter()
    command = [sys.executable, "-m", "mltk", *map(str, words)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert not status, command
    return f"{time.perf_counter() - start:.0f} s and {usage.ru_maxrss / 1e6:.2f} GB"


def at_scale(folder: Path, edges: int, conv: str) -> None:
    """A random graph with a tenth as many nodes, of 32 features each."""
    random, count, run = np.random.default_rng(0), edges // 10, folder / "run"
    nodes = pd.DataFrame(random.normal(size=(count, 32)).round(3)).add_prefix("x")
    nodes.assign(label=nodes["x0"] > 0).to_csv(folder / "nodes.csv", index_label="id")
    ends = pd.DataFrame(random.integers(count, size=(edges, 2)), columns=["source", "target"])
    ends.to_csv(folder / "edges.csv", index=False)
    trained = measured(
        "train", "gnn", folder, "--conv", conv, "--epochs", 3, "--out", run, "--overwrite", "--onnx"
    )
    first, *_, last = (line["seconds"] for line in mltk.Run(run).history)
    print(
        f"{conv}, {edges:,} edges: an epoch {(last - first) / 2:.2f} s; three and the export "
        f"{trained}; predict {measured('predict', run, folder)}",
        flush=True,
    )


def main() -> None:
    parser = arguments(__doc__, ["peer", "scale"])
    parser.add_argument("--conv", nargs="+", default=["gcn"])
    parser.add_argument("--edges", nargs="+", type=int, default=[100_000, 1_000_000])
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if "scale" in given.only:  # First: a child's peak memory counts that of its parent.
            for conv in given.conv:
                for edges in given.edges:
                    at_scale(Path(folder), edges, conv)
        if "peer" in given.only:
            against_peer(given.data, f"{folder}/run")


if __name__ == "__main__":
    main()
