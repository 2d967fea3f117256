"""The finished batches of a long prediction, kept in the user's cache until the run completes."""

import time
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import xxhash

from foldline.encoders.cache import get_cache_directory, write_atomically
from foldline.schemas.proteins import Proteins
from foldline.schemas.version import VERSION

RETENTION_SECONDS = 30 * 24 * 3600


class Checkpoints:
    """One Arrow file per batch, named by a digest of the model and the batch's sequences.

    A checkpoint is only an optimization, so one that cannot be read or written is ignored.

    Parameters
    ----------
    fingerprint : str
        The predictor's fingerprint.
    """

    def __init__(self, fingerprint: str) -> None:
        self._model_key = f"{VERSION} {fingerprint}"
        self._directory = get_cache_directory() / "checkpoints"
        self._used_paths: list[Path] = []
        self._directory.mkdir(mode=0o700, exist_ok=True)
        for path in self._directory.iterdir():
            with suppress(OSError):
                if path.stat().st_mtime < time.time() - RETENTION_SECONDS:
                    path.unlink()

    def read_outputs(self, batch: Proteins) -> pa.Table | None:
        """Return the outputs that an earlier run saved, or None.

        Parameters
        ----------
        batch : Proteins
            The batch's sequences.
        """
        path = self._get_path(batch)
        try:
            outputs = pa.ipc.open_file(path.read_bytes()).read_all()
        except (OSError, pa.ArrowException):
            return None
        self._used_paths.append(path)
        return outputs

    def write_outputs(self, batch: Proteins, outputs: pa.Table) -> None:
        """Save a batch's outputs.

        Parameters
        ----------
        batch : Proteins
            The batch's sequences.
        outputs : pyarrow.Table
            Their predictions.
        """
        path = self._get_path(batch)
        self._used_paths.append(path)
        with (
            suppress(OSError),
            write_atomically(path) as temporary_path,
            pa.ipc.new_file(str(temporary_path), outputs.schema) as writer,
        ):
            writer.write_table(outputs)

    def remove_all(self) -> None:
        """Delete the checkpoints that this run read or wrote."""
        for path in self._used_paths:
            with suppress(OSError):
                path.unlink()

    def _get_path(self, batch: Proteins) -> Path:
        content = " ".join([self._model_key, *batch.sequences()])
        return self._directory / f"{xxhash.xxh3_128_hexdigest(content.encode())}.arrow"
