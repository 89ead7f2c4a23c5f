"""The executor behind `workers=N`.

It differs from the standard process pool in what a simulator needs. A death is traced to its
point, with the exit status, and costs no other task. Closing ends running tasks and the programs
that they started. Workers end with their parent. And they import the script only if they must.
"""

import contextlib
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from functools import partial
from multiprocessing import connection, spawn
from typing import Any

from .._pullback import _end_with_parent
from .task import Host

# A worker's threads must not depend on the number of workers, since they change how sums round.
ONE_THREAD = dict.fromkeys(
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"], "1"
)
BOOT = (
    "import sys; sys.path[:] = sys.argv[4:]; from pullback._workers.processes import serve; "
    "serve(*map(int, sys.argv[1:4]))"
)
# How long an idle worker may take to flush its files and end by itself.
GRACE_SECONDS = 2.0


class WorkerDiedError(RuntimeError):
    """`progress` is the place within the task of the point that the model had, if it had one."""

    def __init__(self, status: int, progress: int | None) -> None:
        how = f"signal {-status}, {signal.strsignal(-status)}" if status < 0 else None
        super().__init__(f"a worker died with exit status {status}" + (f" ({how})" if how else ""))
        self.progress = progress


class Processes(Executor):
    """Fresh interpreters, each fed by a thread of its own."""

    def __init__(self, count: int) -> None:
        self._tasks: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None]
        self._tasks = queue.SimpleQueue()
        self._closed, self._close = connection.Pipe(duplex=False)
        self._is_closed = False
        # Started one for each core at a time, the first workers get to work sooner.
        self._starting = threading.Semaphore(os.cpu_count() or 1)
        self._threads = [threading.Thread(target=self._feed, daemon=True) for _ in range(count)]
        try:
            for thread in self._threads:
                thread.start()
        except BaseException:
            self.shutdown()
            raise

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        self._tasks.put((future, partial(fn, *args, **kwargs)))
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Gives up all tasks, and waits until the processes are gone."""
        self._is_closed = True
        self._close.send_bytes(b"")
        for _ in self._threads:
            self._tasks.put(None)
        for thread in filter(threading.Thread.is_alive, self._threads):
            thread.join()
        self._close.close()
        self._closed.close()

    def _feed(self) -> None:
        worker = None
        try:
            # A worker takes no task before it is ready. A failure to start recurs with a task.
            with self._starting, contextlib.suppress(Exception):
                worker = None if self._is_closed else _Worker(self._closed)
            while (item := self._tasks.get()) and not self._is_closed:
                future, work = item
                if not future.set_running_or_notify_cancel():
                    continue
                try:
                    if worker is None or not worker.is_alive():
                        worker = _Worker(self._closed)
                    future.set_result(worker.do(work))
                except Exception as error:
                    future.set_exception(error)
        finally:
            if worker:
                worker.end(GRACE_SECONDS)


class _Worker:
    def __init__(self, closed: "connection.Connection[Any, Any]") -> None:
        self._closed, self._has_ended = closed, False
        with contextlib.ExitStack() as files:
            # A file, since it must outlast the worker and cost it next to nothing.
            self._progress = files.enter_context(tempfile.TemporaryFile(buffering=0))
            self._pipe, theirs = connection.Pipe()
            files.enter_context(self._pipe)
            with theirs:
                shared = [theirs.fileno(), self._progress.fileno()]
                arguments = map(str, [*shared, os.getpid(), *sys.path])
                # In its own session it misses the terminal's Ctrl-C, and can be ended as a group.
                self._process = subprocess.Popen(
                    [sys.executable, "-u", "-c", BOOT, *arguments],
                    stdin=subprocess.DEVNULL,
                    pass_fds=shared,
                    env=ONE_THREAD | dict(os.environ),
                    start_new_session=True,
                )
            self._files = files.pop_all()
        self.do(partial(_adopt_script, _script()))

    def is_alive(self) -> bool:
        if self._process.poll() is not None:
            self.end(0)
        return not self._has_ended

    def do(self, work: Callable[[], Any]) -> Any:
        _write_progress(self._progress.fileno(), -1)
        with contextlib.suppress(EOFError, OSError):
            self._pipe.send(work)
            # A child of a dead worker may hold the pipe open, so its end cannot be relied on.
            while self._process.poll() is None:
                ready = connection.wait([self._pipe, self._closed], timeout=0.5)
                if self._closed in ready:
                    self.end(0)
                    raise RuntimeError("the run has ended")
                if ready:
                    return self._pipe.recv()
        progress = int.from_bytes(os.pread(self._progress.fileno(), 8, 0), signed=True)
        self.end(GRACE_SECONDS)
        raise WorkerDiedError(self._process.returncode, progress if progress >= 0 else None)

    def end(self, grace: float) -> None:
        if self._has_ended:
            return
        self._has_ended = True
        self._files.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(grace)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()


def _write_progress(file: int, place: int) -> None:
    os.pwrite(file, place.to_bytes(8, signed=True), 0)


def _script() -> dict[str, Any]:
    """How to import the caller's `__main__`, in the words of `multiprocessing`."""
    main = sys.modules["__main__"]
    if spec := getattr(main, "__spec__", None):
        return {"sys_argv": sys.argv, "init_main_from_name": spec.name}
    if os.path.isfile(path := getattr(main, "__file__", None) or ""):
        return {"sys_argv": sys.argv, "init_main_from_path": path}
    return {"sys_argv": sys.argv}


def _adopt_script(script: dict[str, Any]) -> None:
    sys.argv = script["sys_argv"]
    Host.import_main = partial(spawn.prepare, script)


def serve(pipe_file: int, progress_file: int, parent: int) -> None:
    """The life of a worker."""
    _end_with_parent(parent)
    for file in (pipe_file, progress_file):
        os.set_inheritable(file, False)
    Host.note_progress = partial(_write_progress, progress_file)
    with connection.Connection(pipe_file) as pipe, contextlib.suppress(EOFError, ConnectionError):
        while True:
            pipe.send(pipe.recv()())
    if os.getppid() != parent:
        os.killpg(0, signal.SIGKILL)
