"""Builds the index and, given queries, tunes the encoder on them (Karpukhin et al., 2020).

A query learns to prefer a passage of a relevant document to the other passages of its batch, among
which is a hard negative for each query: one that the untuned index ranks high, and nobody judged.
"""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from mltk.plugins import (
    Array,
    Batch,
    Dataset,
    Encoder,
    Job,
    MltkError,
    Progress,
    Ragged,
    Tensors,
    Training,
    counted,
    error_of_mean,
    fit,
    inform,
    load_encoder,
    network_outputs,
    notice,
    records,
    silenced,
    temporary_folder,
)
from mltk.plugins.encoders.transfer.tuning import has_bf16
from mltk.plugins.kinds.search.network import SearchNetwork
from mltk.plugins.kinds.search.reader import MAX_PASSAGES, Corpus, too_large
from mltk.plugins.kinds.search.terms import Codes
from mltk.plugins.kinds.sequences.batching import alike
from mltk.plugins.kinds.text.alphabet import composed
from mltk.plugins.kinds.text.dataset import TokenizedDataset
from mltk.plugins.kinds.text.subwords.tokenizer import Tokenizer

_MIXTURES = [(words, feedback) for words in (0.2, 0.4, 0.8, 1.6, 3.2) for feedback in (0, 0.75)]
_MEASURED = 1000  # Queries on which those are compared.
_NEGATIVES = slice(3, 40)  # Of the documents that are not judged. The first may be relevant too.
_TUNED_TOKENS = 128  # Of a passage. More take longer, and gain nothing.
_SCALE = 20  # Of a cosine, as a logit.
_FEW = 1000  # Queries, of which those that validate are worth a second tuning.


class Queries(TokenizedDataset):
    """Those to train on bring the corpus."""

    corpus: Corpus
    document_prefix: str

    @property
    def tokenizer(self) -> Tokenizer:
        return self._tokenizer


def default_training(shape: Any, examples: int) -> Training:
    encoder = load_encoder(shape.encoder.plugin)
    rate = encoder.learning_rate(shape.encoder.view(encoder.config_type)) * 2 / 3
    return Training(
        epochs=2,
        batch_size=16,
        learning_rate=float(f"{rate:.2g}"),
        warmup=0.1,
        clip=1.0,
        patience=0,
        bf16=True,
    )


def fit_network(job: Job) -> None:
    """`--max-time` limits the tuning. The whole corpus is encoded, however long that takes."""
    network, train, deadline = job.model, job.train, job.started + job.max_time
    assert isinstance(network, SearchNetwork) and isinstance(train, Queries)
    if job.world.size > 1:
        raise MltkError("An index is built in one process. Train without torchrun.")
    passages, owners = _passages(train.corpus.texts, train.tokenizer, train.document_prefix)
    inform(f"Indexing {counted(owners[-1] + 1, 'document')}, in {counted(len(owners), 'passage')}.")
    codes = Codes.of(train.tokenizer, network.encoder.config.vocabulary)
    network.index.set_words(passages, owners, codes)
    began = time.monotonic()
    _encode(network, passages)
    encoding = time.monotonic() - began
    if not train.corpus.judged:
        return
    _choose_mixture(job, network)
    if job.options.freeze:
        return
    left = deadline - time.monotonic() - encoding
    refit = job.may_refit and len(train) <= _FEW and left > 3 * encoding
    if left < encoding / 4:
        job.out_of_time("--max-time leaves no time to tune the encoder, so it stays as published.")
        return

    start = {name: value.clone() for name, value in network.state_dict().items()}
    before = _outputs(job, job.valid)
    pairs, held = (_Pairs.of(network, part, passages) for part in (train, job.valid))
    _tune(job, pairs, held, 0.45 * (left - encoding) if refit else left)
    _encode(network, passages)
    after = _outputs(job, job.valid)
    if not _keeps_tuning(*(_ndcg(job, job.valid, outputs) for outputs in (before, after))):
        network.load_state_dict(start)
        network.to(job.device)
    elif refit:
        notice(
            f"The queries are few, so tuning again on all {len(train) + len(job.valid):,}. "
            "The validation figures are from before that; --valid-fraction keeps its rows apart."
        )
        job.valid_outputs(after, refitted=True)
        network.load_state_dict(start)
        network.to(job.device)
        with temporary_folder() as folder, silenced():
            again = replace(job.for_model(network, job.seed), folder=folder, scratch=True)
            left = deadline - time.monotonic() - encoding
            _tune(replace(again, refitting=True), pairs + held, held, left)
        _encode(network, passages)


