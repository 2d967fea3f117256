"""Apply trained heads to cached sequences, computing each chain's per-residue outputs once."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from foldline.schemas.proteins import Proteins
from foldline.structure.candidates import DomainQuery
from foldline.structure.heads import AnnotatedChain, StructureHeads, pool_domains
from foldline.structure.homologs import find_homologs
from foldline.structure.intervals import Ranges
from foldline.structure.reference_index import ReferenceIndex
from foldline.structure.segmentation import ChainSegmenter
from foldline.structure.training.hidden_states import HiddenStateCache


class CachedAnnotator:
    """The stages of ``StructureHeads``, for one sequence at a time.

    Parameters
    ----------
    heads : StructureHeads
        The heads.
    cache : HiddenStateCache
        Holds the hidden states of every sequence that is passed to a method.
    """

    def __init__(self, heads: StructureHeads, cache: HiddenStateCache) -> None:
        self.heads = heads
        self.cache = cache
        self._chains: dict[str, AnnotatedChain] = {}
        self._read_batch = lru_cache(maxsize=1)(cache.read_batch)

    def annotate_chain(self, sequence: str) -> AnnotatedChain:
        """Return the per-residue predictions for ``sequence``."""
        if sequence not in self._chains:
            proteins = Proteins.from_sequences([sequence])
            self._chains[sequence] = self.heads.annotate_chains(proteins, self._read_batch(sequence))[0]
        return self._chains[sequence]

    def create_segmenter(self, sequence: str, index: ReferenceIndex) -> ChainSegmenter:
        """Return the evidence about the domain boundaries of ``sequence``, given the homologs in ``index``."""
        chain = self.annotate_chain(sequence)
        homologs = find_homologs(index, chain.codes)
        (evidence,) = self.heads.collect_boundary_evidence([chain], [homologs], self._read_batch(sequence))
        return self.heads.create_segmenter(evidence)

    def describe_domain(self, sequence: str, ranges: Ranges) -> tuple[DomainQuery, NDArray[np.float16]]:
        """Return the description of one domain of ``sequence``, and the pooled row that its vector was made from."""
        domains = [(self.annotate_chain(sequence), ranges)]
        batch = self._read_batch(sequence)
        pooled = pool_domains(domains, batch)
        return self.heads.describe_domains(domains, pooled, batch)[0], pooled[0].astype(np.float16)
