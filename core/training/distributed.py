"""The processes that train one model together, as `torchrun` starts them.

Each has all the data and draws the same batches, of which it takes its share; of a large table,
each has only its share. Only the main process prints and writes.
Nothing that they send one another is pickled.
"""

import atexit
import functools
import importlib
import os
from dataclasses import dataclass

import torch
from torch import distributed


@dataclass(frozen=True)
class World:
    """This process's place among them. By default it is alone."""

    rank: int = 0
    size: int = 1
    local: int = 0  # The rank on this machine, and so the GPU.

    @staticmethod
    def join() -> "World":
        """Join the processes that the environment names, if there are any."""
        if not is_distributed():
            return World()
        if not distributed.is_initialized():
            # Imported later, it would keep the group in its default arguments. The group's threads
            # would then outlive Python, and now and then abort a process that had finished.
            importlib.import_module("torch.distributed.nn")
            # This group carries the counts and the clock, which must not wait for a GPU.
            distributed.init_process_group("gloo")
            atexit.register(
                lambda: distributed.is_initialized() and distributed.destroy_process_group()
            )
        return World(
            distributed.get_rank(),
            distributed.get_world_size(),
            int(os.environ.get("LOCAL_RANK", 0)),
        )

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def all_reduce(self, *values: float) -> list[float]:
        """Return the sum of each value over all processes."""
        if self.size == 1:
            return list(values)
        tensor = torch.tensor(values, dtype=torch.float64)
        distributed.all_reduce(tensor)
        return tensor.tolist()

    def broadcast(self, content: bytes) -> bytes:
        """Return the main process's `content` in every process."""
        [size] = self.all_reduce(len(content) * self.is_main)
        if self.size == 1 or not size:
            return content if self.is_main else b""
        tensor = torch.frombuffer(
            bytearray(content if self.is_main else int(size)), dtype=torch.uint8
        )
        distributed.broadcast(tensor, 0)
        return tensor.numpy().tobytes()


@functools.cache
def gradient_group(device: torch.device) -> distributed.ProcessGroup | None:
    """Return the group that sums gradients: NCCL's on GPUs that have it, or else the default."""
    if device.type != "cuda" or not distributed.is_nccl_available():
        return None
    group: distributed.ProcessGroup = distributed.new_group(backend="nccl")
    return group


def is_distributed() -> bool:
    """Say whether `torchrun` started this process as one of several."""
    return int(os.environ.get("WORLD_SIZE", 1)) > 1 and "MASTER_ADDR" in os.environ
