"""`inspect --code`: a whole program that calls an exported file, with no mltk."""

import contextlib
import itertools
import json
import math
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from mltk.core.errors import MltkError, error_summary, printable, silenced
from mltk.core.onnx.ports import Array, Feeds
from mltk.core.onnx.sessions import Session
from mltk.exports.runtime.exported_file import KEY, ExportedFile

_SHOWN = 8  # Values of each output.
_RUN = 6  # Equal neighbours, from which they are written as a repeat.
_WIDTH = 100

_PYTHON = """\
# Needs: pip install onnxruntime
import json

import numpy as np
import onnxruntime as ort

session = ort.InferenceSession({path})

# The file describes itself.
about = json.loads(session.get_modelmeta().custom_metadata_map["mltk"])
{described}

# These values are made up.
inputs = {{
{inputs}
}}
for output, values in zip(session.get_outputs(), session.run(None, inputs)):
    print(output.name, list(values.shape), values.ravel()[:{shown}].tolist())

{expected}"""

_NODE = """\
// Needs: npm install onnxruntime-node
async function main() {{
  const {{ readFileSync }} = await import("node:fs");
  const {{ default: ort }} = await import("onnxruntime-node");
  const file = readFileSync({path});
  const session = await ort.InferenceSession.create(file);

  // The file describes itself.
  const about = JSON.parse(metadata(file).mltk);
{described}

  // These values are made up.
  const inputs = {{
{inputs}
  }};
  for (const [name, {{ dims, data }}] of Object.entries(await session.run(inputs))) {{
    const plain = (value) => (typeof value === "bigint" ? Number(value) : value);
    const first = Array.from(data.slice(0, {shown}), plain);
    console.log(name, JSON.stringify(dims), JSON.stringify(first));
  }}
}}

// onnxruntime-node does not give a model's metadata. Each entry is a field 14 of the file's
// protobuf message, with its key as field 1 and its value as field 2.
function metadata(file) {{
  const entries = fields(file).filter(([number]) => number === 14);
  const texts = ([, entry]) => fields(entry).map(([, bytes]) => bytes.toString());
  return Object.fromEntries(entries.map(texts));
}}

function fields(bytes) {{
  let at = 0;
  const varint = () => (bytes[at] < 128 ? bytes[at++] : bytes[at++] - 128 + 128 * varint());
  const found = [];
  while (at < bytes.length) {{
    const [tag, size] = [varint(), varint()];
    if (tag % 8 === 2) found.push([tag >> 3, bytes.subarray(at, (at += size))]);
  }}
  return found;
}}

main();

{expected}"""


@dataclass(frozen=True)
class _Language:
    template: str
    comment: str
    indents: tuple[int, int]  # Of a statement, and of an input.
    text: Callable[[str], str]  # Writes a string.
    nan: str
    repeat: str  # Within a list: a value, so many times.
    tensor: str
    show: str  # Prints a titled value of the metadata.


def _javascript_string(text: str) -> str:
    return json.dumps(text, ensure_ascii=not text.isprintable())


_LANGUAGES = {
    "python": _Language(
        _PYTHON,
        "#",
        (0, 4),
        lambda text: json.dumps(text, ensure_ascii=False) if text.isprintable() else repr(text),
        "np.nan",
        "*[{value}] * {count}",
        "{name}: np.array([{values}], {dtype}).reshape({shape}),",
        "print({title}, {value})",
    ),
    "node": _Language(
        _NODE,
        "//",
        (2, 4),
        _javascript_string,
        "NaN",
        "...Array({count}).fill({value})",
        '{name}: new ort.Tensor("{type}", [{values}], {shape}),',
        "console.log({title}, JSON.stringify({value}));",
    ),
}


