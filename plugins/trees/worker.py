"""The only importer of LightGBM. As a script it serves `library`, and imports nothing of mltk."""

import os
import pickle
import sys
from typing import Any


def booster(text: str | None = None, **dataset: Any) -> Any:
    """Return the booster that was stored as `text`, or a new one on `Dataset(**dataset)`."""
    import lightgbm

    if text is not None:
        return lightgbm.Booster(model_str=text)
    return lightgbm.Booster(dataset["params"], lightgbm.Dataset(**dataset))


def serve() -> None:
    """Answer the parent's calls, which come through its own pipe, until that closes."""
    requests, replies = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # LightGBM prints there.
    sys.path[:] = pickle.load(requests)
    # LightGBM imports these if it can. One has a libomp of its own, and both are slow.
    modules: dict[str, Any] = sys.modules
    modules.update(sklearn=None, pandas=None)

    def send(kind: str, value: object) -> None:
        replies.write(pickle.dumps((kind, value), pickle.HIGHEST_PROTOCOL))
        replies.flush()

    def objective(scores: object, _: object) -> Any:
        send("scores", scores)
        return pickle.load(requests)

    boosters: dict[int, Any] = {}
    while True:
        key, method, arguments, settings, custom, dropped = pickle.load(requests)
        for old in dropped:
            boosters.pop(old, None)
        try:
            if not method:
                result = boosters[key] = booster(**settings)
            else:
                settings |= {"fobj": objective} if custom else {}
                result = getattr(boosters[key], method)(*arguments, **settings)
            send("result", None if result is boosters[key] else result)
        except Exception as error:
            send("error", f"{type(error).__name__}: {error}")


if __name__ == "__main__":
    try:
        serve()
    except (EOFError, BrokenPipeError, pickle.UnpicklingError):  # The parent has gone.
        os._exit(0)
