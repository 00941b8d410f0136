"""A network that is a function, or a file beside others, and no package."""

from pathlib import Path

import pytest
from torch import nn

import mltk
from mltk.core.contract import from_code
from mltk.plugins import TableEncoder


class Net(nn.Module):
    def __init__(self, shape, head):
        super().__init__()
        self.encoder = TableEncoder(shape)
        self.last = nn.Linear(self.encoder.width, head.outputs)

    def forward(self, numbers, categories):
        return self.last(self.encoder(numbers, categories))


def test_another_process_needs_the_class_again(penguins):
    run = mltk.train(Net, penguins, target="species", epochs=2)
    assert len(run.predict(penguins)) == len(penguins)
    from_code.BUILDERS.clear()
    with pytest.raises(mltk.MltkError, match="pass plugin=Net"):
        mltk.export(run)
    assert mltk.load(mltk.export(run, plugin=Net)).metadata["family"] == "Net"


def test_compare_takes_a_file_that_imports_its_neighbour(cli, penguins, monkeypatch):
    monkeypatch.syspath_prepend("elsewhere")  # So that the path is put back.
    Path("nets").mkdir()
    Path("nets/neighbour_net.py").write_text(Path(__file__).read_text("utf-8"))
    Path("nets/mine.py").write_text(
        "from neighbour_net import Net\nfrom mltk.plugins import hookimpl\n"
        "@hookimpl\ndef mltk_build(shape, head):\n    return Net(shape, head)\n"
    )
    penguins.to_csv("p.csv", index=False)
    flags = "--target species --family gaussian --folds 2 --epochs 2 --json --plugin nets/mine.py"
    rows = {
        row["family"]: row for row in cli("compare", "p.csv", *flags.split()).json()["candidates"]
    }
    assert {name: len(row["scores"]) for name, row in rows.items()} == {"mine": 2, "gaussian": 2}
    assert "--plugin" in rows["mine"]["command"]
