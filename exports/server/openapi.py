"""What the server says of its models: `/models` and `/openapi.json`."""

from collections.abc import Mapping
from urllib.parse import quote

import msgspec

from mltk.core.contract.adapter import Json, array_schema, object_schema
from mltk.core.onnx.ports import Output
from mltk.exports.runtime import active
from mltk.exports.server import inference, upload
from mltk.exports.server.served import ServedModel

_ERRORS = {
    "400": "The body cannot be read.",
    "401": "The API key is missing or wrong.",
    "404": "There is no such model.",
    "413": "The request is over a limit.",
    "415": "The body's encoding or type is not taken.",
    "422": "An input is wrong. The message names it.",
    "501": "The model's kind of data is not installed, so it takes only tensors.",
    "503": "The queue is full.",
}
_SCHEMAS = "#/components/schemas/"


def summary(served: ServedModel) -> Json:
    about = served.model.metadata
    return {
        "name": served.name,
        **{key: about[key] for key in ("family", "kind", "task")},
        "target": about["head"].get("target"),
        "answers": [served.answers.get(name, Output(name)) for name in served.outputs],
        "max_body": served.limits.max_body,
        "many": served.adapter.many,
        "uploads": served.adapter.takes_tables,
        "to_label": served.adapter.takes_tables and active.can_choose(served.model),
        "fields": served.adapter.fields(),
        "example": served.adapter.example(),
        "explains": served.explains,
        "scripts": list(served.scripts),
        "trouble": served.model.missing_kind,
    }


def document(models: Mapping[str, ServedModel], version: str, *, keyed: bool) -> Json:
    [request], schemas = msgspec.json.schema_components(
        [inference.Request], ref_template=_SCHEMAS + "{name}"
    )
    schemas["Error"] = object_schema({"error": {"type": "string"}})
    paths = {
        "/v2": {"get": _operation("The server's name and extensions.")},
        "/v2/health/live": {"get": _operation("Whether it is running.") | {"security": []}},
        "/v2/health/ready": {"get": _operation("Whether it can answer.") | {"security": []}},
        "/models": {"get": _operation("The models, each with an example.", array_schema({}))},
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
        if served.adapter.takes_tables:
            paths[f"{stem}/upload"] = {"post": _upload()}
        if served.explains:
            title = "Answer, with `effect_base`, the `effects` of the columns, and the `reasons`."
            paths[f"{stem}/explain"] = {"post": plain["post"] | {"summary": title}}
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
    return {
        "summary": title,
        "responses": {"200": response("Done.", result or object_schema({})), **errors},
    }


def _upload() -> Json:
    operation = _operation("Answer the rows of a CSV file or a workbook, as CSV.")
    operation["responses"]["200"]["content"]["text/csv"] = {}
    file = {"type": "string", "format": "binary"}
    content = {
        "multipart/form-data": {"schema": object_schema({"file": file})},
        "application/octet-stream": {"schema": file},
    }
    options = [{"name": n, "in": "query", "schema": {"type": "string"}} for n in upload.OPTIONS]
    return operation | {
        "parameters": options,
        "requestBody": {"required": True, "content": content},
    }


def _plain(served: ServedModel) -> Json:
    adapter, answer = served.adapter, {}
    for name, port in served.outputs.items():
        output = served.answers.get(name, Output(name))
        if output.hidden:
            continue
        value: Json = {"type": {"string": "string", "bool": "boolean"}.get(port.type, "number")}
        value |= {"enum": output.choices} if output.choices else {}
        if output.labels and output.keyed:
            value = object_schema(dict.fromkeys(output.labels, value))
        else:
            for _ in port.shape[2 if adapter.many and "length" in port.shape else 1 :]:
                value = array_schema(value)
        answer[name] = array_schema(value) if adapter.many else value
    result = object_schema({"notes": array_schema({"type": "string"})} | answer, required=answer)
    operation = _operation(
        "Answer one example, or a list.", {"anyOf": [result, array_schema(result)]}
    )
    one = adapter.json_schema()
    either = {"anyOf": [one, array_schema(one) | {"maxItems": served.limits.max_rows}]}
    content: Json = {"application/json": {"schema": either, "example": adapter.example()}}
    if adapter.takes_files:
        file = {"type": "string", "format": "binary"}
        content["multipart/form-data"] = {"schema": object_schema({"file": file})}
    return operation | {"requestBody": {"required": True, "content": content}}
