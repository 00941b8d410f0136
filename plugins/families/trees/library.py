"""Makes LightGBM's boosters: in this process or, on macOS, in one that has no torch.

There the wheels of torch and LightGBM each load their own libomp, and the threads of one crash in
the code of the other (pytorch 191933, LightGBM 6595). No order of imports is safe, and the other
cures rewrite installed libraries or give up threads. So LightGBM is never imported beside torch.
"""

import atexit
import functools
import itertools
import os
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any, ClassVar

from mltk.plugins import MltkError

from . import worker

APART = sys.platform == "darwin"


def booster(**arguments: Any) -> Any:
    """Return what `worker.booster` does, or something that has the same methods."""
    return _Proxy(arguments) if APART else worker.booster(**arguments)


class _Process:
    """Runs `worker.serve`. It ends when its pipe closes, so also when this process is killed."""

    def __init__(self) -> None:
        command, pipe = [sys.executable, "-P", worker.__file__], subprocess.PIPE
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        self._child = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, start_new_session=True, env=environment
        )
        self.owner: int | None = os.getpid()
        self.dropped: list[int] = []  # Boosters that it may free.
        atexit.register(self.stop)

    def call(self, key: int, method: str, arguments: Any, settings: dict[str, Any]) -> Any:
        """Call a booster's method. The setting `fobj` stays here, and is called back."""
        assert self._child.stdout
        objective = settings.pop("fobj", None)
        dropped = [self.dropped.pop() for _ in range(len(self.dropped))]
        try:
            self._send((key, method, arguments, settings, objective is not None, dropped))
            while (reply := worker.receive(self._child.stdout))[0] == "scores":
                self._send(objective(reply[1], None))
        except BaseException as error:  # The two are out of step now.
            self.stop()
            if isinstance(error, EOFError | BrokenPipeError):
                raise MltkError(
                    "The process that runs LightGBM has ended, perhaps for lack of memory."
                ) from None
            raise
        if reply[0] == "error":
            mend = " On macOS it needs: brew install libomp" if "libomp" in reply[1] else ""
            raise MltkError(f"LightGBM failed ({reply[1]}).{mend}")
        return reply[1]

    def _send(self, message: object) -> None:
        assert self._child.stdin
        worker.send(self._child.stdin, message)

    def stop(self) -> None:
        if self.owner == os.getpid():
            self.owner = None
            with suppress(OSError), self._child:
                self._child.kill()


class _Proxy:
    """Stands for a booster in the other process. One that was loaded outlives that process."""

    _keys, _lock = itertools.count(), threading.RLock()
    _latest: ClassVar[list[_Process]] = []  # The one that new boosters go to.

    def __init__(self, arguments: dict[str, Any]) -> None:
        self._key, self._text = next(self._keys), arguments.get("text")
        self._process: _Process | None = None
        if self._text is None:
            with self._lock:
                self._make(arguments)

    def _make(self, arguments: dict[str, Any]) -> _Process:
        if not self._latest or self._latest[0].owner != os.getpid():
            self._latest[:] = [_Process()]
        [process] = self._latest
        process.call(self._key, "", (), dict(arguments))
        weakref.finalize(self, process.dropped.append, self._key)
        self._process = process
        return process

    def _call(self, method: str, /, *arguments: Any, **settings: Any) -> Any:
        with self._lock:
            if (process := self._process) is None or process.owner != os.getpid():
                if self._text is None:
                    raise MltkError("The process that was growing the trees has ended.")
                process = self._make({"text": self._text})
            return process.call(self._key, method, arguments, settings)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        return functools.partial(self._call, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Proxy, ({"text": self._text or self.model_to_string()},)
