"""The contract for a published network, which the entry point group `mltk.encoders` finds."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import msgspec
from torch import Tensor, nn

from mltk.core import registry
from mltk.core.contract.published import Checkpoint, EncoderSpec, Renames
from mltk.core.errors import MltkError, notice
from mltk.core.onnx.builder import Value
from mltk.core.settings import Training


class FeatureInfo(NamedTuple):
    channels: int
    stride: int  # Pixels, tokens or frames of the input for each position.


class Encoder(nn.Module, ABC):
    """A published network. It is called on its kind's tensors, and gives `[batch, width]`.

    Attributes:
        kind: The kind of data that it takes.
        config_type: A frozen dataclass, from which it is built with no download. It extends the
            kind's own, whose fields say what an encoder wants of its input.
        renames: From the names in the published files to those of its `state_dict()`.
        order: Encoders are asked to read a model in this order, lowest first.
        width: Of a pooled vector.
        feature_info: For each tensor that `features` gives.
    """

    kind: ClassVar[str]
    config_type: ClassVar[type]
    renames: ClassVar[Renames] = ()
    order: ClassVar[int] = 0
    width: int
    feature_info: Sequence[FeatureInfo]

    def __init__(self, config: Any) -> None:
        super().__init__()
        self.config = config

    @classmethod
    @abstractmethod
    def read(cls, checkpoint: Checkpoint) -> Any:
        """Return the model's config, or None if it is of another architecture."""

    @abstractmethod
    def features(self, *inputs: Any) -> list[Tensor]:
        """Return features, the deepest last: `[B, L, channels]`, or maps `[B, channels, H, W]`."""

    def weights(self, checkpoint: Checkpoint) -> dict[str, Tensor]:
        """Return the published weights. Any that it has no use for are passed over."""
        return checkpoint.tensors(self.renames)

    def load(self, checkpoint: Checkpoint) -> None:
        with checkpoint.loading():
            missing = self.load_state_dict(self.weights(checkpoint), strict=False).missing_keys
        if missing:
            raise MltkError(f"The weights of {checkpoint.origin.name} lack {missing[0]}.")

    @classmethod
    def learning_rate(cls, config: Any) -> float:
        """Return the rate that it is tuned at by default."""
        return 1e-5

    @classmethod
    def tuning(cls, usual: Training, examples: int) -> Training:
        """Return the loop's defaults for it, where the `usual` ones do not suit."""
        return usual

    @classmethod
    def smaller(cls, config: Any) -> dict[str, dict[str, Any]]:
        """Return changes to the config that keep only a part of it, by name, the largest first."""
        return {}

    def rates(self) -> dict[nn.Module, float]:
        """Return the multiples of that rate for any parts that need another."""
        return {}

    def add_nodes(self, *inputs: Value) -> Value | None:
        """Write `forward` into the graph of its inputs, unless the shared converter is to."""
        return None


def load_encoder(name: str) -> type[Encoder]:
    if not (entry := registry.entries(registry.ENCODERS).get(name)):
        raise MltkError(
            f"This needs the encoder '{name}'. Install the plugin that brings it. "
            "A file that was already exported runs without it."
        )
    found = entry.load()
    if not (isinstance(found, type) and issubclass(found, Encoder)):
        raise MltkError(f"{entry} must be a subclass of mltk.plugins.Encoder.")
    return found


def find_encoder(checkpoint: Checkpoint, kind: str) -> EncoderSpec:
    """Return the model as the first installed encoder of this kind reads it."""
    installed = {}
    for name in registry.entries(registry.ENCODERS):
        try:
            installed[name] = load_encoder(name)
        except MltkError as error:
            notice(str(error))
    for name, encoder in sorted(installed.items(), key=lambda pair: pair[1].order):
        with checkpoint.loading():
            config = encoder.read(checkpoint) if encoder.kind == kind else None
        if config is not None:
            fields = msgspec.to_builtins(config)
            return EncoderSpec(origin=checkpoint.origin, plugin=name, config=fields)
    what = checkpoint.config.get("model_type") or checkpoint.config.get("architecture", "unknown")
    raise MltkError(
        f"{checkpoint.origin.name} is a {what!r} model, which no installed encoder of {kind} data "
        "reads. Name another; `mltk plugins` lists the encoders."
    )


def build_encoder(spec: EncoderSpec) -> Encoder:
    """Return the network, with random weights."""
    encoder = load_encoder(spec.plugin)
    return encoder(spec.view(encoder.config_type))
