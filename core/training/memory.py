"""What a run has learnt and held out, as hashes, so that `--from` never validates on the first."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from mltk.core.contract.reader import Sketch
from mltk.core.data.examples import Examples
from mltk.core.data.fingerprints import NO_TWINS, hashed
from mltk.core.errors import MltkError
from mltk.core.io.table import fold_text, name_key
from mltk.core.onnx.ports import Array, Feeds
from mltk.core.runs import store
from mltk.core.runs.config import read_config
from mltk.core.training.reading import RawData
from mltk.core.training.split import HELD, LEARNT


def _nothing() -> Array:
    return np.zeros(0, np.uint64)


@dataclass(frozen=True)
class Memory:
    learnt: Array = field(default_factory=_nothing)  # Of examples, and of the groups they are in.
    held: Array = field(default_factory=_nothing)
    whole: bool = True  # Whether that is all that it has learnt.

    def to_arrays(self, prefix: str = "") -> Feeds:
        return {prefix + name: np.asarray(values) for name, values in vars(self).items()}

    @staticmethod
    def read(run: Path, prefix: str = "") -> "Memory | None":
        if not (run / store.TRAINED).exists():
            return None
        stored = store.read_arrays(run / store.TRAINED)
        learnt, held, whole = (stored[prefix + name] for name in ("learnt", "held", "whole"))
        return Memory(learnt, held, bool(whole))

    @staticmethod
    def of_run(run: Path, data: RawData, sketch: Sketch) -> "Memory":
        """Return what a run stored, or else work it out from the run's data."""
        if stored := Memory.read(run):
            return stored
        try:
            source = read_config(run / store.CONFIG).get("data") or store.example(run)
            read = data.reader.read_or_sample(source, data.columns, data.task)
            earlier = data.reader.arrange(read, data.task, settled=True)
            held = np.isin(earlier.table.rows, store.read_json(run / store.SPLIT)["valid_rows"])
            held &= not store.read_record(run).get("refitted")
            return Memory().adding(earlier, sketch, ~held, held, data.task.group)
        except MltkError:  # It is gone.
            return Memory(whole=False)

    def adding(
        self, examples: Examples, sketch: Sketch, learnt: Array, held: Array, key: str | None
    ) -> "Memory":
        """Return the memory after training on some of the examples. `key` names their groups."""
        prints, groups = sketch.fingerprints(examples), _hash_groups(examples, key)
        known = np.concatenate([self.learnt, prints[learnt], groups[learnt]])
        known = np.setdiff1d(known, np.uint64(NO_TWINS))
        apart = np.setdiff1d(prints[held], np.append(known, np.uint64(NO_TWINS)))
        return Memory(known, apart, self.whole and examples.rest is None)

    def recall(self, examples: Examples, sketch: Sketch, group: str | None) -> Array:
        """Return LEARNT or HELD for each example that was so, or whose group was; and else 0."""
        prints = sketch.fingerprints(examples)
        learnt = np.isin(prints, self.learnt) | np.isin(_hash_groups(examples, group), self.learnt)
        return np.where(learnt, LEARNT, np.where(np.isin(prints, self.held), HELD, 0))


def _hash_groups(examples: Examples, name: str | None) -> Array:
    table = examples.table
    # A derived column numbers its groups afresh in each file.
    if not (name and table.find(name) in table.layout):
        return np.full(len(table), NO_TWINS, np.uint64)
    texts, codes = table[name].distinct
    return np.take(
        hashed(np.array([f"{name_key(name)}={fold_text(t)}" for t in texts], object)), codes
    )
