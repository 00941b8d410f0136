"""A family that is one function or class of the user's, with no package and no file."""

import inspect
import types
import uuid
from typing import Any

from mltk.core.contract.hookspecs import API_VERSION, hookimpl
from mltk.core.contract.kind import KINDS
from mltk.core.contract.types import Description
from mltk.core.errors import MltkError
from mltk.core.registry import Builder, Entry

_ARGUMENTS = ("options", "shape", "head")
# Those that this process has trained with, by the token in each run's record.
BUILDERS: dict[str, Builder] = {}


def entry_of(build: Builder) -> Entry:
    name, parameters = getattr(build, "__name__", "network"), inspect.signature(build).parameters
    optional = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    needed = [n for n, p in parameters.items() if p.default is p.empty and p.kind not in optional]
    if unknown := [n for n in needed if n not in _ARGUMENTS]:
        raise MltkError(
            f"{name} is called with `shape` and `head`, by name, and it needs `{unknown[0]}`. "
            "Give that a default, or take it from shape or from head.outputs."
        )

    @hookimpl
    def mltk_describe() -> Description:
        return Description(
            kinds=tuple(name for name, kind in KINDS.items() if not kind.gives),
            tasks=("classify", "regress", "tag"),
        )

    @hookimpl
    def mltk_build(options: Any, shape: Any, head: Any) -> Any:
        given = dict(zip(_ARGUMENTS, (options, shape, head), strict=True))
        return build(**{n: value for n, value in given.items() if n in parameters})

    module = types.ModuleType(name)
    vars(module).update(MLTK_API=API_VERSION, mltk_describe=mltk_describe, mltk_build=mltk_build)
    # The token is for this very function, and not for a later one of its name.
    token = next((key for key, known in BUILDERS.items() if known is build), uuid.uuid4().hex)
    BUILDERS[token] = build
    return Entry(name.strip("<>"), None, None, lambda: module, token)
