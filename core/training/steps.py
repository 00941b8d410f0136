"""One step's gradient: alone, in a team of processes, or replayed on a GPU."""

import warnings
from collections import Counter
from collections.abc import Callable

import torch
from torch import Tensor, nn

from mltk.core.errors import MltkError
from mltk.core.kinds.image.shape import ImageShape
from mltk.core.kinds.table.shape import TableShape
from mltk.core.training.data import Batch
from mltk.core.training.job import Job

Gradient = Callable[[Batch], Tensor]  # Leaves the gradients in the weights, and returns the loss.

_WARM_UP, _SHAPES = 3, 4


class _Loss(nn.Module):
    """A loss hook may call any method of the model. To torch's wrappers, this is the model."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self.model, self._job = job.model, job
        self._mixed = job.training.bf16 and has_bf16(job.device)

    def forward(self, batch: Batch) -> Tensor:
        if not self._mixed:
            return self._job.loss(batch)
        # A cache of cast weights would go stale in a replay.
        with torch.autocast(self._job.device.type, torch.bfloat16, cache_enabled=False):
            return self._job.loss(batch)


def has_bf16(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


def gradient_for(job: Job) -> Gradient:
    if job._team.size > 1:
        return _in_team(job)
    loss_of, weights = _Loss(job), list(job.model.parameters())

    def plain(batch: Batch) -> Tensor:
        for weight in weights:
            weight.grad = None
        loss: Tensor = loss_of(batch)
        loss.backward()
        return loss.detach()

    # A family's own loss may count its steps in Python, which a replay would not.
    regular = isinstance(job.shape, TableShape | ImageShape) and "loss" not in job._family.own_hooks
    return _Replayed(plain, weights) if job.device.type == "cuda" and regular else plain


def _in_team(job: Job) -> Gradient:
    team, train = job._team, job.train
    if len(train) // train.steps(job.training.batch_size) < 2 * team.size:
        raise MltkError(
            f"Each of the {team.size} processes needs two examples of a batch. Raise --batch-size."
        )
    together = nn.parallel.DistributedDataParallel(_Loss(job), find_unused_parameters=True)

    def gradient(batch: Batch) -> Tensor:
        # The gradients are averaged, so each share is weighed by the answers that it holds.
        count = job.head.count(batch.target)
        [total] = team.sums(count)
        job.model.zero_grad()
        loss: Tensor = together(batch) * (count * team.size / max(total, 1))
        loss.backward()
        return loss.detach()

    return gradient


class _Replayed:
    """Records the kernels of a step as a CUDA graph, once for each shape of batch.

    A small network spends most of a step launching kernels. One that waits for the GPU or draws
    on the CPU's generator cannot be recorded; the steps before the recording show that.
    """

    def __init__(self, plain: Gradient, weights: list[nn.Parameter]) -> None:
        self._plain, self._weights, self._possible = plain, weights, True
        self._seen: Counter[object] = Counter()
        self._replays: dict[object, Gradient] = {}
        self._stream = torch.cuda.Stream()

    def __call__(self, batch: Batch) -> Tensor:
        shapes = tuple(tensor.shape for tensor in (*batch.inputs, batch.target))
        self._seen[shapes] += 1
        if shapes not in self._replays and self._possible and len(self._replays) < _SHAPES:
            if self._seen[shapes] <= _WARM_UP:
                return self._watched(batch)
            self._replays[shapes] = self._record(batch)
        return self._replays.get(shapes, self._plain)(batch)

    def _watched(self, batch: Batch) -> Tensor:
        draws, mode = torch.get_rng_state(), torch.cuda.get_sync_debug_mode()
        self._stream.wait_stream(torch.cuda.current_stream())
        with warnings.catch_warnings(record=True, action="always") as said:
            torch.cuda.set_sync_debug_mode("warn")
            try:
                with torch.cuda.stream(self._stream):
                    loss = self._plain(batch)
            finally:
                torch.cuda.set_sync_debug_mode(mode)
        torch.cuda.synchronize()
        waited = any("called a synchronizing" in str(warning.message) for warning in said)
        self._possible = not waited and torch.equal(draws, torch.get_rng_state())
        return loss

    def _record(self, example: Batch) -> Gradient:
        held = Batch(tuple(tensor.clone() for tensor in example.inputs), example.target.clone())
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=self._stream):
            loss = self._plain(held)
        gradients = [weight.grad for weight in self._weights]

        def replay(batch: Batch) -> Tensor:
            for place, tensor in zip(
                (*held.inputs, held.target), (*batch.inputs, batch.target), strict=True
            ):
                place.copy_(tensor)
            graph.replay()
            for weight, gradient in zip(self._weights, gradients, strict=True):
                weight.grad = gradient
            return loss.clone()

        return replay
