"""`mltk gpu-check`, on the CPU."""

import numpy as np
import pytest

from mltk.core import timing
from mltk.exports.checks import gpu, serving


@pytest.fixture(autouse=True)
def _brief_timings(monkeypatch):
    monkeypatch.setattr(timing, "_REST", 0)
    monkeypatch.setattr(timing, "_SECONDS_A_TURN", 1e-3)


def test_every_stage_runs_and_a_failed_case_stops_no_other(cli):
    cases = ["gaussian", "linear:regress", "linear:tag"]
    result = cli("gpu-check", *cases, "--device", "cpu", "--jobs", 1, fails=True)
    rows = {line.split()[0]: line.split()[1:] for line in result.stdout.splitlines() if line}
    for case in cases[:2]:
        _, difference, in_fp16, captured, *timings = rows[case]
        assert max(float(difference), float(in_fp16)) < 1e-5 and captured == "no"
        assert timings[::5] == ["1", "1,024"] and "-" not in timings
    assert set(rows["linear:tag"]) == {"-"} and rows["FAIL"][:2] == ["linear:tag,", "training:"]
    assert "Failed: 'linear:tag'." in result.stderr and rows["Served"][0] == "56"


def test_no_case_begins_once_the_time_is_up(monkeypatch):
    monkeypatch.setattr(gpu, "_LAST_START", -1)
    results = gpu.check_cases(["mlp", "cnn:audio"], "cpu", 1, (shown := []).append)
    assert shown == results and all("time was up" in result.problem for result in results)


def test_a_device_that_answers_differently_fails(stored, monkeypatch):
    run_network = gpu.Accelerated.run_network
    monkeypatch.setattr(
        gpu.Accelerated,
        "run_network",
        lambda *call: {name: v * np.float32(1.01) for name, v in run_network(*call).items()},
    )
    gpu._verify_and_time(result := gpu.Result("mlp"), "cpu", stored / "table")
    assert "differ from the CPU's" in result.problem and not result.timings


def test_a_server_that_does_not_start_gives_its_cause(tmp_path):
    [outcome] = serving.check_serving([tmp_path / "absent"], "cpu").values()
    assert "absent does not exist" in str(outcome.exception())
