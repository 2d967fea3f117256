"""Read the public data sets that the built-in model is trained on, in their published formats."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import TypeVar

import numpy as np
import xxhash
from numpy.typing import NDArray

from foldline.formats.io.documents import read_text
from foldline.schemas.errors import InputError
from foldline.structure.hierarchy import CATH_LEVELS, SCOPE_CLASSES, SCOPE_LEVELS, Hierarchy, get_ancestor
from foldline.structure.intervals import Ranges

Item = TypeVar("Item")

MEMBRANE_KINDS = ("barrel", "helical", "signal", "soluble")
MISSING_Z_SCORE = 999
MAX_AUTOMATED_LENGTH_RATIO = 1.7
"""An automated SCOPe entry this many times its superfamily's median length is skipped: it is often several domains."""

_SCOPE_FAMILY = re.compile(r"[a-z](\.\d+){3}")
_CATH_SUPERFAMILY = re.compile(r"\d+(\.\d+){3}")


@dataclass(frozen=True)
class DomainRecord:
    """A classified domain. ``label`` is a SCOPe family or a CATH superfamily."""

    id: str
    label: str
    sequence: str


@dataclass(frozen=True)
class ChainRecord:
    """A chain and what is known of it.

    Attributes
    ----------
    sequence : str
        Its residues.
    domains : tuple of Ranges
        Its known domains.
    labels : tuple of str
        Each domain's SCOPe family.
    linkers : Ranges
        The residues that are known to lie in no domain.
    states : str
        One DSSP or TMbed label per residue, or an empty string.
    """

    sequence: str
    domains: tuple[Ranges, ...] = ()
    labels: tuple[str, ...] = ()
    linkers: Ranges = ()
    states: str = ""

    def extract_domains(self) -> list[DomainRecord]:
        """Return the known domains as records without an id."""
        return [
            DomainRecord("", label, "".join(self.sequence[start:stop] for start, stop in ranges))
            for ranges, label in zip(self.domains, self.labels, strict=True)
        ]


@dataclass(frozen=True, eq=False)
class DisorderRecord:
    """A chain with its CheZOD Z-scores, which are low for disordered residues and NaN where unknown."""

    sequence: str
    z_scores: NDArray[np.float32]


@dataclass(frozen=True)
class DomainSet:
    """A release of a hierarchy.

    Attributes
    ----------
    hierarchy : Hierarchy
        Its levels and names.
    domains : list of DomainRecord
        Its representative domains.
    test_domains : list of DomainRecord
        Domains that its publishers set aside.
    """

    hierarchy: Hierarchy
    domains: list[DomainRecord]
    test_domains: list[DomainRecord] = field(default_factory=list)


def read_scope(directory: Path) -> DomainSet:
    """Read the newest ASTRAL 40% set and ``dir.des`` file in ``directory / "scop"``, for classes a to g."""
    names = {}
    for _, level, label, _, description in _read_table(_find_file(directory, "scop/dir.des.*"), 5):
        if label[0] in SCOPE_CLASSES and level in ("cl", "cf", "sf"):
            names[label] = description
    records = list(_read_domains(_find_file(directory, "scop/astral40*.fa*"), _SCOPE_FAMILY))
    lengths = defaultdict(list)
    for domain, _ in records:
        lengths[get_ancestor(domain.label, len(SCOPE_LEVELS))].append(len(domain.sequence))
    max_lengths = {label: MAX_AUTOMATED_LENGTH_RATIO * median(values) for label, values in lengths.items()}
    domains = []
    for domain, header in records:
        max_length = max_lengths[get_ancestor(domain.label, len(SCOPE_LEVELS))]
        is_unsplit = "automated" in header and len(domain.sequence) > max_length
        if domain.label[0] in SCOPE_CLASSES and not is_unsplit:
            domains.append(domain)
    return DomainSet(Hierarchy(SCOPE_LEVELS, names), domains)


def read_cath(directory: Path) -> DomainSet:
    """Read the newest domain sequences and ``cath-names`` file in ``directory / "cath"``."""
    names_text = read_text(_find_file(directory, "cath/cath-names*"))
    names = dict(re.findall(r"^([\d.]+) +\S+ +: *(\S.*?) *$", names_text, re.MULTILINE))
    domain_set = DomainSet(Hierarchy(CATH_LEVELS, names), [])
    for domain, header in _read_domains(_find_file(directory, "cath/cath*.fasta*"), _CATH_SUPERFAMILY):
        (domain_set.test_domains if header[-1] == "validation" else domain_set.domains).append(domain)
    return domain_set


def read_chains(directory: Path) -> list[ChainRecord]:
    """Read the PDB chains with SCOPe domains in ``directory / "scop"``, each distinct sequence once."""
    chains = {}
    for _, domain_ranges, labels, sequence in _read_table(_find_file(directory, "scop/chains*.tsv*"), 4)[1:]:
        domains = tuple(_parse_ranges(text) for text in domain_ranges.split(";"))
        chains[sequence] = ChainRecord(sequence, domains, tuple(labels.split(";")))
    return list(chains.values())


