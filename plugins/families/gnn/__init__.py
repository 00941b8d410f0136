"""Graph neural networks: an answer for each node of a graph, or for each of many graphs.

| `--conv` | a node's new state is |
| --- | --- |
| `gcn`, the default for nodes | a degree-normalised mean over itself and its neighbours |
| `gin`, the default for graphs | an MLP of (1 + ε) times itself plus its neighbours' sum |
| `gat` | its neighbours, weighed by attention |
| `cheb` | a polynomial of the Laplacian, which sees `--hops` edges far |
| `monet` | a mean under Gaussian kernels, placed by the degrees of an edge's ends |
| `nn4g` | a term for itself plus one for its neighbours' sum |
| `dmpnn` | itself plus the messages on its edges, which never turn straight back |
| `spectral` | a learnt filter on the Laplacian's lowest eigenvectors |

With `--edge-features`, `gin` adds them to its message, `gat` to its attention and `monet` to its
place. `dmpnn` always uses them.

ONNX has no eigensolver, so a `spectral` file stores the eigenvectors of its training graph, which
reveal that graph's structure. It refuses any other graph.

Over 100 features that are under 15% non-zero are taken for a bag of words. Nodes are then answered
by two convolutions alone, with heavy dropout and decay, which suits few labels.

Every convolution is built on one sum over neighbours. In torch it is a sparse product, whose usual
export gives wrong answers at random on more than one thread. So for ONNX the edges are laid out in
rows for each node, gathered, and added up.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

from mltk import plugins
from mltk.plugins import option

if TYPE_CHECKING:
    from torch import Tensor, nn

    from .model import GNN

MLTK_API = 1
# A layer of these sees a node's neighbours, and no further.
ONE_HOP = ("nn4g", "monet", "gat", "gin", "gcn")
_LARGE = 1_000_000  # Edges, both ways. Whole, they take most of a gigabyte to train on.
_FANOUT = 10


@dataclass(frozen=True)
class Options:
    conv: Literal["nn4g", "monet", "gat", "gin", "spectral", "cheb", "gcn", "dmpnn"] | None = (
        option(
            None,
            "The convolution. By default gcn for nodes, and gin for whole graphs or edge features.",
        )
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
    hops: int = option(
        2, "The order K of cheb, and the steps along edges in a layer of dmpnn.", min=1, max=16
    )
    frequencies: int = option(256, "The eigenvectors that spectral keeps.", min=1, max=4096)
    fanout: int | None = option(
        None,
        "The neighbours to sample for a node; 0 for all. By default 10 in a large graph.",
        min=0,
        max=10_000,
    )
    edge_features: bool = option(
        False, "Use the edges' columns; or bonds, and stereochemistry. dmpnn always does."
    )
    descriptors: bool = option(False, "Use RDKit's descriptors of each molecule.")
    fingerprint: bool = option(False, "Use counts of each molecule's substructures.")
    other_columns: bool = option(False, "Use the other columns of a table of molecules.")


def data(options: Options) -> dict[str, bool]:
    """Return what the network asks of the data."""
    return {
        "fixed_graph": options.conv == "spectral",
        "edge_features": options.edge_features or options.conv == "dmpnn",
        "descriptors": options.descriptors,
        "fingerprint": options.fingerprint,
        "other_columns": options.other_columns,
    }


def is_bag_of_words(shape: plugins.GraphShape) -> bool:
    """Say whether this is a node task with many sparse features, such as a bag of words."""
    sparse = len(shape.features) > 100 and shape.density < 0.15
    return sparse and not (shape.whole or shape.edge_features)


def is_large(shape: plugins.GraphShape) -> bool:
    """Say whether this is a node task on a graph that is too large to train on whole."""
    return not shape.whole and shape.size * shape.degree > _LARGE


def with_defaults(options: Options, shape: plugins.GraphShape) -> Options:
    """Return the options with the defaults that depend on the data filled in."""
    if options.conv == "gat" and options.width % options.heads:
        raise plugins.MltkError(f"--heads {options.heads} must divide --width {options.width}.")
    default = 0.7 if is_bag_of_words(shape) else 0.1
    conv = options.conv or ("gin" if shape.whole or shape.edge_features else "gcn")
    usual_fanout = _FANOUT if is_large(shape) else 0
    fanout = usual_fanout if options.fanout is None else options.fanout
    return replace(
        options,
        conv=conv,
        fanout=fanout if conv in ONE_HOP and not shape.whole else 0,
        layers=options.layers or (3 if shape.whole and options.conv != "dmpnn" else 2),
        dropout=default if options.dropout is None else options.dropout,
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
    usual = plugins.Training(epochs=300, learning_rate=0.01, weight_decay=0.05, patience=40)
    if is_bag_of_words(shape):
        decay = 0.02 if options.conv in (None, "gcn", "gat") else 0.01
        usual = replace(usual, optimizer="adam", weight_decay=decay, patience=60)
    if not with_defaults(options, shape).fanout:
        return usual
    epochs = min(usual.epochs, max(5, 2_000_000 // examples))
    return replace(
        usual, epochs=epochs, batch_size=1024, patience=min(usual.patience, epochs // 5 + 2)
    )


def unused(options: Options, shape: plugins.GraphShape, head: plugins.Head) -> dict[str, str]:
    owners = {"heads": "gat", "kernels": "monet", "frequencies": "spectral"}
    uses = {name: f"--conv {conv}" for name, conv in owners.items() if conv != options.conv}
    if options.conv not in ("cheb", "dmpnn"):
        uses["hops"] = "--conv cheb or dmpnn"
    if options.conv not in (None, "gin", "gat", "monet", "dmpnn"):
        uses["edge_features"] = "--conv gin, gat, monet or dmpnn"
    if options.readout != "topk":
        uses["top"] = "--readout topk"
    if shape.whole or options.conv not in (None, *ONE_HOP):
        uses["fanout"] = f"answers by node, with --conv {' or '.join(ONE_HOP)}"
    if not shape.whole:
        uses["readout"] = "data with an answer for each graph"
    return uses


@plugins.hookimpl
def mltk_describe() -> plugins.Description:
    return plugins.Description(
        summary="Graph neural network with eight convolutions, for nodes, graphs and molecules.",
        kinds=("graph",),
        takes=("edge_features", "numbers", "categories"),
        options=Options,
        refit=True,
        data=data,
        unused=unused,
        training=training,
        smaller=lambda options, _: {"layers": 1},
        larger=lambda options, shape: {
            "width": min(1024, options.width * (2 if options.width > 16 else 8)),
            "layers": max(with_defaults(options, shape).layers or 0, 3 if shape.whole else 2),
        },
    )


@plugins.hookimpl
def mltk_build(options: Options, shape: plugins.GraphShape, head: plugins.Head) -> nn.Module:
    from .model import GNN

    return GNN(with_defaults(options, shape), shape, head.outputs)


@plugins.hookimpl
def mltk_train(job: plugins.Job) -> None:
    if job.shape.whole:
        plugins.fit(job)
        return
    from .fitting import fit_nodes

    fit_nodes(job)


@plugins.hookimpl
def mltk_export(model: GNN, example: dict[str, Tensor], shape: plugins.GraphShape) -> plugins.Graph:
    from .model import Exportable

    exportable = Exportable(model, shape).eval()
    metadata = {"stages": exportable.stages} if exportable.stages else {}
    names = ("outputs", *exportable.stages)
    graph = plugins.to_onnx(exportable, example, outputs=names, metadata=metadata)
    del graph.proto.graph.output[1:]  # The stages keep their names, by which a file is cut.
    # Verified against the form that was trained, and not against the one that was converted.
    return replace(graph, function=model)
