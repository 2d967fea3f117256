"""Compiled loops over ragged arrays. Each fills ``out``, which must be zeroed, one protein at a time.

Importing numba takes longer than a small job, so callers import this module inside their functions. Indices are cast
to unsigned where numba's check for a negative index would prevent vectorization.
"""

import numpy as np

from foldline.features.arrays import Array
from foldline.schemas.kernels import kernel

REORDER_SUMS = {"reassoc", "contract"}
VECTOR_LANES = 32  # a sum over a multiple of this many terms needs no scalar remainder loop
LAGS_PER_PASS = 4


@kernel()
def _get_max_length(offsets: Array) -> int:
    max_length = 0
    for protein in range(len(offsets) - 1):
        max_length = max(max_length, offsets[protein + 1] - offsets[protein])
    return max_length


@kernel()
def accumulate_groups(values: Array, groups: Array, out: Array) -> None:
    """Add each row of ``values`` to the row of ``out`` that ``groups`` assigns to it."""
    for row in range(len(groups)):
        group = np.uint64(groups[row])
        for column in range(values.shape[1]):
            out[group, column] += values[row, column]


@kernel(fastmath=REORDER_SUMS)
def sum_lagged_products(
    values: Array,
    rows: Array,
    offsets: Array,
    pairs: Array,
    first_lag: int,
    centered: bool,
    differences: bool,
    out: Array,
) -> None:
    """Compute the sums that ``series.compute_lagged_means`` averages. ``out`` is proteins × pairs × lags."""
    lag_count = out.shape[2]
    padding = VECTOR_LANES + first_lag + lag_count + LAGS_PER_PASS  # zeros after a chain, as far as the sums read
    capacity = (_get_max_length(offsets) + padding) // VECTOR_LANES * VECTOR_LANES + VECTOR_LANES
    series = np.empty((values.shape[1], capacity))
    cumulative_squares = np.zeros((values.shape[1], capacity))
    for protein in range(len(out)):
        start = offsets[protein]
        length = offsets[protein + 1] - start
        for column in range(values.shape[1]):
            total = 0.0
            for i in range(length):
                series[column, i] = values[np.uint64(rows[np.uint64(start + i)]), column]
                total += series[column, i]
            if centered:
                for i in range(length):
                    series[column, i] -= total / length
            for i in range(padding):
                series[column, np.uint64(length + i)] = 0.0
            if differences:
                total = 0.0
                for i in range(length):
                    total += series[column, i] ** 2
                    cumulative_squares[column, i + 1] = total
        for pair in range(len(pairs)):
            x = np.uint64(pairs[pair, 0])
            y = np.uint64(pairs[pair, 1])
            lag_index = 0
            while lag_index < lag_count and first_lag + lag_index < length:
                lag = first_lag + lag_index
                term_count = (length - lag + VECTOR_LANES - 1) // VECTOR_LANES * VECTOR_LANES
                sum_0 = sum_1 = sum_2 = sum_3 = 0.0
                if lag_count == 1:
                    for i in range(term_count):
                        sum_0 += series[x, i] * series[y, np.uint64(i + lag)]
                else:  # four lags reuse each load of x
                    for i in range(term_count):
                        sum_0 += series[x, i] * series[y, np.uint64(i + lag)]
                        sum_1 += series[x, i] * series[y, np.uint64(i + lag + 1)]
                        sum_2 += series[x, i] * series[y, np.uint64(i + lag + 2)]
                        sum_3 += series[x, i] * series[y, np.uint64(i + lag + 3)]
                for total in (sum_0, sum_1, sum_2, sum_3):
                    lag = first_lag + lag_index
                    if lag_index < lag_count and lag < length:
                        if differences:  # Σ (x − y)² = Σ x² + Σ y² − 2 Σ x y
                            squares = cumulative_squares[x, length - lag] + cumulative_squares[y, length]
                            total = max(squares - cumulative_squares[y, lag] - 2 * total, 0.0)
                        out[protein, pair, lag_index] = total
                    lag_index += 1


@kernel(fastmath=REORDER_SUMS)
def sum_couplings(first_table: Array, second_table: Array, codes: Array, offsets: Array, out: Array) -> None:
    """Sum ``table[codes[i], codes[i + lag]]`` for two tables at once. ``out`` is proteins × 2 × lags from 1."""
    for protein in range(len(out)):
        start = offsets[protein]
        length = offsets[protein + 1] - start
        for lag in range(1, out.shape[2] + 1):
            first_sum = second_sum = 0.0
            for i in range(length - lag):
                code = codes[np.uint64(start + i)]
                lagged_code = codes[np.uint64(start + i + lag)]
                first_sum += first_table[code, lagged_code]
                second_sum += second_table[code, lagged_code]
            out[protein, 0, lag - 1] = first_sum
            out[protein, 1, lag - 1] = second_sum


