"""Identify the protein of an MMseqs2 profile, which holds only a database key and a consensus."""

from collections import defaultdict
from dataclasses import dataclass, field

from foldline.formats.io.documents import Document
from foldline.formats.tracks import Track
from foldline.jobs.inputs.protein_index import ProteinIndex
from foldline.jobs.inputs.residue_mapping import MIN_CONSENSUS_IDENTITY, find_differences, map_track
from foldline.schemas.errors import format_names

LOOKUP_SUFFIX = ".lookup"


@dataclass
class ConsensusMatcher:
    """Matches profiles to proteins by the database's lookup file, or else by their consensus.

    ``mmseqs createdb`` shuffles its input by default, so a key alone does not give a protein's place in its file.
    """

    index: ProteinIndex
    _rows_by_key: defaultdict[int, list[int]] = field(default_factory=lambda: defaultdict(list))

    def read_lookup(self, document: Document) -> None:
        """Read a database's ``.lookup`` file, whose lines start with a key and an id."""
        for block in document.iter_blocks(""):
            for key, record_id, *_ in (line.split() for line in block.text.split("\n") if len(line.split()) > 1):
                rows = self.index.find_rows(record_id)
                if rows and key.isdecimal():
                    self._rows_by_key[int(key)] += rows

    def find_rows(self, track: Track) -> list[int] | None:
        """Return the proteins of a profile: none if no protein fits it, and None if several sequences do."""
        named_rows = self._rows_by_key.get(track.position, []) if track.position is not None else []
        rows = [row for row in named_rows if map_track(track, self.index.sequences[row])]
        rows = rows or list(self._count_differences(track))
        return rows if len({self.index.sequences[row] for row in rows}) < 2 else None

    def resolve_rows(self, track: Track) -> list[int]:
        """Return the proteins of a profile that several sequences fit, once all lookup files have been read.

        Without a lookup file, the protein at the key's place in the input must also be the closest to the consensus.

        Raises
        ------
        InputError
            If the protein is not certain.
        """
        rows = self.find_rows(track)
        if rows is not None:
            return rows
        difference_counts = self._count_differences(track)
        min_count = min(difference_counts.values())
        closest_rows = [row for row, count in difference_counts.items() if count == min_count]
        if track.position in closest_rows and len({self.index.sequences[row] for row in closest_rows}) == 1:
            return closest_rows
        ids = format_names((self.index.ids[row] for row in difference_counts), 4)
        hint = f"give the query database's {LOOKUP_SUFFIX} file as `pssm` too"
        raise track.make_error(f"this profile could be that of {ids}", hint)

    def _count_differences(self, track: Track) -> dict[int, int]:
        """Return the number of differences from the consensus, for each protein that fits it."""
        rows = self.index.find_rows_by_length(len(track))
        if not rows or track.sequence is None:
            return {}
        counts = find_differences(track.sequence, b"".join(self.index.sequences[row] for row in rows)).sum(axis=1)
        max_count = (1 - MIN_CONSENSUS_IDENTITY) * len(track)
        return {row: count for row, count in zip(rows, counts.tolist(), strict=True) if count <= max_count}
