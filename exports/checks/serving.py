"""Starts `mltk serve` with several models, and calls them all at once."""

import json
import math
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

from mltk.core.errors import MltkError
from mltk.exports.server.app import KEY

# Each new size is captured while the other models are answering.
_BATCH_SIZES = (1, 2, 1, 3, 5, 1, 9, 2, 5) * 3
_TIMEOUT = 300  # Seconds. A request may wait for every other model's capture.


def check_serving(runs: Sequence[Path], device: str) -> dict[Path, Future[int]]:
    """Return for each run the number of requests that were answered rightly, or else the error."""
    try:
        with _server(runs, device) as url, ThreadPoolExecutor(len(runs)) as clients:
            examples = {model["name"]: model["example"] for model in _request(f"{url}/models")}
            return {
                run: clients.submit(_call, f"{url}/models/{run.name}/predict", examples[run.name])
                for run in runs
            }
    except (MltkError, OSError) as error:
        failure: Future[int] = Future()
        failure.set_exception(error)
        return dict.fromkeys(runs, failure)


@contextmanager
def _server(runs: Sequence[Path], device: str) -> Iterator[str]:
    """Yield the address of a server on a free port of the loopback interface."""
    command = [sys.executable, "-m", "mltk", "serve", *map(str, runs), "--device", device]
    command += ["--host", "127.0.0.1", "--port", "0"]
    environment = {name: value for name, value in os.environ.items() if name != KEY}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            assert process.stderr
            line = ""
            for line in process.stderr:
                if line.startswith("Serving"):
                    break
            else:
                raise MltkError(f"The server did not start. {line.strip()}")
            yield line.split()[-1]
        finally:
            process.terminate()
            process.communicate()
    if process.returncode and sys.platform != "win32":  # There, to terminate is to kill.
        raise MltkError(f"The server ended with status {process.returncode}.")


def _call(url: str, example: Any) -> int:
    expected = _request(url, example)
    for size in _BATCH_SIZES:
        if not _is_close(_request(url, [example] * size), [expected] * size):
            raise MltkError(f"An answer changed in a batch of {size}.")
    return 1 + len(_BATCH_SIZES)


def _request(url: str, value: Any = None) -> Any:
    body = None if value is None else json.dumps(value).encode()
    try:
        with build_opener(ProxyHandler({})).open(url, body, _TIMEOUT) as response:
            return json.load(response)
    except HTTPError as error:
        raise MltkError(f"The server answered {error.code}: {error.read().decode()}") from error


def _is_close(value: Any, expected: Any) -> bool:
    if isinstance(expected, dict):
        keys = value.keys() - {"notes"}  # Those of a list are all in its first answer.
        return keys == expected.keys() - {"notes"} and all(
            _is_close(value[key], expected[key]) for key in keys
        )
    if isinstance(expected, list):
        return len(value) == len(expected) and all(map(_is_close, value, expected))
    if isinstance(expected, float):
        return math.isclose(value, expected, rel_tol=1e-3, abs_tol=1e-3)
    return bool(value == expected)
