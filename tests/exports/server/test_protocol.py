"""The Open Inference Protocol, with Triton's own client."""

import json
import struct
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest
import tritonclient.http as triton
from google.protobuf import text_format
from hypothesis import given, strategies as st
from tritonclient.grpc import model_config_pb2
from tritonclient.utils import InferenceServerException, np_to_triton_dtype, serialize_byte_tensor

import mltk
from mltk.core.onnx.ports import Port
from mltk.core.runs import store
from mltk.exports.onnx.triton import write_repository
from mltk.exports.server import tensors
from mltk.exports.server.limits import HTTPError


@pytest.fixture
def peer(server):
    with triton.InferenceServerClient(server.removeprefix("http://")) as client:
        yield client


def some_feeds(run):
    preprocessor, sample = mltk.load(run).spec.preprocessor, store.read_arrays(run / store.SAMPLE)
    return preprocessor.batching.take(sample, np.arange(3))


def as_inputs(feeds, binary=True):
    made = [
        triton.InferInput(n, list(v.shape), np_to_triton_dtype(v.dtype)) for n, v in feeds.items()
    ]
    return [i.set_data_from_numpy(v, binary) for i, v in zip(made, feeds.values(), strict=True)]


def test_health_and_metadata(peer):
    assert peer.is_server_live() and peer.is_server_ready() and peer.is_model_ready("text", "1")
    assert not peer.is_model_ready("absent") and not peer.is_model_ready("text", "2")
    assert peer.get_server_metadata()["extensions"] == ["binary_tensor_data"]
    assert peer.get_model_metadata("series")["inputs"] == [
        {"name": "values", "datatype": "FP32", "shape": [-1, -1, 2]},
        {"name": "lengths", "datatype": "INT64", "shape": [-1]},
    ]
    with pytest.raises(InferenceServerException, match=r"404.*no such model"):
        peer.get_model_metadata("absent")


@pytest.mark.parametrize("way", ["defaults", "json", "gzip", "deflate"])
def test_every_kind_answers_as_its_file_does(peer, models, way):
    packing = dict.fromkeys(
        ["request_compression_algorithm", "response_compression_algorithm"], way
    )
    for name, run in models.items():
        feeds, session = some_feeds(run), ort.InferenceSession(run / store.MODEL)
        names = [output.name for output in session.get_outputs()]
        how = packing if way in ("gzip", "deflate") else {}
        if way == "json":
            how = {
                "outputs": [triton.InferRequestedOutput(n, n != "prediction") for n in names[::-1]]
            }
        result = peer.infer(name, as_inputs(feeds, way != "json"), request_id="é7", **how)
        assert result.get_response()["id"] == "é7"
        for output, wanted in zip(names, session.run(None, feeds), strict=True):
            found = result.as_numpy(output)
            if wanted.dtype == object:
                found = found if way == "json" else np.frompyfunc(bytes.decode, 1, 1)(found)
                assert found.tolist() == wanted.tolist()
            else:
                np.testing.assert_allclose(found, wanted, atol=1e-5, rtol=1e-4)


def test_requests_that_run_together_get_their_own_rows(server, stored):
    texts = np.array(["great fun", "dull", "a fine film", "awful", "", "good"] * 4, object)
    wanted = ort.InferenceSession(stored / "text/model.onnx").run(None, {"text": texts})[1]
    with triton.InferenceServerClient(server.removeprefix("http://"), concurrency=8) as peer:
        parts = np.split(texts, [1, 3, 6, 7, 12, 20])
        pending = [peer.async_infer("text", as_inputs({"text": part})) for part in parts]
        found = np.vstack([call.get_result().as_numpy("probabilities") for call in pending])
    np.testing.assert_allclose(found, wanted, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("series", {"lengths": np.array([1, 2, 999])}, "'lengths' takes numbers from 1"),
        ("series", {"lengths": np.array([1, 2])}, "differ in the size of 'batch'"),
        ("series", {"lengths": np.array([1.5, 2, 3])}, "'lengths' has a number that is not"),
        ("series", {"values": np.zeros((3, 9, 5))}, r"takes the shape \[-1, -1, 2\]"),
        ("table", {"year": np.array([1, 2, np.inf])}, "'year' has a number that is not a finite"),
        ("table", {"sex": np.zeros(3)}, "'sex' takes BYTES"),
        ("table", {"Sex": np.zeros(3)}, "'Sex' is unknown"),
        ("text", {"text": np.array([b"\xff"], object)}, "not UTF-8"),
        ("nodes", {"edges": np.array([[0], [10**6]])}, "a node that is not there"),
    ],
)
def test_faults_reach_the_client_as_messages(peer, stored, name, change, message):
    with pytest.raises(InferenceServerException, match=f"422.*{message}"):
        peer.infer(name, as_inputs(some_feeds(stored / name) | change))


