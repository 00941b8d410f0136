"""Gradient-boosted trees, grown by LightGBM and exported as one ONNX tree operator.

A booster is grown on each of five folds, all in step, until `--patience` rounds bring no lower
out-of-fold loss. The model is their mean. If `--max-time` leaves too few rounds, the learning rate
is raised, up to 0.15. A stopped run starts afresh.

It takes any head that has a loss. Any but log loss and squared error is boosted on its gradient and
the diagonal of its Hessian, which is slower. With `--weight`, whole weights that add up to at most
20,000 are the rows repeated. With others, `--min-leaf` becomes a least sum of the Hessian.

Of LightGBM, XGBoost, CatBoost and scikit-learn, the first was the fastest at the same error.
The operator needs onnxruntime 1.21. It runs on the CPU, has no int8 form, and is not among those
that `export --tensors` allows.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from mltk import plugins
from mltk.plugins import option

if TYPE_CHECKING:
    from torch import Tensor

    from .model import BoostedTrees

MLTK_API = 1


@dataclass(frozen=True)
class Options:
    rounds: int = option(5000, "The most rounds of boosting.", min=1, max=100_000)
    learning_rate: float = option(0.04, "The share of each tree that is added.", min=1e-4, max=1)
    leaves: int = option(31, "The most leaves of a tree.", min=2, max=4096)
    min_leaf: int = option(10, "The fewest rows in a leaf.", min=1)
    column_fraction: float | None = option(
        None,
        "The share of columns for a tree. By default 0.8 of 10, and 0.25 of 100.",
        min=0.01,
        max=1,
    )
    split_fraction: float = option(1.0, "The share of those for each split.", min=0.01, max=1)
    row_fraction: float = option(0.8, "The share of rows for a tree.", min=0.01, max=1)
    l2: float = option(1.0, "The penalty on squared leaf values.", min=0)
    extra_trees: bool = option(False, "Try one random threshold for each column, not all.")
    patience: int = option(
        100, "Stop after this many rounds with no better validation loss; 0 never stops.", min=0
    )
    max_time: float | None = option(None, "Seconds to train for at most.", min=0)


@plugins.hookimpl
def mltk_describe() -> plugins.Description:
    return plugins.Description(
        summary="Gradient-boosted trees (LightGBM), averaged over five folds.",
        options=Options,
        refit=True,
        training=None,
        any_head=True,
        cross_validate=True,
        data=lambda options: {"free_text": True, "codes": True, "many_levels": 16},
        smaller=lambda options, _: {"leaves": max(2, options.leaves // 4)},
        larger=lambda options, _: {"leaves": min(4096, 4 * options.leaves)},
        search={
            "learning_rate": plugins.Range(0.01, 0.15, log=True),
            "leaves": plugins.Range(4, 200, log=True),
            "min_leaf": plugins.Range(1, 100, log=True),
            "column_fraction": plugins.Range(0.1, 1.0),
            "row_fraction": plugins.Range(0.5, 1.0),
            "l2": plugins.Range(0.01, 30.0, log=True),
            "extra_trees": (False, True),
        },
    )


@plugins.hookimpl
def mltk_build(head: plugins.Head) -> BoostedTrees:
    from .model import BoostedTrees

    return BoostedTrees(head.outputs)


@plugins.hookimpl
def mltk_train(job: plugins.Job) -> None:
    from .boosting import boost

    boost(job)


@plugins.hookimpl
def mltk_export(model: BoostedTrees, example: dict[str, Tensor]) -> plugins.Graph:
    from .model import near_thresholds
    from .onnx_graph import to_onnx

    trees = sum(booster.num_trees() for booster in model.boosters)
    proto, ties = to_onnx(model, example), partial(near_thresholds, model)
    return plugins.Graph(proto, model, example, metadata={"trees": trees}, ties=ties)
