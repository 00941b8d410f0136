"""The files of the page. They hold nothing of any model, so they need no key."""

from collections.abc import Mapping
from pathlib import Path

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from mltk.exports.server.limits import HTTPError
from mltk.exports.server.served import ServedModel

_FOLDER = Path(__file__).with_name("page")
_TYPES = {".html": "text/html", ".css": "text/css"}
_HEADERS = {"content-security-policy": "default-src 'self'; img-src 'self' data:"}


def routes(models: Mapping[str, ServedModel]) -> list[Route]:
    """Serve the page's own files, and the scripts that the models' installed plugins declare."""
    own = {f"scripts/{file.name}": file for file in (_FOLDER / "scripts").iterdir()}

    async def script(request: Request) -> Response:
        known = own | {at: file for one in models.values() for at, file in one.scripts.items()}
        if (file := known.get(f"scripts/{request.path_params['name']}")) is None:
            raise HTTPError(404, "There is no such script.")
        return _response(file)

    def fixed(path: str, name: str) -> Route:
        async def endpoint(request: Request) -> Response:
            return _response(_FOLDER / name)

        return Route(path, endpoint)

    return [
        fixed("/", "index.html"),
        fixed("/page.css", "page.css"),
        fixed("/page.js", "page.js"),
        Route("/scripts/{name:path}", script),
    ]


def _response(file: Path) -> Response:
    media_type = _TYPES.get(file.suffix, "text/javascript")
    return Response(file.read_bytes(), headers=_HEADERS, media_type=media_type)
