"""A text encoder, and an index of passages by their vectors and by their words.

    score = cosine(query, passage) + word_weight * BM25 / (the most that BM25 could be)

Both terms are on a scale that the size of the corpus does not move. The best few passages then
draw the query's vector towards them (Rocchio, 1971), and a document has its best passage's score.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from mltk.plugins import Encoder, Ragged, Tensors, build_encoder
from mltk.plugins.kinds.search.terms import Codes, Postings

CANDIDATES = 256  # The passages that a rough product of bytes leaves to be scored exactly,
NEAR_BEST = 0.05  # each within this of its document's best, or a long one would take all places.
FEEDBACK = 3  # Passages.
QUERY_LEVELS = 63  # With 7 bits, no processor's product of bytes saturates.
EXCLUDED = -10.0
_BLOCK = 8192


class Index(nn.Module):
    """Its tensors get their sizes as it is built, or as they are loaded."""

    vectors: Tensor  # int8 [passages, width],
    scales: Tensor  # and what makes each a unit vector.
    owners: Tensor  # int32: each passage's document.
    mixture: Tensor  # The weights of the words, and of the feedback.

    def __init__(self) -> None:
        super().__init__()
        for name in ("vectors", "scales", "owners", *Codes._fields, *Postings._fields):
            self.register_buffer(name, torch.zeros(0))
        self.register_buffer("mixture", torch.tensor([0.8, 0.75]))
        self.register_load_state_dict_pre_hook(Index._resize)  # type: ignore[no-untyped-call]

    def _resize(self, stored: dict[str, Tensor], prefix: str, *_: object) -> None:
        for name in dict(self.named_buffers()):
            if prefix + name in stored:
                setattr(self, name, torch.empty_like(stored[prefix + name]))

    def set_words(self, passages: Ragged, owners: np.ndarray, codes: Codes) -> None:
        arrays = codes._asdict() | Postings.of(passages, codes)._asdict()
        for name, values in (arrays | {"owners": owners.astype(np.int32)}).items():
            setattr(self, name, torch.from_numpy(values).to(self.mixture.device))

    def set_vectors(self, vectors: Tensor) -> None:
        rounded = (vectors * (127 / vectors.abs().amax(1, keepdim=True))).round_()
        self.vectors, self.scales = rounded.to(torch.int8), 1 / rounded.norm(dim=1)

    @property
    def codes(self) -> Codes:
        return Codes(*(getattr(self, name).numpy(force=True) for name in Codes._fields))

    @property
    def postings(self) -> Postings:
        return Postings(*(getattr(self, name).numpy(force=True) for name in Postings._fields))

    def word_scores(self, steps: Tensor, lengths: Tensor) -> Tensor:  # -> [B, passages]
        queries = Ragged.of_padded(steps.numpy(force=True), lengths.numpy(force=True))
        scores = self.postings.scores(queries, self.codes, len(self.owners))
        return torch.from_numpy(scores).to(steps.device)

    def candidates(self, query: Tensor, words: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the best passages `[B, C]`, their vectors, and their scores for words."""
        step = query.abs().amax(1, keepdim=True) / QUERY_LEVELS
        rounded, words = (query / step).round(), self.mixture[0] * words
        products = torch.cat([rounded @ part.float().T for part in self.vectors.split(_BLOCK)], 1)
        rough, owners = products * step * self.scales + words, self.owners.long().expand_as(words)
        best = torch.full_like(rough, EXCLUDED).scatter_reduce(1, owners, rough, "amax")
        rough = rough.where(rough >= best.gather(1, owners) - NEAR_BEST, EXCLUDED)
        rough, places = (side[:, :CANDIDATES] for side in rough.sort(descending=True, stable=True))
        kept = words.gather(1, places).where(rough > EXCLUDED, EXCLUDED)
        return places, self.vectors[places] * self.scales[places, None], kept

    def forward(self, query: Tensor, words: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Return `count` documents for unit vectors and their `word_scores`, and their scores."""
        places, vectors, kept = self.candidates(query, words)
        first = torch.einsum("bcd,bd->bc", vectors, query) + kept
        nearest = first.topk(min(FEEDBACK, first.size(1))).indices
        centre = normalize(vectors.take_along_dim(nearest[..., None], 1).sum(1))
        query = normalize(query + self.mixture[1] * centre)
        scores = torch.einsum("bcd,bd->bc", vectors, query) + kept
        scores, order = scores.sort(descending=True, stable=True)
        documents = self.owners[places.gather(1, order)]
        repeated = (documents[:, :, None] == documents[:, None]).tril(-1).any(2)
        scores, order = scores.masked_fill(repeated, EXCLUDED).sort(descending=True, stable=True)
        return documents.gather(1, order[:, :count]), scores[:, :count]


class SearchNetwork(nn.Module):
    """Gives `documents` and their `scores`, each `[batch, hits]`, padded with -1 and 0."""

    def __init__(self, encoder: Encoder, hits: int) -> None:
        super().__init__()
        self.encoder, self.index, self.hits = encoder, Index(), hits

    def forward(self, steps: Tensor, lengths: Tensor) -> Tensors:
        query, words = (
            normalize(self.encoder(steps, lengths)),
            self.index.word_scores(steps, lengths),
        )
        documents, scores = self.index(query, words, self.hits)
        real = torch.arange(steps.size(1), device=steps.device) < lengths[:, None]
        has_words = ((self.index.get_buffer("words")[steps] > 0) & real).any(1, keepdim=True)
        found = has_words & (scores > EXCLUDED / 2)
        return Tensors({"documents": documents.where(found, -1), "scores": scores.where(found, 0)})

    def near_ties(self, steps: Tensor, lengths: Tensor) -> Tensor:
        """Say for each query whether rounding could choose another passage for its feedback."""
        query = normalize(self.encoder(steps, lengths))
        _, vectors, kept = self.index.candidates(query, self.index.word_scores(steps, lengths))
        first = (torch.einsum("bcd,bd->bc", vectors, query) + kept).sort(descending=True).values
        return (first[:, FEEDBACK - 1 : FEEDBACK + 1].diff() > -1e-4).any(1)


def build_network(shape: Any, head: Any, backbone: None, width: int) -> SearchNetwork:
    return SearchNetwork(build_encoder(shape.encoder), head.outputs)
