"""Select a domain's candidate superfamilies by embedding and by alignment, and describe the evidence for each."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from foldline.search.smith_waterman import SUBSTITUTION_SCORES, compute_evalues
from foldline.structure.hierarchy import SCOPE_CLASSES
from foldline.structure.reference_index import UNKNOWN_COUNT, ReferenceIndex
from foldline.structure.seeds import MIN_WINDOW_SCORE, RankedTargets

CANDIDATE_COUNT = 20
ALIGNMENT_CANDIDATE_COUNT = 6
"""How many of the candidates are selected by alignment. The others are selected by embedding."""
ALIGNMENT_COUNTS = {"8M": 32, "150M": 160}
"""How many reference domains a query is aligned with, by the size of the encoder, whose cost it must not approach."""
ALIGNED_SUPERFAMILY_COUNT = 8
"""A member of each of this many nearest superfamilies is among them."""
SEED_SCORE_WEIGHT = 0.01
LENGTH_MISMATCH_WEIGHT = 0.15
MISSING_VECTOR_PENALTY = 0.15
"""These three convert a seed's score, a log ratio of lengths and the lack of a vector to cosine similarity."""
SIGNIFICANT_LOG_EVALUE = -12.0
"""The pairwise log E-value below which an alignment identifies the nearest domain and overrides the topology."""
COILED_COIL_SCORE_RATIO = 0.4
"""Unrelated coiled coils align significantly, so theirs must reach this fraction of the target's self-alignment."""
MEAN_SELF_SCORE = 5
FOLD_SHARPNESS = 15
MEMBRANE_COUNT_TOLERANCE = 0.25
FEATURE_COUNT = 26

_EPSILON = 1e-4
_CLASS_INDICES = {label: index for index, label in enumerate(SCOPE_CLASSES)}


@dataclass(frozen=True, eq=False)
class DomainQuery:
    """What the classification uses of one domain.

    Attributes
    ----------
    codes : numpy.ndarray
        Its residue codes.
    vector : numpy.ndarray
        Its unit vector in the space of the reference indexes.
    class_probabilities : numpy.ndarray
        The class head's probabilities of ``SCOPE_CLASSES``, and last that it is not a domain.
    membrane_segment_count : int
        The number of its membrane helices and strands.
    is_coiled_coil : bool
        Whether most of it lies in helices that are too long for a globular fold.
    """

    codes: NDArray[np.uint8]
    vector: NDArray[np.float32]
    class_probabilities: NDArray[np.float32]
    membrane_segment_count: int
    is_coiled_coil: bool = False


@dataclass(frozen=True, eq=False)
class Candidates:
    """One domain's candidate superfamilies in one reference index.

    Attributes
    ----------
    labels : list of str
        The superfamilies.
    nearest_domains : numpy.ndarray
        The index of each one's best-matching member.
    features : numpy.ndarray
        Candidates × ``FEATURE_COUNT`` inputs of the reranker. None identifies a superfamily, so a trained reranker
        applies to superfamilies that it has not seen.
    fits_topology : numpy.ndarray
        Whether each one's membrane topology is compatible with the domain's. Only a close homolog fits a coiled
        coil.
    """

    labels: list[str]
    nearest_domains: NDArray[np.int64]
    features: NDArray[np.float32]
    fits_topology: NDArray[np.bool_]


