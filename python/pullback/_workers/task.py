"""What a worker does: it loads a model once, and then evaluates points."""

import io
import os
import pickle
import socket
import threading
import time
import traceback
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._pullback import _Callee

Array = NDArray[np.float64]

# A task that has run this long hands back what it has, so that no slow point waits for another.
LONGEST_TASK = 0.5
# A worker that outlives its runs forgets the models that it has not used for longest.
MOST_MODELS = 32
MOST_BYTES = 1 << 30


@dataclass(frozen=True)
class Task:
    """Points for the model whose pickle has the hash `key`. With none, it only loads the model."""

    key: str
    pickled: bytes | None
    points: Array
    extra: int = 0
    batch_size: int = 1
    # Dask would answer a task from its cache if it equalled an earlier one.
    serial: bytes = field(default_factory=lambda: os.urandom(16))


@dataclass(frozen=True)
class Miss:
    """The answer of a worker that lacks the model."""

    worker: str


@dataclass(frozen=True)
class Failure:
    """An exception on its way back. Unless it `is_models`, it stops the run in any case."""

    pickled: bytes | None
    summary: str
    trace: str
    is_models: bool

    @classmethod
    def of(cls, error: BaseException, *, is_models: bool) -> "Failure":
        try:
            pickled = dumps(error)
        except Exception:
            pickled = None
        trace = "".join(traceback.format_tb(error.__traceback__))
        summary = "".join(traceback.format_exception_only(error)).strip()
        return cls(pickled, summary, trace, is_models)

    def exception(self) -> BaseException:
        """The exception itself, or a RuntimeError with its text if it did not survive the trip."""
        try:
            error: BaseException = pickle.loads(self.pickled or b"")
        except Exception:
            error = RuntimeError(self.summary)
        if self.trace:
            error.add_note(f"In the worker:\n{self.trace.rstrip()}")
        return error


@dataclass(frozen=True)
class Reply:
    """The outcome of each call of the model. The calls may cover only the task's first points."""

    calls: list[Array | Failure]
    seconds: float
    worker: str


class Host:
    """What a process offers the tasks that run in it. `workers=N` fills it in."""

    note_progress: Callable[[int], object] | None = None
    import_main: Callable[[], None] | None = None
    is_importing_main = False


_models: OrderedDict[str, tuple[_Callee, int]] = OrderedDict()
_lock = threading.Lock()


def dumps(value: object) -> bytes:
    """Pickles by value where cloudpickle is installed and able to, and otherwise by name."""
    try:
        import cloudpickle  # type: ignore[import-untyped]
    except ImportError:
        return pickle.dumps(value)
    try:
        return bytes(cloudpickle.dumps(value))
    except Exception as error:
        # A script's function may use a global, such as a C library, that only the script can make.
        try:
            return pickle.dumps(value)
        except Exception:
            raise error from None


def run(task: Task) -> Reply | Miss | Failure:
    try:
        callee = _find(task)
    except (Exception, SystemExit) as error:
        return Failure.of(error, is_models=False)
    if callee is None:
        return Miss(_process())
    return evaluate(callee, task)


def evaluate(callee: _Callee, task: Task) -> Reply:
    calls: list[Array | Failure] = []
    start = time.perf_counter()
    for first in range(0, len(task.points), task.batch_size):
        if Host.note_progress:
            Host.note_progress(first)
        calls.append(_call(callee, task.points[first : first + task.batch_size], task.extra))
        if isinstance(calls[-1], Failure) or time.perf_counter() - start > LONGEST_TASK:
            break
    return Reply(calls, time.perf_counter() - start, f"{_process()}:{threading.get_ident()}")


def _process() -> str:
    return f"{socket.gethostname()}:{os.getpid()}"


def _call(callee: _Callee, points: Array, extra: int) -> Array | Failure:
    try:
        outcome = callee(points, extra)
    except SystemExit as end:
        message = f"the model called sys.exit({end.code!r}) at {points[0].tolist()}"
        return Failure.of(RuntimeError(message).with_traceback(end.__traceback__), is_models=False)
    except Exception as error:
        return Failure.of(error, is_models=False)
    return Failure.of(outcome, is_models=True) if isinstance(outcome, Exception) else outcome


def _find(task: Task) -> _Callee | None:
    with _lock:
        if task.key not in _models:
            if task.pickled is None:
                return None
            arguments = _Unpickler(io.BytesIO(task.pickled)).load()
            _models[task.key] = _Callee(*arguments), len(task.pickled)
            while len(_models) > MOST_MODELS or (
                len(_models) > 2 and sum(size for _, size in _models.values()) > MOST_BYTES
            ):
                _models.popitem(last=False)
        _models.move_to_end(task.key)
        return _models[task.key][0]


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module == "__main__" and Host.import_main:
            Host.is_importing_main = True
            try:
                Host.import_main()
            finally:
                Host.is_importing_main = False
            Host.import_main = None
        return super().find_class(module, name)