@pytest.mark.parametrize(
    ("size", "split"), [(6, "x"), (6, "9999"), (5, None), (7, None), (6, "-1")]
)
def test_lengths_that_do_not_add_up(client, size, split):
    entry = {"name": "text", "shape": [1], "datatype": "BYTES"}
    head = json.dumps({"inputs": [entry | {"parameters": {"binary_data_size": size}}]}).encode()
    headers = {"Inference-Header-Content-Length": split or str(len(head))}
    body = head + struct.pack("<I", 2) + b"ok"
    assert client.post("/v2/models/text/infer", content=body, headers=headers).status_code == 400


@given(st.lists(st.text(), min_size=1), st.binary(max_size=24), st.integers(1, 3))
def test_the_binary_parser_reads_tritons_strings_and_nothing_else(texts, noise, count):
    port, values = Port("text", "string", ("batch",)), np.array(texts, object)
    packed = serialize_byte_tensor(np.array([text.encode() for text in texts], object)).item()
    assert tensors.as_bytes(values) == packed
    assert tensors.decode(port, "BYTES", [len(texts)], packed).tolist() == texts
    try:
        assert tensors.as_bytes(tensors.decode(port, "BYTES", [count], noise)) == noise
    except HTTPError as refusal:
        assert refusal.status in (400, 422)


def config(folder):
    return text_format.Parse(
        (folder / "config.pbtxt").read_text("utf-8"), model_config_pb2.ModelConfig()
    )


def test_a_triton_repository(cli, penguins, stored):
    odd = "bill \"\\ é'"
    run = mltk.train(
        "gaussian", penguins.rename(columns={"bill_length_mm": odd}), target="species", out="my run"
    )
    cli("export", "--onnx", run, "--triton", "models")
    parsed = config(Path("models/my-run"))
    assert parsed.name == "my-run" and parsed.max_batch_size and parsed.HasField("dynamic_batching")
    [cuda] = parsed.optimization.execution_accelerators.gpu_execution_accelerator
    assert (cuda.name, dict(cuda.parameters)) == ("cuda", {"use_tf32": "0"})
    session = ort.InferenceSession("models/my-run/1/model.onnx")
    assert [i.name for i in parsed.input] == [i.name for i in session.get_inputs()]
    assert parsed.input[1].name == odd and parsed.input[1].HasField("reshape")
    assert [(o.data_type, o.dims) for o in parsed.output] == [
        (model_config_pb2.TYPE_STRING, [1]),
        (model_config_pb2.TYPE_FP32, [3]),
    ]
    graphs = mltk.load(stored / "graphs")
    parsed = config(write_repository(graphs.path, graphs.metadata, Path("models"), "graphs"))
    assert not parsed.max_batch_size and parsed.input[2].dims == [2, -1]


def test_an_edited_triton_config_is_never_overwritten(shop_run, mass_run):
    def write(run):
        model = mltk.load(run)
        return write_repository(model.path, model.metadata, Path("models"), "m")

    write(mass_run)
    file = write(shop_run) / "config.pbtxt"
    assert config(file.parent).input[0].name == "Age"
    file.write_text(edited := file.read_text("utf-8").replace("size: 256", "size: 4096"))
    assert config(write(shop_run)).max_batch_size == 4096
    with pytest.raises(mltk.MltkError, match="has been edited"):
        write(mass_run)
    assert file.read_text("utf-8") == edited
    assert Path("models/m/1/model.onnx").read_bytes() == mltk.load(shop_run).path.read_bytes()
