"""Build the SCOPe and CATH reference indexes."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from foldline.schemas.proteins import Proteins
from foldline.search.smith_waterman import SUBSTITUTION_SCORES
from foldline.structure.backbone import compute_vector_step, quantize_vectors
from foldline.structure.hierarchy import Hierarchy, get_ancestor
from foldline.structure.homologs import MIN_REMOTE_WINDOW_SCORE
from foldline.structure.reference_index import UNKNOWN_COUNT, ReferenceIndex
from foldline.structure.seeds import RankedTargets
from foldline.structure.training.datasets import DomainRecord, DomainSet, sample_items

HOMOLOG_TARGET_COUNT = 32
MIN_HOMOLOG_SCORE = 70
CLOSE_HOMOLOG_RATIO = 0.25
"""The alignment score of close homologs, relative to a self-alignment. It corresponds to about 35% identity."""

_EXPRESSION_TAG = re.compile(r"^.{0,10}H{5,}(.{0,16}(LVPRGS|ENLYFQ|LEVLFQ|DDDDK|IEGR))?|.{0,2}H{5,}$")


@dataclass(frozen=True, eq=False)
class DomainEmbedding:
    """A domain's quantized vector, and its number of membrane segments or ``UNKNOWN_COUNT``."""

    vector: NDArray[np.int8]
    membrane_segment_count: int


@dataclass(frozen=True, eq=False)
class HomologSearch:
    """One sequence's homologs in a reference index.

    Attributes
    ----------
    seed_targets : RankedTargets
        The domains that share seeds with it.
    close_homologs : numpy.ndarray
        The domains that align closely over most of the shorter sequence.
    equivalent : int or None
        The closest domain that aligns closely over most of both sequences.
    equivalent_ratio : float
        That alignment's score, relative to the higher self-alignment score.
    """

    seed_targets: RankedTargets
    close_homologs: NDArray[np.int64]
    equivalent: int | None
    equivalent_ratio: float


def search_homologs(
    index: ReferenceIndex, codes: NDArray[np.uint8], target_count: int = HOMOLOG_TARGET_COUNT
) -> HomologSearch:
    """Align a sequence with its best seed hits.

    Parameters
    ----------
    index : ReferenceIndex
        The reference domains.
    codes : numpy.ndarray
        The sequence's residue codes.
    target_count : int
        The number of alignments.

    Returns
    -------
    HomologSearch
    """
    seed_targets = index.seed_table.find_hits(codes).rank_targets([(0, len(codes))])
    targets = seed_targets.indices[seed_targets.scores >= MIN_REMOTE_WINDOW_SCORE][:target_count]
    scores = index.align_domains(codes, targets)
    scores[scores < MIN_HOMOLOG_SCORE] = 0
    self_score = max(SUBSTITUTION_SCORES.diagonal()[codes].sum(), 1)
    length_ratios = index.lengths[targets] / len(codes)
    close_homologs = targets[scores >= CLOSE_HOMOLOG_RATIO * self_score * np.minimum(length_ratios, 1)]
    ratios = scores / (self_score * np.maximum(length_ratios, 1))
    ratios[np.abs(np.log(length_ratios)) > np.log(1.5)] = 0
    if ratios.max(initial=0) < CLOSE_HOMOLOG_RATIO:
        return HomologSearch(seed_targets, close_homologs, None, 0)
    return HomologSearch(seed_targets, close_homologs, int(targets[ratios.argmax()]), float(ratios.max()))


def transfer_embeddings(scope: ReferenceIndex, cath: DomainSet) -> dict[str, DomainEmbedding]:
    """Give each SCOPe domain's embedding to the equivalent CATH domain, which saves embedding that domain.

    The test domains compete for the embeddings, so that no training domain gets the embedding of a test domain.

    Parameters
    ----------
    scope : ReferenceIndex
        The SCOPe index.
    cath : DomainSet
        The CATH release.

    Returns
    -------
    dict of str to DomainEmbedding
        By CATH domain id.
    """
    index = build_index(cath.hierarchy, [*cath.domains, *cath.test_domains], {}, scope.vector_step)
    offsets = scope.proteins.offsets
    matches = []
    for row, domain in enumerate(scope.vector_indices):
        search = search_homologs(index, scope.proteins.codes[offsets[domain] : offsets[domain + 1]], target_count=4)
        if search.equivalent is not None:
            embedding = DomainEmbedding(scope.quantized_vectors[row], int(scope.membrane_segment_counts[domain]))
            matches.append((search.equivalent_ratio, str(index.ids[search.equivalent]), embedding))
    matches.sort(key=lambda match: match[0])
    return {domain_id: embedding for _, domain_id, embedding in matches}


