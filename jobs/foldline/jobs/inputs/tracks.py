"""Join profiles and secondary structure to proteins: by name, checked against the sequence, or else by sequence."""

from collections.abc import Callable, Iterable, Iterator
from enum import IntEnum
from functools import partial
from itertools import chain, count
from typing import Any, NamedTuple

import numpy as np
import xxhash

from foldline.formats.detection import EXPECTED_FORMATS, detect_track_format
from foldline.formats.frequencies import compute_percentages
from foldline.formats.io.documents import Document, iter_documents
from foldline.formats.state_strings import read_state_column
from foldline.formats.tables import TABLE_SUFFIXES, convert_to_table, is_binary_table, read_table
from foldline.formats.tracks import Track
from foldline.jobs.inputs.consensus_join import LOOKUP_SUFFIX, ConsensusMatcher
from foldline.jobs.inputs.protein_index import ProteinIndex
from foldline.jobs.inputs.reader import InputReader, ParseTask, describe_source, describe_sources, is_file_source
from foldline.jobs.inputs.residue_mapping import ResidueArrays, describe_mismatch, map_track
from foldline.jobs.inputs.sequences import build_proteins
from foldline.schemas.alphabets import InputKind
from foldline.schemas.errors import InputError, format_names
from foldline.schemas.proteins import Proteins

_ParseResult = Track | InputError
_Matches = list[tuple[int, ResidueArrays]]


class _MatchType(IntEnum):
    """How a track was matched to a protein, the most certain first."""

    ID = 0
    PART_OF_ID = 1
    SHARED_NAME = 2
    SEQUENCE = 3


class _Assignment(NamedTuple):
    """The best track so far for one protein."""

    priority: tuple[_MatchType, int]
    checksum: int
    location: str
    track_number: int


