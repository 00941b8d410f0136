"""`report.html`."""

import base64
import itertools
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn import metrics

import mltk
from mltk.core.analysis import importance
from mltk.core.analysis.report import charts, page
from mltk.core.errors import command_line
from mltk.core.runs import store
from mltk.core.scoring.charts import bars, short_names
from mltk.plugins.heads import plots

MARKUP = "<script>$a_$</script><!--/export-->"


@pytest.fixture(autouse=True)
def _with_reports(write_report, monkeypatch):
    monkeypatch.setattr(page, "write", write_report)


class Report(HTMLParser):
    def __init__(self, run, name=store.REPORT):
        super().__init__()
        self.tags, self.text, self.images = set(), "", {}
        self.feed((run.path / name).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        named = dict(attributes)
        assert named.get("href", store.MISTAKES) == store.MISTAKES
        assert named.get("src", "data:").startswith("data:")
        if tag == "img":
            self.images[named["alt"]] = base64.b64decode(named["src"].split(",")[1])

    def handle_data(self, data):
        self.text += data

    def words(self, chart):
        return [e.text for e in ElementTree.fromstring(self.images[chart]).findall(".//{*}text")]


def test_a_table_with_markup_in_its_names(monkeypatch):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(300, 2)), columns=["idle", MARKUP])
    frame["y"] = np.where(frame[MARKUP] + random.normal(size=300) > 0, "<b>$日本_$\x01", "no")
    drawn = {}
    monkeypatch.setattr(
        "mltk.core.analysis.report.findings.bars",
        lambda axes, found, label: [drawn.update(found), bars(axes, found, label)],
    )
    run = mltk.train("linear", frame)
    report = Report(run)
    assert "script" not in report.tags and MARKUP in report.text and "None yet" in report.text
    assert drawn[MARKUP] > 0.2 and "idle" not in drawn and "Within chance: 1 other" in report.text
    assert "<b>$日本_$\\x01" in report.words("Confusion") and "Calibration" in report.images

    held_out = frame.iloc[store.read_json(run.path / "split.json")["valid_rows"]]
    answers = mltk.load(mltk.export(run)).predict(held_out)
    for count in pd.crosstab(held_out["y"], answers["prediction"]).to_numpy().ravel():
        assert str(count) in report.words("Confusion")
    sure = answers.iloc[:, 1:].max(axis=1)[answers["prediction"] != held_out["y"]]
    worst = rf"{MARKUP.replace('$', '[$]')}[^.]*{sure.max():.4f}{sure.idxmax()}"
    mistakes = Report(run, store.MISTAKES)
    assert re.search(worst, mistakes.text) and not re.search(worst, report.text)
    assert "script" not in mistakes.tags

    mltk.diagnose(run, data=frame)
    report = Report(run)
    assert "Diagnosis: good" in report.text and "differs from torch" in report.text
    assert "script" not in report.tags and "None yet" not in report.text
    assert f"Next: mltk serve {run.path}" in report.text


def test_it_follows_the_export():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(400, 42))).add_prefix("x")
    frame["y"] = np.where(2 * frame["x0"] + random.normal(size=400) > 1, "sick", "well")
    run = mltk.train("linear", frame[["x0", "y"]], out="my run")
    run = mltk.train("linear", frame, out="my run", overwrite=True)  # Written beside the first.
    before = Report(run).text
    assert f"mltk export --onnx {command_line('my run')} " in before
    assert "The positive class is “sick”" in before
    assert "the first 40 of 42 columns" in Report(run, store.MISTAKES).text
    assert "x0" in Report(run).words("Importance") and "Within chance: 41 others" in before
    diagnosis = mltk.diagnose(run, data=frame) | {"verdict": "good", "next": "mltk export --onnx"}
    page.add_diagnosis(run.path, diagnosis)

    held_out = frame.iloc[store.read_json(run.path / "split.json")["valid_rows"]]
    chosen = mltk.load(mltk.export(run, threshold=0.1)).predict(held_out)["prediction"]
    report = Report(run)
    scores = metrics.precision_recall_fscore_support(held_out["y"], chosen, labels=["sick"])
    precision, recall, f1 = (f"{score[0]:.4f}" for score in scores[:3])
    assert f"precision{precision}" in report.text and f"precision{precision}" not in before
    assert f"sick{precision}{recall}{f1}" in report.text and "probability of 0.1" in report.text
    assert {"chosen: 0.1", "recall of “sick”"} <= set(report.words("Precision and recall"))
    assert "Next: mltk export" not in report.text and "Next: mltk serve" in report.text

    mltk.export(run, abstain=0.9)
    assert "none" in Report(run).words("Confusion")
    mltk.export(run)
    assert Report(run).text.split("Diagnosis")[0] == before.split("Diagnosis")[0]


