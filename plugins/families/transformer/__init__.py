"""The Transformer (Vaswani et al., 2017), from scratch or from a pretrained encoder.

From scratch it classifies, regresses and tags as `rnn` does, and from a few thousand examples `rnn`
is usually a little more accurate. Training leaves `attention.png` in the run.

| `--attention` | a query attends to | can be `--causal` |
| --- | --- | --- |
| `full` | every key, by dot product | yes |
| `additive` | every key, by wᵀ tanh(q + k); up to 1,024 | yes |
| `local` | `--window` neighbours on each side | yes |
| `strided` | every `--stride`-th position | yes |
| `global` | `--slots` added tokens, which see everything | no |
| `cluster` | its own cluster: hashed, or with `--centroids` learnt | no |
| `mixed` | a kind for each head: local, strided, global and linear, or `--mix` | yes |
| `sinkhorn` | its block, and the one that a learnt sort pairs with it | no |
| `synthesizer` | positions, by a learnt matrix; up to 2,048 | yes |
| `linformer` | keys projected to `--slots` | no |
| `linear` | all, by φ = elu + 1 | yes |
| `performer` | all, by `--features` random features | yes |

Up to a few hundred positions, keep `full`. For longer ones try `mixed`, or `local` if only the
neighbourhood matters. If one far position matters, take `global` or `performer`. With `learnt`
positions, `synthesizer` or `linformer`, a sequence longer than training's is read in windows.

To generate text, a causal decoder attends across to the encoder. In the file it is one ONNX `Loop`
with a cache of keys and values, which is greedy unless `export --beam` asks for a beam. The run's
own scores are of greedy decoding. Training runs for about 20,000 steps, an hour or more on two
cores, or for `--max-time`.

`--task language` trains a causal stack on a file's lines. Its `prediction` is a text's mean loss a
token, and `evaluate` gives the perplexity, which compares only between models with the same tokens.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from mltk import plugins
from mltk.plugins import option

if TYPE_CHECKING:
    from torch import Tensor, nn

    from .language import LanguageModel
    from .model import Transformer
    from .translator import Translator

    Network = Transformer | Translator | LanguageModel | plugins.PretrainedNetwork

MLTK_API = 1
_FOR_SEQUENCES = dict.fromkeys(("causal", "pooling", "adversarial"), "a task other than a forecast")
_SIZED = {
    "window": ("local", "cluster", "sinkhorn"),
    "stride": ("strided",),
    "slots": ("global", "linformer"),
    "features": ("performer",),
}
_SIZELESS = {"full", "additive", "synthesizer", "linear", "mixed"}


@dataclass(frozen=True)
class Stack:
    """The options of a stack of Transformer blocks."""

    attention: str = option(
        "full",
        "full, additive, local, strided, global, cluster, mixed, sinkhorn, synthesizer, "
        "linformer, linear, performer, or a plugin's.",
    )
    width: int | None = option(
        None,
        "The size of a position's vector. By default 128, or 64 for an answer to a whole text.",
        min=2,
        max=4096,
    )
    layers: int | None = option(
        None, "Blocks in a stack. By default 2, or 3 to generate.", min=1, max=48
    )
    heads: int = option(4, "Attention heads in a block. They share the width.", min=1, max=64)
    expansion: int = option(2, "How many times wider the feed-forward layer is.", min=1, max=16)
    positions: Literal["sinusoidal", "learnt", "rotary"] | None = option(
        None, "How the encoder is told the order. By default rotary, or sinusoidal to generate."
    )
    dropout: float | None = option(
        None, "The share of units dropped in training. By default, by the task.", min=0, max=0.95
    )
    window: int = option(
        16, "local, cluster: the keys seen on each side. sinkhorn: half a block.", min=1, max=1024
    )
    stride: int = option(16, "strided: the distance between the keys seen.", min=1, max=1024)
    slots: int = option(16, "global: the added tokens. linformer: the keys kept.", min=1, max=1024)
    features: int = option(64, "performer: the random features.", min=1, max=4096)
    centroids: bool = option(False, "cluster: learn the centres, and do not hash.")
    mix: tuple[str, ...] = option((), "mixed: the heads' variants, as in local,full. Repeatable.")


@dataclass(frozen=True)
class Options(Stack):
    causal: bool = option(False, "Look backwards only, so that no answer uses what comes after it.")
    pooling: Literal["last", "mean", "max", "attention"] = option(
        "mean", "How the states of a sequence become one."
    )
    adversarial: float = option(
        0.05,
        "Train on texts whose vectors are nudged by this share; 0 is twice as fast.",
        min=0,
        max=1,
    )
    pretrained: str | None = option(
        None,
        "Start from this encoder: NAME[@REVISION] on Hugging Face, or a folder. "
        "With no name, a small one that suits the text.",
        const="auto",
    )
    freeze: bool = option(False, "With --pretrained, train only the head.")
    max_latency: float | None = option(
        None,
        "With --pretrained: if a text takes more milliseconds on one core, teach a faster model.",
        min=0.001,
    )


@dataclass(frozen=True)
class Export:
    beam: int = option(
        1, "transformer: the answers kept while decoding; 1 is greedy.", min=1, max=32
    )


def training(options: Stack, shape: plugins.SequenceShape, examples: int) -> plugins.Training:
    """Return defaults that give a small set more epochs, so that it has a few thousand steps."""
    usual, longest = shape.lengths.usual, shape.lengths.span
    cap = 1_000_000 // longest**2 if options.attention.lower() == "additive" else 16_384 // usual
    if isinstance(shape, plugins.LineShape):
        batch = min(max(16, examples // 100), max(2, 1000 // usual))
        epochs = min(40, max(1, 2_000_000 // (examples * usual)))
        return plugins.Training(
            epochs=epochs,
            batch_size=batch,
            learning_rate=4e-3,
            weight_decay=0.1,
            clip=1.0,
            average=0.99,
            patience=4,
            bf16=True,
        )
    if isinstance(shape, plugins.PairShape):
        batch = min(max(16, examples // 100), max(2, min(cap, 1200 // usual)))
        return plugins.Training(
            epochs=min(100, max(5, 20_000 * batch // examples)),
            batch_size=batch,
            learning_rate=3e-3,
            weight_decay=0.05,
            warmup=0.05,
            clip=1.0,
            label_smoothing=0.1,
            average=0.995,
            patience=10,
            bf16=True,
        )
    batch = min(max(16, min(32, examples // 200), min(128, examples // 1000)), max(2, cap))
    # One answer for a whole text is quickly memorised, so it is learnt slowly and briefly.
    whole = isinstance(shape, plugins.TextShape) and not shape.characters
    return plugins.Training(
        epochs=min(100, max(5 if whole else 10, 1000 * batch // examples)),
        batch_size=batch,
        learning_rate=8e-4 if whole else 2e-3,
        weight_decay=0.05,
        warmup=0.05,
        clip=1.0,
        label_smoothing=0.1,
        average=0.995,
        patience=max(2, 400 * batch // examples),
        bf16=True,
    )


def smaller(options: Stack, shape: plugins.SequenceShape) -> dict[str, object]:
    return {"layers": 1}


def larger(options: Stack, shape: plugins.SequenceShape) -> dict[str, object]:
    step = 2 * options.heads
    width = max(128, min(1024, 2 * (options.width or 96)))
    return {"width": -(-width // step) * step, "layers": max(3, options.layers or 0)}


def unused_by_attention(options: Stack) -> dict[str, str]:
    """Return the sizes that the chosen attention does not read. A plugin's may read any."""
    chosen = set(re.findall(r"[^\s,]+", ",".join((options.attention, *options.mix)).lower()))
    if "mixed" in chosen and not options.mix:
        chosen |= {"local", "strided", "global"}
    if chosen - _SIZELESS - {name for names in _SIZED.values() for name in names}:
        return {}
    return {
        size: f"--attention {' or '.join(names)}"
        for size, names in _SIZED.items()
        if chosen.isdisjoint(names)
    }


