"""Draws what each head attends to in a few validation examples."""

import warnings

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from mltk.plugins import Job, TextShape, notice

from .encoder import Encoder

_EXAMPLES, _LONGEST, _LABELLED = 3, 256, 24
_MAX_LAYERS, _MAX_HEADS = 3, 8


def save_picture(job: Job) -> None:
    encoder = next(layer for layer in job.model.modules() if isinstance(layer, Encoder))
    some = job.valid.batch(torch.linspace(0, len(job.valid) - 1, min(len(job.valid), 64)).long())
    steps, lengths = some.inputs
    rows = []
    for example in (lengths - 14).abs().argsort(stable=True)[:_EXAMPLES].tolist():
        length = min(int(lengths[example]), _LONGEST, encoder.window or _LONGEST)
        own = steps[example, :length]
        for depth, weights in enumerate(attention_weights(job, encoder, own)[:_MAX_LAYERS], 1):
            rows.append((depth, weights[:_MAX_HEADS], _labels(job.shape, own)))

    heads = len(rows[0][1])
    figure = Figure((2.6 * heads + 0.9, 2.9 * len(rows) + 0.5), dpi=90)
    spaces = {"left": 0.9 / figure.get_figwidth(), "right": 0.99, "wspace": 0.08, "hspace": 0.55}
    edges = {"top": 1 - 0.7 / figure.get_figheight(), "bottom": 0.9 / figure.get_figheight()}
    grid = figure.subplots(len(rows), heads, squeeze=False, gridspec_kw=spaces | edges)
    title = f"{job.options.attention} attention: a row attends to the columns"
    figure.suptitle(title, y=1 - 0.1 / figure.get_figheight())
    for axes, (depth, weights, labels) in zip(grid, rows, strict=True):
        for head, (ax, matrix) in enumerate(zip(axes, weights, strict=True)):
            _draw(ax, matrix, labels, first=not head)
            ax.set_title(f"layer {depth}, head {head + 1}", fontsize=8)
    with warnings.catch_warnings(action="ignore"):  # Of letters that the font lacks.
        figure.savefig(path := job.folder / "attention.png")
    notice(f"To see what each head attends to, open {path}.")


@torch.no_grad()
def attention_weights(job: Job, encoder: Encoder, steps: Tensor) -> list[Tensor]:
    """Return each layer's attention matrix `[heads, N, N]`. Most variants never build it, but all
    are linear in their values, so it is what they make of the identity matrix.
    """
    with encoder.recorded_calls() as calls:
        job.model.eval()(steps[None], torch.tensor([len(steps)], device=steps.device))
    identity = torch.eye(len(steps), device=steps.device)
    return [
        attention(q, k, identity.expand(*q.shape[:2], -1, -1), real)[0].cpu()
        for attention, (q, k, _, real) in calls
    ]


def _labels(shape: object, steps: Tensor) -> list[str] | None:
    if not isinstance(shape, TextShape) or len(steps) > _LABELLED:
        return None
    tokens = ("", "?", *shape.tokens)
    return [tokens[id_][:12] for id_ in steps.reshape(len(steps), -1)[:, 0].tolist()]


def _draw(ax: Axes, weights: Tensor, labels: list[str] | None, first: bool) -> None:
    ax.imshow(weights.abs().numpy(), cmap="Blues", vmin=0, interpolation="nearest")
    ax.tick_params(labelsize=7, length=0, labelleft=first)
    if labels:
        ax.set_xticks(range(len(labels)), labels, rotation=90, parse_math=False)
        ax.set_yticks(*((range(len(labels)), labels) if first else ([], [])), parse_math=False)
