"""What `workers=` and `executor=` ask for."""

import operator
from concurrent.futures import Executor
from dataclasses import KW_ONLY, dataclass
from typing import Any

MOST_PROCESSES = 1024


@dataclass(frozen=True)
class Workers:
    """The long form of `workers=count` and `executor=executor`. Pass it as `workers`.

    `count` is a number of local processes, and `executor` any `concurrent.futures.Executor` or a
    Dask client. Give one of the two.

    A vectorized model gets `batch_size` points a call, for any number of workers. Raise it if the
    model gains much from a batch.

    A point whose worker dies is tried again up to `retries` times. By default that is once for
    local processes with `on_error="reject"`, and otherwise never.
    """

    count: int | None = None
    _: KW_ONLY
    executor: Executor | None = None
    batch_size: int = 1
    retries: int | None = None

    def __post_init__(self) -> None:
        if (self.count is None) == (self.executor is None):
            raise ValueError("give either a number of workers or an executor, and not both")
        if self.count is not None:
            check_count("workers", self.count, 1, MOST_PROCESSES)
        elif not (isinstance(self.executor, Executor) or hasattr(self.executor, "get_executor")):
            raise TypeError(
                "executor must be a concurrent.futures.Executor or a Dask client, "
                f"not {type(self.executor).__name__}"
            )
        check_count("batch_size", self.batch_size, 1, 2**31)
        if self.retries is not None:
            check_count("retries", self.retries, 0, 100)


def from_arguments(workers: Any, executor: Any) -> Workers:
    if isinstance(workers, Workers) and executor is None:
        return workers
    if isinstance(workers, Executor):
        raise TypeError("workers must be an integer: pass an executor as executor=")
    return Workers(workers, executor=executor)


def check_count(name: str, value: Any, least: int, most: int) -> None:
    try:
        count = None if isinstance(value, bool) else operator.index(value)
    except TypeError:
        count = None
    if count is None:
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
    if not least <= count <= most:
        raise ValueError(f"{name} must be from {least} to {most}, not {value}")
