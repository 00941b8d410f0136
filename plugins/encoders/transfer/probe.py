"""The linear probe: the last layer, fitted to a frozen encoder's vectors under the head's loss."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import linear, normalize

from mltk.plugins import Batch, Dataset, Head, Job, MltkError, Progress, notice
from mltk.plugins.encoders.transfer.network import PretrainedNetwork

FOLDS = 5
BATCH = 32
_POOL = 16 * BATCH  # Examples that are drawn together, and then grouped by length.
_PENALTIES = [10 ** (1 - step / 2) for step in range(13)]
_ITERATIONS = 50
_TWINS = 0.98  # The cosine between their vectors.

Loss = Callable[[Tensor, Tensor], Tensor]
Layer = tuple[Tensor, Tensor]  # A weight and a bias.


@dataclass(frozen=True)
class Encoded:
    """A vector and a target for each answer."""

    vectors: Tensor
    target: Tensor

    def __len__(self) -> int:
        return len(self.target)

    def __add__(self, other: "Encoded") -> "Encoded":
        vectors = torch.cat([self.vectors, other.vectors])
        return Encoded(vectors, torch.cat([self.target, other.target]))

    def take(self, keep: Tensor) -> "Encoded":
        return Encoded(self.vectors[keep], self.target[keep])

    def folds(self) -> list[tuple["Encoded", "Encoded"]]:
        """Return pairs to fit and to score. Rows with one target are dealt evenly among them.

        Twins have all but equal vectors, and go where the first of them goes.
        """
        kinds = self.target.nan_to_num().unique(dim=0, return_inverse=True)[1]
        fold = kinds.argsort(stable=True).argsort() % FOLDS
        unit = normalize(self.vectors - self.vectors.mean(0))
        together = fold[(unit @ unit.T > _TWINS).byte().argmax(1)]
        fold = together if len(together.unique()) > 1 else fold
        return [(self.take(fold != k), self.take(fold == k)) for k in fold.unique()]


def encode(network: PretrainedNetwork, head: Head, batches: Iterable[Batch]) -> Encoded:
    network.eval()
    encoded = Encoded(*head.layout.gather(network.vectors, batches))
    if not encoded.vectors.isfinite().all():
        raise MltkError("The encoder gives NaN or infinity. Are its weights damaged?")
    return encoded


def encode_all(network: PretrainedNetwork, head: Head, data: Dataset) -> Encoded:
    """Encode examples that have one answer each, and keep their order."""
    groups = list(data.group_by_length(torch.arange(len(data)), BATCH))

    def batches() -> Iterator[Batch]:
        with Progress(len(groups), 1, "encoding") as progress:
            for step, rows in enumerate(groups, 1):
                yield data.batch(rows)
                progress.step(step)

    return encode(network, head, batches()).take(torch.cat(groups).argsort())


def sample_batches(data: Dataset, head: Head, most: float, deadline: float) -> Iterator[Batch]:
    """Yield each example once, in a random order, until `most` answers or the `deadline`."""
    pools = torch.randperm(len(data)).split(_POOL)
    groups = [rows for pool in pools for rows in data.group_by_length(pool, BATCH)]
    examples, answers = 0, 0.0
    with Progress(len(groups), 1, "encoding") as progress:
        for step, rows in enumerate(groups, 1):
            yield (batch := data.batch(rows))
            examples, answers = examples + len(rows), answers + head.layout.count(batch.target)
            progress.step(step)
            if answers >= most:
                return
            if time.monotonic() > deadline and examples < len(data):
                notice(f"--max-time let the head be fitted to {examples:,} of the examples.")
                return


def choose_penalty(splits: list[tuple[Encoded, Encoded]], loss: Loss, outputs: int) -> float:
    """Return the L2 penalty with the lowest loss on the second part of the splits.

    Each fit starts from the last one, and the search ends when the loss has begun to rise.
    """
    scaled = []
    for train, valid in splits:
        mean, spread = _moments(train.vectors)
        scaled.append(
            [Encoded((part.vectors - mean) / spread, part.target) for part in (train, valid)]
        )
    layers = [_zeros(train, outputs) for train, _ in scaled]
    best, lowest = _PENALTIES[0], math.inf
    for penalty in _PENALTIES:
        total = 0.0
        for (train, valid), layer in zip(scaled, layers, strict=True):
            _minimize(layer, train, loss, penalty)
            total += loss(linear(valid.vectors, *layer).detach(), valid.target).item() * len(valid)
        if total >= lowest:
            break
        best, lowest = penalty, total
    return best


def helps(
    more: Encoded, splits: list[tuple[Encoded, Encoded]], loss: Loss, penalty: float, outputs: int
) -> bool:
    """Say whether further training examples lower the loss on the second part of the splits."""
    gain = 0.0
    for train, valid in splits:
        mean, spread = _moments(train.vectors)
        for sign, own in ((1, train), (-1, train + more)):
            layer = _zeros(own, outputs)
            _minimize(layer, Encoded((own.vectors - mean) / spread, own.target), loss, penalty)
            answers = linear((valid.vectors - mean) / spread, *layer).detach()
            gain += sign * loss(answers, valid.target).item() * len(valid)
    return gain > 0


def fit_probe(network: PretrainedNetwork, train: Encoded, loss: Loss, penalty: float) -> None:
    """Set the network's standardisation and last layer."""
    network.mean, network.spread = _moments(train.vectors)
    scaled = Encoded((train.vectors - network.mean) / network.spread, train.target)
    weight, bias = fit_layer(scaled, loss, penalty, network.output.out_features)
    network.output.load_state_dict({"weight": weight, "bias": bias})


