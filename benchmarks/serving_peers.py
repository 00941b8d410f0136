"""The two FastAPI apps that `mltk serve` is measured against. MODEL names the file."""

import json
import os
from typing import Any

import numpy as np
import onnxruntime as ort
from fastapi import FastAPI
from pydantic import Field, create_model


def make(tuned: bool) -> FastAPI:
    options = ort.SessionOptions()
    options.intra_op_num_threads = int(tuned)
    session = ort.InferenceSession(os.environ["MODEL"], options)
    classes = json.loads(session.get_modelmeta().custom_metadata_map["mltk"])["classes"]
    texts = {port.name: port.type == "tensor(string)" for port in session.get_inputs()}
    fields: dict[str, Any] = {
        f"field_{place}": (str if text else float, Field(alias=name))
        for place, (name, text) in enumerate(texts.items())
    }
    Row, app = create_model("Row", **fields), FastAPI()

    def predict(row: Row) -> Any:
        values = row.model_dump(by_alias=True)
        feeds = {n: np.array([v], object if texts[n] else np.float32) for n, v in values.items()}
        prediction, chances = session.run(None, feeds)
        named = dict(zip(classes, chances[0].tolist(), strict=True))
        return {"prediction": prediction[0], "probabilities": named}

    async def on_the_loop(row: Row) -> Any:
        return predict(row)

    app.post("/predict", response_model=None)(on_the_loop if tuned else predict)
    return app


def default() -> FastAPI:
    return make(tuned=False)


def tuned() -> FastAPI:
    return make(tuned=True)
