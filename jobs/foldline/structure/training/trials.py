"""Classify queries with known labels after removing their homologs from the index to varying depths."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from foldline.structure.candidates import ALIGNMENT_COUNTS, Candidates, DomainQuery, find_candidates
from foldline.structure.hierarchy import get_ancestor
from foldline.structure.projection import LdaProjection
from foldline.structure.reference_index import ReferenceIndex
from foldline.structure.residue_head import apply_softmax
from foldline.structure.seeds import RankedTargets
from foldline.structure.training.backbone import TrainedBackbone
from foldline.structure.training.datasets import DomainRecord, hash_text
from foldline.structure.training.embedding_space import fit_class_head, fit_projection
from foldline.structure.training.references import HomologSearch, replace_vectors

CV_FOLD_COUNT = 5
SCOPE_DEPTHS = {"fold": 2, "superfamily": 3, "family": 4}
CATH_GROUP_COUNT = 10
"""CATH's queries are removed from the index in this many groups."""
CATH_HOLDOUT_STRIDE = 3
"""The scenarios ``superfamily`` and ``fold`` each use every third of CATH's queries."""
INDEXED_EXAMPLE_STRIDE = 4
"""The two easy scenarios, ``indexed`` and ``sequence only``, each use every fourth example."""

logger = logging.getLogger("foldline")


@dataclass(frozen=True, eq=False)
class Example:
    """A query with a known answer in one hierarchy.

    Attributes
    ----------
    sequence : str
        The chain that it lies in.
    query : DomainQuery
        The domain.
    pooled : numpy.ndarray
        The pooled hidden states from which its vector and class probabilities are computed.
    label : str
        Its SCOPe family or CATH superfamily, or an empty string for a decoy.
    homologs : HomologSearch
        Its homologs in the whole index.
    is_located : bool
        Whether segmentation found a domain. If not, ``query`` describes the whole sequence.
    """

    sequence: str
    query: DomainQuery
    pooled: NDArray[np.float16]
    label: str
    homologs: HomologSearch
    is_located: bool = True


@dataclass(frozen=True, eq=False)
class Trial:
    """An example's candidates under one scenario, and the deepest level of its label that remained in the index."""

    example: Example
    scenario: str
    candidates: Candidates
    indexed_depth: int


def assign_cv_fold(label: str, depth: int, sequence: str = "") -> int:
    """Return the cross-validation fold of the group of ``label`` at ``depth``, or of a decoy's ``sequence``."""
    return hash_text("cv " + (get_ancestor(label, depth) or sequence)) % CV_FOLD_COUNT


def is_placeholder(family: str) -> bool:
    """Test whether SCOPe assigned a domain to its superfamily automatically, so that its family is unknown."""
    return family.endswith(".0")


def find_held_out(families: Sequence[str], depth: int, cv_fold: int) -> NDArray[np.bool_]:
    """Select the domains that one fold of a grouped cross-validation holds out.

    Parameters
    ----------
    families : sequence of str
        Each domain's SCOPe family.
    depth : int
        The level of the groups.
    cv_fold : int
        The fold's index.

    Returns
    -------
    numpy.ndarray
        Whether each domain is held out. One of unknown family is held out with any family of its superfamily.
    """
    labels = {family for family in families if assign_cv_fold(family, depth) == cv_fold}
    labels.update([family.rpartition(".")[0] + ".0" for family in labels])
    return np.array([family in labels for family in families], bool)


def run_scope_trials(
    trained: TrainedBackbone, domains: Sequence[DomainRecord], index: ReferenceIndex, examples: Sequence[Example]
) -> list[Trial]:
    """Cross-validate three times: with whole families, superfamilies and folds held out of projection and index.

    The class head is refitted in the folds of superfamilies only, and those heads serve all three.

    Parameters
    ----------
    trained : TrainedBackbone
        The training set of the projection and the class head.
    domains : sequence of DomainRecord
        The SCOPe domains, in the order of ``trained.scope_rows``.
    index : ReferenceIndex
        Their index, in which each has a vector.
    examples : sequence of Example
        The queries.

    Returns
    -------
    list of Trial
    """
    rows_by_id = {domain.id: row for row, domain in enumerate(domains)}
    rows = [rows_by_id[domain_id] for domain_id in index.ids.tolist()]
    families = [domains[row].label for row in rows]
    training_set = trained.training_set
    examples = list(_cross_validate_class_head(trained, examples))
    trials: list[Trial] = []
    for scenario, depth in SCOPE_DEPTHS.items():
        logger.info("Cross-validating by %s", scenario)
        for cv_fold in range(CV_FOLD_COUNT):
            members = [item for item in examples if assign_cv_fold(item.label, depth, item.sequence) == cv_fold]
            subset = training_set.select_domains(~find_held_out(training_set.families.tolist(), depth, cv_fold))
            if not members or len(set(subset.superfamilies[~subset.is_decoy])) < 2:
                continue
            projection = fit_projection(subset, trained.shape.vector_dimension)
            projected_index = replace_vectors(index, projection.transform(trained.scope_rows)[rows])
            runner = _TrialRunner(projected_index, ALIGNMENT_COUNTS[trained.shape.encoder_size])
            members = _project_examples(members, projection)
            named = [example for example in members if example.label and not is_placeholder(example.label)]
            trials += runner.run_scenario(scenario, named, ~find_held_out(families, depth, cv_fold))
            if scenario == "family":
                trials += runner.run_homolog_scenarios(members)
    return trials


