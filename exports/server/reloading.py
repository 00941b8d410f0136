"""`serve --reload`: takes up a model's file when it is replaced."""

import threading
import time
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path

from mltk.core.errors import error_summary, notice, quoted

SECONDS = 1.0  # Between looks.


class Watcher:
    """Calls `load` with a model's name when its file has changed, in a thread of its own.

    The thread ends with the watcher.
    """

    def __init__(self, paths: Mapping[str, Path], load: Callable[[str], None]) -> None:
        self._paths, self._load = paths, load
        self._stamps = {name: _stamp(path) for name, path in paths.items()}

    def start(self) -> None:
        threading.Thread(target=_watch, args=[weakref.WeakMethod(self.look)], daemon=True).start()

    def look(self) -> None:
        for name, path in self._paths.items():
            if (stamp := _stamp(path)) in (None, self._stamps[name]):
                continue
            self._stamps[name] = stamp  # A file that is still being copied will change again.
            try:
                self._load(name)
                notice(f"Now serving the new {path} as {quoted(name)}.")
            except Exception as error:
                notice(f"Still serving the earlier {quoted(name)}. {error_summary(error)}")


def _watch(look: Callable[[], Callable[[], None] | None]) -> None:
    while alive := look():
        alive()
        del alive
        time.sleep(SECONDS)


def _stamp(path: Path) -> tuple[int, int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns
