"""The multilayer perceptron: a network for tables.

Each column becomes a learnt vector. A number's comes from its value and a piecewise-linear encoding
over quantile bins (Gorishniy et al., 2022), so the network can bend a column much as a tree splits
it. `--bins 0 --embedding 0` gives the textbook network.

Numbers are clipped to their training range, so a wild input cannot give a wild answer; nor is a
trend carried on beyond the data. A skewed amount is also learnt on a log scale, and the network
that validates better is kept.

`--members 8` trains eight networks that share their hidden layers (TabM-mini; Gorishniy et al.,
2025). That is often more accurate, at several times the cost, and has no `export --embedding`.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

from mltk import plugins
from mltk.plugins import option

if TYPE_CHECKING:
    from torch import Tensor, nn

    from .model import MLP

MLTK_API = 1


@dataclass(frozen=True)
class Options:
    widths: tuple[int, ...] = option(
        (256, 128), "The units in each hidden layer.", min=1, max=16_384
    )
    activation: Literal["relu", "gelu", "sigmoid", "tanh", "rbf"] = option(
        "relu", "The hidden units; rbf for radial-basis units."
    )
    dropout: float = option(0.1, "The share of hidden units dropped in training.", min=0, max=0.95)
    batch_norm: bool = option(False, "Normalise each hidden layer over the batch.")
    bins: int = option(64, "Piecewise-linear bins for each number; 0 for none.", min=0, max=64)
    embedding: int = option(
        8, "The size of a column's vector; 0 for plain numbers and one-hot.", min=0, max=1024
    )
    frequency: float = option(
        0.0, "Give each number waves of about this frequency, in the place of bins.", min=0, max=100
    )
    members: int = option(1, "Networks that share their hidden layers, as in TabM.", min=1, max=64)
    log_target: bool = option(True, "Try a skewed positive target on a log scale too.")


_SEARCH: dict[str, plugins.Range | tuple[object, ...]] = {
    "widths": ((128,), (256, 128), (384,), (256, 256, 256), (512, 256, 128)),
    "activation": ("relu", "gelu"),
    "dropout": plugins.Range(0.0, 0.5),
    "bins": (0, 8, 24, 64),
    "embedding": (4, 8, 16),
    "learning_rate": plugins.Range(3e-4, 1e-2, log=True),
    "weight_decay": plugins.Range(0.01, 2.0, log=True),
}


def training(options: Options, shape: plugins.TableShape, examples: int) -> plugins.Training:
    """Return defaults whose batches grow with the table, so a small one still gets many steps."""
    return plugins.Training(
        epochs=min(200, max(20, 20_000_000 // examples)),
        batch_size=min(1024, max(32, 2 ** round(math.log2(examples) / 2 + 0.75))),
        learning_rate=2e-3,
        weight_decay=0.5,
        warmup=0.005,
        average=0.995,
        patience=15,
        bf16=True,
    )


def smaller(options: Options, shape: plugins.TableShape) -> dict[str, object]:
    """Return the options of a network with only the first layer, at half its width."""
    widths = tuple(max(min(width, 16), width // 2) for width in options.widths[:1])
    return {"widths": widths} if options.widths else {}


def larger(options: Options, shape: plugins.TableShape) -> dict[str, object]:
    """Return the options of a network twice as wide, and at least as large as the default."""
    default = Options()
    widths = tuple(min(2048, 2 * width) for width in options.widths)
    return {
        "widths": max(widths, default.widths, key=sum),
        "dropout": min(options.dropout, default.dropout),
        "bins": max(options.bins, default.bins),
        "embedding": max(options.embedding, default.embedding),
    }


def _unused_by_layers(options: Options) -> dict[str, str]:
    hidden = () if options.widths else ("activation", "dropout", "batch_norm")
    return dict.fromkeys(hidden, "hidden layers, and --widths has none")


def unused(options: Options, shape: plugins.TableShape, head: plugins.Head) -> dict[str, str]:
    uses = _unused_by_layers(options)
    if not (options.embedding and shape.numbers):
        uses["bins"] = uses["frequency"] = "columns of numbers, with an --embedding of 1 or more"
    elif options.frequency:
        uses["bins"] = "a network with no --frequency"
    return uses


def backbone(options: Options, shape: plugins.ForecastShape) -> tuple[nn.Module | None, int]:
    from .model import window_layers

    return window_layers(options, shape.patches * shape.features)


def unused_by_backbone(options: Options, *_: object) -> dict[str, str]:
    for_tables = dict.fromkeys(
        ("bins", "embedding", "frequency", "members", "log_target"), "a table"
    )
    return _unused_by_layers(options) | for_tables


@plugins.hookimpl
def mltk_describe() -> plugins.Description:
    summary = "Multilayer perceptron, with piecewise-linear numbers and learnt categories."
    return plugins.Description(
        summary=summary,
        kinds=("table", "forecast"),
        tasks=("classify", "regress", "forecast"),
        options=Options,
        refit=True,
        training=training,
        smaller=smaller,
        larger=larger,
        unused=unused,
        search=_SEARCH,
        backbones={"forecast": plugins.Backbone(backbone, unused_by_backbone)},
    )


@plugins.hookimpl
def mltk_build(options: Options, shape: plugins.TableShape, head: plugins.Head) -> nn.Module:
    from .model import MLP

    return MLP(options, shape, head.outputs)


@plugins.hookimpl
def mltk_train(job: plugins.Job) -> None:
    from .fitting import train

    train(job)


@plugins.hookimpl
def mltk_export(model: MLP, example: dict[str, Tensor]) -> plugins.Graph:
    from .model import fold

    # Verified against the form that was trained, and not against the one that was converted.
    return replace(plugins.to_onnx(fold(model), example), function=model)
