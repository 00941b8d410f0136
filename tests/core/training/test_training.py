"""The shared loop, and stopping and resuming it."""

import copy
import functools
import itertools
import math
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch

import mltk
from mltk import MltkError
from mltk.core.runs import lifecycle
from mltk.core.settings import Training
from mltk.core.training.job import Job
from mltk.core.training.optimizers import Optimizer, rate_at

# A GPU replays its steps, so `interrupt` could not count them there.
SMALL = {"target": "species", "widths": (16,), "epochs": 6, "device": "cpu"}
OPTIMIZERS = ["sgd", "adagrad", "rmsprop", "adam", "adamw"]


def weights(run):
    return (Path(run) / "weights.safetensors").read_bytes()


def interrupt(monkeypatch, after, *arguments, **options):
    """Train, with Ctrl-C in the middle of an epoch."""
    calls, loss = itertools.count(), Job.loss

    def counting(job, batch):
        if next(calls) == after:
            raise KeyboardInterrupt
        return loss(job, batch)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Job, "loss", counting)
        mltk.train(*arguments, **options)


def test_a_seed_repeats_and_leaves_the_callers_generator_alone(penguins):
    state = torch.get_rng_state()
    first, again, other = (mltk.train("mlp", penguins, seed=s, **SMALL) for s in (1, 1, 2))
    assert weights(first) == weights(again) != weights(other)
    assert [run.path.as_posix() for run in (first, again)] == ["runs/mlp-data", "runs/mlp-data-2"]
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_each_optimizer_learns_and_resumes_exactly(penguins, monkeypatch, optimizer):
    rate = 0.1 if optimizer in ("sgd", "adagrad") else 0.01
    options = {
        **SMALL,
        "optimizer": optimizer,
        "learning_rate": rate,
        "batch_norm": True,
        "clip": 1,
    }
    whole = mltk.train("mlp", penguins, **options)
    assert whole.metrics["valid"]["accuracy"] > 0.9
    interrupt(monkeypatch, 35, "mlp", penguins, **options)
    with pytest.raises(MltkError, match="has not finished"):
        mltk.export("runs/mlp-data-2")
    resumed = mltk.train("mlp", penguins, resume=True)
    assert weights(resumed) == weights(whole)
    assert [e["valid_loss"] for e in resumed.history] == [e["valid_loss"] for e in whole.history]


@pytest.mark.parametrize(
    ("name", "momentum", "peer"),
    [
        ("sgd", 0, torch.optim.SGD),
        ("sgd", 0.9, functools.partial(torch.optim.SGD, momentum=0.9)),
        ("adagrad", 0.9, torch.optim.Adagrad),
        ("rmsprop", 0.9, torch.optim.RMSprop),
        ("adam", 0.9, torch.optim.Adam),
        ("adamw", 0.9, torch.optim.AdamW),
    ],
)
def test_each_optimizer_takes_the_steps_of_torchs_class(name, momentum, peer):
    torch.manual_seed(0)
    model = torch.nn.ModuleList([torch.nn.Linear(4, 4), torch.nn.Linear(4, 4)])
    twin = copy.deepcopy(model)
    training = Training(optimizer=name, momentum=momentum, weight_decay=0.1)
    ours = Optimizer(model, training, {model[1]: 0.5})
    theirs = peer(
        {"params": [weight], "lr": rate, "weight_decay": decay}
        for layer, rate in zip(twin, (0.02, 0.01), strict=True)
        for weight, decay in ((layer.weight, 0.1), (layer.bias, 0))
    )
    for step, x in enumerate(torch.randn(6, 3, 4)):
        for first, second in (model, twin):
            first.zero_grad(), second.zero_grad()
            (second(first(x)) if step % 2 else first(x)).square().sum().backward()
        ours.step(0.02), theirs.step()
    torch.testing.assert_close(model.state_dict(), twin.state_dict())


