"""Tunes a text encoder for a table, so that every training row still gets a score out of fold.

One copy of the encoder is tuned on each half of the rows, and scores the other half. The mean of
their weights (a model soup: Wortsman et al., 2022) goes into the file. So it costs no more than
tuning once on all the rows, and the file has one encoder. As in `recipe.py`, each copy starts from
a linear layer that was fitted to the frozen vectors.
"""

import copy
import math
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from mltk.plugins import (
    Array,
    Feeds,
    Progress,
    Supervision,
    build_encoder,
    evenly_spaced,
    inform,
    notice,
)
from mltk.plugins.encoders.transfer import probe
from mltk.plugins.encoders.transfer.tuning import has_bf16
from mltk.plugins.kinds.table.projection import projection_size
from mltk.plugins.kinds.text.published import PublishedEncoder

# From each text's unit vectors `[B, D]` to the blocks of numbers that one linear layer reads. It is
# called with tensors in tuning, and with values of a graph in the file.
Reading = Callable[[Sequence[Any]], list[Any]]

_BATCH = 32
_PROBED = 500  # Rows of each half, on which its layer starts and tuning is judged.
_STEP = 3.2  # The cost of learning from a text, against that of reading it.
_OVERHEAD = 10  # Characters that any text costs.
_MOST_WORK = 15_000_000  # Characters to learn from, if there is no limit on time.
_LEAST_PASSES = 0.15
_WARMUP, _SOFTER = 0.1, 10
_RATE = 0.7  # Of the encoder's own. Copies that stay near each other have a better mean.


class Tuned(NamedTuple):
    weights: Feeds
    layers: list[Array]  # For each reading: from its blocks, side by side, to its scores.
    scores: list[Array]  # For each reading, out of fold.


class _Network(nn.Module):
    def __init__(
        self, encoder: nn.Module, scales: list[tuple[Tensor, Tensor]], outputs: int
    ) -> None:
        super().__init__()
        self.encoder, self.scales = encoder, scales
        self.layers = nn.ModuleList(nn.Linear(len(mean), outputs) for mean, _ in scales)

    def standardised(self, readings: list[Tensor]) -> list[Tensor]:
        return [(x - mean) * scale for x, (mean, scale) in zip(readings, self.scales, strict=True)]

    def forward(self, readings: list[Tensor]) -> Tensor:  # -> [readings, B, outputs]
        pairs = zip(self.layers, self.standardised(readings), strict=True)
        return torch.stack([layer(x) for layer, x in pairs])


