"""Resolves what to train from the arguments, a TOML file, a stopped run or an example."""

import hashlib
import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from mltk.core import files, registry
from mltk.core.contract.family import Family
from mltk.core.contract.kind import KINDS, Kind, flags_of, load_kind
from mltk.core.contract.reader import Reader
from mltk.core.contract.tasks import load_head
from mltk.core.contract.types import Example
from mltk.core.data.task import Level, Task
from mltk.core.errors import MltkError, error_summary, notice, silenced
from mltk.core.io.table import name_key
from mltk.core.io.tables import Data, as_frame, has_tables, is_workbook, path_of, with_named_table
from mltk.core.options import options_of, override
from mltk.core.runs import lifecycle, store
from mltk.core.runs.config import EVENTS, SOURCES, START, TABLES, parse_options, read_config
from mltk.core.settings import ReadOptions, TaskOptions
from mltk.core.training.validation.plan import SplitPlan
from mltk.core.training.warm_start import inherited_options

T = TypeVar("T")
_MAY_CHANGE = ("device", "max_time")  # On resuming.


@dataclass(frozen=True)
class TrainConfig:
    family: Family
    kind: Kind
    name: str  # Of the data.
    sources: dict[str, Data]  # "data", and perhaps "valid", "test" and "events".
    values: dict[str, Any]  # Those of mltk's options that were given, parsed.
    options: Any  # The family's own, which may have the same names.
    example: Example | None = None
    explicit: frozenset[str] = frozenset()  # The options that came as flags or keywords.
    start: Path | None = None  # The run of `--from`.
    plan: SplitPlan | None = None  # If the split has been chosen already,
    reopened: Path | None = None  # and the run that chose it, if that has finished.
    always_refit: bool = False  # For a family that chooses nothing on validation.

    def resolve(self, defaults: T) -> T:
        """Return one of mltk's dataclasses of options, with the values that were given."""
        return override(defaults, self.values)

    def updated(self, change: Mapping[str, Any]) -> "TrainConfig":
        own, shared = _split(self.family, change)
        return replace(self, values=self.values | shared, options=replace(self.options, **own))

    @property
    def max_time(self) -> float:
        limit = getattr(self.options, "max_time", self.values.get("max_time"))
        return math.inf if limit is None else limit

    @property
    def paths(self) -> dict[str, Path]:
        return {
            key: path for key, data in self.sources.items() if (path := path_of(data, stem=True))
        }

    @property
    def stored_paths(self) -> dict[str, Path]:
        """The paths but for those of DATA's other tables, which must follow it to another file."""
        paths = self.paths
        within = [key for key, table in TABLES.items() if self.values.get(table)]
        return {k: p for k, p in paths.items() if not (k in within and p == paths.get("data"))}

    def fingerprints(self) -> dict[str, dict[str, str | None]]:
        paths = self.paths
        return {
            key: {"path": str(paths[key].resolve()), "sha256": files.fingerprint(paths[key])}
            if key in paths
            else {"path": None, "sha256": _digest(data)}
            for key, data in self.sources.items()
        }


def resolve_config(
    family: Family, given: Mapping[str, Any], config: Path | None, *, reopening: bool = False
) -> TrainConfig:
    """Merge the sources and options in `given` over a TOML file. None stands for one left out.

    In `reopening` a run, the file has every option, so the run that it came from may be gone.
    """
    merged = read_config(config) if config else {}
    if (meant := merged.pop("family", family.name)) != family.name:
        raise MltkError(f"{config} is for the family '{meant}', not '{family.name}'.")
    for option in (option for group in family.options.values() for option in group):
        if config and option.item is Path and (named := merged.get(option.name)):
            names = named if isinstance(named, list) else [named]
            paths = [config.parent / Path(str(name)).expanduser() for name in names]
            merged[option.name] = paths if isinstance(named, list) else paths[0]
    explicit = frozenset(key for key, value in given.items() if value is not None)
    merged |= {key: value for key, value in given.items() if key in explicit}
    sources = {key: merged.pop(key) for key in SOURCES if key in merged}
    if start := merged.pop(START, None):
        start = Path(start).expanduser()
        if "data" not in sources:
            raise MltkError(f"Give the data on which to go on from {start}.")
        if not reopening:
            merged = inherited_options(family, start, merged) | merged
    for key in explicit & TABLES.keys():
        if TABLES[key] not in explicit and not has_tables(sources[key]):
            merged.pop(TABLES[key], None)  # It was a table of the file that is now replaced.
    if explicit & {"sheet", "table"} == {"table"} and is_workbook(sources.get("data")):
        merged.pop("sheet", None)
    own, values = _split(family, parse_options(family, merged))
    for key, table in TABLES.items():
        if values.get(table) and "data" in sources:
            sources[key] = with_named_table(sources.get(key, sources["data"]), table)
    options, kind = family.description.options(**own), _kind(family, values, sources)
    if EVENTS in sources and not (kind.joins_inputs and "data" in sources):
        raise MltkError("--events goes beside a table of rows. Give one to auto, trees or mlp.")
    if len(family.kinds) > 1:
        values["kind"] = kind.name
    _check_tensors_are_taken(family, kind, values)
    family = family.for_kind(kind)
    if family.description.data:
        shared, suggested = _parse_defaults(family, kind, family.description.data(options))
        values, own = shared | values, suggested | own
        options = family.description.options(**own)
    if "data" in sources:
        path = path_of(sources["data"], stem=True)
        name = Path(path.resolve().name.removesuffix(".gz")).stem if path else "data"
        return TrainConfig(family, kind, name, sources, values, options, None, explicit, start)

    example = _example(family, kind, values)
    columns = {name for table in _tables(example.data) for name in table}
    if absent := [
        name for name in np.ravel(values.get("target", ())).tolist() if name not in columns
    ]:
        raise MltkError(
            f"Give the data that has the column {absent[0]!r}, after the family's name."
        )
    notice(f"No data was given, so training on the built-in example '{example.name}'.")
    shared, suggested = _parse_defaults(family, kind, example.options)
    options = family.description.options(**suggested | own)
    sources["data"] = example.data
    return TrainConfig(
        family, kind, example.name, sources, shared | values, options, example, explicit
    )