def _passages(texts: Array, tokenizer: Tokenizer, prompt: str) -> tuple[Ragged, Array]:
    """Return the tokens of even parts of each text that the encoder reads at once, and whose."""
    library, rows = tokenizer.library, []
    prefix = library.encode(prompt.rstrip(), add_special_tokens=False).ids
    for start in range(0, len(texts), 1000):
        some = list(map(composed, texts[start : start + 1000]))
        encoded = library.encode_batch_fast(some, add_special_tokens=False)
        rows += [np.array(each.ids or [tokenizer.unknown], np.int32) for each in encoded]
    whole = Ragged.of_rows(rows)
    parts = whole.pieces(max(1, tokenizer.room - len(prefix)))
    if len(parts) > MAX_PASSAGES:
        raise too_large("passages", MAX_PASSAGES)
    lead = np.array([tokenizer.first, *prefix], np.int32)
    last = np.array([tokenizer.last], np.int32)
    framed = [np.concatenate([lead, ids, last]) for ids in np.split(parts.values, parts.starts[1:])]
    return Ragged.of_rows(framed), np.searchsorted(whole.starts, parts.starts, "right") - 1


def _tensors(texts: Ragged, device: torch.device) -> tuple[Tensor, Tensor]:
    steps, lengths = torch.from_numpy(texts.padded()), torch.from_numpy(texts.lengths)
    return steps.long().to(device), lengths.to(device)


@torch.no_grad()
def _encode(network: SearchNetwork, passages: Ragged) -> None:
    device = network.eval().index.mixture.device
    batches = list(alike(passages.lengths, 4096 if device.type == "cpu" else 65_536))
    vectors = torch.empty(len(passages), network.encoder.width, device=device)
    with Progress(len(batches), 1, "encoding") as progress:
        for step, rows in enumerate(batches, 1):
            vectors[rows] = network.encoder(*_tensors(passages.take(rows), device))
            progress.step(step)
    if not vectors.isfinite().all():
        raise MltkError("The encoder gives NaN or infinity. Are its weights damaged?")
    network.index.set_vectors(vectors)


def _outputs(job: Job, queries: Dataset) -> Array:
    return network_outputs(job.model, job.head, queries, 16)


def _ndcg(job: Job, queries: Dataset, outputs: Array) -> Array:
    assert queries.named_target is not None
    kept = {"outputs": outputs, "truth": queries.named_target[queries.target[:, 0].numpy()]}
    return job.head.scorer.of_outputs(job.head, kept).mean_metrics()[0].values


@torch.no_grad()
def _choose_mixture(job: Job, network: SearchNetwork) -> None:
    """Take the weights that are best on the training queries, if they clearly beat the usual."""
    queries, index = job.train.subset(torch.randperm(len(job.train))[:_MEASURED]), network.index
    found: dict[tuple[float, ...], list[Tensor]] = {tuple(index.mixture.tolist()): []}
    found |= {mixture: [] for mixture in _MIXTURES}
    for batch in queries.in_order(16):
        query, words = normalize(network.encoder(*batch.inputs)), index.word_scores(*batch.inputs)
        for mixture, hits in found.items():
            index.mixture = index.mixture.new_tensor(mixture)
            hits.append(index(query, words, network.hits)[0])

    def ndcg(hits: list[Tensor]) -> Array:
        documents = torch.cat(hits).numpy(force=True)
        return _ndcg(job, queries, records(documents=documents, scores=0.0 * documents))

    scores = {mixture: ndcg(hits) for mixture, hits in found.items()}
    usual, best = next(iter(scores)), max(scores, key=lambda mixture: scores[mixture].mean())
    gains = scores[best] - scores[usual]
    chosen = best if gains.mean() > 1.5 * error_of_mean(gains) else usual
    index.mixture = index.mixture.new_tensor(chosen)
    inform(f"The training queries weigh BM25 by {chosen[0]:.2g}, and feedback by {chosen[1]:.2g}.")


def _keeps_tuning(before: Array, after: Array) -> bool:
    """Tuning mostly helps and few queries validate, so only a loss beyond their noise undoes it."""
    kept = (after - before).mean() >= -error_of_mean(after - before)
    notice(
        f"On {counted(len(after), 'unseen query', 'unseen queries')}, tuning takes nDCG@10 from "
        f"{before.mean():.3f} to {after.mean():.3f}"
        + ("." if kept else ", so the encoder stays as published; --freeze skips it.")
    )
    return bool(kept)