class Tuner:
    def __init__(
        self, published: PublishedEncoder, weights: Feeds, supervision: Supervision
    ) -> None:
        self._published, self._supervision = published, supervision.unskewed
        self._device = torch.device(supervision.device)
        self._target = torch.from_numpy(self._supervision.target).to(self._device)
        with torch.random.fork_rng(devices=[]):
            self._encoder = build_encoder(published).eval()
        self._encoder.load_state_dict({n: torch.from_numpy(v) for n, v in weights.items()})
        self._encoder.to(self._device)
        self._seconds = 0.0  # To read a character.

    def passes(self, texts: Sequence[Array]) -> float:
        """Return how many passes of tuning fit in the time; under 0 if not even reading does."""
        rows, work = len(self._target), _work(texts).sum()
        most = 4 if rows < 2000 else 3 if rows < 10_000 else 2
        if math.isinf(self._supervision.deadline):
            return float(min(most, _MOST_WORK / work))
        some = evenly_spaced(rows, 2 * _BATCH)
        with torch.no_grad():
            self._vectors(self._encoder, texts, some[:2])
            began = time.perf_counter()
            for part in np.array_split(some, 2):
                self._vectors(self._encoder, texts, part)
        self._seconds = (time.perf_counter() - began) / _work(texts)[some].sum()
        spare = (self._supervision.deadline - time.monotonic()) / (self._seconds * work) - 1
        if spare < 0:
            return -1
        return float(np.clip((spare - 2 * min(1, 2 * _PROBED / rows)) / _STEP, 0, most))

    def tune(
        self, texts: Sequence[Array], readings: Sequence[Reading], passes: float
    ) -> Tuned | None:
        """Tune on these columns of texts. Return None if it cannot, or if it does not help."""
        supervision = self._supervision
        first = np.isin(supervision.folds, np.unique(supervision.folds)[::2])
        random = np.random.default_rng(0)
        halves = [random.permutation(np.flatnonzero(side)) for side in (first, ~first)]
        if min(map(len, halves)) < _BATCH or not projection_size(supervision.outputs)[0]:
            return None
        if passes < _LEAST_PASSES:
            notice("--max-time leaves no time to tune the encoder, so it stays as published.")
            return None
        inform(f"Tuning {self._published.origin.name} for {passes:.2g} passes over the rows.")
        with torch.random.fork_rng([self._device] if self._device.type == "cuda" else []):
            torch.manual_seed(0)
            return self._tune(texts, readings, halves, passes)

    def _tune(
        self,
        texts: Sequence[Array],
        readings: Sequence[Reading],
        halves: list[Array],
        passes: float,
    ) -> Tuned | None:
        def blocks(encoder: nn.Module, rows: Array) -> list[list[Tensor]]:
            vectors = self._vectors(encoder, texts, rows)
            return [reading(vectors) for reading in readings]

        def read(encoder: nn.Module, rows: Array) -> list[Tensor]:
            return [torch.cat(own, 1) for own in blocks(encoder, rows)]

        @torch.no_grad()
        def read_all(encoder: nn.Module, rows: Array) -> list[Tensor]:
            parts = [read(encoder, rows[n : n + _BATCH]) for n in range(0, len(rows), _BATCH)]
            return [torch.cat(own) for own in zip(*parts, strict=True)]

        mirrored = self._supervision.residuals.shape[1] < self._supervision.outputs
        probed = [half[:_PROBED] for half in halves]
        frozen = [read_all(self._encoder, rows) for rows in probed]
        widths = [[block.shape[1] for block in own] for own in blocks(self._encoder, probed[0][:1])]
        scales = list(map(_scale, map(torch.cat, zip(*frozen, strict=True)), widths))
        networks, before = self._probes(scales, frozen, probed)

        work = _work(texts)
        end = self._supervision.deadline - self._seconds * work.sum()  # Scoring must follow.
        for place, (network, half) in enumerate(zip(networks, halves, strict=True)):
            share, now = len(half) / sum(map(len, halves[place:])), time.monotonic()
            self._train(network, read, half, passes, now + share * (end - now))
        scores = self._target.new_zeros(
            len(readings), len(work), self._supervision.outputs, dtype=torch.float32
        )
        pairs = list(zip(networks, halves[::-1], strict=True))
        with torch.no_grad():
            for network, other in pairs:
                scores[:, other[:_PROBED]] = network(read_all(network.encoder, other[:_PROBED]))
            judged = np.concatenate(probed)
            if min(self._loss(own[judged], judged) for own in scores) >= before:
                notice("Tuning the encoder did not help, so it stays as published.")
                return None
            for network, other in pairs:
                if len(rest := other[_PROBED:]):
                    scores[:, rest] = network(read_all(network.encoder, rest))
            return _soup(networks, len(halves[1]) / len(work), scores, mirrored)

    def _probes(
        self, scales: list[tuple[Tensor, Tensor]], frozen: list[list[Tensor]], probed: list[Array]
    ) -> tuple[list[_Network], float]:
        """Return a network for each half, and the least loss of a reading on the other half."""
        loss, outputs = self._supervision.loss, self._supervision.outputs
        networks = [
            _Network(copy.deepcopy(self._encoder), scales, outputs).to(self._device) for _ in probed
        ]
        losses = []
        for place, own in enumerate(zip(*map(networks[0].standardised, frozen), strict=True)):
            parts = [probe.Encoded(x, self._target[r]) for x, r in zip(own, probed, strict=True)]
            splits = [(parts[0], parts[1]), (parts[1], parts[0])]
            penalty, total = probe.choose_penalty(splits, loss, outputs), 0.0
            for network, (seen, unseen) in zip(networks, splits, strict=True):
                weight, bias = probe.fit_layer(seen, loss, penalty, outputs)
                total += loss(unseen.vectors @ weight.T + bias, unseen.target).item() * len(unseen)
                weight, bias = probe.fit_layer(seen, loss, _SOFTER * penalty, outputs)
                network.layers[place].load_state_dict({"weight": weight, "bias": bias})
            losses.append(total / sum(map(len, parts)))
        return networks, min(losses)

    def _train(
        self,
        network: _Network,
        read: Callable[[nn.Module, Array], list[Tensor]],
        rows: Array,
        passes: float,
        deadline: float,
    ) -> None:
        """The learning rate rises, and then falls to 0 by the last step or by the deadline."""
        steps, began = math.ceil(passes * len(rows) / _BATCH), time.monotonic()
        random = np.random.default_rng(1)
        order = np.concatenate([random.permutation(rows) for _ in range(math.ceil(passes) + 1)])
        rate = _RATE * self._encoder.learning_rate(self._encoder.config)
        weights = [weight for weight in network.parameters() if weight.requires_grad]
        optimizer = torch.optim.AdamW(weights, rate, fused=True)
        network.train(passes > 1)  # Dropout takes time, and one pass learns nothing by heart.
        with Progress(steps, 1, "tuning") as progress:
            for step in range(steps):
                late = (time.monotonic() - began) / max(deadline - began, 1e-9)
                if (done := max((step + 0.5) / steps, late)) >= 1:
                    break
                optimizer.param_groups[0]["lr"] = rate * min(
                    done / _WARMUP, (1 - done) / (1 - _WARMUP)
                )
                batch = order[step * _BATCH : (step + 1) * _BATCH]
                outputs = network(read(network.encoder, batch))
                optimizer.zero_grad()
                torch.stack([self._loss(own, batch) for own in outputs]).sum().backward()
                nn.utils.clip_grad_norm_(weights, 1.0)
                optimizer.step()
                progress.step(step + 1)
        network.eval()

    def _loss(self, outputs: Tensor, rows: Array) -> Tensor:
        return self._supervision.loss(outputs, self._target[rows])

    def _vectors(self, encoder: nn.Module, texts: Sequence[Array], rows: Array) -> list[Tensor]:
        """Return each column's vectors. Columns go apart, since their lengths differ."""
        vectors, lower = [], self._device.type == "cpu" and has_bf16()
        for column in texts:
            tensors = self._published.tokenizer.tensors(column[rows]).values()
            with torch.autocast("cpu", torch.bfloat16, enabled=lower):
                own = encoder(*(torch.from_numpy(values).to(self._device) for values in tensors))
            vectors.append(normalize(own.float()))
        return vectors


