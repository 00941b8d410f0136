"""Imports on first use: a package's public names, and modules that a library seldom needs."""

import ast
import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType


@functools.cache
def public_names(package: str) -> dict[str, str]:
    """Return the module of each name that a package imports under `if TYPE_CHECKING`."""
    body = ast.parse(Path(str(sys.modules[package].__file__)).read_bytes()).body
    nodes = next(node for node in body if isinstance(node, ast.If)).body
    return {a.name: str(n.module) for n in nodes if isinstance(n, ast.ImportFrom) for a in n.names}


def attach(package: str) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """Return `__getattr__` and `__dir__` for a package's `public_names`."""

    def get(name: str) -> object:
        if name == "__version__":
            return import_module("importlib.metadata").version("mltk-onnx")
        if name == "__all__":
            return list(public_names(package))
        if name not in public_names(package):
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(public_names(package)[name]), name)

    return get, lambda: list(public_names(package))


@contextmanager
def deferred(*modules: str) -> Iterator[None]:
    """Within the block, let an import of these modules wait until one of their names is read."""
    waiting = {name: _Waiting(name) for name in modules if name not in sys.modules}
    sys.modules.update(waiting)
    try:
        yield
    finally:
        for module in waiting.values():
            module.withdraw()


class _Waiting(ModuleType):
    def withdraw(self) -> None:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]

    def __getattr__(self, name: str) -> object:
        self.withdraw()
        return getattr(import_module(self.__name__), name)
