"""Everything that a training was asked for: flags over a TOML file over the defaults."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

from mltk.core.errors import MltkError, suggestion
from mltk.core.family import Family

SOURCES = ("data", "valid", "test")


def read_config(path: Path) -> dict[str, Any]:
    """The keys of a TOML file. Its relative paths are taken from the folder that it is in."""
    try:
        values = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise MltkError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise MltkError(f"{path} is not TOML in UTF-8: {error}.") from error
    values = {key.replace("-", "_").lower(): value for key, value in values.items()}
    for key in values.keys() & SOURCES:
        values[key] = path.parent / Path(str(values[key])).expanduser()
    return values


def parse_options(family: Family, given: Mapping[str, Any]) -> dict[str, Any]:
    """The given options as their types. None stands for an option that was not given."""
    known = {option.name: option for group in family.options.values() for option in group}
    for name in given.keys() - known.keys():
        raise MltkError(
            f"The family '{family.name}' has no option '{name}'. {suggestion(name, known)}"
        )
    return {name: known[name].parse(value) for name, value in given.items() if value is not None}


def config_text(values: Mapping[str, Any]) -> bytes:
    def plain(value: Any) -> Any:
        if isinstance(value, tuple):
            return [plain(item) for item in value]
        return os.fspath(value.resolve()) if isinstance(value, Path) else value

    return tomli_w.dumps({k: plain(v) for k, v in values.items() if v is not None}).encode()
