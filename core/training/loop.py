"""The shared training loop."""

import itertools
import math
import time
from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor, nn

from mltk.core.data.dataset import Batch, Dataset
from mltk.core.errors import MltkError, inform
from mltk.core.training.checkpoint import State
from mltk.core.training.distributed import World
from mltk.core.training.gradients import gradient_for
from mltk.core.training.job import Job
from mltk.core.training.optimizers import Optimizer, rate_at
from mltk.core.training.progress import Progress
from mltk.core.training.row_weights import repeat_rows
from mltk.core.training.weights import MovingAverage, snapshot

_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d)
_GAIN = 1e-3  # Patience is renewed by a loss that is lower by this share,
_FLOOR = 1e-4  # and by this much, so that a problem that is solved does not run on.
# The first steps are slow. The rate ignores this share of a time limit, so that a limit that is
# not needed leaves the weights as the seed has them.
_GRACE = 0.02


def fit(
    job: Job,
    *,
    rates: Mapping[nn.Module, float] | None = None,
    update: Callable[[Batch, float], Tensor] | None = None,
    trim: int = 0,
    validate: Callable[[], float] | None = None,
    loss: Callable[[Batch], Tensor] | None = None,
) -> None:
    """Fit `job.model` by gradient descent, and leave it with the weights of its best epoch.

    `rates` gives parts of the model a multiple of the learning rate. A train hook may call this
    again, as after unfreezing layers; each call has its own optimiser, schedule and epochs.
    `update(batch, learning_rate)` takes the place of autograd and the optimiser: it changes the
    weights itself, and returns the batch's loss. With `trim`, an epoch is judged by the head's
    loss without so many of the worst validation examples, so that no single one decides.
    `validate()` takes the place of that validation loss altogether, and `loss(batch)` that of the
    job's loss in training. If the job is `refitting`, nothing is validated, and training stops at
    the epoch that the first fit kept.
    """
    model, training, world = job.model, job.training, job.world
    if update and world.size > 1:
        raise MltkError(
            f"'{job.family.name}' changes its weights in its own way, so it cannot be split "
            "between processes. Train without torchrun."
        )
    whole = repeat_rows(job.train, job.head)
    train = whole.shard(world.rank, world.size) if world.size > 1 else whole
    if training.batch_size == 1 and any(isinstance(m, _NORMS) for m in model.modules()):
        raise MltkError("Batch normalisation needs two examples or more. Raise --batch-size.")
    optimizer = Optimizer(model, training, rates or {})
    state = State(job, next(job.stages), optimizer, MovingAverage(model, training.average))
    if not state.restore():
        return
    history = state.history
    if history:
        inform(f"Going on after epoch {len(history)}.")

    steps = whole.steps(training.batch_size)
    total = steps * training.epochs
    began = time.monotonic() - (history[-1]["seconds"] if history else 0)
    budget = math.inf if training.max_time is None else max(training.max_time, 1e-9)

    def time_used() -> float:
        """Read the main process's clock, so that all take one rate, and stop at one step."""
        used = (time.monotonic() - began) / budget
        return world.all_reduce(used * world.is_main)[0] if budget < math.inf else 0

    gradient, weights = gradient_for(job, loss), list(model.parameters())

    def descend(batch: Batch, rate: float) -> Tensor:
        value = gradient(batch)
        if training.clip:
            nn.utils.clip_grad_norm_(weights, training.clip, foreach=True)
        optimizer.step(rate)
        return value

    last, patience = training.epochs, training.patience
    if job.refitting:
        last, patience = job.choices["epochs"][state.stage], 0

    with Progress(total, training.epochs) as progress:
        while len(history) < last and not _stalled(history, patience):
            if history and time_used() >= 1:
                break
            seeds = np.random.SeedSequence([job.seed, len(history), state.stage])
            shared, *own = seeds.generate_state(1 + world.size).tolist()
            torch.manual_seed(shared)
            model.train()
            losses: list[Tensor] = []
            batches = train.batches(training.batch_size, shuffle=True)
            for step, batch in enumerate(batches, len(history) * steps):
                if world.size > 1 and not losses:  # The order is drawn; dropout must now differ.
                    torch.manual_seed(own[world.rank])
                clock = used if (used := time_used()) > _GRACE else 0
                rate = rate_at(training, max(step / total, clock), 1 / total)
                value = (update or descend)(batch, rate)
                state.average.update(step)
                losses.append(value.detach())
                progress.step(step)
                # Looking at the loss waits for a GPU, so it is done only now and then.
                if time_used() >= 1 or (
                    step % 64 == 0 and not math.isfinite(*world.all_reduce(float(value)))
                ):
                    break

            train_loss = world.all_reduce(torch.stack(losses).mean().item())[0] / world.size
            with state.average.applied():
                if job.refitting:
                    valid_loss = train_loss
                elif validate:
                    valid_loss = world.all_reduce(validate())[0] / world.size
                elif trim and not job.head.output_names:
                    valid_loss = _trimmed_loss(job, trim)
                else:
                    valid_loss = mean_loss(job, job.valid, world)
                _check_finite(job, train_loss + valid_loss)
                if job.refitting or all(valid_loss < line["valid_loss"] for line in history):
                    state.best = snapshot(model)
            figures = {"train_loss": train_loss, "valid_loss": valid_loss, "learning_rate": rate}
            history.append(
                {"epoch": len(history) + 1, **figures, "seconds": time.monotonic() - began}
            )
            job.log(history[-1])
            state.save()
            progress.epoch(history[-1])

    model.load_state_dict(state.best)
    if job.refitting:
        return
    if time_used() >= 1:
        job.out_of_time(f"Stopped at --max-time, in epoch {len(history)} of {training.epochs}.")
    best = min(history, key=lambda line: line["valid_loss"])
    earlier = job.choices.get("epochs", [])[: state.stage]  # An epoch for each call of `fit`.
    job.choices["epochs"] = [*earlier, *[0] * (state.stage - len(earlier)), best["epoch"]]
    inform(
        f"Kept epoch {best['epoch']} of {len(history)}, "
        f"with validation loss {best['valid_loss']:.4f}."
    )


