"""The loss and its gradient, worked out by hand: autograd would touch every row at every step.

Both methods score "queries" q against target words' context vectors u.

    skip-gram   q is a word's vector, and its targets are its neighbours
    CBOW        q is the mean of the neighbours' vectors, and its target is the word

    negative    -log sigmoid(q . u) - k E_n[log sigmoid(-q . u_n)],   n ~ count^0.75
    softmax     -q . u + log sum_w exp(q . u_w)

A block shares one draw of noise words, which makes all of this matrix products (Ji et al., 2016).
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding, pad, softplus

from mltk.plugins import Batch, Job, Training, fit, notice
from mltk.plugins.kinds.sequences.shape import FIRST

from .model import Word2Vec

_NOISE_TABLE = 1 << 20  # The size of the table that noise words are drawn from.
_SHARED = 22  # Noise words that a block shares.
_CHUNK = 32  # Blocks that are scored against the whole vocabulary.
_INITIAL_SUM = 0.01  # The initial value of Adagrad's accumulators.
_IGNORED = ("optimizer", "weight_decay", "clip")
SPAN = 16  # Words in a block. Each is scored against all that the block can see, near or not.


class Blocks(NamedTuple):
    """Which words of a batch are neighbours, as small dense blocks for matrix products."""

    centres: Tensor  # [G, SPAN] ids
    around: Tensor  # [G, SPAN + 2 window] ids: the centres, and a window on either side
    near: Tensor  # [G, SPAN, SPAN + 2 window]: 1 for a centre and one of its neighbours


def keep_probabilities(counts: Tensor, threshold: float) -> Tensor:
    """Return sqrt(t / f) + t / f for a word of frequency f, as the original program subsamples."""
    ratio = threshold * counts.sum() / counts.clamp(min=1) if threshold else torch.ones_like(counts)
    return (ratio.sqrt() + ratio).clamp(max=1) * (counts > 0)


def make_blocks(
    passages: Tensor, keep: Tensor, window: int, generator: torch.Generator | None
) -> Blocks:
    """Subsample words and then pair them, so a window reaches further where common ones were."""
    device = passages.device
    ids = pad(passages, (0, 1)).flatten()
    lines = (ids == 0).cumsum(0).int()  # No window crosses the end of a line or a passage.
    kept = (torch.rand(len(ids), generator=generator).to(device) < keep[ids]).nonzero()[:, 0]
    margins = (window, window + SPAN - len(kept) % SPAN)
    around, lines = (pad(v[kept], margins).unfold(0, SPAN + 2 * window, SPAN) for v in (ids, lines))
    centres = around[:, window:-window]

    # A reach drawn from 1 to `window` makes near neighbours count for more.
    size = (len(centres), SPAN, 1)
    reach = torch.randint(1, window + 1, size, generator=generator, dtype=torch.uint8)
    distance = (torch.arange(-window, SPAN + window) - torch.arange(SPAN)[:, None]).abs()
    distance = distance.masked_fill(distance == 0, window + 1).to(device, torch.uint8)
    near = (distance <= reach.to(device)) & (lines[:, window:-window, None] == lines[:, None])
    near &= (centres > 0)[..., None] & (around > 0)[:, None]
    return Blocks(centres, around, near.float())


class Gradient(NamedTuple):
    """The summed loss's gradient for some rows of a table. A row may come more than once."""

    rows: Tensor
    values: Tensor


def train(job: Job) -> None:
    model = job.model
    assert isinstance(model, Word2Vec)
    default = Training(optimizer="adagrad", weight_decay=0)
    ignored = [name for name in _IGNORED if getattr(job.training, name) != getattr(default, name)]
    if ignored:
        flags = ", ".join(f"--{name.replace('_', '-')}" for name in ignored)
        notice(f"word2vec has its own update rule; ignoring {flags}.")
    model.counts.zero_()
    for batch in job.train.batches(4096):
        model.counts += batch.inputs[0].flatten().bincount(minlength=len(model.counts))
    model.counts[:FIRST] = 0
    options = model.options
    keep, table = keep_probabilities(model.counts, options.subsample), noise_table(model.counts)

    @torch.no_grad()
    def update(batch: Batch, rate: float) -> Tensor:
        blocks = make_blocks(batch.inputs[0], keep, options.window, None)
        noise = table[torch.randint(len(table), (len(blocks.near), _SHARED), device=table.device)]
        mean, *gradients = loss_and_gradients(model, blocks, noise, sample=8)
        tables = (model.words, model.contexts)
        for weights, squares, gradient in zip(tables, model.squares, gradients, strict=True):
            _adagrad_step(weights, squares, gradient, rate)
        return mean

    fit(job, update=update)


