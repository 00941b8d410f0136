"""What holds for every built-in family."""

import ast
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import mltk
from mltk import plugins
from mltk.core import registry
from mltk.core.family import load_family
from mltk.core.runs import EXAMPLE

BUILT_IN = [
    e.name for e in registry.entries(registry.FAMILIES).values() if e.package == "mltk-onnx"
]
CASES = [(name, task) for name in BUILT_IN for task in load_family(name).description.tasks]
VARIANTS = [
    ("mlp", {"bins": 0, "embedding": 0, "widths": (), "learning_rate": 0.02}),
    ("linear", {"degree": 3}),
]


def switches(name):
    """Each choice of each of a family's options that has a few."""
    for option in load_family(name).options["Network"]:
        for value in option.choices or ((True, False) if option.item is bool else ()):
            if value != option.default:
                yield name, {option.name: value}


@pytest.mark.parametrize(("name", "task"), CASES)
def test_keeps_the_contract(name, task):
    plugins.assert_conforms(name, task=task)


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("name", "options"), VARIANTS + [case for name in BUILT_IN for case in switches(name)], ids=str
)
def test_every_variant_keeps_the_contract(name, options):
    plugins.assert_conforms(name, **options)


@pytest.mark.parametrize("name", BUILT_IN)
def test_declares_build_train_and_export(name):
    assert {"build", "train", "export"} <= set(load_family(name).own_hooks)


@pytest.mark.gpu
@pytest.mark.parametrize("name", BUILT_IN)
def test_on_a_gpu(name):
    run = mltk.train(name, device="cuda")
    scores = run.metrics["valid"]
    assert scores["accuracy"] > scores["baseline"]["accuracy"] + 0.2
    path = mltk.export(run)
    if "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        cpu, gpu = (mltk.load(path, device=d).predict(run.path / EXAMPLE) for d in ("cpu", "cuda"))
        np.testing.assert_allclose(
            gpu.filter(like="probability"), cpu.filter(like="probability"), atol=1e-4
        )


def test_built_ins_use_only_what_a_third_party_may():
    folder = Path(plugins.__file__).parent
    examples = Path(__file__).parents[2] / "examples"
    files = {*folder.rglob("*.py"), *examples.rglob("*.py")} - {folder / "__init__.py"}
    used = set()
    for node in (node for file in files for node in ast.walk(ast.parse(file.read_text()))):
        if isinstance(node, ast.Import):
            used |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and not node.level:
            used |= {f"{node.module}.{alias.name}" for alias in node.names}
        elif isinstance(node, ast.Attribute):
            assert not node.attr.startswith("_") or node.attr.startswith("__"), ast.unparse(node)
            if ast.unparse(node.value) == "plugins":
                used.add(f"mltk.plugins.{node.attr}")
    ours = {name for name in used if name.split(".")[0] == "mltk"}
    assert len(ours) > 10
    assert ours <= {"mltk.plugins", *(f"mltk.plugins.{name}" for name in plugins.__all__)}


@pytest.mark.parametrize("module", [mltk, plugins])
def test_every_public_name_loads(module):
    assert [getattr(module, name) is not None for name in module.__all__] == [True] * len(
        module.__all__
    )


def test_tensorboard_reads_what_the_listener_wrote(shop_run):
    events = EventAccumulator(str(shop_run.path / "tensorboard")).Reload()
    curve = [(point.step, point.value) for point in events.Scalars("valid_loss")]
    assert curve == [
        (line["epoch"], pytest.approx(line["valid_loss"])) for line in shop_run.history
    ]
    assert events.Scalars("valid/auc")[0].value == pytest.approx(shop_run.metrics["valid"]["auc"])
