"""The hand-made gradient against autograd, and the vectors against gensim's reading of them."""

from pathlib import Path

import numpy as np
import pytest
import torch
from gensim.models import KeyedVectors
from torch.nn.functional import logsigmoid

import mltk
from mltk.core.runs.loading import load_run
from mltk.plugins.families.word2vec import Options
from mltk.plugins.families.word2vec.learning import (
    keep_probabilities,
    loss_and_gradients,
    make_blocks,
    noise_table,
)
from mltk.plugins.families.word2vec.model import Word2Vec
from mltk.plugins.kinds.sequences.shape import Lengths, TextShape

ANIMALS = {"dog", "horse", "goat"}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    run = mltk.train("word2vec", dimensions=16, epochs=5, out=tmp_path_factory.mktemp("vectors"))
    mltk.export(run, word_vectors=run.path / "vectors.txt")
    return run


@pytest.fixture(scope="module")
def peer(run):
    return KeyedVectors.load_word2vec_format(run.path / "vectors.txt")


def pairs_in(blocks):
    return [
        (g, int(blocks.centres[g, c]), blocks.around[g, blocks.near[g, c] > 0].tolist())
        for g, c in blocks.near.any(2).nonzero().tolist()
    ]


@pytest.mark.parametrize("loss", ["negative", "softmax"])
@pytest.mark.parametrize("method", ["skipgram", "cbow"])
def test_the_gradient_is_that_of_the_loss_written_pair_by_pair(method, loss):
    torch.manual_seed(0)
    options = Options(method=method, loss=loss, dimensions=4, window=2, negatives=3)
    model = Word2Vec(options, TextShape(Lengths(1, 1, 1), tuple("abcdefgh"), 8))
    for table in model.parameters():
        torch.nn.init.normal_(table)
    passages = torch.randint(2, 10, (2, 20)) * (torch.rand(2, 20) > 0.15)
    blocks = make_blocks(passages, keep_probabilities(model.counts, 0), 2, None)
    noise = torch.randint(2, 10, (len(blocks.near), 5))

    terms = []
    for block, centre, neighbours in pairs_in(blocks):
        query = model.words[centre] if method == "skipgram" else model.words[neighbours].mean(0)
        scores = model.contexts @ query
        for word in neighbours if method == "skipgram" else [centre]:
            sampled = logsigmoid(scores[word]) + 3 * logsigmoid(-scores[noise[block]]).mean()
            terms.append(-sampled if loss == "negative" else -scores[2:].log_softmax(0)[word - 2])
    sum(terms).backward()
    with torch.no_grad():
        mean, *gradients = loss_and_gradients(model, blocks, noise)
        torch.testing.assert_close(mean, torch.stack(terms).mean())
        for table, (rows, values) in zip(model.parameters(), gradients, strict=True):
            summed = torch.zeros_like(table).index_add_(0, rows, values)
            torch.testing.assert_close(summed, table.grad, atol=1e-4, rtol=1e-4)


def test_windows_are_dynamic_and_stop_at_the_end_of_a_line():
    torch.manual_seed(0)
    passages = torch.arange(2, 4002).reshape(2, -1)
    passages[0, 1000] = 0
    chances = torch.arange(4002).clamp(max=1).float()
    found = [
        (c, n) for _, c, near in pairs_in(make_blocks(passages, chances, 4, None)) for n in near
    ]
    assert not [p for p in found if min(p) < 1002 < max(p) or min(p) < 2002 <= max(p)]
    shares = np.bincount([abs(c - n) for c, n in found]) / 8000
    np.testing.assert_allclose(shares, [0, 1, 0.75, 0.5, 0.25], atol=0.03)


def test_subsampling_and_noise():
    counts = torch.tensor([0.0, 8100, 1899, 1])
    np.testing.assert_allclose(
        keep_probabilities(counts, 0.0081)[[0, 1, 3]], [0, 0.11, 1], atol=1e-6
    )
    shares = noise_table(counts).bincount() / len(noise_table(counts))
    np.testing.assert_allclose(shares, counts**0.75 / (counts**0.75).sum(), atol=1e-5)


def test_neighbours_are_gensims(run, peer, cli):
    assert {w for w, _ in mltk.load(run).neighbours("CAT", count=3)} == ANIMALS
    found = cli("neighbours", run, "cat", "rules", "--minus", "eats", "-n", 4, "--json").json()
    expected = peer.most_similar(["cat", "rules"], ["eats"], topn=4)
    assert [(row["word"], pytest.approx(row["similarity"], abs=1e-5)) for row in found] == expected
    assert "Did you mean 'horse'?" in cli("neighbours", run, "hors", fails=True).output


def test_a_text_gets_the_mean_of_its_known_words(run, peer):
    vectors = mltk.load(run).predict(["Cat, xyzzy DOG", "xyzzy", ""]).to_numpy()
    np.testing.assert_allclose(vectors[0], (peer["cat"] + peer["dog"]) / 2, atol=1e-6)
    assert not vectors[1:].any()


def test_scores_are_gensims(run, peer, cli):
    random, words = np.random.default_rng(0), peer.index_to_key
    Path("tests").mkdir()
    pairs = [(*random.choice(words, 2, replace=False), f"{random.random():.2f}") for _ in range(30)]
    Path("tests/pairs.tsv").write_text(
        "# a\n" + "\n".join(map("\t".join, [*pairs, ("cat", "x", "1")]))
    )
    questions = [[*random.choice(words, 3, replace=False)] for _ in range(30)]
    for number, q in enumerate(questions):
        q.append(peer.most_similar(q[1:], q[:1])[number % 3][0])
    Path("tests/four.txt").write_text(": all\n" + "\n".join(" ".join(q).title() for q in questions))
    scores = cli("evaluate", run, "tests", "--json").json()
    expected = peer.evaluate_word_pairs("tests/pairs.tsv")[1].statistic
    assert scores["pairs.tsv"]["spearman"] == pytest.approx(expected, abs=1e-3)
    assert (scores["pairs.tsv"]["examples"], scores["pairs.tsv"]["skipped"]) == (30, 1)
    assert (
        scores["four.txt"]["accuracy"] == peer.evaluate_word_analogies("tests/four.txt")[0] == 1 / 3
    )
    Path("sheet.csv").write_text(
        "Word 1;Word 2;Score\n" + "\n".join(map(";".join, pairs)).replace(".", ",")
    )
    assert mltk.load(run).evaluate("sheet.csv")["spearman"] == scores["pairs.tsv"]["spearman"]
    assert "spearman" in cli("evaluate", run, "tests").stdout


def test_given_vectors_carry_a_model_to_words_that_it_never_saw(run):
    def examples(**groups):
        return [
            {"text": f"the {w}", "label": k} for k, words in groups.items() for w in words.split()
        ]

    train = examples(beast="cat dog horse", royal="king queen prince") * 10
    valid = examples(beast="goat", royal="duke")
    trained = mltk.train(
        "rnn", train, valid=valid, vectors=run.path, unit="words", epochs=10, width=8
    )
    assert trained.metrics["valid"]["log_loss"] < 0.4
    assert load_run(trained).model.encoder.encode.vectors.any()


def test_refusals(cli, shop_run):
    assert (
        "learns with no target" in cli("train", "word2vec", "--target", "text", fails=True).output
    )
    assert "has no word vectors" in cli("neighbours", shop_run, "a", fails=True).output
    assert (
        "for a run of word2vec" in cli("export", shop_run, "--word-vectors", "v", fails=True).output
    )
