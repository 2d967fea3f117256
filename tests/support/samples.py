"""Small files in the layouts that other programs write."""

import io
import tarfile

import numpy as np

from foldline.formats.detection import detect_track_format
from foldline.formats.io.documents import iter_documents
from foldline.schemas.alphabets import PSSM_COLUMNS

FOOTER = "\n                      K         Lambda\nStandard Ungapped    0.1321     0.3216\n"


def make_scores(sequence, seed=0):
    """Return random log-odds that depend only on the sequence and the seed."""
    return np.random.default_rng([seed, *sequence.encode()]).integers(-9, 10, (len(sequence), 20))


def format_pssm(sequence, scores=None, percentages=None, width=4, tail="0.50 0.25"):
    """Format a profile as PSI-BLAST does, with ``width`` characters per score."""
    scores = make_scores(sequence) if scores is None else scores
    percentages = np.full((len(sequence), 20), 5) if percentages is None else percentages
    header = " " * 9 + _format_cells(PSSM_COLUMNS, width) + _format_cells(PSSM_COLUMNS, 4)
    lines = ["", "Last position-specific scoring matrix computed", header]
    for index, letter in enumerate(sequence):
        cells = f"{_format_cells(scores[index], width)} {_format_cells(percentages[index], 4)}"
        lines.append(f"{index + 1:5} {letter}  {cells}  {tail}")
    return "\n".join([*lines, FOOTER])


def format_mmseqs_profile(key, consensus):
    """Format a profile as ``mmseqs profile2pssm`` does."""
    lines = [f"Query profile of sequence {key}", "\t".join(["Pos", "Cns", *sorted(PSSM_COLUMNS)])]
    for index, scores in enumerate(make_scores(consensus)):
        lines.append("\t".join(map(str, [index, consensus[index], *scores])))
    return "\n".join([*lines, ""])


def format_ss2_sample(sequence, banner="# PSIPRED VFORMAT (PSIPRED V4.0)\n\n", coil=0.7):
    """Format a prediction of coil as PSIPRED does."""
    rows = (f"{number:4} {letter} C   {coil:.3f}  0.200  0.100\n" for number, letter in enumerate(sequence, 1))
    return banner + "".join(rows)


def format_dssp(*chains):
    """Format a DSSP file. Each chain is an id and its fragments: the first residue's number, residues and states."""
    rows = []
    for chain_id, fragments in chains:
        for first_number, letters, states in fragments:
            for number, (letter, state) in enumerate(zip(letters, states, strict=True), first_number):
                rows.append(f"{number:5} {chain_id} {letter}  {state}")
            rows.append(" " * 8 + "!")
    body = "".join(f"{number:5}{row:<30}0   0\n" for number, row in enumerate(rows[:-1], 1))
    return f"==== Secondary Structure Definition by the program DSSP\n  #  RESIDUE AA STRUCTURE BP1 BP2\n{body}"


def build_tar(members, mode="w"):
    """Return the bytes of a tar archive of contents by name."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for name, content in members.items():
            data = content.encode() if isinstance(content, str) else content
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return buffer.getvalue()


def write_files(directory, files):
    """Write contents by relative name, and return the first file's path."""
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return directory / next(iter(files))


def read_tracks(path, kind):
    """Read every track of a file, in the format that is detected."""
    tracks = []
    for document in iter_documents(path):
        track_format = detect_track_format(document, kind)
        for block in document.iter_blocks(track_format.record_start):
            tracks.extend(track_format.read(block))
    return tracks


def _format_cells(values, width):
    return "".join(f"{value:>{width}}" for value in values)
