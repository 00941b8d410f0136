"""Tests a kind of data: `mltk check --data-kind`. The built-in kinds pass the same checks."""

import functools
import inspect
import json
import os
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import product, starmap
from pathlib import Path
from typing import Any

import numpy as np

from mltk.core.contract.kind import KINDS
from mltk.core.contract.preprocessor import Lexicon
from mltk.core.contract.rows import RowPreprocessor
from mltk.core.errors import MltkError
from mltk.core.files import temporary_folder
from mltk.core.io.tables import read_blocks
from mltk.core.onnx.builder import ports
from mltk.core.onnx.ports import Feeds, tensor_difference
from mltk.core.runs import store
from mltk.core.runs.spec import read_inputs
from mltk.core.settings import ReadOptions
from mltk.exports.checks.attention import Step
from mltk.exports.checks.conformance import Case, Finding, assert_passed, plain_families, run_steps
from mltk.exports.onnx.assemble import Assembly
from mltk.exports.onnx.pipeline import export
from mltk.exports.runtime.model import Model

_TOLERANCE = 1e-3
_WITHOUT_TORCH = """
import sys, mltk
model = mltk.load(sys.argv[1], device="cpu")
model.predict(sys.argv[2])
model.adapter.answer(model.adapter.items([model.adapter.example()]), model.call)
sys.exit("It imported torch." if "torch" in sys.modules else 0)
"""


def assert_kind_conforms(name: str) -> None:
    """Raise an AssertionError that lists whatever `mltk check --data-kind NAME` would find."""
    __tracebackhide__ = True
    assert_passed(lambda: check_kind(name))


def check_kind(name: str) -> Iterator[Finding]:
    """Check each level of answers that a kind has, on its example, with a family that takes it."""
    if not (kind := KINDS[name]).levels:
        raise MltkError(f"The kind '{name}' has no `levels`, and so no example to check it on.")
    able = [(f, task) for f in plain_families() if name in f.kinds for task in f.tasks(kind)]
    for level in kind.levels:
        if not (own := [(f, task) for f, task in able if f.heads[task].level == level]):
            raise MltkError(
                f"No installed family takes the kind '{name}' at the level '{level}'. "
                "Say whose tensors it `gives`, or write a family for it."
            )
        (family, task), home = own[0], inspect.getfile(kind.load("preprocessor", level))
        with temporary_folder() as folder:
            case = _KindCase(family, {"kind": name, "task": task}, folder)
            yield from run_steps(name, task, case.steps(), Path(home).with_name("__init__.py"))


