"""What a release must keep: stored runs and files open, and public names stay."""

import inspect
import json
import shutil
import subprocess
from pathlib import Path

import click
import numpy as np
import pandas as pd
import pytest
import torch

import mltk
from mltk import plugins
from mltk.cli.main import COMMANDS, main
from mltk.core import hookspecs, registry, runs
from mltk.core.family import HOOKS, load_family
from mltk.core.sessions import Session
from mltk.core.trained import load_trained
from mltk.exports.assemble import Assembly

HERE = Path(__file__).parent
STORED = sorted(path.parent for path in HERE.glob("stored/format-*/*/answers.json"))
SURFACE = HERE / "stored/surface.txt"
NODE = HERE.parent / "examples/node"


def named(run):
    return f"{run.parent.name}/{run.name}"


def assert_stored_answers(model, run):
    wanted = pd.DataFrame(json.loads((run / "answers.json").read_text()))
    found = mltk.load(model).predict(runs.example(run)).head(len(wanted))
    pd.testing.assert_frame_equal(found, wanted, check_dtype=False, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("run", STORED, ids=named)
def test_a_stored_file_and_its_run_give_the_stored_answers(run):
    assert_stored_answers(run / runs.MODEL, run)
    trained = load_trained(run)
    assembly, head = Assembly(trained), trained.blueprint.head
    feeds = assembly.take(np.arange(assembly.count))
    with torch.no_grad():
        outputs = trained.model(*map(torch.from_numpy, assembly.tensors(feeds).values()))
    answers = head.answers(outputs.numpy()), Session((run / runs.MODEL).read_bytes()).run(feeds)
    assert (
        head.difference(*(trained.blueprint.schema.unpadded(feeds, a) for a in answers[::-1]))
        < 1e-4
    )
    assert mltk.Run(run).metrics == mltk.load(run).metadata["metrics"]


@pytest.mark.matrix
@pytest.mark.parametrize("run", STORED, ids=named)
def test_a_stored_run_exports_again(run):
    assert_stored_answers(mltk.export(shutil.copytree(run, "run")), run)


@pytest.mark.skipif(not (NODE / "node_modules").exists(), reason="run npm install in examples/node")
@pytest.mark.parametrize("run", STORED, ids=named)
def test_node_gives_the_same_answers(run):
    feeds = Assembly(load_trained(run)).take(np.arange(3))
    listed = {
        name: np.where(pd.isna(values), None, values).tolist() for name, values in feeds.items()
    }
    Path("inputs.json").write_text(json.dumps(listed))
    command = ["node", NODE / "predict.js", run / runs.MODEL, "inputs.json"]
    found = json.loads(subprocess.check_output(command))
    for name, wanted in Session((run / runs.MODEL).read_bytes()).run(feeds).items():
        values = wanted.ravel().tolist()
        assert found[name] == (
            values if wanted.dtype == object else pytest.approx(values, abs=1e-3)
        )


def python_names():
    def arguments(name, function):
        found = [
            p
            for p in inspect.signature(function).parameters.values()
            if p.name[0] != "_" and p.name != "self"
        ]
        return [
            name,
            *(
                f"{name}({p.name if p.kind >= p.VAR_POSITIONAL else f'{n}: {p.name}'})"
                for n, p in enumerate(found)
            ),
        ]

    public = {f"{m.__name__}.{n}": getattr(m, n) for m in (mltk, plugins) for n in m.__all__}
    public |= {f"mltk_{hook}": getattr(hookspecs, f"mltk_{hook}") for hook in HOOKS}
    for name, value in public.items():
        plain = inspect.isfunction(value) or (inspect.isclass(value) and "__init__" in vars(value))
        yield from arguments(name, value) if plain else [name]
    for name, method in vars(mltk.Model).items():
        if inspect.isfunction(method) and name[0] != "_":
            yield from arguments(f"mltk.Model.{name}", method)


def flags():
    context = click.Context(main)
    for name in COMMANDS:
        command = main.get_command(context, name)
        yield f"mltk {name}"
        yield from (f"mltk {name} {o}" for p in command.params for o in p.opts if o[0] == "-")
    for entry in registry.entries(registry.FAMILIES).values():
        if entry.package == "mltk-onnx":
            command = main.get_command(context, "train").get_command(context, entry.name)
            own = {option.flag for option in load_family(entry.name).options["Network"]}
            yield f"mltk train {entry.name}"
            for flag in (o for p in command.params for o in p.opts if o[0] == "-"):
                yield f"mltk train {entry.name if flag in own else 'FAMILY'} {flag}"
            yield from (f"mltk export {o.flag}" for o in load_family(entry.name).export_options)
    yield from (f"attention {name}" for name in registry.entries(registry.ATTENTION))


def test_the_public_surface():
    """Lines may be added to the file. One that is there has been released, and stays."""
    routes = (
        f"{'POST' if 'POST' in r.methods else 'GET'} {r.path}"
        for r in mltk.make_app(STORED[0]).routes
    )
    now, released = {*python_names(), *flags(), *routes}, set(SURFACE.read_text().splitlines())
    assert not released - now, "A program that uses these would break."
    assert not now - released, f"If these are meant to be public, add them to {SURFACE.name}."
