"""Spread the per-chain stages of the built-in model over processes, while one process keeps a GPU busy."""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits

Model = TypeVar("Model")
Item = TypeVar("Item")
Result = TypeVar("Result")

CHUNK_CHAINS = 24
IDLE_TIMEOUT_SECONDS = 60
PARENT_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class ChainPool:
    """Runs the stages that need neither hidden states nor a device. They hold the GIL, so threads cannot share them.

    Attributes
    ----------
    process_count : int
        The maximum number of processes. Below 2, stages run on the calling thread.
    load_model : callable, optional
        A picklable function that returns a process's own copy of the model. Required for several processes.
    """

    process_count: int = 0
    load_model: Callable[[], Any] | None = None

    def map_chains(
        self, stage: Callable[[Model, Sequence[Item]], list[Result]], model: Model, items: Sequence[Item]
    ) -> list[Result]:
        """Apply a stage to the chains of a batch. Safe to call from several threads.

        Parameters
        ----------
        stage : callable
            A module-level function of the model and some items, which returns one result per item.
        model : object
            This process's model, which serves a batch of at most ``CHUNK_CHAINS`` items.
        items : sequence
            One picklable input per chain.

        Returns
        -------
        list
            The results, in order.
        """
        if self.load_model is None or self.process_count < 2 or len(items) <= CHUNK_CHAINS:
            return stage(model, items)
        if multiprocessing.current_process().daemon:  # as under Dask's nanny; such a process may not have children
            return stage(model, items)
        import loky  # unlike multiprocessing, it does not run the user's main script again in each process

        executor = loky.get_reusable_executor(
            min(self.process_count, loky.cpu_count()),
            timeout=IDLE_TIMEOUT_SECONDS,
            initializer=_set_up_process,
            initargs=(os.getpid(),),
        )
        chunks = [items[start : start + CHUNK_CHAINS] for start in range(0, len(items), CHUNK_CHAINS)]
        return list(chain.from_iterable(executor.map(partial(_run_stage, stage, self.load_model), chunks)))


def _set_up_process(parent_pid: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    threadpool_limits(1)
    threading.Thread(target=_exit_with_parent, args=[parent_pid], daemon=True).start()


def _exit_with_parent(parent_pid: int) -> None:
    """End this process once it is orphaned, because it would keep the parent's output pipes open."""
    while os.getppid() == parent_pid:
        time.sleep(PARENT_POLL_SECONDS)
    os._exit(0)


def _run_stage(
    stage: Callable[[Model, Sequence[Item]], list[Result]], load_model: Callable[[], Model], items: Sequence[Item]
) -> list[Result]:
    return stage(load_model(), items)
