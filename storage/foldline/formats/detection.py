"""Detection of the format of a profile or a secondary structure, by a file's first lines and its name."""

import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from foldline.formats import alignments, dssp, hhm, secondary_structure, state_strings
from foldline.formats.io.documents import Block, Document
from foldline.formats.tracks import Track
from foldline.schemas.alphabets import InputKind
from foldline.schemas.errors import InputError


class TrackFormat(NamedTuple):
    """A format of per-residue files.

    Attributes
    ----------
    read : callable
        Parses a block.
    matches : callable
        Returns a true value for the text with which such a file starts.
    suffixes : tuple of str
        Extensions that declare this format, so that a corrupt file is reported and not skipped.
    record_start : str or None
        What each record starts with, if a file can hold many.
    is_distinctive : bool
        ``matches`` is specific enough for a file among others in a directory or archive.
    """

    read: Callable[[Block], Iterable[Track | InputError]]
    matches: Callable[[str], object]
    suffixes: tuple[str, ...] = ()
    record_start: str | None = None
    is_distinctive: bool = True


def _read_psiblast(block: Block) -> list[Track]:
    from foldline.formats.pssm import read_psiblast  # it imports numba

    return [read_psiblast(block.text, block.source)]


def _read_mmseqs(block: Block) -> list[Track]:
    from foldline.formats.pssm import read_mmseqs

    return read_mmseqs(block.text, block.source, block.line)


def _make_matcher(pattern: str, max_offset: int = 1024) -> Callable[[str], object]:
    return partial(re.compile(pattern, re.MULTILINE).search, endpos=max_offset)


def _make_string_formats(kind: state_strings.StateKind, *suffixes: str) -> list[TrackFormat]:
    read = partial(state_strings.read_state_strings, kind=kind)
    return [
        TrackFormat(read, state_strings.starts_with_states, suffixes, ">"),
        TrackFormat(read, _make_matcher(r"^[ \t]*>|\A\s*[A-Za-z]+\s*\Z"), record_start=">", is_distinctive=False),
    ]


_FORMATS: dict[InputKind, list[TrackFormat]] = {
    "pssm": [
        TrackFormat(_read_psiblast, _make_matcher(r"\A\s*Last position-specific")),
        TrackFormat(_read_mmseqs, _make_matcher(r"^Query profile of sequence"), (), "Query profile of sequence"),
        TrackFormat(hhm.read_hhm, _make_matcher(r"^HHsearch "), (".hhm",), "HHsearch"),
        TrackFormat(
            alignments.read_stockholm, _make_matcher(r"^# STOCKHOLM"), (".sto", ".stk", ".stockholm"), "# STOCKHOLM"
        ),
        TrackFormat(
            alignments.read_a3m, _make_matcher(r"^[ \t]*>"), (".a3m", ".a2m", ".afa", ".afasta"), is_distinctive=False
        ),
        TrackFormat(_read_psiblast, _make_matcher(r"^[ \t]*A\s+R\s+N\s+D\s+C\s"), (".pssm",)),
        TrackFormat(_read_psiblast, _make_matcher(r"\APssmWithParameters"), is_distinctive=False),
    ],
    "ss": [
        TrackFormat(secondary_structure.read_horizontal, _make_matcher(r"^Conf: "), (".horiz",), "# PSIPRED"),
        TrackFormat(secondary_structure.read_vertical, _make_matcher(r"^# PSIPRED VFORMAT"), (), "# PSIPRED"),
        TrackFormat(
            secondary_structure.read_vertical,
            _make_matcher(r"^[ \t]*[0-9]+[ \t]+[A-Z][ \t]+[HEC][ \t]|(?i:\b(p_|p\(|p\(3-|q3\(|p\[q3_)h\b)"),
            (".ss2", ".spd3", ".spd33", ".spxout"),
        ),
        *_make_string_formats("ss", ".ss", ".ss3"),
    ],
    "dssp": [
        TrackFormat(
            dssp.read_dssp, _make_matcher(rf"\A\s*==== Secondary Structure|^{dssp.TABLE_START}", 16_384), (".dssp",)
        ),
        *_make_string_formats("dssp", ".ss3", ".ss8", ".dssp3", ".dssp8"),
    ],
}
EXPECTED_FORMATS: dict[InputKind, str] = {
    "pssm": "a PSI-BLAST or MMseqs2 PSSM, an HHM, or an A3M or Stockholm alignment",
    "ss": "the output of PSIPRED, S4PRED, SPINE-X, SPIDER or NetSurfP, or strings of H, E and C",
    "dssp": "a DSSP file in the classic layout, or FASTA-style strings of states",
}


def detect_track_format(document: Document, kind: InputKind) -> TrackFormat | None:
    """Detect a file's format by its first lines, or else by its extension.

    Parameters
    ----------
    document : Document
        The file.
    kind : {"pssm", "ss", "dssp"}
        The input that it should hold.

    Returns
    -------
    TrackFormat or None
    """
    text = document.get_preview()
    suffix = document.suffix
    for track_format in _FORMATS[kind]:
        is_trusted = track_format.is_distinctive or not document.is_member or suffix in track_format.suffixes
        if is_trusted and track_format.matches(text):
            return track_format
    return next((track_format for track_format in _FORMATS[kind] if suffix in track_format.suffixes), None)
