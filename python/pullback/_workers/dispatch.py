"""Cuts a batch into tasks for an executor, and hands back each result as it arrives."""

import hashlib
import importlib.util
import multiprocessing
import os
import queue
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from .._pullback import PullbackWarning, _Callee
from . import task
from .cluster import Cluster
from .processes import Processes, WorkerDiedError
from .settings import Workers
from .task import Array, Failure, Host, Miss, Reply, Task

# Quick points travel together, in tasks of up to this many seconds. One costs Dask milliseconds.
TASK_SECONDS = 0.5
# A task takes at most this share of a worker's part of what is left, so that all finish together.
TASK_SHARE = 3 / 4
# After this many misses a task takes the model along. Some executors never reuse a process.
MOST_MISSES = 4
# A model of at most this many bytes goes with every task, which is cheaper than a miss.
SMALL_MODEL = 4096
IS_POSIX = os.name == "posix"
# Windows lets the standard pool wait for no more.
MOST_IN_POOL = 61
NO_POINTS = np.empty((0, 0))

# The index of a call's first point, and the call's rows or its failure, and its number of points.
Outcome = tuple[int, Array | BaseException, int]


class Session:
    """The workers of one run. Local processes start with the first model that can be sent."""

    def __init__(self, settings: Workers, rejects: bool) -> None:
        if Host.is_importing_main:
            raise RuntimeError(
                "a worker had to import the script to find the model, and the script began another "
                "run: put the run under `if __name__ == '__main__':`"
            )
        self.settings, self.rejects = settings, rejects
        # A point is rejected for a death only if that recurs. Executors have their own retries.
        usual = int(rejects and settings.executor is None)
        self.retries = usual if settings.retries is None else settings.retries
        # An executor does not say how many workers it has, so those that answer are counted.
        self.seen: set[str] = set()
        given: Any = settings.executor
        self._executor = given if isinstance(given, Executor | None) else Cluster(given)

    @property
    def executor(self) -> Executor:
        if self._executor is None:
            count, spawn = int(self.settings.count or 1), multiprocessing.get_context("spawn")
            self._executor = (
                Processes(count)
                if IS_POSIX
                else ProcessPoolExecutor(min(count, MOST_IN_POOL), spawn)
            )
        return self._executor

    def submit(self, run: Callable[[Task], Any], tasks: list[Task]) -> Iterable[Future[Any]]:
        if isinstance(self.executor, Cluster):
            return self.executor.submit_all(run, tasks)
        return (self.executor.submit(run, work) for work in tasks)

    def close(self) -> None:
        if self.settings.executor is None and self._executor is not None:
            self._executor.shutdown(cancel_futures=True)

    def send(self, arguments: tuple[Any, ...], takes_batches: bool) -> "Job":
        """The model `_Callee(*arguments)`, once a worker has shown that it can be loaded."""
        batch_size = int(self.settings.batch_size) if takes_batches else 1
        if isinstance(self._executor, ThreadPoolExecutor):
            return Job(self, partial(task.evaluate, _Callee(*arguments)), b"", batch_size)
        name = arguments[0]
        try:
            pickled = task.dumps(arguments)
        except Exception as error:
            raise TypeError(f"{name} cannot be sent to workers: {error}. {_advice()}") from error
        job = Job(self, task.run, pickled, batch_size)
        try:
            for _ in _Batch(job, NO_POINTS, 0).outcomes([_Span(0, 0, 1)]):
                pass
        except _LoadError as failed:
            raise RuntimeError(f"a worker could not load {name}: {failed}. {_advice()}") from (
                failed.__cause__
            )
        return job


def _advice() -> str:
    advice = "Define it, and open any files or libraries, in a module that the workers can import"
    if importlib.util.find_spec("cloudpickle"):
        return advice
    return f"{advice}. Lambdas and notebook functions need cloudpickle (the extra 'workers')"


class Job:
    """One model on a session's workers."""

    def __init__(
        self, session: Session, run: Callable[[Task], Any], pickled: bytes, batch_size: int
    ) -> None:
        self.session, self.run, self.pickled, self.batch_size = session, run, pickled, batch_size
        self.key = hashlib.sha256(pickled).hexdigest()
        # It decides how many calls share a task, which changes no result.
        self.seconds_a_call = TASK_SECONDS

    def evaluate(self, points: Array, extra: int) -> Generator[Outcome, None, None]:
        """Factoring (Hummel, Schonberg and Flynn 1992): rounds of equal tasks, which shrink.

        They also stay even on an executor that deals out its tasks in advance.
        """
        workers = int(self.session.settings.count or max(len(self.session.seen), 1))
        spans: list[_Span] = []
        start = 0
        while start < len(points):
            if len(spans) % workers == 0:
                left = (len(points) - start) / self.batch_size
                calls = min(TASK_SECONDS / self.seconds_a_call, TASK_SHARE * left / workers)
            stop = min(start + max(1, int(calls)) * self.batch_size, len(points))
            spans.append(_Span(start, stop, self.batch_size))
            start = stop
        return _Batch(self, points, extra).outcomes(spans)


class _LoadError(RuntimeError):
    pass