@dataclass(eq=False)
class _Pairs(Dataset):
    """A batch is some queries, their positives and their negatives. Its target is 1 at a query's
    own positive, and -1 at any other passage of a document that is relevant to it."""

    static_shapes = False

    queries: list[Array]  # The tokens of each pair's query,
    positives: list[int]  # its passage,
    negatives: list[Array]  # the hard ones to draw from,
    relevant: list[Array]  # and all of the query's documents.
    passages: Ragged
    owners: Array
    device: torch.device

    @staticmethod
    @torch.no_grad()
    def of(network: SearchNetwork, data: Dataset, passages: Ragged) -> _Pairs:
        index = network.eval().index
        owners = index.owners.numpy(force=True)
        pairs = _Pairs([], [], [], [], passages, owners, index.mixture.device)
        for inputs, target in data.in_order(16):
            query, words = normalize(network.encoder(*inputs)), index.word_scores(*inputs)
            nearest = index.candidates(query, words)[0].numpy(force=True)
            for row, judged in enumerate(target[0].numpy(force=True)):
                relevant, tokens = judged[judged >= 0], inputs[0][row, : inputs[1][row]]
                others = nearest[row][~np.isin(owners[nearest[row]], relevant)]
                hard = next(a for a in (others[_NEGATIVES], others, nearest[row]) if len(a))
                for document in relevant:
                    own = slice(*np.searchsorted(owners, [document, document + 1]))
                    cosines = (index.vectors[own] * index.scales[own, None]) @ query[row]
                    pairs.queries.append(tokens.numpy(force=True))
                    pairs.positives.append(own.start + int((cosines + words[row, own]).argmax()))
                    pairs.negatives.append(hard)
                    pairs.relevant.append(relevant)
        return pairs

    def __add__(self, other: _Pairs) -> _Pairs:
        names = ("queries", "positives", "negatives", "relevant")
        return replace(self, **{n: getattr(self, n) + getattr(other, n) for n in names})

    def __len__(self) -> int:
        return len(self.positives)

    @property
    def cheap_to_repeat(self) -> bool:
        return False

    def batches(self, size: int, *, shuffle: bool = False) -> Iterator[Batch]:
        """Validation is in a fixed random order, so that a batch's queries differ."""
        random = np.random.default_rng(int(torch.randint(2**31, ())) if shuffle else 0)
        for rows in np.array_split(random.permutation(len(self)), self.steps(size)):
            yield self._batch(rows.tolist(), [random.choice(self.negatives[row]) for row in rows])

    def _batch(self, rows: Sequence[int], negatives: Sequence[int]) -> Batch:
        places = np.array([*(self.positives[row] for row in rows), *negatives])
        texts = self.passages.take(places)
        cut = [
            np.append(ids[:-1][: _TUNED_TOKENS - 1], ids[-1])
            for ids in np.split(texts.values, texts.starts[1:])
        ]
        target = -np.array([np.isin(self.owners[places], self.relevant[row]) for row in rows], int)
        np.fill_diagonal(target, 1)
        sides = Ragged.of_rows([self.queries[row] for row in rows]), Ragged.of_rows(cut)
        tensors = (tensor for side in sides for tensor in _tensors(side, self.device))
        names = ("steps", "lengths", "passages", "sizes")
        inputs = Tensors(dict(zip(names, tensors, strict=True)))
        return Batch(inputs, torch.from_numpy(target).to(self.device))


class _BiEncoder(nn.Module):
    def __init__(self, encoder: Encoder, cpu_bf16: bool) -> None:
        super().__init__()
        self.encoder, self._cpu_bf16 = encoder, cpu_bf16

    def forward(self, *inputs: Tensor) -> Tensor:  # -> [queries, passages]
        with torch.autocast("cpu", torch.bfloat16, self._cpu_bf16):
            queries, passages = self.encoder(*inputs[:2]), self.encoder(*inputs[2:])
        return _SCALE * normalize(queries.float()) @ normalize(passages.float()).T


def _tune(job: Job, train: _Pairs, valid: _Pairs, seconds: float) -> None:
    assert isinstance(job.model, SearchNetwork)
    cpu_bf16 = job.training.bf16 and job.device.type == "cpu" and has_bf16()
    model = _BiEncoder(job.model.encoder, cpu_bf16)
    fit(replace(job, model=model, train=train, valid=valid).with_time_limit(seconds))
