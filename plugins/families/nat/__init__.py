"""Non-autoregressive Transformers, which write a whole answer in one pass.

| `--method` | how long the answer is |
| --- | --- |
| `ctc` | slots hold a token or a blank, and training glances (Qian et al., 2021) |
| `fertility` | each source token is copied as often as is predicted (Gu et al., 2018) |
| `cutoff` | as the longest in training, cut at the first end token |

Tokens that are written at once cannot agree on which of several good answers to give. A teacher
always gives the same one, so `--teacher RUN` trains on a `transformer`'s answers, and starts from
its weights where they fit. The student is scored on the true answers.

A teacher can answer far more sources than a small set has. So up to 10,000 sources get up to 24
times as many made-up ones, each the start of one joined to the end of another. With five times the
sources or more, the decoder keeps just two layers, unless you give `--layers`.

`export --candidates 10` puts the teacher into the file of a `fertility` run, where it picks among
answers of ten lengths. It must have been trained on the same examples.
"""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from mltk import plugins
from mltk.plugins import option

from .. import transformer

if TYPE_CHECKING:
    from torch import Tensor

    from .parallel import Parallel

MLTK_API = 1
_MUCH_MORE, _SHALLOW = 5, 2  # Times the data's sources; the decoder's layers that then stay.


@dataclass(frozen=True)
class Options(transformer.Stack):
    method: Literal["ctc", "fertility", "cutoff"] = option(
        "ctc", "How the length of the answer is decided."
    )
    teacher: Path | None = option(None, "A run whose answers to learn, in place of the data's.")
    warm_start: bool = option(True, "Start from the teacher's weights, where they fit.")
    splices: bool = option(True, "On a small set, have the teacher answer made-up sources too.")
    glance: float = option(
        0.5, "ctc: the share of its mistakes that training shows the decoder.", min=0, max=1
    )


@dataclass(frozen=True)
class Export:
    candidates: int = option(
        1, "nat by fertility: write this many answers, and let the teacher choose.", min=1, max=32
    )
    teacher: Path | None = option(None, "nat: the run that chooses. By default, that of training.")


def unused(options: Options, shape: plugins.TextShape, head: plugins.Head) -> dict[str, str]:
    uses = transformer.unused_by_attention(options)
    if options.teacher is None:
        uses["splices"] = "a --teacher"
    if options.method == "ctc":  # No token is the one right answer for a slot.
        uses["label_smoothing"] = "--method fertility or cutoff"
    else:
        uses["glance"] = "--method ctc"
    return uses


@plugins.hookimpl
def mltk_describe() -> plugins.Description:
    return plugins.Description(
        summary="Non-autoregressive Transformer: text to text in one pass.",
        kinds=("text",),
        tasks=("generate",),
        options=Options,
        export_options=Export,
        training=transformer.training,
        unused=unused,
        smaller=transformer.smaller,
        larger=transformer.larger,
    )


@plugins.hookimpl
def mltk_build(options: Options, shape: plugins.TextShape, head: plugins.Generate) -> Parallel:
    from .ctc import CTC
    from .cutoff import Cutoff
    from .fertility import Fertility

    networks = {"ctc": CTC, "fertility": Fertility, "cutoff": Cutoff}
    return networks[options.method](options, shape, head)


@plugins.hookimpl
def mltk_train(job: plugins.Job) -> None:
    from .parallel import Parallel

    model = job.model
    assert isinstance(model, Parallel)
    if job.options.teacher is not None:
        teacher = plugins.Teacher(job.options.teacher)
        if job.options.warm_start and not job.warm_start:  # With --from, it has its own weights.
            model.warm_start(teacher, job.shape, job.head)
        given, job = len(job.train), teacher.teach(job, job.options.splices)
        # On so few real sources, the teacher has learnt less than its decoder could hold.
        if len(job.train) >= _MUCH_MORE * given and job.options.layers is None:
            del model.decoder.blocks[_SHALLOW:]
    model.prepare(job.train)
    plugins.fit(job)


@plugins.hookimpl
def mltk_loss(model: Parallel, batch: plugins.Batch, head: plugins.Generate) -> Tensor:
    steps, lengths = batch.inputs
    return model.loss(steps, lengths, batch.target, head.smoothing * model.training)


@plugins.hookimpl
def mltk_export(
    model: Parallel,
    example: dict[str, Tensor],
    options: Options,
    export_options: Export,
    shape: plugins.TextShape,
    head: plugins.Generate,
) -> plugins.Graph:
    from .candidates import with_teacher
    from .parallel import export

    if export_options.candidates == 1:
        if export_options.teacher:
            raise plugins.MltkError("At export, --teacher goes with --candidates.")
        return export(model, model, example)
    run = export_options.teacher or options.teacher
    reranker = with_teacher(model, run, export_options.candidates, shape, head)
    return export(reranker, model, reranker.teacher.encoder.tracing_example(example))
