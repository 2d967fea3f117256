"""The whole built-in model: from a batch's hidden states to each chain's annotation and classified domains."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from foldline.encoders.batch import EncodedBatch
from foldline.encoders.network import ResidualNetwork
from foldline.schemas.proteins import Proteins
from foldline.structure.candidates import ALIGNMENT_COUNTS, DomainQuery, find_candidates
from foldline.structure.chain_pool import ChainPool
from foldline.structure.heads import AnnotatedChain, BoundaryEvidence, StructureHeads, pool_domains
from foldline.structure.homologs import ChainHomologs, find_homologs
from foldline.structure.intervals import Ranges
from foldline.structure.reference_index import ReferenceIndex
from foldline.structure.reranker import CandidateReranker, Classification
from foldline.structure.seeds import SeedHits

MIN_DOMAIN_PROBABILITY = 0.5
QUERY_BLOCK_SIZE = 128
NO_POOL = ChainPool()


@dataclass(frozen=True, eq=False)
class LocatedDomain:
    """A domain that is not yet classified: its chain's index in the batch, its ranges, and its description."""

    chain_index: int
    ranges: Ranges
    query: DomainQuery


@dataclass(frozen=True)
class DomainPrediction:
    """A domain's half-open, 0-based ranges, and its classification in each hierarchy."""

    ranges: Ranges
    scope: Classification
    cath: Classification

    @property
    def length(self) -> int:
        """The number of its residues."""
        return sum(stop - start for start, stop in self.ranges)


@dataclass(frozen=True, eq=False)
class ChainPrediction:
    """A chain's per-residue predictions, and its domains in order."""

    annotation: AnnotatedChain
    domains: list[DomainPrediction]

    @property
    def largest_domain(self) -> DomainPrediction | None:
        """The domain whose classification stands for the chain's."""
        return max(self.domains, key=lambda domain: domain.length, default=None)


@dataclass(frozen=True, eq=False)
class StructureModel:
    """Everything that a model file holds.

    Attributes
    ----------
    heads : StructureHeads
        The networks that read hidden states.
    interval_rescorer : ResidualNetwork
        Predicts an interval's overlap with a true domain, from the backbone's score and from alignments.
    scope, cath : ReferenceIndex
        The reference domains.
    scope_reranker, cath_reranker : CandidateReranker
        Their calibrated rerankers.
    """

    heads: StructureHeads
    interval_rescorer: ResidualNetwork
    scope: ReferenceIndex
    cath: ReferenceIndex
    scope_reranker: CandidateReranker
    cath_reranker: CandidateReranker

    def predict(self, proteins: Proteins, batch: EncodedBatch, pool: ChainPool = NO_POOL) -> list[ChainPrediction]:
        """Annotate chains, split them into domains, and classify those.

        Parameters
        ----------
        proteins : Proteins
            At least one chain.
        batch : EncodedBatch
            Their hidden states.
        pool : ChainPool
            Runs the stages that do not read ``batch``.

        Returns
        -------
        list of ChainPrediction
            One per chain, in order.
        """
        chains = self.heads.annotate_chains(proteins, batch)
        domains, scope_hits = self.locate_domains(chains, batch, pool)
        divided_chains = [
            _DividedChain(index, chains[index].codes, scope_hits[index], list(chain_domains))
            for index, chain_domains in groupby(domains, lambda domain: domain.chain_index)
        ]
        predictions = [ChainPrediction(chain, []) for chain in chains]
        for chain, results in zip(divided_chains, pool.map_chains(_classify_chains, self, divided_chains), strict=True):
            predictions[chain.chain_index].domains.extend(results)
        return predictions

    def locate_domains(
        self, chains: list[AnnotatedChain], batch: EncodedBatch, pool: ChainPool = NO_POOL
    ) -> tuple[list[LocatedDomain], list[SeedHits]]:
        """Split chains into domains, and embed those.

        Parameters
        ----------
        chains : list of AnnotatedChain
            The result of ``heads.annotate_chains``.
        batch : EncodedBatch
            The hidden states.
        pool : ChainPool
            Runs the stages that do not read ``batch``.

        Returns
        -------
        domains : list of LocatedDomain
            The domains of all chains, in order.
        scope_hits : list of SeedHits
            Each chain's seed hits in :attr:`scope`.
        """
        homologs = pool.map_chains(_find_scope_homologs, self, [chain.codes for chain in chains])
        evidence = self.heads.collect_boundary_evidence(chains, homologs, batch)
        locations = []
        for index, chain_domains in enumerate(pool.map_chains(_split_chains, self, evidence)):
            locations += [(index, ranges) for ranges in chain_domains]
        return self.embed_ranges(chains, locations, batch), [chain_homologs.seed_hits for chain_homologs in homologs]

    def embed_ranges(
        self, chains: list[AnnotatedChain], locations: list[tuple[int, Ranges]], batch: EncodedBatch
    ) -> list[LocatedDomain]:
        """Embed parts of chains as domains.

        Parameters
        ----------
        chains : list of AnnotatedChain
            The chains of ``batch``.
        locations : list of tuple
            Each domain's chain index and ranges.
        batch : EncodedBatch
            The hidden states.

        Returns
        -------
        list of LocatedDomain
        """
        domains = [(chains[index], ranges) for index, ranges in locations]
        queries = self.heads.describe_domains(domains, pool_domains(domains, batch), batch)
        return [LocatedDomain(*location, query) for location, query in zip(locations, queries, strict=True)]


