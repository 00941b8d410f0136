"""Starts a ResNet-18 from published weights. Only training needs them; a run holds its own."""

from pathlib import Path

import safetensors
import safetensors.torch
from torch import nn

from mltk.plugins import Job, MltkError, fit

from .resnet import Backbone, ResNet18

REPOSITORY = "timm/resnet18.a1_in1k"  # Wightman et al., 2021; Apache-2.0.
_USUAL_SPREAD = 0.025


def fine_tune(job: Job) -> None:
    assert isinstance(job.model, ResNet18)
    load_weights(job.model.backbone, job.options.pretrained)
    # Adam's step does not grow with the weights, and timm's are ten times the size of others'.
    # So each convolution's rate follows the size of its weights.
    convolutions = (layer for layer in job.model.backbone.modules() if isinstance(layer, nn.Conv2d))
    rates: dict[nn.Module, float] = {c: c.weight.std().item() / _USUAL_SPREAD for c in convolutions}
    fit(job, rates=rates | {job.model.last: 50})  # The new layer has everything to learn.


def load_weights(backbone: Backbone, source: str) -> None:
    path = _download() if source.lower() in ("resnet18", REPOSITORY) else Path(source).expanduser()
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
    ours = backbone.state_dict()
    for name in sorted(ours.keys() | weights.keys()):
        fits = name in ours and name in weights and ours[name].shape == weights[name].shape
        if not fits and not name.endswith("num_batches_tracked"):
            raise MltkError(
                f"{path} is not a ResNet-18 with timm's or torchvision's names: "
                f"it differs at {name}."
            )
    backbone.load_state_dict(weights, strict=False)


def _download() -> Path:
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        raise MltkError(
            "--pretrained resnet18 needs mltk's `pretrained` extra: pip install huggingface_hub"
        ) from None
    try:
        return Path(hf_hub_download(REPOSITORY, "model.safetensors"))
    except Exception as error:  # The hub's client and its HTTP library each have their own.
        raise MltkError(
            f"Cannot fetch {REPOSITORY} from huggingface.co ({type(error).__name__}). Download its "
            "model.safetensors elsewhere, and pass that file to --pretrained."
        ) from error
