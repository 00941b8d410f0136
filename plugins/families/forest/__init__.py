"""Extremely randomised trees (Geurts et al., 2006), grown by scikit-learn on five folds.

Alone it is usually behind `trees`. It errs differently, so it earns a place in `auto`, above all on
small or noisy tables. It reads text and codes as `trees` does, and its file has the same operator.

The trees predict how far the target is from its mean. A few weights, fitted out of fold, turn that
into the outputs of any head that has a loss. No threshold is a value of the data.

A forest fits its training rows far better than new ones, so `diagnose` may call a good one
overfitted.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from mltk import plugins
from mltk.plugins import option

if TYPE_CHECKING:
    from torch import Tensor

    from .model import Forest

MLTK_API = 1


@dataclass(frozen=True)
class Options:
    trees: int = option(64, "The most trees for each fold.", min=1, max=2000)
    leaves: int = option(1024, "The most leaves of a tree.", min=2, max=65_536)
    min_leaf: int = option(3, "The fewest rows in a leaf.", min=2)
    column_fraction: float = option(0.6, "The share of columns tried at a split.", min=0.01, max=1)
    max_time: float | None = option(None, "Seconds to train for at most.", min=0)


@plugins.hookimpl
def mltk_describe() -> plugins.Description:
    return plugins.Description(
        summary="Extremely randomised trees, averaged over five folds.",
        options=Options,
        refit=True,
        training=None,
        any_head=True,
        cross_validate=True,
        data=lambda options: {"free_text": True, "codes": True, "many_levels": 16},
        smaller=lambda options, _: {"min_leaf": 5 * options.min_leaf},
        larger=lambda options, _: {"min_leaf": 2, "leaves": min(65_536, 4 * options.leaves)},
        search={
            "min_leaf": plugins.Range(2, 50, log=True),
            "column_fraction": plugins.Range(0.1, 1.0),
        },
    )


@plugins.hookimpl
def mltk_build(head: plugins.Head) -> Forest:
    from .model import Forest

    return Forest(head.outputs)


@plugins.hookimpl
def mltk_train(job: plugins.Job) -> None:
    from .growing import grow

    grow(job)


@plugins.hookimpl
def mltk_export(model: Forest, example: dict[str, Tensor]) -> plugins.Graph:
    from ..trees.model import near_thresholds

    about, ties = {"trees": model.roots.numel()}, partial(near_thresholds, model)
    return plugins.Graph(model.to_onnx(example), model, example, metadata=about, ties=ties)
