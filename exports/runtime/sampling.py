"""Draws new examples from the sampler that lies beside a model."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from mltk.core.contract.preprocessor import Invertible
from mltk.core.errors import MltkError
from mltk.core.onnx.ports import Feeds
from mltk.core.runs import store
from mltk.exports.runtime.exported_file import ExportedFile
from mltk.exports.runtime.writing import write_csv

NAME = Path(store.SAMPLER).stem
MAX_COUNT = 100_000_000
_NOISE = 2**22  # Numbers that are drawn at once.
_ROWS, _TEXTS = 2048, 32


def beside(path: Path, name: str) -> Path:
    """Return where a model's further file is."""
    return path.with_name(
        f"{name}.onnx" if path.name == store.MODEL else f"{path.stem}.{name}.onnx"
    )


class Sampler:
    def __init__(self, model: ExportedFile) -> None:
        if model.spec.level != "density":
            raise MltkError(
                f"{model.path} predicts, and cannot sample. Train a family that models the data "
                "itself, such as vae."
            )
        if model.metadata["contents"] != NAME:
            if not (path := beside(model.path, NAME)).exists():
                raise MltkError(f"{path} is missing. Put it beside the model, or export again.")
            run, model = model.metadata.get("run"), ExportedFile(path, "cpu")
            if model.metadata.get("run") != run:
                raise MltkError(f"{path} is from another run than the model. Export again.")
        assert isinstance(model.spec.preprocessor, Invertible)
        self._model, self.preprocessor = model, model.spec.preprocessor
        self._shapes = {port["name"]: port["shape"] for port in model.metadata["inputs"]}

    def blocks(
        self,
        count: int,
        seed: int | None = None,
        prompt: str | None = None,
        temperature: float | None = None,
    ) -> Iterator[Feeds]:
        """Yield examples in blocks. With one seed, a longer sample begins with a shorter one."""
        writes = "prompt" in self._shapes
        if not writes and (prompt is not None or temperature is not None):
            raise MltkError("--prompt and --temperature are for a model of text.")
        if not 1 <= count <= MAX_COUNT:
            raise MltkError(f"-n takes 1 to {MAX_COUNT:,}, not {count:,}.")
        if (seed or 0) < 0 or not 0 <= (temperature or 0) < math.inf:
            raise MltkError("--seed and --temperature take numbers from 0 on.")
        # A text's noise has a number for each token that it may have.
        shape = [
            s if isinstance(s, int) else self.preprocessor.shape.lengths.limit
            for s in self._shapes["noise"][1:]
        ]
        size = max(1, min(_TEXTS if writes else _ROWS, _NOISE // math.prod(shape)))
        if prompt:
            self.preprocessor.check_prompt(prompt)
        random = np.random.default_rng(seed)

        def block(rows: int) -> Feeds:
            feeds = {"noise": random.standard_normal((rows, *shape), np.float32)}
            if writes:
                feeds["prompt"] = np.full(rows, prompt or "", object)
                feeds["temperature"] = np.full(
                    rows, 1 if temperature is None else temperature, np.float32
                )
            return self.preprocessor.inverse_transform(self._model.call(feeds))

        return (block(min(size, count - start)) for start in range(0, count, size))

    def write(self, blocks: Iterable[Feeds], stream: BinaryIO) -> None:
        if "prompt" not in self._shapes:
            write_csv(blocks, stream)
            return
        for block in blocks:
            stream.write(
                "".join(f"{text}\n" for texts in block.values() for text in texts).encode()
            )
