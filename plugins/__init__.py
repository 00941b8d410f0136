"""All that a plugin may import from mltk. docs/hooks.md describes each name.

A name is imported on first use, so a plugin that keeps torch out of its `__init__.py` is listed
and shows its `--help` at once.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mltk.core.attention import Attention, AttentionSpec, make_attention
    from mltk.core.contract import Description, Event, Example, Graph
    from mltk.core.errors import MltkError, notice
    from mltk.core.heads import Classify, Embed, Generate, Head, Regress
    from mltk.core.hookspecs import hookimpl
    from mltk.core.kinds.graph.shape import GraphShape
    from mltk.core.kinds.image.shape import ImageShape
    from mltk.core.kinds.sequences.adversary import adversarial_loss
    from mltk.core.kinds.sequences.layers import Pooling, SequenceEncoder, real_positions
    from mltk.core.kinds.sequences.shape import (
        LineShape,
        PairShape,
        SequenceShape,
        SeriesShape,
        TextShape,
    )
    from mltk.core.kinds.table.latent import Levels, RowSpace
    from mltk.core.kinds.table.layers import TableEncoder
    from mltk.core.kinds.table.shape import TableShape
    from mltk.core.layers import Dropout
    from mltk.core.options import option
    from mltk.core.readers.source import Source
    from mltk.core.settings import Training
    from mltk.core.training.data import Batch, Dataset
    from mltk.core.training.job import Job
    from mltk.core.training.loop import fit
    from mltk.exports.conformance import assert_conforms
    from mltk.exports.convert import to_onnx
    from mltk.exports.looping import run_loop, to_onnx_loop
    from mltk.exports.teaching import Teacher

__all__ = [
    "Attention",
    "AttentionSpec",
    "Batch",
    "Classify",
    "Dataset",
    "Description",
    "Dropout",
    "Embed",
    "Event",
    "Example",
    "Generate",
    "Graph",
    "GraphShape",
    "Head",
    "ImageShape",
    "Job",
    "Levels",
    "LineShape",
    "MltkError",
    "PairShape",
    "Pooling",
    "Regress",
    "RowSpace",
    "SequenceEncoder",
    "SequenceShape",
    "SeriesShape",
    "Source",
    "TableEncoder",
    "TableShape",
    "Teacher",
    "TextShape",
    "Training",
    "adversarial_loss",
    "assert_conforms",
    "fit",
    "hookimpl",
    "make_attention",
    "notice",
    "option",
    "real_positions",
    "run_loop",
    "to_onnx",
    "to_onnx_loop",
]

_HOMES = {
    "mltk.core.attention": ("Attention", "AttentionSpec", "make_attention"),
    "mltk.core.contract": ("Description", "Event", "Example", "Graph"),
    "mltk.core.errors": ("MltkError", "notice"),
    "mltk.core.heads": ("Classify", "Embed", "Generate", "Head", "Regress"),
    "mltk.core.hookspecs": ("hookimpl",),
    "mltk.core.kinds.graph.shape": ("GraphShape",),
    "mltk.core.kinds.image.shape": ("ImageShape",),
    "mltk.core.kinds.sequences.adversary": ("adversarial_loss",),
    "mltk.core.kinds.sequences.layers": ("Pooling", "SequenceEncoder", "real_positions"),
    "mltk.core.kinds.sequences.shape": (
        "LineShape",
        "PairShape",
        "SequenceShape",
        "SeriesShape",
        "TextShape",
    ),
    "mltk.core.kinds.table.latent": ("Levels", "RowSpace"),
    "mltk.core.kinds.table.layers": ("TableEncoder",),
    "mltk.core.kinds.table.shape": ("TableShape",),
    "mltk.core.layers": ("Dropout",),
    "mltk.core.options": ("option",),
    "mltk.core.readers.source": ("Source",),
    "mltk.core.settings": ("Training",),
    "mltk.core.training.data": ("Batch", "Dataset"),
    "mltk.core.training.job": ("Job",),
    "mltk.core.training.loop": ("fit",),
    "mltk.exports.conformance": ("assert_conforms",),
    "mltk.exports.convert": ("to_onnx",),
    "mltk.exports.looping": ("run_loop", "to_onnx_loop"),
    "mltk.exports.teaching": ("Teacher",),
}

if not TYPE_CHECKING:  # Or a type checker would accept any name.

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(import_module(home), name)
        raise AttributeError(f"module 'mltk.plugins' has no attribute {name!r}")