class TrackJoin:
    """Joins one kind of per-residue input. The counts are complete once :meth:`iter_batches` is exhausted.

    Parameters
    ----------
    reader : InputReader
        Runs the parsers, and receives the errors.
    index : ProteinIndex
        The proteins.
    kind : {"pssm", "ss", "dssp"}
        The input.

    Attributes
    ----------
    unmatched : list of str
        The names of the tracks that match no protein.
    """

    def __init__(self, reader: InputReader, index: ProteinIndex, kind: InputKind) -> None:
        self.unmatched: list[str] = []
        self._reader = reader
        self._index = index
        self._kind = kind
        self._assignments: dict[int, _Assignment] = {}
        self._names_without_id: dict[int, str] = {}
        self._track_numbers = count()
        self._consensus_matcher = ConsensusMatcher(index)
        self._ambiguous_tracks: list[Track] = []

    @property
    def joined_count(self) -> int:
        """The number of proteins that received the input."""
        return len(self._assignments)

    @property
    def joined_by_sequence_count(self) -> int:
        """The number of those that no file named."""
        return sum(assignment.priority[0] == _MatchType.SEQUENCE for assignment in self._assignments.values())

    def iter_batches(self, sources: list[Any]) -> Iterator[tuple[list[int], Proteins]]:
        """Read the sources.

        Parameters
        ----------
        sources : list
            Paths, URLs, mappings and DataFrames.

        Yields
        ------
        rows : list of int
            Rows of the index. A row that comes again has been matched to a better file.
        proteins : Proteins
            Their sequences and inputs.
        """
        for results in self._iter_results(sources):
            yield from self._join_results(results, self._match_track)
        yield from self._join_results(self._ambiguous_tracks, self._match_ambiguous_track)
        used_numbers = {assignment.track_number for assignment in self._assignments.values()}
        self.unmatched += [name for number, name in self._names_without_id.items() if number not in used_numbers]
        if not self._assignments and not self._reader.skip_invalid:
            cause = f"nothing in it is {EXPECTED_FORMATS[self._kind]}"
            if self.unmatched:
                cause = (
                    f"what it holds ({format_names(self.unmatched, 3)}) belongs to other sequences: neither a name "
                    f"nor a sequence matches that of a protein ({format_names(self._index.ids, 3)})"
                )
            raise InputError(cause, source=describe_sources(sources))

    def _join_results(
        self, results: Iterable[_ParseResult], match_track: Callable[[Track], tuple[_MatchType, _Matches] | None]
    ) -> Iterator[tuple[list[int], Proteins]]:
        accepted: _Matches = []
        for track in results:
            if isinstance(track, InputError):
                self._reader.report_errors(track)
                continue
            try:
                match = match_track(track)
                if match is not None:
                    accepted += self._assign_track(track, *match)
            except InputError as error:
                self._reader.report_errors(error, suggest_skipping=match_track == self._match_track)
        if accepted:
            rows = [row for row, _ in accepted]
            inputs = {name: np.concatenate([arrays[name] for _, arrays in accepted]) for name in accepted[0][1]}
            yield rows, build_proteins([self._index.sequences[row] for row in rows], **inputs)

    def _assign_track(self, track: Track, match_type: _MatchType, matches: _Matches) -> _Matches:
        """Return the matches for which this track is the best so far."""
        track_number = next(self._track_numbers)
        location = f"{track.source}, line {track.line}" if track.line else track.source
        is_named = match_type < _MatchType.SHARED_NAME
        if not is_named:
            self._names_without_id[track_number] = next(iter(track.names), location)
        accepted = []
        for row, arrays in matches:
            checksum = xxhash.xxh3_64_intdigest(next(iter(arrays.values())).tobytes())
            assignment = _Assignment((match_type, track.rank), checksum, location, track_number)
            previous = self._assignments.get(row)
            if previous is None or assignment.priority < previous.priority:
                self._assignments[row] = assignment
                accepted.append((row, arrays))
            elif is_named and assignment.priority == previous.priority and checksum != previous.checksum:
                cause = f"this and {previous.location} are both for {self._index.ids[row]!r}, and they differ"
                raise track.make_error(cause)
        return accepted

    def _match_track(self, track: Track) -> tuple[_MatchType, _Matches] | None:
        """Return how a track matches and which proteins, or None if that must wait until all files are read."""
        index = self._index
        for match_type, find_rows in ((_MatchType.ID, index.find_exact_rows), (_MatchType.PART_OF_ID, index.find_rows)):
            for name in track.names:
                rows = find_rows(name)
                if not rows:
                    continue
                matches = self._map_to_rows(track, rows)
                if not matches:
                    mismatch = describe_mismatch(track, index.sequences[rows[0]])
                    raise track.make_error(f"{mismatch} ({index.ids[rows[0]]})")
                if track.sequence is None or track.position is not None:
                    index.check_unambiguous(name, [row for row, _ in matches], track.source, track.line)
                return match_type, matches
        matches = self._map_to_rows(track, index.find_rows(track.shared_name)) if track.shared_name else []
        if matches:
            return _MatchType.SHARED_NAME, matches
        if track.position is None:
            rows = index.find_rows_by_sequence(track.sequence) if track.sequence else []
            return _MatchType.SEQUENCE, self._map_to_rows(track, rows)
        consensus_rows = self._consensus_matcher.find_rows(track)
        if consensus_rows is None:
            self._ambiguous_tracks.append(track)
            return None
        return _MatchType.SEQUENCE, self._map_to_rows(track, consensus_rows)

    def _match_ambiguous_track(self, track: Track) -> tuple[_MatchType, _Matches]:
        return _MatchType.SHARED_NAME, self._map_to_rows(track, self._consensus_matcher.resolve_rows(track))

    def _map_to_rows(self, track: Track, rows: list[int]) -> _Matches:
        mapped = ((row, map_track(track, self._index.sequences[row])) for row in rows)
        return [(row, arrays) for row, arrays in mapped if arrays]

    def _iter_results(self, sources: list[Any]) -> Iterator[Iterable[_ParseResult]]:
        for source in sources:
            if self._kind == "pssm" and not is_file_source(source):
                yield [_convert_matrix(str(key), matrix, describe_source(source)) for key, matrix in source.items()]
        tasks = chain.from_iterable(map(self._iter_tasks, sources))
        title = "Reading profiles" if self._kind == "pssm" else "Reading secondary structure"
        yield from map(chain.from_iterable, self._reader.run_parsers(tasks, title))

    def _iter_tasks(self, source: Any) -> Iterator[ParseTask[list[_ParseResult]]]:
        if is_file_source(source):
            for document in iter_documents(source):
                try:
                    yield from self._iter_document_tasks(document)
                except InputError as error:
                    self._reader.report_errors(error)
        elif self._kind != "pssm":
            yield from ((self._column_parser, table) for table in convert_to_table(source, self._kind))

    def _iter_document_tasks(self, document: Document) -> Iterator[ParseTask[list[_ParseResult]]]:
        track_format = None if is_binary_table(document) else detect_track_format(document, self._kind)
        if track_format:
            parser = partial(_collect_results, track_format.read)
            yield from ((parser, block) for block in document.iter_blocks(track_format.record_start))
        elif self._kind == "pssm" and document.suffix == LOOKUP_SUFFIX:
            self._consensus_matcher.read_lookup(document)
        elif document.is_member:
            self._reader.ignored_files.append(document.source)
        elif self._kind != "pssm" and document.suffix in TABLE_SUFFIXES:
            yield from ((self._column_parser, table) for table in read_table(document))
        else:
            raise InputError(f"it is not {EXPECTED_FORMATS[self._kind]}", source=document.source)

    @property
    def _column_parser(self) -> Callable[[Any], list[_ParseResult]]:
        return partial(_collect_results, partial(read_state_column, kind="ss" if self._kind == "ss" else "dssp"))


def _collect_results(read: Callable[[Any], Iterable[_ParseResult]], part: Any) -> list[_ParseResult]:
    try:
        return list(read(part))
    except InputError as error:
        return [error.with_traceback(None)]


def _convert_matrix(record_id: str, matrix: Any, source: str) -> _ParseResult:
    scores = np.asarray(matrix)
    if scores.dtype.kind not in "if" or scores.shape[1:] != (20,) or (scores != np.rint(scores).clip(-127, 127)).any():
        return InputError("a profile must be integer log-odds, residues × 20", source=source, record=record_id)
    arrays = {"scores": scores.astype(np.int8), "percentages": compute_percentages(scores)}
    return Track(source, (record_id,), None, arrays)
