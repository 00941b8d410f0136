"""An option either changes the model or is refused."""

import shlex

import pytest

import mltk
from mltk import MltkError
from mltk.core.options import as_flags
from mltk.core.runs import store

SMALL = {"epochs": 1, "width": 16, "layers": 1}
CASES = [  # A family and its options; an option that they ignore; and what makes them use it.
    ("mlp", {"task": "regress"}, {"label_smoothing": 0.2}, {"task": "classify"}),
    ("mlp", {"task": "regress", "weight": "year"}, {"label_smoothing": 0.2}, {"task": "classify"}),
    ("mlp", {}, {"momentum": 0.5}, {"optimizer": "sgd"}),
    ("mlp", {"embedding": 0}, {"bins": 4}, {"embedding": 2}),
    ("mlp", {"widths": ()}, {"activation": "tanh"}, {"widths": (4,)}),
    ("vae", {}, {"label_smoothing": 0.1}, None),
    ("cnn", {"blocks": 0}, {"block": "plain"}, None),
    ("gnn", SMALL, {"hops": 3}, {"conv": "cheb"}),
    ("gnn", SMALL, {"heads": 2}, {"conv": "gat", "layers": 2}),
    ("gnn", SMALL, {"kernels": 2}, {"conv": "monet"}),
    ("gnn", SMALL, {"top": 2}, None),
    ("gnn", SMALL, {"readout": "max"}, {"task": "regress"}),
    ("nat", SMALL, {"label_smoothing": 0.1}, None),  # The family's default, which CTC ignores.
    ("nat", SMALL | {"method": "cutoff"}, {"glance": 0.9}, None),
    ("rnn", SMALL | {"task": "tag"}, {"pooling": "mean"}, {"task": "classify"}),
    ("rnn", SMALL | {"kind": "series"}, {"adversarial": 0.5}, {"kind": "text"}),
    ("rnn", SMALL, {"target_unit": "characters"}, None),
    ("rnn", SMALL, {"each": "regress"}, None),
    ("transformer", SMALL, {"window": 2}, None),
    ("transformer", SMALL | {"attention": "mixed"}, {"features": 8}, None),
    ("transformer", SMALL | {"task": "language"}, {"label_smoothing": 0.2}, None),
    ("word2vec", {"loss": "softmax"}, {"negatives": 2}, None),
]


@pytest.mark.parametrize(("family", "base", "option", "enabling"), CASES, ids=str)
def test_an_ignored_option_is_refused(family, base, option, enabling):
    with pytest.raises(MltkError, match=f"{as_flags(option)[0]} .*Leave it out"):
        mltk.train(family, **base, **option)
    assert not store.RUNS.exists()
    if enabling:
        runs = [mltk.train(family, **base | enabling | {"epochs": 1} | o) for o in ({}, option)]
        assert len({(run.path / store.WEIGHTS).read_bytes() for run in runs}) == 2


def test_a_runs_config_and_an_option_that_is_turned_off_are_taken(cli):
    base = "train rnn --kind series --task regress --epochs 1 --width 4"
    cli(*shlex.split(f"{base} --out first --adversarial 0"))
    cli("train", "rnn", "--config", "first/config.toml", "--out", "again")
    assert "label_smoothing = 0.1" in (mltk.Run("again").path / store.CONFIG).read_text("utf-8")
    cli(*shlex.split(f"{base} --label-smoothing 0"))
