"""Several processes that train one model."""

import socket
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch

import mltk
from mltk.core.family import load_family
from mltk.core.training import steps
from mltk.core.training.pipeline import run_request
from mltk.core.training.request import settle
from mltk.core.training.team import Team

PLAIN = {
    "dropout": 0,
    "epochs": 4,
    "batch_size": 47,
    "optimizer": "sgd",
    "learning_rate": 0.05,
    "device": "cpu",
}
PROGRAM = f"""
import contextlib, os, mltk
from mltk.core.training.job import Job

log = Job.log
def stopping(job, values):
    if values["epoch"] == 3:
        raise KeyboardInterrupt
    log(job, values)

Job.log = stopping
with contextlib.suppress(KeyboardInterrupt):
    mltk.train("mlp", out="resumed", **{PLAIN})
Job.log = log
assert str(mltk.train("mlp", resume=True)) == "resumed"
mltk.train("rnn", kind="series", task="tag", width=8, out="steps", **{PLAIN})
mltk.train("mlp", epochs=10**6, patience=0, max_time=1, out="timed", device="cpu")
"""


def torchrun(*words):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    command += ["--master-addr", "127.0.0.1", "--master-port", str(port), *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=400, check=False)
    assert done.returncode == 0, done.stderr[-3000:]
    return done


def assert_alike(run, other):
    weights = (safetensors.torch.load_file(Path(r, "weights.safetensors")) for r in (run, other))
    torch.testing.assert_close(*weights, atol=1e-5, rtol=1e-4)
    losses = [
        [line[n] for line in mltk.Run(r).history for n in ("train_loss", "valid_loss")]
        for r in (run, other)
    ]
    assert losses[0] == pytest.approx(losses[1], abs=1e-5)


def test_two_processes_match_one_and_only_the_leader_writes():
    flags = [word for name, v in PLAIN.items() for word in (f"--{name.replace('_', '-')}", v)]
    done = torchrun("-m", "mltk", "train", "mlp", *flags)
    assert done.stdout.count("Saved the run") == done.stderr.count("in 2 processes") == 1
    assert [path.name for path in Path("runs").iterdir()] == ["mlp-penguins"]
    assert_alike("runs/mlp-penguins", mltk.train("mlp", **PLAIN))


def test_resuming_uneven_shares_and_a_time_limit():
    Path("program.py").write_text(PROGRAM)
    torchrun("program.py")
    assert_alike("resumed", mltk.train("mlp", **PLAIN))
    assert_alike("steps", mltk.train("rnn", kind="series", task="tag", width=8, **PLAIN))
    assert 0 < len(mltk.Run("timed").history) < 10**6


@pytest.mark.parametrize("name", ["linear", "word2vec", "gnn"])
def test_what_cannot_be_split_says_so(name):
    class Deaf(Team):
        def sums(self, *values):
            return list(values)

        def told(self, content):
            return content

    family = load_family(name)
    with pytest.raises(mltk.MltkError, match="cannot be split between processes"):
        run_request(family, settle(family, {"device": "cpu"}, None), None, team=Deaf(0, 2))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("mlp", {}),
        *(
            pytest.param(*case, marks=pytest.mark.matrix)
            for case in [
                ("cnn", {}),
                ("stn", {}),
                ("transformer", {}),
                ("transformer", {"task": "generate"}),
            ]
        ),
        *(
            pytest.param("nat", {"method": m}, marks=pytest.mark.matrix)
            for m in ("ctc", "fertility", "cutoff")
        ),
    ],
)
def test_steps_in_bf16_learn(name, options, monkeypatch):
    monkeypatch.setattr(steps, "has_bf16", lambda device: True)
    first, last = mltk.train(name, epochs=2, **options).history
    assert last["train_loss"] < first["train_loss"]


@pytest.mark.gpu
def test_replayed_steps_match_plain_ones(monkeypatch):
    options = PLAIN | {"device": "cuda", "bf16": False}
    replayed = mltk.train("mlp", **options)
    monkeypatch.setattr(steps, "_SHAPES", 0)
    assert_alike(replayed, mltk.train("mlp", **options))
