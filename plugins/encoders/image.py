"""What image encoders share."""

from typing import Any, Self

from mltk.plugins import Checkpoint, Encoder, MltkError

_BICUBIC = 3  # As Pillow numbers its filters.
_PLAIN = {  # The steps of a processor that the image kind has only in this form.
    "do_rescale": True,
    "do_flip_channel_order": False,
    "rescale_offset": False,
    "include_top": False,
}


class ImageEncoder(Encoder):
    """A subclass gives `forward(image)` and `features(image)`, for images `[B, 3, H, W]`."""

    kind = "image"

    def train(self, mode: bool = True) -> Self:
        """Keep the published statistics of batch norm, since the head was fitted under them."""
        return super().train(False)

    @staticmethod
    def read_preprocessing(checkpoint: Checkpoint) -> dict[str, Any]:
        """Return the fields of an `ImageConfig`. The library's own readers need torchvision."""
        config, name = checkpoint.read_json("preprocessor_config.json"), checkpoint.origin.name
        if config is None:
            raise MltkError(f"{name} has no preprocessor_config.json.")
        if unusual := [step for step, plain in _PLAIN.items() if config.get(step, plain) != plain]:
            raise MltkError(f"{name} has a {unusual[0]} that --pretrained cannot repeat.")
        size = config["crop_size"] if config.get("do_center_crop") else config.get("size", 224)
        if isinstance(size, dict):
            size = (size["height"], size["width"]) if size.get("height") else size["shortest_edge"]
        scaled = config.get("do_normalize", True)
        return {
            "size": (size, size) if isinstance(size, int) else size,
            "cubic": config.get("resample") == _BICUBIC,
            "mean": tuple(config.get("image_mean", [0.5] * 3) if scaled else [0.0] * 3),
            "std": tuple(config.get("image_std", [0.5] * 3) if scaled else [1.0] * 3),
        }
