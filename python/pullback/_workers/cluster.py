"""A Dask client as an executor that takes many tasks at once."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor, Future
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
        """Dask drops a task once its future here is cancelled, since nothing else refers to it."""
        loop = self._client.loop.asyncio_loop
        sent = self._client.map(run, tasks, pure=False)
        return [asyncio.run_coroutine_threadsafe(_outcome(future), loop) for future in sent]


async def _outcome(future: Any) -> Any:
    return await future
