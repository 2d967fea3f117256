"""Fit and calibrate a reranker on queries whose homologs are removed from the index to varying depths."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from foldline.encoders.network import ResidualNetwork
from foldline.structure.candidates import CANDIDATE_COUNT, FEATURE_COUNT
from foldline.structure.hierarchy import count_shared_levels, get_ancestor
from foldline.structure.reranker import CandidateReranker
from foldline.structure.training.datasets import hash_text
from foldline.structure.training.networks import NetworkConfig, ResidualModule, fit_network
from foldline.structure.training.trials import Trial

SCENARIO_WEIGHTS = {
    "indexed": 0.04,
    "sequence only": 0.06,
    "domain": 0.30,
    "family": 0.30,
    "superfamily": 0.10,
    "fold": 0.12,
    "decoy": 0.08,
}
"""The mixture that confidences are calibrated for.

``indexed`` removes nothing, and ``sequence only`` the vectors of the query's close homologs. The next four remove the
query's own entry, family, superfamily or fold; CATH has no families, so there ``family`` removes the close homologs.
"""
CV_FOLD_COUNT = 3
MIN_PRECISION = 0.95
MAX_UNKNOWN_FOLD_CALL_RATE = 0.08
THRESHOLDS = np.round(np.arange(0.5, 0.955, 0.01), 2)
RERANKER_CONFIG = NetworkConfig(width=32, epoch_count=25, batch_size=192, learning_rate=1e-2, weight_decay=0.2)


def fit_reranker(trials: Sequence[Trial], depth: int, call_depth: int) -> CandidateReranker:
    """Fit a reranker, and choose its threshold by cross-validation.

    Parameters
    ----------
    trials : sequence of Trial
        The training trials.
    depth : int
        The number of levels of their hierarchy.
    call_depth : int
        The level at which the threshold must give ``MIN_PRECISION`` in the mixture and in the ``family`` scenario.

    Returns
    -------
    CandidateReranker
        Its threshold is the lowest that also calls at most ``MAX_UNKNOWN_FOLD_CALL_RATE`` of held-out folds.
    """
    weights = _weigh_trials(trials)
    cv_folds = np.array(
        [hash_text("cv " + get_ancestor(trial.example.label, depth)) % CV_FOLD_COUNT for trial in trials]
    )
    cv_folds = np.where(
        [bool(trial.example.label) for trial in trials], cv_folds, np.arange(len(trials)) % CV_FOLD_COUNT
    )
    confidences = np.zeros(len(trials))
    is_correct = np.zeros(len(trials), bool)
    for cv_fold in np.unique(cv_folds):
        training_rows = np.flatnonzero(cv_folds != cv_fold)
        network = _fit_outcomes([trials[row] for row in training_rows.tolist()], weights[training_rows], depth)
        reranker = CandidateReranker(network, 1)
        for row in np.flatnonzero(cv_folds == cv_fold).tolist():
            label, confidences[row] = reranker.rank_labels(trials[row].candidates)[call_depth - 1][0]
            is_correct[row] = label == get_ancestor(trials[row].example.label, call_depth)
    unknown_fold_weights = weights * [trial.scenario == "fold" for trial in trials]
    is_new_family = np.array([trial.scenario == "family" and trial.indexed_depth >= call_depth for trial in trials])
    for threshold in THRESHOLDS:
        is_called = confidences > threshold
        margins = weights * is_called * (is_correct - MIN_PRECISION)
        is_precise = margins.sum() >= 0 and margins[is_new_family].sum() >= 0
        if is_precise and unknown_fold_weights @ is_called <= MAX_UNKNOWN_FOLD_CALL_RATE * unknown_fold_weights.sum():
            break
    return CandidateReranker(_fit_outcomes(trials, weights, depth), float(threshold))


def _weigh_trials(trials: Sequence[Trial]) -> NDArray[np.float64]:
    """Return weights with mean 1, under which the scenarios have the proportions of ``SCENARIO_WEIGHTS``."""
    weights = np.ones(len(trials))
    scenarios = np.array([trial.scenario for trial in trials])
    for scenario in np.unique(scenarios):
        weights[scenarios == scenario] *= SCENARIO_WEIGHTS[scenario] / weights[scenarios == scenario].sum()
    return np.asarray(weights / weights.mean())


def _fit_outcomes(trials: Sequence[Trial], weights: NDArray[np.float64], depth: int) -> ResidualNetwork:
    """Maximize the probability of the deepest level that a query shares with any candidate."""
    features = torch.zeros(len(trials), CANDIDATE_COUNT, FEATURE_COUNT)
    is_allowed = np.zeros((len(trials), CANDIDATE_COUNT, depth), bool)
    shared_depths = np.zeros((len(trials), CANDIDATE_COUNT), np.int64)
    for row, trial in enumerate(trials):
        candidates = trial.candidates
        count = len(candidates.labels)
        features[row, :count] = torch.from_numpy(candidates.features)
        is_allowed[row, :count, 0] = True
        is_allowed[row, :count, 1:] = candidates.fits_topology[:, None]
        shared_depths[row, :count] = [count_shared_levels(trial.example.label, label) for label in candidates.labels]
    shared_depths = np.minimum(shared_depths, is_allowed.sum(axis=2))
    best_depths = shared_depths.max(axis=1, keepdims=True)
    is_target = (shared_depths == best_depths)[:, :, None] & (best_depths[:, :, None] == np.arange(1, depth + 1))
    target_mask = torch.from_numpy(np.hstack([is_target.reshape(len(trials), -1), best_depths == 0]))
    allowed_mask = torch.from_numpy(is_allowed.reshape(len(trials), -1))
    trial_weights = torch.from_numpy(weights).float()

    def compute_loss(module: ResidualModule, indices: NDArray[np.int64]) -> torch.Tensor:
        rows = torch.from_numpy(indices)
        logits = module(features[rows]).flatten(1).masked_fill(~allowed_mask[rows], -torch.inf)
        logits = torch.nn.functional.pad(logits, (0, 1))
        losses: torch.Tensor = logits.logsumexp(1) - logits.masked_fill(~target_mask[rows], -torch.inf).logsumexp(1)
        return (losses * trial_weights[rows]).mean()

    sample = np.vstack([trial.candidates.features for trial in trials])
    return fit_network(sample, depth, len(trials), compute_loss, RERANKER_CONFIG)
