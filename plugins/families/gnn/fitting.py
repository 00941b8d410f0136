"""Trains on the nodes of one graph: all at once, or a batch at a time with sampled neighbours."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from mltk import plugins
from mltk.plugins import Dataset, Job

from . import ONE_HOP, is_large
from .model import GNN


class _OnGraph(nn.Module):
    """The model on one graph, so that a batch is just the nodes to answer for."""

    def __init__(self, model: GNN, graph: list[Tensor]) -> None:
        super().__init__()
        self.model, self._graph = model, graph

    def forward(self, asked: Tensor) -> Tensor:
        outputs: Tensor = self.model(*self._graph[:3], asked, *self._graph[3:])
        return outputs


def fit_nodes(job: Job) -> None:
    """Fit a model that answers for nodes, and say if it samples their neighbours."""
    model = job.model
    assert isinstance(model, GNN)
    nodes, edges, weights, _, *features = job.train.batch([0]).inputs
    if model.fanout:
        plugins.inform(
            f"Sampling {model.fanout} neighbours of each node in each layer, in batches of "
            f"{job.training.batch_size:,} nodes; --fanout 0 trains on the whole graph."
        )
        train, valid = map(_node_numbers, (job.train, job.valid))
        on_graph = _OnGraph(model, [nodes, edges, weights, *features])
        with model.caching(nodes, edges, weights, *features):
            plugins.fit(replace(job, model=on_graph, train=train, valid=valid))
        return
    if is_large(job.shape) and job.options.fanout != 0:
        plugins.notice(f"This large graph trains whole. --conv {' or '.join(ONE_HOP)} samples it.")
    if job.training.batch_size != plugins.Training().batch_size:
        plugins.notice("Every step takes the whole graph; ignoring --batch-size.")
    if model.basis:
        model.basis.solve(edges, weights)
    with model.caching(nodes, edges, weights, *features):
        plugins.fit(job)


def _node_numbers(data: Dataset) -> Dataset:
    """Return the examples with just each node's number as input, so that they can be batched."""
    asked = data.batch(torch.arange(len(data))).inputs["asked"]
    return Dataset({"asked": asked.cpu().numpy()}, data.target.cpu().numpy()).to(data.target.device)
