"""`export --docker`, without Docker."""

import io
import json
import os
import re
import subprocess
import venv
from pathlib import Path

import httpx2
import pytest

import mltk
from mltk.exports.onnx.docker import PACKAGES, write_context


def test_it_pins_what_serving_needs():
    listed = (Path(__file__).parents[3] / "requirements-serve.txt").read_text("utf-8")
    needed = set(re.findall(r"^[\w-]+", listed, re.MULTILINE)) - {"onnxruntime"}
    assert set(PACKAGES) == needed | {"rdkit"}


def test_a_users_own_dockerfile_is_kept(shop_run):
    Path("Dockerfile").write_text("FROM mine")
    with pytest.raises(mltk.MltkError, match="in use"):
        mltk.export(shop_run, "m.onnx", docker=".")


def test_edits_outlast_another_export(shop_run):
    model, folder = shop_run.path / "model.onnx", Path("context")
    write_context(model, folder)
    dockerfile, requirements = folder / "Dockerfile", folder / "requirements.txt"
    usual, pins = dockerfile.read_text("utf-8"), requirements.read_text("utf-8")
    dockerfile.write_text(
        re.sub(r"python:[\d.]+", "python:3.1", usual.replace("onnx-0.", "onnx-00."))
    )
    write_context(model, folder)
    assert dockerfile.read_text("utf-8") == usual
    dockerfile.write_text(edited := usual.replace('"8000"]', '"8000", "--no-key"]'))
    requirements.write_text("numpy==1.0\nsentry-sdk>=2\n")
    write_context(model, folder)
    assert dockerfile.read_text("utf-8") == edited != usual
    assert requirements.read_text("utf-8") == pins + "sentry-sdk>=2\n"


@pytest.mark.matrix
def test_its_install_and_its_command_serve_with_no_torch(shop_run, shop):
    mltk.export(shop_run, "m.onnx", docker="context")
    steps = dict(
        line.split(" ", 1) for line in Path("context/Dockerfile").read_text("utf-8").splitlines()
    )
    venv.create("image", with_pip=True)
    path = f"{Path('image/bin').resolve()}{os.pathsep}{os.environ['PATH']}"
    there = {"cwd": "context", "env": os.environ | {"PATH": path, "PYTHONPATH": ""}}
    subprocess.run(steps["RUN"], shell=True, check=True, **there)
    assert not list(Path("image").glob("lib/*/site-packages/torch"))
    command = [{"0.0.0.0": "127.0.0.1", "8000": "0"}.get(w, w) for w in json.loads(steps["CMD"])]
    assert "--no-key" not in command
    there["env"]["MLTK_API_KEY"], key = (
        "sesame",
        {"headers": {"X-API-Key": "sesame"}, "trust_env": False},
    )
    shop[:3].to_excel(book := io.BytesIO(), index=False)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **there) as server:
        try:
            url = re.search(r"http://\S+", next(s for s in server.stderr if "Serving" in s))[0]
            row = {"Age": 30, "Monthly Fee": 20, "Plan": "Basic", "Joined": "2021-01-01"}
            answer = httpx2.post(f"{url}/predict", json=row, **key).json()
            uploaded = httpx2.post(f"{url}/upload", files={"file": book.getvalue()}, **key)
        finally:
            server.terminate()
    assert answer["prediction"] == shop_run.predict(row)["prediction"][0]
    assert uploaded.status_code == 200 and len(uploaded.text.splitlines()) == 4
