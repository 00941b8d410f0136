"""The notebook and the Dask program in examples/."""

import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import mltk

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_the_notebook():
    names = {}
    for cell in json.loads((EXAMPLES / "notebook.ipynb").read_text("utf-8"))["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    assert (names["answers"]["prediction"] == names["species"]).mean() > 0.95
    assert names["drift"].query("drifted")["column"].iloc[0] == "body_mass_g"
    assert "accuracy" in names["run"]._repr_html_()


def test_scoring_a_folder_in_dasks_processes(shop, shop_run):
    pytest.importorskip("dask")
    Path("parts").mkdir()
    shop[:300].to_parquet("parts/0.parquet", index=False)
    shop[300:].to_parquet("parts/1.parquet", index=False)
    subprocess.run(
        [sys.executable, EXAMPLES / "dask/score.py", shop_run, "parts", "out"], check=True
    )
    scored, expected = pd.read_parquet("out"), mltk.load(shop_run).predict(shop)
    assert list(scored["answer_probability_Left"]) == pytest.approx(
        list(expected["probability_Left"]), abs=1e-5
    )
