"""Third parties' plugins: finding them, and keeping a broken one from the rest."""

from pathlib import Path

import pytest

import mltk
from mltk import MltkError
from mltk.core.contract.family import load_family

FAMILY = """
from torch import nn
from mltk.plugins import TableEncoder, hookimpl

class Network(nn.Module):
    def __init__(self, shape, outputs):
        super().__init__()
        self.encoder = TableEncoder(shape)
        self.layer = nn.Linear(self.encoder.width, outputs)

    def forward(self, numbers, categories):
        return self.layer(self.encoder(numbers, categories))

@hookimpl
def mltk_build(shape, head):
    return Network(shape, head.outputs)
"""
OPTIONS = """
from dataclasses import dataclass
from mltk.plugins import Description

@dataclass(frozen=True)
class Options:
    {}

@hookimpl
def mltk_describe():
    return Description(options=Options)
"""


def listed(cli):
    return {plugin["name"]: plugin for plugin in cli("plugins", "--json").json()}


def test_one_hook_is_enough_and_the_file_outlives_the_package(install, cli, penguins):
    uninstall = install("mltk-tiny", "mltk.families", "tiny", FAMILY)
    found = listed(cli)["tiny"]
    assert (found["hooks"], found["package"], found["error"]) == (["build"], "mltk-tiny", None)
    cli("train", "tiny", "--epochs", 2, "--onnx")
    uninstall()
    assert "Install the package mltk-tiny" in cli("export", "--onnx", fails=True).stderr
    assert len(mltk.load("runs/tiny-penguins").predict(penguins)) == len(penguins)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import a_package_that_is_absent", "ModuleNotFoundError"),
        ("def broken(:", "SyntaxError"),
        ("raise SystemExit(3)", "SystemExit"),
        ("", "no mltk_build"),
        (FAMILY + "MLTK_API = 2", "written for plugin API 2"),
        (FAMILY.replace("mltk_build", "mltk_biuld"), "Did you mean 'mltk_build'"),
        (FAMILY + "@hookimpl\ndef train(job): ...", "unknown hook 'train'"),
        (FAMILY + "def mltk_train(job): ...", "mltk_train without @hookimpl"),
        (FAMILY + "@hookimpl\ndef mltk_train(data): ...", "does not fit a hook"),
        (FAMILY + "@hookimpl\ndef mltk_describe(): return {}", "must return a Description"),
        (FAMILY + "@hookimpl\ndef mltk_train(job=None): ...", "a default. Remove it"),
        (FAMILY + OPTIONS.format("pass").replace("options=Options", "data={}"), "be a function"),
        (FAMILY + OPTIONS.format("resume: int = 3"), "--resume is one of mltk's own"),
        (FAMILY + OPTIONS.format("size: int"), "needs a default"),
        (FAMILY + OPTIONS.format("size: dict = None"), "Use bool, int"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_broken_plugin_is_reported_and_the_rest_work(install, cli, source, message):
    install("mltk-bad", "mltk.families", "bad", source)
    plugins = listed(cli)
    assert message in plugins["bad"]["error"] and plugins["mlp"]["error"] is None
    assert message in cli("train", "bad", fails=True).stderr
    assert "Does not load" in cli("train", "--help").stdout


def test_two_plugins_with_one_name(install):
    install("mltk-one", "mltk.families", "twin", FAMILY)
    install("mltk-two", "mltk.families", "twin", FAMILY)
    with pytest.raises(MltkError, match="mltk-one and mltk-two"):
        load_family("twin")


def test_a_train_hook_that_returns_nothing_replaces_the_default(install):
    install("mltk-idle", "mltk.families", "idle", FAMILY + "@hookimpl\ndef mltk_train(job): ...")
    assert mltk.train("idle").history == []


def test_a_hook_may_fit_twice_and_be_resumed_in_the_second(install, monkeypatch):
    hooks = """
import os
from mltk.plugins import fit

@hookimpl
def mltk_train(job):
    job.model.layer.weight.requires_grad_(False)
    fit(job)
    job.model.requires_grad_(True)
    fit(job)

@hookimpl
def mltk_event(event):
    if event.values.get("epoch") == 5 and os.environ.pop("STOP", None):
        raise KeyboardInterrupt
"""
    install("mltk-twice", "mltk.families", "twice", FAMILY + hooks)
    whole = mltk.train("twice", epochs=3)
    monkeypatch.setenv("STOP", "1")
    with pytest.raises(KeyboardInterrupt):
        mltk.train("twice", epochs=3)
    resumed = mltk.train("twice", resume=True)
    assert [line["epoch"] for line in resumed.history] == [1, 2, 3, 4, 5, 6]
    assert resumed.metrics == whole.metrics


def test_options_become_flags(install, cli):
    source = FAMILY + OPTIONS.format("gate_sizes: tuple[int, ...] = (1, 2)\n    gated: bool = True")
    install("mltk-gate", "mltk.families", "gate", source)
    assert "--gate-sizes N,..." in cli("train", "gate", "--help").stdout
    cli("train", "gate", "--gate-sizes", "3,4", "--no-gated", "--epochs", 1, "--out", "run")
    config = "".join(Path("run/config.toml").read_text("utf-8").split())
    assert "gate_sizes=[3,4,]gated=false" in config


def test_a_plugin_file_is_never_imported_unasked(cli):
    Path("mine.py").write_text(FAMILY + "open('imported', 'w').close()")
    cli("train", "mine", "--epochs", 1, "--plugin", "mine.py")
    Path("imported").unlink()
    Path("mine.py").touch()
    for command in (["export", "--onnx"], ["bench", "runs/mine-penguins"]):
        assert "mine.py. If you trust" in cli(*command, fails=True).stderr
    assert not Path("imported").exists()
    cli("export", "--onnx", "--plugin", "mine.py")
    assert mltk.load("runs/mine-penguins").metadata["family"] == "mine"


def test_a_listener_hears_everything_and_a_failing_one_stops_nothing(install, caplog):
    hook = "from mltk.plugins import hookimpl\nheard = []\n@hookimpl\ndef mltk_event(event):\n    "
    install("mltk-ear", "mltk.listeners", "ear", hook + "heard.append(event.name)")
    install("mltk-deaf", "mltk.listeners", "deaf", hook + "1 / 0")
    mltk.export(mltk.train("mlp", epochs=2))
    import mltk_ear

    assert mltk_ear.heard == ["start", "epoch", "epoch", "end", "export"]
    assert caplog.text.count("ZeroDivisionError") == 2  # Once in training, once in exporting.


@pytest.mark.parametrize(
    "body",
    [
        "return pd.read_feather(source.path)",
        "f = pd.read_feather(source.path); return [f.columns, *f.values]",
    ],
)
def test_a_reader_for_another_format(install, penguins, mass_run, body):
    source = f"import pandas as pd\ndef read(source):\n    {body}"
    install("mltk-feather", "mltk.readers", "feather", source, ":read")
    penguins.to_feather("p.feather")
    model = mltk.load(mass_run)
    assert model.predict("p.feather").equals(model.predict(penguins))
