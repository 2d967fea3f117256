"""Convert the evidence for candidate superfamilies into probabilities at every level, and into a call."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from foldline.encoders.network import ResidualNetwork
from foldline.structure.candidates import Candidates
from foldline.structure.hierarchy import UNASSIGNED, get_ancestor

CLASS_THRESHOLD = 0.5

Ranking = tuple[tuple[str, float], ...]


@dataclass(frozen=True)
class Classification:
    """One domain's place in one hierarchy.

    Attributes
    ----------
    rankings : tuple
        For each level, from the class down: the candidate labels with their probabilities, most probable first. No
        label is more probable than its parent.
    depth : int
        The deepest level whose best label is reliable, or 0.
    nearest_domain : str
        The identifier of the best-matching reference domain under that label, or an empty string.
    """

    rankings: tuple[Ranking, ...]
    depth: int
    nearest_domain: str

    @property
    def domain_probability(self) -> float:
        """The probability that the query is a domain of any known class."""
        return sum(probability for _, probability in self.rankings[0])

    def get_call(self, depth: int) -> str:
        """Return the label at ``depth`` if it is reliable, otherwise ``UNASSIGNED``."""
        return self.rankings[depth - 1][0][0] if 0 < depth <= self.depth else UNASSIGNED

    def get_confidence(self, depth: int) -> float:
        """Return the probability of the best label at ``depth``, whether or not it is called."""
        return self.rankings[depth - 1][0][1]


@dataclass(frozen=True, eq=False)
class CandidateReranker:
    """A softmax over the outcomes "shares exactly ``d`` levels with this candidate" and "shares none with any".

    Attributes
    ----------
    network : ResidualNetwork
        Maps a candidate's features to one logit per level. The logit of the last outcome is 0.
    threshold : float
        The probability from which a label below the class level is called. It is at least 0.5, so that calls nest.
    """

    network: ResidualNetwork
    threshold: float

    def predict_outcomes(self, candidates: Candidates) -> NDArray[np.float64]:
        """Compute the probability that the domain shares at least each number of levels with each candidate.

        Parameters
        ----------
        candidates : Candidates
            One domain's candidates.

        Returns
        -------
        numpy.ndarray
            Candidates × levels. Summed over the candidates under a label, a column gives that label's probability.
        """
        logits = self.network(candidates.features).astype(np.float64)
        logits[~candidates.fits_topology, 1:] = -np.inf
        largest = max(logits.max(), 0)
        weights = np.exp(logits - largest)
        probabilities = weights / (weights.sum() + np.exp(-largest))
        return np.asarray(probabilities[:, ::-1].cumsum(axis=1)[:, ::-1])

    def classify_domain(self, candidates: Candidates, ids: NDArray[np.str_]) -> Classification:
        """Rank the labels at every level, and call the deepest reliable one.

        Parameters
        ----------
        candidates : Candidates
            One domain's candidates.
        ids : numpy.ndarray
            The identifiers of the reference index that they came from.

        Returns
        -------
        Classification
        """
        outcomes = self.predict_outcomes(candidates)
        rankings = _rank_outcomes(candidates.labels, outcomes)
        called_depth = 0
        for depth, ranking in enumerate(rankings, 1):
            if ranking[0][1] > (CLASS_THRESHOLD if depth == 1 else self.threshold):
                called_depth = depth
        if not called_depth:
            return Classification(rankings, 0, "")
        called_label = rankings[called_depth - 1][0][0]
        is_member = [get_ancestor(label, called_depth) == called_label for label in candidates.labels]
        best_candidate = np.where(is_member, outcomes[:, called_depth - 1], -1).argmax()
        return Classification(rankings, called_depth, str(ids[candidates.nearest_domains[best_candidate]]))

    def rank_labels(self, candidates: Candidates) -> tuple[Ranking, ...]:
        """Return the candidate labels of each level with their probabilities, most probable first."""
        return _rank_outcomes(candidates.labels, self.predict_outcomes(candidates))


def _rank_outcomes(labels: Sequence[str], outcomes: NDArray[np.float64]) -> tuple[Ranking, ...]:
    rankings = []
    for depth, probabilities in enumerate(outcomes.T.tolist(), 1):
        totals: dict[str, float] = {}
        for label, probability in zip(labels, probabilities, strict=True):
            ancestor = get_ancestor(label, depth)
            totals[ancestor] = totals.get(ancestor, 0) + probability
        rankings.append(tuple(sorted(totals.items(), key=lambda item: -item[1])))
    return tuple(rankings)
