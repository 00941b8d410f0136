"""Choosing between ways to run a file, on a clock that the ways themselves move."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import mltk
from mltk.core.contract.batching import run_each, side_by_side
from mltk.exports.runtime import accelerated, exported_file, fastest


@pytest.fixture
def way(monkeypatch):
    now, used = [0.0], []
    monkeypatch.setattr(fastest, "perf_counter", lambda: now[0])

    def make(name, fixed, each):
        def run(feeds):
            first = (name, len(feeds["x"])) not in used
            used.append((name, len(feeds["x"])))
            now[0] += fixed + each * len(feeds["x"]) + 500 * (first and name != "cpu")  # A capture.
            return {"by": name}

        return run

    make.used = used
    return make


def test_each_size_of_batch_goes_to_the_way_that_is_fastest_for_it(way):
    run = fastest.Fastest([way("gpu", 10, 0.1), way("blocks", 20, 0.02)], way("cpu", 1, 1))
    for size, best in {1: "cpu", 64: "gpu", 1024: "blocks", 8192: "blocks"}.items():
        assert [run({"x": np.zeros(size)})["by"] for _ in range(20)][12:] == [best] * 8
    assert way.used.count(("cpu", 1024)) == 1 and ("cpu", 8192) not in way.used


def test_batches_run_at_once_and_come_back_in_order():
    together = threading.Barrier(2, timeout=60)

    def run(number):
        together.wait()
        return run_each(lambda part: part, [number, -number])  # With both threads taken.

    with ThreadPoolExecutor(2) as pool, side_by_side(pool):
        assert run_each(run, [1, 2, 3, 4]) == [[1, -1], [2, -2], [3, -3], [4, -4]]


@pytest.mark.parametrize("device", ["auto", "cuda"])
def test_with_a_gpu_every_way_gives_the_cpus_answers(stored, monkeypatch, device):
    texts = [f"the soup was {'very ' * (n % 40)}cold" for n in range(600)]
    expected = mltk.load(stored / "text", device="cpu").predict(texts)
    real = accelerated.Accelerated
    monkeypatch.setattr(exported_file, "uses_gpu", lambda _: True)
    monkeypatch.setattr(accelerated, "Accelerated", lambda p, spec, *_: real(p, spec, "cpu", 3))
    model = mltk.load(stored / "text", device=device)
    for _ in range(5):
        found = model.predict(texts)
        assert found["prediction"].equals(expected["prediction"])
        np.testing.assert_allclose(found.iloc[:, 1:], expected.iloc[:, 1:], atol=1e-5)
    assert len(set(model.call._ways)) == 2 + (device == "auto")
