"""Convolutional networks for images and sound: a small one, or a pretrained encoder.

From scratch, each stage is a 3x3 convolution, 2x2 max pooling, batch norm and ReLU, and then
`--blocks` blocks. By default there are enough stages to bring the image to about 4x4. The last is
pooled by its mean for classes, and kept whole for a number, which often depends on where things
are. There is no early stopping, since the best epochs come when the rate has fallen.

`--pretrained resnet18` is short for `timm/resnet18.a1_in1k` (Wightman et al., 2021; Apache-2.0).
With no network, give the path of a ResNet-18's `.safetensors` file, with timm's or torchvision's
names. Either is tuned at 128x128, a third of the work of the 224 that `--freeze` uses; pass
`--image-size 224` when detail matters.

The built-in example is scikit-learn's 8x8 digits (Alpaydin and Kaynak, 1998).
"""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass, fields, replace
from typing import TYPE_CHECKING, Any, Literal

from mltk import plugins
from mltk.plugins import option

if TYPE_CHECKING:
    from torch import Tensor, nn

MLTK_API = 1
RESNET18 = "timm/resnet18.a1_in1k"  # Wightman et al., 2021; Apache-2.0.


@dataclass(frozen=True)
class Stages:
    """The options of the small network, which `stn` shares."""

    widths: tuple[int, ...] = option(
        (),
        "The channels of each stage. By default, enough stages to reach about 4x4.",
        min=1,
        max=4096,
    )
    blocks: int = option(1, "The blocks in a stage, after it halves the image.", min=0, max=32)
    block: Literal["plain", "residual"] = option(
        "residual", "One convolution, or two and a shortcut."
    )
    pooling: Literal["mean", "max", "flatten"] | None = option(
        None, "How the last stage becomes a vector. By default mean, or flatten for a number."
    )
    dropout: float = option(0.1, "The share of that vector dropped in training.", min=0, max=0.95)


@dataclass(frozen=True)
class Options(Stages):
    pretrained: str | None = option(
        None,
        "Start from this encoder: NAME[@REVISION] on Hugging Face, or a folder. With no name, "
        "DINOv2-small, or Whisper-tiny for sound. Also resnet18, or a "
        "safetensors file of a ResNet-18's weights.",
        const="auto",
    )
    freeze: bool = option(False, "With --pretrained, train only the head.")
    max_latency: float | None = option(
        None,
        "With --pretrained: choose a size and an encoder that answer a photo in so many "
        "milliseconds on this CPU.",
        min=0.001,
    )


def published(options: Options) -> str | None:
    """Return the encoder to start from, if any."""
    if options.freeze and not options.pretrained:
        raise plugins.MltkError("--freeze keeps a pretrained encoder as it is. Add --pretrained.")
    return RESNET18 if str(options.pretrained).lower() == "resnet18" else options.pretrained


def data(options: Options) -> dict[str, Any]:
    """Return the default image size for tuning a ResNet-18: a third of the work of its own."""
    if not published(options):
        return {}
    if replace(options, pretrained=None, freeze=False, max_latency=None) != Options():
        plugins.notice("--widths, --blocks, --block, --pooling and --dropout do not apply here.")
    return {"image_size": 128} if _tunes_resnet18(options) else {}


def _tunes_resnet18(options: Options) -> bool:
    source = published(options) or ""
    return not options.freeze and (source == RESNET18 or source.endswith(".safetensors"))


def migrate(spec: dict[str, Any], weights: dict[str, Tensor]) -> None:
    """Make the ResNet-18 that this family built in formats 1 and 2 a published encoder.

    Its `gain` and `offset` led from the data's scale to ImageNet's, which the kind now gives.
    """
    if "backbone.conv1.weight" not in weights:
        return
    from mltk.plugins.encoders.resnet import ResNetConfig

    image, gain, _ = spec["schema"]["image"], weights.pop("gain"), weights.pop("offset")
    config = ResNetConfig(size=(image["height"], image["width"]))
    spec["pretrained"] = origin = asdict(plugins.Origin("resnet18"))
    encoder = {"origin": origin, "plugin": "resnet", "config": asdict(config)}
    image |= {"mean": config.mean, "std": config.std, "encoder": encoder}
    for name in list(weights):
        renamed = name.replace("backbone", "encoder").replace("last.1", "output")
        weights[renamed] = weights.pop(name)
    weights |= {"mean": gain.new_zeros(512), "spread": gain.new_ones(())}


