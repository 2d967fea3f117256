"""The options of ``ingest``, and those that every operation which reads sequence files shares."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from foldline.schemas.errors import InputError
from foldline.schemas.options.base import Options, declare_argument, declare_option

_FILE_ASSIGNMENTS = ("features_file", "residue_labels")


def _declare_files(description: str) -> Any:
    return declare_option(description, multiple=True, files="input", metavar="PATH")


class InputOptions(Options):
    """How to read sequence files, and which other inputs to join to their proteins."""

    pssm: Sequence[Any] = _declare_files("Profiles: PSI-BLAST or MMseqs2 PSSMs, HHM, A3M or Stockholm.")
    ss: Sequence[Any] = _declare_files("Predicted secondary structure: PSIPRED, S4PRED, SPINE-X, SPIDER or strings.")
    go: Sequence[Any] = _declare_files("GO annotations: GAF, InterProScan TSV, or a QuickGO or UniProt export.")
    features_file: Sequence[Any] = declare_option(
        "Your own features by id (Parquet, CSV, .npz or HDF5), to use as the family NAME.",
        multiple=True,
        metavar="NAME=FILE",
    )
    id_column: str | None = declare_option("The tables' column of ids, by name or number.", metavar="COLUMN")
    sequence_column: str | None = declare_option(
        "The tables' column of sequences or variants, by name or number.", metavar="COLUMN"
    )
    molecule: str = declare_option(
        "With protein, accept sequences that look like DNA or RNA.", "auto", choices=("auto", "protein")
    )
    wild_type: str | None = declare_option(
        "The sequence to which a table's variants, such as A24G:L31P, refer.", metavar="FILE|SEQUENCE"
    )
    skip_invalid: bool = declare_option("Skip invalid records, and list them.", False)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.list_assignments("features_file")

    def list_assignments(self, option: str) -> list[tuple[str, Any]]:
        """Return the values of an option that takes ``NAME=VALUE`` text, or mappings from Python.

        Parameters
        ----------
        option : str
            The option's name.

        Returns
        -------
        list of tuple
            Each name with its value.
        """
        assignments: list[tuple[str, Any]] = []
        for item in getattr(self, option):
            match = re.fullmatch(r"([^=/\\]+)=(.+)", item) if isinstance(item, str) else None
            if isinstance(item, Mapping):
                assignments.extend((str(name), value) for name, value in item.items())
            elif match:
                assignments.append((match[1].strip(), match[2]))
            else:
                raise InputError(f"`{option}` takes the form {self.get_declarations()[option].metavar}")
        return assignments

    def list_paths(self, role: Literal["input", "output"]) -> list[str]:
        """Return the paths and URLs that the operation reads or writes, including those in ``NAME=FILE``."""
        paths = super().list_paths(role)
        if role == "input":
            for option in _FILE_ASSIGNMENTS:
                if hasattr(self, option):
                    paths.extend(value for _, value in self.list_assignments(option) if isinstance(value, str))
            if isinstance(self.wild_type, str) and os.path.isfile(self.wild_type):
                paths.append(self.wild_type)
        return paths


class IngestOptions(InputOptions):
    """What to store in which dataset."""

    dataset: str = declare_argument("The dataset to create or add to.", metavar="DATASET")
    fasta: Sequence[Any] = declare_argument(
        "Sequence files (FASTA, tables, GenBank, UniProt, PDB and others), or - for standard input.",
        (),
        multiple=True,
        files="input",
        metavar="[FILE]...",
    )
    labels: Sequence[Any] = _declare_files("Labels by id: TSV, CSV, xlsx, Parquet, or MMseqs2's or CD-HIT's clusters.")
    set_label: Sequence[Any] = declare_option(
        "Give this label to every protein in the sequence files.", multiple=True, metavar="NAME=VALUE"
    )
    residue_labels: Sequence[Any] = declare_option(
        "A label per residue: a FASTA of labels, three-line FASTA or a table.", multiple=True, metavar="NAME=FILE"
    )
    dssp: Sequence[Any] = _declare_files("True secondary structure: DSSP files, or strings of 3 or 8 states.")
    replace: bool = declare_option("Make the dataset exactly these inputs.", False)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.list_assignments("residue_labels")
        self.list_assignments("set_label")