def test_it_describes_only_the_runs_own_file(penguins):
    run = mltk.train("linear", penguins, target="sex")
    for own in (None, {"threshold": 0.3}):
        if own:
            mltk.export(run, "runs/../" / run.path / store.MODEL, **own)
        before = Report(run).text
        assert ("model.onnx (" in before) == ("probability of 0.3" in before) == bool(own)
        mltk.export(run, tensors=True)
        mltk.export(run, "elsewhere/model.onnx", threshold=0.8)
        assert Report(run).text == before
    mltk.export(mltk.train("linear", penguins, target="year", out="other"), run.path / store.MODEL)
    assert "model.onnx here was exported from another run" in Report(run).text


def test_the_opening_admits_twins_and_abstention(penguins):
    run = mltk.train("linear", penguins, target="sex", test=penguins[:100])
    assert "of the test data, on which nothing was chosen; but some have a twin" in Report(run).text
    scores = mltk.load(mltk.export(run, abstain=0.9, threshold=0.1)).metadata["metrics"]["valid"]
    text = Report(run).text
    assert f"as exported, against {run.metrics['valid']['baseline']['accuracy']:.4f}" in text
    assert f"It answers {scores['answered']:.1%} of them" in text and "flatters" not in text


def test_it_opens_with_one_score_and_how_that_was_measured():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.normal(size=300)})
    frame["y"] = 1013 + frame["x"] / 2 + random.normal(0, 0.1, 300)
    run = mltk.train("trees", frame, rounds=60)
    scores, text = run.metrics["valid"], Report(run).text
    low, high = scores["intervals"]["rmse"]
    assert (
        f"“y”\nRMSE {scores['rmse']:.4f} (95% interval {low:.3f} to {high:.3f}), against "
        f"{scores['baseline']['rmse']:.4f} for a model that ignores its input."
        "This was measured on 300 examples held out from training, with validation on 5 folds"
    ) in text
    assert "300, which validate and train by turns" in text and "need not equal a loss" in text
    mistakes = (run.path / store.MISTAKES).read_text("utf-8")
    pairs = re.findall(r"number>(1,01[\d.]+)</td><td class=number>(1,01[\d.]+)<", mistakes)
    assert len(pairs) == 10 and all(true != predicted for true, predicted in pairs)


def test_other_scripts_and_terminal_codes_on_a_phone(browser):
    random = np.random.default_rng(0)
    classes = [
        "产品质量投诉",
        "账单问题咨询",
        "物流配送延迟",
        "\x1b[31mred\x1b[0m",
        "می\u200cخواهم",
        "نعم",
    ]
    frame = pd.DataFrame({"y": random.choice(classes, 300), "x": random.normal(size=300)})
    frame["said"] = random.choice(["اشتريت iPhone سيئ هذا!", "المنتج رائع iPhone جدا!"], 300)
    run = mltk.train("linear", frame, target="y")
    report = Report(run)
    assert "[31m" not in report.text + "".join(report.words("Confusion"))
    assert "'red'" in report.text and f"'{classes[4]}'" in report.text
    with browser.new_context(viewport={"width": 360, "height": 700}) as context:
        tab = context.new_page()
        tab.goto((run.path / store.MISTAKES).resolve().as_uri())
        sentence = tab.get_by_text("iPhone").first
        assert sentence.evaluate("cell => getComputedStyle(cell).direction") == "rtl"
        tab.goto((run.path / store.REPORT).resolve().as_uri())
        assert tab.evaluate("document.documentElement.scrollWidth") == 360
        scores = tab.locator(".scroll").first
        assert scores.evaluate("box => box.scrollWidth <= box.clientWidth")
        assert tab.get_by_alt_text("Confusion").bounding_box()["width"] * 9 / 288 >= 10  # Pixels.
    # Chinese is twice as wide as Latin, so these names would run into one another below.
    assert {"1", "6"} <= set(report.words("Confusion"))
    assert sum("产品质量投诉" in word for word in report.words("Confusion")) == 1


