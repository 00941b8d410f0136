"""`report.html`."""

import base64
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import mltk
from mltk.core import runs
from mltk.core.report import charts, page

MARKUP = "<script>$a_$</script><!--/export-->"


@pytest.fixture(autouse=True)
def _with_reports(write_report, monkeypatch):
    monkeypatch.setattr(page, "write", write_report)


class Report(HTMLParser):
    def __init__(self, run):
        super().__init__()
        self.tags, self.text, self.images = set(), "", {}
        self.feed((run.path / "report.html").read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        named = dict(attributes)
        assert "href" not in named and named.get("src", "data:").startswith("data:")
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
    drawn, bars = {}, charts.bars
    monkeypatch.setattr(
        charts, "bars", lambda axes, found, label: [drawn.update(found), bars(axes, found, label)]
    )
    run = mltk.train("linear", frame)
    report = Report(run)
    assert "script" not in report.tags and MARKUP in report.text and "None yet" in report.text
    assert drawn[MARKUP] > 0.2 > 0.02 > abs(drawn["idle"])
    assert "<b>$日本_$\\x01" in report.words("Confusion") and "Calibration" in report.images

    held_out = frame.iloc[runs.read_json(run.path / "split.json")["valid_rows"]]
    answers = mltk.load(mltk.export(run)).predict(held_out)
    for count in pd.crosstab(held_out["y"], answers["prediction"]).to_numpy().ravel():
        assert str(count) in report.words("Confusion")
    sure = answers.iloc[:, 1:].max(axis=1)[answers["prediction"] != held_out["y"]]
    assert re.search(
        rf"{MARKUP.replace('$', '[$]')}[^.]*{sure.max():.4f}{sure.idxmax()}", report.text
    )

    mltk.diagnose(run, data=frame)
    report = Report(run)
    assert "Diagnosis: good" in report.text and "differs from torch" in report.text
    assert "script" not in report.tags and "None yet" not in report.text


@pytest.mark.parametrize(
    ("family", "options", "images"),
    [
        ("mlp", {"task": "regress"}, {"Residuals", "Importance", "Loss", "Learning rate"}),
        ("cnn", {"widths": [4]}, {"Confusion", "the image"}),
        ("rnn", {"task": "tag", "width": 8}, {"Confusion"}),
        ("rnn", {"kind": "series", "width": 8}, {"Confusion"}),
        ("nat", {"width": 8, "layers": 1}, {"Distance from the true text"}),
        ("gnn", {}, {"Confusion"}),
        ("vae", {}, {"Scores"}),
        ("word2vec", {}, {"Loss"}),
    ],
)
def test_every_kind_has_one(family, options, images):
    assert images <= Report(mltk.train(family, epochs=1, **options)).images.keys()
