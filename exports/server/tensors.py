"""Tensors of the Open Inference Protocol, as JSON and in its binary extension."""

import itertools
import math
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from mltk.core.errors import quoted
from mltk.core.onnx.ports import Array, Port
from mltk.exports.server.limits import HTTPError, invalid

_NUMERIC = ("uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64", "bool")
DATATYPES = {
    **{name: name.upper() for name in _NUMERIC},
    **{f"float{bits}": f"FP{bits}" for bits in (16, 32, 64)},
    "string": "BYTES",
}
_TYPES = {datatype: name for name, datatype in DATATYPES.items()}
_LENGTH = struct.Struct("<I")


def described(port: Port) -> dict[str, Any]:
    shape = [size if isinstance(size, int) else -1 for size in port.shape]
    return {"name": port.name, "datatype": DATATYPES[port.type], "shape": shape}


def decode(
    port: Port,
    datatype: str,
    shape: Sequence[int],
    data: list[Any] | bytes,
    empty_axes: Sequence[str] = (),
) -> Array:
    """Return an input as the file takes it. Numbers convert if nothing is lost."""
    name, wanted = f"The input {quoted(port.name)}", described(port)
    if datatype not in _TYPES or (datatype == "BYTES") != (port.type == "string"):
        raise invalid(f"{name} takes {wanted['datatype']}, not {quoted(datatype)}.")
    if len(port.shape) == 1 and list(shape[1:]) == [1]:  # As a client written for Triton sends it.
        shape = shape[:1]
    if not port.admits(shape, empty_axes):
        raise invalid(f"{name} takes the shape {wanted['shape']}, not {list(shape[:8])}.")
    count = math.prod(shape)
    values = (
        _of_bytes(name, data, _TYPES[datatype], count) if isinstance(data, bytes) else _flat(data)
    )
    if len(values) != count:
        raise invalid(f"{name} has {len(values):,} elements, and its shape needs {count:,}.")
    return port.convert(values).reshape(shape)


def _flat(data: list[Any]) -> list[Any]:
    while data and all(type(row) is list for row in data):
        data = list(itertools.chain.from_iterable(data))
    return data


def _of_bytes(name: str, data: bytes, dtype: str, count: int) -> Array:
    if dtype != "string":
        element = np.dtype(dtype).newbyteorder("<")
        if len(data) != count * element.itemsize:
            raise HTTPError(
                400, f"{name} has {len(data):,} bytes, and needs {count * element.itemsize:,}."
            )
        return np.frombuffer(data, element)
    texts: list[str] = []
    end = 0
    while end + _LENGTH.size <= len(data) and len(texts) < count:
        start = end + _LENGTH.size
        end = start + _LENGTH.unpack_from(data, end)[0]
        try:
            texts.append(data[start:end].decode())
        except UnicodeDecodeError:
            raise invalid(f"{name} has a string that is not UTF-8.") from None
    if end != len(data):
        raise HTTPError(400, f"{name} has strings whose lengths do not add up to its bytes.")
    return np.array(texts, object)


def as_bytes(values: Array) -> bytes:
    if values.dtype != object:
        return values.astype(values.dtype.newbyteorder("<"), copy=False).tobytes()
    encoded = (text.encode() for text in values.ravel())
    return b"".join(_LENGTH.pack(len(text)) + text for text in encoded)