@kernel()
def average_signed_differences(values: Array, offsets: Array, out: Array) -> None:
    """Average ``(x[i] - x[i + lag]) ** 2`` by the difference's sign. ``out`` is proteins × columns × lags × 2."""
    column_count = values.shape[1]
    sums = np.empty((3, column_count))  # of the non-negative squares, of the negative squares, and the first's count
    for protein in range(len(out)):
        start = offsets[protein]
        length = offsets[protein + 1] - start
        for lag in range(1, out.shape[2] + 1):
            sums[:] = 0.0
            for i in range(start, start + length - lag):
                for column in range(column_count):
                    difference = values[np.uint64(i), column] - values[np.uint64(i + lag), column]
                    sums[0, column] += max(difference, 0.0) ** 2
                    sums[1, column] += min(difference, 0.0) ** 2
                    sums[2, column] += difference >= 0
            for column in range(column_count):
                out[protein, column, lag - 1, 0] = sums[0, column] / max(sums[2, column], 1.0)
                out[protein, column, lag - 1, 1] = sums[1, column] / max(length - lag - sums[2, column], 1.0)


@kernel(fastmath=REORDER_SUMS)
def sum_trigrams(values: Array, offsets: Array, out: Array) -> None:
    """Sum ``x[i] * y[i + 1] * z[i + 2]`` for all triples of 20 columns. ``out`` is proteins × 20 × 400."""
    bigrams = np.empty(400)
    for protein in range(len(out)):
        for i in range(offsets[protein], offsets[protein + 1] - 2):
            for y in range(20):
                weight = values[i + 1, y]
                for z in range(20):
                    bigrams[20 * y + z] = weight * values[i + 2, z]
            for x in range(20):
                weight = values[i, x]
                if weight:
                    for yz in range(400):
                        out[protein, x, yz] += weight * bigrams[yz]


@kernel()
def find_group_quartiles(groups: Array, codes: Array, offsets: Array, out: Array) -> None:
    """Find the positions of each group's first residue and quartiles. ``groups[code]`` lists a residue's groups."""
    positions = np.empty((out.shape[1], _get_max_length(offsets)), np.int32)
    counts = np.empty(len(positions), np.uint32)
    for protein in range(len(out)):
        counts[:] = 0
        for i in range(offsets[protein + 1] - offsets[protein]):
            code = codes[offsets[protein] + i]
            if code < len(groups):
                for index in range(groups.shape[1]):
                    group = groups[code, index]
                    positions[group, counts[group]] = i + 1
                    counts[group] += 1
        for group in range(out.shape[1]):
            if counts[group]:
                for quartile in range(5):
                    out[protein, group, quartile] = positions[group, max(quartile * counts[group] // 4, 1) - 1]


@kernel()
def find_segment_lengths(values: Array, offsets: Array, percent: int, out: Array) -> None:
    """Count, from each end, the rows that hold at most each multiple of ``percent`` of a column's sum.

    ``out`` is proteins × columns × 2 ends × multiples.
    """
    for protein in range(len(out)):
        start = offsets[protein]
        length = offsets[protein + 1] - start
        for column in range(values.shape[1]):
            total = 0.0
            for i in range(start, start + length):
                total += values[i, column]
            for end in range(2):
                first_row = start + length - 1 if end else start
                direction = -1 if end else 1
                row_count = 0
                partial_sum = 0.0
                for multiple in range(out.shape[3]):
                    while row_count < length:
                        next_sum = partial_sum + values[first_row + direction * row_count, column]
                        if 100 * next_sum > (multiple + 1) * percent * total:
                            break
                        row_count += 1
                        partial_sum = next_sum
                    out[protein, column, end, multiple] = row_count


@kernel(fastmath=REORDER_SUMS)
def compute_segment_covariances(values: Array, offsets: Array, segment_lengths: Array, out: Array) -> None:
    """Compute the autocovariances of the segments of ``find_segment_lengths``, about the entire column's mean.

    ``out`` has the axes of ``segment_lengths``, and then the lags from 1.
    """
    series = np.empty(len(values))
    for protein in range(len(out)):
        start = offsets[protein]
        length = offsets[protein + 1] - start
        for column in range(values.shape[1]):
            total = 0.0
            for i in range(length):
                series[i] = values[start + i, column]
                total += series[i]
            for i in range(length):
                series[i] -= total / length
            for end in range(2):
                for multiple in range(segment_lengths.shape[3]):
                    segment_length = segment_lengths[protein, column, end, multiple]
                    first_row = length - segment_length if end else 0
                    for lag in range(1, min(out.shape[4] + 1, segment_length)):
                        total = 0.0
                        for i in range(segment_length - lag):
                            total += series[np.uint64(first_row + i)] * series[np.uint64(first_row + i + lag)]
                        out[protein, column, end, multiple, lag - 1] = total / (segment_length - lag)
