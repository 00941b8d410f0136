"""Text: an answer for each text, for each word, or vectors from a corpus."""

from dataclasses import replace

from mltk.plugins import Components, Kind, Level
from mltk.plugins.kinds.text.options import TextColumnOptions, TextOptions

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
