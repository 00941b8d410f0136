"""The default split gives the score that new data gets: twins, repeated things, time, refits."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.linear_model import Ridge

import mltk
from mltk import MltkError
from mltk.core.contract.family import load_family
from mltk.core.io import large
from mltk.core.runs import store
from mltk.core.runs.loading import load_run
from mltk.core.training.config import resolve_config
from mltk.core.training.prepare import prepare
from mltk.core.training.reopen import reopen
from mltk.core.training.split import Fold


def prepared(data, family="linear", fold=None, **values):
    given = {"data": data, "target": "y", **values}
    return prepare(resolve_config(load_family(family), given, None), fold=fold)


def apart(owners, held):
    """Whether no owner of a held-out row has another row too."""
    owners = np.asarray(owners)
    return len(held) > 0 and not set(owners[held]) & set(np.delete(owners, held))


def noise(count, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(count, 4)).round(3)).add_prefix("x")
    return frame.assign(y=random.choice(["yes", "no"], count))


def twice(frame):
    return pd.concat([frame, frame], ignore_index=True)


def panel(months=12, key="customer_id"):
    """A row for each customer and month. The label is leaving within six months, by pure chance."""
    random = np.random.default_rng(0)
    people = pd.DataFrame(
        {key: [f"C{n}" for n in range(250)], "leaves": random.geometric(0.05, 250)}
    )
    people = people.assign(
        age=random.integers(18, 80, 250), fee=random.uniform(9, 99, 250).round(2)
    )
    rows = people.merge(pd.DataFrame({"step": range(months)}), how="cross").query("step < leaves")
    month = pd.date_range("2023-01-01", periods=months, freq="MS")[rows["step"]]
    rows = rows.assign(month=month, y=np.where(rows["leaves"] - rows["step"] <= 6, "yes", "no"))
    return rows.drop(columns=["leaves", "step"]).reset_index(drop=True)


def walk(count=600):
    random = np.random.default_rng(1)
    dates = pd.date_range("2020-01-01", periods=count)
    return pd.DataFrame(
        {"date": dates, "x": random.normal(size=count), "y": random.normal(size=count).cumsum()}
    )


def things(key, count=80, rows=10):
    """Each thing has an effect of its own on the target, and a property that gives it away."""
    random = np.random.default_rng(2)
    which, x = random.permutation(np.repeat(range(count), rows)), random.normal(size=count * rows)
    columns = {
        key: [f"K{n}" for n in which],
        "size": random.integers(40, size=count)[which],
        "x": x,
    }
    return pd.DataFrame(columns).assign(y=x + 2 * random.normal(size=count)[which])


def test_noise_with_every_row_twice_scores_as_noise():
    frame = twice(noise(300)).rename_axis("id").reset_index()
    honest, plain = (
        mltk.train("trees", frame, target="y", rounds=200, split=split).metrics["valid"]
        for split in ("auto", "random")
    )
    assert honest["intervals"]["auc"][0] < 0.5 < honest["intervals"]["auc"][1] < 0.65
    assert plain["auc"] > 0.8


def test_twins_stay_together_in_every_part():
    frame = twice(noise(300).assign(y=np.arange(300) / 7))
    frame["x2"] = [f"{v:.4f}" if n < 300 else str(v) for n, v in enumerate(frame["x2"])]
    frame["shade"] = ["Red", "Blue"] * 150 + ["red ", "BLUE"] * 150
    owners = np.tile(range(300), 2)
    ranged = prepared(frame, interval=0.8)
    assert apart(owners, ranged.split.held_out)
    truths = [set(ranged.truths[part]["truth"]) for part in ("train", "valid", "calibration")]
    assert sum(map(len, truths)) == len(set.union(*truths))
    assert all(apart(owners, fold) for fold in prepared(frame, "trees").split.folds)
    compared = prepared(frame, fold=Fold(1, 3))
    assert not set(compared.truths["test"]["truth"]) & set(compared.truths["train"]["truth"])


@pytest.mark.parametrize(("family", "options"), [("trees", {"rounds": 150}), ("mlp", {})])
def test_twins_in_different_groups_are_not_learnt(family, options):
    frame = twice(noise(400))
    frame["shop"] = [f"s{n}" for n in np.random.default_rng(0).integers(30, size=800)]
    run = mltk.train(family, frame, target="y", group="shop", **options)
    assert run.metrics["valid"]["intervals"]["auc"][0] < 0.5


def test_one_twin_moves_no_other_row():
    frame = noise(400).assign(y=np.random.default_rng(1).normal(size=400))
    frame.iloc[399, :4] = frame.iloc[0, :4]
    strict, plain = (
        prepared(frame, "trees", split=split).split.folds for split in ("auto", "random")
    )
    assert all(set(a) ^ set(b) <= {399} for a, b in zip(strict, plain, strict=True))
    assert all(apart([*range(399), 0], fold) for fold in strict)
    strict, plain = (prepared(frame, split=split).split.held_out for split in ("auto", "random"))
    assert set(strict) ^ set(plain) <= {399}


def test_equal_rows_that_will_come_again_are_no_twins():
    random = np.random.default_rng(0)
    few = (
        pd.DataFrame(random.integers(4, size=(600, 4))).add_prefix("x").assign(y=random.random(600))
    )
    assert prepared(few).split.held_out == prepared(few, split="random").split.held_out
    # Many sales of each of some products, whose columns all follow from the product.
    sales = noise(30).sample(900, replace=True, random_state=0, ignore_index=True)
    sales["y"] = random.random(900)
    assert prepared(sales).split.held_out == prepared(sales, split="random").split.held_out
    sparse = (
        pd.DataFrame(random.integers(4, size=(400, 5))).add_prefix("x").assign(y=few["y"][:400])
    )
    assert apart(np.tile(range(400), 2), prepared(twice(sparse)).split.held_out)


def test_texts_that_differ_in_spelling_are_twins():
    words = np.random.default_rng(0).choice(
        ["café", "late", "bank", "card", "fee", "lost"], (80, 8)
    )
    texts = [" ".join(row) for row in words]
    frame = pd.DataFrame({"text": [*texts, *(f" {t.upper().replace('É', 'E')}!" for t in texts)]})
    frame["y"] = ["a", "b"] * 80
    assert apart(texts * 2, prepared(frame, "rnn").split.held_out)
    assert all(apart(texts * 2, fold) for fold in prepared(frame, "trees").split.folds)
    tagged = pd.DataFrame({"text": texts * 2, "y": "O O O O A A B B"})
    assert apart(texts * 2, np.unique(prepared(tagged, "rnn", task="tag").split.held_out))


def test_photos_that_were_saved_again_are_twins():
    random = np.random.default_rng(0)
    for number in range(30):
        Path(folder := f"photos/{number % 2}").mkdir(parents=True, exist_ok=True)
        photo = Image.fromarray(random.integers(256, size=(6, 6, 3), dtype=np.uint8)).resize(
            (96, 96)
        )
        photo.save(f"{folder}/{number}-a.png")
        photo.resize((64, 64)).save(f"{folder}/{number}-b.jpg", quality=70)
    result = prepared("photos", "cnn", target=None)
    names = [Path(file).name.split("-")[0] for file in result.valid.table["file"].texts()]
    assert set(pd.Series(names).value_counts()) == {2}
    assert result.plan.reasons[0].startswith("30 examples repeat")


def test_series_and_graphs_have_twins(stored):
    random = np.random.default_rng(0)
    steps = pd.DataFrame({"id": np.repeat(range(60), 5), "v": np.tile(random.normal(size=150), 2)})
    result = prepared(steps.assign(y=steps["id"] % 2), "rnn", kind="series", id="id")
    assert apart(np.tile(range(30), 2), np.array(result.split.held_out) // 5)

    chains = 2 + np.tile(range(20), 2)  # Each length twice.
    nodes = pd.DataFrame({"graph": np.repeat(range(40), chains)}).rename_axis("id").reset_index()
    linked = nodes["id"][nodes["graph"].diff(-1) == 0]
    edges = pd.DataFrame({"source": linked, "target": linked + 1})
    graphs = pd.DataFrame({"graph": range(40), "y": chains % 2})
    assert apart(
        chains, prepared({"nodes": nodes, "edges": edges, "graphs": graphs}, "gnn").split.held_out
    )


@pytest.mark.parametrize("family", ["linear", "gnn"])
def test_molecules_are_twins_however_written_and_are_tested_by_scaffold(family):
    rings = [
        f"C1{'C' * a}{hetero}{'C' * b}1" for a in (1, 2, 3) for b in (2, 4) for hetero in "NOS"
    ]
    pairs = [(ring, "C" * n + end) for ring in rings for n in range(3) for end in ("F", "Cl")]
    frame = pd.DataFrame({"smiles": [ring + tail for ring, tail in pairs]})
    effects = dict(zip(rings, np.random.default_rng(0).normal(size=len(rings)), strict=True))
    frame["y"] = [effects[ring] for ring, _ in pairs]
    result = prepared(frame, family, smiles="smiles")
    assert result.plan.group == "scaffold" and apart(
        [ring for ring, _ in pairs], result.split.held_out
    )

    chains = [("C" * n + end, end + "C" * n) for n in range(2, 9) for end in ("O", "N", "Cl")]
    frame = pd.DataFrame({"smiles": np.ravel(chains), "y": np.arange(42) / 7})
    assert apart(np.arange(42) // 2, prepared(frame, family, smiles="smiles").split.held_out)


def test_twins_of_the_training_rows_are_counted_in_the_users_own_parts(caplog):
    frame, new = noise(100), noise(30, seed=1)
    prepared(frame, valid=pd.concat([new, frame[:7]]), test=pd.concat([frame[:1], new]))
    assert "7 of the 37 examples of --valid have a twin in training" in caplog.text
    assert "1 of the 31 examples of --test has a twin in training" in caplog.text


def test_a_large_table_leaves_out_the_twins_of_its_validation_rows(monkeypatch):
    monkeypatch.setattr(large, "LARGE", 2000)
    monkeypatch.setattr(large, "_FEWEST", 1000)
    twice(noise(1500).assign(y=np.arange(1500) / 7)).to_csv("large.csv", index=False)
    result = prepared("large.csv", "mlp")
    train, valid = (set(result.datasets[part].target.tolist()) for part in ("train", "valid"))
    assert len(train) + len(valid) == 1500


@pytest.mark.parametrize("options", [{}, {"drop": "customer_id"}, {"order": "month"}])
def test_a_label_that_looks_ahead_scores_as_noise(options, caplog):
    run = mltk.train("trees", panel(), target="y", **options)
    assert run.metrics["valid"]["auc"] < 0.62
    assert "A quick model's AUC is 0." in caplog.text and "--gap" in caplog.text
    plain = mltk.train("trees", panel(), target="y", split="random", rounds=150, **options)
    assert plain.metrics["valid"]["auc"] > 0.7


def test_the_gap_is_found_with_no_column_that_names_the_customer():
    frame = panel(18).drop(columns="customer_id")
    plan = prepared(frame).plan
    assert plan.order == "month" and 150 <= int(plan.gap.removesuffix("d")) <= 250


@pytest.mark.parametrize(
    "spell",
    [
        lambda f: f,
        lambda f: f.sample(frac=1, random_state=0),
        lambda f: f.assign(date=f["date"].dt.strftime("%d.%m.%Y").mask(f.index == 7)),
        lambda f: f.assign(date=f["date"].dt.strftime("%Y%m%d").astype(int)),
        lambda f: f.assign(date=f["date"].mask((f.index % 4 == 1) & (f.index < 470))),
        lambda f: f.assign(date=f["date"].astype("datetime64[s]").astype(int))[::-1],
    ],
)
def test_a_random_walk_is_validated_on_its_end(spell):
    result = prepared(spell(walk()))
    assert result.plan.order == "date"
    assert sorted(result.truths["valid"]["truth"]) == pytest.approx(sorted(walk()["y"][480:]))


@pytest.mark.parametrize(
    ("spell", "gap"),
    [
        (lambda dates: dates.dt.strftime("%G-W%V"), "4w"),
        (lambda dates: dates.dt.strftime("%Y%m%d").astype(int), "28d"),
        (lambda dates: dates.astype("datetime64[ms]").astype(int), "28d"),
    ],
)
def test_a_gap_is_a_time_however_dates_are_spelt(spell, gap):
    weeks = pd.Series(pd.date_range("2020-01-06", periods=200, freq="7D"))
    frame = noise(200).assign(when=spell(weeks), y=np.arange(200.0))
    truths = {n: own["truth"] for n, own in prepared(frame, order="when", gap=gap).truths.items()}
    assert truths["valid"].min() - truths["train"].max() == 4


@pytest.mark.parametrize(
    "key", ["patient", "id_patient", "Patienten-Nr", "Machine ID", "CustomerNo", "pid", "cow"]
)
def test_a_repeated_thing_is_kept_on_one_side(key):
    result = prepared(frame := things(key))
    assert result.plan.group == key and apart(frame[key], result.split.held_out)
    assert key not in [port.name for port in result.spec.preprocessor.inputs]
    [trial] = result.plan.trials
    assert trial.loose_score > 0.6 > 0.4 > trial.strict_score


@pytest.mark.parametrize("spell", ["{}", "Name {}"])
def test_a_thing_is_known_by_a_target_that_never_changes(spell):
    frame = things("患者").drop(columns="size")
    numbers = frame["患者"].str[1:].astype(int)
    labels = np.random.default_rng(0).choice(["ill", "well"], 80)
    frame = frame.assign(患者=numbers.map(spell.format), y=labels[numbers])
    assert prepared(frame).plan.group == "患者"
    # An age fixes this target too, but by a rule that holds for ages that were not seen.
    assert prepared(frame.assign(患者=numbers, y=numbers > 40)).plan.group is None


def test_a_thing_is_known_by_a_number_that_says_nothing_of_the_next():
    frame = things("患者")
    numbers = frame["患者"].str[1:].astype(int)
    for columns in (frame, frame.drop(columns="size")):
        assert prepared(columns.assign(患者=numbers + 1000)).plan.group == "患者"
    assert not prepared(frame.assign(患者=numbers, y=frame["x"] + np.sin(numbers / 4))).plan.trials


@pytest.mark.filterwarnings("error")
def test_a_target_that_cannot_be_read_is_named_whatever_the_split():
    with pytest.raises(MltkError, match=r"'(yes|no)' is not a number"):
        prepared(things("patient").assign(y=noise(800)["y"]), task="regress")


def test_an_input_that_fixes_the_target_is_not_taken_for_a_thing():
    random = np.random.default_rng(0)
    labels, even = random.choice(["rent", "food", "fuel"], 200), np.tile(range(200), 4)
    cases = [
        ("PAYEE {}", random.zipf(1.3, 800) % 200, True),  # With a long tail.
        ("card payment to the firm {}", even, True),
        ("A{}", even, False),  # A table to look up.
    ]
    for spell, which, amounts in cases:
        frame = pd.DataFrame({"memo": map(spell.format, which), "y": labels[which]})
        frame = frame.assign(amount=random.normal(size=800)) if amounts else frame
        assert prepared(frame, "trees", keep_rare=True).plan.group is None
    texts = pd.DataFrame({"text": [f"firm {n}" for n in even], "day": "Monday", "y": labels[even]})
    assert not prepared(texts, "rnn").plan.trials


def test_what_will_come_again_stays_an_input():
    random = np.random.default_rng(0)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(300, size=800), "D")
    lesions = things("canker-lesion", 6, 100).replace(
        {f"K{n}": "brown" + "ish" * n for n in range(6)}
    )
    cases = [things("shop"), things("MGR_ID"), things("customer").assign(date=days), lesions]
    ratings = things("user_id").assign(movie_id=random.integers(50, size=800))
    for frame in [*cases, ratings]:
        result = prepared(frame)
        assert (result.plan.group, result.plan.order) == (None, None)
        assert frame.columns[0] in [port.name for port in result.spec.preprocessor.inputs]
    # A customer whose label never changes needs no model, so this one is for new customers.
    fixed = cases[2].assign(y=lambda f: f["customer"].str[1:].astype(int) % 2)
    assert prepared(fixed).plan.group == "customer"


@pytest.mark.parametrize("name", ["birth_date", "DOB", "Year Built", "fecha_nac", "joined"])
def test_a_date_of_birth_is_no_order(name):
    random = np.random.default_rng(0)
    days = random.integers(1500 if name == "joined" else 25_000, size=500)
    dates = pd.Timestamp("1940-01-01") + pd.to_timedelta(days, "D")
    frame = pd.DataFrame({name: dates.year if "Year" in name else dates, "y": days})
    assert prepared(frame.assign(x=random.normal(size=500))).plan.time is None


def test_a_thing_that_does_not_matter_changes_nothing():
    frame = things("patient").assign(y=lambda f: f["x"] + np.random.default_rng(0).normal(size=800))
    assert prepared(frame).split.held_out == prepared(frame, split="random").split.held_out


def test_texts_by_one_author_are_kept_together():
    random = np.random.default_rng(0)
    authors = random.integers(40, size=400)
    texts = [f"note {n} about the matter, signed writer{who}" for n, who in enumerate(authors)]
    frame = pd.DataFrame(
        {"author": authors, "text": texts, "y": random.integers(2, size=40)[authors]}
    )
    assert apart(authors, prepared(frame, "rnn").split.held_out)


@pytest.mark.parametrize(("gap", "days"), [("30d", 30), ("2 Weeks", 14), (10, 10), ("1mo", 31)])
def test_a_gap_is_left_before_the_validation_rows(gap, days):
    frame = walk().assign(y=np.arange(600.0))
    for fold in (None, Fold(1, 3)):
        truths = {
            n: own["truth"]
            for n, own in prepared(frame, order="date", gap=gap, fold=fold).truths.items()
        }
        assert truths["test" if fold else "valid"].min() - truths["train"].max() == days


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gap": "9d"}, "Name the column of times with --order"),
        ({"gap": "6m", "order": "date"}, "one of s, min, h, d, w, mo and y"),
        ({"gap": "9d", "order": "x"}, "holds numbers and not dates"),
        ({"gap": "9y", "order": "date"}, "--gap 9y leaves no row"),
    ],
)
def test_gaps_that_cannot_be(options, message):
    with pytest.raises(MltkError, match=message):
        prepared(walk(), **options)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("linear", {}),
        ("trees", {"rounds": 100}),
        ("mlp", {"epochs": 60, "widths": [32], "learning_rate": 0.01}),
        ("auto", {"member": ["trees", "linear"], "max_time": 15}),
    ],
)
def test_the_latest_rows_are_learnt_after_they_have_validated(family, options):
    frame = walk().assign(line=lambda f: np.where(f.index % 2, "old", "plain"))
    frame.loc[500::2, "line"] = "launched"  # Only in the rows that validate.
    frame["y"] = frame["x"] + 8 * (frame["line"] == "launched")
    run = mltk.train(family, frame, target="y", order="date", test=frame[500:], **options)
    assert run.metrics["valid"]["rmse"] > 4.5 > 3.6 > run.metrics["test"]["rmse"]
    assert run.predict(frame[500::2])["prediction"].mean() > 3


def test_a_refit_is_diagnosed_by_the_fit_before_it():
    frame = walk()
    run = mltk.train("trees", frame, target="y", rounds=100)
    found, scale = mltk.diagnose(run, data=frame), load_run(run).spec.head.scale
    valid = found["losses"]["valid"]
    assert valid == pytest.approx((run.metrics["valid"]["rmse"] / scale) ** 2, rel=1e-3)
    assert all(trial["valid"] > valid / 2 for trial in found["experiments"])
    kept_apart = mltk.train("linear", frame, target="y", order="date", valid_fraction=0.2)
    assert "refitted" not in store.read_record(kept_apart.path)


def test_an_estimator_is_scored_before_it_learns_every_row():
    random = np.random.default_rng(0)
    x, y = random.normal(size=(100, 60)), random.normal(size=100)
    estimator = mltk.Regressor("linear").fit(x, y)
    assert estimator.metrics_["r2"] < 0 < 0.5 < estimator.score(x, y)
    scaled = x / x.std(0)
    assert estimator.predict(x) == pytest.approx(Ridge().fit(scaled, y).predict(scaled), abs=1e-3)


def test_going_on_from_a_run_validates_on_rows_that_it_never_learnt():
    frame, quick = noise(300), {"target": "y", "epochs": 1, "widths": [4]}
    frame[:200].to_csv("old.csv", index=False)
    first = mltk.train("mlp", "old.csv", **quick)
    learnt = set(range(200)) - {
        row - 2 for row in store.read_json(first.path / store.SPLIT)["valid_rows"]
    }
    for _ in range(2):  # And then as for a run that stored no fingerprints.
        second = mltk.train("mlp", frame, from_=first.path, seed=1, epochs=1)
        held = store.read_json(second.path / store.SPLIT)["valid_rows"]
        assert len(held) == 60 and not learnt & set(held)
        (first.path / store.TRAINED).unlink(missing_ok=True)
    shutil.rmtree(first.path)
    assert reopen(load_run(second), frame)[1].split.held_out == held


@pytest.mark.parametrize("split", ["auto", "random"])
def test_going_on_from_a_run_validates_on_patients_that_it_never_met(split):
    frame = things("patient", 120).assign(visit=lambda f: f.groupby("patient").cumcount())
    early = (frame["visit"] < 5) & (frame["patient"].str[1:].astype(int) < 90)
    old, new = (
        frame[rows].drop(columns="visit").reset_index(drop=True) for rows in (early, ~early)
    )
    first = mltk.train("mlp", old, target="y", split=split, epochs=1, widths=[4])
    learnt = old["patient"].drop(store.read_json(first.path / store.SPLIT)["valid_rows"])
    second = mltk.train("mlp", new, from_=first.path, epochs=1)
    held = store.read_json(second.path / store.SPLIT)["valid_rows"]
    assert apart(new["patient"], held) and not set(new["patient"][held]) & set(learnt)


def test_going_on_with_only_learnt_rows_is_refused():
    first = mltk.train("mlp", walk(), target="y", order="date", epochs=1, widths=[4])
    with pytest.raises(MltkError, match="has trained on all but 0"):
        mltk.train("mlp", walk(), from_=first.path, epochs=1)
    assert mltk.train("mlp", walk(), from_=first.path, split="random", epochs=1).metrics["valid"]


def test_a_class_that_first_comes_in_the_validation_rows_favours_no_model():
    frame = noise(1000).assign(date=pd.date_range("2020-01-01", periods=1000))
    frame.loc[900::6, "y"] = "new"
    run = mltk.train("linear", frame, target="y", order="date")
    assert mltk.diagnose(run, data=frame)["verdict"] == "no_signal"
    # Nor does it flatten the probabilities of a model that has since learnt it.
    frame["y"] = np.where((frame.index > 820) & (frame["x1"] > 0), "new", frame["x0"] > 0)
    run = mltk.train("trees", frame, target="y", order="date", rounds=100, test=frame[820:])
    assert run.metrics["test"]["log_loss"] < 0.25


def test_a_run_keeps_its_split():
    run = mltk.train("linear", panel(), target="y")
    held = store.read_json(run.path / store.SPLIT)["valid_rows"]
    assert reopen(load_run(run), panel())[1].split.held_out == held
    # A run of an earlier release stored no plan, and had the plain split.
    old = mltk.train("linear", panel(), target="y", split="random")
    record = store.read_record(old.path)
    del record["split"]
    (old.path / store.RECORD).write_text(json.dumps(record))
    config = old.path / store.CONFIG
    config.write_text(config.read_text("utf-8").replace('split = "random"\n', ""))
    plain = store.read_json(old.path / store.SPLIT)["valid_rows"]
    assert reopen(load_run(old), panel())[1].split.held_out == plain != held


def test_compare_takes_the_same_split():
    [row] = mltk.compare(things("patient"), target="y", family=["linear"], folds=3)["candidates"]
    assert row["mean"] > 1.5  # The spread of the patients' own effects is 2.


def test_compare_leaves_out_a_fold_that_the_gap_empties():
    found = mltk.compare(walk(), target="y", family=["linear"], order="date", gap="200d", folds=3)
    [row] = found["candidates"]
    assert not row.get("error") and len(row["scores"]) == 2


def test_rows_that_happen_to_repeat_are_remembered():
    """A third of the rows have a twin, so new data will have some too."""
    random = np.random.default_rng(0)
    rows = noise(800).assign(y=lambda f: f["x0"] + random.normal(size=800))
    frame = pd.concat([rows, rows[:160]], ignore_index=True)
    runs = [mltk.train("trees", data, target="y", rounds=300) for data in (frame, rows)]
    again, once = ((run.predict(rows)["prediction"] - rows["y"]).std() for run in runs)
    assert again < 0.95 * once
    assert runs[0].metrics["valid"]["rmse"] > 0.95  # The noise, which no model of new rows beats.
