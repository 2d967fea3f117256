"""Reading from a pipe without waiting for a slow writer to fill a buffer."""

import io
import os
import select
import stat
import time
from typing import Any

MAX_READ_DELAY_SECONDS = 0.25


class _PipeReader(io.BufferedIOBase):
    """A pipe whose ``read`` returns at most ``MAX_READ_DELAY_SECONDS`` after the first byte arrives."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self.is_paused = False
        """The last read was short, although the writer has not closed the pipe."""

    def readable(self) -> bool:
        return True

    def read(self, size: int | None = -1) -> bytes:
        if size is None or size < 0:
            return bytes(self._stream.read())
        data = bytearray(self._stream.read1(size))
        deadline = time.monotonic() + MAX_READ_DELAY_SECONDS
        self.is_paused = False
        while 0 < len(data) < size:
            timeout = deadline - time.monotonic()
            if timeout <= 0 or not select.select([self._stream], [], [], timeout)[0]:
                self.is_paused = True
                break
            chunk = self._stream.read1(size - len(data))
            if not chunk:
                break
            data += chunk
        return bytes(data)


def wrap_pipe(stream: Any) -> Any:
    """Make a pipe or socket return short reads when its writer pauses.

    Parameters
    ----------
    stream : file-like
        A buffered binary stream.

    Returns
    -------
    file-like
        A wrapper, or ``stream`` itself if it is a regular file or the platform cannot poll pipes.
    """
    try:
        mode = os.fstat(stream.fileno()).st_mode
    except (OSError, ValueError):
        return stream
    if os.name == "posix" and (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)):
        return _PipeReader(stream)
    return stream
