"""Bit-parallel pattern matching, at 64 text positions per word.

A pattern is consecutive rows of ``elements``: a mask of symbols, and the minimum and maximum number of repeats.
"""

import numpy as np

from foldline.features.arrays import Array
from foldline.schemas.kernels import kernel

SYMBOL_COUNT = 31
N_TERMINUS_MASK = 1
C_TERMINUS = ord(">") - ord("<")
ONE = np.uint64(1)
HIGH_BIT = np.uint64(63)


@kernel()
def _count_match_ends(text: Array, start: int, elements: Array, first: int, stop: int, is_reachable: Array) -> int:
    """Count the substrings from ``start`` that match ``elements[first:stop]``.

    ``is_reachable[element % 2, n]`` is whether the elements before ``element`` can consume exactly ``n`` symbols.
    """
    is_reachable[first % 2, 0] = True
    min_length = 0
    max_length = 0
    for element in range(first, stop):
        mask = elements[element, 0]
        min_repeats = elements[element, 1]
        max_repeats = elements[element, 2]
        previous = element % 2
        current = 1 - previous
        last_reachable = -1
        run_length = 0  # of the symbols in ``mask`` that end at ``length``
        length = min_length
        while True:
            if min_length <= length - min_repeats <= max_length and is_reachable[previous, length - min_repeats]:
                last_reachable = length - min_repeats
            repeats = length - last_reachable
            is_reachable[current, length] = last_reachable >= 0 and repeats <= min(max_repeats, run_length)
            if length == max_length + max_repeats or (length and text[start + length - 1] == C_TERMINUS):
                break
            run_length = run_length + 1 if (mask >> text[start + length]) & 1 else 0
            length += 1
        min_length = min(min_length + min_repeats, length)
        max_length = length
    is_match = is_reachable[stop % 2]
    count = 0
    for length in range(min_length, max_length + 1):
        if is_match[length]:  # matches with and without the terminus symbol are the same substring
            count += not (text[start + length - 1] == C_TERMINUS and length > min_length and is_match[length - 1])
    return count


@kernel()
def count_matches(text: Array, protein_indices: Array, elements: Array, pattern_offsets: Array, out: Array) -> None:
    """Add each pattern's matches in ``text`` to ``out`` (proteins × patterns), by the protein of their first symbol."""
    word_count = len(text) // 64 + 1
    symbol_bits = np.zeros((SYMBOL_COUNT, word_count), np.uint64)
    for position in range(len(text)):
        symbol_bits[text[position], position // 64] |= ONE << np.uint64(position % 64)
    element_bits = np.empty(word_count, np.uint64)
    start_bits = np.empty(word_count + 1, np.uint64)
    shifted_bits = np.empty(word_count, np.uint64)
    is_reachable = np.empty((2, len(text) + 1), np.bool_)
    for pattern in range(len(pattern_offsets) - 1):
        first = pattern_offsets[pattern]
        stop = pattern_offsets[pattern + 1]
        # From the last element backwards, ``start_bits`` marks the positions at which the pattern's suffix matches.
        start_bits[:] = ~np.uint64(0)
        any_start = ONE
        has_fixed_length = True
        for element in range(stop - 1, first - 1, -1):
            mask = elements[element, 0]
            has_fixed_length &= elements[element, 1] == elements[element, 2] and (mask >> C_TERMINUS) & 1 == 0
            element_bits[:] = 0
            for symbol in range(SYMBOL_COUNT):
                if (mask >> symbol) & 1:
                    for word in range(word_count):
                        element_bits[word] |= symbol_bits[symbol, word]
            for repeat in range(elements[element, 2]):
                optional_mask = ~np.uint64(0) if repeat >= elements[element, 1] else np.uint64(0)
                for word in range(word_count):
                    shifted = (start_bits[word] >> ONE) | (start_bits[word + 1] << HIGH_BIT)
                    shifted_bits[word] = shifted & element_bits[word]
                any_start = np.uint64(0)
                for word in range(word_count):
                    start_bits[word] = shifted_bits[word] | (start_bits[word] & optional_mask)
                    any_start |= start_bits[word]
            if not any_start:
                break
        # Like fuzzpro, count a pattern that is anchored to the N-terminus at most once.
        has_one_end = has_fixed_length or elements[first, 0] == N_TERMINUS_MASK
        for word in range(word_count if any_start else 0):
            bits = start_bits[word]
            position = 64 * word
            while bits:
                if bits & ONE:
                    count = 1 if has_one_end else _count_match_ends(text, position, elements, first, stop, is_reachable)
                    out[protein_indices[position], pattern] += count
                bits >>= ONE
                position += 1
