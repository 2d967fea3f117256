"""Kernel values from a pairwise matrix: squared distances for the RBF kernel, dot products where ``gamma`` is 0."""

import numpy as np

from foldline.schemas.arrays import Float32Array, Int64Array
from foldline.schemas.kernels import kernel


@kernel(fastmath={"contract"})
def fill_kernel_row(pairwise_row: Float32Array, columns: Int64Array, gamma: float, out: Float32Array) -> None:
    """Write the kernel values of ``pairwise_row[columns]`` into ``out``.

    The exponential is an explicit polynomial, because numba does not vectorise ``np.exp``.
    """
    for k in range(len(columns)):
        out[k] = pairwise_row[np.uint64(columns[k])]
    if gamma == 0:
        return
    for k in range(len(columns)):
        x = max(-gamma * out[k], -60.0)  # smaller values would give slow subnormal numbers
        exponent = np.rint(x * 1.4426950408889634)
        r = x - exponent * 0.6931471805599453
        tail = 1 / 120 + r * (1 / 720 + r * (1 / 5040 + r * (1 / 40320)))
        series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * tail))))
        out[k] = series * np.int32((np.int32(exponent) + 127) << 23).view(np.float32)


@kernel()
def compute_kernel_block(pairwise: Float32Array, rows: Int64Array, columns: Int64Array, gamma: float) -> Float32Array:
    """Compute a block of the kernel matrix.

    Parameters
    ----------
    pairwise
        Squared distances, or dot products if ``gamma`` is 0.
    rows, columns
        Indices into ``pairwise``.
    gamma
        The RBF kernel's coefficient, or 0 for the linear kernel.

    Returns
    -------
    ndarray
        ``len(rows)`` × ``len(columns)``.
    """
    block = np.empty((len(rows), len(columns)), np.float32)
    for k in range(len(rows)):
        fill_kernel_row(pairwise[rows[k]], columns, gamma, block[k])
    return block
