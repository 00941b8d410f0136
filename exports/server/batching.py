"""Runs whatever is queued at once, off the event loop. Nothing ever waits for a batch to fill."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar

from mltk.exports.server.limits import MAX_QUEUED_BYTES, Refusal

Job = TypeVar("Job")
Result = TypeVar("Result")


class Batcher(Generic[Job, Result]):
    """`work` takes jobs and gives a result for each. What arrives meanwhile is the next batch."""

    def __init__(self, work: Callable[[Sequence[Job]], Sequence[Result]], most: int) -> None:
        self._work, self._most = work, most
        self._thread = ThreadPoolExecutor(1, "mltk")
        self._waiting: list[tuple[Job, asyncio.Future[Result]]] = []
        self._bytes = 0
        self._draining: asyncio.Task[None] | None = None

    def submit(self, job: Job, size: int) -> asyncio.Future[Result]:
        if len(self._waiting) >= self._most or self._bytes > MAX_QUEUED_BYTES:
            raise Refusal(503, "Too many requests are waiting. Try again shortly.")
        loop = asyncio.get_running_loop()
        future: asyncio.Future[Result] = loop.create_future()
        self._waiting.append((job, future))
        self._bytes += size
        if self._draining is None or self._draining.done():
            self._draining = loop.create_task(self._drain())
        return future

    async def _drain(self) -> None:
        loop = asyncio.get_running_loop()
        while self._waiting:
            jobs, futures = zip(*self._waiting, strict=True)
            self._waiting, self._bytes = [], 0
            try:
                results = await loop.run_in_executor(self._thread, self._work, jobs)
                for future, result in zip(futures, results, strict=True):
                    if not future.cancelled():
                        future.set_result(result)
            except Exception as error:  # A fault of ours. No request may hang because of it.
                for future in futures:
                    if not future.done():
                        future.set_exception(error)