def select_representatives(
    domains: Sequence[DomainRecord], embeddings: Mapping[str, DomainEmbedding], limit: int | None
) -> list[DomainRecord]:
    """Select the CATH domains to embed, so that each superfamily has ``limit`` vectors or one for every member.

    Parameters
    ----------
    domains : sequence of DomainRecord
        The CATH domains.
    embeddings : mapping of str to DomainEmbedding
        The embeddings that exist, by id.
    limit : int or None
        The number of vectors per superfamily. None selects every domain that lacks one.

    Returns
    -------
    list of DomainRecord
    """
    vector_counts = Counter(domain.label for domain in domains if domain.id in embeddings)
    representatives = []
    for domain in sample_items(domains, lambda domain: domain.sequence, None):
        if domain.id not in embeddings and (limit is None or vector_counts[domain.label] < limit):
            representatives.append(domain)
            vector_counts[domain.label] += 1
    return representatives


def replace_vectors(index: ReferenceIndex, vectors: NDArray[np.float32]) -> ReferenceIndex:
    """Return ``index`` with the unit ``vectors`` of another projection, quantized as a model file's are."""
    step = compute_vector_step(vectors)
    return replace(index, quantized_vectors=quantize_vectors(vectors, step), vector_step=step)


def find_close_homologs(index: ReferenceIndex, sequences: Iterable[str]) -> NDArray[np.bool_]:
    """Return whether each domain of ``index`` is a close homolog of any of ``sequences``."""
    is_homolog = np.zeros(len(index), bool)
    for sequence in sequences:
        is_homolog[search_homologs(index, Proteins.from_sequences([sequence]).codes).close_homologs] = True
    return is_homolog


def build_index(
    hierarchy: Hierarchy,
    domains: Iterable[DomainRecord],
    embeddings: Mapping[str, DomainEmbedding],
    vector_step: NDArray[np.float32],
) -> ReferenceIndex:
    """Sort domains into a reference index.

    Parameters
    ----------
    hierarchy : Hierarchy
        Their hierarchy. Deeper labels are truncated to its superfamily level.
    domains : iterable of DomainRecord
        The domains.
    embeddings : mapping of str to DomainEmbedding
        The embeddings of some of them, by id.
    vector_step : numpy.ndarray
        The backbone's quantization step.

    Returns
    -------
    ReferenceIndex
    """
    ordered = sorted(domains, key=lambda domain: (get_ancestor(domain.label, hierarchy.depth), domain.id))
    matches = [embeddings.get(domain.id) for domain in ordered]
    segment_counts = [min(match.membrane_segment_count, 127) if match else UNKNOWN_COUNT for match in matches]
    return ReferenceIndex(
        hierarchy=hierarchy,
        ids=np.array([domain.id for domain in ordered]),
        labels=np.array([get_ancestor(domain.label, hierarchy.depth) for domain in ordered]),
        proteins=Proteins.from_sequences(mask_expression_tags(domain.sequence) for domain in ordered),
        membrane_segment_counts=np.array(segment_counts, np.int8),
        has_vector=np.array([match is not None for match in matches]),
        quantized_vectors=np.array([match.vector for match in matches if match], np.int8).reshape(-1, len(vector_step)),
        vector_step=vector_step,
    )


def mask_expression_tags(sequence: str) -> str:
    """Replace terminal polyhistidine tags and their protease sites by ``X``, so that they do not align.

    Examples
    --------
    >>> mask_expression_tags("MHHHHHHENLYFQSMKVLAAGIVGLLLAGLEHHHHHH")
    'XXXXXXXXXXXXXSMKVLAAGIVGLLLAGXXXXXXXX'
    """
    if "HHHHH" not in sequence:
        return sequence
    return _EXPRESSION_TAG.sub(lambda tag: "X" * len(tag[0]), sequence)
