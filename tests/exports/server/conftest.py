import contextlib
import os
import re
import subprocess
import sys

import pytest
from starlette.testclient import TestClient

import mltk

KINDS = "table image text words pairs vectors series steps nodes graphs molecules scores language"


@contextlib.contextmanager
def _serving(*arguments, **environment):
    command = [sys.executable, "-m", "mltk", "serve", *map(str, arguments), "--port", "0"]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, env=os.environ | environment
    ) as process:
        try:
            line = next(line for line in process.stderr if line.startswith("Serving"))
            process.url = re.search(r"http://\S+", line)[0]
            yield process
        finally:
            process.terminate()


@pytest.fixture(scope="session")
def serving():
    """Runs `mltk serve` on a free port of the loopback interface."""
    return _serving


@pytest.fixture(scope="session")
def models(stored, shop_run):
    return {name: stored / name for name in KINDS.split()} | {shop_run.path.name: shop_run.path}


@pytest.fixture(scope="session")
def server(models):
    with _serving(*models.values()) as process:
        yield process.url


@pytest.fixture(scope="session")
def client(models):
    with TestClient(mltk.make_app(*models.values(), max_body=1, max_rows=700)) as client:
        yield client
