"""The meaning of labels, which the store keeps as typed: when they are numbers, and how their columns are named."""

import re
from collections.abc import Iterable, Sequence
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

# A leading zero marks an identifier, such as 007. ASCII digits only, in Python's and in Arrow's regular expressions.
_NUMBER_PATTERN = r"[+-]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]{1,3})?"
_INTEGER_PATTERN = r"[+-]?[0-9]+"
_MAX_INT64_DIGITS = 18


def parse_numeric_label(column: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray | None:
    """Convert a label to numbers, if every value is one. SQL and the learning tasks share this rule.

    Parameters
    ----------
    column : pyarrow.Array or pyarrow.ChunkedArray
        The label's strings, null where missing.

    Returns
    -------
    pyarrow.Array, pyarrow.ChunkedArray or None
        int64 if all values are written as integers, and otherwise float64; nulls stay null. None if there is no
        value, or if any is not a finite decimal number, has a leading zero, or is an integer of over 18 digits.

    Examples
    --------
    >>> parse_numeric_label(pa.array(["1", "1.0", None, "-1.61", "-0"])).to_pylist()
    [1.0, 1.0, None, -1.61, 0.0]
    >>> parse_numeric_label(pa.array(["1", "007"])) is None
    True
    """
    values = column.drop_null()
    if not len(values) or not re.fullmatch(_NUMBER_PATTERN, values[0].as_py()):
        return None
    if not pc.all(pc.match_substring_regex(values, f"^{_NUMBER_PATTERN}$")).as_py():
        return None
    unsigned = pc.utf8_ltrim(column, "+")
    if pc.all(pc.match_substring_regex(values, f"^{_INTEGER_PATTERN}$")).as_py():
        digit_count = pc.max(pc.binary_length(pc.utf8_ltrim(values, "+-"))).as_py()
        return unsigned.cast(pa.int64()) if digit_count <= _MAX_INT64_DIGITS else None
    numbers = pc.add(unsigned.cast(pa.float64()), 0.0)  # the sum turns -0 into 0
    return numbers if pc.all(pc.is_finite(numbers)).as_py() else None


def labels_are_equal(first: str, second: str) -> bool:
    """Return whether the values ``first`` and ``second`` of a label are the same text or the same number.

    Examples
    --------
    >>> labels_are_equal("1", "1.0"), labels_are_equal("7", "007")
    (True, False)
    """
    if first == second:
        return True
    are_numbers = re.fullmatch(_NUMBER_PATTERN, first) and re.fullmatch(_NUMBER_PATTERN, second)
    return bool(are_numbers) and Decimal(first) == Decimal(second)


def make_unique_names(names: Sequence[str], reserved: Iterable[str], prefix: str) -> list[str]:
    """Rename the columns that would collide with others in one table. Case is ignored, as it is in SQL.

    Parameters
    ----------
    names : sequence of str
        The names to make unique.
    reserved : iterable of str
        The table's other columns, which keep their names.
    prefix : str
        Prepended to a colliding name until it is unique.

    Returns
    -------
    list of str

    Examples
    --------
    >>> make_unique_names(["ids", "class", "label_ids"], ["X", "ids"], "label_")
    ['label_label_ids', 'class', 'label_ids']
    """
    used_names = {name.lower() for name in reserved}
    original_names = {name.lower() for name in names}
    unique_names = []
    for name in names:
        unique_name = name
        while unique_name.lower() in used_names or (unique_name != name and unique_name.lower() in original_names):
            unique_name = prefix + unique_name
        used_names.add(unique_name.lower())
        unique_names.append(unique_name)
    return unique_names