def scratch_training(options: Stages, shape: plugins.ImageShape, examples: int) -> plugins.Training:
    """Return defaults with fewer epochs for more examples, and more for colour than for grey."""
    batch_size = 32 if examples < 2000 else 64 if examples < 20_000 else 128
    epochs = (15 if shape.channels == 1 else 45) * (4000 / examples) ** 0.2
    return plugins.Training(
        epochs=min(200, math.ceil(max(epochs, 600 * batch_size / examples))),
        batch_size=batch_size,
        learning_rate=4e-3,
        weight_decay=0.2,
        warmup=0.1,
        label_smoothing=0.1,
        patience=0,  # The best epochs come last, when the rate has fallen.
        bf16=True,
    )


def training(options: Options, shape: plugins.ImageShape, examples: int) -> plugins.Training:
    if isinstance(shape, plugins.DenseShape):
        return plugins.dense_training(shape, examples)
    if not options.pretrained:
        return scratch_training(options, shape, examples)
    tuning = plugins.fine_tuning(shape, examples)
    # ResNet-18 is chosen for speed, and so few examples are tuned on twice.
    return replace(tuning, epochs=3) if _tunes_resnet18(options) and examples <= 1000 else tuning


def smaller(options: Stages, shape: plugins.ImageShape) -> dict[str, object]:
    return {"blocks": min(1, max(0, options.blocks - 1))}


def larger(options: Stages, shape: plugins.ImageShape) -> dict[str, object]:
    from .model import SPECTROGRAM_WIDTHS, default_widths

    default = (
        SPECTROGRAM_WIDTHS
        if isinstance(shape, plugins.AudioShape)
        else tuple(default_widths(shape))
    )
    widths = tuple(min(512, 2 * width) for width in options.widths or default)
    return {"widths": max(widths, default, key=sum), "blocks": max(1, options.blocks)}


def unused(options: Stages, shape: plugins.ImageShape, head: plugins.Head) -> dict[str, str]:
    return {} if options.blocks else {"block": "--blocks of 1 or more"}


def backbone(options: Options, shape: plugins.AudioShape) -> tuple[nn.Module | None, int]:
    from .model import SpectrogramCNN

    if options.pretrained:
        return None, 0
    network = SpectrogramCNN(options, shape)
    return network, network.feature_info[-1].channels


def unused_for_sound(options: Options, shape: object, head: plugins.Head) -> dict[str, str]:
    uses = {"pooling": "images"}
    if options.pretrained or not head.has_loss:
        names = (field.name for field in (*fields(Stages), *fields(plugins.Training)))
        uses |= {n: "a network that is trained from scratch" for n in names if n != "max_time"}
    return uses


@plugins.hookimpl
def mltk_describe() -> plugins.Description:
    summary = "Convolutional network, from scratch; or a pretrained encoder of images or sound."
    return plugins.Description(
        summary=summary,
        kinds=("image", "audio"),
        tasks=("classify", "regress", "detect", "segment", "defects", "score"),
        backbones={"audio": plugins.Backbone(backbone, unused_for_sound)},
        options=Options,
        refit=True,
        data=data,
        training=training,
        pretrained=published,
        semi_supervised=True,
        out_of_fold=lambda job, folds: plugins.probe_folds(job, folds),
        migrate=migrate,
        smaller=smaller,
        larger=larger,
        unused=unused,
    )


@plugins.hookimpl
def mltk_build(options: Options, shape: plugins.ImageShape, head: plugins.Head) -> nn.Module:
    from .model import CNN, Pyramid

    if isinstance(shape, plugins.DenseShape) and isinstance(head, plugins.DenseHead):
        return plugins.DenseNetwork(shape, head, None if options.pretrained else Pyramid(options))
    if options.pretrained:
        return plugins.PretrainedNetwork.of(shape, head)
    return CNN(options, shape, head)


@plugins.hookimpl
def mltk_train(job: plugins.Job) -> None:
    from .model import channels_last

    with channels_last(job.model):
        if isinstance(job.model, plugins.DenseNetwork):
            plugins.fit_dense(job)
            return
        if job.options.pretrained:
            plugins.fine_tune(job, freeze=job.options.freeze)
            return
        if job.options.max_latency:
            plugins.notice("Ignoring --max-latency, which is for a pretrained model.")
        plugins.fit(job)


@plugins.hookimpl
def mltk_export(model: nn.Module, example: dict[str, Tensor]) -> plugins.Graph:
    by_hand = model.to_graph(example) if isinstance(model, plugins.PretrainedNetwork) else None
    return by_hand or plugins.to_onnx(model, example)