def test_muon_steps_as_torchs_class_does_and_leaves_vectors_to_adamw():
    torch.manual_seed(0)
    model = torch.nn.Linear(48, 64)
    twin, start = copy.deepcopy(model), model.weight.detach().clone()
    ours = Optimizer(model, Training(optimizer="muon", weight_decay=0.1), {})
    how = {"momentum": 0.9, "ns_steps": 4, "adjust_lr_fn": "match_rms_adamw"}
    theirs = [
        torch.optim.Muon([twin.weight], 0.01, weight_decay=0.1, **how),
        torch.optim.AdamW([twin.bias], 0.01, weight_decay=0),
    ]
    for _ in range(3):
        for own, other in zip(model.parameters(), twin.parameters(), strict=True):
            own.grad = other.grad = torch.randn_like(own)
        ours.step(0.01), theirs[0].step(), theirs[1].step()
    torch.testing.assert_close(model.bias, twin.bias)
    assert (model.weight - twin.weight).norm() < 0.05 * (twin.weight - start).norm()  # In bfloat16.


def test_a_killed_run_resumes_to_the_same_weights(cli):
    Path("killer.py").write_text(
        "import os\n"
        "from mltk.plugins import hookimpl\n"
        "from mltk.plugins.families.mlp import mltk_build, mltk_describe\n"
        "@hookimpl\n"
        "def mltk_event(event):\n"
        "    if event.values.get('epoch') == 4 and 'KILL' in os.environ:\n"
        "        os.kill(os.getpid(), 9)\n"
    )
    train = ["train", "--plugin", "killer.py", "--epochs", "7", "--widths", "8"]
    killed = subprocess.call([sys.executable, "-m", "mltk", *train], env=os.environ | {"KILL": "1"})
    assert abs(killed) == 9
    assert "after epoch 3" in cli(*train, "--resume").stderr
    cli(*train, "--out", "whole")
    assert weights("runs/killer-penguins") == weights("whole")
    assert [line["epoch"] for line in mltk.Run("runs/killer-penguins").history] == [*range(1, 8)]


def test_resuming_refuses_other_options_and_other_data(penguins, monkeypatch):
    penguins.to_csv("p.csv", index=False)
    interrupt(monkeypatch, 15, "mlp", "p.csv", **SMALL)
    with pytest.raises(MltkError, match="started with --epochs 6, not 9"):
        mltk.train("mlp", resume=True, epochs=9)
    penguins[1:].to_csv("p.csv", index=False)
    with pytest.raises(MltkError, match="data has changed"):
        mltk.train("mlp", resume=True)


def test_resuming_knows_data_in_memory_by_its_cells(penguins, monkeypatch):
    frame = penguins.assign(tags=[[1, 2]] * len(penguins))
    interrupt(monkeypatch, 15, "mlp", frame, **SMALL)
    with pytest.raises(MltkError, match="data has changed"):
        mltk.train("mlp", frame.replace({"Dream": "Biscoe"}), resume=True)
    assert len(mltk.train("mlp", frame.copy(), resume=True).history) == 6


def test_early_stopping_restores_the_best_weights(shop):
    run = mltk.train("mlp", shop, target="Churn", patience=3, learning_rate=0.02, dropout=0)
    losses = [line["valid_loss"] for line in run.history]
    assert len(losses) <= losses.index(min(losses)) + 4 < 100
    assert run.metrics["valid"]["log_loss"] == pytest.approx(min(losses), rel=1e-5)
    assert losses[-1] > min(losses)


def test_a_loss_that_explodes_stops_with_advice(penguins):
    with pytest.raises(MltkError, match=r"NaN or infinite.*--learning-rate 100"):
        mltk.train("mlp", penguins, target="body_mass_g", optimizer="sgd", learning_rate=1000)


def test_max_time_stops_within_an_epoch(penguins):
    assert len(mltk.train("mlp", penguins, target="species", max_time=0).history) == 1


def test_a_time_limit_that_is_not_needed_changes_no_weight(penguins):
    free, limited = (
        weights(mltk.train("mlp", penguins, warmup=0.3, **SMALL, **limit))
        for limit in ({}, {"max_time": 3600})
    )
    assert free == limited


def test_class_weights_buy_recall(shop):
    plain, weighted = (
        mltk.train("mlp", shop, target="Churn", epochs=4, class_weights=w).metrics["valid"]
        for w in (None, "Left=20")
    )
    assert weighted["recall"] > plain["recall"] and weighted["precision"] < plain["precision"]


