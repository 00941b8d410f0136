"""What a GPU would do, as far as a CPU can show it: splitting, padding and choosing."""

from pathlib import Path

import onnx
import onnxruntime as ort
import pytest
import torch

import mltk
from mltk.core.onnx.sessions import settings
from mltk.core.runs import store
from mltk.exports.runtime import accelerated, devices, probe
from mltk.exports.runtime.splitting import split

STORED = Path(__file__).parents[2] / "stored"
has_cuda = devices.CUDA in ort.get_available_providers()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("run", sorted(STORED.glob("format-*/*")), ids=lambda run: run.name)
def test_the_split_file_answers_as_the_whole_does(splits_alike, run, device, caplog):
    if device == "cuda" and not has_cuda:
        pytest.skip("onnxruntime-gpu is not installed")
    parts = splits_alike(run, device)
    if run.parent.name != "format-1":
        return
    used = {node.op_type for node in split(onnx.load(run / store.MODEL))[1].nodes}
    assert not used & {"LabelEncoder", "Tokenizer", "StringConcat", "Resize"}
    if device == "cpu":
        assert not caplog.text and bool(parts.captured_shapes) == (
            run.name not in ("pairs", "nodes", "graphs", "molecules")
        )


def test_only_a_few_shapes_are_captured(stored, monkeypatch):
    monkeypatch.setattr(accelerated, "_MAX_GRAPHS", 4)
    model, sample = mltk.load(stored / "table"), store.read_arrays(stored / "table" / store.SAMPLE)
    parts = accelerated.Accelerated(onnx.load(model.path), model.spec, "cpu")
    for size in range(1, 20):
        assert len(parts.run({name: v[:size] for name, v in sample.items()})["prediction"]) == size
    assert [shapes[0][0] for shapes in parts.captured_shapes] == [1, 2, 4, 8]


@pytest.mark.skipif(
    not hasattr(ort.InferenceSession, "get_provider_graph_assignment_info"), reason="too old to say"
)
def test_nodes_on_the_cpu_are_listed():
    options = settings()
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    session = devices.open_session("cpu", probe.tiny_model(), options)
    assert {"Conv", "MatMul"} <= set(accelerated.cpu_operators(session))


@pytest.mark.skipif(has_cuda or torch.cuda.is_available(), reason="there is a GPU")
def test_cuda_that_cannot_be_had_is_an_error(cli, stored):
    run, data = stored / "table", stored / "table/example.csv"
    for words in (
        ["predict", run, data],
        ["evaluate", run, data],
        ["serve", run],
        ["bench", run],
        ["train", "mlp"],
    ):
        result = cli(*words, "--device", "cuda", fails=True)
        assert "--device cpu" in result.stderr and not result.stdout


@pytest.mark.skipif(has_cuda, reason="there is a GPU")
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_silent_fall_back_is_noticed(stored, monkeypatch, caplog):
    monkeypatch.setattr(ort, "get_available_providers", lambda: [devices.CUDA, devices.CPU])
    with pytest.raises(mltk.MltkError, match="cannot use the GPU"):
        mltk.load(stored / "table", device="cuda")
    assert len(mltk.load(stored / "table").predict(stored / "table/example.csv")) == 24
    assert "Running on the CPU" in caplog.text


def test_doctor(cli, monkeypatch):
    checks = {check["name"]: check for check in cli("doctor", "--json").json()}
    assert checks["CPU"]["state"] == "ok" and ort.__version__ in checks["onnxruntime"]["detail"]
    both = {"onnxruntime": "1.0", "onnxruntime-gpu": "1.0"}
    monkeypatch.setattr(devices, "distributions", lambda: both)
    assert devices.SWAP in cli("doctor", fails=True).stdout
