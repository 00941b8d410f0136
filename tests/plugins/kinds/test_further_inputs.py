"""A kind from another package stands beside a table's columns, as text does."""

import re
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from starlette.testclient import TestClient

import mltk

PAGE = Path(__file__).parents[3] / "docs/guides/plugins.md"
COLOURS = re.search(r"```python\n(# colours.*?)```", PAGE.read_text("utf-8"), re.DOTALL)[1]


@pytest.fixture
def shirts(install):
    """A shirt sells if its colour, its review and its price together speak for it."""
    install("colours", "mltk.kinds", "colour", COLOURS, ":KIND")
    random = np.random.default_rng(0)
    rgb, liked = random.integers(256, size=(400, 3), dtype=np.uint8), random.integers(2, size=400)
    price = random.normal(size=400).round(3)
    return pd.DataFrame(
        {
            "shade": [f"#{row.tobytes().hex()}" for row in rgb],
            "price": price,
            "review": np.where(liked, "a lovely shirt", "an awful shirt"),
            "sales": rgb[:, 0] / 100 + 2 * liked - price,
        }
    )


def test_three_kinds_of_input_in_one_file(shirts, cli):
    run = mltk.train("linear", shirts, target="sales", text=["review"], l2=1e-3)
    session = onnxruntime.InferenceSession(mltk.export(run))
    assert {port.name: port.type for port in session.get_inputs()} == {
        "shade": "tensor(uint8)",
        "price": "tensor(float)",
        "review": "tensor(string)",
    }
    feeds = {
        "shade": np.array([[200, 0, 0], [128, 128, 128]], np.uint8),
        "price": np.array([1, 0], np.float32),
        "review": np.array(["a lovely shirt", "an awful shirt"], object),
    }
    expected = pytest.approx([2 + 2 - 1, 1.28], abs=0.1)
    assert session.run(None, feeds)[0] == expected

    rows = [
        {"shade": "#c80000", "price": 1, "review": "a lovely shirt"},
        {"shade": None, "price": 0, "review": "an awful shirt"},
    ]
    for data in (rows, pd.DataFrame(rows)):
        assert mltk.load(run).predict(data)["prediction"].tolist() == expected
    served = TestClient(mltk.make_app(run)).post("/predict", json=rows).json()
    assert [answer["prediction"] for answer in served] == expected
    effects = mltk.load(run).predict(rows, explain=True)
    assert effects["effect_shade"].tolist() == pytest.approx([2 - 1.28, 0], abs=0.02)
    assert "red, green and blue" in cli("inspect", run.path).stdout
    assert mltk.load(run).metadata["packages"]["colour"] == "colours"


@pytest.mark.usefixtures("shirts")
def test_its_flag_joins_those_of_a_table(cli):
    assert "--colour" in cli("train", "mlp", "--help").stdout
    assert "--colour needs a --target" in cli("train", "vae", "--colour", "sex", fails=True).stderr


def test_a_client_never_names_a_file(install):
    """The featurizer is that of the manual, but for reading each colour from a file."""
    source = COLOURS.replace("decodes_requests = True", "").replace("(#[0-9a-f]{6})?", ".*wav")
    source = source.replace('t[1:] or "808080"', 'open(t).read() if t else "808080"')
    install("colours", "mltk.kinds", "colour", source[:-2] + ', suffixes=("wav",))', ":KIND")
    for red in range(40):
        Path(f"{red}.wav").write_text(f"{6 * red:02x}0000")
    table = pd.DataFrame({"shade": [f"{red}.wav" for red in range(40)], "y": np.arange(40) / 10})
    run = mltk.train("linear", table, target="y", l2=1e-3)
    mltk.export(run)
    assert mltk.load(run).predict({"shade": "30.wav"})["prediction"][0] == pytest.approx(3, 0.01)

    client = TestClient(mltk.make_app(run))
    answer = client.post("/predict", json={"shade": [180, 0, 0]}).json()
    assert answer["prediction"] == pytest.approx(3, 0.01)
    for example in ({"shade": "30.wav"}, {"SHADE": "30.wav"}, "30.wav"):
        assert client.post("/predict", json=example).status_code == 422
    assert client.post("/upload", files={"file": ("a.csv", "shade\n30.wav")}).status_code == 415
