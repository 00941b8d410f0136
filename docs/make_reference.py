"""Writes the reference pages that come from the code: `python docs/make_reference.py`."""

import ast
import importlib
import inspect
import itertools
import re
import textwrap
import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import click

import mltk
from mltk import plugins
from mltk.cli.main import COMMANDS, main
from mltk.core import registry
from mltk.core.contract import hookspecs
from mltk.core.contract.family import HOOKS, Family
from mltk.core.contract.kind import KINDS
from mltk.core.contract.tasks import installed_heads
from mltk.core.lazy import public_names
from mltk.core.options import Option, options_of
from mltk.core.settings import ReadOptions, TaskOptions, Training

HERE = Path(__file__).parent
MARK = "<!-- Written by docs/make_reference.py. Change the code, and not this page. -->"
API_MEMBERS = {
    "Model": "path metadata predict evaluate drift prepare sample neighbours",
    "Run": "path metrics history predict",
}
_SECTION = re.compile(r"^(?:Args|Attributes):\n((?: {4}.*\n?)+)", re.MULTILINE)


def table(header: str, rows: Iterable[Iterable[str]]) -> str:
    lines = [header.split("|"), ["---"] * len(header.split("|")), *rows]
    cells = ([" ".join(cell.split()).replace("|", r"\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def option_table(options: Iterable[Option]) -> str:
    def row(option: Option) -> list[str]:
        default = ",".join(map(str, option.default or ())) if option.many else option.default
        shown = "" if default is None or default is False or default == "" else f"`{default}`"
        choices = ", ".join(f"`{choice}`" for choice in option.choices)
        return [f"`{option.flag}`", shown, option.help + (f" One of {choices}." if choices else "")]

    return table("flag|default|meaning", map(row, options))


def built_in_families() -> list[Family]:
    return [Family(e) for e in registry.entries(registry.FAMILIES).values() if e.built_in]


def commands() -> Iterator[str]:
    yield "# Commands"
    yield (
        "`MODEL` is an `.onnx` file or an exported run. A mistake gives a message and status 1, or "
        "2 for a wrong flag; `MLTK_DEBUG=1` in the environment adds the traceback. A missed gate "
        "gives status 3. `train`, `tune` and `compare` also take [the options of "
        "training](options.md), and whatever reads DATA takes [those for files]"
        "(options.md#reading-files)."
    )
    reading = {option.name for option in options_of(ReadOptions)}
    training = {o.name for f in built_in_families() for group in f.options.values() for o in group}
    for name in COMMANDS:
        command = main.get_command(click.Context(main), name)
        context = click.Context(command, info_name=f"mltk {name}", resilient_parsing=True)
        about, left_out = command.help, reading
        if isinstance(command, click.Group):  # Each family has the same flags for files.
            command = command.get_command(context, "mlp")
            context = click.Context(command, info_name=f"mltk {name} FAMILY")
        if name in ("train", "tune", "compare"):
            left_out = reading | training - {"max_time"} if name != "train" else reading | training
        if name == "export":  # Its flags come from the installed plugins, as it parses.
            command.parse_args(context, [])
        flags = [p for p in command.get_params(context) if isinstance(p, click.Option)]
        flags = [p for p in flags if p.name not in left_out and "--help" not in p.opts]
        records = filter(None, (flag.get_help_record(context) for flag in flags))
        yield f"## `{name}`"
        yield f"`{' '.join([context.info_name, *command.collect_usage_pieces(context)])}`"
        yield inspect.cleandoc(about).replace("\b\n", "")
        if rows := [[f"`{flag}`", meaning] for flag, meaning in records]:
            yield table("flag|meaning", rows)


def options() -> Iterator[str]:
    yield "# Options of training"
    yield (
        "An option `--batch-size` is `batch_size` in a TOML file and in `mltk.train`. A list is "
        "written `256,128` as a flag, and as a list elsewhere. [Each family](families.md) has "
        "more, and its own defaults for the loop, which `mltk train FAMILY --help` shows."
    )
    sections = {"Every family": TaskOptions, "Reading files": ReadOptions, "The loop": Training}
    sections |= {f"The kind `{name}`": kind.options for name, kind in KINDS.items()}
    for name, head in installed_heads().items():
        if registry.entries(registry.HEADS)[name].built_in:
            sections[f"The task `{name}`"] = head.options
    for title, group in sections.items():
        if own := options_of(group):
            yield from (f"## {title}", option_table(own))


def families() -> Iterator[str]:
    yield "# Families"
    yield (
        "`--kind` and `--task` choose, and each is inferred if left out. `interval` comes with "
        "`--interval`, and `multitarget` with a second `--target`."
    )
    heads = registry.entries(registry.HEADS)
    yield table(
        "family|kind|tasks",
        (
            [f"[`{family.name}`](#{family.name})", kind, ", ".join(f"`{t}`" for t in tasks)]
            for family in built_in_families()
            for kind in family.description.kinds
            for tasks in [[t for t in family.heads_for(KINDS[kind]) if heads[t].built_in]]
        ),
    )
    for family in built_in_families():
        yield f"## `{family.name}`"
        yield inspect.cleandoc(family.entry.load().__doc__)
        yield option_table(family.options["Network"])


def python() -> Iterator[str]:
    yield "# `mltk` in Python"
    yield (
        "These names and those of [`mltk.plugins`](plugin-api.md) are the public interface. All "
        "else, such as `mltk.core`, may change in any release. [The guide](../guides/python.md) "
        "has examples."
    )
    for name in sorted(mltk.__all__, key=lambda name: (name[0].isupper(), name)):
        yield from entry(name, getattr(mltk, name), API_MEMBERS.get(name, ""), "##")


def plugin_api() -> Iterator[str]:
    yield "# `mltk.plugins`"
    yield (
        "What a plugin may import. The names and members on this page and on [that of "
        "shapes](shapes.md) keep working from one release to the next. [The guide]"
        "(../guides/plugins.md) says how they fit together. A member in bold must be given."
    )
    yield "## Hooks"
    yield "A hook names only the arguments that it needs, and gives them no default values."
    for hook in HOOKS:
        yield from entry(f"mltk_{hook}", getattr(hookspecs, f"mltk_{hook}"), "", "###")
    public = tomllib.loads((HERE / "public.toml").read_text("utf-8"))
    for title, names in public.items():
        yield f"## {title}"
        for name, members in names.items():
            yield from entry(name, getattr(plugins, name), members, "###")
    yield "## Other names"
    yield "These are the tools of the built-in plugins. Yours may use them, but they can change."
    shapes = re.findall(r"`(\w+)", (HERE / "reference/shapes.md").read_text("utf-8"))
    described = {*itertools.chain(*public.values()), *shapes}
    homes = [(h, n) for n, h in public_names(plugins.__name__).items() if n not in described]
    yield table(
        "names|from a module that",
        (
            [", ".join(f"`{name}`" for _, name in own), first_line(importlib.import_module(home))]
            for home, own in itertools.groupby(sorted(homes), key=lambda pair: pair[0])
        ),
    )


def first_line(value: object) -> str:
    return (value.__doc__ or "").partition("\n")[0]


def entry(name: str, value: Any, members: str, level: str) -> Iterator[str]:
    """Yield a function's or a class's heading, its docstring, and a table of its members."""
    yield f"{level} `{name}`"
    if not (inspect.isfunction(value) or inspect.isclass(value)):
        return
    lines = textwrap.dedent(inspect.getsource(value)).splitlines()
    [node] = ast.parse("\n".join(lines)).body
    about, listed = docstring(node)
    parts = {name_of(part): part for part in node.body} if inspect.isclass(value) else {}
    if called := node if inspect.isfunction(value) else parts.get("__init__"):
        yield f"`{name}({arguments(called)})`"
    yield about
    rows = [member(own, parts.get(own), listed, lines) for own in members.split()]
    if rows := rows or [[f"`{own}`", meaning] for own, meaning in listed.items()]:
        yield table(f"{'member' if members else 'argument'}|meaning", rows)


def docstring(node: Any) -> tuple[str, dict[str, str]]:
    """Return its text, and what it says of each name under `Args:` or `Attributes:`."""
    text, listed = ast.get_docstring(node) or "", {}
    for section in _SECTION.findall(text):
        for item in re.split(r"\n(?=\S)", textwrap.dedent(section).strip()):
            names, _, meaning = item.partition(": ")
            listed |= dict.fromkeys(names.split(", "), meaning)
    return _SECTION.sub("", text).strip(), listed


def name_of(node: ast.AST) -> str | None:
    return ast.unparse(node.target) if isinstance(node, ast.AnnAssign) else vars(node).get("name")


def arguments(function: Any) -> str:
    for node in ast.walk(function.args):
        if isinstance(node, ast.arg):
            node.annotation = None
    return re.sub(r"^(self|cls)(, |$)", "", ast.unparse(function.args))


def member(name: str, node: Any, listed: dict[str, str], lines: list[str]) -> list[str]:
    if isinstance(node, ast.FunctionDef):
        marks = " ".join(map(ast.unparse, node.decorator_list))
        about, own = docstring(node)
        shown = f"`{name}`" if "property" in marks else f"`{name}({arguments(node)})`"
        shown = f"**{shown}**" if "abstract" in marks else shown
        about += "".join(f"<br>`{argument}`: {meaning}" for argument, meaning in own.items())
        return [shown, ("A class method. " if "classmethod" in marks else "") + about]
    if node is None:  # It is set in `__init__`.
        return [f"`{name}`", listed[name]]
    above = itertools.takewhile(lambda s: s.lstrip().startswith("#"), lines[node.lineno - 2 :: -1])
    comments = [*reversed([*above]), lines[node.end_lineno - 1]]
    about = listed.get(name) or " ".join(line.partition(" # ")[2] for line in comments)
    kind = re.sub(r"ClassVar\[(.*)\]", r"\1", ast.unparse(node.annotation))
    default = ast.unparse(node.value) if node.value else ""
    shown = f"{name}: {kind}" if len(kind) < 32 else name
    return [
        f"`{shown} = {default}`" if default and "field(" not in default else f"`{shown}`",
        about,
    ]


def pages() -> dict[Path, str]:
    written = {}
    for page in (commands, options, families, python, plugin_api):
        title, *rest = filter(None, page())
        path = HERE / "reference" / f"{page.__name__.replace('_', '-')}.md"
        written[path] = "\n\n".join([title, MARK, *rest]) + "\n"
    return written


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_bytes(text.encode())
