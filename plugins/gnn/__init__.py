"""Graph neural networks: an answer for each node of a graph, or for each of many graphs."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, cast

from mltk import plugins
from mltk.plugins import option

if TYPE_CHECKING:
    from torch import Tensor, nn

    from .model import GNN

MLTK_API = 1


@dataclass(frozen=True)
class Options:
    conv: Literal["nn4g", "monet", "gat", "gin", "spectral", "cheb", "gcn"] | None = option(
        None, "The convolution. By default gcn for nodes, and gin for whole graphs."
    )
    width: int = option(64, "The size of a node's state.", min=1, max=4096)
    layers: int | None = option(
        None, "How many convolutions. By default 2 for nodes, 3 for whole graphs.", min=1, max=64
    )
    dropout: float | None = option(
        None,
        "The share of units dropped. By default 0.1, or 0.7 on bags of words.",
        min=0,
        max=0.95,
    )
    readout: Literal["sum", "mean", "max", "topk"] = option(
        "sum", "How the states of a graph's nodes become one."
    )
    top: int = option(5, "The nodes that the readout topk selects.", min=1, max=10_000)
    heads: int = option(8, "The attention heads of gat.", min=1, max=64)
    kernels: int = option(3, "The Gaussian kernels of monet.", min=1, max=32)
    hops: int = option(2, "The order K of cheb: how many edges far a layer sees.", min=1, max=16)
    frequencies: int = option(256, "The eigenvectors that spectral keeps.", min=1, max=4096)


def has_words(shape: plugins.GraphShape) -> bool:
    """Whether nodes are answered from a bag of words, or from other features as many and rare."""
    return not shape.whole and len(shape.features) > 100 and shape.density < 0.15


def settled(options: Options, shape: plugins.GraphShape) -> Options:
    """With the defaults that depend on the data."""
    if options.conv == "gat" and options.width % options.heads:
        raise plugins.MltkError(f"--heads {options.heads} must divide --width {options.width}.")
    usual = 0.7 if has_words(shape) else 0.1
    return replace(
        options,
        conv=options.conv or ("gin" if shape.whole else "gcn"),
        layers=options.layers or (3 if shape.whole else 2),
        dropout=usual if options.dropout is None else options.dropout,
    )


def training(options: Options, shape: plugins.GraphShape, examples: int) -> plugins.Training:
    if shape.whole:
        batch = min(256, max(32, examples // 200))
        return plugins.Training(
            epochs=min(150, max(30, 2_000_000 // examples)),
            batch_size=batch,
            learning_rate=3e-3,
            weight_decay=0.05,
            average=0.99,
            patience=30,
        )
    if has_words(shape):
        decay = 0.02 if options.conv in (None, "gcn", "gat") else 0.01
        return plugins.Training(
            epochs=300, learning_rate=0.01, optimizer="adam", weight_decay=decay, patience=60
        )
    return plugins.Training(epochs=300, learning_rate=0.01, weight_decay=0.05, patience=40)


@plugins.hookimpl
def mltk_describe() -> plugins.Description:
    return plugins.Description(
        summary="Graph neural network with seven convolutions, for nodes, graphs and molecules.",
        kinds=("graph",),
        options=Options,
        data=lambda options: {"fixed_graph": options.conv == "spectral"},
        training=training,
        smaller=lambda options, _: {"layers": 1},
        larger=lambda options, shape: {
            "width": min(1024, options.width * (2 if options.width > 16 else 8)),
            "layers": max(settled(options, shape).layers or 0, 3 if shape.whole else 2),
        },
    )


@plugins.hookimpl
def mltk_build(options: Options, shape: plugins.GraphShape, head: plugins.Head) -> nn.Module:
    from .model import GNN

    return GNN(settled(options, shape), shape, head.outputs)


@plugins.hookimpl
def mltk_train(job: plugins.Job) -> None:
    if job.shape.whole:
        plugins.fit(job)
        return
    model = cast("GNN", job.model)
    nodes, edges, weights, _ = job.train.batch([0]).inputs
    if model.basis:
        model.basis.solve(edges, weights)
    with model.knowing(nodes, edges, weights):
        plugins.fit(job)


@plugins.hookimpl
def mltk_export(model: GNN, example: dict[str, Tensor], shape: plugins.GraphShape) -> plugins.Graph:
    from .model import ForOnnx

    # Verified against the form that was trained, and not against the one that was converted.
    return replace(plugins.to_onnx(ForOnnx(model, shape).eval(), example), function=model)
