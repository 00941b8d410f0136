"""How MLflow runs an exported file. It is copied into the logged model, and needs no mltk.

MLflow's own loader would pass a gap on as the category "None" or "nan", and 3 as "3.0".
"""

from typing import Any

import numpy as np
import onnxruntime
import pandas as pd


class Model:
    def __init__(self, path: str) -> None:
        self._session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])

    def predict(self, inputs: dict[str, Any], params: object = None) -> dict[str, Any]:
        """Answer the arrays that MLflow has made of a request, by the signature."""
        texts = {port.name for port in self._session.get_inputs() if port.type == "tensor(string)"}
        as_texts = np.frompyfunc(_as_text, 1, 1)
        feeds = {name: as_texts(own) if name in texts else own for name, own in inputs.items()}
        names = [port.name for port in self._session.get_outputs()]
        return dict(zip(names, self._session.run(names, feeds), strict=True))


def _as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if pd.isna(value):
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


_load_pyfunc = Model  # The name by which MLflow calls a loader.