@torch.no_grad()
def loss(model: Word2Vec, batch: Batch) -> Tensor:
    """Return the loss with the same random draws at every call, so that epochs can be compared."""
    generator, options = torch.Generator().manual_seed(0), model.options
    keep = keep_probabilities(model.counts, options.subsample)
    blocks = make_blocks(batch.inputs[0], keep, options.window, generator)
    frequencies = model.counts.cpu() ** 0.75
    draws = frequencies.multinomial(len(blocks.near) * _SHARED, True, generator=generator)
    return loss_and_gradients(model, blocks, draws.view(-1, _SHARED).to(keep.device))[0]


def noise_table(counts: Tensor) -> Tensor:
    shares = (counts.double() ** 0.75).cumsum(0)
    places = (torch.arange(_NOISE_TABLE, device=counts.device) + 0.5).double() / _NOISE_TABLE
    return torch.searchsorted(shares / shares[-1], places)


def loss_and_gradients(
    model: Word2Vec, blocks: Blocks, noise: Tensor, sample: int = 1
) -> tuple[Tensor, Gradient, Gradient]:
    """Return the mean loss of a pair in every `sample`-th block, and both tables' gradients."""
    centres, around, near = blocks
    if model.options.method == "skipgram":
        queries, targets, pairs = embedding(centres, model.words), around, near
    else:
        neighbours = near.sum(2, keepdim=True)
        means = near / neighbours.clamp(min=1)
        queries, targets = means @ embedding(around, model.words), centres
        pairs = torch.eye(SPAN, device=near.device) * (neighbours > 0)

    if model.options.loss == "negative":
        mean, grad_queries, contexts = _sampled_loss(model, queries, targets, pairs, noise, sample)
    else:
        mean, grad_queries, contexts = _softmax_loss(model, queries, targets, pairs)
    if model.options.method == "skipgram":
        return mean, Gradient(centres.flatten(), grad_queries.flatten(0, 1)), contexts
    return mean, Gradient(around.flatten(), (means.mT @ grad_queries).flatten(0, 1)), contexts


def _sampled_loss(
    model: Word2Vec, queries: Tensor, targets: Tensor, pairs: Tensor, noise: Tensor, sample: int
) -> tuple[Tensor, Tensor, Gradient]:
    rows, true = torch.cat([targets, noise], 1), targets.shape[1]
    vectors = embedding(rows, model.contexts)  # [G, targets + noise, D]
    scores = queries @ vectors.mT
    # The shared draws stand for k of each pair's own.
    share = pairs.sum(2, keepdim=True) * (model.options.negatives / noise.shape[1])
    some, counted = scores[::sample], pairs[::sample]
    total = (counted * softplus(-some[..., :true])).sum()
    total += (share[::sample] * softplus(some[..., true:])).sum()

    errors = scores.sigmoid_()
    errors[..., :true].sub_(1).mul_(pairs)
    errors[..., true:].mul_(share)
    contexts = Gradient(rows.flatten(), (errors.mT @ queries).flatten(0, 1))
    return total / counted.sum().clamp(min=1), errors @ vectors, contexts


def _softmax_loss(
    model: Word2Vec, queries: Tensor, targets: Tensor, pairs: Tensor
) -> tuple[Tensor, Tensor, Gradient]:
    vectors = model.contexts[FIRST:]
    places = (targets - FIRST).clamp(min=0)[:, None].expand_as(pairs)
    total, grad_queries, grad_vectors = queries.new_zeros(()), [], torch.zeros_like(vectors)
    chunks = (tensor.split(_CHUNK) for tensor in (queries, places, pairs))
    for some, place, counted in zip(*chunks, strict=True):
        log_probs = (some @ vectors.T).log_softmax(2)  # [blocks, SPAN, words]
        total -= (log_probs.gather(2, place) * counted).sum()
        errors = log_probs.exp_().mul_(counted.sum(2, keepdim=True))
        errors.scatter_add_(2, place, -counted)
        grad_queries.append(errors @ vectors)
        grad_vectors.addmm_(errors.flatten(0, 1).T, some.flatten(0, 1))
    rows = torch.arange(FIRST, len(model.contexts), device=pairs.device)
    return total / pairs.sum().clamp(min=1), torch.cat(grad_queries), Gradient(rows, grad_vectors)


def _adagrad_step(weights: Tensor, squares: Tensor, gradient: Gradient, rate: float) -> None:
    """Take a step of Adagrad, with one accumulator for each row.

    A common word gets hundreds of gradients in one step, all from the same stale weights. At the
    rate that a rare word needs, their sum would overshoot.
    """
    rows, values = gradient
    squares.index_add_(0, rows, torch.linalg.vector_norm(values, dim=1).square_() / values.shape[1])
    values.mul_(squares[rows].add_(_INITIAL_SUM).rsqrt_().mul_(-rate)[:, None])
    weights.index_add_(0, rows, values)
