"""`mltk.make_app`: the routes."""

import hmac
import importlib.metadata
import os
import time
from collections.abc import Callable, Mapping
from importlib import resources
from pathlib import Path
from typing import Any

import msgspec
from starlette.applications import Starlette
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Message, Receive, Scope, Send

from mltk.core import runs
from mltk.core.errors import MltkError, listing, quoted
from mltk.core.options import parsed_options
from mltk.core.sessions import usable_cpus
from mltk.exports.runtime.model import Model, model_file
from mltk.exports.server import inference, openapi
from mltk.exports.server.bodies import receive_body, too_large
from mltk.exports.server.limits import Limits, Refusal, invalid
from mltk.exports.server.metrics import Meters
from mltk.exports.server.plain import PlainCall, example_call
from mltk.exports.server.served import Call, Reply, Served

KEY = "MLTK_API_KEY"
_PAGE = {"/": "index.html", "/page.js": "page.js", "/page.css": "page.css"}
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css"}
_POLICY = {"content-security-policy": "default-src 'self'; img-src 'self' data:"}


def make_app(
    *models: str | os.PathLike[str], device: str = "auto", threads: int | None = None, **limits: int
) -> Starlette:
    """An ASGI app that serves exported files, to run or to mount in another app.

    The models are loaded and warmed up before it returns, since a mounted app is not told of
    start-up. If the environment has MLTK_API_KEY, requests need that key.

    Args:
        *models: `.onnx` files or exported runs.
        device: "auto", "cpu" or "cuda".
        threads: For each model. By default, the usable CPUs less one for the event loop.
        **limits: `max_body` in megabytes, `max_rows` and `max_queue`.
    """
    meters, settled = Meters(), parsed_options(Limits, limits)
    threads = threads or max(1, usable_cpus() - 1)
    site = _Site(
        {
            name: Served(name, Model(path, device, threads), settled, meters)
            for name, path in named(*models).items()
        }
    )
    for served in site.models.values():
        served.work([example_call(served)])
    version = importlib.metadata.version("mltk-onnx")
    about = {"name": "mltk", "version": version, "extensions": ["binary_tensor_data"]}
    specification = openapi.document(site.models, version, keyed=bool(site.key))

    def get(path: str, give: Callable[[Request], Any], *, public: bool = False) -> Route:
        async def endpoint(request: Request) -> Response:
            if not public:
                site.admit(dict(request.scope["headers"]))
            value = give(request)
            return value if isinstance(value, Response) else _json(value)

        return Route(path, endpoint)

    def ready(request: Request) -> dict[str, Any]:
        return {"name": site.find(request.scope).name, "ready": True}

    def mounted(request: Request) -> dict[str, Any]:
        return specification | {"servers": [{"url": request.scope.get("root_path") or "/"}]}

    plain, v2 = _Answering(site, PlainCall), _Answering(site, inference.InferenceCall)
    routes = [
        Route(path, plain, methods=["POST"]) for path in ("/predict", "/models/{name}/predict")
    ]
    for stem in ("/v2/models/{name}", "/v2/models/{name}/versions/{version}"):
        routes += [
            Route(f"{stem}/infer", v2, methods=["POST"]),
            get(stem, lambda request: inference.metadata(site.find(request.scope))),
            get(f"{stem}/ready", ready, public=True),
        ]
    routes += [
        get("/v2", lambda _: about),
        get("/v2/health/live", lambda _: {"live": True}, public=True),
        get("/v2/health/ready", lambda _: {"ready": True}, public=True),
        get("/models", lambda _: list(map(openapi.summary, site.models.values()))),
        get("/openapi.json", mounted),
        get("/metrics", lambda _: Response(meters.text(), media_type="text/plain; version=0.0.4")),
        *(get(path, _page(name), public=True) for path, name in _PAGE.items()),
    ]
    return Starlette(routes=routes, exception_handlers={HTTPException: _refuse, Refusal: _refuse})