def test_weight_decay_shrinks_matrices(penguins):
    plain, decayed = (
        safetensors.torch.load(weights(mltk.train("mlp", penguins, weight_decay=decay, **SMALL)))
        for decay in (0, 30)
    )
    assert decayed["layers.0.weight"].norm() < 0.7 * plain["layers.0.weight"].norm()


@pytest.mark.parametrize(
    ("schedule", "scheduler"),
    [
        ("constant", lambda o: torch.optim.lr_scheduler.ConstantLR(o, 1.0)),
        ("cosine", lambda o: torch.optim.lr_scheduler.CosineAnnealingLR(o, 50)),
        ("exponential", lambda o: torch.optim.lr_scheduler.ExponentialLR(o, 0.01 ** (1 / 50))),
    ],
)
def test_schedules_against_torchs(schedule, scheduler):
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=0.5)
    theirs = scheduler(optimizer)
    ours = Training(schedule=schedule, learning_rate=0.5, warmup=0)
    for step in range(50):
        assert rate_at(ours, step / 50, 1 / 50) == pytest.approx(theirs.get_last_lr()[0])
        optimizer.step()
        theirs.step()


def test_warm_up_and_inverse_square_root_against_the_papers_formula():
    training = Training(schedule="inverse-sqrt", learning_rate=1, warmup=0.1)
    for step in range(1, 101):
        expected = math.sqrt(10) * min(step**-0.5, step * 10**-1.5)
        assert rate_at(training, (step - 1) / 100, 1 / 100) == pytest.approx(expected)


def test_config_repeats_a_run_and_a_flag_beats_it(penguins, cli):
    penguins.to_csv("p.csv", index=False)
    first = mltk.train("mlp", "p.csv", seed=3, drop="year", **SMALL)
    cli("train", "mlp", "--config", first.path / "config.toml", "--out", "again")
    assert weights("again") == weights(first)
    cli("train", "mlp", "--config", first.path / "config.toml", "--epochs", 2, "--out", "short")
    assert len(mltk.Run("short").history) == 2


def test_a_run_is_never_overwritten_unasked(mass_run):
    shutil.copytree(mass_run, "run")
    with pytest.raises(MltkError, match="--overwrite"):
        mltk.train("gaussian", out="run")
    Path("run/notes.txt").write_text("mine")
    mltk.train("gaussian", out="run", overwrite=True)
    assert not Path("run/model.onnx").exists() and Path("run/notes.txt").exists()
    Path("papers").mkdir()
    Path("papers/config.toml").write_text("mine")
    with pytest.raises(MltkError, match="is not a run"):
        mltk.train("gaussian", out="papers", overwrite=True)


def test_a_run_that_fails_at_once_leaves_things_as_they_were(mass_run):
    shutil.copytree(mass_run, "run")
    before = {path.name: path.read_bytes() for path in Path("run").glob("*.*")}
    for out in ("run", "new"):
        with pytest.raises(MltkError, match="--pretrained takes"):
            mltk.train(
                "cnn", pretrained="absent.safetensors", image_size=8, out=out, overwrite=True
            )
    assert {path.name: path.read_bytes() for path in Path("run").glob("*.*")} == before
    assert not Path("new").exists()


def test_two_trainings_cannot_share_a_folder():
    with lifecycle.locked(Path("run")), pytest.raises(MltkError, match="Another training"):
        mltk.train("gaussian", out="run")


def test_a_mistake_leaves_no_folder(penguins):
    with pytest.raises(MltkError, match=r"no column 'specie'. Did you mean 'species'"):
        mltk.train("mlp", penguins, target="specie")
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"widht": 3}, "no option 'widht'. Did you mean 'widths'"),
        ({"epochs": 0}, "--epochs must be at least 1"),
        ({"epochs": 1.5}, "--epochs takes a whole number"),
        ({"widths": "8,x"}, "--widths takes a whole number"),
        ({"learning_rate": "nan"}, "finite"),
        ({"optimizer": "lion"}, "one of 'sgd'"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(MltkError, match=message):
        mltk.train("mlp", **options)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_cuda_that_cannot_be_had_is_an_error(shop_run):
    with pytest.raises(MltkError, match="--device cuda: torch"):
        mltk.train("mlp", device="cuda")
    with pytest.raises(MltkError, match=r"CUDA provider|cannot use the GPU"):
        mltk.load(shop_run, device="cuda")
