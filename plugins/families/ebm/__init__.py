"""An energy-based model: an MLP gives the energy of a row, and that is its score.

It trains by denoising score matching, or by persistent contrastive divergence. The sampler runs
Langevin steps in one ONNX `Loop`, with the energy's gradient written out in the graph.

Score matching learns slopes only, so it can misjudge the heights of modes that lie far apart. For
anomaly scores, try `vae` or `distribution` first.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, cast

from mltk import plugins
from mltk.plugins import option

if TYPE_CHECKING:
    from torch import Tensor

    from .model import Energy

MLTK_API = 1


@dataclass(frozen=True)
class Options:
    method: Literal["score", "contrastive"] = option(
        "score", "Denoising score matching, or contrastive divergence."
    )
    width: int = option(128, "The units in a hidden layer.", min=1, max=4096)
    layers: int = option(3, "Hidden layers.", min=1, max=16)
    steps: int = option(200, "Langevin steps for one sample.", min=2, max=10_000)


def training(options: Options, shape: plugins.TableShape, examples: int) -> plugins.Training:
    """Return defaults with fewer steps for contrastive divergence, whose steps each run MCMC."""
    batch, steps = min(256, max(32, examples // 8)), 10_000 if options.method == "score" else 2500
    return plugins.Training(
        epochs=min(600, max(3, steps * batch // examples)),
        batch_size=batch,
        learning_rate=2e-3,
        clip=1.0,
        average=0.995,
        patience=0,
    )


@plugins.hookimpl
def mltk_describe() -> plugins.Description:
    summary = "Energy-based model: scores strange rows, and draws new ones by Langevin steps."
    return plugins.Description(
        summary=summary,
        tasks=("score",),
        options=Options,
        training=training,
        smaller=lambda options, _: {"layers": 1, "width": max(1, options.width // 2)},
        larger=lambda options, _: {"width": max(128, min(1024, 2 * options.width))},
    )


@plugins.hookimpl
def mltk_build(options: Options, shape: plugins.TableShape) -> Energy:
    from .model import Energy

    return Energy(options, shape)


@plugins.hookimpl
def mltk_train(job: plugins.Job) -> None:
    cast("Energy", job.model).space.learn(job.train)
    plugins.fit(job)


@plugins.hookimpl
def mltk_loss(model: Energy, batch: plugins.Batch) -> Tensor:
    return model.loss(*batch.inputs)


@plugins.hookimpl
def mltk_export(model: Energy, example: dict[str, Tensor]) -> list[plugins.Graph]:
    from .model import export_sampler

    return [plugins.to_onnx(model, example), export_sampler(model)]
