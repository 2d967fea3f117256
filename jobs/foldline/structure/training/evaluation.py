"""Score a built-in model on the data that its training set aside."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import spearmanr

from foldline.learn.residue_metrics import compute_q3, compute_q8
from foldline.schemas.proteins import Proteins
from foldline.structure.hierarchy import UNASSIGNED, get_ancestor
from foldline.structure.model import ChainPrediction, StructureModel
from foldline.structure.reranker import Classification
from foldline.structure.residue_head import decode_secondary_structure
from foldline.structure.topology import count_membrane_segments
from foldline.structure.training.annotator import CachedAnnotator
from foldline.structure.training.boundaries import compute_iou, remove_close_homologs
from foldline.structure.training.corpus import Corpus
from foldline.structure.training.datasets import get_membrane_kind
from foldline.structure.training.hidden_states import HiddenStateCache
from foldline.structure.training.trials import Trial

FOLD_DEPTH = 2
MIN_IOU = 0.8
MAX_CLEAVAGE_ERROR = 3
CALIBRATION_BIN_COUNT = 10


class Metric(NamedTuple):
    """What was measured, its value, and the number of cases."""

    measure: str
    value: float
    n: int


def evaluate_model(
    model: StructureModel, cache: HiddenStateCache, corpus: Corpus, test_trials: Sequence[Trial]
) -> list[Metric]:
    """Compute the metrics of the model card.

    Parameters
    ----------
    model : StructureModel
        The model.
    cache : HiddenStateCache
        The encoder's hidden states.
    corpus : Corpus
        The data. Only its test sets are used.
    test_trials : sequence of Trial
        The SCOPe trials that training set aside.

    Returns
    -------
    list of Metric
    """
    records: list[Any] = [*corpus.cath.test_domains, *corpus.test_chains, *corpus.test_membrane_chains]
    records += corpus.test_disorder
    records += [chain for chains in corpus.test_secondary_structure.values() for chain in chains]
    decoys = [sequence for sequences in corpus.test_decoys.values() for sequence in sequences]
    cache.add_sequences([*(record.sequence for record in records), *decoys], "test sets")
    annotator = CachedAnnotator(model.heads, cache)
    return [
        *_evaluate_scope(model, test_trials),
        *_evaluate_cath(model, cache, corpus),
        *_evaluate_chains(model, cache, corpus),
        *_evaluate_topology(annotator, corpus),
        *_evaluate_residues(annotator, corpus),
        *_evaluate_decoys(model, cache, corpus),
    ]


def _evaluate_scope(model: StructureModel, trials: Sequence[Trial]) -> Iterator[Metric]:
    for scenario in ("domain", "family", "superfamily", "fold"):
        name = f"{scenario} held out"
        selected = [trial for trial in trials if trial.scenario == scenario]
        selected = [trial for trial in selected if trial.indexed_depth >= FOLD_DEPTH or scenario == "fold"]
        labels = [trial.example.label for trial in selected]
        results = [
            model.scope_reranker.classify_domain(trial.candidates, model.scope.ids)
            if trial.example.is_located
            else None
            for trial in selected
        ]
        if scenario == "fold":
            is_called = [result is not None and result.depth >= FOLD_DEPTH for result in results]
            yield _average(f"{name}: any fold called", is_called)
        else:
            yield from _score_calls(f"{name}: fold", results, labels, FOLD_DEPTH)
        is_correct = [
            result is not None and result.get_call(1) == get_ancestor(label, 1)
            for result, label in zip(results, labels, strict=True)
        ]
        yield _average(f"{name}: class", is_correct)


def _evaluate_cath(model: StructureModel, cache: HiddenStateCache, corpus: Corpus) -> Iterator[Metric]:
    domains = [_predict_chain(model, cache, domain.sequence).largest_domain for domain in corpus.cath.test_domains]
    results = [domain.cath if domain else None for domain in domains]
    labels = [domain.label for domain in corpus.cath.test_domains]
    yield from _score_calls("CATH validation: superfamily", results, labels, model.cath.hierarchy.depth)


def _evaluate_chains(model: StructureModel, cache: HiddenStateCache, corpus: Corpus) -> Iterator[Metric]:
    held_out = replace(model, scope=remove_close_homologs(model.scope, corpus.test_chains))
    for condition, variant in (("", model), (", close homologs held out", held_out)):
        for kind, is_multi_domain in (("single-domain", False), ("multi-domain", True)):
            has_domain_count = []
            is_located = []
            is_correct = []
            for chain in corpus.test_chains:
                if (len(chain.domains) > 1) != is_multi_domain:
                    continue
                predicted = _predict_chain(variant, cache, chain.sequence).domains
                has_domain_count.append(len(predicted) == len(chain.domains))
                for ranges, label in zip(chain.domains, chain.labels, strict=True):
                    matches = [domain for domain in predicted if compute_iou(domain.ranges, ranges) >= MIN_IOU]
                    is_located.append(bool(matches))
                    folds = [domain.scope.get_call(FOLD_DEPTH) for domain in matches]
                    is_correct.append(get_ancestor(label, FOLD_DEPTH) in folds)
            yield _average(f"{kind} chains{condition}: number of domains", has_domain_count)
            yield _average(f"{kind} chains{condition}: IoU of {MIN_IOU}", is_located)
            yield _average(f"{kind} chains{condition}: IoU of {MIN_IOU} and fold", is_correct)


def _evaluate_topology(annotator: CachedAnnotator, corpus: Corpus) -> Iterator[Metric]:
    pairs = [(chain.states, annotator.annotate_chain(chain.sequence).topology) for chain in corpus.test_membrane_chains]
    for name, label in (("helical proteins", "H"), ("barrels", "B"), ("signal peptides", "S")):
        positives = [label in predicted for true, predicted in pairs if label in true.upper()]
        # A chain whose N-terminus is unannotated may have a signal peptide.
        annotated = [(true, predicted) for true, predicted in pairs if label != "S" or not true.startswith("U")]
        negatives = [label in predicted for true, predicted in annotated if label not in true.upper()]
        yield _average(f"TMbed: {name} found", positives)
        yield _average(f"TMbed: {name}, false positives", negatives)
    has_helix_count = [
        count_membrane_segments(true.upper(), "H") == count_membrane_segments(predicted, "H")
        for true, predicted in pairs
        if get_membrane_kind(true) == "helical"
    ]
    yield _average("TMbed: helical proteins, number of helices", has_helix_count)
    errors = [abs(true.count("S") - predicted.count("S")) for true, predicted in pairs if "S" in true]
    yield _average(f"TMbed: cleavage site within {MAX_CLEAVAGE_ERROR}", np.less_equal(errors, MAX_CLEAVAGE_ERROR))


def _evaluate_residues(annotator: CachedAnnotator, corpus: Corpus) -> Iterator[Metric]:
    records = corpus.test_disorder
    z_scores = np.concatenate([record.z_scores for record in records])
    disorder = np.concatenate([annotator.annotate_chain(record.sequence).disorder_probabilities for record in records])
    correlation = spearmanr(-z_scores, disorder, nan_policy="omit").statistic
    yield Metric("CheZOD: Spearman correlation of disorder", float(correlation), len(records))
    for name, chains in corpus.test_secondary_structure.items():
        probabilities = [annotator.annotate_chain(chain.sequence).probabilities for chain in chains]
        predicted = [decode_secondary_structure(chain_probabilities).ss8 for chain_probabilities in probabilities]
        true = [chain.states for chain in chains]
        yield Metric(f"{name}: Q3", compute_q3(true, predicted), len(chains))
        yield Metric(f"{name}: Q8", compute_q8(true, predicted), len(chains))


def _evaluate_decoys(model: StructureModel, cache: HiddenStateCache, corpus: Corpus) -> Iterator[Metric]:
    for kind, sequences in corpus.test_decoys.items():
        predictions = [_predict_chain(model, cache, sequence) for sequence in sequences]
        depths = [max((domain.scope.depth for domain in prediction.domains), default=0) for prediction in predictions]
        yield _average(f"{kind} decoys: any fold called", np.greater_equal(depths, FOLD_DEPTH))
        yield _average(f"{kind} decoys: any class called", np.greater(depths, 0))


def _predict_chain(model: StructureModel, cache: HiddenStateCache, sequence: str) -> ChainPrediction:
    return model.predict(Proteins.from_sequences([sequence]), cache.read_batch(sequence))[0]


def _score_calls(
    name: str, results: Sequence[Classification | None], labels: Sequence[str], depth: int
) -> Iterator[Metric]:
    """Score one level. A query in which no domain was found, or whose call is ``UNASSIGNED``, counts as wrong."""
    best_labels = [result.rankings[depth - 1][0][0] if result else UNASSIGNED for result in results]
    is_correct = np.array(
        [best == get_ancestor(label, depth) for best, label in zip(best_labels, labels, strict=True)], bool
    )
    is_called = np.array([result is not None and result.depth >= depth for result in results], bool)
    yield _average(f"{name}, best candidate", is_correct)
    yield _average(f"{name}, correct calls of all", is_correct & is_called)
    yield _average(f"{name}, correct calls of those made", is_correct[is_called])
    confidences = np.array([result.get_confidence(depth) if result else 0 for result in results])
    bins = np.minimum(confidences * CALIBRATION_BIN_COUNT, CALIBRATION_BIN_COUNT - 1).astype(int)
    error = np.abs(np.bincount(bins, confidences - is_correct, CALIBRATION_BIN_COUNT)).sum()
    yield Metric(f"{name}, calibration error", float(error / len(results)) if results else np.nan, len(results))


def _average(measure: str, cases: Any) -> Metric:
    return Metric(measure, float(np.mean(cases)) if len(cases) else np.nan, len(cases))
