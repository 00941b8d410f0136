"""What the server says of its models: `/models` and `/openapi.json`."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

import msgspec

from mltk.exports.server import inference
from mltk.exports.server.kinds.adapter import Json, array, obj
from mltk.exports.server.served import Served

_ERRORS = {
    "400": "The body cannot be read.",
    "401": "The API key is missing or wrong.",
    "404": "There is no such model.",
    "413": "The request is over a limit.",
    "415": "The body's encoding or type is not taken.",
    "422": "An input is wrong. The message names it.",
    "503": "The queue is full.",
}
_SCHEMAS = "#/components/schemas/"


def summary(served: Served) -> Json:
    about = served.model.metadata
    return {
        "name": served.name,
        **{key: about[key] for key in ("family", "kind", "task")},
        "target": about["head"].get("target"),
        "fields": served.adapter.fields(),
        "example": served.adapter.example(),
    }


def document(models: Mapping[str, Served], version: str, *, keyed: bool) -> Json:
    [request], schemas = msgspec.json.schema_components(
        [inference.Request], ref_template=_SCHEMAS + "{name}"
    )
    schemas["Error"] = obj({"error": {"type": "string"}})
    paths = {
        "/v2": {"get": _operation("The server's name and extensions.")},
        "/v2/health/live": {"get": _operation("Whether it is running.") | {"security": []}},
        "/v2/health/ready": {"get": _operation("Whether it can answer.") | {"security": []}},
        "/models": {"get": _operation("The models, each with an example.", array({}))},
    }
    for name, served in models.items():
        stem, plain = f"/models/{quote(name, safe='')}", {"post": _plain(served)}
        infer = _operation("Answer tensors, by the Open Inference Protocol.")
        infer["requestBody"] = {
            "required": True,
            "content": {"application/json": {"schema": request}},
        }
        infer["responses"]["200"]["content"]["application/octet-stream"] = {}
        paths |= {"/predict": plain} if len(models) == 1 else {}
        paths[f"{stem}/predict"] = plain
        paths[f"/v2{stem}"] = {"get": _operation("The model's input and output tensors.")}
        paths[f"/v2{stem}/ready"] = {"get": _operation("Whether it can answer.") | {"security": []}}
        paths[f"/v2{stem}/infer"] = {"post": infer}
    schemes = {"key": {"type": "http", "scheme": "bearer"}} if keyed else {}
    return {
        "openapi": "3.1.0",
        "info": {"title": "mltk", "version": version},
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": schemes},
        "security": [{name: []} for name in schemes],
    }


def _operation(title: str, result: Json | None = None) -> Json:
    def response(description: str, schema: Json) -> Json:
        return {"description": description, "content": {"application/json": {"schema": schema}}}

    errors = {code: response(text, {"$ref": f"{_SCHEMAS}Error"}) for code, text in _ERRORS.items()}
    return {"summary": title, "responses": {"200": response("Done.", result or obj({})), **errors}}


def _plain(served: Served) -> Json:
    adapter, prediction = served.adapter, served.outputs["prediction"]
    value: Json = {"type": "string" if prediction.type == "string" else "number"}
    value = array(value) if isinstance(prediction.shape[-1], int) else value
    answer: dict[str, Any] = {"prediction": value}
    if served.classes:
        answer["prediction"] = value | {"enum": served.classes}
        answer["probabilities"] = obj({name: {"type": "number"} for name in served.classes})
    result = obj({name: array(v) for name, v in answer.items()} if adapter.many else answer)
    operation = _operation("Answer one example, or a list.", {"anyOf": [result, array(result)]})
    one = adapter.json_schema()
    either = {"anyOf": [one, array(one) | {"maxItems": served.limits.max_rows}]}
    content: Json = {"application/json": {"schema": either, "example": adapter.example()}}
    if adapter.takes_files:
        file = {"type": "string", "format": "binary"}
        content["multipart/form-data"] = {"schema": obj({"image": file})}
    return operation | {"requestBody": {"required": True, "content": content}}
