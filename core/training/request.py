"""Settles what to train from the arguments, a TOML file, a stopped run and the built-in example."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from mltk.core import files, runs
from mltk.core.config import SOURCES, parse_options, read_config
from mltk.core.contract import Example
from mltk.core.errors import MltkError, notice
from mltk.core.family import Family
from mltk.core.kinds import KINDS, Kind
from mltk.core.options import options_of, override
from mltk.core.readers.table import name_key
from mltk.core.readers.tables import Data, as_frame, path_of

_MAY_CHANGE = ("device", "max_time")  # On resuming.


@dataclass(frozen=True)
class Request:
    kind: Kind
    name: str  # Of the data.
    sources: dict[str, Data]  # "data", and perhaps "valid" and "test".
    values: dict[str, Any]  # The options that were given, parsed.
    example: Example | None

    @property
    def paths(self) -> dict[str, Path]:
        return {
            key: path for key, data in self.sources.items() if (path := path_of(data, stem=True))
        }

    def fingerprints(self) -> dict[str, dict[str, str | None]]:
        paths = self.paths
        return {
            key: {"path": str(paths[key].resolve()), "sha256": files.fingerprint(paths[key])}
            if key in paths
            else {"path": None, "sha256": _digest(data)}
            for key, data in self.sources.items()
        }


def settle(family: Family, given: Mapping[str, Any], config: Path | None) -> Request:
    """`given` holds the sources and the options; None stands for one that was left out."""
    merged = read_config(config) if config else {}
    if (meant := merged.pop("family", family.name)) != family.name:
        raise MltkError(f"{config} is for the family '{meant}', not '{family.name}'.")
    for option in (option for group in family.options.values() for option in group):
        if config and option.item is Path and isinstance(merged.get(option.name), str):
            merged[option.name] = config.parent / Path(merged[option.name]).expanduser()
    merged |= {key: value for key, value in given.items() if value is not None}
    sources = {key: merged.pop(key) for key in SOURCES if key in merged}
    values = parse_options(family, merged)
    kind = _kind(family, values)
    if len(family.description.kinds) > 1:
        values["kind"] = kind.name
    if family.description.data:
        defaults = family.description.data(override(family.description.options(), values))
        values = parse_options(family, defaults) | values
    if "data" in sources:
        path = path_of(sources["data"], stem=True)
        name = Path(path.resolve().name.removesuffix(".gz")).stem if path else "data"
        return Request(kind, name, sources, values, None)

    task = family.task(kind, values.get("task")) or family.tasks(kind)[0]
    own = family.description.example
    example = (
        own(kind.name, task)
        if own
        else kind.schema_for(task).example_for(task, override(kind.options(), values))
    )
    if "target" in values and not any(values["target"] in t for t in _tables(example.data)):
        raise MltkError(
            f"Give the data that has the column {values['target']!r}, after the family's name."
        )
    notice(f"No data was given, so training on the built-in example '{example.name}'.")
    values = parse_options(family, example.options) | values
    return Request(kind, example.name, {**sources, "data": example.data}, values, example)


def _kind(family: Family, values: Mapping[str, Any]) -> Kind:
    """The kind that is named, or else the first that has all the options given."""
    kinds, named = family.description.kinds, values.get("kind")
    if named is not None and named.lower() not in kinds:
        raise MltkError(
            f"The family '{family.name}' takes --kind {' or '.join(kinds)}, not {named!r}."
        )
    own = {kind: {option.name for option in options_of(KINDS[kind].options)} for kind in kinds}
    given = values.keys() & set().union(*own.values())
    kind = (named or max(kinds, key=lambda kind: len(given & own[kind]))).lower()
    for name in sorted(given - own[kind]):
        notice(f"Ignoring --{name.replace('_', '-')}, which is not for the kind '{kind}'.")
    if named is None and len(kinds) > 1 and not any(given - options for options in own.values()):
        others = " or ".join(other for other in kinds if other != kind)
        notice(f"Reading the data as the kind '{kind}'; --kind picks {others}.")
    return KINDS[kind]


def stopped_run(family: Family, given: Mapping[str, Any], out: Path | None) -> Path:
    """The run that `--resume` means: `out`, or the newest unfinished one on the same data."""
    if out is not None:
        if "finished" in runs.read_record(out):
            raise MltkError(f"{out} has finished, so there is nothing to resume.")
        return out
    data = path_of(given.get("data"), stem=True)
    for path, record in runs.nearby():
        same_data = data is None or record["data"]["data"]["path"] == str(data.resolve())
        if "finished" not in record and record["family"] == family.name and same_data:
            return path
    raise MltkError(
        f"There is no stopped '{family.name}' run in {runs.RUNS}/. Name one with --out."
    )


def settle_resumed(
    family: Family, given: Mapping[str, Any], config: Path | None, folder: Path
) -> Request:
    """The stopped run's own request. Whatever is given again must agree with it."""
    stored = read_config(folder / runs.CONFIG)
    record = runs.read_record(folder)
    given = (read_config(config) if config else {}) | {
        k: v for k, v in given.items() if v is not None
    }
    given.pop("family", None)
    if given.get("data") is None and "data" not in stored and not record["example"]:
        raise MltkError(f"{folder} was trained on data in memory. Pass the same data to resume.")
    request = settle(family, given, folder / runs.CONFIG)
    before = parse_options(
        family, {k: v for k, v in stored.items() if k not in ("family", *SOURCES)}
    )
    for name, value in request.values.items():
        if name == "target" and name_key(value) == name_key(before[name]):
            continue
        if name == "task" and value == before.get("each"):
            continue
        value = value.resolve() if isinstance(value, Path) else value
        if name not in _MAY_CHANGE and value != before.get(name):
            raise MltkError(
                f"{folder} was started with --{name.replace('_', '-')} {before.get(name)}, not "
                f"{value}. Resume with the same options, or start a new run."
            )
    now, then = request.fingerprints(), record["data"]
    for key in now.keys() | then.keys():
        if now.get(key, {}).get("sha256") != then.get(key, {}).get("sha256"):
            raise MltkError(f"The {key} has changed since {folder} was started. Start a new run.")
    return replace(request, values=request.values | {"task": before["task"]})


def _tables(data: Any) -> list[pd.DataFrame]:
    """Data in memory is one table, or a graph's several."""
    if not (
        isinstance(data, Mapping)
        and "nodes" in data
        and {"edges", "links", "edge_index"} & data.keys()
    ):
        return [as_frame(data)]
    paths = {name: path_of(part) for name, part in data.items()}
    return [
        as_frame([files.fingerprint(p)] if p else data[name])
        for name, p in paths.items()
        if p or pd.api.types.is_list_like(data[name])
    ]


def _digest(data: Data) -> str:
    digest = hashlib.sha256()
    for name, column in (item for table in _tables(data) for item in table.items()):
        cells = column.map(str) if column.dtype == object else column  # A list has no hash.
        digest.update(
            str(name).encode() + pd.util.hash_pandas_object(cells, index=False).to_numpy().tobytes()
        )
    return digest.hexdigest()
