"""Fits members of an ensemble within a time limit, side by side in several processes."""

import math
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Generator, Sequence
from concurrent import futures

import torch
from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor
from tqdm import tqdm

from mltk.plugins import Job, Problem, error_summary, notice, temporary_folder
from mltk.plugins.families.auto.members import FittedMember, Member, fit_member

_MOST_PROCESSES = 6  # Each holds torch and the data. Further cores are used as threads.
_LEAST_SECONDS = 20  # With less time, starting processes would take too much of it.
_MOST_CELLS = 20_000_000  # A larger table keeps threads busy, and its copies would fill the memory.
_EXPORTING = 0.15  # The share of a member's time that is kept for exporting and timing it.
_LATE = 0.05  # The share of the time that must be left for a member to start.


def fit_members(
    job: Job, members: Sequence[Member], *, max_time: float = math.inf, processes: int | None = None
) -> Generator[FittedMember, None, None]:
    """Cross-validate members on `job.folds()`, and yield each as it ends.

    They are started in order, until the time is used. One at least is waited for, however long it
    takes. Closing the generator stops those that are running.

    Args:
        job: The ensemble's.
        members: The candidates, most promising first.
        max_time: Seconds for them all.
        processes: How many to fit at once. By default, one a core where that is faster.
    """
    queue, cores = _Queue(members, max_time), torch.get_num_threads()
    cells = len(job.train) * sum(tensor.numel() for tensor in job.train.batch([0]).inputs)
    worthwhile = job.device.type == "cpu" and max_time >= _LEAST_SECONDS and cells <= _MOST_CELLS
    processes = min(processes or (min(cores, _MOST_PROCESSES) if worthwhile else 1), len(members))
    if processes > 1:
        try:
            with temporary_folder() as folder:  # A stopped process leaves its own behind.
                threads = str(max(1, cores // processes))
                environment = {"OMP_NUM_THREADS": threads, "TMPDIR": str(folder)}
                yield from _in_processes(queue, Problem.of(job), processes, environment)
        except BrokenProcessPool as error:
            notice(f"A process ended ({error_summary(error)}). Going on in this one alone.")
    while started := queue.start(1):
        yield queue.finish(fit_member(started[0], Problem.of(job), started[1]))


class _Queue:
    """Hands out members, each with its deadline."""

    def __init__(self, members: Sequence[Member], seconds: float) -> None:
        self._waiting, self._seconds = deque(members), seconds
        self._end, self._succeeded = time.monotonic() + seconds, False

    def start(self, processes: int) -> tuple[Member, float] | None:
        left = self._end - time.monotonic()
        if not self._waiting or (self._succeeded and left < _LATE * self._seconds):
            return None
        # Most members end early of themselves, so each may have half of what is left.
        share = 1 if len(self._waiting) <= processes else 0.5
        return self._waiting.popleft(), time.monotonic() + (1 - _EXPORTING) * share * left

    def finish(self, fitted: FittedMember) -> FittedMember:
        self._succeeded |= fitted.error is None
        return fitted

    @property
    def timeout(self) -> float | None:
        """Seconds for which a result is still worth waiting for."""
        limited = self._succeeded and self._end < math.inf
        return max(0, self._end - time.monotonic()) if limited else None


def _in_processes(
    queue: _Queue, problem: Problem, processes: int, environment: dict[str, str]
) -> Generator[FittedMember, None, None]:
    # Unlike multiprocessing's, loky's processes do not run the user's script again.
    pool = ProcessPoolExecutor(
        processes,
        initializer=_start_process,
        initargs=(os.getpid(),),
        env=environment,
    )
    running: set[futures.Future[FittedMember]] = set()
    try:
        while True:
            while len(running) < processes and (started := queue.start(processes)):
                running.add(pool.submit(fit_member, started[0], problem, started[1]))
            done, running = futures.wait(running, queue.timeout, futures.FIRST_COMPLETED)
            if not done:
                return
            yield from (queue.finish(future.result()) for future in done)
    finally:
        pool.shutdown(kill_workers=True)


def _start_process(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to answer.
    # torch's exporter makes a progress bar, whose own lock a killed process would leave behind.
    tqdm.set_lock(threading.RLock())
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()


def _exit_with(parent: int) -> None:
    """End this process once its parent has gone. A parent that is killed shuts no pool down."""
    if sys.platform == "win32":  # An orphan keeps its parent's id there, and loky gives a handle.
        process = multiprocessing.parent_process()
        assert process
        process.join()
    else:
        while os.getppid() == parent:
            time.sleep(1)
    os._exit(1)
