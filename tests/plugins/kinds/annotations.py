"""Reads labelled photos as training does, for the tests of boxes and masks."""

import json

import numpy as np

from mltk.core.contract.family import load_family
from mltk.core.errors import recording
from mltk.core.training.config import resolve_config
from mltk.core.training.prepare import prepare
from mltk.core.training.reading import read_data


def config(data, **options):
    return resolve_config(load_family("cnn"), {"data": data, **options}, None)


def read(data, **options):
    """Return the task, each photo's labels by its name, and all that was said."""
    with recording() as said:
        raw = read_data(config(data, **options), fresh=True)
    cells = map(json.loads, raw.examples.table[raw.task.target].texts())
    splits = ["train"] * len(raw.examples) if raw.examples.split is None else raw.examples.split
    rows = zip(raw.examples.items, cells, splits, strict=True)
    labels = {photo.stem: cell for photo, cell, split in rows if split == "train"}
    return raw.task.task, labels, " ".join(said)


def masks(data, made, **options):
    """Return the legend, each photo's mask in the file's numbers or -1, and all that was said."""
    with recording() as said:
        legend = prepare(config(data, **options)).spec.head.legend
    numbers = np.array([*legend.numbers, -1])
    return (
        legend,
        [numbers[legend.load(c)] for c in read(data, **options)[1].values()],
        " ".join(said),
    )


def boxes_of(made):
    return {name: sorted([*box, 0] for box in boxes) for name, _, boxes in made}