def mean_loss(job: Job, data: Dataset, world: World | None = None) -> float:
    """Return the loss. With a `world`, each process takes some batches, and all get the result."""
    job.model.eval()
    world, batches = world or World(), data.batches(4 * job.training.batch_size)
    with torch.no_grad():
        losses = [
            (float(job.loss(batch)), job.head.layout.count(batch.target))
            for batch in itertools.islice(batches, world.rank, None, world.size)
        ]
    total, count = world.all_reduce(sum(loss * n for loss, n in losses), sum(n for _, n in losses))
    return total / (count or 1)


def _trimmed_loss(job: Job, trim: int) -> float:
    job.model.eval()
    batches = job.valid.in_order(4 * job.training.batch_size)
    outputs, target = job.head.layout.gather(job.model, batches)
    worst_first = job.head.losses(outputs, target).argsort(descending=True)
    kept = worst_first[min(trim, len(target) // 20) :]
    loss = float(job.head.loss(outputs[kept], target[kept]))
    return job.world.all_reduce(loss)[0] / job.world.size  # So that all stop at one epoch.


def _stalled(history: list[dict[str, float]], patience: int) -> bool:
    losses = [line["valid_loss"] for line in history]
    if not 0 < patience < len(losses):
        return False
    before = min(losses[:-patience])
    return min(losses[-patience:]) > before - max(_GAIN * abs(before), _FLOOR)


def _check_finite(job: Job, loss: float) -> None:
    if not math.isfinite(loss):
        raise MltkError(
            f"The loss became NaN or infinite in epoch {len(job.history) + 1}. Try a lower rate "
            f"(--learning-rate {job.training.learning_rate / 10:g}) or --clip 1, and look for "
            "extreme values in the data."
        )