def test_short_names_keep_what_differs():
    names = [
        f"Which of these {thing} did you buy {when}?"
        for thing, when in itertools.product(("phones", "photos"), ("last year", "last week"))
    ]
    for name, short in zip(names, short_names(names, 24), strict=True):
        assert name.split()[3] in short and name[-5:-1] in short and len(short) <= 26
    random = np.random.default_rng(0)
    for _ in range(200):
        pieces = random.choice(["account ", "a", "b_", "", "x" * 30], (8, 5))
        names = sorted(set(map("".join, pieces)))
        assert len(set(short_names(names, 24))) == len(names)


@pytest.mark.parametrize(
    ("draw", "values"),
    [
        (plots.residuals, [np.linspace(1e6, 9e6, 50)] * 2),
        (plots.residuals, [np.linspace(-122.4194, -122.4191, 50)] * 2),
        (
            bars,
            [{f"{'How often, in the last year, ' * 2}{n}": n / 1e3 for n in range(20)}, ""],
        ),
        (
            plots.confusion,
            [[f"{'long ' * 9}{n} {'name ' * 9}" for n in range(30)], *[np.arange(30)] * 2],
        ),
        (plots.confusion, [["setosa", "versicolor", "virginica", "sibirica"], *[np.arange(4)] * 2]),
    ],
)
def test_ticks_stay_short_and_apart(draw, values, monkeypatch):
    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
    charts.chart("", draw, *values)
    figures[0].draw_without_rendering()
    [axes] = figures[0].axes
    for labels in (axes.get_xticklabels(), axes.get_yticklabels()):
        texts = [label.get_text() for label in labels]
        assert len(set(texts)) == len(texts) > 2 and max(map(len, texts)) <= 30
        boxes = [label.get_window_extent() for label in labels]
        assert not any(one.overlaps(other) for one, other in itertools.pairwise(boxes))


@pytest.mark.parametrize(
    ("family", "options", "images"),
    [
        ("mlp", {"task": "regress"}, {"Residuals", "Importance", "Loss", "Learning rate"}),
        ("cnn", {"widths": [4]}, {"Confusion"}),
        ("rnn", {"task": "tag", "width": 8}, {"Confusion"}),
        ("rnn", {"kind": "series", "width": 8}, {"Confusion"}),
        ("nat", {"width": 8, "layers": 1}, {"Distance from the true text"}),
        ("gnn", {}, {"Confusion"}),
        ("vae", {}, {"Scores"}),
        ("word2vec", {}, {"Loss"}),
    ],
)
def test_every_kind_has_one(family, options, images):
    run = mltk.train(family, epochs=1, **options)
    assert images <= Report(run).images.keys() and "the image" not in Report(run).images
    assert options.get("task") != "tag" or "\nSpan F1 " in Report(run).text
    assert family != "cnn" or "the image" in Report(run, store.MISTAKES).images


@pytest.mark.parametrize("family", ["trees", "auto"])
def test_importance_under_folds_is_measured_on_rows_that_were_not_learnt(family):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(500, 3)), columns=["cause", "idle", "spare"])
    frame["y"] = frame["cause"] + random.normal(size=500)
    # Trees that learn their rows by heart lean on every column there.
    options = {
        "trees": {"learning_rate": 0.3, "min_leaf": 1},
        "auto": {"member": ["trees", "linear"]},
    }
    rises = store.read_record(mltk.train(family, frame, **options[family]).path)["importance"]
    assert rises["cause"] > 0.5 and rises["idle"] == rises["spare"] == 0


def test_slow_importance_says_what_it_left_out(monkeypatch):
    monkeypatch.setattr(importance, "_SECONDS", 1e-6)
    assert "There was time for only the first 1 of 7" in Report(mltk.train("linear")).text


def test_it_is_a_model_card():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"date": pd.date_range("2020-01-01", periods=900)})
    frame["plan"], frame["y"] = random.choice(["basic", "team"], 900), np.arange(900) // 30 % 7 > 4
    frame["y"] = frame["y"] ^ (random.random(900) < 0.05)
    run = mltk.train("trees", frame, task="classify", rounds=100)
    report = Report(run)
    for words in ("95% interval", "On the latest rows by 'date'", "Time matters", "Limits"):
        assert words in report.text
    assert {"Precision and recall", "Lift"} <= report.images.keys()
    count = (frame["plan"][720:] == "team").sum()
    assert f"team{count}" in report.text.partition("By segment")[2]
