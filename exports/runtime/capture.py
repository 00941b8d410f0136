"""A network for one shape of input, captured as a CUDA graph."""

from typing import Any

import numpy as np
import onnxruntime as ort

from mltk.core.onnx.ports import PREFIX, Feeds

_TOLERANCE = 1e-2  # Of an output's largest value. It lets fp16 pass, and catches a stale input.
_STEPS = f"{PREFIX}steps"
_MIN_LENGTH = 16


class CaptureError(Exception):
    """A captured graph does not answer as the network does."""


class CapturedGraph:
    """A session with buffers that never move, since a replay repeats the addresses it captured."""

    def __init__(self, session: Any, example: Feeds, expected: Feeds, device: str) -> None:
        """Capture, and raise unless a replay gives the `expected` outputs for the `example`."""
        self._session, self._binding = session, session.io_binding()
        self._inputs = _buffers(example, device)
        for name, buffer in self._inputs.items():
            self._binding.bind_ortvalue_input(name, buffer)
        self._outputs = _buffers({n: np.zeros_like(v) for n, v in expected.items()}, device)
        for name, buffer in self._outputs.items():
            self._binding.bind_ortvalue_output(name, buffer)

        # What a kernel reads on the host is frozen by the capture, and onnxruntime does not always
        # notice. So the graph is captured on other values, and must still answer the example.
        self.run({name: np.ones_like(values) for name, values in example.items()})
        for name, values in self.run(example).items():
            scale = np.abs(np.nan_to_num(expected[name])).max(initial=0)
            if not np.allclose(values, expected[name], 0, _TOLERANCE * scale, equal_nan=True):
                raise CaptureError("a replay does not follow its input")

    def run(self, tensors: Feeds) -> Feeds:
        """Return new arrays, which later calls leave alone. The first call captures."""
        for name, buffer in self._inputs.items():
            buffer.update_inplace(tensors[name])
        self._session.run_with_iobinding(self._binding)
        return {name: buffer.numpy().copy() for name, buffer in self._outputs.items()}


def _buffers(arrays: Feeds, device: str) -> dict[str, Any]:
    # On the CPU a buffer would be the array itself.
    return {
        name: ort.OrtValue.ortvalue_from_numpy(values.copy(), device, 0)
        for name, values in arrays.items()
    }


def bucket(size: int, minimum: int = 1) -> int:
    """Round a size up to a power of two."""
    return max(minimum, 1 << (size - 1).bit_length())


def pad(tensors: Feeds) -> Feeds:
    """Lengthen sequences with zeros, and the batch with copies of its last example.

    That gives one of a few shapes, each of which is captured once. It changes no answer, since none
    depends on its batch or on padding.
    """
    padded = {}
    for name, values in tensors.items():
        count, *shape = values.shape
        if name == _STEPS:
            longer = np.zeros((count, bucket(shape[0], _MIN_LENGTH), *shape[1:]), values.dtype)
            longer[:, : shape[0]] = values
            values = longer
        if extra := bucket(count) - count:
            values = np.concatenate([values, values[-1:].repeat(extra, axis=0)])
        padded[name] = np.ascontiguousarray(values)
    return padded


def crop(outputs: Feeds, tensors: Feeds, *, per_position: bool) -> Feeds:
    """Return the outputs for `tensors`, given those for their padded form."""
    region = [slice(len(next(iter(tensors.values()))))]
    region += [slice(tensors[_STEPS].shape[1])] if per_position else []
    return {name: values[tuple(region[: values.ndim])] for name, values in outputs.items()}