class _DividedChain(NamedTuple):
    """A chain with at least one domain."""

    chain_index: int
    codes: NDArray[np.uint8]
    scope_hits: SeedHits
    domains: list[LocatedDomain]


def _find_scope_homologs(model: StructureModel, chain_codes: Sequence[NDArray[np.uint8]]) -> list[ChainHomologs]:
    return [find_homologs(model.scope, codes) for codes in chain_codes]


def _split_chains(model: StructureModel, evidence: Sequence[BoundaryEvidence]) -> list[list[Ranges]]:
    return [model.heads.create_segmenter(item).find_domains(model.interval_rescorer) for item in evidence]


def _classify_chains(model: StructureModel, chains: Sequence[_DividedChain]) -> list[list[DomainPrediction]]:
    """Classify each chain's domains in both hierarchies, and drop those that neither takes for a domain."""
    domains = [domain for chain in chains for domain in chain.domains]
    scope_hits = {chain.chain_index: chain.scope_hits for chain in chains}
    cath_hits = {chain.chain_index: model.cath.seed_table.find_hits(chain.codes) for chain in chains}
    alignment_count = ALIGNMENT_COUNTS[model.heads.backbone.encoder_size]
    scope_results = _classify_domains(model.scope, model.scope_reranker, domains, scope_hits, alignment_count)
    cath_results = _classify_domains(model.cath, model.cath_reranker, domains, cath_hits, alignment_count)
    predictions: dict[int, list[DomainPrediction]] = {chain.chain_index: [] for chain in chains}
    for domain, scope, cath in zip(domains, scope_results, cath_results, strict=True):
        if scope.domain_probability > MIN_DOMAIN_PROBABILITY or cath.depth >= model.cath.hierarchy.fold_depth:
            predictions[domain.chain_index].append(DomainPrediction(domain.ranges, scope, cath))
    return list(predictions.values())


def _classify_domains(
    index: ReferenceIndex,
    reranker: CandidateReranker,
    domains: list[LocatedDomain],
    seed_hits: dict[int, SeedHits],
    alignment_count: int,
) -> list[Classification]:
    classifications = []
    for start in range(0, len(domains), QUERY_BLOCK_SIZE):
        block = domains[start : start + QUERY_BLOCK_SIZE]
        similarities = index.compute_similarities(np.stack([domain.query.vector for domain in block]))
        for domain, domain_similarities in zip(block, similarities, strict=True):
            seed_targets = seed_hits[domain.chain_index].rank_targets(domain.ranges)
            candidates = find_candidates(index, domain.query, domain_similarities, seed_targets, alignment_count)
            classifications.append(reranker.classify_domain(candidates, index.ids))
    return classifications
