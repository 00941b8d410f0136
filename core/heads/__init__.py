"""Heads: what a network's outputs mean for each task, from the loss to the back graph."""

from mltk.core.heads.classify import Classify
from mltk.core.heads.head import Head
from mltk.core.heads.regress import Regress

HEADS: dict[str, type[Head]] = {head.task: head for head in (Classify, Regress)}

__all__ = ["HEADS", "Classify", "Head", "Regress"]