def program(model: ExportedFile, language: str) -> str:
    """Return a program in "python" or for "node". Its last lines say what it should print."""
    own, session, feeds = _LANGUAGES[language], model.session, made_up(model)
    stored = json.loads(session.native.get_modelmeta().custom_metadata_map[KEY])
    shown = (own.show.format(title=own.text(f"{t}:"), value=v) for t, v in _described(stored))
    notes = model.describe_inputs()
    inputs = (_input(name, values, notes.get(name, ""), own) for name, values in feeds.items())
    return own.template.format(
        path=own.text(str(model.path)),
        described=textwrap.indent("\n".join(shown), " " * own.indents[0]),
        inputs=textwrap.indent("\n".join(inputs), " " * own.indents[1]),
        shown=_SHOWN,
        expected="\n".join(f"{own.comment} {line}" for line in _expected(session, feeds)),
    )


def made_up(model: ExportedFile) -> Feeds:
    """Return the file's inputs for its kind's made-up example; failing that, zeros."""
    batches: list[Feeds] = []

    def run(feeds: Feeds) -> Feeds:
        batches.append(model.iso_dates.to_strings(feeds))
        return model.call(feeds)

    with silenced(), contextlib.suppress(MltkError):
        model.adapter.answer(model.adapter.items([model.adapter.example()]), run)
    ports = model.ports("inputs")
    if batches:
        return {name: batches[0][name] for name in ports}
    rows, feeds = {port.shape[0] for port in ports.values()}, {}
    for name, port in ports.items():
        shape = [n if isinstance(n, int) else 1 if n in rows else 3 for n in port.shape]
        is_text, fill = port.type == "string", int(name == "lengths")
        feeds[name] = np.full(shape, "" if is_text else fill, object if is_text else port.type)
    return feeds


def _described(stored: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield a title and an expression, alike in both languages, for what a caller looks up."""
    yield "task", 'about["task"]'
    if "classes" in stored:
        yield "classes", 'about["classes"]'
    if stored.get("units"):
        yield "units", 'about["units"]'
    for place, output in enumerate(stored.get("answers", ())):
        names = [] if "classes" in stored else ["labels" if output.get("labels") else "choices"]
        for key in filter(output.get, (*names, "palette", "thresholds", "abstain")):
            yield f"{key} of {output['name']}", f'about["answers"][{place}]["{key}"]'


def _input(name: str, values: Array, note: str, language: _Language) -> str:
    is_text, items = values.dtype == object, list[str]()
    texts = (language.text(v) if is_text else _number(v, language.nan) for v in values.ravel())
    for text, equal in itertools.groupby(texts):
        count = len(list(equal))
        items += (
            [language.repeat.format(value=text, count=count)] if count >= _RUN else [text] * count
        )
    listed = ", ".join(items)
    if len(listed) > _WIDTH / 2 and len(items) > 1:
        lines = [" " * 3]
        for item in items:
            if len(lines[-1]) + len(item) > _WIDTH - 6:
                lines.append(" " * 3)
            lines[-1] += f" {item},"
        listed = "\n".join(["", *lines, ""])
    line = language.tensor.format(
        name=language.text(name),
        values=listed,
        type="string" if is_text else values.dtype.name,
        dtype="object" if is_text else f"np.{values.dtype.name}",
        shape=list(values.shape),
    )
    return f"{language.comment} {printable(note)}\n{line}" if note else line


def _number(value: np.generic, nan: str) -> str:
    """Write the fewest digits that read back the same."""
    number = float(str(int(value.item()) if value.dtype == bool else value))
    return nan if math.isnan(number) else str(int(value.item()) if number.is_integer() else number)


def _expected(session: Session, feeds: Feeds) -> Iterator[str]:
    try:
        outputs = session.run(feeds)
    except Exception as error:  # As when the model is tied to one graph.
        yield "The model refuses these made-up inputs, so give it real ones."
        yield printable(error_summary(error))
        return
    yield f"Expect these shapes and first {_SHOWN} values, to about four digits:"
    for name, values in outputs.items():
        first = values.ravel()[:_SHOWN].tolist()
        rounded = [float(f"{v:.6g}") if isinstance(v, float) else v for v in first]
        yield printable(f"{name} {list(values.shape)} {json.dumps(rounded, ensure_ascii=False)}")
