"""`mltk.make_app`: the routes."""

import contextlib
import hmac
import importlib.metadata
import itertools
import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import msgspec
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from mltk.core.arguments import checked
from mltk.core.errors import MltkError, listing, notice, quoted, silenced
from mltk.core.io.tables import Data
from mltk.core.onnx.sessions import usable_cpus
from mltk.core.options import parsed_options
from mltk.core.runs import store
from mltk.exports.runtime.locating import check_origin, model_file
from mltk.exports.runtime.model import Model
from mltk.exports.server import assets, inference, openapi
from mltk.exports.server.connections import IN_FLIGHT
from mltk.exports.server.limits import HTTPError, Limits, body_too_large
from mltk.exports.server.metrics import Meters
from mltk.exports.server.plain import ExplainCall, PlainCall, example_call
from mltk.exports.server.reloading import Watcher
from mltk.exports.server.served import Call, Reply, ServedModel
from mltk.exports.server.transfers import Transfers
from mltk.exports.server.upload import UploadCall

KEY = "MLTK_API_KEY"
_ACTIONS: dict[str, type[Call]] = {
    "predict": PlainCall,
    "explain": ExplainCall,
    "upload": UploadCall,
}
_HEADERS_FOR = {408: [(b"connection", b"close")], 503: [(b"retry-after", b"1")]}


@checked
def make_app(
    *models: str | os.PathLike[str],
    device: str = "auto",
    threads: int | None = None,
    reload: bool = False,
    graph: Data | None = None,
    **limits: int,
) -> Starlette:
    """An ASGI app that serves exported files, to run or to mount in another app.

    The models are loaded and warmed up before it returns, since a mounted app is not told of
    start-up. If the environment has MLTK_API_KEY, requests need that key.

    Args:
        *models: `.onnx` files or exported runs.
        device: "auto", "cpu" or "cuda".
        threads: For each model. By default, the usable CPUs less one for the event loop.
        reload: Take up a file when it is replaced. If the new one is bad, the old one stays.
        graph: For models of nodes, the one graph to answer for. A request then names a node.
        **limits: `max_body` in megabytes, `max_rows` and `max_queue`.
    """
    meters, settled = Meters(), parsed_options(Limits, limits)
    threads = threads or max(1, usable_cpus() - 1)
    paths = named(*models)
    given = dict(zip(paths, models, strict=True))
    site = _Site({}, Transfers(settled.max_body * 2**20))

    def load(name: str) -> None:
        served = ServedModel(name, Model(paths[name], device, threads), settled, meters, graph)
        check_origin(given[name], served.model)
        if served.model.missing_kind:
            notice(f"{quoted(name)} answers at /v2 alone. {served.model.missing_kind}")
        _warm_up(served)
        if earlier := site.models.get(name):
            earlier.oddities.flush()
        site.models[name] = served  # Requests in flight keep the one that they found.

    site.watcher = Watcher(paths, load)  # Before loading, so that no change is missed.
    for name in paths:
        load(name)
    if reload:
        site.watcher.start()
    version = importlib.metadata.version("mltk-onnx")
    about = {"name": "mltk", "version": version, "extensions": ["binary_tensor_data"]}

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
        specification = openapi.document(site.models, version, keyed=bool(site.key))
        return specification | {"servers": [{"url": request.scope.get("root_path") or "/"}]}

    def figures(request: Request) -> Response:
        for served in site.models.values():
            served.oddities.flush()
        return Response(meters.text(), media_type="text/plain; version=0.0.4")

    routes = [
        Route(f"{stem}/{action}", _Answering(site, protocol), methods=["POST"])
        for action, protocol in _ACTIONS.items()
        for stem in ("", "/models/{name}")
    ]
    for stem in ("/v2/models/{name}", "/v2/models/{name}/versions/{version}"):
        routes += [
            Route(f"{stem}/infer", _Answering(site, inference.InferenceCall), methods=["POST"]),
            get(stem, lambda request: inference.metadata(site.find(request.scope))),
            get(f"{stem}/ready", ready, public=True),
        ]
    routes += [
        get("/v2", lambda _: about),
        get("/v2/health/live", lambda _: {"live": True}, public=True),
        get("/v2/health/ready", lambda _: {"ready": True}, public=True),
        get("/models", lambda _: list(map(openapi.summary, site.models.values()))),
        get("/openapi.json", mounted),
        get("/metrics", figures),
        *assets.routes(site.models),
    ]
    app = Starlette(routes=routes, exception_handlers={HTTPException: _refuse, HTTPError: _refuse})
    app.state.names = list(paths)
    return app