def _work(texts: Sequence[Array]) -> Array:
    """Return what each row costs to read, in characters."""
    return np.asarray(np.sum([[len(text) + _OVERHEAD for text in column] for column in texts], 0))


def _scale(numbers: Tensor, widths: list[int]) -> tuple[Tensor, Tensor]:
    """Return the means, and factors that give each block an equal part of a mean variance of 1."""
    spreads = [block.var(0).sum().sqrt().clamp(min=1e-3) for block in numbers.split(widths, 1)]
    factors = torch.cat(
        [(1 / own).expand(width) for own, width in zip(spreads, widths, strict=True)]
    )
    return numbers.mean(0), factors * math.sqrt(sum(widths) / len(widths))


def _soup(networks: list[_Network], share: float, scores: Tensor, mirrored: bool) -> Tuned:
    """Average two networks, the second with this share. The layers take in the scaling."""
    states = [network.state_dict() for network in networks]
    soup = networks[0]
    soup.load_state_dict(
        {
            n: torch.lerp(own, states[1][n], share)
            for n, own in states[0].items()
            if own.is_floating_point()
        },
        strict=False,
    )
    layers, shifted = [], []
    for layer, (mean, scale), own in zip(soup.layers, soup.scales, scores, strict=True):
        assert isinstance(layer, nn.Linear)
        weight = layer.weight * scale
        values = (own - layer.bias + weight @ mean).cpu().numpy()
        matrix = weight.T.cpu().numpy()
        if mirrored:  # Only the difference between two classes' scores has a meaning.
            values, matrix = np.diff(values), np.diff(matrix)
        layers.append(np.ascontiguousarray(matrix))
        shifted.append(values)
    weights = {
        n: np.ascontiguousarray(v.cpu().numpy()) for n, v in soup.encoder.state_dict().items()
    }
    return Tuned(weights, layers, shifted)
