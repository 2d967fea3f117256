"""Train everything that follows the backbone: the topology and disorder heads, the indexes and the rerankers."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from foldline.encoders.network import ResidualNetwork
from foldline.structure.backbone import quantize_vectors
from foldline.structure.candidates import ALIGNMENT_COUNTS
from foldline.structure.heads import StructureHeads
from foldline.structure.hierarchy import SCOPE_MEMBRANE_CLASS, get_ancestor
from foldline.structure.intervals import list_residues
from foldline.structure.model import StructureModel
from foldline.structure.reference_index import ReferenceIndex
from foldline.structure.topology import count_membrane_segments
from foldline.structure.training import references
from foldline.structure.training.annotator import CachedAnnotator
from foldline.structure.training.backbone import TrainedBackbone
from foldline.structure.training.boundaries import find_containing_domain, fit_interval_rescorer, remove_close_homologs
from foldline.structure.training.calibration import fit_reranker
from foldline.structure.training.corpus import Corpus
from foldline.structure.training.datasets import DomainRecord, DomainSet, hash_text, sample_items
from foldline.structure.training.embedding_space import fit_locator
from foldline.structure.training.hidden_states import HiddenStateCache
from foldline.structure.training.references import DomainEmbedding, build_index, search_homologs
from foldline.structure.training.residue_heads import fit_disorder_head, fit_topology_head
from foldline.structure.training.synthetic import assemble_chain
from foldline.structure.training.trials import (
    CV_FOLD_COUNT,
    SCOPE_DEPTHS,
    Example,
    Trial,
    assign_cv_fold,
    is_placeholder,
    run_cath_trials,
    run_scope_trials,
)

TEST_PERCENT = 40
"""The percentage of SCOPe's superfamilies whose trials score the reranker instead of fitting it."""
CATH_EXAMPLE_STRIDE = 3
"""Every third SCOPe example, and every third only member of a CATH superfamily, is a query of CATH's reranker."""

logger = logging.getLogger("foldline")


@dataclass(frozen=True, eq=False)
class TrainingResult:
    """A trained model, and the SCOPe trials that were set aside to test it."""

    model: StructureModel
    test_trials: list[Trial]