def run_cath_trials(index: ReferenceIndex, examples: Sequence[Example], alignment_count: int) -> list[Trial]:
    """Remove each example's own entry, close homologs, superfamily or topology. The backbone knows no CATH label.

    Parameters
    ----------
    index : ReferenceIndex
        The CATH domains.
    examples : sequence of Example
        The queries.
    alignment_count : int
        The number of alignments per trial.

    Returns
    -------
    list of Trial
    """
    hierarchy = index.hierarchy
    runner = _TrialRunner(index, alignment_count)
    trials: list[Trial] = []
    for group_index in range(CATH_GROUP_COUNT):
        group = examples[group_index::CATH_GROUP_COUNT]
        labelled = [example for example in group if example.label]
        trials += runner.run_homolog_scenarios(group)
        trials += runner.run_scenario("family", labelled, ~runner.mark_close_homologs(labelled))
    # Most superfamilies have one member. Without it they are absent, which is a scenario with its own weight.
    trials = [trial for trial in trials if trial.indexed_depth == hierarchy.depth or not trial.example.label]
    labelled = [example for example in examples if example.label]
    for offset, (scenario, depth) in enumerate({"superfamily": hierarchy.depth, "fold": hierarchy.fold_depth}.items()):
        cv_folds = np.array([assign_cv_fold(label, depth) for label in index.labels.tolist()])
        sample = labelled[offset::CATH_HOLDOUT_STRIDE]
        for cv_fold in range(CV_FOLD_COUNT):
            members = [example for example in sample if assign_cv_fold(example.label, depth) == cv_fold]
            trials += runner.run_scenario(scenario, members, cv_folds != cv_fold)
    return trials


def _project_examples(examples: Sequence[Example], projection: LdaProjection) -> list[Example]:
    vectors = projection.transform(np.stack([example.pooled for example in examples]))
    pairs = zip(examples, vectors, strict=True)
    return [replace(example, query=replace(example.query, vector=vector)) for example, vector in pairs]


def _cross_validate_class_head(trained: TrainedBackbone, examples: Sequence[Example]) -> Iterator[Example]:
    """Replace each example's class probabilities by those of a head that was fitted without its superfamily."""
    depth = SCOPE_DEPTHS["superfamily"]
    training_set = trained.training_set
    labelled_sequences = zip(training_set.families.tolist(), training_set.chain_sequences, strict=True)
    cv_folds = np.array([assign_cv_fold(family, depth, sequence) for family, sequence in labelled_sequences])
    for cv_fold in range(CV_FOLD_COUNT):
        class_head = fit_class_head(training_set.select_domains(cv_folds != cv_fold), trained.shape.class_width)
        for example in examples:
            if assign_cv_fold(example.label, depth, example.sequence) == cv_fold:
                (probabilities,) = apply_softmax(class_head(example.pooled[None].astype(np.float32)))
                yield replace(example, query=replace(example.query, class_probabilities=probabilities))


@dataclass(frozen=True, eq=False)
class _TrialRunner:
    """Searches parts of one index, with ``alignment_count`` alignments per trial."""

    index: ReferenceIndex
    alignment_count: int

    def run_homolog_scenarios(self, examples: Sequence[Example]) -> list[Trial]:
        """Run the scenarios that remove no whole group: ``decoy``, ``indexed``, ``sequence only`` and ``domain``."""
        labelled = [example for example in examples if example.label]
        everything = np.ones(len(self.index), bool)
        trials = self.run_scenario("decoy", [example for example in examples if not example.label], everything)
        trials += self.run_scenario("indexed", labelled[::INDEXED_EXAMPLE_STRIDE], everything)
        members = labelled[1::INDEXED_EXAMPLE_STRIDE]
        without_vectors = replace(self, index=self.index.select_vectors(~self.mark_close_homologs(members)))
        trials += without_vectors.run_scenario("sequence only", members, everything)
        members = labelled[::2]
        entries = [example.homologs.equivalent for example in members if example.homologs.equivalent is not None]
        return trials + self.run_scenario("domain", members, ~np.isin(np.arange(len(self.index)), entries))

    def mark_close_homologs(self, examples: Sequence[Example]) -> NDArray[np.bool_]:
        """Return whether each domain of the index is a close homolog of any of ``examples``."""
        is_homolog = np.zeros(len(self.index), bool)
        for example in examples:
            is_homolog[example.homologs.close_homologs] = True
        return is_homolog

    def run_scenario(self, scenario: str, examples: Sequence[Example], is_kept: NDArray[np.bool_]) -> list[Trial]:
        """Search the domains for which ``is_kept`` is true."""
        if not examples or not is_kept.any():
            return []
        subset = self.index.select_domains(is_kept)
        new_indices = np.cumsum(is_kept) - 1
        depths = range(1, subset.hierarchy.depth + 1)
        superfamilies = subset.superfamilies.labels.tolist()
        indexed_labels = {get_ancestor(label, depth) for label in superfamilies for depth in depths}
        all_similarities = subset.compute_similarities(np.stack([example.query.vector for example in examples]))
        trials = []
        for example, similarities in zip(examples, all_similarities, strict=True):
            indices, scores = example.homologs.seed_targets
            seed_targets = RankedTargets(new_indices[indices[is_kept[indices]]], scores[is_kept[indices]])
            candidates = find_candidates(subset, example.query, similarities, seed_targets, self.alignment_count)
            indexed_depth = sum(get_ancestor(example.label, depth) in indexed_labels for depth in depths)
            trials.append(Trial(example, scenario, candidates, indexed_depth))
        return trials
