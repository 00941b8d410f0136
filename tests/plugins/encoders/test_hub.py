"""Fetching a model, from a stand-in for the hub."""

import hashlib
import importlib.util
import json

import httpx2
import huggingface_hub
import pytest
from huggingface_hub.utils._http import default_client_factory

import mltk
from mltk.core.errors import MltkError
from mltk.plugins.encoders import hub
from mltk.plugins.families import cnn
from mltk.plugins.kinds.audio import fitting
from mltk.plugins.kinds.image import pretrained
from mltk.plugins.kinds.text import published

COMMIT = "a" * 40


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Returns a function that makes a handler the hub, with an empty cache to begin with."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))

    def install(handler):
        hub._download.cache_clear()
        transport = httpx2.MockTransport(handler)
        huggingface_hub.set_client_factory(lambda: httpx2.Client(transport=transport))

    yield install
    hub._download.cache_clear()
    huggingface_hub.set_client_factory(default_client_factory)


def unreachable(request):
    raise httpx2.ConnectError("Name or service not known", request=request)


def refusing(status, message):
    return lambda request: httpx2.Response(status, headers={"X-Error-Message": message})


@pytest.mark.parametrize(
    ("handler", "cause"),
    [
        (refusing(404, "Repository not found"), "does not give 'some/model'.*Repository not found"),
        (refusing(401, "Invalid credentials"), "Invalid credentials.*HF_TOKEN"),
        (unreachable, "Cannot reach Hugging Face.*Name or service not known"),
    ],
)
@pytest.mark.parametrize("family", ["transformer", "cnn"])
def test_the_hubs_cause_comes_before_the_data_is_read(serve, tmp_path, family, handler, cause):
    serve(handler)
    (tmp_path / "unreadable.csv").write_bytes(b"\xff\0\xff")
    with pytest.raises(MltkError, match=cause):
        mltk.train(family, "unreadable.csv", pretrained="some/model")


def test_a_missing_extra_is_named(monkeypatch, texts):
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name: None if name == "transformers" else find(name)
    )
    with pytest.raises(MltkError, match=r'needs an extra: pip install "mltk-onnx\[pretrained'):
        mltk.train("transformer", texts, target="topic", pretrained=True)


def repository(files, asked):
    """Returns a handler that serves these files, and adds each request's path to `asked`."""

    def handle(request):
        asked.append(path := request.url.path)
        if "/tree/" in path:
            entry = {"type": "file", "oid": COMMIT}
            listed = [entry | {"path": name, "size": len(data)} for name, data in files.items()]
            return httpx2.Response(200, json=listed)
        if path.startswith("/api/"):
            siblings = [{"rfilename": name} for name in files]
            return httpx2.Response(
                200, json={"id": "some/model", "sha": COMMIT, "siblings": siblings}
            )
        content = files[path.rpartition("/")[2]]
        headers = {"X-Repo-Commit": COMMIT, "ETag": hashlib.sha1(content).hexdigest()}
        return httpx2.Response(200, headers=headers, content=content)

    return handle


def test_a_revision_is_recorded_and_the_cache_serves_without_a_network(
    serve, text_model, texts, caplog
):
    files = {path.name: path.read_bytes() for path in text_model("bert").iterdir()}
    files |= {"README.md": b"---\nlicense: mit\n---\n", "code.py": b"", "pytorch_model.bin": b""}
    serve(repository(files, asked := []))
    run = mltk.train("transformer", texts, target="topic", pretrained="some/model@v2", freeze=True)
    origin = {"name": "some/model", "revision": COMMIT, "licence": "mit"}
    assert json.loads((run.path / "run.json").read_text("utf-8"))["pretrained"] == origin
    assert asked[0].endswith("/revision/v2")
    assert not [path for path in asked if path.endswith((".py", ".bin"))]

    serve(unreachable)
    assert hub.fetch_checkpoint(f"some/model@{COMMIT}").origin.revision == COMMIT
    assert "Cannot reach" not in caplog.text
    assert hub.fetch_checkpoint("some/model@v2").origin.revision == COMMIT
    assert "using the copy of some/model in its cache" in caplog.text


FILES = {"config.json": b"{}", "model.safetensors": b"weights", "modules.json": b"[]"}


def test_a_default_model_is_pinned_and_then_needs_no_network(serve, monkeypatch, caplog):
    defaults = (published._ENGLISH, published._ENGLISH_WORDS, published._MULTILINGUAL)
    assert hub.PINNED.keys() == {*defaults, pretrained.DEFAULT, cnn.RESNET18, fitting.DEFAULT}
    monkeypatch.setitem(hub.PINNED, "some/model", COMMIT)
    serve(repository(FILES, asked := []))
    assert hub.fetch_checkpoint("some/model").origin.revision == COMMIT
    assert asked and all(COMMIT in path for path in asked)
    serve(unreachable)
    assert hub.fetch_checkpoint("some/model").origin.revision == COMMIT and not caplog.text


@pytest.mark.parametrize("source", ["some/model", f"some/model@{COMMIT}"])
@pytest.mark.parametrize("held", [["model.safetensors"], ["model.safetensors", "config.json"]])
def test_a_copy_that_another_library_cached_in_part_is_completed(serve, source, held):
    serve(repository(FILES, []))
    for name in held:
        huggingface_hub.hf_hub_download("some/model", name)
    assert {
        path.name: path.read_bytes() for path in hub.fetch_checkpoint(source).path.iterdir()
    } == FILES


def test_an_interrupted_download_is_completed(serve):
    serve(repository(FILES, []))
    (hub.fetch_checkpoint("some/model").path / "modules.json").unlink()
    serve(repository(FILES, []))
    assert hub.fetch_checkpoint("some/model").read_json("modules.json") == []


def test_a_copy_that_cannot_be_checked_is_used_with_a_warning(serve, caplog):
    serve(repository(FILES, []))
    for name in ("model.safetensors", "config.json"):
        huggingface_hub.hf_hub_download("some/model", name)
    serve(unreachable)
    assert hub.fetch_checkpoint("some/model").origin.revision == COMMIT
    assert "may lack files" in caplog.text


def test_a_test_of_a_real_model_is_skipped_only_if_the_hub_cannot_be_reached(
    serve, published, monkeypatch
):
    monkeypatch.setattr("time.sleep", lambda seconds: None)  # Between the client's tries.
    serve(unreachable)
    with pytest.raises(pytest.skip.Exception):
        published("some/model", "config.json")
    serve(refusing(403, "Forbidden"))
    with pytest.raises(OSError):  # A skip is not one.
        published("some/model", "config.json")
