"""Heads: what a network's outputs mean for each task, from the loss to the back graph."""

from mltk.core.heads.classify import Classify
from mltk.core.heads.embed import Embed
from mltk.core.heads.generate import Generate
from mltk.core.heads.head import Head, Supervised
from mltk.core.heads.regress import Regress
from mltk.core.heads.score import Language, Score
from mltk.core.heads.tag import TagClasses, TagNumbers

# By the name under which each is stored.
HEADS: dict[str, type[Head]] = {
    "classify": Classify,
    "regress": Regress,
    "tag/classify": TagClasses,
    "tag/regress": TagNumbers,
    "generate": Generate,
    "embed": Embed,
    "score": Score,
    "language": Language,
}

__all__ = [
    "HEADS",
    "Classify",
    "Embed",
    "Generate",
    "Head",
    "Language",
    "Regress",
    "Score",
    "Supervised",
]
