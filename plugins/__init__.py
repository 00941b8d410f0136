"""All that a plugin may import from mltk. docs/reference/plugin-api.md describes them.

A name is imported on first use, so a plugin that keeps torch out of its `__init__.py` is listed
and shows its `--help` at once.
"""

from typing import TYPE_CHECKING

from mltk.core.lazy import attach

if TYPE_CHECKING:
    from mltk.core.contract.adapter import (
        CELL_SCHEMA as CELL_SCHEMA,
        MAX_CELLS as MAX_CELLS,
        MAX_POSITIONS as MAX_POSITIONS,
        Adapter as Adapter,
        Json as Json,
        Reference as Reference,
        array_schema as array_schema,
        input_of as input_of,
        object_schema as object_schema,
    )
    from mltk.core.contract.attention import (
        Attention as Attention,
        AttentionSpec as AttentionSpec,
        make_attention as make_attention,
    )
    from mltk.core.contract.batching import (
        Batching as Batching,
        Runner as Runner,
        run_each as run_each,
        run_in_parts as run_in_parts,
    )
    from mltk.core.contract.encoder import (
        Encoder as Encoder,
        FeatureInfo as FeatureInfo,
        build_encoder as build_encoder,
        find_encoder as find_encoder,
        load_encoder as load_encoder,
    )
    from mltk.core.contract.featurizer import (
        Features as Features,
        Featurizer as Featurizer,
        Grouping as Grouping,
        Timeline as Timeline,
    )
    from mltk.core.contract.head import Head as Head, Supervised as Supervised, Target as Target
    from mltk.core.contract.hookspecs import hookimpl as hookimpl
    from mltk.core.contract.inspector import Inspector as Inspector, text_columns as text_columns
    from mltk.core.contract.kind import (
        KINDS as KINDS,
        Components as Components,
        Kind as Kind,
        Recipe as Recipe,
        featurizers as featurizers,
    )
    from mltk.core.contract.layout import Layout as Layout, constant as constant
    from mltk.core.contract.preprocessor import (
        Invertible as Invertible,
        Lexicon as Lexicon,
        Preprocessor as Preprocessor,
        Pupil as Pupil,
    )
    from mltk.core.contract.published import (
        Checkpoint as Checkpoint,
        EncoderSpec as EncoderSpec,
        Origin as Origin,
    )
    from mltk.core.contract.reader import Reader as Reader, Sketch as Sketch
    from mltk.core.contract.rows import RowPreprocessor as RowPreprocessor
    from mltk.core.contract.scorer import (
        Charts as Charts,
        MeanMetric as MeanMetric,
        Metrics as Metrics,
        Scorer as Scorer,
    )
    from mltk.core.contract.tasks import load_head as load_head
    from mltk.core.contract.types import (
        Backbone as Backbone,
        Description as Description,
        Event as Event,
        Example as Example,
        Graph as Graph,
        Range as Range,
    )
    from mltk.core.data.dataset import (
        Batch as Batch,
        Dataset as Dataset,
        Tensors as Tensors,
        as_array as as_array,
    )
    from mltk.core.data.examples import (
        Block as Block,
        Examples as Examples,
        evenly_spaced as evenly_spaced,
        with_layout as with_layout,
    )
    from mltk.core.data.fingerprints import (
        NO_TWINS as NO_TWINS,
        connected as connected,
        first_equal as first_equal,
        hashed as hashed,
    )
    from mltk.core.data.privacy import (
        BY_ROWS as BY_ROWS,
        MIN_ROWS as MIN_ROWS,
        Privacy as Privacy,
        is_address as is_address,
    )
    from mltk.core.data.profile import Bounds as Bounds
    from mltk.core.data.ragged import (
        Ragged as Ragged,
        length_mask as length_mask,
        records as records,
    )
    from mltk.core.data.supervision import (
        Supervision as Supervision,
        distinct_columns as distinct_columns,
    )
    from mltk.core.data.task import (
        DISCRETE as DISCRETE,
        Level as Level,
        RunLoader as RunLoader,
        TargetType as TargetType,
        Task as Task,
    )
    from mltk.core.data.views import Joined as Joined, Relabelled as Relabelled
    from mltk.core.errors import (
        CellError as CellError,
        InputError as InputError,
        LimitError as LimitError,
        MltkError as MltkError,
        check_limit as check_limit,
        command_line as command_line,
        counted as counted,
        error_summary as error_summary,
        format_value as format_value,
        inform as inform,
        is_informing as is_informing,
        listing as listing,
        notice as notice,
        quoted as quoted,
        silenced as silenced,
        suggestion as suggestion,
    )
    from mltk.core.files import (
        files_in as files_in,
        is_data as is_data,
        temporary_folder as temporary_folder,
    )
    from mltk.core.io.categories import (
        ID_NAME as ID_NAME,
        NUMBER_PATTERN as NUMBER_PATTERN,
        Matcher as Matcher,
        count_categories as count_categories,
        in_order as in_order,
    )
    from mltk.core.io.date_numbers import find_number_format as find_number_format
    from mltk.core.io.dates import (
        PERIOD_PATTERN as PERIOD_PATTERN,
        TIME_OF_DAY as TIME_OF_DAY,
        Dates as Dates,
        full_year as full_year,
        looks_like_date as looks_like_date,
        read_dates as read_dates,
        utc_offset as utc_offset,
    )
    from mltk.core.io.delimited import MAX_CELL as MAX_CELL
    from mltk.core.io.iso_dates import DateInput as DateInput
    from mltk.core.io.labelling import bookkeeping_columns as bookkeeping_columns
    from mltk.core.io.labels import (
        SEPARATORS as SEPARATORS,
        as_class as as_class,
        as_classes as as_classes,
        check_flat as check_flat,
        find_separator as find_separator,
        flagged_positions as flagged_positions,
        has_labels as has_labels,
        holds_labels as holds_labels,
        is_vector as is_vector,
        split_known as split_known,
        split_labels as split_labels,
        vector_width as vector_width,
    )
    from mltk.core.io.large import read_or_sample as read_or_sample
    from mltk.core.io.lists import read_lists as read_lists
    from mltk.core.io.numbers import (
        FLOAT32_MAX as FLOAT32_MAX,
        FloatType as FloatType,
        Notation as Notation,
        Numbers as Numbers,
        float_type as float_type,
        is_number as is_number,
        native_numbers as native_numbers,
        parse_number as parse_number,
        parse_plain as parse_plain,
        read_numbers as read_numbers,
    )
    from mltk.core.io.parts import parts_of as parts_of
    from mltk.core.io.source import Source as Source
    from mltk.core.io.spans import (
        Span as Span,
        holds_spans as holds_spans,
        read_spans as read_spans,
        span_columns as span_columns,
    )
    from mltk.core.io.summaries.rows import without_summaries as without_summaries
    from mltk.core.io.table import (
        MISSING_WORDS as MISSING_WORDS,
        NOT_MISSING as NOT_MISSING,
        Column as Column,
        Table as Table,
        cell_text as cell_text,
        fold_text as fold_text,
        name_key as name_key,
        text_array as text_array,
        without_zeros as without_zeros,
    )
    from mltk.core.io.tables import (
        Data as Data,
        NoRowsError as NoRowsError,
        has_own_reader as has_own_reader,
        path_of as path_of,
        read_blocks as read_blocks,
        read_table as read_table,
    )
    from mltk.core.io.timestamps import (
        holds_dates as holds_dates,
        read_clock as read_clock,
        read_timestamps as read_timestamps,
    )
    from mltk.core.io.typed import as_text as as_text
    from mltk.core.io.units import (
        DURATION as DURATION,
        MAGNITUDE as MAGNITUDE,
        describe_unit as describe_unit,
        parse_duration as parse_duration,
        split_unit as split_unit,
        unit_name as unit_name,
    )
    from mltk.core.io.unsupported import file_types as file_types
    from mltk.core.io.zones import (
        SEVERAL as SEVERAL,
        commonest_offset as commonest_offset,
        find_zone as find_zone,
        in_zone as in_zone,
        local_days as local_days,
        offset_name as offset_name,
        time_zone as time_zone,
    )
    from mltk.core.onnx.builder import (
        GraphBuilder as GraphBuilder,
        Operand as Operand,
        Value as Value,
        do_while as do_while,
        if_else as if_else,
        ints as ints,
        last_at_most as last_at_most,
        op as op,
        take as take,
        where as where,
    )
    from mltk.core.onnx.joining import extract as extract, include as include
    from mltk.core.onnx.ports import (
        MASK as MASK,
        PREFIX as PREFIX,
        SEQUENCE as SEQUENCE,
        WEIGHT as WEIGHT,
        Array as Array,
        Feeds as Feeds,
        Output as Output,
        Port as Port,
        concatenate as concatenate,
    )
    from mltk.core.onnx.sessions import Session as Session, time_one_row as time_one_row
    from mltk.core.options import option as option
    from mltk.core.registry import READERS as READERS, entries as entries
    from mltk.core.scoring.charts import (
        BLUE as BLUE,
        GREY as GREY,
        ORANGE as ORANGE,
        OfExamples as OfExamples,
        bars as bars,
        short_names as short_names,
        text_width as text_width,
    )
    from mltk.core.scoring.uncertainty import (
        bundled as bundled,
        error_of_mean as error_of_mean,
        share_in_words as share_in_words,
        units_of as units_of,
    )
    from mltk.core.settings import ReadOptions as ReadOptions, Training as Training
    from mltk.core.training.dropout import Dropout as Dropout
    from mltk.core.training.job import Job as Job
    from mltk.core.training.log_scale import LogScale as LogScale
    from mltk.core.training.loop import fit as fit, mean_loss as mean_loss
    from mltk.core.training.minimising import minimise as minimise
    from mltk.core.training.optimizers import Optimizer as Optimizer
    from mltk.core.training.parts import Part as Part, Problem as Problem
    from mltk.core.training.progress import Progress as Progress
    from mltk.core.training.row_weights import as_counts as as_counts, repeat_rows as repeat_rows
    from mltk.core.training.scoring import network_outputs as network_outputs
    from mltk.core.training.weights import Weights as Weights, snapshot as snapshot
    from mltk.exports.checks.conformance import assert_conforms as assert_conforms
    from mltk.exports.checks.kinds import assert_kind_conforms as assert_kind_conforms
    from mltk.exports.onnx.convert import to_onnx as to_onnx
    from mltk.exports.onnx.loop import run_loop as run_loop, to_onnx_loop as to_onnx_loop
    from mltk.exports.onnx.stack import export_part as export_part, stack_graphs as stack_graphs
    from mltk.exports.teaching import TeachingRun as TeachingRun
    from mltk.plugins.encoders.attention import attend as attend
    from mltk.plugins.encoders.hub import (
        PretrainedPreprocessor as PretrainedPreprocessor,
        fetch_encoder as fetch_encoder,
        source_for as source_for,
    )
    from mltk.plugins.encoders.image import ImageEncoder as ImageEncoder
    from mltk.plugins.encoders.text import TextEncoder as TextEncoder
    from mltk.plugins.encoders.text_config import TextConfig as TextConfig
    from mltk.plugins.encoders.transfer.network import PretrainedNetwork as PretrainedNetwork
    from mltk.plugins.encoders.transfer.probe import (
        Encoded as Encoded,
        choose_penalty as choose_penalty,
        fit_layer as fit_layer,
        probe_folds as probe_folds,
    )
    from mltk.plugins.encoders.transfer.recipe import (
        fine_tune as fine_tune,
        fine_tuning as fine_tuning,
    )
    from mltk.plugins.families.auto.member_pool import fit_members as fit_members
    from mltk.plugins.families.auto.members import FittedMember as FittedMember, Member as Member
    from mltk.plugins.heads.classify import Classify as Classify
    from mltk.plugins.heads.embed import Embed as Embed
    from mltk.plugins.heads.generate import Generate as Generate
    from mltk.plugins.heads.generate.distillation import Teacher as Teacher
    from mltk.plugins.heads.regress import Regress as Regress
    from mltk.plugins.kinds.audio.shape import AudioConfig as AudioConfig, AudioShape as AudioShape
    from mltk.plugins.kinds.files.cells import FileCell as FileCell, FileCells as FileCells
    from mltk.plugins.kinds.files.decoding import (
        Unreadable as Unreadable,
        in_parallel as in_parallel,
        readable as readable,
        sent_bytes as sent_bytes,
    )
    from mltk.plugins.kinds.files.folders import (
        FILE as FILE,
        LABEL as LABEL,
        NORMAL as NORMAL,
        FileType as FileType,
        as_examples as as_examples,
        as_items as as_items,
        part_named as part_named,
        printable as printable,
    )
    from mltk.plugins.kinds.files.listings import (
        Finder as Finder,
        file_column as file_column,
        file_columns as file_columns,
        unread_columns as unread_columns,
    )
    from mltk.plugins.kinds.forecast.layers import Forecaster as Forecaster
    from mltk.plugins.kinds.forecast.shape import (
        ForecastShape as ForecastShape,
        forecast_training as forecast_training,
    )
    from mltk.plugins.kinds.forecast.training import fit_forecaster as fit_forecaster
    from mltk.plugins.kinds.graph.shape import GraphShape as GraphShape
    from mltk.plugins.kinds.image.dense.network import (
        Decoder as Decoder,
        DenseNetwork as DenseNetwork,
    )
    from mltk.plugins.kinds.image.dense.shape import (
        DenseHead as DenseHead,
        DenseShape as DenseShape,
    )
    from mltk.plugins.kinds.image.dense.training import (
        dense_training as dense_training,
        fit_dense as fit_dense,
    )
    from mltk.plugins.kinds.image.shape import ImageConfig as ImageConfig, ImageShape as ImageShape
    from mltk.plugins.kinds.records import member as member
    from mltk.plugins.kinds.sequences.adversarial import adversarial_loss as adversarial_loss
    from mltk.plugins.kinds.sequences.layers import (
        Pooling as Pooling,
        SequenceEncoder as SequenceEncoder,
        real_positions as real_positions,
    )
    from mltk.plugins.kinds.sequences.shape import (
        LineShape as LineShape,
        PairShape as PairShape,
        SequenceShape as SequenceShape,
        SeriesShape as SeriesShape,
        TextShape as TextShape,
    )
    from mltk.plugins.kinds.table.embeddings import (
        add_projection as add_projection,
        encode_present as encode_present,
        fit_embeddings as fit_embeddings,
    )
    from mltk.plugins.kinds.table.inputs import featurizer_runner as featurizer_runner
    from mltk.plugins.kinds.table.latent import Levels as Levels, RowSpace as RowSpace
    from mltk.plugins.kinds.table.layers import TableEncoder as TableEncoder
    from mltk.plugins.kinds.table.shape import Number as Number, TableShape as TableShape

if not TYPE_CHECKING:  # Or a type checker would accept any name.
    __getattr__, __dir__ = attach(__name__)
