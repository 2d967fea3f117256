"""The residue at each variable position of aligned sequences, such as the variants of a mutational scan."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from foldline.features.arrays import Array
from foldline.features.column_names import combine_names
from foldline.features.declarations import get_summary
from foldline.schemas.alphabets import AMINO_ACIDS
from foldline.schemas.errors import InputError
from foldline.schemas.families import Family, Parameter
from foldline.schemas.proteins import UNKNOWN_CODE, Proteins, expand_intervals
from foldline.schemas.substitution import BLOSUM62

MAX_POSITIONS = 1_500
BLOSUM_SCALE = 10  # gives two residues' BLOSUM62 rows about the same mean squared distance as their one-hot vectors

_END = "*"
_LETTERS = AMINO_ACIDS + "X" + _END
_BLOCKS = {"onehot": np.eye(len(AMINO_ACIDS)), "blosum": BLOSUM62 / BLOSUM_SCALE}
_ENCODINGS = {"both": ("onehot", "blosum"), "onehot": ("onehot",), "blosum": ("blosum",)}


def list_terms(proteins: Proteins) -> list[str]:
    """List the residues that occur at each position, and the positions at which chains end.

    Parameters
    ----------
    proteins
        A batch.

    Returns
    -------
    list of str
        A letter, or ``*`` for the position after a chain's last, followed by the position from 1.

    Examples
    --------
    >>> list_terms(Proteins.from_sequences(["AC", "AD"]))
    ['A1', 'C2', 'D2', '*3']
    """
    lengths = proteins.lengths
    is_observed = np.zeros((lengths.max(initial=0) + 1, len(_LETTERS)), bool)
    is_observed[expand_intervals(np.zeros_like(lengths), lengths), proteins.codes] = True
    is_observed[lengths, _LETTERS.index(_END)] = True
    return [f"{_LETTERS[code]}{index + 1}" for index, code in np.argwhere(is_observed).tolist()]


def _find_variable_positions(terms: Sequence[str]) -> list[int]:
    """Return the positions, from 1, at which the sequences differ or which only some of them reach."""
    letter_counts = Counter(int(term[1:]) for term in terms if term[0] != _END)
    first_end = min((int(term[1:]) for term in terms if term[0] == _END), default=0)
    positions = sorted(position for position, count in letter_counts.items() if count > 1 or position >= first_end)
    if len(positions) > MAX_POSITIONS:
        raise InputError(
            f"the sequences differ at {len(positions):,} positions, and this family encodes at most {MAX_POSITIONS:,}",
            hint="it is meant for variants of one protein; for unrelated proteins use a family such as esm2",
        )
    return positions


def _list_columns(encoding: str, terms: Sequence[str] = ()) -> list[str]:
    return combine_names(_find_variable_positions(terms), _ENCODINGS[encoding], AMINO_ACIDS)


def encode_positions(proteins: Proteins, encoding: str, terms: Sequence[str] = ()) -> Array:
    """One-hot vectors and BLOSUM62 rows at each position that varies in the dataset.

    For aligned sequences, such as the variants of a mutational scan. Each position at which the dataset's sequences
    differ gets 20 one-hot columns (`positions_39_onehot_A`) and the residue's row of BLOSUM62, divided by 10
    (`positions_39_blosum_A`). A position past a chain's end, or with a non-standard residue, is all 0. A trained model
    keeps its positions, and ignores substitutions elsewhere. At most 1,500 positions.
    """
    indices = np.array(_find_variable_positions(terms), np.int64) - 1
    table = np.hstack([_BLOCKS[block] for block in _ENCODINGS[encoding]], dtype=np.float32)
    table = np.vstack([table, np.zeros_like(table[0])])
    is_present = indices < proteins.lengths[:, None]
    codes = np.full(is_present.shape, UNKNOWN_CODE, np.uint8)
    codes[is_present] = proteins.codes[(proteins.offsets[:-1, None] + indices)[is_present]]
    return table.take(codes, axis=0).reshape(len(proteins), len(indices) * table.shape[1])


FAMILIES = [
    Family(
        name="positions",
        version=1,
        input="sequence",
        summary=get_summary(encode_positions),
        reference="Henikoff and Henikoff 1992, PNAS 89:10915",
        columns=_list_columns,
        compute=encode_positions,
        parameters={"encoding": Parameter("both", "the columns of each position", choices=tuple(_ENCODINGS))},
        vocabulary=list_terms,
    )
]