def _check_tensors_are_taken(family: Family, kind: Kind, values: Mapping[str, Any]) -> None:
    """Refuse a flag that would give the network tensors that it was not written for."""
    for name, tensors in kind.optional_tensors.items():
        if values.get(name) and not set(tensors) <= set(family.description.takes):
            raise MltkError(
                f"The family '{family.name}' cannot take --{name.replace('_', '-')}: its "
                f"description lacks takes={tensors}. Leave it out."
            )


def _parse_defaults(
    family: Family, kind: Kind, defaults: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return mltk's options and the family's. Here a name that both have means the data's."""
    known = {o.name: o for group in (TaskOptions, kind.options) for o in options_of(group)}
    shared = {n: known[n].parse(v) for n, v in defaults.items() if n in known and v is not None}
    own, rest = _split(
        family, parse_options(family, {n: v for n, v in defaults.items() if n not in known})
    )
    return shared | rest, own


def _split(family: Family, values: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the family's own options, and mltk's."""
    own = {o.name: values[o.name] for o in family.own_options if o.name in values}
    return own, {name: value for name, value in values.items() if name not in own}


def _example(family: Family, kind: Kind, values: Mapping[str, Any]) -> Example:
    """Return the example for the task, or else for a listed task with the same type of target."""
    heads, listed = family.heads_for(kind), family.tasks(kind)
    head = family.named_head(kind, values.get("task")) or heads[listed[0]]
    alike = [task for task in listed if heads[task].target_type == head.target_type]
    own_kind = kind.name in family.description.kinds
    if family.description.example and own_kind and (head.task in listed or alike):
        return family.description.example(kind.name, head.task if head.task in listed else alike[0])
    reader = kind.load("reader", head.level)(override(kind.options(), values), ReadOptions())
    example: Example = reader.example(Task(level=head.level, target_type=head.target_type))
    return replace(example, options={**example.options, "task": head.task})


def _kind(family: Family, values: Mapping[str, Any], sources: Mapping[str, Data]) -> Kind:
    """Return the kind that is named or knows the data, or else the first with the given options."""
    kinds, named, data = family.kinds, values.get("kind"), sources.get("data")
    hands_on = family.description.delegate is not None
    if hands_on and named and named in KINDS and kinds[0] in KINDS[named].contains:
        return KINDS[named]  # The family has handed the data on to itself.
    unlisted = [kind for kind in kinds if kind not in family.description.kinds]
    own = {kind: flags_of(KINDS[kind], sources) for kind in kinds}
    given = {*values, *sources} & set().union(*own.values())
    by_files = [kind for kind in kinds[1:] if KINDS[kind].suffixes]  # Flags need not pick these.
    if named is None and data is not None:
        able = (kind for kind in by_files if given <= own[kind])
        # A table can take such files beside its columns, so there they must be all that there is.
        beside = KINDS[kinds[0]].joins_inputs
        found = recognise(unlisted, data, values) or _first(
            able, values, lambda reader: reader.recognise(data) if beside else reader.can_read(data)
        )
        if named := found and found[0]:
            notice(f"Reading the data as the kind '{named}'; --kind picks another.")
    if named is not None and named.lower() not in kinds:
        load_kind(named.lower())  # It says if the kind is not installed, or is broken.
        raise MltkError(
            f"The family '{family.name}' takes --kind {' or '.join(kinds)}, not {named!r}."
        )

    def suits(kind: str) -> tuple[bool, int, bool]:
        heads = family.heads_for(KINDS[kind]).values()
        takes_task = any(str(values.get("task")).lower() in (h.task, h.stands_for) for h in heads)
        return KINDS[kind].requires in given, len(given & own[kind]), takes_task

    kind = (named or max(kinds, key=suits)).lower()
    for name in sorted(given - own[kind]):
        notice(f"Ignoring --{name.replace('_', '-')}, which is not for the kind '{kind}'.")
    others = [
        other
        for other in kinds
        if other not in (kind, *unlisted, *by_files) and not KINDS[other].requires
    ]
    if (
        named is None
        and others
        and not KINDS[kind].requires
        and not any(given - own[each] for each in (kind, *others))
    ):
        notice(f"Reading the data as the kind '{kind}'; --kind picks {' or '.join(others)}.")
    return KINDS[kind]


def recognise(
    kinds: Iterable[str], data: Data, values: Mapping[str, Any]
) -> tuple[str, Level] | None:
    """Return the first of the kinds that knows the data at sight, and the level of its answers."""
    return _first(kinds, values, lambda reader: reader.recognise(data))


def _first(
    kinds: Iterable[str], values: Mapping[str, Any], question: Callable[[Reader], Any]
) -> tuple[str, Any] | None:
    """Return the first kind whose reader has an answer, and that answer."""
    for kind in map(KINDS.__getitem__, kinds):
        options, reading = override(kind.options(), values), override(ReadOptions(), values)
        try:
            reader = kind.load("reader", None)(options, reading, task=given_task(values))
            # Whichever kind is chosen says what is wrong with the data.
            with silenced(), suppress(MltkError):
                if answer := question(reader):
                    return kind.name, answer
        except Exception as error:  # Another package's fault must not stop the reading of a table.
            if registry.entries(registry.KINDS)[kind.name].built_in:
                raise
            notice(f"Going on without the kind '{kind.name}' ({error_summary(error)}).")
    return None


def given_task(values: Mapping[str, Any], task: Task | None = None) -> Task:
    """Return the task with what the options say."""
    task, given = override(task or Task(), values), values.get("target") or ()
    if isinstance(given, tuple):
        parts = tuple(Task(target=name) for name in given)
        task = replace(task, target=given[0] if given else None, parts=parts)
    return task


def stopped_run(family: Family, given: Mapping[str, Any], out: Path | None) -> Path:
    """Return the run that `--resume` means: `out`, or the newest unfinished one on that data."""
    if out is not None:
        lifecycle.check_stopped(out)
        return out
    data = path_of(given.get("data"), stem=True)
    for path, record in store.nearby():
        same_data = data is None or record["data"]["data"]["path"] == str(data.resolve())
        if "finished" not in record and record["family"] == family.name and same_data:
            return path
    raise MltkError(
        f"There is no stopped '{family.name}' run in {store.RUNS}/. Name one with --out."
    )


def resolve_resumed(
    family: Family, given: Mapping[str, Any], config: Path | None, folder: Path
) -> TrainConfig:
    """Return the stopped run's config. Whatever is given again must agree with it."""
    stopped = store.training_folder(folder)
    stored, record = read_config(stopped / store.CONFIG), store.read_record(stopped)
    given = (read_config(config) if config else {}) | {
        k: v for k, v in given.items() if v is not None
    }
    given.pop("family", None)
    if given.get("data") is None and "data" not in stored and not record["example"]:
        raise MltkError(f"{folder} was trained on data in memory. Pass the same data to resume.")
    resumed = resolve_config(family, given, stopped / store.CONFIG)
    before = parse_options(
        family, {k: v for k, v in stored.items() if k not in ("family", START, *SOURCES)}
    )
    for name, value in (resumed.values | asdict(resumed.options)).items():
        if name == "target" and name_key(str(value)) == name_key(str(before.get(name))):
            continue
        if name == "task" and _refines(before, value):
            continue
        value = _resolved(value)
        if name not in _MAY_CHANGE and value != before.get(name, None if name in given else value):
            raise MltkError(
                f"{folder} was started with --{name.replace('_', '-')} {before.get(name)}, not "
                f"{value}. Resume with the same options, or start a new run."
            )
    now, then = resumed.fingerprints(), record["data"]
    for key in now.keys() | then.keys():
        if now.get(key, {}).get("sha256") != then.get(key, {}).get("sha256"):
            raise MltkError(f"The {key} has changed since {folder} was started. Start a new run.")
    resumed = replace(resumed, plan=SplitPlan.of_record(record))
    return resumed.updated({"task": before["task"]} if "task" in before else {})


def _resolved(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_resolved, value))
    return value.resolve() if isinstance(value, Path) else value


def _refines(stored: Mapping[str, Any], named: str) -> bool:
    """Say whether naming a task could have led to the stored one, as regress does to interval."""
    head = load_head(stored["task"])
    return named == stored.get("each") or issubclass(head, load_head(named.lower()))


def _tables(data: Any) -> list[pd.DataFrame]:
    """Return data in memory as one table, or as a graph's several."""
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