def read_secondary_structure(directory: Path, name: str) -> list[ChainRecord]:
    """Read the sequences and eight-state DSSP labels of the set ``name`` in ``directory / "secondary"``."""
    states_path = _find_file(directory, f"secondary/{name}.dssp8.fasta*")
    states = {header[0]: "".join(lines) for header, lines in _read_fasta(states_path)}
    chains = []
    for header, lines in _read_fasta(_find_file(directory, f"secondary/{name}.fasta*")):
        chain = ChainRecord("".join(lines).upper(), states=states.get(header[0], ""))
        _check_label_count(len(chain.states), chain.sequence, states_path, header[0])
        chains.append(chain)
    return chains


def read_membrane(directory: Path) -> tuple[list[ChainRecord], list[ChainRecord]]:
    """Read TMbed's parts in ``directory / "membrane"`` without its blacklist: all but the last, and the last."""
    blacklist = read_text(_find_file(directory, "membrane/tmbed-blacklist*")).replace(">", "").split()
    test_path = _find_file(directory, "membrane/tmbed-part*")
    training_chains: list[ChainRecord] = []
    test_chains: list[ChainRecord] = []
    for path in sorted(directory.glob("membrane/tmbed-part*")):
        for header, lines in _read_fasta(path):
            chain = ChainRecord("".join(lines[:1]), states="".join(lines[1:]))
            _check_label_count(len(chain.states), chain.sequence, path, header[0])
            if header[0] not in blacklist:
                (test_chains if path == test_path else training_chains).append(chain)
    return training_chains, test_chains


def get_membrane_kind(states: str) -> str:
    """Return which of ``MEMBRANE_KINDS`` a chain is, from its TMbed labels or its predicted topology."""
    for kind, label in zip(MEMBRANE_KINDS, "BHS", strict=False):
        if label in states.upper():
            return kind
    return MEMBRANE_KINDS[-1]


def read_disorder(directory: Path, split: str) -> list[DisorderRecord]:
    """Read the ``train``, ``val`` or ``test`` chains of CheZOD in ``directory / "tasks/chezod"``."""
    path = _find_file(directory, "tasks/chezod/chezod.fasta*")
    records = []
    for header, lines in _read_fasta(path):
        attributes = dict(word.partition("=")[::2] for word in header[1:])
        if attributes.get("SET") == split:
            z_scores = np.array(re.findall(r"[^;]+", attributes.get("TARGET", "")), np.float32)
            _check_label_count(len(z_scores), "".join(lines), path, header[0])
            records.append(DisorderRecord("".join(lines), np.where(z_scores == MISSING_Z_SCORE, np.nan, z_scores)))
    return records


def hash_text(text: str) -> int:
    """Return a hash that is the same in every process. It orders samples and assigns splits."""
    return xxhash.xxh3_64_intdigest(text.encode())


def sample_items(items: Iterable[Item], get_key: Callable[[Item], str], limit: int | None) -> list[Item]:
    """Select a pseudo-random subset. A larger ``limit`` gives a superset, so its embeddings are reused.

    Parameters
    ----------
    items : iterable
        The population.
    get_key : callable
        Returns the text, such as an item's sequence, whose hash orders the items.
    limit : int or None
        The maximum number of items. None selects all.

    Returns
    -------
    list
    """
    return sorted(items, key=lambda item: hash_text(get_key(item)))[:limit]


def _find_file(directory: Path, pattern: str) -> Path:
    paths = sorted(directory.glob(pattern))
    if not paths:
        raise InputError(f"no file matches {pattern}", source=str(directory), hint="see docs/builtin-model.md")
    return paths[-1]


def _read_fasta(path: Path) -> Iterator[tuple[list[str], list[str]]]:
    """Yield each record's header words and its lines."""
    for record in f"\n{read_text(path)}".split("\n>")[1:]:
        header, _, body = record.partition("\n")
        yield header.split() or [""], body.split()


def _read_domains(path: Path, label_pattern: re.Pattern[str]) -> Iterator[tuple[DomainRecord, list[str]]]:
    for header, lines in _read_fasta(path):
        if len(header) < 2 or not label_pattern.fullmatch(header[1]) or not lines:
            message = "expected a four-level label as the header's second word, and a sequence"
            raise InputError(message, source=str(path), record=header[0])
        yield DomainRecord(header[0], header[1], "".join(lines).upper()), header


def _read_table(path: Path, column_count: int) -> list[list[str]]:
    rows = [line.split("\t") for line in read_text(path).splitlines() if line and not line.startswith("#")]
    for row in rows:
        if len(row) != column_count:
            raise InputError(f"expected {column_count} tab-separated columns", source=str(path), record=row[0])
    return rows


def _parse_ranges(text: str) -> Ranges:
    return tuple((int(first) - 1, int(last)) for first, last in re.findall(r"(\d+)-(\d+)", text))


def _check_label_count(label_count: int, sequence: str, path: Path, record: str) -> None:
    if label_count != len(sequence):
        raise InputError(f"{label_count} labels for {len(sequence)} residues", source=str(path), record=record)
