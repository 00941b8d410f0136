"""The model of the `trees` family: LightGBM's boosters, behind the interface of a module."""

import json
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from mltk.plugins import Dataset

from . import library


def as_matrix(numbers: Tensor, categories: Tensor) -> NDArray[np.float32]:
    """Return the columns that the trees split on: the numbers, then the categories' ids."""
    return torch.cat([numbers, categories.float()], dim=1).detach().cpu().numpy()


def matrix_of(dataset: Dataset) -> NDArray[np.float32]:
    """Return `as_matrix` of all its rows."""
    return as_matrix(*dataset.batch(torch.arange(len(dataset))).inputs)


def threads_for(matrix: NDArray[np.float32]) -> int:
    """Return how many threads to use. On a small table they would only wait for one another."""
    return min(torch.get_num_threads(), 1 + matrix.size // 100_000)


def near_thresholds(model: nn.Module, numbers: Tensor, categories: Tensor) -> Tensor:  # -> bool [B]
    """Tell which rows rounding could send another way, as a pretrained encoder's can."""
    lower, upper = (model(numbers + step, categories) for step in (-1e-4, 1e-4))
    differ: Tensor = (lower != upper).any(1)
    return differ


class BoostedTrees(nn.Module):
    """The outputs are a bias plus the mean of some boosters' raw scores.

    A booster with fewer scores than there are outputs adds to the last ones: of two logits, one
    can stay constant. `forward` is LightGBM's own prediction, so that is what an export is
    verified against. The boosters are stored in LightGBM's text format, as a tensor of bytes.
    """

    bias: Tensor

    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.register_buffer("bias", torch.zeros(outputs))
        self.boosters: list[Any] = []

    def forward(self, numbers: Tensor, categories: Tensor) -> Tensor:  # -> [B, outputs]
        matrix = as_matrix(numbers, categories)
        total = np.zeros((len(matrix), len(self.bias)))
        for booster in self.boosters:
            scores = booster.predict(matrix, raw_score=True, num_threads=threads_for(matrix))
            scores = np.reshape(scores, (len(matrix), -1))
            total[:, -scores.shape[1] :] += scores / len(self.boosters)
        return self.bias + self.bias.new_tensor(total)

    def by_fold(self) -> list["BoostedTrees"]:
        """Return a model for each booster alone."""
        models = [BoostedTrees(len(self.bias)).to(self.bias.device) for _ in self.boosters]
        for model, booster in zip(models, self.boosters, strict=True):
            model.bias, model.boosters = self.bias, [booster]
        return models

    def get_extra_state(self) -> Tensor:
        texts = [booster.model_to_string() for booster in self.boosters]
        return torch.frombuffer(bytearray(json.dumps(texts).encode()), dtype=torch.uint8)

    def set_extra_state(self, state: Tensor) -> None:
        texts = json.loads(state.cpu().numpy().tobytes())
        self.boosters = [library.booster(text=text) for text in texts]
