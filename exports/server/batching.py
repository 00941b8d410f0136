"""Runs whatever is queued at once. Nothing ever waits for a batch to fill."""

import asyncio
import contextlib
import queue
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from mltk.exports.server.limits import MAX_QUEUED_BYTES, HTTPError

Job = TypeVar("Job")
Result = TypeVar("Result")
_BRIEF = 0.003  # Seconds for which a batch may hold up the event loop.
_BRIEF_BYTES = 2**15


class Batcher(Generic[Job, Result]):
    """`work` takes jobs and gives a result for each. What arrives meanwhile is the next batch.

    Waking a thread takes longer than a small model does. So a batch of `usual` jobs runs on the
    event loop if the last was brief, and it is under twice as large as a brief one. Any other goes
    to a thread of the batcher's own: an executor's futures and locks would cost as much again.
    """

    def __init__(
        self,
        work: Callable[[Sequence[Job]], Sequence[Result]],
        most: int,
        answered: Callable[[Any], bool] = lambda _: True,
    ) -> None:
        self._work, self._most, self._answered = work, most, answered
        self._waiting: list[tuple[Job, asyncio.Future[Result]]] = []
        self._waiting_bytes = self._working_bytes = 0
        self._all_usual, self._brief_bytes = True, 0  # Of those waiting; the most that were brief.
        self._busy: asyncio.AbstractEventLoop | None = None  # The loop that will hand over next.
        self._inbox: queue.SimpleQueue[Callable[[], None] | None] | None = None

    def submit(
        self, job: Job, size: int, usual: bool = False, alone: bool = False
    ) -> asyncio.Future[Result]:
        """Queue a job. One that is `alone` has no others to wait for, and is begun at once."""
        held = self._waiting_bytes + self._working_bytes
        if len(self._waiting) >= self._most or (held and held + size > MAX_QUEUED_BYTES):
            raise HTTPError(503, "Too many requests are waiting. Try again shortly.")
        loop = asyncio.get_running_loop()
        future: asyncio.Future[Result] = loop.create_future()
        self._waiting.append((job, future))
        self._waiting_bytes += size
        self._all_usual &= usual
        if self._busy is not loop:  # After the other requests that this turn of the loop has read.
            self._busy = loop
            if alone:
                self._hand_over(loop)
            else:
                loop.call_soon(self._hand_over, loop)
        return future

    def _hand_over(self, loop: asyncio.AbstractEventLoop) -> None:
        self._working_bytes, self._waiting_bytes = self._waiting_bytes, 0
        if not self._waiting:
            self._busy = None
            return
        jobs, futures = zip(*self._waiting, strict=True)
        usual, size = self._all_usual, self._working_bytes
        self._waiting, self._all_usual = [], True

        def timed() -> Sequence[Result | Exception]:
            began = time.perf_counter()
            try:
                results: Sequence[Result | Exception] = self._work(jobs)
            except Exception as error:  # A fault of ours. No request may hang because of it.
                results = [error] * len(jobs)
            if usual and time.perf_counter() - began >= _BRIEF:
                self._brief_bytes = 0
            elif usual and all(map(self._answered, results)):  # A refusal is quick at any size.
                self._brief_bytes = max(size, self._brief_bytes)
            return results

        def in_thread() -> None:
            results = timed()
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(self._finish, loop, futures, results)

        if usual and size < min(2 * self._brief_bytes, _BRIEF_BYTES):
            self._finish(loop, futures, timed())
            return
        if self._inbox is None:  # Only now, since a server may fork after it has made the app.
            self._inbox = queue.SimpleQueue()
            threading.Thread(target=_serve, args=(self._inbox,), name="mltk", daemon=True).start()
            weakref.finalize(self, self._inbox.put, None)
        self._inbox.put(in_thread)

    def _finish(
        self, loop: asyncio.AbstractEventLoop, futures: Sequence[Any], results: Sequence[Any]
    ) -> None:
        for future, result in zip(futures, results, strict=True):
            if not future.cancelled():
                (future.set_exception if isinstance(result, Exception) else future.set_result)(
                    result
                )
        self._hand_over(loop)


def _serve(inbox: queue.SimpleQueue[Callable[[], None] | None]) -> None:
    while task := inbox.get():
        task()
        del task  # Or it would keep its batch, and the batcher, alive while this waits.
