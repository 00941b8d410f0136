"""The families that model the data itself."""

import io
import shutil
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pandas as pd
import pytest
import torch
from scipy import stats
from sklearn.metrics import roc_auc_score
from sklearn.mixture import GaussianMixture

import mltk
from mltk.core.runs import store
from mltk.core.runs.loading import load_run
from mltk.core.training.reopen import reopen
from mltk.plugins import RowSpace, run_loop
from mltk.plugins.families.transformer import language
from mltk.plugins.kinds.table.latent import NormalScores

MEAN, COVARIANCE = [5, -200, 0], [[1, 16, 0.3], [16, 400, 0], [0.3, 0, 1]]


def normal(count, seed=0):
    values = np.random.default_rng(seed).multivariate_normal(MEAN, COVARIANCE, count)
    return pd.DataFrame(values, columns=list("abc"))


def scores(run, frame):
    """In torch, which is quicker than an export."""
    trained = load_run(run)
    _, prepared = reopen(trained, frame, frame)
    with torch.no_grad():
        return trained.model(*prepared.datasets["test"].batch(range(len(frame))).inputs)[
            :, 0
        ].numpy()


def fitted(frame, **options):
    frame.to_csv("all.csv", index=False)
    return mltk.train("distribution", "all.csv", valid="all.csv", **options)


def test_one_distribution_against_scipy():
    frame = normal(400).assign(kind=np.resize(list("xxxy"), 400))
    numbers = frame[list("abc")]
    peer = stats.multivariate_normal(*stats.multivariate_normal.fit(numbers.to_numpy()))
    wanted = -peer.logpdf(numbers) - np.log(frame["kind"].map({"x": 0.75, "y": 0.25}))
    np.testing.assert_allclose(scores(fitted(frame), frame), wanted, atol=1e-3)


def test_missing_numbers_are_integrated_out():
    frame = normal(6000)
    frame.loc[frame["a"] > 5.3, "b"] = np.nan  # The mean of those that are left is far too low.
    frame.loc[::3, "c"] = np.nan
    run = fitted(frame)
    shape, model = load_run(run).spec.preprocessor.shape, load_run(run).model
    centre, scale = np.array([(number.centre, number.scale) for number in shape.numbers]).T
    mean, root = model.means[0].numpy() * scale + centre, model.roots[0].numpy() * scale[:, None]
    assert mean == pytest.approx(MEAN, abs=1) and (root @ root.T)[1, 1] == pytest.approx(
        400, rel=0.1
    )
    shares = frame[["b", "c"]].isna().mean()
    for (_, row), found in zip(frame[:40].iterrows(), scores(run, frame), strict=False):
        there = row.notna().to_numpy()
        wanted = stats.multivariate_normal(mean[there], (root @ root.T)[there][:, there]).logpdf(
            row[there]
        )
        assert -found == pytest.approx(wanted + np.log(abs(there[1:] - shares)).sum(), abs=1e-3)


def test_a_mixture_against_scikit_learn():
    frame = pd.concat([normal(300), normal(500, 1) * [0.5, 1, 2] + [3, 30, 0]], ignore_index=True)
    peer = GaussianMixture(2, tol=1e-7, max_iter=500, random_state=0).fit(frame)
    np.testing.assert_allclose(
        scores(fitted(frame, components=2), frame), -peer.score_samples(frame), atol=0.05
    )


@pytest.fixture(scope="module")
def orders(shop, tmp_path_factory):
    frame = shop.rename(columns={"Age": "noise", "Churn": "percentile"}).replace(
        {"Premium": "=1+1"}
    )
    run = mltk.train("distribution", frame, out=tmp_path_factory.mktemp("orders"))
    mltk.export(run)
    return run, frame


