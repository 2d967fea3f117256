"""The result of every sequence reader, and the options that they share."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from foldline.schemas.errors import InputError

_MAX_ID_LENGTH_IN_ERRORS = 100


class WildType(NamedTuple):
    """The sequence to which variants such as ``A24G`` refer."""

    id: str
    sequence: bytes


@dataclass(frozen=True)
class ParseOptions:
    """The user's decisions on what a file leaves ambiguous.

    Attributes
    ----------
    id_column, sequence_column : str or None
        A table's columns, by name or by number from 1.
    is_protein : bool
        Every sequence is a protein, even one that looks like a nucleic acid.
    wild_type : WildType or None
        The input is a table of variants of this sequence.
    """

    id_column: str | None = None
    sequence_column: str | None = None
    is_protein: bool = False
    wild_type: WildType | None = None


@dataclass
class SequenceRecords:
    """The valid records of a part of one file, and the errors of the others.

    Attributes
    ----------
    source : str
        The file's name in messages.
    ids : list of str
        Empty for a record that has no id in the file.
    descriptions : list of str
    sequences : list of bytes
        Upper-case letters.
    lines : list of int
        Each record's first line.
    labels : dict of str to list of str
        Each label's value per record; empty where it is missing.
    errors : list of InputError
        One for each invalid record.
    notices : Counter of str
        How often each interpretation was made that the user should be told of.
    line_count : int
        The number of line breaks in this part, where the reader of a byte range needs it.
    id_prefix : str
        Set if the ids are unique only within this file, as the names of variants are.
    """

    source: str
    ids: list[str] = field(default_factory=list)
    descriptions: list[str] = field(default_factory=list)
    sequences: list[bytes] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)
    labels: dict[str, list[str]] = field(default_factory=dict)
    errors: list[InputError] = field(default_factory=list)
    notices: Counter[str] = field(default_factory=Counter)
    line_count: int = 0
    id_prefix: str = ""

    def __len__(self) -> int:
        return len(self.ids)

    def append_record(self, record_id: str, description: str, sequence: bytes, line: int) -> None:
        """Append a valid record."""
        self.ids.append(record_id)
        self.descriptions.append(description)
        self.sequences.append(sequence)
        self.lines.append(line)

    def append_error(self, error: InputError, record_id: str, line: int) -> None:
        """Append the error of the record at ``line``. A line that the error already names is kept."""
        error.source = self.source
        error.record = record_id[:_MAX_ID_LENGTH_IN_ERRORS]
        error.line = error.line or line
        self.errors.append(error.with_traceback(None))

    def set_labels(self, values_by_row: dict[int, dict[str, str]]) -> None:
        """Set labels that only some records have, after all records have been appended."""
        for row, values in values_by_row.items():
            for name, value in values.items():
                if name not in self.labels:
                    self.labels[name] = [""] * len(self)
                self.labels[name][row] = value
