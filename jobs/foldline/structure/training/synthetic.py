"""Synthetic training chains: domains joined by linkers and tags, and decoys that have no fold."""

from collections.abc import Sequence

import numpy as np

from foldline.schemas.alphabets import AMINO_ACIDS
from foldline.structure.training.datasets import ChainRecord, DomainRecord

LINKER_UNITS = ("GGGGS", "GS", "EAAAK", "GGS", "PT", "AP", "G", "GSAGSAAGSGEF", "SSG")
TAGS = ("MGSSHHHHHHSSGLVPRGSH", "MHHHHHHSSGVDLGTENLYFQS", "LEHHHHHH", "DYKDDDDK", "WSHPQFEK", "EQKLISEEDL", "GPLGS")
DISORDER_COMPOSITION = "AAAADDEEEEGGGGHKKKLLNNPPPPPQQQRRSSSSSSTTTV"
MAX_JOINED_DOMAIN_LENGTH = 300
MAX_SHUFFLED_LENGTH = 300


def assemble_chain(parts: Sequence[DomainRecord | str]) -> ChainRecord:
    """Concatenate domains and linker sequences into an annotated chain."""
    sequence = ""
    domains = []
    linkers = []
    for part in parts:
        start = len(sequence)
        if isinstance(part, str):
            sequence += part
            linkers.append((start, len(sequence)))
        else:
            sequence += part.sequence
            domains.append(((start, len(sequence)),))
    labels = tuple(part.label for part in parts if not isinstance(part, str))
    return ChainRecord(sequence, tuple(domains), labels, tuple(linkers))


def assemble_decoy(sequence: str) -> ChainRecord:
    """Describe a sequence that has no fold as one domain with an empty label."""
    return assemble_chain([DomainRecord("", "", sequence)])


def join_domains(domains: Sequence[DomainRecord], count: int) -> list[ChainRecord]:
    """Create chains of two or three random domains, with linkers and terminal tags.

    Parameters
    ----------
    domains : sequence of DomainRecord
        The domains to draw from.
    count : int
        The number of chains.

    Returns
    -------
    list of ChainRecord
    """
    generator = np.random.default_rng(0)
    short_domains = [domain for domain in domains if len(domain.sequence) <= MAX_JOINED_DOMAIN_LENGTH] or domains
    chains = []
    for _ in range(count):
        parts: list[DomainRecord | str] = [_draw_terminus(generator)]
        for position, index in enumerate(generator.integers(len(short_domains), size=generator.choice([2, 2, 3]))):
            if position and generator.random() < 0.85:
                parts.append(_draw_linker(generator, 50))
            parts.append(short_domains[index])
        chains.append(assemble_chain([*parts, _draw_terminus(generator)]))
    return chains


def create_decoys(domains: Sequence[DomainRecord], count: int, seed: int) -> dict[str, list[str]]:
    """Create sequences that have no fold.

    Parameters
    ----------
    domains : sequence of DomainRecord
        The domains to shuffle and to cut peptides from.
    count : int
        The number of shuffled domains. Each other kind has a quarter as many.
    seed : int
        The random seed.

    Returns
    -------
    dict of str to list of str
        The ``shuffled``, ``peptide`` and ``low-complexity`` sequences.
    """
    generator = np.random.default_rng(seed)
    decoys: dict[str, list[str]] = {"shuffled": [], "peptide": [], "low-complexity": []}
    for number in range(count):
        sequence = domains[int(generator.integers(len(domains)))].sequence[:MAX_SHUFFLED_LENGTH]
        decoys["shuffled"].append("".join(generator.permutation(list(sequence))))
        if number % 4 == 0:
            start = generator.integers(max(1, len(sequence) - 30))
            decoys["peptide"].append(sequence[start : start + generator.integers(8, 31)])
            letters = generator.choice(list(AMINO_ACIDS + DISORDER_COMPOSITION), generator.integers(1, 7))
            length = generator.integers(30, 160)
            residues = np.resize(letters, length) if generator.random() < 0.5 else generator.choice(letters, length)
            decoys["low-complexity"].append("".join(residues))
    return decoys


def _draw_linker(generator: np.random.Generator, max_length: int) -> str:
    length = int(np.exp(generator.uniform(1, np.log(max_length))))
    if generator.random() < 0.4:
        return (LINKER_UNITS[generator.integers(len(LINKER_UNITS))] * length)[: min(length, 30)]
    return "".join(generator.choice(list(DISORDER_COMPOSITION), length))


def _draw_terminus(generator: np.random.Generator) -> str:
    return ["", "", TAGS[generator.integers(len(TAGS))], _draw_linker(generator, 120)][generator.integers(4)]