def test_samples_are_in_the_users_terms(cli, orders):
    run, frame = orders
    text = cli("sample", run, "-n", 3000, "--seed", 1).stdout
    drawn = pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False)
    assert list(drawn) == list(frame) and len(drawn) == 3000
    patterns = {
        "noise": r"(\d\d)?",
        "Monthly Fee": r"\d+(\.\d\d?)?",
        "Joined": r"(202\d-\d\d-\d\d)?",
    }
    assert all(drawn[name].str.fullmatch(pattern).all() for name, pattern in patterns.items())
    assert set(drawn["Plan"]) == {"", "Basic", "'=1+1", "None", "Müller & Söhne"}
    assert (drawn["noise"] == "").mean() == pytest.approx(0.05, abs=0.02)
    assert text.startswith(cli("sample", run.path / "sampler.onnx", "-n", 5, "--seed", 1).stdout)
    assert not text.startswith(cli("sample", run, "-n", 5, "--seed", 2).stdout)

    typed = mltk.load(run).sample(3000, seed=1)
    assert typed["noise"].dtype == "Int64" and typed["noise"].mean() == pytest.approx(
        frame["noise"].mean(), abs=2
    )
    assert (typed["percentile"] == "Left").mean() == pytest.approx(
        (frame["percentile"] == "Left").mean(), abs=0.04
    )
    session = ort.InferenceSession(run.path / "sampler.onnx")
    noise = np.random.default_rng(1).standard_normal(
        (5, session.get_inputs()[0].shape[1]), np.float32
    )
    assert (
        session.run(["Monthly Fee"], {"noise": noise})[0].tolist()
        == typed["Monthly Fee"][:5].tolist()
    )


def test_percentiles_and_finding_strange_rows(orders):
    run, frame = orders
    model = mltk.load(run)
    held = frame.iloc[store.read_json(run.path / store.SPLIT)["valid_rows"]]
    answers = model.predict(held)
    ranks = 100 * (answers["prediction"].rank() - 1) / (len(held) - 1)
    np.testing.assert_allclose(answers["percentile"], ranks, atol=0.5)
    mixed = pd.concat([held.assign(odd="no"), held[:20].assign(noise=400, Plan="Gold", odd="yes")])
    found = model.predict(mixed)
    assert found["percentile"][-20:].tolist() == pytest.approx([100] * 20)
    assert model.evaluate(mixed, target="odd")["auc"] == roc_auc_score(
        mixed["odd"] == "yes", found["prediction"]
    )


def test_what_cannot_sample(cli, orders, shop_run):
    assert "cannot sample" in cli("sample", shop_run, fails=True).stderr
    assert "for a model of text" in cli("sample", orders[0], "--prompt", "a", fails=True).stderr
    assert "-n takes 1 to" in cli("sample", orders[0], "-n", 0, fails=True).stderr
    assert (
        "sampler.onnx is missing"
        in cli("sample", shutil.copy(orders[0].path / store.MODEL, "."), fails=True).stderr
    )


def test_a_constant_column_counts():
    frame = normal(100).assign(alarm=0)
    run = fitted(frame)
    assert (scores(run, frame.assign(alarm=1)) > scores(run, frame) + 5).all()


def test_normal_scores_go_there_and_back():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "gain": random.lognormal(size=2000) * (random.random(2000) < 0.2),
            "x": random.normal(size=2000),
        }
    )
    trained = load_run(fitted(frame))
    data = reopen(trained)[1].datasets["train"]
    space, (numbers, categories) = (
        RowSpace(trained.spec.preprocessor.shape),
        data.batch(range(2000)).inputs,
    )
    space.learn(data)
    for training in (True, False):
        points = space.train(training)(numbers, categories)
        torch.testing.assert_close(space.row(points), numbers, atol=1e-4, rtol=0)
        assert (len(points[:, 0].unique()) > 1900) == training
    assert space(numbers + 50, categories).min() > 30


def test_the_energys_slope_against_autograd():
    model = load_run(mltk.train("ebm", epochs=2, width=8)).model
    points, level = torch.randn(9, model.space.width, requires_grad=True), torch.rand(9, 1) + 0.1
    [wanted] = torch.autograd.grad(model.energy(points, level).sum(), points)
    torch.testing.assert_close(model.gradient(points, level), wanted)


