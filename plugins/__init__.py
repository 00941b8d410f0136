"""All that a plugin may import from mltk. docs/hooks/ describes each name.

A name is imported on first use, so a plugin that keeps torch out of its `__init__.py` is listed
and shows its `--help` at once.
"""

from typing import TYPE_CHECKING

from mltk.core.lazy import attach

if TYPE_CHECKING:
    from mltk.core.contract.attention import Attention, AttentionSpec, make_attention
    from mltk.core.contract.head import Head, Supervised, Target
    from mltk.core.contract.hookspecs import hookimpl
    from mltk.core.contract.types import Description, Event, Example, Graph, Range
    from mltk.core.data.dataset import Batch, Dataset
    from mltk.core.errors import MltkError, inform, notice
    from mltk.core.io.source import Source
    from mltk.core.io.table import Column
    from mltk.core.onnx.builder import GraphBuilder
    from mltk.core.onnx.ports import Output, Port
    from mltk.core.options import option
    from mltk.core.scoring.plots import OfExamples
    from mltk.core.settings import Training
    from mltk.core.training.dropout import Dropout
    from mltk.core.training.job import Job
    from mltk.core.training.log_scale import LogScale
    from mltk.core.training.loop import fit
    from mltk.core.training.row_weights import as_counts, repeat_rows
    from mltk.exports.checks.conformance import assert_conforms
    from mltk.exports.onnx.convert import to_onnx
    from mltk.exports.onnx.loop import run_loop, to_onnx_loop
    from mltk.exports.onnx.stack import stack_graphs
    from mltk.plugins.encoders.transfer.defaults import fine_tuning
    from mltk.plugins.encoders.transfer.network import PretrainedNetwork
    from mltk.plugins.encoders.transfer.recipe import fine_tune
    from mltk.plugins.families.auto.member_pool import fit_members
    from mltk.plugins.families.auto.members import FittedMember, Member
    from mltk.plugins.heads.classify import Classify
    from mltk.plugins.heads.distillation import Teacher
    from mltk.plugins.heads.embed import Embed
    from mltk.plugins.heads.generate import Generate
    from mltk.plugins.heads.regress import Regress
    from mltk.plugins.kinds.forecast.layers import Forecaster
    from mltk.plugins.kinds.forecast.shape import ForecastShape, forecast_training
    from mltk.plugins.kinds.forecast.training import fit_forecaster
    from mltk.plugins.kinds.graph.shape import GraphShape
    from mltk.plugins.kinds.image.shape import ImageShape
    from mltk.plugins.kinds.sequences.adversarial import adversarial_loss
    from mltk.plugins.kinds.sequences.layers import Pooling, SequenceEncoder, real_positions
    from mltk.plugins.kinds.sequences.shape import (
        LineShape,
        PairShape,
        SequenceShape,
        SeriesShape,
        TextShape,
    )
    from mltk.plugins.kinds.table.latent import Levels, RowSpace
    from mltk.plugins.kinds.table.layers import TableEncoder
    from mltk.plugins.kinds.table.shape import TableShape

__all__ = [
    "Attention",
    "AttentionSpec",
    "Batch",
    "Classify",
    "Column",
    "Dataset",
    "Description",
    "Dropout",
    "Embed",
    "Event",
    "Example",
    "FittedMember",
    "ForecastShape",
    "Forecaster",
    "Generate",
    "Graph",
    "GraphBuilder",
    "GraphShape",
    "Head",
    "ImageShape",
    "Job",
    "Levels",
    "LineShape",
    "LogScale",
    "Member",
    "MltkError",
    "OfExamples",
    "Output",
    "PairShape",
    "Pooling",
    "Port",
    "PretrainedNetwork",
    "Range",
    "Regress",
    "RowSpace",
    "SequenceEncoder",
    "SequenceShape",
    "SeriesShape",
    "Source",
    "Supervised",
    "TableEncoder",
    "TableShape",
    "Target",
    "Teacher",
    "TextShape",
    "Training",
    "adversarial_loss",
    "as_counts",
    "assert_conforms",
    "fine_tune",
    "fine_tuning",
    "fit",
    "fit_forecaster",
    "fit_members",
    "forecast_training",
    "hookimpl",
    "inform",
    "make_attention",
    "notice",
    "option",
    "real_positions",
    "repeat_rows",
    "run_loop",
    "stack_graphs",
    "to_onnx",
    "to_onnx_loop",
]

if not TYPE_CHECKING:  # Or a type checker would accept any name.
    __getattr__, __dir__ = attach(__name__)