def with_short_cuts(app: Starlette) -> ASGIApp:
    """Return the app, with the requests for answers led past its middleware and its router.

    A small model's request feels their cost. This is for an app with no middleware added.
    """
    routes = [r for r in app.routes if isinstance(r, Route) and isinstance(r.app, _Answering)]
    routes = [route for route in routes if "{version}" not in route.path]
    found: dict[str, tuple[ASGIApp, dict[str, str]]] = {}
    for route, name in itertools.product(routes, app.state.names):
        parameters = {"name": name} if "{name}" in route.path else {}
        found[route.path.replace("{name}", name)] = route.app, parameters

    async def shorter(scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST" or scope["path"] not in found:
            return await app(scope, receive, send)
        endpoint, scope["path_params"] = found[scope["path"]]
        scope["app"] = app  # Starlette's parser of forms looks for it.
        try:
            await endpoint(scope, receive, send)
        except HTTPError as error:
            await (await _refuse(Request(scope), error))(scope, receive, send)

    return shorter


def named(*models: str | os.PathLike[str]) -> dict[str, Path]:
    """A file goes by its stem and a run by its name, as does one of several `model.onnx`."""
    if not models:
        raise MltkError("Name a model to serve: an .onnx file, or a run that was exported.")
    found: dict[str, Path] = {}
    paths = [model_file(model) for model in models]
    alike = sum(path.name == store.MODEL for path in paths) > 1
    for model, path in zip(models, paths, strict=True):
        by_folder = Path(model).expanduser().is_dir() or (alike and path.name == store.MODEL)
        name = path.absolute().parent.resolve().name if by_folder else path.stem
        if name in found:
            raise MltkError(f"{found[name]} and {path} would both be {quoted(name)}. Rename one.")
        found[name] = path
    return found


def _warm_up(served: ServedModel) -> None:
    """Answer one made-up example, which no metric counts and which the model may refuse."""
    call = example_call(served)
    with silenced(), contextlib.suppress(MltkError, HTTPError):
        call.decode()
        call.answer([call])


class _Site:
    watcher: Watcher

    def __init__(self, models: dict[str, ServedModel], transfers: Transfers) -> None:
        self.transfers = transfers
        self.models, self.key = models, os.fsencode(os.environ.get(KEY, "").strip())

    def admit(self, headers: Mapping[bytes, bytes]) -> None:
        if self.key:
            scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
            offered = token.strip() if scheme.lower() == b"bearer" else b""
            if not any(
                hmac.compare_digest(k, self.key) for k in (offered, headers.get(b"x-api-key", b""))
            ):
                wrong = "That key is wrong. " if offered or headers.get(b"x-api-key") else ""
                how = "Give the API key, as Authorization: Bearer KEY or X-API-Key: KEY."
                raise HTTPError(401, wrong + how)

    def find(self, scope: Scope) -> ServedModel:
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
            raise HTTPError(404, wrong + known)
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
            reply = await self._answer(served, scope, headers, receive)
        except HTTPError as error:
            reply = Reply.refusing(error)
        except ClientDisconnect:
            return
        sent = [*reply.headers, (b"content-length", b"%d" % len(reply.body))]
        sent += _HEADERS_FOR.get(reply.status, ())
        await send({"type": "http.response.start", "status": reply.status, "headers": sent})
        await self._site.transfers.send(send, reply.body)
        served.meter.count(reply.status, time.perf_counter() - began)

    async def _answer(
        self, served: ServedModel, scope: Scope, headers: dict[bytes, bytes], receive: Receive
    ) -> Reply:
        """The body lives no longer than this, however slowly the client reads the reply."""
        most, declared = served.limits.max_body * 2**20, headers.get(b"content-length", b"")
        if declared.isdigit() and int(declared[:20]) > most:
            raise body_too_large(most)
        call = self._protocol(served, await self._site.transfers.receive(receive), headers)
        call.query = scope["query_string"]
        size = len(call.body)
        if headers.get(b"content-type", b"")[:10].lower() == b"multipart/":
            with self._site.transfers.holding(size):
                await call.unpack(scope)
        alone = len(scope.get("state", {}).get(IN_FLIGHT, ())) == 1
        return await served.batcher.submit(call, size, call.is_usual, alone)


def _json(value: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(value), status, headers, "application/json")


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _json({"error": error.detail}, error.status_code, error.headers)
    assert isinstance(error, HTTPError)
    challenge = {"www-authenticate": "Bearer"} if error.status == 401 else None
    return _json({"error": str(error)}, error.status, challenge)
