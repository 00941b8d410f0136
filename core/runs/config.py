"""Everything that a training was asked for: flags over a TOML file over the defaults."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mltk.core.contract.family import Family, who_takes
from mltk.core.errors import MltkError, suggestion

EVENTS, QUERIES = "events", "queries"
SOURCES = ("data", "valid", "test", EVENTS, QUERIES)
# The option that names each one's table. With no file of its own, the table is in DATA's.
TABLES = {"valid": "valid_table", "test": "test_table", EVENTS: "event_table"}
START = "from"


def read_config(path: Path) -> dict[str, Any]:
    """Return the keys of a TOML file. Its relative paths start from its own folder."""
    try:
        values = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise MltkError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise MltkError(f"{path} is not TOML in UTF-8: {error}.") from error
    names = [key.replace("-", "_").lower() for key in values]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise MltkError(f"{path} sets '{repeated[0]}' twice, in two spellings. Keep one.")
    values = dict(zip(names, values.values(), strict=True))
    for key in values.keys() & {*SOURCES, START}:
        values[key] = path.parent / Path(str(values[key])).expanduser()
    return values


def parse_options(family: Family, given: Mapping[str, Any]) -> dict[str, Any]:
    """Convert options to their types. None stands for an option that was not given."""
    known = {option.name: option for group in family.options.values() for option in group}
    for name in given.keys() - known.keys():  # `calibrate=False` is `no_calibrate=True`.
        other = name.removeprefix("no_") if name.startswith("no_") else f"no_{name}"
        if other in known and known[other].item is bool and isinstance(given[name], bool):
            given = {n: v for n, v in given.items() if n != name} | {other: not given[name]}
    if (unknown := next((name for name in given if name not in known), None)) is not None:
        advice = who_takes(unknown) or suggestion(unknown, known)
        raise MltkError(f"The family '{family.name}' has no option '{unknown}'. {advice}")
    return {name: known[name].parse(value) for name, value in given.items() if value is not None}


def config_text(values: Mapping[str, Any]) -> bytes:
    import tomli_w  # A server reads configs, and is installed without it.

    def plain(value: Any) -> Any:
        if isinstance(value, tuple):
            return [plain(item) for item in value]
        return os.fspath(value.resolve()) if isinstance(value, Path) else value

    return tomli_w.dumps({k: plain(v) for k, v in values.items() if v is not None}).encode()
