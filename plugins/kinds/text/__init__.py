"""Text: an answer for each text, for each word, or vectors from a corpus."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from mltk.plugins import Components, Kind, Level, option
from mltk.plugins.kinds.sequences import SequenceOptions

Unit = Literal["words", "symbols", "subwords", "characters"]


@dataclass(frozen=True)
class TextOptions(SequenceOptions):
    text: str | None = option(None, "The column of text. By default, the one with most words.")
    unit: Unit | None = option(
        None,
        "What a token is; symbols are split at spaces alone. By default, chosen from the data.",
    )
    target_unit: Literal["symbols", "subwords", "characters"] | None = option(
        None, "The same for generated text."
    )
    pair: tuple[str, str] | None = option(
        None, "DATA is two files of aligned lines, with these endings, as in --pair en de."
    )
    vocabulary: int | None = option(
        None,
        "The most tokens to know. By default up to 8,000 subwords, or 100,000 words.",
        min=2,
        max=2_000_000,
    )
    min_count: int | None = option(
        None, "A rarer word is unknown. By default 1, and up to 5 for word vectors.", min=1
    )
    keep_case: bool | None = option(None, "Tell capitals from small letters.")
    vectors: Path | None = option(
        None, "Start from word vectors: a word2vec run, or a word2vec or GloVe file."
    )


@dataclass(frozen=True)
class TextColumnOptions:
    """For text as a further input of a table."""

    text: tuple[str, ...] = option((), "Read this column as free text. Repeatable.")
    free_text: bool | None = option(
        None, "Read all columns of phrases as text. By default, trees and auto do."
    )


_PARTS = Components(
    f"{__name__}.reader:TextReader",
    f"{__name__}.preprocessor:TextPreprocessor",
    f"{__name__}.adapter:TextAdapter",
    f"{__name__}.inspector:TextInspector",
)
_ENCODED: dict[Level, str] = {"example": "Text", "position": "Words"}
KIND = Kind(
    name="text",
    summary="Texts, tagged words, pairs of texts, or a corpus.",
    options=TextOptions,
    order=2,
    featurizer=f"{__name__}.in_table.featurizer:TextFeaturizer",
    input_options=TextColumnOptions,
    levels={
        "example": _PARTS,
        "position": replace(
            _PARTS,
            preprocessor=f"{__name__}.tagging:WordsPreprocessor",
            adapter=f"{__name__}.adapter:WordsAdapter",
            inspector=f"{__name__}.inspector:WordsInspector",
        ),
        "sequence": replace(_PARTS, preprocessor=f"{__name__}.pairs:PairsPreprocessor"),
        "density": replace(
            _PARTS,
            reader=f"{__name__}.reader:LinesReader",
            preprocessor=f"{__name__}.lines:LinesPreprocessor",
        ),
        "corpus": replace(
            _PARTS,
            reader=f"{__name__}.reader:CorpusReader",
            preprocessor=f"{__name__}.corpus:CorpusPreprocessor",
            inspector=f"{__name__}.inspector:CorpusInspector",
        ),
    },
    pretrained={
        level: Components(
            _PARTS.reader,
            f"{__name__}.pretrained:Pretrained{name}Preprocessor",
            f"{__name__}.adapter:Pretrained{name}Adapter",
            f"{__name__}.inspector:Pretrained{name}Inspector",
        )
        for level, name in _ENCODED.items()
    },
    pretrained_family="transformer",
)
