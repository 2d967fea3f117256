"""The stages that read hidden states. Each processes a whole batch, on the device that holds it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from foldline.encoders.batch import EncodedBatch
from foldline.encoders.network import ResidualNetwork
from foldline.features.embeddings.segment_pooling import pool_segments
from foldline.schemas.proteins import Proteins
from foldline.structure.backbone import Backbone
from foldline.structure.candidates import DomainQuery
from foldline.structure.homologs import ChainHomologs
from foldline.structure.intervals import CandidateIntervals, Ranges, list_residues, propose_cuts
from foldline.structure.projection import normalize_rows
from foldline.structure.residue_head import (
    UNRESOLVED,
    apply_sigmoid,
    apply_softmax,
    convert_logits,
    detect_coiled_coil,
    reduce_to_ss3,
)
from foldline.structure.segmentation import ChainSegmenter
from foldline.structure.topology import count_membrane_segments, decode_disorder, decode_topology

NMR_DISORDER_WEIGHT = 0.6
"""The weight of the disorder head's logit. The rest is the logit that a crystal structure lacks the residue."""


@dataclass(frozen=True, eq=False)
class AnnotatedChain:
    """The per-residue predictions for one chain of a batch.

    Attributes
    ----------
    first_row : int
        The chain's first row in the batch.
    codes : numpy.ndarray
        Its residue codes.
    probabilities : numpy.ndarray
        Residues × the residue head's outputs.
    disorder_probabilities : numpy.ndarray
        Each residue's probability of disorder.
    topology, disorder : str
        The results of ``decode_topology`` and ``decode_disorder``.
    """

    first_row: int
    codes: NDArray[np.uint8]
    probabilities: NDArray[np.float32]
    disorder_probabilities: NDArray[np.float32]
    topology: str
    disorder: str

    @property
    def signal_length(self) -> int:
        """The length of the signal peptide, or 0."""
        return self.topology.count("S")

    @cached_property
    def ss3_probabilities(self) -> NDArray[np.float32]:
        """Residues × the probabilities of ``SS3``."""
        return reduce_to_ss3(self.probabilities)


