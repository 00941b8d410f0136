"""One model behind the server: decodes each request alone, and answers them together."""

import re
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
import numpy as np

from mltk.core.errors import MltkError, gist, hushed
from mltk.core.tensors import Feeds, Port
from mltk.exports.runtime.model import Model
from mltk.exports.server.batching import Batcher
from mltk.exports.server.kinds import adapter_for
from mltk.exports.server.limits import Limits, Refusal, invalid
from mltk.exports.server.metrics import Meters

_BATCH = 2**24  # Numbers that are held decoded before they are answered.


class Reply(NamedTuple):
    status: int
    body: bytes
    headers: Sequence[tuple[bytes, bytes]] = ((b"content-type", b"application/json"),)

    @staticmethod
    def refusing(error: Exception) -> "Reply":
        """Anything that goes wrong in reading or running one request follows from that request."""
        if not isinstance(error, Refusal):
            known = isinstance(error, MltkError)
            error = invalid(str(error) if known else f"The model cannot take this ({gist(error)}).")
        # A message from reading a table may end in advice on flags, which a client does not have.
        text = re.sub(r"(, or| If| Say)[^.]* --\w.*", ".", str(error)[:1000]).replace("..", ".")
        text = text.encode(errors="replace").decode()
        return Reply(error.status, msgspec.json.encode({"error": text}))


@dataclass(slots=True)
class Call(ABC):
    """A request in one of the protocols. Its methods run off the event loop."""

    served: "Served"
    body: bytes
    headers: dict[bytes, bytes]

    @abstractmethod
    def decode(self) -> tuple[Hashable, int]:
        """Read the body. Returns a key that calls share if they can run together, and a size."""

    @classmethod
    @abstractmethod
    def answer(cls, calls: Sequence[Any]) -> list[Reply]:
        """A reply for each of some decoded calls with one key."""


class Served:
    def __init__(self, name: str, model: Model, limits: Limits, meters: Meters) -> None:
        if model.metadata["contents"] != "model":
            raise MltkError(
                f"{model.path} holds a {model.metadata['contents']} that takes tensors, not raw "
                "input. Serve the model.onnx of an export without --tensors."
            )
        self.name, self.model, self.limits, self.meter = name, model, limits, meters.of(name)
        self.adapter = adapter_for(model._blueprint)
        self.classes: list[str] = model.metadata.get("classes", [])
        self.inputs, self.outputs = (
            {port.name: port for port in msgspec.convert(model.metadata[side], list[Port])}
            for side in ("inputs", "outputs")
        )
        self.batcher = Batcher(self.work, limits.max_queue)

    def run(self, feeds: Feeds) -> Feeds:
        outputs = self.model._call(feeds)
        if not all(np.isfinite(v).all() for v in outputs.values() if v.dtype.kind == "f"):
            raise invalid(
                f"A number{self.adapter.most_extreme(feeds)} is so far outside the training data "
                "that the model overflows."
            )
        return outputs

    def work(self, calls: Sequence[Call]) -> list[Reply]:
        replies: dict[int, Reply] = {}
        groups: dict[Hashable, list[int]] = {}
        held = 0
        with hushed():  # A notice is for the person at the terminal, and a client is not there.
            for place, call in enumerate(calls):
                try:
                    key, size = call.decode()
                    groups.setdefault((type(call), key), []).append(place)
                    held += size
                except Exception as error:
                    replies[place] = Reply.refusing(error)
                if held > _BATCH or place == len(calls) - 1:
                    for places in groups.values():
                        replies |= zip(places, _answer([calls[p] for p in places]), strict=True)
                        self.meter.batches.observe(len(places))
                    groups, held = {}, 0
        return [replies[place] for place in range(len(calls))]


def _answer(calls: Sequence[Call]) -> list[Reply]:
    """If a batch fails, its halves are tried, down to the one request that is at fault."""
    try:
        return type(calls[0]).answer(calls)
    except Exception as error:
        if len(calls) == 1:
            return [Reply.refusing(error)]
    half = len(calls) // 2
    return _answer(calls[:half]) + _answer(calls[half:])
