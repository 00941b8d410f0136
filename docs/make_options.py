"""Writes options.md from the option dataclasses: `python docs/make_options.py`."""

from collections.abc import Iterator
from pathlib import Path

from mltk.core import registry
from mltk.core.family import Family
from mltk.core.kinds import KINDS
from mltk.core.options import Option, options_of
from mltk.core.settings import Problem, Reading, Training

OPENING = """# Options of `mltk train`

<!-- Written by docs/make_options.py. Change the dataclasses, not this page. -->

An option `--batch-size` is `batch_size` in a TOML file and in `mltk.train`. A list is written
`256,128` as a flag, and as a list elsewhere. [Training](training.md) has the flags that name
files: `--valid`, `--test`, `--out`, `--config`, `--resume`, `--overwrite` and `--onnx`.
"""


def section(title: str, options: list[Option]) -> Iterator[str]:
    yield f"## {title}\n\n| flag | default | meaning |\n| --- | --- | --- |"
    for option in options:
        default = ",".join(map(str, option.default or ())) if option.many else option.default
        shown = "" if default is None or default is False or default == "" else f"`{default}`"
        choices = " or ".join(f"`{choice}`" for choice in option.choices)
        yield f"| `{option.flag}` | {shown} | {option.help} {choices}".rstrip() + " |"
    yield ""


def page() -> str:
    sections = {"Every family": options_of(Problem)}
    sections["Reading files (also `predict` and `evaluate`)"] = options_of(Reading)
    sections["The training loop (a family's page has its own defaults)"] = options_of(Training)
    sections |= {f"The {name} kind": options_of(kind.options) for name, kind in KINDS.items()}
    for name, entry in registry.entries(registry.FAMILIES).items():
        if entry.package == "mltk-onnx":
            sections[f"`{name}`"] = Family(entry).options["Network"]
            if own := Family(entry).export_options:
                sections[f"Exporting `{name}`"] = own
    return "\n".join([OPENING, *(line for item in sections.items() for line in section(*item))])


if __name__ == "__main__":
    Path(__file__).with_name("options.md").write_text(page(), "utf-8")
