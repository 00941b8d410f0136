"""Any other encoder that `transformers` has the code of. Its runs need that library to open."""

import functools
import inspect
import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from mltk.plugins import Checkpoint, FeatureInfo, MltkError, error_summary
from mltk.plugins.encoders.hub import harmless, library_config, quietly
from mltk.plugins.encoders.image import ImageEncoder
from mltk.plugins.encoders.text import TextEncoder, arange
from mltk.plugins.encoders.text_config import TextConfig
from mltk.plugins.kinds.image.shape import ImageConfig

_LAST = 100  # Every encoder that knows an architecture is asked first.
_SIZES = ("vocab_size", "max_position_embeddings", "hidden_size", "num_hidden_layers")
_INSIDE = ((r"^", "model."),)


@dataclass(frozen=True, kw_only=True)
class WrappedTextConfig(TextConfig):
    stated: dict[str, Any]  # The model's config.json.


@dataclass(frozen=True, kw_only=True)
class WrappedImageConfig(ImageConfig):
    stated: dict[str, Any]


class WrappedTextEncoder(TextEncoder):
    config_type, renames, order = WrappedTextConfig, _INSIDE, _LAST

    def __init__(self, config: WrappedTextConfig) -> None:
        super().__init__(config)
        self.model = _build(library_config(config.stated))
        self.model.get_input_embeddings().requires_grad_(False)  # As bert.py explains.

    @classmethod
    def read(cls, checkpoint: Checkpoint) -> WrappedTextConfig | None:
        if not _takes(config := library_config(checkpoint.config), "input_ids"):
            return None
        if not all(hasattr(config, size) for size in _SIZES):  # As a model of two towers lacks.
            return None
        stated = (checkpoint.read_json("tokenizer_config.json") or {}).get("model_max_length")
        return WrappedTextConfig(
            vocabulary=config.vocab_size,
            positions=int(min(config.max_position_embeddings, stated or torch.inf)),
            width=config.hidden_size,
            layers=config.num_hidden_layers,
            stated=harmless(checkpoint.config),
        )

    def load(self, checkpoint: Checkpoint) -> None:
        super().load(checkpoint)
        steps, lengths = torch.arange(4, 8)[None], torch.tensor([3])
        with checkpoint.loading(), torch.no_grad():
            padded, alone = (self.eval().features(steps[:, :n], lengths)[0] for n in (4, 3))
        if not torch.allclose(padded[:, :3], alone, atol=1e-3, rtol=1e-3):
            raise MltkError(
                f"{checkpoint.origin.name} reads a text's padding, so an answer would depend on "
                "its batch. Name another model."
            )

    def features(self, steps: Tensor, lengths: Tensor) -> list[Tensor]:
        mask = (arange(steps.size(1), steps) < lengths.unsqueeze(1)).long()
        return [self.model(input_ids=steps, attention_mask=mask).last_hidden_state]


class WrappedImageEncoder(ImageEncoder):
    config_type, renames, order = WrappedImageConfig, _INSIDE, _LAST

    def __init__(self, config: WrappedImageConfig) -> None:
        super().__init__(config)
        self.model = _build(_vision(library_config(config.stated))).eval()
        self._options = _accepted(self.model.forward, interpolate_pos_encoding=True)
        image = torch.linspace(-1, 1, 3 * math.prod(config.size)).view(1, 3, *config.size)
        try:
            with torch.no_grad():
                first, second = self(image), self(image)
        except (RuntimeError, ValueError) as error:
            raise MltkError(
                f"The encoder fails on images of {config.size[0]}x{config.size[1]} "
                f"({error_summary(error)}). Try another --image-size."
            ) from error
        if not torch.allclose(first, second, atol=1e-5, equal_nan=True):
            raise MltkError("The encoder answers at random, as one that masks does. Name another.")
        self.width = first.size(1)

    @functools.cached_property
    def feature_info(self) -> list[FeatureInfo]:  # type: ignore[override]
        """Worked out on demand, since some models pool well and have no maps that can be found."""
        image = torch.zeros(1, 3, *self.config.size, device=self.model.device)
        try:
            with torch.no_grad():
                maps = self.features(image)
        except (AttributeError, RuntimeError) as error:
            cause = error_summary(error)
            raise MltkError(
                f"The encoder gives no feature maps ({cause}). Name another."
            ) from error
        return [FeatureInfo(m.size(1), round(image.size(2) / m.size(2))) for m in maps]

    @classmethod
    def read(cls, checkpoint: Checkpoint) -> WrappedImageConfig | None:
        if not _takes(_vision(library_config(checkpoint.config)), "pixel_values"):
            return None
        wanted = cls.read_preprocessing(checkpoint)
        return WrappedImageConfig(**wanted, stated=harmless(checkpoint.config))

    def forward(self, image: Tensor) -> Tensor:
        """Return the model's own pooled vector, or else the mean over its positions."""
        outputs = self.model(image, **self._options)
        last: Tensor = outputs.get("pooler_output", outputs.last_hidden_state)
        if last.ndim == 2:
            return last
        return last.mean(1) if last.ndim == 3 else last.mean((2, 3))

    def features(self, image: Tensor) -> list[Tensor]:
        outputs = self.model(image, output_hidden_states=True, **self._options)
        states = outputs.get("reshaped_hidden_states", outputs.hidden_states)
        if states[0].ndim == 4:
            return list(states)
        # Tokens that stand for no patch, such as the class token, come first.
        rows, columns = (side // self.model.config.patch_size for side in image.shape[2:])
        return [each[:, -rows * columns :].mT.unflatten(2, (rows, columns)) for each in states]


def _vision(config: Any) -> Any:
    """Return the part of a config that is for images, where it has one for text too, as CLIP's."""
    return getattr(config, "vision_config", config)


def _takes(config: Any, main_input: str) -> bool:
    """Say whether the library has an encoder for this config, and it takes such inputs."""
    if config is None or config.is_encoder_decoder:
        return False
    from transformers import MODEL_MAPPING

    return type(config) in MODEL_MAPPING and _model_class(config).main_input_name == main_input


def _model_class(config: Any) -> Any:
    from transformers import MODEL_MAPPING

    found = MODEL_MAPPING[type(config)]
    return found[0] if isinstance(found, tuple) else found


def _accepted(function: Any, **options: Any) -> dict[str, Any]:
    return {k: v for k, v in options.items() if k in inspect.signature(function).parameters}


def _build(config: Any) -> Any:
    """Return the library's model, which takes weights under any names that the library knows.

    Its modules are renamed between releases, and a run must open after an upgrade.
    """
    from transformers import AutoModel

    # Such a pooling layer is seldom trained. Plain attention is the fastest in onnxruntime.
    options = _accepted(_model_class(config), add_pooling_layer=False)
    options |= {"attn_implementation": "eager", "dtype": torch.float32}

    def rename(model: Any, weights: dict[str, Tensor], prefix: str, *_: object) -> None:
        given = {name.removeprefix(prefix): value for name, value in weights.items()}
        if given.keys() <= model.state_dict().keys():
            return
        with quietly():
            loaded, report = model.from_pretrained(
                None,
                config=config,
                state_dict=given,
                output_loading_info=True,
                use_kernels=False,  # They are code, which it would fetch from the hub.
                **options,
            )
        weights.clear()
        found = loaded.state_dict().items()
        weights |= {prefix + name: v for name, v in found if name not in report["missing_keys"]}

    with quietly():
        model = AutoModel.from_config(config, trust_remote_code=False, **options)
    model.register_load_state_dict_pre_hook(rename)
    return model