def train_model(
    cache: HiddenStateCache, corpus: Corpus, trained: TrainedBackbone, limits: Mapping[str, int]
) -> TrainingResult:
    """Build a model on a backbone.

    The backbone has memorized its domains to some degree, so SCOPe's reranker is fitted on cross-validated evidence.

    Parameters
    ----------
    cache : HiddenStateCache
        The encoder's hidden states.
    corpus : Corpus
        The data.
    trained : TrainedBackbone
        The backbone, with its training set.
    limits : mapping of str to int
        ``scope`` limits the queries of the cross-validation, and ``cath`` the vectors per CATH superfamily.

    Returns
    -------
    TrainingResult
    """
    cache.add_sequences((chain.sequence for chain in corpus.membrane_chains), "TMbed")
    cache.add_sequences((record.sequence for record in corpus.disorder), "CheZOD")
    logger.info("Fitting the topology and disorder heads")
    topology_head = fit_topology_head(cache, corpus.membrane_chains)
    heads = StructureHeads(trained.backbone, topology_head, fit_disorder_head(cache, corpus.disorder))
    annotator = CachedAnnotator(heads, cache)
    scope = _index_scope(annotator, corpus.scope, trained)

    logger.info("Fitting the interval rescorer")
    remote_index = remove_close_homologs(scope, corpus.chains)
    removed_ids = set(scope.ids.tolist()) - set(remote_index.ids.tolist())
    homologs = [domain for domain in corpus.scope.domains if domain.id in removed_ids]
    held_out_sequences = {chain.sequence for chain in corpus.chains} | {domain.sequence for domain in homologs}
    boundary_annotator = _hold_out_of_locator(annotator, trained, held_out_sequences)
    isolated = sample_items(homologs, lambda domain: domain.sequence, len(corpus.chains) // 2)
    boundary_chains = [*corpus.chains, *(assemble_chain([domain]) for domain in isolated)]
    interval_rescorer = fit_interval_rescorer(
        (chain, boundary_annotator.create_segmenter(chain.sequence, remote_index)) for chain in boundary_chains
    )

    logger.info("Locating the queries' domains")
    named_domains = [domain for domain in corpus.scope.domains if not is_placeholder(domain.label)]
    query_domains = sample_items(named_domains, lambda domain: "query " + domain.sequence, limits.get("scope"))
    examples = list(_describe_scope_domains(annotator, query_domains, scope, interval_rescorer))
    examples += _describe_chains(boundary_annotator, corpus, scope, remote_index, interval_rescorer)
    trials = run_scope_trials(trained, corpus.scope.domains, scope, examples)
    training_trials = [trial for trial in trials if not is_test_label(trial.example.label)]
    scope_reranker = fit_reranker(training_trials, scope.hierarchy.depth, scope.hierarchy.fold_depth)

    logger.info("Indexing CATH")
    cath, cath_examples = _index_cath(annotator, corpus.cath, scope, limits.get("cath"))
    cath_examples += _relabel_for_cath(examples, cath, corpus.cath.test_domains)
    cath_trials = run_cath_trials(cath, cath_examples, ALIGNMENT_COUNTS[trained.shape.encoder_size])
    cath_reranker = fit_reranker(cath_trials, cath.hierarchy.depth, cath.hierarchy.depth)
    model = StructureModel(heads, interval_rescorer, scope, cath, scope_reranker, cath_reranker)
    return TrainingResult(model, [trial for trial in trials if is_test_label(trial.example.label)])


def is_test_label(label: str) -> bool:
    """Test whether a SCOPe label lies in the ``TEST_PERCENT`` of superfamilies on which nothing is calibrated."""
    return bool(label) and hash_text("test " + get_ancestor(label, SCOPE_DEPTHS["superfamily"])) % 100 < TEST_PERCENT


def _index_scope(annotator: CachedAnnotator, scope: DomainSet, trained: TrainedBackbone) -> ReferenceIndex:
    """Index every domain with its vector. Only those of the membrane class count as having membrane segments."""
    backbone = trained.backbone
    vectors = quantize_vectors(backbone.projection.transform(trained.scope_rows), backbone.vector_step)
    embeddings = {}
    for domain, vector in zip(scope.domains, vectors, strict=True):
        is_membrane = domain.label[0] == SCOPE_MEMBRANE_CLASS
        topology = annotator.annotate_chain(domain.sequence).topology if is_membrane else ""
        embeddings[domain.id] = DomainEmbedding(vector, count_membrane_segments(topology))
    return build_index(scope.hierarchy, scope.domains, embeddings, backbone.vector_step)


def _index_cath(
    annotator: CachedAnnotator, cath: DomainSet, scope: ReferenceIndex, limit: int | None
) -> tuple[ReferenceIndex, list[Example]]:
    """Build CATH's index, and return it with examples from the domains that were embedded for it."""
    embeddings = references.transfer_embeddings(scope, cath)
    domains = references.select_representatives(cath.domains, embeddings, limit)
    annotator.cache.add_sequences((domain.sequence for domain in domains), "CATH domains")
    descriptions = [annotator.describe_domain(domain.sequence, [(0, len(domain.sequence))]) for domain in domains]
    for domain, (query, _) in zip(domains, descriptions, strict=True):
        vector = quantize_vectors(query.vector, scope.vector_step)
        embeddings[domain.id] = DomainEmbedding(vector, query.membrane_segment_count)
    index = build_index(cath.hierarchy, cath.domains, embeddings, scope.vector_step)
    member_counts = dict(zip(index.superfamilies.labels.tolist(), np.diff(index.superfamilies.offsets), strict=True))
    examples = []
    for position, (domain, (query, pooled)) in enumerate(zip(domains, descriptions, strict=True)):
        if member_counts[domain.label] > 1 or position % CATH_EXAMPLE_STRIDE == 0:
            examples.append(Example(domain.sequence, query, pooled, domain.label, search_homologs(index, query.codes)))
    return index, examples


def _hold_out_of_locator(annotator: CachedAnnotator, trained: TrainedBackbone, sequences: set[str]) -> CachedAnnotator:
    """Refit the locator without ``sequences``. Otherwise the rescorer would learn to trust memorized similarities."""
    training_set = trained.training_set
    is_kept = np.array([sequence not in sequences for sequence in training_set.chain_sequences])
    locator = fit_locator(training_set.select_domains(is_kept), trained.shape.locator_dimension)
    heads = replace(annotator.heads, backbone=trained.backbone.replace_locator(locator))
    return CachedAnnotator(heads, annotator.cache)


def _describe_scope_domains(
    annotator: CachedAnnotator, domains: Sequence[DomainRecord], scope: ReferenceIndex, rescorer: ResidualNetwork
) -> Iterator[Example]:
    """Yield the largest predicted domain of each SCOPe domain's sequence.

    It is located with an index that lacks its superfamily, so that no homolog gives away its boundaries.
    """
    depth = scope.hierarchy.depth
    cv_folds = np.array([assign_cv_fold(label, depth) for label in scope.labels.tolist()])
    remote_indexes = [scope.select_domains(cv_folds != cv_fold) for cv_fold in range(CV_FOLD_COUNT)]
    entries = {domain_id: entry for entry, domain_id in enumerate(scope.ids.tolist())}
    for domain in domains:
        index = remote_indexes[assign_cv_fold(domain.label, depth)]
        located = annotator.create_segmenter(domain.sequence, index).find_domains(rescorer)
        ranges = max(located, key=lambda ranges: len(list_residues(ranges)), default=[(0, len(domain.sequence))])
        query, pooled = annotator.describe_domain(domain.sequence, ranges)
        homologs = replace(search_homologs(scope, query.codes), equivalent=entries[domain.id])
        yield Example(domain.sequence, query, pooled, domain.label, homologs, bool(located))


def _describe_chains(
    annotator: CachedAnnotator,
    corpus: Corpus,
    scope: ReferenceIndex,
    remote_index: ReferenceIndex,
    rescorer: ResidualNetwork,
) -> Iterator[Example]:
    """Yield the predicted domains of the training chains and of the decoys, each with its true label."""
    labelled_ranges = []
    for chain in corpus.chains:
        for ranges in annotator.create_segmenter(chain.sequence, remote_index).find_domains(rescorer):
            true_domain = find_containing_domain(chain, ranges)
            if true_domain is not None and not is_test_label(chain.labels[true_domain]):
                labelled_ranges.append((chain.sequence, ranges, chain.labels[true_domain]))
    for sequences in corpus.decoys.values():
        for sequence in sequences:
            located = annotator.create_segmenter(sequence, scope).find_domains(rescorer)
            labelled_ranges += [(sequence, ranges, "") for ranges in located or [[(0, len(sequence))]]]
    for sequence, ranges, label in labelled_ranges:
        query, pooled = annotator.describe_domain(sequence, ranges)
        yield Example(sequence, query, pooled, label, search_homologs(scope, query.codes))


def _relabel_for_cath(
    examples: Sequence[Example], cath: ReferenceIndex, test_domains: Sequence[DomainRecord]
) -> Iterator[Example]:
    """Yield decoys, and SCOPe examples under the label of their equivalent CATH domain. Test domains are skipped."""
    test_index = build_index(cath.hierarchy, test_domains, {}, cath.vector_step)
    for example in examples[::CATH_EXAMPLE_STRIDE]:
        homologs = search_homologs(cath, example.query.codes)
        if not example.label:
            yield replace(example, homologs=homologs)
        elif homologs.equivalent is not None and search_homologs(test_index, example.query.codes).equivalent is None:
            yield replace(example, label=str(cath.labels[homologs.equivalent]), homologs=homologs)
