"""The processes that train one model together, as `torchrun` starts them.

Each has all the data and draws the same batches, of which it takes its share. Only the leader
speaks and writes. Nothing that they send one another is pickled.
"""

import atexit
import os
from dataclasses import dataclass

import torch
from torch import distributed


@dataclass(frozen=True)
class Team:
    rank: int = 0
    size: int = 1
    local: int = 0  # The rank on this machine, and so the GPU.

    @staticmethod
    def join() -> "Team":
        """That of the environment; or a team of one."""
        if not is_in_team():
            return Team()
        if not distributed.is_initialized():
            # Tensors on the CPU carry the counts and the clock, without waiting for a GPU.
            distributed.init_process_group(
                "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
            )
            atexit.register(
                lambda: distributed.is_initialized() and distributed.destroy_process_group()
            )
        return Team(
            distributed.get_rank(),
            distributed.get_world_size(),
            int(os.environ.get("LOCAL_RANK", 0)),
        )

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def sums(self, *values: float) -> list[float]:
        if self.size == 1:
            return list(values)
        tensor = torch.tensor(values, dtype=torch.float64)
        distributed.all_reduce(tensor)
        return tensor.tolist()

    def told(self, content: bytes) -> bytes:
        """The leader's `content`."""
        [size] = self.sums(len(content) * self.leads)
        if self.size == 1 or not size:
            return content if self.leads else b""
        tensor = torch.frombuffer(
            bytearray(content if self.leads else int(size)), dtype=torch.uint8
        )
        distributed.broadcast(tensor, 0)
        return tensor.numpy().tobytes()


def is_in_team() -> bool:
    return int(os.environ.get("WORLD_SIZE", 1)) > 1 and "MASTER_ADDR" in os.environ
