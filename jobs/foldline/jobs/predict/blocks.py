"""Group a stream of records into blocks, each of which is planned and scheduled as one piece of work."""

import queue
import threading
from collections.abc import Iterator

from foldline.jobs.inputs.records import Records
from foldline.schemas.proteins import Proteins

MAX_BLOCK_RESIDUES = 16_000_000
"""A human proteome fits, so an invalid record in one is reported before any prediction starts."""
MAX_BLOCK_RECORDS = 65_536
PIPE_IDLE_SECONDS = 0.2


def group_into_blocks(batches: Iterator[Records], is_pipe: bool) -> Iterator[Records]:
    """Concatenate consecutive batches of records up to the size of a block.

    Parameters
    ----------
    batches : iterator of Records
        The input, in order.
    is_pipe : bool
        Also end a block when the input pauses, so that finished rows do not wait for a slow producer.

    Yields
    ------
    Records
        Non-empty blocks.
    """
    pending: list[Records] = []
    residue_count = 0
    record_count = 0
    for batch in _mark_pauses(batches) if is_pipe else batches:
        if batch is not None:
            pending.append(batch)
            residue_count += len(batch.proteins.residues)
            record_count += len(batch)
        is_full = residue_count >= MAX_BLOCK_RESIDUES or record_count >= MAX_BLOCK_RECORDS
        if pending and (is_full or batch is None):
            block = _concatenate_records(pending)
            pending = []
            residue_count = 0
            record_count = 0
            yield block
    if pending:
        yield _concatenate_records(pending)


def _concatenate_records(batches: list[Records]) -> Records:
    return Records(
        [protein_id for batch in batches for protein_id in batch.ids],
        [description for batch in batches for description in batch.descriptions],
        Proteins.concat([batch.proteins for batch in batches]),
    )


def _mark_pauses(batches: Iterator[Records]) -> Iterator[Records | None]:
    """Read ``batches`` in a thread, and yield None whenever none arrives for ``PIPE_IDLE_SECONDS``."""
    items: queue.Queue[Records | Exception] = queue.Queue(maxsize=4)

    def read_batches() -> None:
        try:
            while True:
                items.put(next(batches))
        except Exception as error:  # including StopIteration, at the end of the input
            items.put(error)

    threading.Thread(target=read_batches, name="foldline-input", daemon=True).start()
    while True:
        try:
            item = items.get(timeout=PIPE_IDLE_SECONDS)
        except queue.Empty:
            yield None
            continue
        if isinstance(item, StopIteration):
            return
        if isinstance(item, Exception):
            raise item
        yield item