@dataclass(frozen=True, eq=False)
class BoundaryEvidence:
    """Everything from which a chain is split into domains, without its hidden states.

    Attributes
    ----------
    chain : AnnotatedChain
        The per-residue predictions.
    homologs : ChainHomologs
        Where the homologs of reference domains lie.
    cuts : numpy.ndarray
        The positions at which a domain may start or stop.
    projected_means : numpy.ndarray
        The mean hidden state between each two consecutive cuts, in the locator's space.
    """

    chain: AnnotatedChain
    homologs: ChainHomologs
    cuts: NDArray[np.int64]
    projected_means: NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class StructureHeads:
    """The networks and projections that read hidden states.

    Attributes
    ----------
    backbone : Backbone
        The heads for secondary structure, domain boundaries and domain vectors.
    topology_head : ResidualNetwork
        Maps hidden states to the logits of ``TOPOLOGY_LABELS``.
    disorder_head : ResidualNetwork
        Maps hidden states to the logit of disorder.
    """

    backbone: Backbone
    topology_head: ResidualNetwork
    disorder_head: ResidualNetwork

    def annotate_chains(self, proteins: Proteins, batch: EncodedBatch) -> list[AnnotatedChain]:
        """Run the per-residue heads.

        Parameters
        ----------
        proteins : Proteins
            The chains.
        batch : EncodedBatch
            Their hidden states.

        Returns
        -------
        list of AnnotatedChain
        """
        logits = batch.apply_network(self.backbone.residue_head)
        probabilities = convert_logits(logits)
        topology_probabilities = apply_softmax(batch.apply_network(self.topology_head))
        disorder_logits = NMR_DISORDER_WEIGHT * batch.apply_network(self.disorder_head)[:, 0]
        disorder_probabilities = apply_sigmoid(disorder_logits + (1 - NMR_DISORDER_WEIGHT) * logits[:, UNRESOLVED])
        chains = []
        for rows in batch.chain_slices:
            topology = decode_topology(topology_probabilities[rows])
            chain = AnnotatedChain(
                first_row=rows.start,
                codes=proteins.codes[rows],
                probabilities=probabilities[rows],
                disorder_probabilities=disorder_probabilities[rows],
                topology=topology,
                disorder=decode_disorder(disorder_probabilities[rows], topology),
            )
            chains.append(chain)
        return chains

    def collect_boundary_evidence(
        self, chains: Sequence[AnnotatedChain], homologs: Sequence[ChainHomologs], batch: EncodedBatch
    ) -> list[BoundaryEvidence]:
        """Propose each chain's cuts, and average the hidden states between them.

        Parameters
        ----------
        chains : sequence of AnnotatedChain
            At least one chain of ``batch``.
        homologs : sequence of ChainHomologs
            Each chain's result of ``find_homologs``.
        batch : EncodedBatch
            The hidden states.

        Returns
        -------
        list of BoundaryEvidence
        """
        cuts = [
            propose_cuts(chain.probabilities, chain_homologs.close_intervals)
            for chain, chain_homologs in zip(chains, homologs, strict=True)
        ]
        cut_rows = [chain.first_row + chain_cuts for chain, chain_cuts in zip(chains, cuts, strict=True)]
        projected_means = batch.average_intervals(
            np.concatenate([rows[:-1] for rows in cut_rows]),
            np.concatenate([rows[1:] for rows in cut_rows]),
            self.backbone.locator.weights,
        )
        chain_means = np.split(projected_means, np.cumsum([len(rows) - 1 for rows in cut_rows])[:-1])
        return [BoundaryEvidence(*fields) for fields in zip(chains, homologs, cuts, chain_means, strict=True)]

    def create_segmenter(self, evidence: BoundaryEvidence) -> ChainSegmenter:
        """List and describe the candidate intervals of the chain that ``evidence`` is about."""
        chain = evidence.chain
        locator = self.backbone.locator
        return ChainSegmenter(
            intervals=CandidateIntervals(locator, chain.probabilities, evidence.cuts, evidence.projected_means),
            interval_scorer=self.backbone.interval_scorer,
            homologs=evidence.homologs,
            excluded="S" * chain.signal_length + chain.disorder[chain.signal_length :],
        )

    def describe_domains(
        self, domains: Sequence[tuple[AnnotatedChain, Ranges]], pooled: NDArray[np.float32], batch: EncodedBatch
    ) -> list[DomainQuery]:
        """Project and describe domains.

        Parameters
        ----------
        domains : sequence of tuple
            Each domain's chain and ranges.
        pooled : numpy.ndarray
            Their result of :func:`pool_domains`.
        batch : EncodedBatch
            Its device computes the projection.

        Returns
        -------
        list of DomainQuery
        """
        projection = self.backbone.projection
        vectors = normalize_rows(batch.multiply(projection.standardize_rows(pooled), projection.matrix))
        class_probabilities = apply_softmax(self.backbone.class_head(pooled))
        queries = []
        for position, (chain, ranges) in enumerate(domains):
            residues = list_residues(ranges)
            query = DomainQuery(
                codes=chain.codes[residues],
                vector=vectors[position],
                class_probabilities=class_probabilities[position],
                membrane_segment_count=sum(count_membrane_segments(chain.topology[slice(*part)]) for part in ranges),
                is_coiled_coil=detect_coiled_coil(chain.ss3_probabilities[residues]),
            )
            queries.append(query)
        return queries


def pool_domains(domains: Sequence[tuple[AnnotatedChain, Ranges]], batch: EncodedBatch) -> NDArray[np.float32]:
    """Reduce the hidden states of each domain to one row, which is the input of the projection and the class head.

    Parameters
    ----------
    domains : sequence of tuple
        Each domain's chain and ranges.
    batch : EncodedBatch
        The hidden states.

    Returns
    -------
    numpy.ndarray
        Domains × the columns of ``pool_segments``.
    """
    selections = []
    for chain, ranges in domains:
        residues = list_residues(ranges)
        rows = chain.first_row + residues
        is_contiguous = len(ranges) == 1  # a slice avoids a copy of the hidden states
        selection = slice(int(rows[0]), int(rows[-1]) + 1) if is_contiguous else rows
        selections.append((selection, chain.ss3_probabilities[residues]))
    return pool_segments(batch, selections)
