"""A Dask client as an executor that takes many tasks at once."""

import asyncio
import contextlib
from collections.abc import Callable
from concurrent.futures import Executor, Future, InvalidStateError
from typing import Any


class Cluster(Executor):
    """Dask's own executor makes a graph of each task, which costs more than the task's trip."""

    def __init__(self, client: Any) -> None:
        if client.asynchronous:
            raise TypeError("executor must not be an asynchronous client, since a run blocks")
        self._client = client

    @property
    def is_closed(self) -> bool:
        """Its futures may then never be answered."""
        return bool(self._client.status == "closed")

    def submit_all(self, run: Callable[[Any], Any], tasks: list[Any]) -> list[Future[Any]]:
        return [self._twin(sent) for sent in self._client.map(run, tasks, pure=False)]

    def _twin(self, sent: Any) -> Future[Any]:
        """Cancelling it drops the task. The coroutine must run on, since it may share its request
        for the result with the client's other work."""
        future: Future[Any] = Future()
        future.add_done_callback(lambda _: sent.done() or sent.release())
        self._client.loop.add_callback(_relay, sent, future)
        return future


async def _relay(sent: Any, future: Future[Any]) -> None:
    with contextlib.suppress(InvalidStateError):
        try:
            future.set_result(await sent)
        except asyncio.CancelledError:
            future.cancel()
        except Exception as error:
            future.set_exception(error)