class _KindCase(Case):
    def steps(self) -> list[Step]:
        return [
            ("its example is read and fitted", lambda: self.prepared, True),
            ("the preprocessor is stored whole", self.is_stored, True),
            ("the graph takes the inputs that it lists", self.inputs_are_listed, True),
            *super().steps(),
            ("training's tensors are the graph's", self.tensors_agree, False),
            ("a verified file is written", lambda: self.model, True),
            ("predict gives the file's answers", self.predict_agrees, False),
            ("the adapter gives the file's answers", self.adapter_agrees, False),
            ("the inspector shows it", self.inspector_shows, False),
            ("predicting needs no torch", self.needs_no_torch, False),
        ]

    @functools.cached_property
    def model(self) -> Model:
        return Model(export(self.run), "cpu")

    @functools.cached_property
    def one(self) -> Feeds:
        """The file's inputs for the first validation example."""
        preprocessor = self.prepared.spec.preprocessor
        sample = preprocessor.sample(self.prepared.valid.take(np.arange(1)))
        return preprocessor.batching.take(sample, np.arange(1))

    def is_stored(self) -> None:
        spec = self.prepared.spec
        stored = read_inputs(json.loads(json.dumps(spec.to_json()))).preprocessor
        if stored != spec.preprocessor or stored.to_onnx() != spec.preprocessor.to_onnx():
            raise MltkError(
                "The preprocessor changes when stored. Give it typed fields that JSON can hold."
            )

    def inputs_are_listed(self) -> None:
        preprocessor = self.prepared.spec.preprocessor
        if (taken := ports(preprocessor.to_onnx().graph.input)) != preprocessor.inputs:
            raise MltkError(f"`inputs` is {preprocessor.inputs}, and the graph takes {taken}.")

    def tensors_agree(self) -> None:
        preprocessor = self.prepared.spec.preprocessor
        if not preprocessor.batching.stacks or isinstance(preprocessor, Lexicon):
            return  # An example is then no row of training's tensors.
        learnt = self.prepared.datasets["valid"].batch([0]).inputs.as_dict()
        for name, values in Assembly(self.trained).tensors(self.one).items():
            own = learnt[name].numpy() if name in learnt else np.zeros(0)
            if own.shape != values.shape or not _agree({name: own}, {name: values}):
                raise MltkError(f"`transform` does not give the graph's '{name}'. Run the graph.")

    def predict_agrees(self) -> None:
        """Decoded with all the others, an example must get the answer that it gets alone."""
        stream = self.model.stream_answers(store.example(self.run.path), (), {})
        pairs = product(self._unpadded(self.model.call(self.one)), _rows(o for _, o in stream))
        if self.model.spec.preprocessor.follows_rows and not any(starmap(_agree, pairs)):
            raise MltkError(
                "An example gets another answer from `predict` than from the file. Decode it alike "
                "in `stream` and in `sample`, and apart from the other rows."
            )

    def adapter_agrees(self) -> None:
        adapter, call = self.model.adapter, self.model.call
        example, *_ = json.loads(
            json.dumps([adapter.example(), adapter.json_schema(), adapter.fields()])
        )

        def first(examples: list[Any]) -> Feeds:
            return _rows([adapter.answer(adapter.items(examples), call)])[0]

        adapter.check(self.one)
        expected, others = self._unpadded(call(self.one))[0], [example] * 2
        pairs = [(self._unpadded(adapter.answer_tensors(self.one, call))[0], expected)]
        if isinstance(preprocessor := self.model.spec.preprocessor, RowPreprocessor):
            table = next(read_blocks(store.example(self.run.path), ReadOptions())).take(
                np.arange(1)
            )
            row = {name: table[name].texts()[0] for name in table.cells}
            with suppress(Exception):  # Its JSON need not be a row of the data,
                pairs.append((first([row]), _rows([call(preprocessor.decode(table))])[0]))
        with suppress(Exception):  # nor the file's inputs.
            own = {name: values.tolist()[0] for name, values in self.one.items()}
            pairs.append((first([own]), expected))
            others.append(own)
        pairs.append((first([example, *others]), first([example])))
        if not all(starmap(_agree, pairs)):
            raise MltkError("The adapter's answer is not the file's, or depends on its batch.")

    def _unpadded(self, outputs: Feeds) -> list[Feeds]:
        return _rows([self.model.spec.preprocessor.batching.unpad(self.one, outputs)])

    def inspector_shows(self) -> None:
        inspector, valid = self.prepared.spec.inspector, self.prepared.datasets["valid"]
        inspector.describe_inputs()
        inspector.preview(self.prepared.valid)
        names, values = inspector.features(valid.batch([0, 1]))
        if values.shape[1:] != (len(names),):
            raise MltkError(f"`features` gives {len(names)} names for {list(values.shape)}.")

    def needs_no_torch(self) -> None:
        paths = [self.model.path, store.example(self.run.path)]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        command = [sys.executable, "-c", _WITHOUT_TORCH, *map(str, paths)]
        done = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
        if done.returncode:
            cause = done.stderr.strip().rpartition("\n")[2]
            raise MltkError(f"{cause} Import torch only inside the methods that train.")


def _rows(blocks: Iterable[Feeds]) -> list[Feeds]:
    """Return each answer as a batch of one."""
    return [
        {name: values[row : row + 1] for name, values in block.items()}
        for block in blocks
        for row in range(len(next(iter(block.values()))))
    ]


def _agree(found: Feeds, expected: Feeds) -> bool:
    """Compare the outputs whose shapes are the same. Others, such as tokens, follow their batch."""
    alike = {name: v for name, v in expected.items() if found[name].shape == v.shape}
    return bool(alike) and tensor_difference(found, alike) < _TOLERANCE
