"""Layers for families that model the rows themselves."""

import math

import torch
from torch import Tensor, nn

from mltk.plugins import MIN_ROWS, Dataset, evenly_spaced
from mltk.plugins.kinds.table.shape import TableShape

_KNOTS, _ROWS = 64, 100_000
_SAME = 1e-5  # Of scaled values.


class Levels(nn.Module):
    """Categories as one matrix, with a column for each id of each, the id 0 included."""

    owners: Tensor  # [width]: each column's category.
    ids: Tensor
    gaps: Tensor  # [width, numbers]: the column that says that a number is missing.

    def __init__(self, shape: TableShape) -> None:
        super().__init__()
        self.sizes = [1 + len(category.levels) for category in shape.categories]
        self.width, sizes = sum(self.sizes), torch.tensor(self.sizes, dtype=torch.int64)
        self.register_buffer("owners", torch.repeat_interleave(sizes), persistent=False)
        ids = torch.arange(self.width) - (sizes.cumsum(0) - sizes)[self.owners]
        self.register_buffer("ids", ids, persistent=False)
        flags = sizes.new_tensor([-1 if n.flag is None else n.flag for n in shape.numbers])
        gaps = (self.owners[:, None] == flags) & (ids[:, None] == 2)
        self.register_buffer("gaps", gaps.float(), persistent=False)

    def forward(self, numbers: Tensor, categories: Tensor) -> tuple[Tensor, Tensor]:
        """One-hot `[B, width]`, and `[B, numbers]` with 1 where a number is there."""
        if not self.width:
            return numbers[:, :0], torch.ones_like(numbers)
        hot = (categories.index_select(1, self.owners) == self.ids).to(numbers.dtype)
        return hot, 1 - hot @ self.gaps if self.gaps.shape[1] else numbers

    def log_softmax(self, logits: Tensor) -> Tensor:
        """Take the log-softmax within each category."""
        if not self.width:
            return logits
        return torch.cat([part.log_softmax(-1) for part in logits.split(self.sizes, -1)], -1)

    @staticmethod
    def gumbel(noise: Tensor) -> Tensor:
        """Turn standard normal noise into Gumbel noise, which makes the argmax of logits a draw."""
        tail = 0.5 - 0.5 * torch.erf(noise.clamp(-3.5, 3.5) / math.sqrt(2))
        return -(-tail.log()).log()


class NormalScores(nn.Module):
    """A broken line for each number, that takes its distribution close to the standard normal.

    A value that many rows share, such as a 0, gets a whole stretch of the line, so a smooth model
    can draw it exactly. Half of the line is the value itself, so that a gap stays a gap, and the
    line goes on past the training range, so that an outlier stays one.
    """

    values: Tensor  # [numbers, knots]
    scores: Tensor

    def __init__(self, shape: TableShape) -> None:
        super().__init__()
        line = torch.linspace(-3, 3, _KNOTS).repeat(len(shape.numbers), 1)
        self.register_buffer("values", line)
        self.register_buffer("scores", line.clone())
        self._numbers = shape.numbers

    def learn(self, data: Dataset) -> None:
        numbers, categories = data.batch(evenly_spaced(len(data), _ROWS).tolist()).inputs
        extreme = math.sqrt(max(1, 2 * math.log(len(numbers)) - 2))
        normal = torch.linspace(-1, 1, _KNOTS, device=numbers.device) * extreme
        for column, number in enumerate(self._numbers):
            flag = number.flag
            seen = numbers[:, column] if flag is None else numbers[categories[:, flag] != 2, column]
            places = torch.special.ndtr(normal) * len(seen)
            exact = seen.sort().values[places.long().clamp(max=len(seen) - 1)]
            self.values[column] = _blurred(exact, seen.unique(), seen.new_tensor(number.edges))
        self.scores.copy_(0.55 * (normal + self.values.asinh()))

    def forward(self, numbers: Tensor) -> Tensor:  # [B, numbers] -> the same
        if not len(self.values):
            return numbers
        past, widths = numbers[..., None] - self.values[:, :-1], self.values.diff()
        within = torch.rand_like(numbers)[..., None] if self.training else 0.5
        step = torch.where(past.abs() <= _SAME, within, (past > 0).float())
        shares = torch.where(widths > _SAME, (past / widths.clamp(min=_SAME)).clamp(0, 1), step)
        beyond = numbers - numbers.clamp(self.values[:, 0], self.values[:, -1])
        return self.scores[:, 0] + (shares * self.scores.diff()).sum(2) + beyond

    def inverse(self, scores: Tensor) -> Tensor:
        if not len(self.values):
            return scores
        shares = ((scores[..., None] - self.scores[:, :-1]) / self.scores.diff()).clamp(0, 1)
        return self.values[:, 0] + (shares * self.values.diff()).sum(2)


def _blurred(knots: Tensor, distinct: Tensor, edges: Tensor) -> Tensor:
    """Return each knot's mean with the values around it, so that the file holds nobody's own.

    One that is among the column's `edges` is shared by enough rows to stay. The line ends at those.
    """
    means = distinct.unfold(0, min(MIN_ROWS, len(distinct)), 1).mean(1)
    windows = (torch.searchsorted(distinct, knots) - MIN_ROWS // 2).clamp(0, len(means) - 1)
    shared = ((knots[:, None] - edges).abs() <= _SAME).any(1)
    inner = torch.where(shared, knots, means[windows]).sort().values[1:-1]
    return torch.cat([edges[:1], inner, edges[-1:]]).sort().values


class RowSpace(nn.Module):
    """A row as one point `[B, width]`, in which noise can be added: normal scores, then one-hot."""

    HOT = 2.0  # What stands in the place of a 1, so that levels are as far apart as numbers spread.

    def __init__(self, shape: TableShape) -> None:
        super().__init__()
        self.numbers, self.levels = NormalScores(shape), Levels(shape)
        self.count = len(shape.numbers)
        self.width = self.count + self.levels.width

    def learn(self, data: Dataset) -> None:
        """Fit the normal scores to the training examples. Call it first."""
        self.numbers.learn(data)

    def forward(self, numbers: Tensor, categories: Tensor) -> Tensor:
        hot, there = self.levels(numbers, categories)
        parts = [self.numbers(numbers) * there, self.HOT * hot]
        return torch.cat([part for part in parts if part.shape[1]], 1)

    def row(self, point: Tensor) -> Tensor:
        """Return what a sampler gives: scaled numbers, then a score for each category's ids."""
        if not self.count:
            return point
        numbers = self.numbers.inverse(point[:, : self.count])
        return torch.cat([numbers, point[:, self.count :]], 1) if self.levels.width else numbers