def find_candidates(
    index: ReferenceIndex,
    query: DomainQuery,
    similarities: NDArray[np.float32],
    seed_targets: RankedTargets,
    alignment_count: int,
) -> Candidates:
    """Select and describe up to ``CANDIDATE_COUNT`` superfamilies.

    Parameters
    ----------
    index : ReferenceIndex
        The reference domains.
    query : DomainQuery
        The domain to classify.
    similarities : numpy.ndarray
        The query's row of ``index.compute_similarities``.
    seed_targets : RankedTargets
        The reference domains that share seeds with the query.
    alignment_count : int
        The number of reference domains to align.

    Returns
    -------
    Candidates
    """
    superfamilies = index.superfamilies
    member_similarities = np.maximum.reduceat(similarities, superfamilies.offsets[:-1])
    centroid_similarities = np.add.reduceat(similarities, superfamilies.offsets[:-1]) / superfamilies.vector_norms
    fold_weights = np.add.reduceat(np.exp(FOLD_SHARPNESS * centroid_similarities), superfamilies.fold_offsets[:-1])
    fold_similarities = np.log(fold_weights)[superfamilies.fold_indices] / FOLD_SHARPNESS
    costs = -(member_similarities + centroid_similarities + 0.5 * fold_similarities)
    by_embedding = np.argpartition(costs, min(CANDIDATE_COUNT, len(costs) - 1))[:CANDIDATE_COUNT]
    by_embedding = by_embedding[np.argsort(costs[by_embedding], kind="stable")]

    priorities = _compute_priorities(index, len(query.codes), similarities, member_similarities, seed_targets)
    targets = _select_targets(index, priorities, by_embedding[:ALIGNED_SUPERFAMILY_COUNT], alignment_count)
    scores = index.align_domains(query.codes, targets)
    log_evalues = np.log(compute_evalues(np.minimum(scores, 2000), len(query.codes), index.lengths[targets]))
    order = np.argsort(log_evalues, kind="stable")
    target_superfamilies = np.searchsorted(superfamilies.offsets, targets[order], "right") - 1
    best_alignments: dict[int, int] = {}
    for target, superfamily in zip(order.tolist(), target_superfamilies.tolist(), strict=True):
        best_alignments.setdefault(superfamily, target)
    by_alignment = list(best_alignments)[:ALIGNMENT_CANDIDATE_COUNT]
    selected = np.array(list(dict.fromkeys(by_alignment + by_embedding.tolist()))[:CANDIDATE_COUNT])

    # A candidate with no aligned member reads the appended value, which is that of a chance alignment.
    alignments = np.array([best_alignments.get(superfamily, -1) for superfamily in selected.tolist()])
    candidate_scores = np.append(scores, 0)[alignments]
    candidate_evalues = np.append(log_evalues, 0)[alignments]
    is_significant = candidate_evalues < SIGNIFICANT_LOG_EVALUE
    aligned_domains = targets[alignments]
    nearest_domains = np.array([_find_nearest_member(index, superfamily, similarities) for superfamily in selected])
    has_vector = superfamilies.vector_counts[selected] > 0
    nearest_domains = np.where(is_significant | (~has_vector & (alignments >= 0)), aligned_domains, nearest_domains)

    labels = superfamilies.labels[selected].tolist()
    folds = superfamilies.fold_indices[selected]
    significance = np.log1p(np.maximum(-candidate_evalues, 0))
    self_score = max(int(SUBSTITUTION_SCORES.diagonal()[query.codes].sum()), 1)
    target_score_ratios = np.minimum(candidate_scores / (MEAN_SELF_SCORE * index.lengths[aligned_domains]), 1)
    log_length = np.log(len(query.codes))
    length_ratios = log_length - superfamilies.log_lengths[selected]
    has_topology = _match_topology(index, selected, query.membrane_segment_count)
    class_probabilities = np.append(query.class_probabilities, 1)  # the class head knows no CATH class
    class_indices = [_CLASS_INDICES.get(label[0], -1) for label in labels]

    columns = []
    for values in (member_similarities, centroid_similarities, fold_similarities):
        columns += [values[selected], values[selected] - values.max()]
    other_folds = np.where(folds[:, None] != folds, centroid_similarities[selected], 0)
    columns += [
        centroid_similarities[selected] - other_folds.max(axis=1),
        significance,
        significance - significance.max(),
        np.minimum(-candidate_evalues, 25),
        np.minimum(candidate_scores / self_score, 1),
        target_score_ratios,
        has_vector,
        np.log1p(superfamilies.vector_counts[selected]),
        np.log(superfamilies.offsets[selected + 1] - superfamilies.offsets[selected]),
        np.log(superfamilies.fold_offsets[folds + 1] - superfamilies.fold_offsets[folds]),
        length_ratios,
        np.abs(length_ratios),
        np.abs(log_length - np.log(index.lengths[nearest_domains])),
        np.log(class_probabilities[class_indices] + _EPSILON),
        class_probabilities[class_indices],
        has_topology,
        log_length,
        np.log(query.class_probabilities[-1] + _EPSILON),
        query.class_probabilities[-1],
        min(query.membrane_segment_count, 2),
    ]
    features = np.empty((len(selected), FEATURE_COUNT), np.float32)
    for column_index, column in enumerate(columns):
        features[:, column_index] = column
    fits_topology = (
        target_score_ratios >= COILED_COIL_SCORE_RATIO if query.is_coiled_coil else has_topology | is_significant
    )
    return Candidates(labels, nearest_domains, features, fits_topology)


def _compute_priorities(
    index: ReferenceIndex,
    query_length: int,
    similarities: NDArray[np.float32],
    member_similarities: NDArray[np.float32],
    seed_targets: RankedTargets,
) -> NDArray[np.float32]:
    """Estimate how well each domain will align. Together, embedding and seeds find homologs that each alone misses."""
    priorities = np.repeat(member_similarities - MISSING_VECTOR_PENALTY, np.diff(index.superfamilies.offsets))
    np.copyto(priorities, similarities, where=index.has_vector)
    priorities -= LENGTH_MISMATCH_WEIGHT * np.abs(index.log_lengths - math.log(query_length))
    priorities[seed_targets.indices] += SEED_SCORE_WEIGHT * (seed_targets.scores - MIN_WINDOW_SCORE)
    return priorities


def _select_targets(
    index: ReferenceIndex, priorities: NDArray[np.float32], superfamily_indices: NDArray[np.int64], count: int
) -> NDArray[np.int64]:
    """Select the ``count`` domains of highest priority, including the best member of each of some superfamilies."""
    priorities[[_find_nearest_member(index, superfamily, priorities) for superfamily in superfamily_indices]] = np.inf
    count = min(count, len(priorities))
    return np.sort(np.argpartition(priorities, -count)[-count:])


def _find_nearest_member(index: ReferenceIndex, superfamily: int, similarities: NDArray[np.float32]) -> int:
    offsets = index.superfamilies.offsets
    return int(offsets[superfamily] + similarities[offsets[superfamily] : offsets[superfamily + 1]].argmax())


def _match_topology(index: ReferenceIndex, selected: NDArray[np.int64], segment_count: int) -> NDArray[np.bool_]:
    """Test whether ``segment_count`` is near the range of each superfamily's membrane segment counts."""
    minima = index.superfamilies.min_membrane_segments[selected].astype(np.int64)
    maxima = index.superfamilies.max_membrane_segments[selected].astype(np.int64)
    distances = np.maximum(minima - segment_count, segment_count - maxima)
    return np.asarray((distances <= max(1, MEMBRANE_COUNT_TOLERANCE * segment_count)) | (maxima == UNKNOWN_COUNT))
