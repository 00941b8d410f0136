"""Computes one step's gradient: eagerly, over several processes, or as a CUDA graph."""

import warnings
from collections import Counter
from collections.abc import Callable

import torch
from torch import Tensor, nn

from mltk.core.data.dataset import Batch
from mltk.core.errors import MltkError
from mltk.core.training.distributed import gradient_group
from mltk.core.training.job import Job

Gradient = Callable[[Batch], Tensor]  # Leaves the gradients in the weights, and returns the loss.

_WARMUP_STEPS = 3
_MAX_GRAPHS = 4


class _Loss(nn.Module):
    """The loss as a module, since DDP sees only `forward` and a loss hook may call any method."""

    def __init__(self, job: Job, loss: Callable[[Batch], Tensor] | None) -> None:
        super().__init__()
        self.model, self._job, self._loss = job.model, job, loss or job.loss
        self._autocast = job.training.bf16 and has_bf16(job.device)

    def forward(self, batch: Batch) -> Tensor:
        if not self._autocast:
            return self._loss(batch)
        # A cache of cast weights would go stale in a replay.
        with torch.autocast(self._job.device.type, torch.bfloat16, cache_enabled=False):
            return self._loss(batch)


def has_bf16(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


def gradient_for(job: Job, own_loss: Callable[[Batch], Tensor] | None = None) -> Gradient:
    """Return the fastest way to compute this job's gradients."""
    if job.world.size > 1:
        return _distributed(job, own_loss)
    loss_of, weights = _Loss(job, own_loss), list(job.model.parameters())

    def eager(batch: Batch) -> Tensor:
        for weight in weights:
            weight.grad = None
        loss: Tensor = loss_of(batch)
        loss.backward()
        return loss.detach()

    # A family's own loss may count its steps in Python, which a replay would not.
    capturable = job.train.static_shapes and "loss" not in job.family.own_hooks
    capturable = capturable and job.train.named_target is None  # Those are looked up on the CPU.
    return _GraphedGradient(eager, weights) if job.device.type == "cuda" and capturable else eager


def _distributed(job: Job, own_loss: Callable[[Batch], Tensor] | None) -> Gradient:
    world, train = job.world, job.train
    if len(train) // train.steps(job.training.batch_size) < 2 * world.size:
        raise MltkError(
            f"Each of the {world.size} processes needs two examples of a batch. Raise --batch-size."
        )
    ddp = nn.parallel.DistributedDataParallel(
        _Loss(job, own_loss), process_group=gradient_group(job.device), find_unused_parameters=True
    )

    def gradient(batch: Batch) -> Tensor:
        # The gradients are averaged, so each share is weighed by the answers that it holds.
        count = job.head.layout.count(batch.target)
        [total] = world.all_reduce(count)
        job.model.zero_grad()
        loss: Tensor = ddp(batch) * (count * world.size / max(total, 1))
        loss.backward()
        return loss.detach()

    return gradient


class _GraphedGradient:
    """Captures the kernels of a step as a CUDA graph, once for each shape of batch.

    A small network spends most of a step launching kernels. One that waits for the GPU or draws
    on the CPU's generator cannot be captured; the warm-up steps show that.
    """

    def __init__(self, eager: Gradient, weights: list[nn.Parameter]) -> None:
        self._eager, self._weights, self._capturable = eager, weights, True
        self._seen: Counter[object] = Counter()
        self._replays: dict[object, Gradient] = {}
        self._stream = torch.cuda.Stream()

    def __call__(self, batch: Batch) -> Tensor:
        shapes = tuple(tensor.shape for tensor in (*batch.inputs, batch.target))
        self._seen[shapes] += 1
        if shapes not in self._replays and self._capturable and len(self._replays) < _MAX_GRAPHS:
            if self._seen[shapes] <= _WARMUP_STEPS:
                return self._warm_up(batch)
            self._replays[shapes] = self._capture(batch)
        return self._replays.get(shapes, self._eager)(batch)

    def _warm_up(self, batch: Batch) -> Tensor:
        rng_state, mode = torch.get_rng_state(), torch.cuda.get_sync_debug_mode()
        self._stream.wait_stream(torch.cuda.current_stream())
        with warnings.catch_warnings(record=True, action="always") as caught:
            torch.cuda.set_sync_debug_mode("warn")
            try:
                with torch.cuda.stream(self._stream):
                    loss = self._eager(batch)
            finally:
                torch.cuda.set_sync_debug_mode(mode)
        torch.cuda.synchronize()
        synchronised = any("called a synchronizing" in str(warning.message) for warning in caught)
        self._capturable = not synchronised and torch.equal(rng_state, torch.get_rng_state())
        return loss

    def _capture(self, example: Batch) -> Gradient:
        static = Batch(example.inputs.map(torch.clone), example.target.clone())
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=self._stream):
            loss = self._eager(static)
        gradients = [weight.grad for weight in self._weights]

        def replay(batch: Batch) -> Tensor:
            for buffer, tensor in zip(
                (*static.inputs, static.target), (*batch.inputs, batch.target), strict=True
            ):
                buffer.copy_(tensor)
            graph.replay()
            for weight, gradient in zip(self._weights, gradients, strict=True):
                weight.grad = gradient
            return loss.clone()

        return replay
