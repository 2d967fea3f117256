"""Select the training and test subsets of the public data sets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from foldline.structure.training import datasets
from foldline.structure.training.datasets import ChainRecord, DisorderRecord, DomainSet, sample_items
from foldline.structure.training.synthetic import create_decoys

MAX_CHAIN_LENGTH = 600
"""Longer chains of TMbed and of the chain table are skipped, except for the few barrels."""
SECONDARY_STRUCTURE_TEST_SETS = ("cb513", "ts115")
DOMAINS_PER_DECOY = 20


@dataclass(frozen=True)
class Corpus:
    """The data of one training run. Nothing whose name starts with ``test_`` is fitted.

    Attributes
    ----------
    scope, cath : DomainSet
        The releases of the two hierarchies.
    chains, test_chains : list of ChainRecord
        Real chains with SCOPe domains.
    membrane_chains, test_membrane_chains : list of ChainRecord
        Chains with TMbed labels.
    disorder, test_disorder : list of DisorderRecord
        Chains with CheZOD Z-scores.
    decoys, test_decoys : dict of str to list of str
        Sequences without a fold, by kind.
    test_secondary_structure : dict of str to list of ChainRecord
        Chains with DSSP labels, by the name of their set.
    """

    scope: DomainSet
    cath: DomainSet
    chains: list[ChainRecord]
    test_chains: list[ChainRecord]
    membrane_chains: list[ChainRecord]
    test_membrane_chains: list[ChainRecord]
    disorder: list[DisorderRecord]
    test_disorder: list[DisorderRecord]
    decoys: dict[str, list[str]]
    test_decoys: dict[str, list[str]]
    test_secondary_structure: dict[str, list[ChainRecord]]


def read_corpus(directory: Path, limits: Mapping[str, int]) -> Corpus:
    """Read and subsample the data sets.

    Parameters
    ----------
    directory : pathlib.Path
        The data directory.
    limits : mapping of str to int
        The maximum size of each subset, by the names in ``LIMIT_NAMES``.

    Returns
    -------
    Corpus
    """
    scope = datasets.read_scope(directory)
    chains = [chain for chain in datasets.read_chains(directory) if len(chain.sequence) <= MAX_CHAIN_LENGTH]
    single_domain = _sample_chains([chain for chain in chains if len(chain.domains) == 1], limits.get("single-domain"))
    multi_domain = _sample_chains([chain for chain in chains if len(chain.domains) > 1], limits.get("multi-domain"))
    membrane_chains, test_membrane_chains = datasets.read_membrane(directory)
    disorder = datasets.read_disorder(directory, "train")
    decoy_count = limits.get("decoys", len(scope.domains) // DOMAINS_PER_DECOY + 1)
    return Corpus(
        scope=scope,
        cath=datasets.read_cath(directory),
        chains=single_domain[::2] + multi_domain[::2],
        test_chains=single_domain[1::2] + multi_domain[1::2],
        membrane_chains=_sample_membrane_chains(membrane_chains, limits),
        test_membrane_chains=_sample_membrane_chains(
            test_membrane_chains, {name: limit // 2 for name, limit in limits.items()}
        ),
        disorder=sample_items(disorder, lambda record: record.sequence, limits.get("disorder")),
        test_disorder=datasets.read_disorder(directory, "test"),
        decoys=create_decoys(scope.domains, decoy_count, seed=0),
        test_decoys=create_decoys(scope.domains, decoy_count // 2 + 1, seed=1),
        test_secondary_structure={
            name: _sample_chains(datasets.read_secondary_structure(directory, name), limits.get(name))
            for name in SECONDARY_STRUCTURE_TEST_SETS
        },
    )


def read_dssp_chains(directory: Path, limit: int | None) -> list[ChainRecord]:
    """Read the first ``limit`` chains of NetSurfP-2.0's training set, without those of the test sets."""
    test_sequences: set[str] = set()
    for name in SECONDARY_STRUCTURE_TEST_SETS:
        test_sequences.update(chain.sequence for chain in datasets.read_secondary_structure(directory, name))
    chains = datasets.read_secondary_structure(directory, "netsurfp2-train")[:limit]
    return [chain for chain in chains if chain.sequence not in test_sequences]


def _sample_chains(chains: Sequence[ChainRecord], limit: int | None) -> list[ChainRecord]:
    return sample_items(chains, lambda chain: chain.sequence, limit)


def _sample_membrane_chains(chains: Sequence[ChainRecord], limits: Mapping[str, int]) -> list[ChainRecord]:
    sample = []
    for kind in datasets.MEMBRANE_KINDS:
        members = [chain for chain in chains if datasets.get_membrane_kind(chain.states) == kind]
        members = [chain for chain in members if kind == "barrel" or len(chain.sequence) <= MAX_CHAIN_LENGTH]
        sample += _sample_chains(members, limits.get(kind))
    return sample
