"""Residue and secondary-structure alphabets, in the order of the columns that represent them."""

from typing import Literal, get_args

AMINO_ACIDS = "ACDEFGHIKLMNPQRSTVWY"
OTHER_RESIDUES = "BJOUXZ"  # valid in a sequence, and stored unchanged
PSSM_COLUMNS = "ARNDCQEGHILKMFPSTWYV"
SS3 = "HEC"
SS8 = "HGIEBTSC"
SS8_TO_SS3 = str.maketrans(SS8, "HHHEECCC")
UNSCORED = "?"  # a residue whose true secondary structure is unknown

MAX_RESIDUES = 100_000

InputKind = Literal["sequence", "pssm", "ss", "go", "dssp", "features"]
"""A protein's stored inputs. ``ss`` is predicted and ``dssp`` true secondary structure; ``features`` are a user's."""
INPUT_KINDS: tuple[InputKind, ...] = get_args(InputKind)
