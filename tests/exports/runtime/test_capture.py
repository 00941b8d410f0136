"""The order of calls to a device, seen through a stand-in for onnxruntime's CUDA sessions."""

import gc
import itertools
import os
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import mltk
from mltk.core.errors import silenced
from mltk.core.onnx.builder import GraphBuilder, ints
from mltk.core.onnx.ports import Port
from mltk.core.onnx.recurrent import without_sequence_lens
from mltk.core.onnx.sessions import Session
from mltk.core.runs import store
from mltk.exports.runtime import accelerated, devices
from mltk.exports.runtime.device_thread import device_thread
from mltk.exports.runtime.packing import packing_nodes, with_static_packing


class RecordingSession:
    """A CPU session that logs what a CUDA session would do, and the thread that it is done on."""

    def __init__(self, log, *arguments, capture=False):
        self.log, self.captured = log, False
        self.native = devices.open_session(*arguments, capture=capture)
        self.record("open")

    def __getattr__(self, name):
        return getattr(self.native, name)

    def __del__(self):
        self.record("release")

    def record(self, event):
        self.log.append((event, threading.current_thread().name))

    def run(self, *arguments):
        self.record("run")
        return self.native.run(*arguments)

    def run_with_iobinding(self, binding):
        if self.captured:
            self.replay(binding)
            return
        self.record("begin capture")
        self.native.run_with_iobinding(binding)
        time.sleep(0.005)  # Gives every other thread the chance to get in the way.
        self.captured = True
        self.record("end capture")

    def replay(self, binding):
        self.record("replay")
        self.native.run_with_iobinding(binding)


@pytest.fixture
def log(monkeypatch):
    events = []
    monkeypatch.setattr(
        accelerated, "open_session", lambda *a, **k: RecordingSession(events, *a, **k)
    )
    return events


def load(run):
    """Return the split file, the whole file, and a function that gives a batch of a size."""
    model, sample = mltk.load(run, device="cpu"), store.read_arrays(run / store.SAMPLE)
    split = accelerated.Accelerated(onnx.load(model.path), model.spec, "cpu")
    return (
        split,
        model.call,
        lambda size: model.spec.preprocessor.batching.take(sample, np.arange(size)),
    )


def test_one_thread_makes_every_call_and_none_falls_within_a_capture(stored, log):
    def client(name):
        split, whole, take = load(stored / name)
        split.run(take(1))  # As a server warms up on one thread, and answers on another.
        with ThreadPoolExecutor(2) as callers:
            batches = list(map(take, [1, 2, 3, 1, 5, 2]))
            for feeds, answers in zip(batches, callers.map(split.run, batches), strict=True):
                assert answers["prediction"].tolist() == whole(feeds)["prediction"].tolist()
        return len(split.captured_shapes)

    with ThreadPoolExecutor(3) as clients:
        graphs = sum(clients.map(client, ["table", "image", "pairs"]))
    gc.collect()
    device_thread("cpu").call(int)  # Waits for the releases.
    events, threads = zip(*log, strict=True)
    assert set(threads) == {"mltk-cpu"}
    after = [second for first, second in itertools.pairwise(events) if first == "begin capture"]
    assert after == ["end capture"] * graphs and graphs == 8  # Two models, and four sizes each.
    assert events.count("release") == events.count("open") == graphs + 3


def test_a_replay_that_ignores_its_input_is_not_used(stored, log, monkeypatch, caplog):
    monkeypatch.setattr(RecordingSession, "replay", lambda *_: None)
    split, whole, take = load(stored / "table")
    np.testing.assert_allclose(
        split.run(take(4))["probabilities"], whole(take(4))["probabilities"], atol=1e-6
    )
    assert not split.captured_shapes and "does not follow its input" in caplog.text


def test_the_thread_keeps_its_callers_errors_and_silence(caplog):
    thread = device_thread("cpu")
    with pytest.raises(ZeroDivisionError):
        thread.call(divmod, 1, 0)
    with silenced():
        thread.call(accelerated.notice, "Unheard.")
    assert thread.call(divmod, 7, 2) == (3, 1) and not caplog.text


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_forked_process_is_refused_and_does_not_hang(python):
    program = """
        import os
        from mltk.exports.runtime.device_thread import device_thread
        thread = device_thread("cuda")
        if os.fork():
            os.wait()
        else:
            try:
                thread.call(int)
            except Exception as error:
                print(error)
    """
    assert "was forked" in python(textwrap.dedent(program))


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(("operator", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_a_recurrence_gives_the_same_states_without_its_lengths(operator, gates, direction):
    random, count = np.random.default_rng(0), 1 + (direction == "bidirectional")
    shapes = {"W": (gates * 5, 3), "R": (gates * 5, 5), "B": (gates * 10,), "P": (15,)}
    weights = [
        numpy_helper.from_array(random.standard_normal((count, *shape), np.float32), name)
        for name, shape in shapes.items()
    ]
    inputs = ["X", "W", "R", "B", "lengths", *(["", "", "P"] if operator == "LSTM" else [])]
    graph = helper.make_graph(
        [helper.make_node(operator, inputs, ["Y"], hidden_size=5, direction=direction)],
        "recurrence",
        [
            helper.make_tensor_value_info("X", TensorProto.FLOAT, ["length", "batch", 3]),
            helper.make_tensor_value_info("lengths", TensorProto.INT32, ["batch"]),
        ],
        [helper.make_empty_tensor_value_info("Y")],
        weights,
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
    feeds = {"X": random.standard_normal((6, 4, 3), np.float32), "lengths": np.int32([6, 1, 4, 2])}
    expected = Session(model.SerializeToString()).run(feeds)["Y"]
    model = without_sequence_lens(model)
    assert not any(any(n.input[4:5]) for n in model.graph.node if n.op_type == operator)
    np.testing.assert_allclose(
        Session(model.SerializeToString()).run(feeds)["Y"], expected, atol=1e-5
    )


def test_packed_positions_are_filled_up_and_other_lists_are_left():
    graph = GraphBuilder("test")
    steps = graph.input(Port("mltk/steps", "int64", (2, 3)))
    lengths = graph.op("Unsqueeze", graph.input(Port("mltk/lengths", "int64", (2,))), ints(1))
    masks = {"real": graph.op("Less", ints(0, 1, 2), lengths), "known": steps.cast("bool")}
    for name, mask in masks.items():
        listed = graph.op("NonZero", graph.op("Reshape", mask, ints(-1)))
        graph.output(listed, Port(name, "int64", (1, name)))
    session = Session(with_static_packing(graph.model()).SerializeToString())
    outputs = session.run(
        {"mltk/steps": np.int64([[0, 7, 0], [7, 0, 0]]), "mltk/lengths": ints(1, 2)}
    )
    assert outputs["real"].tolist() == [[0, 3, 4, 0, 0, 0]]
    assert outputs["known"].tolist() == [[1, 3]]
    graph.op("ScatterElements", "real", "real", "real", reduction="add")  # Would count repeats.
    assert not packing_nodes(graph.model().graph.node, ["mltk/steps", "mltk/lengths"])