@pytest.mark.matrix
@pytest.mark.parametrize("columns", [["island", "sex"], ["bill_length_mm", "year"], ["year"]])
@pytest.mark.parametrize("family", ["distribution", "vae", "ebm", "diffusion"])
def test_only_numbers_or_only_categories(penguins, family, columns):
    frame = penguins[columns].dropna()
    model = mltk.load(mltk.export(mltk.train(family, frame, epochs=20)))
    assert list(model.sample(5)) == columns and model.predict(frame).notna().all().all()


def test_the_language_model_writes_by_the_chances_that_it_scores(stored):
    model = load_run(stored / "language").model
    prompt, count = torch.tensor([[5, 3, 4]]), 4000
    noise = torch.special.ndtri((torch.arange(count) + 0.5) / count)[:, None].expand(-1, 4)
    with torch.no_grad():
        inputs = prompt.expand(count, -1), torch.full((count,), 3), noise, torch.ones(count)
        written = run_loop(language.Start(model), language.Step(model), *inputs)
        states = model.encoder(model.embed(torch.tensor([[0, 5, 3, 4]])), torch.tensor([4]))
        logs = model.logits(states[0]).log_softmax(1)
        found = model(prompt, torch.tensor([3]))[0]
    assert (written[:, :3] == prompt).all()
    shares = written[:, 3].bincount(minlength=logs.shape[1]) / count
    torch.testing.assert_close(shares, logs[3].exp(), atol=2e-3, rtol=0)
    assert found.tolist() == pytest.approx(
        [-float(logs[range(4), [5, 3, 4, 0]].mean()), 4], abs=1e-5
    )


def test_text_from_the_command_line(cli, stored):
    run, words = stored / "language", ["-n", 4, "--prompt", "The soup"]
    lines = cli("sample", run, *words, "--seed", 0).stdout.splitlines()
    assert len(set(lines)) > 1 and all(line.startswith("The soup") for line in lines)
    assert len(set(cli("sample", run, *words, "--temperature", 0).stdout.splitlines())) == 1
    assert "does not know 'Z'" in cli("sample", run, "--prompt", "The Z").stderr
    Path("two.txt").write_text("The soup was awful.\nawful was soup The.\n")
    usual, strange = cli("predict", run, "two.txt").table()["prediction"]
    assert usual < strange
    assert cli("evaluate", run, "two.txt", "--json").json()["perplexity"] == pytest.approx(
        np.exp((usual + strange) / 2), rel=0.3
    )


def test_a_gap_is_unusual_in_a_number_that_never_had_one():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)), columns=["a", "b"])
    model = mltk.load(mltk.export(mltk.train("distribution", frame)))
    usual, gap = model.predict([{"a": 0, "b": 0}, {"a": None, "b": 0}])["percentile"]
    assert usual < 50 and gap > 99


def test_an_outlier_gets_no_component_of_its_own():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)), columns=["a", "b"])
    frame.iloc[:2] = [[40, 41], [41, 40]]
    model = load_run(mltk.train("distribution", frame, components=3, split="random")).model
    assert model.means.abs().max() < 3 and model.log_weights.exp().sum() == pytest.approx(1)


def test_normal_scores_store_only_values_that_rows_share():
    values = np.r_[np.zeros(100), np.random.default_rng(0).lognormal(size=200)]
    trained = load_run(mltk.train("vae", pd.DataFrame({"a": values, "b": values[::-1]}), epochs=1))
    [line] = [part for part in trained.model.modules() if isinstance(part, NormalScores)]
    number = trained.spec.preprocessor.shape.numbers[0]
    knots = number.centre + number.scale * line.values[0].numpy()
    stored = np.isclose(knots[:, None], values, rtol=0, atol=1e-6).any(0)
    assert stored[:100].all() and not stored[100:].any()
