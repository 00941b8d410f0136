"""Finds heads through the entry point group `mltk.heads`, and matches them to families."""

from contextlib import suppress

from mltk.core import registry
from mltk.core.contract.head import Head
from mltk.core.contract.kind import KINDS, Kind
from mltk.core.contract.types import Description
from mltk.core.errors import MltkError, suggestion
from mltk.core.options import Option, options_of


def load_head(task: str, each: str | None = None) -> type[Head]:
    entries = registry.entries(registry.HEADS)
    if task not in entries:
        raise MltkError(
            f"There is no task '{task}'. If a plugin brings it, install that. "
            + suggestion(task, entries)
        )
    head = entries[task].load()
    if not (isinstance(head, type) and issubclass(head, Head) and vars(head).get("task") == task):
        raise MltkError(f'{entries[task]} must be a subclass of Head that has task = "{task}".')
    for group in (head.options, head.export_options):
        options_of(group)
    if each in (None, head.each):
        return head
    variants = {variant.each: variant for variant in head.__subclasses__()}
    if each not in variants:
        raise MltkError(f"The task '{each}' cannot give an answer for each position.")
    return variants[each]


def installed_heads() -> dict[str, type[Head]]:
    """Return the heads that load: built-in ones first, and each before those that refine it."""
    entries, heads = registry.entries(registry.HEADS), []
    for name in entries:
        with suppress(MltkError):  # `mltk plugins` reports it.
            heads.append(load_head(name))
    heads.sort(key=lambda head: (not entries[head.task].built_in, len(head.__mro__)))
    return {head.task: head for head in heads}


def export_options() -> dict[str, Option]:
    """Return every installed head's options for `mltk export`, by name."""
    return {o.name: o for h in installed_heads().values() for o in options_of(h.export_options)}


def takes(kind: Kind, head: type[Head]) -> bool:
    suits = not head.kinds or kind.name in head.kinds or kind.gives in head.kinds
    return suits and head.level in kind.levels


def head_for(kind: Kind, task: str) -> type[Head] | None:
    """Return the head that a task's name chooses for a kind of data, if any."""
    named = load_head(task)
    others = (head for head in installed_heads().values() if head.stands_for == task)
    return named if takes(kind, named) else next((h for h in others if takes(kind, h)), None)


def family_heads(description: Description, uses_head_loss: bool) -> dict[str, type[Head]]:
    """Return the heads by task, with the listed ones first."""
    heads = {}
    for task in description.tasks:
        if description.head and task not in registry.entries(registry.HEADS):
            heads[task] = type(description.head(description.options()))
        else:
            heads[task] = load_head(task)
        if not any(takes(KINDS[kind], heads[task]) for kind in description.kinds):
            raise MltkError(f"There is no task '{task}' for {' or '.join(description.kinds)}.")
    # A network that does both classes and numbers cannot depend on what its outputs mean.
    plain = [head for head in heads.values() if head.has_loss]
    general = len({head.target_type for head in plain} - {None}) > 1
    by_default = general and uses_head_loss and description.head is None
    if by_default if description.any_head is None else description.any_head:
        levels = {head.level for head in plain}
        looped = description.training is not None and not description.delegate
        for task, head in installed_heads().items():
            # Named outputs must come from the head's own layers, which only the loop can fit.
            suits = looped and head.layers if head.output_names else True
            if suits and head.has_loss and head.level in levels:
                heads[task] = head
    return heads
