"""Several processes that train one model."""

from pathlib import Path

import pytest
import safetensors.torch
import torch

import mltk
from mltk.core.contract.family import load_family
from mltk.core.training import gradients, loop
from mltk.core.training.config import resolve_config
from mltk.core.training.distributed import World, gradient_group
from mltk.core.training.job import Job
from mltk.core.training.pipeline import run_training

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


def assert_alike(run, other):
    weights = (safetensors.torch.load_file(Path(r, "weights.safetensors")) for r in (run, other))
    torch.testing.assert_close(*weights, atol=1e-5, rtol=1e-4)
    losses = [
        [line[n] for line in mltk.Run(r).history for n in ("train_loss", "valid_loss")]
        for r in (run, other)
    ]
    assert losses[0] == pytest.approx(losses[1], abs=1e-5)


def test_two_processes_match_one_and_only_the_leader_writes(torchrun):
    flags = [word for name, v in PLAIN.items() for word in (f"--{name.replace('_', '-')}", v)]
    done = torchrun("-m", "mltk", "train", "mlp", *flags)
    assert done.stdout.count("Saved the run") == done.stderr.count("in 2 processes") == 1
    assert [path.name for path in Path("runs").iterdir()] == ["mlp-penguins"]
    assert_alike("runs/mlp-penguins", mltk.train("mlp", **PLAIN))


def test_resuming_uneven_shares_and_a_time_limit(torchrun):
    Path("program.py").write_text(PROGRAM)
    torchrun("program.py")
    assert_alike("resumed", mltk.train("mlp", **PLAIN))
    assert_alike("steps", mltk.train("rnn", kind="series", task="tag", width=8, **PLAIN))
    assert 0 < len(mltk.Run("timed").history) < 10**6


@pytest.mark.parametrize("name", ["linear", "word2vec", "gnn"])
def test_what_cannot_be_split_says_so(name):
    class Deaf(World):
        def all_reduce(self, *values):
            return list(values)

        def broadcast(self, content):
            return content

    family = load_family(name)
    with pytest.raises(mltk.MltkError, match="cannot be split between processes"):
        run_training(resolve_config(family, {"device": "cpu"}, None), None, world=Deaf(0, 2))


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
    monkeypatch.setattr(gradients, "has_bf16", lambda device: True)
    first, last = mltk.train(name, epochs=2, **options).history
    assert last["train_loss"] < first["train_loss"]


@pytest.mark.gpu
def test_gradients_are_summed_over_nccl(monkeypatch):
    """One GPU holds one process, so the group has one member."""
    options = PLAIN | {"device": "cuda", "bf16": False}
    alone = mltk.train("mlp", **options)
    torch.distributed.init_process_group(
        "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    try:
        monkeypatch.setattr(loop, "gradient_for", gradients._distributed)
        assert_alike(mltk.train("mlp", **options), alone)
        assert torch.distributed.get_backend(gradient_group(torch.device("cuda", 0))) == "nccl"
    finally:
        torch.distributed.destroy_process_group()
        gradient_group.cache_clear()


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["mlp", "cnn"])
def test_a_run_resumes_on_a_gpu(name, monkeypatch):
    options, log = PLAIN | {"device": "cuda", "bf16": False, "optimizer": "adamw"}, Job.log
    options |= {"learning_rate": 1e-3}
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)

    def interrupt(job, values):
        if values["epoch"] == 3:
            raise KeyboardInterrupt
        log(job, values)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Job, "log", interrupt)
        mltk.train(name, out="resumed", **options)
    assert_alike(mltk.train(name, resume=True, out="resumed"), mltk.train(name, **options))


@pytest.mark.gpu
def test_replayed_steps_match_plain_ones(monkeypatch):
    options = PLAIN | {"device": "cuda", "bf16": False}
    replayed = mltk.train("mlp", **options)
    monkeypatch.setattr(gradients, "_MAX_GRAPHS", 0)
    assert_alike(replayed, mltk.train("mlp", **options))


@pytest.mark.matrix
def test_each_process_caches_its_share_of_a_large_table_and_samples_a_graph(torchrun):
    rows = (f"{n * 0.3719 % 1 + (n >= 1500):.4f},{'ab'[n >= 1500]}" for n in range(3001))
    Path("sorted.csv").write_text("\n".join(["x,label", *rows]))
    Path("program.py").write_text(
        "import mltk\n"
        "from mltk.core.io import large\n"
        "large.LARGE, large._MOST = 1000, 500\n"
        "mltk.train('mlp', 'sorted.csv', epochs=3, out='table', device='cpu')\n"
        "mltk.train('gnn', fanout=3, batch_size=64, epochs=8, out='graph', device='cpu')\n"
    )
    torchrun("program.py")
    assert "2,901 train" in Path("table/report.html").read_text("utf-8")
    assert all(mltk.Run(run).metrics["valid"]["accuracy"] > 0.85 for run in ("table", "graph"))
