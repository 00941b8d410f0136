"""Options are fields of frozen dataclasses. Flags, TOML keys and keywords all come from them."""

import dataclasses
import math
import os
import re
import types
import typing
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec

from mltk.core.errors import MltkError, suggestion

T = TypeVar("T")
_NOUNS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    Path: "a path",
}


def option(
    default: T,
    help: str,
    *,
    min: float | None = None,
    max: float | None = None,
    const: str | None = None,
) -> T:
    """Declare a field of an options dataclass, with its help text and its inclusive bounds.

    With `const`, the flag may stand alone, or be True in Python and TOML, and then has that value.
    """
    details = {"help": help, "min": min, "max": max, "const": const}
    return dataclasses.field(default=default, metadata=details)


@dataclass(frozen=True)
class NoOptions:
    """The options of a family that has none."""


@dataclass(frozen=True)
class Option:
    """One field, taken apart."""

    name: str
    default: Any
    item: type  # The type of the value, or of each item of a tuple.
    many: bool
    choices: tuple[Any, ...]
    help: str = ""
    min: float | None = None
    max: float | None = None
    count: int | None = None  # Of a tuple's items, if it is fixed.
    repeated: bool = False  # Whether it is any number of such tuples.
    or_one: bool = False  # Whether a single item stands alone, and not in a tuple.
    const: str | None = None
    numeric_too: bool = False  # Whether its text may be given as a number.

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    def parse(self, value: Any) -> Any:
        """Convert a value from a flag, a TOML file or Python to the field's type."""
        if self.repeated:
            several = isinstance(value, list | tuple) and not any(isinstance(v, str) for v in value)
            return tuple(
                map(dataclasses.replace(self, repeated=False).parse, value if several else [value])
            )
        if self.const and isinstance(value, bool):
            return self.const if value else self.default
        if self.or_one and not isinstance(value, str | int | list | tuple):
            raise MltkError(f"{self.flag} takes a column's name, not a {type(value).__name__}.")
        if not self.many:
            return self._parse_item(value)
        if isinstance(value, str) and (
            self.count or self.item not in (str, Path)
        ):  # A name may hold a comma.
            value = (
                re.split(r"[\s,]+" if self.item is str else r"[\s,x×]+", value.strip())
                if value.strip()
                else []
            )  # 8,4 or 28x28
        elif isinstance(value, str) or not isinstance(value, Iterable):
            value = [value]
        items = tuple(map(self._parse_item, value))
        if self.count and len(items) != self.count:
            raise MltkError(f"{self.flag} takes {self.count} values, not {len(items)}.")
        return items[0] if self.or_one and len(items) == 1 else items

    def _parse_item(self, given: Any) -> Any:
        value = given.item() if getattr(given, "shape", None) == () else given  # numpy's scalars
        try:
            if self.item is Path:
                return Path(os.fspath(value)).expanduser()
            if self.item is str and isinstance(value, int):  # A column or a class named 2.
                value = str(value)
            if self.numeric_too and isinstance(value, float):
                value = str(value)
            if isinstance(value, str) and self.item in (int, float):
                value = self.item(value)
            value = msgspec.convert(value, self.item, strict=False)
        except (TypeError, ValueError, msgspec.ValidationError):
            raise MltkError(f"{self.flag} takes {_NOUNS[self.item]}, not {given!r}.") from None
        if self.choices:
            spelling = {str(choice).casefold(): choice for choice in self.choices}
            if str(value).casefold() not in spelling:
                choices = ", ".join(map(repr, self.choices))
                raise MltkError(f"{self.flag} takes one of {choices}, not {given!r}.")
            return spelling[str(value).casefold()]
        if isinstance(value, float) and not math.isfinite(value):
            raise MltkError(f"{self.flag} takes a finite number, not {given!r}.")
        if self.min is not None and value < self.min:
            raise MltkError(f"{self.flag} must be at least {self.min:,}, not {given}.")
        if self.max is not None and value > self.max:
            raise MltkError(f"{self.flag} must be at most {self.max:,}, not {given}.")
        return value


def options_of(group: type) -> list[Option]:
    """Return the options that a dataclass declares."""
    if not (dataclasses.is_dataclass(group) and vars(group)["__dataclass_params__"].frozen):
        raise MltkError(f"The options {group!r} must be a class under @dataclass(frozen=True).")
    hints = typing.get_type_hints(group)
    return [_take_apart(field, hints[field.name]) for field in dataclasses.fields(group)]


def _take_apart(field: dataclasses.Field[Any], hint: Any) -> Option:
    if field.default is dataclasses.MISSING:
        raise MltkError(f"The option '{field.name}' needs a default value.")
    if repeated := hint == tuple[tuple[str, str], ...]:
        hint = tuple[str, str]
    or_one = hint == str | tuple[str, ...] | None
    if numeric_too := hint == float | str | None:
        hint = str
    elif or_one:
        hint = tuple[str, ...]
    elif typing.get_origin(hint) in (typing.Union, types.UnionType):
        members = [member for member in typing.get_args(hint) if member is not type(None)]
        hint = members[0] if len(members) == 1 else hint
    many = typing.get_origin(hint) is tuple
    item = typing.get_args(hint)[0] if many else hint
    choices = typing.get_args(item) if typing.get_origin(item) is Literal else ()
    item = type(choices[0]) if choices else item
    if item not in _NOUNS:
        raise MltkError(
            f"The option '{field.name}' has the type {hint}. Use bool, int, float, str, Path, "
            "a Literal, or tuple[one of these, ...]."
        )
    keys = ("help", "min", "max", "const")
    details = {key: field.metadata[key] for key in keys if key in field.metadata}
    count = 2 if hint == tuple[str, str] else None
    return Option(
        field.name,
        field.default,
        item,
        many,
        choices,
        count=count,
        repeated=repeated,
        or_one=or_one,
        numeric_too=numeric_too,
        **details,
    )


def parsed_options(group: type[T], given: Mapping[str, Any]) -> T:
    """Make a dataclass of options from keywords. None stands for one that was left out."""
    known = {option.name: option for option in options_of(group)} if given else {}
    if (name := min(given.keys() - known.keys(), default=None)) is not None:
        raise MltkError(f"There is no option '{name}'. {suggestion(name, known)}")
    return group(**{name: known[name].parse(v) for name, v in given.items() if v is not None})


def as_flags(values: Mapping[str, Any]) -> list[str]:
    """Return options as the words of a command."""
    words = []
    for name, value in values.items():
        flag = "--" + name.replace("_", "-")
        if isinstance(value, bool):
            words.append(flag if value else flag.replace("--", "--no-").replace("no-no-", ""))
        elif not isinstance(value, tuple | list):
            words += [flag, str(value)]
        elif value and isinstance(value[0], tuple | list):
            words += [word for item in value for word in (flag, *item)]
        elif name == "pair":
            words += [flag, *value]
        elif value and isinstance(value[0], str):
            words += [word for item in value for word in (flag, item)]
        else:
            words += [flag, ",".join(map(str, value))]
    return words


def override(defaults: T, values: Mapping[str, Any]) -> T:
    """Return a dataclass of options, with those of the parsed `values` that are its own."""
    instance: Any = defaults
    names = {field.name for field in dataclasses.fields(instance)} & values.keys()
    return typing.cast(T, dataclasses.replace(instance, **{name: values[name] for name in names}))
