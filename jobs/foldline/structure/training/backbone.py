"""Train the backbone: the residue head, the two projections, the class head and the interval scorer."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from foldline.encoders.network import ResidualNetwork
from foldline.structure.backbone import Backbone, quantize_residue_head
from foldline.structure.intervals import MIN_DOMAIN_LENGTH, CandidateIntervals, SuperfamilyLocator, propose_cuts
from foldline.structure.residue_head import convert_logits
from foldline.structure.training.boundaries import compute_true_overlaps
from foldline.structure.training.corpus import Corpus
from foldline.structure.training.datasets import ChainRecord
from foldline.structure.training.embedding_space import (
    PooledDomains,
    fit_class_head,
    fit_locator,
    fit_projection,
    pool_chains,
)
from foldline.structure.training.hidden_states import HiddenStateCache
from foldline.structure.training.networks import NetworkConfig, fit_binary_classifier
from foldline.structure.training.references import build_index, find_close_homologs
from foldline.structure.training.residue_heads import fit_structure_head
from foldline.structure.training.synthetic import assemble_chain, assemble_decoy, join_domains

DOMAINS_PER_JOINED_CHAIN = 16
SCORER_DOMAIN_STRIDE = 12
SCORER_CHAIN_STRIDE = 3
"""Every third chain trains the interval scorer instead of the residue head, so that it sees that head's errors."""
SCORER_CONFIG = NetworkConfig(width=64, epoch_count=10, batch_size=512, learning_rate=1e-2)


@dataclass(frozen=True)
class BackboneShape:
    """The encoder's size, the widths of the residue and class heads, and the dimensions of the two projections."""

    encoder_size: str
    residue_width: int
    class_width: int
    vector_dimension: int
    locator_dimension: int


BACKBONE_SHAPES = {"150M": BackboneShape("150M", 192, 128, 512, 128), "8M": BackboneShape("8M", 128, 96, 192, 96)}


@dataclass(frozen=True, eq=False)
class TrainedBackbone:
    """A backbone with its training data, from which cross-validation refits the parts that see labels.

    Attributes
    ----------
    backbone : Backbone
        The backbone.
    shape : BackboneShape
        Its dimensions.
    scope_rows : numpy.ndarray
        The pooled hidden states of every SCOPe domain, in the order of the corpus.
    training_set : PooledDomains
        What the projection and the class head were fitted on.
    """

    backbone: Backbone
    shape: BackboneShape
    scope_rows: NDArray[np.float16]
    training_set: PooledDomains


def train_backbone(
    cache: HiddenStateCache,
    shape: BackboneShape,
    corpus: Corpus,
    dssp_chains: Sequence[ChainRecord],
    boundary_source: Backbone | None,
) -> TrainedBackbone:
    """Train a backbone on the SCOPe domains, alone and in their chains, except for close homologs of test domains.

    Parameters
    ----------
    cache : HiddenStateCache
        The encoder's hidden states.
    shape : BackboneShape
        The dimensions.
    corpus : Corpus
        The data.
    dssp_chains : sequence of ChainRecord
        Real chains with DSSP labels.
    boundary_source : Backbone or None
        A backbone whose residue head and interval scorer are kept instead of trained.

    Returns
    -------
    TrainedBackbone
    """
    isolated = [assemble_chain([domain]) for domain in corpus.scope.domains]
    decoys = [assemble_decoy(sequence) for sequences in corpus.decoys.values() for sequence in sequences]
    labelled_chains = [*isolated, *corpus.chains, *decoys]
    cache.add_sequences((chain.sequence for chain in labelled_chains), "SCOPe domains and chains")
    is_test_homolog = _find_test_homologs(corpus)
    domains = list(compress(corpus.scope.domains, ~is_test_homolog))
    boundary_chains = [*corpus.chains, *join_domains(domains, len(domains) // DOMAINS_PER_JOINED_CHAIN)]
    boundary_chains += [assemble_chain([sequence]) for sequence in corpus.decoys["low-complexity"]]
    if boundary_source is None:
        cache.add_sequences([chain.sequence for chain in [*boundary_chains, *dssp_chains]], "chains")
        head_chains = [chain for index, chain in enumerate(boundary_chains) if index % SCORER_CHAIN_STRIDE]
        head = fit_structure_head(cache, [*head_chains, *dssp_chains], shape.residue_width)
        residue_arrays = quantize_residue_head(head)
    else:
        residue_arrays = boundary_source.residue_arrays
    residue_head = ResidualNetwork.from_arrays(residue_arrays, "residue_head.")

    pooled = pool_chains(cache, residue_head, labelled_chains)
    is_training_domain = np.ones(len(pooled), bool)
    is_training_domain[: len(isolated)] = ~is_test_homolog
    training_set = pooled.select_domains(is_training_domain)
    projection = fit_projection(training_set, shape.vector_dimension)
    locator = fit_locator(training_set, shape.locator_dimension)
    if boundary_source is None:
        scorer_chains = boundary_chains[::SCORER_CHAIN_STRIDE]
        scorer_chains += [assemble_chain([domain]) for domain in domains[::SCORER_DOMAIN_STRIDE]]
        interval_scorer = _fit_scorer(cache, residue_head, locator, scorer_chains)
    else:
        interval_scorer = boundary_source.interval_scorer
    scope_rows = pooled.views[: len(isolated), 0].copy()
    backbone = Backbone.from_parts(
        encoder_size=shape.encoder_size,
        residue_arrays=residue_arrays,
        locator=locator,
        interval_scorer=interval_scorer,
        projection=projection,
        class_head=fit_class_head(training_set, shape.class_width),
        vectors=projection.transform(scope_rows),
    )
    return TrainedBackbone(backbone, shape, scope_rows, training_set)


def _find_test_homologs(corpus: Corpus) -> NDArray[np.bool_]:
    """Return whether each SCOPe domain is a close homolog of a domain of the test chains or of CATH's test set."""
    test_domains = [domain for chain in corpus.test_chains for domain in chain.extract_domains()]
    test_domains += corpus.cath.test_domains
    index = build_index(corpus.scope.hierarchy, corpus.scope.domains, {}, np.ones(1, np.float32))
    homolog_ids = index.ids[find_close_homologs(index, (domain.sequence for domain in test_domains))]
    return np.isin([domain.id for domain in corpus.scope.domains], homolog_ids)


def _fit_scorer(
    cache: HiddenStateCache, residue_head: ResidualNetwork, locator: SuperfamilyLocator, chains: Sequence[ChainRecord]
) -> ResidualNetwork:
    """Fit each candidate interval's intersection over union with the closest part of a true domain."""
    features = []
    targets = []
    for chain in chains:
        if len(chain.sequence) < MIN_DOMAIN_LENGTH:
            continue
        batch = cache.read_batch(chain.sequence)
        probabilities = convert_logits(batch.apply_network(residue_head))
        cuts = propose_cuts(probabilities)
        projected_means = batch.average_intervals(cuts[:-1], cuts[1:], locator.weights)
        intervals = CandidateIntervals(locator, probabilities, cuts, projected_means)
        features.append(intervals.compute_features())
        targets.append(compute_true_overlaps(chain, intervals))
    return fit_binary_classifier(np.vstack(features), np.concatenate(targets), SCORER_CONFIG)
