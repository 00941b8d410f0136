"""Starts a ResNet-18 from published weights. Only training needs them; a run holds its own."""

from pathlib import Path

import safetensors
import safetensors.torch
from torch import nn

from mltk.plugins import Job, MltkError, fit

from . import RESNET18, RESNET18_COMMIT
from .resnet import Backbone, ResNet18

_TYPICAL_STD = 0.025


def fine_tune(job: Job) -> None:
    assert isinstance(job.model, ResNet18)
    load_weights(job.model.backbone, job.options.pretrained)
    # Adam's step does not grow with the weights, and timm's are ten times the size of others'.
    # So each convolution's rate follows the size of its weights.
    convolutions = (layer for layer in job.model.backbone.modules() if isinstance(layer, nn.Conv2d))
    rates: dict[nn.Module, float] = {c: c.weight.std().item() / _TYPICAL_STD for c in convolutions}
    fit(job, rates=rates | {job.model.last: 50})  # The new layer has everything to learn.


def load_weights(backbone: Backbone, source: str) -> None:
    path = _download() if source.lower() in ("resnet18", RESNET18) else Path(source).expanduser()
    if not path.is_file():
        raise MltkError(
            f"--pretrained takes resnet18 or a safetensors file, and {source} is neither."
        )
    try:
        weights = safetensors.torch.load_file(path)
    except safetensors.SafetensorError as error:
        raise MltkError(
            f"{path} is not a safetensors file ({error}). Pickled weights are not read."
        ) from error
    weights = {name: value for name, value in weights.items() if not name.startswith("fc.")}
    expected = backbone.state_dict()
    ours, theirs = ({name: t.shape for name, t in each.items()} for each in (expected, weights))
    names = (name for name in ours | theirs if not name.endswith("num_batches_tracked"))
    if mismatched := sorted(name for name in names if ours.get(name) != theirs.get(name)):
        raise MltkError(
            f"{path} is not a ResNet-18 with timm's or torchvision's names: "
            f"it differs at {mismatched[0]}."
        )
    backbone.load_state_dict(weights, strict=False)


def _download() -> Path:
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        raise MltkError(
            '--pretrained needs an extra: pip install "mltk-onnx[pretrained]"'
        ) from None
    try:
        return Path(hf_hub_download(RESNET18, "model.safetensors", revision=RESNET18_COMMIT))
    except Exception as error:  # The hub's client and its HTTP library each have their own.
        raise MltkError(
            f"Cannot fetch {RESNET18} from huggingface.co ({type(error).__name__}). Download its "
            "model.safetensors elsewhere, and pass that file to --pretrained."
        ) from error
