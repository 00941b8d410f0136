"""word2vec: vectors for words, learnt from the company that they keep (Mikolov et al., 2013).

DATA is a text file, a folder of them, or a table's column. No window crosses the end of a line. The
corpus is held as ids in passages of 256, which are the examples that `--batch-size` counts. The
update is Adagrad with one sum for each word, so the optimiser's flags do not apply.

The file takes `text`, and gives the mean vector of its known words. `mltk neighbours` finds the
nearest words, and `export --word-vectors` writes the text format that gensim loads. `mltk evaluate`
scores lines of two words and a rating by Spearman's correlation, and lines of four words as
analogies, among the 30,000 commonest.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from mltk import plugins
from mltk.plugins import option

if TYPE_CHECKING:
    from torch import Tensor

    from .model import Word2Vec

MLTK_API = 1


@dataclass(frozen=True)
class Options:
    method: Literal["skipgram", "cbow"] = option(
        "skipgram", "Predict the neighbours from a word, or a word from its neighbours."
    )
    loss: Literal["negative", "softmax"] = option(
        "negative", "Negative sampling, or the exact softmax for a small vocabulary."
    )
    dimensions: int = option(100, "The size of a word's vector.", min=2, max=4096)
    window: int = option(5, "The most neighbours on each side of a word.", min=1, max=50)
    negatives: int = option(5, "Noise words for each true pair.", min=1, max=100)
    subsample: float = option(
        1e-3, "Thin out words that are more than this share of the text; 0 keeps all.", min=0, max=1
    )


def training(options: Options, shape: plugins.TextShape, examples: int) -> plugins.Training:
    """Return defaults for `examples` passages of 256 words. A small corpus gets more epochs."""
    return plugins.Training(
        epochs=min(50, max(5, 10_000 // examples)),
        batch_size=min(32, max(2, examples // 100)),
        learning_rate=0.2,
        optimizer="adagrad",
        weight_decay=0,
        warmup=0,
        patience=0,
    )


@plugins.hookimpl
def mltk_describe() -> plugins.Description:
    return plugins.Description(
        summary="Word vectors from plain text, by skip-gram or CBOW.",
        kinds=("text",),
        tasks=("embed",),
        options=Options,
        training=training,
        unused=lambda options, *_: (
            {} if options.loss == "negative" else {"negatives": "--loss negative"}
        ),
        head=lambda options: plugins.Embed(options.dimensions),
    )


@plugins.hookimpl
def mltk_build(options: Options, shape: plugins.TextShape) -> Word2Vec:
    from .model import Word2Vec

    return Word2Vec(options, shape)


@plugins.hookimpl
def mltk_train(job: plugins.Job) -> None:
    from .learning import train

    train(job)


@plugins.hookimpl
def mltk_loss(model: Word2Vec, batch: plugins.Batch) -> Tensor:
    from .learning import loss

    return loss(model, batch)


@plugins.hookimpl
def mltk_export(model: Word2Vec, example: dict[str, Tensor]) -> plugins.Graph:
    return plugins.to_onnx(model, example)
