"""What holds for every built-in family."""

import ast
import re
from pathlib import Path

import onnxruntime
import pandas as pd
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import mltk
from mltk import plugins
from mltk.core import registry
from mltk.core.contract.family import load_family
from mltk.core.contract.kind import KINDS
from mltk.core.runs.store import example
from mltk.exports.checks.conformance import check

BUILT_IN = [
    e.name for e in registry.entries(registry.FAMILIES).values() if e.package == "mltk-onnx"
]
# Converting a sequence model is slow, so the default run takes small ones, and some of their cases.
SMALL = {
    "auto": {"member": ["trees"], "max_time": 0},
    "rnn": {"width": 16, "embedding": 16, "learning_rate": 0.01},
    "transformer": {"width": 16, "layers": 1, "learning_rate": 0.01},
    "nat": {"width": 16, "layers": 1, "learning_rate": 0.01},
}
QUICK = {
    ("auto", "table", "classify"),
    ("rnn", "text", "classify"),
    ("rnn", "series", "tag"),
    ("transformer", "text", "tag"),
    ("transformer", "series", "regress"),
    ("nat", "text", "generate"),
    ("transformer", "text", "language"),
}
# test_promises.py converts and verifies a stored run of each of these, so here they only train.
STORED = {
    ("mlp", "table", "classify"),
    ("cnn", "image", "classify"),
    ("rnn", "text", "classify"),
    ("rnn", "series", "tag"),
    ("transformer", "text", "language"),
    ("word2vec", "text", "embed"),
    ("gnn", "graph", "classify"),
    ("gnn", "graph", "regress"),
    ("vae", "table", "score"),
}
CASES = [
    (name, kind, task)
    for name in BUILT_IN
    for kind in load_family(name).description.kinds
    for task in load_family(name).tasks(KINDS[kind])
    if kind != "forecast"  # test_forecasts.py has those.
]
VARIANTS = [
    ("mlp", {"bins": 0, "embedding": 0, "widths": (), "learning_rate": 0.02}),
    ("mlp", {"members": 3, "frequency": 0.3, "batch_norm": True}),
    ("linear", {"degree": 3}),
    ("gnn", {"conv": "cheb", "hops": 1, "directed": True}),
    ("rnn", {"layers": 2}),
    ("transformer", {"attention": "cluster", "centroids": True, "task": "tag"}),
    ("transformer", {"attention": "linformer", "task": "generate"}),
    *(("transformer", {"attention": name}) for name in registry.entries(registry.ATTENTION)),
]
# These need --pretrained, --attention cluster or --smiles, and are tested with it.
DEPENDENT = ("freeze", "centroids", "descriptors", "fingerprint", "other_columns")


def switches(name):
    """Each choice of each of a family's options that has a few."""
    for option in load_family(name).options["Network"]:
        for value in option.choices or ((True, False) if option.item is bool else ()):
            if value != option.default and option.name not in DEPENDENT:
                yield name, {option.name: value}


@pytest.mark.parametrize(
    ("name", "kind", "task"),
    [
        pytest.param(
            *case, marks=[pytest.mark.matrix] * (case[1] == "image" and case[2] != "classify")
        )
        for case in CASES
        if case[0] not in SMALL or case in QUICK
    ],
)
@pytest.mark.usefixtures("_also_on_the_oldest_runtime")
def test_keeps_the_contract(name, kind, task):
    options = {"kind": kind, "task": task, **SMALL.get(name, {})}
    for finding in check(load_family(name), options):
        assert not finding.problem, finding.check
        if (name, kind, task) in STORED and finding.check == "a saved run gives the same answers":
            break


@pytest.mark.matrix
@pytest.mark.parametrize("name", sorted({*SMALL, *(name for name, _, _ in STORED)}))
def test_keeps_the_contract_at_full_size(name):
    plugins.assert_conforms(name)


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("name", "options"), VARIANTS + [case for name in BUILT_IN for case in switches(name)], ids=str
)
def test_every_variant_keeps_the_contract(name, options):
    described = load_family(name).description
    one_case = {"kind": described.kinds[0], "task": described.tasks[0]}
    if options.get("method") == "contrastive":  # Its chains need longer than a check's 8 epochs.
        options = options | {"epochs": 40}
    plugins.assert_conforms(name, **(SMALL[name] | one_case if name in SMALL else {}) | options)


@pytest.mark.parametrize("name", BUILT_IN)
def test_declares_build_train_and_export(name):
    assert {"build", "train", "export"} <= set(load_family(name).own_hooks)


@pytest.mark.gpu
@pytest.mark.parametrize("name", BUILT_IN)
def test_on_a_gpu(name):
    run = mltk.train(name, device="cuda")
    scores = run.metrics["valid"]
    for metric in scores.keys() & {"accuracy", "exact_match"}:
        assert scores[metric] > scores["baseline"][metric] + 0.2
    path = mltk.export(run)
    if "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        cpu, gpu = (mltk.load(path, device=d).predict(example(run.path)) for d in ("cpu", "cuda"))
        for answers in (cpu, gpu):
            answers[answers.columns.intersection(["percentile"])] /= 100
        pd.testing.assert_frame_equal(gpu, cpu, atol=1e-4)


def test_built_ins_use_only_what_a_third_party_may():
    folder = Path(plugins.__file__).parent
    examples = Path(__file__).parents[3] / "examples"
    files = {*folder.rglob("*.py"), *examples.glob("mltk-*/**/*.py")} - {folder / "__init__.py"}
    used = set()
    for node in (node for file in files for node in ast.walk(ast.parse(file.read_text("utf-8")))):
        if isinstance(node, ast.Import):
            used |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and not node.level:
            used |= {f"{node.module}.{alias.name}" for alias in node.names}
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) == "plugins":
            used.add(f"mltk.plugins.{node.attr}")
    siblings = re.compile(r"mltk\.plugins\.(kinds|encoders|heads|families)\.")
    ours = {name for name in used if name.split(".")[0] == "mltk" and not siblings.match(name)}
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
