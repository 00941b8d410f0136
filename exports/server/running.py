"""Runs the app under uvicorn, in one process or several."""

import errno
import gc
import ipaddress
import json
import os
import signal
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.supervisors import Multiprocess

from mltk.core.errors import MltkError, inform, listing, notice
from mltk.core.files import temporary_folder
from mltk.core.onnx.sessions import usable_cpus
from mltk.exports.server.app import KEY, make_app, named, with_short_cuts
from mltk.exports.server.connections import WatchedProtocol
from mltk.exports.server.metrics import SHARED

_SETTINGS = "MLTK_SERVE_SETTINGS"  # How a worker, which is a new process, learns what to serve.
_GRACE = 30  # Seconds for what is in flight, after SIGTERM.


def serve(
    models: Sequence[Path], host: str, port: int, workers: int, no_key: bool, **settings: Any
) -> None:
    address = _resolved(host, port)
    if os.environ.get(KEY, "").strip():
        if no_key:
            raise MltkError(f"--no-key contradicts {KEY}, which is set. Remove one of them.")
    elif not ipaddress.ip_address(address[0]).is_loopback:
        if not no_key:
            raise MltkError(
                f"With --host {host!r}, anyone who can reach this machine could use the models. "
                f"Set {KEY} in the environment, or pass --no-key if something else guards the port."
            )
        notice("With --no-key, anyone who can reach this machine can use the models.")
    settings["threads"] = settings.get("threads") or max(1, usable_cpus() // workers - 1)
    # A bad file fails here, and only once. With several workers, each watches for itself.
    own = settings if workers == 1 else settings | {"reload": False}
    app: ASGIApp | str = with_short_cuts(make_app(*models, **own))
    with _bound(address) as listener, temporary_folder() as counts:
        port = listener.getsockname()[1]
        shown = f"[{host}]" if ":" in host else host
        inform(f"Serving {listing(named(*models), 20)} at http://{shown}:{port}")
        if workers > 1:
            os.environ[_SETTINGS] = json.dumps([list(map(str, models)), settings], default=str)
            os.environ[SHARED], app = str(counts), f"{__name__}:_for_worker"
        config = uvicorn.Config(
            app,
            factory=workers > 1,
            workers=workers,
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            http=WatchedProtocol,
            ws="none",
            timeout_graceful_shutdown=_GRACE,
        )
        _run(config, listener)


def _run(config: uvicorn.Config, listener: socket.socket) -> None:
    if config.workers > 1:
        Multiprocess(config, sockets=[listener]).run()
        return
    gc.freeze()  # A collection that walked all the imported modules would stall every request.
    # uvicorn raises the signal again once it has finished, which would make a clean stop fail.
    signal.signal(signal.SIGTERM, lambda *_: None)
    uvicorn.Server(config).run([listener])


def _resolved(host: str, port: int) -> tuple[Any, ...]:
    """Return the socket address. It is looked up once, so what is judged is what is bound."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.getaddrinfo(host or "0.0.0.0", port, family, socket.SOCK_STREAM)[0][4]
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", error)
        raise MltkError(
            f"Cannot listen on {host}:{port} ({cause}). Choose another --host."
        ) from None


def _bound(address: tuple[Any, ...]) -> socket.socket:
    host, port = address[:2]
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server(address, family=family, backlog=2048)
    except OSError as error:
        mend = "--port" if error.errno in (errno.EADDRINUSE, errno.EACCES) else "--host"
        raise MltkError(
            f"Cannot listen on {host}:{port} ({error.strerror}). Choose another {mend}."
        ) from None


def _for_worker() -> ASGIApp:
    models, settings = json.loads(os.environ[_SETTINGS])
    app = make_app(*models, **settings)
    gc.freeze()
    return with_short_cuts(app)
