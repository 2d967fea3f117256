"""Find proteins by id, by the other forms of an id, or by sequence."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

from foldline.formats.cd_hit import TRUNCATED_ID_LENGTH
from foldline.schemas.errors import InputError, format_names

_DATABASE_TAG = re.compile(r"[a-z]{2,3}")  # sp, tr, gi, ref, pdb and others
_VERSIONED_ACCESSION = re.compile(r"([A-Z]+_?[0-9]{3,})\.[0-9]+")
_UNSAFE_IN_FILE_NAMES = re.compile(r'[|/\\:*?"<>]')


class ProteinIndex:
    """The proteins to which labels and other inputs are joined. Each lookup table is built on first use.

    Parameters
    ----------
    ids, descriptions : sequence of str
        By row. Only ``predict`` has several rows with one id.
    load_sequences : callable
        Returns the sequences by row.

    Examples
    --------
    >>> ProteinIndex(["sp|P1|A_HUMAN", "P2"], ["", ""], list).find_rows("P1")
    [0]
    """

    def __init__(
        self, ids: Sequence[str], descriptions: Sequence[str], load_sequences: Callable[[], list[bytes]]
    ) -> None:
        self.ids = ids
        self._descriptions = descriptions
        self._load_sequences = load_sequences

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def sequences(self) -> list[bytes]:
        """The sequences by row."""
        return self._load_sequences()

    def find_exact_rows(self, key: str) -> list[int]:
        """Return the rows whose id, or complete header, is ``key``."""
        rows = self._rows_by_id.get_rows(key)
        words = [] if rows else key.removeprefix(">").split()
        if not words or words[0] == key:
            return rows
        rows = self._rows_by_id.get_rows(words[0])
        return [row for row in rows if words[1:] in ([], self._descriptions[row].split())]

    def find_rows(self, key: str) -> list[int]:
        """Return the rows that ``key`` may mean: by the complete id, or else by a part such as the accession."""
        rows = self.find_exact_rows(key) or self._rows_by_alias.get_rows(key)
        if rows:
            return rows
        key_id = next(iter(key.removeprefix(">").split()), "")
        parts = _split_database_ids(key_id)
        parts += _remove_versions(parts or [key_id])
        return sorted({row for part in parts for row in self._rows_by_id.get_rows(part)})

    def find_rows_by_prefix(self, key: str) -> list[int]:
        """Return the rows of an id that CD-HIT may have truncated."""
        return self._rows_by_prefix.get_rows(key) if len(key) == TRUNCATED_ID_LENGTH else self.find_rows(key)

    def find_rows_by_sequence(self, sequence: bytes) -> list[int]:
        """Return the rows that have exactly this sequence."""
        return self._rows_by_sequence.get_rows(sequence)

    def find_rows_by_length(self, length: int) -> list[int]:
        """Return the rows whose sequence has this length."""
        return self._rows_by_length.get_rows(length)

    def check_unambiguous(self, key: str, rows: list[int], source: str, line: int | None = None) -> None:
        """Raise an error if the ``rows`` that ``key`` matches have different ids."""
        ids = sorted({self.ids[row] for row in rows}) if len(rows) > 1 else []
        if len(ids) > 1:
            cause = f"{key!r} could mean {format_names(ids)}"
            raise InputError(cause, source=source, line=line, hint="use the complete id")

    @cached_property
    def _rows_by_id(self) -> "_RowTable":
        return _RowTable(enumerate(self.ids))

    @cached_property
    def _rows_by_alias(self) -> "_RowTable":
        return _RowTable((row, alias) for row, record_id in enumerate(self.ids) for alias in _list_aliases(record_id))

    @cached_property
    def _rows_by_prefix(self) -> "_RowTable":
        return _RowTable(enumerate(record_id[:TRUNCATED_ID_LENGTH] for record_id in self.ids))

    @cached_property
    def _rows_by_sequence(self) -> "_RowTable":
        return _RowTable(enumerate(self.sequences))

    @cached_property
    def _rows_by_length(self) -> "_RowTable":
        return _RowTable(enumerate(map(len, self.sequences)))


class _RowTable:
    """A multimap from key to rows that allocates no list for a key with one row."""

    def __init__(self, keys: Iterable[tuple[int, object]]) -> None:
        self._first_rows: dict[object, int] = {}
        self._other_rows: defaultdict[object, list[int]] = defaultdict(list)
        for row, key in keys:
            if self._first_rows.setdefault(key, row) != row:
                self._other_rows[key].append(row)

    def get_rows(self, key: object) -> list[int]:
        row = self._first_rows.get(key)
        return [] if row is None else [row, *self._other_rows.get(key, ())]


def _split_database_ids(record_id: str) -> list[str]:
    """Return the fields of ``sp|P69905|HBA_HUMAN`` or ``gi|45478712|ref|NP_995567.1|``, without the tags."""
    tag, *fields = record_id.split("|")
    if not _DATABASE_TAG.fullmatch(tag):
        return []
    return [field for field in fields if field and not _DATABASE_TAG.fullmatch(field)]


def _remove_versions(accessions: list[str]) -> list[str]:
    matches = (_VERSIONED_ACCESSION.fullmatch(accession) for accession in accessions if "." in accession)
    return [match[1] for match in matches if match]


def _list_aliases(record_id: str) -> set[str]:
    parts = _split_database_ids(record_id) or [record_id.partition("|")[0]]
    return {*parts, *_remove_versions(parts), _UNSAFE_IN_FILE_NAMES.sub("_", record_id)} - {record_id, ""}
