"""Writes options.md, tasks.md and hooks/names.md: `python docs/make_options.py`."""

import importlib
import itertools
from collections.abc import Iterator
from inspect import isfunction, signature
from pathlib import Path

from mltk import plugins
from mltk.core import registry
from mltk.core.contract.family import Family
from mltk.core.contract.kind import KINDS
from mltk.core.contract.tasks import installed_heads
from mltk.core.lazy import public_names
from mltk.core.options import Option, options_of
from mltk.core.settings import ReadOptions, TaskOptions, Training

OPENING = """# Options of `mltk train`

<!-- Written by docs/make_options.py. Change the dataclasses, not this page. -->

An option `--batch-size` is `batch_size` in a TOML file and in `mltk.train`. A list is written
`256,128` as a flag, and as a list elsewhere. [Training](training.md) has the flags that name
files: `--valid`, `--test`, `--out`, `--config`, `--from`, `--resume`, `--overwrite` and `--onnx`.
"""
TASKS_OPENING = """# Which family takes what

<!-- Written by docs/make_options.py, from the registry. -->

`--kind` and `--task` choose, and each is inferred if left out. `interval` comes with `--interval`,
and `multitarget` with a second `--target`. Any other pair is refused before the data is read,
except that `auto` [hands other data on](families/auto.md#on-other-data) to a family that suits it.
"""
NAMES_OPENING = """# Every name in `mltk.plugins`

<!-- Written by docs/make_options.py. Change the docstrings, not this page. -->

The names that [the other pages](../hooks.md) describe keep working from one release to
the next. The rest are the tools of the built-in plugins. Yours may use them too, but they can
change in a release.
"""


def section(title: str, options: list[Option]) -> Iterator[str]:
    yield f"## {title}\n\n| flag | default | meaning |\n| --- | --- | --- |"
    for option in options:
        default = ",".join(map(str, option.default or ())) if option.many else option.default
        shown = "" if default is None or default is False or default == "" else f"`{default}`"
        choices = ", ".join(f"`{choice}`" for choice in option.choices)
        meaning = option.help.replace("|", r"\|") + f" One of {choices}." * bool(choices)
        yield f"| `{option.flag}` | {shown} | {meaning} |"
    yield ""


def page() -> str:
    sections = {"Every family": options_of(TaskOptions)}
    sections["Reading files (also `predict` and `evaluate`)"] = options_of(ReadOptions)
    sections["The training loop (a family's page has its own defaults)"] = options_of(Training)
    sections |= {f"The {name} kind": options_of(kind.options) for name, kind in KINDS.items()}
    for name, head in installed_heads().items():
        if registry.entries(registry.HEADS)[name].built_in:
            sections[f"The task `{name}`"] = options_of(head.options)
            sections[f"Exporting the task `{name}`"] = options_of(head.export_options)
    for name, entry in registry.entries(registry.FAMILIES).items():
        if entry.built_in:
            sections[f"`{name}`"] = Family(entry).options["Network"]
            if own := Family(entry).export_options:
                sections[f"Exporting `{name}`"] = own
    return "\n".join(
        [OPENING, *(line for item in sections.items() if item[1] for line in section(*item))]
    )


def tasks_page() -> str:
    entries = [entry for entry in registry.entries(registry.FAMILIES).values() if entry.built_in]
    heads = registry.entries(registry.HEADS)
    lines = [TASKS_OPENING, "| family | kind | tasks |", "| --- | --- | --- |"]
    for family in map(Family, entries):
        for kind in family.description.kinds:
            tasks = [f"`{t}`" for t in family.heads_for(KINDS[kind]) if heads[t].built_in]
            name = f"[`{family.name}`](families/{family.name}.md)"
            lines.append(f"| {name} | {kind} | {', '.join(tasks)} |")
    return "\n".join(lines) + "\n"


def names_page() -> str:
    lines = [NAMES_OPENING]
    by_module = sorted(public_names(plugins.__name__).items(), key=lambda item: item[::-1])
    for home, names in itertools.groupby(by_module, key=lambda item: item[1]):
        lines.append(f"**{first_line(importlib.import_module(home))}**\n")
        for name, _ in names:
            value = getattr(plugins, name)
            own = getattr(value, "__module__", "").startswith("mltk") and hasattr(value, "__name__")
            call = arguments(value) if isfunction(value) else ""
            about = first_line(value) if own else ""
            generated = about.startswith(f"{name}(")  # As a dataclass with no docstring has.
            lines.append(f"- `{name}{call}`{f': {about}' if about and not generated else ''}")
        lines.append("")
    return "\n".join(lines)


def arguments(function: object) -> str:
    whole = signature(function)
    bare = [p.replace(annotation=p.empty, default=p.empty) for p in whole.parameters.values()]
    return str(whole.replace(parameters=bare, return_annotation=whole.empty))


def first_line(value: object) -> str:
    return (value.__doc__ or "").partition("\n")[0]


if __name__ == "__main__":
    Path(__file__).with_name("tasks.md").write_text(tasks_page(), "utf-8")
    Path(__file__).with_name("options.md").write_text(page(), "utf-8")
    (Path(__file__).parent / "hooks/names.md").write_text(names_page(), "utf-8")
