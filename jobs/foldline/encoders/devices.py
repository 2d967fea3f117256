"""Choose between the CPU and a CUDA device."""

import ctypes
import logging
import sys
from functools import cache
from importlib.util import find_spec
from typing import Literal

from foldline.schemas.errors import InputError

Device = Literal["cpu", "cuda"]

GPU_RESOURCE = "GPU"
"""The Dask resource of which a worker that owns a CUDA device has one unit."""
TASKS_PER_GPU = 4
"""Tasks that share a device: while one runs the model, the others tokenize, post-process and write."""

logger = logging.getLogger("foldline")


@cache
def count_cuda_devices() -> int:
    """Count the CUDA devices that PyTorch can use, without importing it on a machine that has no NVIDIA driver.

    Returns
    -------
    int
        0 if the driver, PyTorch or its CUDA build is missing.
    """
    if find_spec("torch") is None:
        return 0
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return 0
    import torch

    return torch.cuda.device_count()


@cache
def resolve_device(device: str) -> Device:
    """Resolve a requested device on this machine. The first time that ``"auto"`` selects a GPU, it is logged.

    Parameters
    ----------
    device
        ``"auto"``, ``"cpu"`` or ``"cuda"``.

    Returns
    -------
    str
        ``"cpu"`` or ``"cuda"``.

    Raises
    ------
    InputError
        If ``device`` is unknown, or is ``"cuda"`` and no CUDA device is usable.
    """
    if device not in ("auto", "cpu", "cuda"):
        raise InputError(f"device must be 'auto', 'cpu' or 'cuda', not {device!r}")
    if device == "cpu":
        return "cpu"
    if count_cuda_devices():
        if device == "auto":
            import torch

            logger.info("Using the CUDA device %s", torch.cuda.get_device_name())
        return "cuda"
    if device == "auto":
        return "cpu"
    if find_spec("torch") is None:
        raise InputError(
            "`device=cuda` is set, but PyTorch is not installed", hint="install foldline with its extra [gpu]"
        )
    raise InputError(
        "`device=cuda` is set, but PyTorch finds no CUDA device",
        hint="check the NVIDIA driver, CUDA_VISIBLE_DEVICES and that PyTorch is a CUDA build",
    )