def named(*models: str | os.PathLike[str]) -> dict[str, Path]:
    """A file goes by its stem and a run by its name, as does one of several `model.onnx`."""
    if not models:
        raise MltkError("Name a model to serve: an .onnx file, or a run that was exported.")
    found: dict[str, Path] = {}
    paths = [model_file(model) for model in models]
    alike = sum(path.name == runs.MODEL for path in paths) > 1
    for model, path in zip(models, paths, strict=True):
        by_folder = Path(model).expanduser().is_dir() or (alike and path.name == runs.MODEL)
        name = path.absolute().parent.resolve().name if by_folder else path.stem
        if name in found:
            raise MltkError(f"{found[name]} and {path} would both be {quoted(name)}. Rename one.")
        found[name] = path
    return found


class _Site:
    def __init__(self, models: Mapping[str, Served]) -> None:
        self.models, self.key = models, os.fsencode(os.environ.get(KEY, "").strip())

    def admit(self, headers: Mapping[bytes, bytes]) -> None:
        if self.key:
            scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
            offered = token.strip() if scheme.lower() == b"bearer" else b""
            if not any(
                hmac.compare_digest(k, self.key) for k in (offered, headers.get(b"x-api-key", b""))
            ):
                raise Refusal(
                    401, "Give the API key, as Authorization: Bearer KEY or X-API-Key: KEY."
                )

    def find(self, scope: Scope) -> Served:
        name, version = map(scope["path_params"].get, ("name", "version"))
        if name is None and len(self.models) == 1:
            return next(iter(self.models.values()))
        if name not in self.models or version not in (None, "1"):
            wrong = (
                "Post to /models/NAME/predict."
                if name is None
                else "There is no such model or version."
            )
            # A model's readiness is asked without the key.
            known = "" if self.key else f" The models are {listing(self.models, 20)}."
            raise Refusal(404, wrong + known)
        return self.models[name]


class _Answering:
    """Plain ASGI, since a Request and a Response object would cost more than a small model does."""

    def __init__(self, site: _Site, protocol: type[Call]) -> None:
        self._site, self._protocol = site, protocol

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, headers = time.perf_counter(), dict(scope["headers"])
        self._site.admit(headers)
        served = self._site.find(scope)
        try:
            most, declared = served.limits.max_body * 2**20, headers.get(b"content-length", b"")
            if declared.isdigit() and int(declared[:20]) > most:
                raise too_large(most)
            body = await receive_body(receive, most)
            call = self._protocol(served, body, headers)
            if (
                isinstance(call, PlainCall)
                and headers.get(b"content-type", b"")[:10].lower() == b"multipart/"
            ):
                call.body, call.uploads = b"", await _uploads(served, scope, body)
            reply = await served.batcher.submit(call, len(body))
        except Refusal as error:
            reply = Reply.refusing(error)
        except ClientDisconnect:
            return
        sent = [*reply.headers, (b"content-length", b"%d" % len(reply.body))]
        sent += [(b"retry-after", b"1")] if reply.status == 503 else []
        await send({"type": "http.response.start", "status": reply.status, "headers": sent})
        await send({"type": "http.response.body", "body": reply.body})
        served.meter.count(reply.status, time.perf_counter() - began)


async def _uploads(served: Served, scope: Scope, body: bytes) -> list[bytes]:
    if not served.adapter.takes_files:
        raise Refusal(415, "This model takes JSON, not files.")

    async def receive() -> Message:
        return {"type": "http.request", "body": body}

    try:
        async with Request(scope, receive).form(max_files=served.limits.max_rows) as form:
            files = [await f.read() for _, f in form.multi_items() if isinstance(f, UploadFile)]
    except (HTTPException, ValueError) as error:
        raise Refusal(400, f"The form cannot be read ({error}).") from None
    if not files:
        raise invalid("The form has no file. Upload one, as with curl -F image=@photo.jpg.")
    return files


def _json(value: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(value), status, headers, "application/json")


def _page(name: str) -> Callable[[Request], Response]:
    content = (resources.files(__package__) / "page" / name).read_bytes()
    return lambda _: Response(content, headers=_POLICY, media_type=_TYPES[Path(name).suffix])


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _json({"error": error.detail}, error.status_code, error.headers)
    assert isinstance(error, Refusal)
    challenge = {"www-authenticate": "Bearer"} if error.status == 401 else None
    return _json({"error": str(error)}, error.status, challenge)