def fit_layer(scaled: Encoded, loss: Loss, penalty: float, outputs: int) -> Layer:
    """Return a linear layer for vectors that are standardised."""
    layer = _zeros(scaled, outputs)
    for stage in (10 * penalty, penalty, penalty):
        _minimize(layer, scaled, loss, stage)
    return layer


def probe_folds(job: Job, folds: Tensor) -> Tensor | None:
    """If the model is pretrained: return each example's outputs from a probe on the other folds."""
    if not isinstance(network := job.model, PretrainedNetwork):
        return None
    data, head = job.train, job.head
    every = encode_all(network, head, data)
    every = Encoded(standardised(every.vectors), every.target)
    masks = [folds == fold for fold in folds.unique()]
    penalty = choose_penalty(
        [(every.take(~masks[0]), every.take(masks[0]))], head.loss, head.outputs
    )
    outputs = every.vectors.new_zeros(len(data), head.outputs)
    for held in masks:
        layer = fit_layer(every.take(~held), head.loss, penalty, head.outputs)
        outputs[held] = linear(every.vectors[held], *layer).detach()
    return outputs


def standardised(vectors: Tensor) -> Tensor:
    mean, spread = _moments(vectors)
    return (vectors - mean) / spread


def _minimize(layer: Layer, train: Encoded, loss: Loss, penalty: float) -> None:
    optimizer = torch.optim.LBFGS(
        layer,
        max_iter=_ITERATIONS,
        history_size=10,
        tolerance_change=1e-6,
        line_search_fn="strong_wolfe",
    )

    def objective() -> Tensor:
        optimizer.zero_grad()
        value = loss(linear(train.vectors, *layer), train.target)
        value = value + penalty / 2 * layer[0].square().sum()
        value.backward()
        return value.detach()

    optimizer.step(objective)


def _moments(vectors: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean, and one spread for all coordinates, which keeps the encoder's geometry."""
    mean = vectors.mean(0)
    return mean, (vectors - mean).square().mean().sqrt().clamp(min=1e-2 * vectors.std().item())


def _zeros(train: Encoded, outputs: int) -> Layer:
    weight = train.vectors.new_zeros(outputs, train.vectors.shape[1], requires_grad=True)
    return weight, train.vectors.new_zeros(outputs, requires_grad=True)
