"""Fit the interval rescorer on real chains, and compare predicted domains with true ones."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from foldline.encoders.network import ResidualNetwork
from foldline.structure.intervals import CandidateIntervals, Ranges, list_residues
from foldline.structure.reference_index import ReferenceIndex
from foldline.structure.segmentation import ChainSegmenter, compute_coverage
from foldline.structure.training.datasets import ChainRecord
from foldline.structure.training.networks import NetworkConfig, fit_binary_classifier
from foldline.structure.training.references import find_close_homologs

MIN_CONTAINED_FRACTION = 0.6
RESCORER_CONFIG = NetworkConfig(width=24, epoch_count=12, batch_size=256, learning_rate=1e-2, weight_decay=0.2)


def fit_interval_rescorer(examples: Iterable[tuple[ChainRecord, ChainSegmenter]]) -> ResidualNetwork:
    """Fit each candidate interval's overlap with a true domain.

    Parameters
    ----------
    examples : iterable of tuple
        Real chains, each with a segmenter whose index lacks the chain's close homologs.

    Returns
    -------
    ResidualNetwork
    """
    usable = [(chain, segmenter) for chain, segmenter in examples if len(segmenter.intervals)]
    features = np.vstack([segmenter.compute_features() for _, segmenter in usable])
    targets = np.concatenate([compute_true_overlaps(chain, segmenter.intervals) for chain, segmenter in usable])
    return fit_binary_classifier(features, targets, RESCORER_CONFIG)


def compute_true_overlaps(chain: ChainRecord, intervals: CandidateIntervals) -> NDArray[np.float64]:
    """Return each interval's highest intersection over union with a range of one of the chain's domains."""
    overlaps = np.zeros(len(intervals))
    for domain in chain.domains:
        for start, stop in domain:
            nearby, overlap, _ = intervals.compute_overlaps(start, stop)
            overlaps[nearby] = np.maximum(overlaps[nearby], overlap)
    return overlaps


def find_containing_domain(chain: ChainRecord, ranges: Ranges) -> int | None:
    """Return the index of the true domain that holds ``MIN_CONTAINED_FRACTION`` of ``ranges``, if any does."""
    for index, domain in enumerate(chain.domains):
        if compute_coverage(ranges, domain) >= MIN_CONTAINED_FRACTION:
            return index
    return None


def compute_iou(first: Ranges, second: Ranges) -> float:
    """Return the intersection over union of two domains' residues.

    Examples
    --------
    >>> compute_iou([(0, 60), (80, 100)], [(20, 100)])
    0.6
    """
    first_residues = list_residues(first)
    second_residues = list_residues(second)
    return len(np.intersect1d(first_residues, second_residues)) / len(np.union1d(first_residues, second_residues))


def remove_close_homologs(index: ReferenceIndex, chains: Sequence[ChainRecord]) -> ReferenceIndex:
    """Return ``index`` without the close homologs of any domain of ``chains``."""
    sequences = [domain.sequence for chain in chains for domain in chain.extract_domains()]
    return index.select_domains(~find_close_homologs(index, sequences))