@dataclass(frozen=True)
class _Span:
    """The points of one task. An empty span loads the model, for the sake of `worker`."""

    start: int
    stop: int
    batch_size: int
    misses: int = 0
    deaths: int = 0
    worker: str | None = None

    def split(self) -> list["_Span"]:
        """A span for each call."""
        size = self.batch_size
        starts = range(self.start, self.stop, size)
        return [_Span(start, min(start + size, self.stop), size) for start in starts]

    def around(self, start: int) -> tuple["_Span", "_Span", "_Span"]:
        """The points before the call that begins at `start`, those of that call, and the rest."""
        stop = min(start + self.batch_size, self.stop)
        call = replace(self, start=start, stop=stop)
        return replace(self, stop=start), call, replace(self, start=stop)


class _Batch:
    def __init__(self, job: Job, points: Array, extra: int) -> None:
        self.job, self.session, self.points, self.extra = job, job.session, points, extra
        self.pending: dict[Future[Any], _Span] = {}
        self.done: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()
        self.loading: set[str | None] = set()
        self.unfinished, self.seconds, self.calls = len(points), 0.0, 0

    def outcomes(self, spans: list[_Span]) -> Generator[Outcome, None, None]:
        try:
            self.submit(*spans)
            while self.unfinished or (self.points is NO_POINTS and self.pending):
                try:
                    # Only on some systems does Ctrl-C end an unlimited wait.
                    future = self.done.get(timeout=0.1)
                except queue.Empty:
                    if (
                        isinstance(executor := self.session.executor, Cluster)
                        and executor.is_closed
                    ):
                        raise RuntimeError("the Dask client has closed") from None
                    continue
                for outcome in self.receive(future, self.pending.pop(future)):
                    self.unfinished -= outcome[2]
                    yield outcome
            if self.calls:
                self.job.seconds_a_call = max(self.seconds / self.calls, 1e-9)
        finally:
            for future in self.pending:
                future.cancel()

    def submit(self, *spans: _Span) -> None:
        if not spans:
            return
        try:
            futures = self.session.submit(self.job.run, [self.task(span) for span in spans])
            for future, span in zip(futures, spans, strict=True):
                self.pending[future] = span
                future.add_done_callback(self.done.put)
        except Exception as error:
            raise RuntimeError(self.describe(error, spans[0], is_certain=False)) from error

    def task(self, span: _Span) -> Task:
        points = self.points[span.start : span.stop]
        carries = len(points) == 0 or span.misses >= MOST_MISSES
        pickled = self.job.pickled if carries or len(self.job.pickled) <= SMALL_MODEL else None
        return Task(self.job.key, pickled, points, self.extra, span.batch_size)

    def receive(self, future: Future[Any], span: _Span) -> Iterator[Outcome]:
        self.loading.discard(span.worker)
        try:
            reply = future.result()
        except Exception as error:
            yield from self.survive(error, span)
            return
        if isinstance(reply, Failure):
            raise _LoadError(reply.summary) from reply.exception()
        if isinstance(reply, Miss):
            # No executor can address a worker, but an idle one takes the next task.
            if reply.worker not in self.loading:
                self.loading.add(reply.worker)
                self.submit(_Span(0, 0, 1, worker=reply.worker))
            self.submit(replace(span, misses=span.misses + 1))
        else:
            yield from self.unpack(reply, span)

    def unpack(self, reply: Reply, span: _Span) -> Iterator[Outcome]:
        self.session.seen.add(reply.worker)
        self.seconds += reply.seconds
        self.calls += len(reply.calls)
        start = span.start
        for outcome in reply.calls:
            count = min(span.batch_size, span.stop - start)
            if not isinstance(outcome, Failure):
                yield start, outcome, count
            elif outcome.is_models:
                yield from self.fail(_Span(start, start + count, 1), outcome.exception())
            else:
                raise outcome.exception()
            start += count
        self.submit(*replace(span, start=start).split())

    def fail(self, call: _Span, error: BaseException) -> Iterator[Outcome]:
        count = call.stop - call.start
        if count > 1 and self.session.rejects:
            # One bad point must not condemn the others of its call.
            self.submit(*_Span(call.start, call.stop, 1).split())
        else:
            yield call.start, error, count

    def survive(self, error: Exception, span: _Span) -> Iterator[Outcome]:
        """Deals with a task that gave no reply."""
        offset = error.progress if isinstance(error, WorkerDiedError) else None
        if offset is not None:
            before, span, after = span.around(span.start + offset)
            self.submit(*before.split(), *after.split())
        message = self.describe(error, span, is_certain=offset is not None)
        if span.deaths < self.session.retries:
            warnings.warn(f"{message}; trying again", PullbackWarning, stacklevel=4)
            self.submit(replace(span, deaths=span.deaths + 1))
        elif offset is not None:
            yield from self.fail(span, RuntimeError(message))
        else:
            # Nothing shows that the point is to blame, so it must not count as zero density.
            raise RuntimeError(message) from error

    def describe(self, error: Exception, span: _Span, *, is_certain: bool) -> str:
        is_ours = isinstance(error, WorkerDiedError)
        what = str(error) if is_ours else f"the executor failed ({type(error).__name__}: {error})"
        if span.start == span.stop:
            needs_guard = not IS_POSIX and self.session.settings.executor is None
            guard = ". On Windows, put the run under `if __name__ == '__main__':`"
            return f"{what} before it had loaded the model{guard if needs_guard else ''}"
        point = self.points[span.start].tolist()
        if not is_certain:
            return f"{what} with {self.unfinished} points unfinished, such as {point}"
        count = span.stop - span.start
        return f"{what} at {point}" + (f", the first of {count} points" if count > 1 else "")