def unused(options: Options, shape: plugins.SequenceShape, head: plugins.Head) -> dict[str, str]:
    if options.pretrained:
        design = vars(options).keys() - {"pretrained", "freeze", "max_latency"}
        return dict.fromkeys(sorted(design), "a network from scratch, without --pretrained")
    uses = unused_by_attention(options)
    if head.level != "example":
        uses["pooling"] = "a task with one answer for a sequence"
    if head.level != "example" or not isinstance(shape, plugins.TextShape):
        uses["adversarial"] = "a task with one answer for a text"
    return uses


def pretrained(options: Options) -> str | None:
    """Return the encoder to start from, if any."""
    if options.freeze and not options.pretrained:
        raise plugins.MltkError("--freeze keeps a pretrained encoder as it is. Add --pretrained.")
    return options.pretrained


def _training(options: Options, shape: plugins.SequenceShape, examples: int) -> plugins.Training:
    if options.pretrained:
        return plugins.fine_tuning(shape, examples)
    return training(options, shape, examples)


def _smaller(options: Options, shape: plugins.SequenceShape) -> dict[str, object]:
    return {"freeze": True} if options.pretrained else smaller(options, shape)


def _larger(options: Options, shape: plugins.SequenceShape) -> dict[str, object]:
    return {"freeze": False} if options.pretrained else larger(options, shape)


