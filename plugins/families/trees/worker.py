"""The only importer of LightGBM. As a script it serves `library`, and imports nothing of mltk."""

import os
import sys
from typing import IO, Any

import msgspec
import numpy as np


def booster(text: str | None = None, **dataset: Any) -> Any:
    """Return the booster that was stored as `text`, or a new one on `Dataset(**dataset)`."""
    import lightgbm

    if text is not None:
        return lightgbm.Booster(model_str=text)
    return lightgbm.Booster(dataset["params"], lightgbm.Dataset(**dataset))


def send(pipe: IO[bytes], message: object) -> None:
    """Write a message's length, the message in MessagePack, and then the bytes of its arrays."""
    arrays = []

    def encode(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        arrays.append(np.ascontiguousarray(value))
        return msgspec.msgpack.Ext(0, msgspec.msgpack.encode((value.dtype.str, value.shape)))

    head = msgspec.msgpack.encode(message, enc_hook=encode)
    pipe.write(len(head).to_bytes(8) + head)
    for array in arrays:
        pipe.write(array.reshape(-1).view(np.uint8).data)
    pipe.flush()


def receive(pipe: IO[bytes]) -> Any:
    def read(size: int) -> bytes:
        if len(content := pipe.read(size)) < size:
            raise EOFError
        return content

    def decode(_: int, about: memoryview) -> Any:
        dtype, shape = msgspec.msgpack.decode(about)
        content = read(np.dtype(dtype).itemsize * int(np.prod(shape)))
        return np.frombuffer(content, dtype).reshape(shape).copy()

    return msgspec.msgpack.decode(read(int.from_bytes(read(8))), ext_hook=decode)


def serve() -> None:
    """Answer the parent's calls, which come through its own pipe, until that closes."""
    requests, replies = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # LightGBM prints there.
    # LightGBM imports these if it can. One has a libomp of its own, and both are slow.
    modules: dict[str, Any] = sys.modules
    modules.update(sklearn=None, pandas=None)

    def objective(scores: object, _: object) -> Any:
        send(replies, ("scores", scores))
        return receive(requests)

    boosters: dict[int, Any] = {}
    while True:
        key, method, arguments, settings, custom, dropped = receive(requests)
        for old in dropped:
            boosters.pop(old, None)
        try:
            if not method:
                result = boosters[key] = booster(**settings)
            else:
                settings |= {"fobj": objective} if custom else {}
                result = getattr(boosters[key], method)(*arguments, **settings)
            send(replies, ("result", None if result is boosters[key] else result))
        except Exception as error:
            send(replies, ("error", f"{type(error).__name__}: {error}"))


if __name__ == "__main__":
    try:
        serve()
    except (EOFError, BrokenPipeError):  # The parent has gone.
        sys.exit()
