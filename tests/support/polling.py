"""Wait for a condition in another process."""

import time


def wait_until(condition, timeout=180):
    """Return the first true value of ``condition()``, or fail after ``timeout`` seconds."""
    deadline = time.monotonic() + timeout
    while True:
        value = condition()
        if value:
            return value
        assert time.monotonic() < deadline, f"the condition was not met within {timeout} s"
        time.sleep(0.1)