def backbone(options: Options, shape: plugins.ForecastShape) -> tuple[nn.Module, int]:
    from .model import PatchEncoder

    encoder = PatchEncoder(options, shape)
    return encoder, encoder.width


def unused_by_backbone(options: Options, *_: object) -> dict[str, str]:
    return unused_by_attention(options) | _FOR_SEQUENCES


def unused_in_search(options: Options, *_: object) -> dict[str, str]:
    design = vars(options).keys() - {"pretrained", "freeze"}
    return dict.fromkeys(sorted(design), "a task other than search")


@plugins.hookimpl
def mltk_describe() -> plugins.Description:
    return plugins.Description(
        summary="Transformer, pretrained or with twelve kinds of attention; also text to text.",
        kinds=("text", "series", "forecast", "search"),
        tasks=("classify", "regress", "tag", "generate", "language", "forecast", "search"),
        options=Options,
        any_head=True,
        refit=True,
        export_options=Export,
        training=_training,
        pretrained=pretrained,
        semi_supervised=True,
        out_of_fold=lambda job, folds: plugins.probe_folds(job, folds),
        smaller=_smaller,
        larger=_larger,
        unused=unused,
        backbones={
            "forecast": plugins.Backbone(backbone, unused_by_backbone),
            "search": plugins.Backbone(lambda *_: (None, 0), unused_in_search),
        },
    )


@plugins.hookimpl
def mltk_build(options: Options, shape: plugins.SequenceShape, head: plugins.Head) -> nn.Module:
    from .language import LanguageModel
    from .model import Transformer
    from .translator import Translator

    if options.pretrained:
        return plugins.PretrainedNetwork.of(shape, head)
    if head.task == "language" and isinstance(shape, plugins.TextShape):
        return LanguageModel(options, shape)
    if isinstance(head, plugins.Generate) and isinstance(shape, plugins.TextShape):
        if options.causal:
            raise plugins.MltkError("The decoder is always causal. Leave out --causal.")
        return Translator(options, shape, head)
    return Transformer(options, shape, head)


@plugins.hookimpl
def mltk_train(job: plugins.Job) -> None:
    from .picture import save_picture

    if job.options.max_latency and not (job.options.pretrained and job.head.level == "example"):
        plugins.notice("Ignoring --max-latency, which is for a pretrained model of whole texts.")
    if job.options.pretrained:
        plugins.fine_tune(job, freeze=job.options.freeze)
        return
    plugins.fit(job)
    if job.head.task != "language":
        save_picture(job)


@plugins.hookimpl
def mltk_loss(model: Network, batch: plugins.Batch, head: plugins.Head, options: Options) -> Tensor:
    from .language import LanguageModel
    from .model import Transformer

    if isinstance(model, plugins.PretrainedNetwork):
        return head.loss(model(*batch.inputs), batch.target)
    if isinstance(model, LanguageModel):
        return model.loss(*batch.inputs)
    if isinstance(model, Transformer):
        strength = options.adversarial
        return plugins.adversarial_loss(model.embed, model.from_vectors, batch, head, strength)
    assert isinstance(head, plugins.Generate)
    return model.loss(batch.inputs[0], batch.inputs[1], batch.target, head.smoothing)


@plugins.hookimpl
def mltk_export(
    model: Network, example: dict[str, Tensor], export_options: Export
) -> plugins.Graph | list[plugins.Graph]:
    from . import language, translator
    from .model import Transformer, export
    from .translator import Translator

    if isinstance(model, Translator):
        return translator.export(model, export_options.beam, example)
    if export_options.beam > 1:
        raise plugins.MltkError("--beam is for a run that generates text.")
    if isinstance(model, plugins.PretrainedNetwork):
        return model.to_graph(example) or plugins.to_onnx(model, example)
    if isinstance(model, Transformer):
        return export(model, example)
    return language.export(model, example)
