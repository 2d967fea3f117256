"""The built-in model's output columns."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from foldline.schemas.predictors import COLUMN_ROLE_KEY, DETAIL_ROLE
from foldline.structure.hierarchy import SCOPE_CLASSES, UNASSIGNED
from foldline.structure.model import ChainPrediction, DomainPrediction, StructureModel
from foldline.structure.residue_head import decode_secondary_structure, reduce_to_ss3
from foldline.structure.topology import count_membrane_segments

RUNNER_UP_COUNT = 3
MIN_RUNNER_UP_CONFIDENCE = 0.01
CONFIDENCE_DIGITS = 3
CLASS_DEPTH, FOLD_DEPTH, SUPERFAMILY_DEPTH = range(1, 4)

RANGE_TYPE = pa.struct([("start", pa.int32()), ("end", pa.int32())])
DOMAIN_TYPE = pa.struct(
    [
        ("ranges", pa.list_(RANGE_TYPE)),
        ("class", pa.string()),
        ("class_confidence", pa.float64()),
        ("fold", pa.string()),
        ("fold_confidence", pa.float64()),
        ("fold_name", pa.string()),
        ("superfamily", pa.string()),
        ("superfamily_name", pa.string()),
        ("nearest_domain", pa.string()),
        ("cath", pa.string()),
        ("cath_confidence", pa.float64()),
        ("cath_name", pa.string()),
        ("cath_nearest_domain", pa.string()),
    ]
)
OUTPUT_SCHEMA = pa.schema(
    [
        ("class", pa.string()),
        ("class_confidence", pa.float64()),
        ("fold", pa.string()),
        ("fold_confidence", pa.float64()),
        ("ss3", pa.string()),
        ("ss8", pa.string()),
        ("fold_name", pa.string()),
        ("superfamily", pa.string()),
        ("runners_up", pa.list_(pa.struct([("fold", pa.string()), ("confidence", pa.float64())]))),
        ("domains", pa.list_(DOMAIN_TYPE)),
        ("ss3_confidence", pa.string()),
        ("superfamily_name", pa.string()),
        ("nearest_domain", pa.string()),
        ("cath", pa.string()),
        ("cath_confidence", pa.float64()),
        ("cath_name", pa.string()),
        ("signal_peptide", pa.int64()),
        ("tm_helices", pa.int64()),
        ("tm_strands", pa.int64()),
        ("disorder_fraction", pa.float64()),
        ("topology", pa.string()),
        ("disorder", pa.string()),
        pa.field("ss3_probabilities", pa.list_(pa.float32()), metadata={COLUMN_ROLE_KEY: DETAIL_ROLE}),
    ]
)
_NO_DOMAIN = {
    **dict.fromkeys(("class", "fold", "superfamily", "cath"), UNASSIGNED),
    **dict.fromkeys(("class_confidence", "fold_confidence", "cath_confidence"), 0.0),
    **dict.fromkeys(("fold_name", "superfamily_name", "nearest_domain", "cath_name"), ""),
}


def build_table(model: StructureModel, predictions: Sequence[ChainPrediction]) -> pa.Table:
    """Convert predictions to a table with ``OUTPUT_SCHEMA``.

    Parameters
    ----------
    model : StructureModel
        The model that made them, which has the labels' names.
    predictions : sequence of ChainPrediction
        One per row. A row's classification is that of its largest domain.

    Returns
    -------
    pyarrow.Table
    """
    return pa.Table.from_pylist([_build_row(model, prediction) for prediction in predictions], OUTPUT_SCHEMA)


def _build_row(model: StructureModel, prediction: ChainPrediction) -> dict[str, Any]:
    chain = prediction.annotation
    largest_domain = prediction.largest_domain
    structure = decode_secondary_structure(chain.probabilities)
    return {
        **(_build_domain_record(model, largest_domain) if largest_domain else _NO_DOMAIN),
        "ss3": structure.ss3,
        "ss8": structure.ss8,
        "runners_up": _list_runners_up(largest_domain) if largest_domain else [],
        "domains": [_build_domain_record(model, domain) for domain in prediction.domains],
        "ss3_confidence": structure.confidence,
        "signal_peptide": chain.signal_length,
        "tm_helices": count_membrane_segments(chain.topology, "H"),
        "tm_strands": count_membrane_segments(chain.topology, "B"),
        "disorder_fraction": round(chain.disorder.count("D") / len(chain.disorder), CONFIDENCE_DIGITS),
        "topology": chain.topology,
        "disorder": chain.disorder,
        "ss3_probabilities": reduce_to_ss3(chain.probabilities).ravel(),
    }


def _build_domain_record(model: StructureModel, domain: DomainPrediction) -> dict[str, Any]:
    scope = domain.scope
    cath = domain.cath
    fold = scope.get_call(FOLD_DEPTH)
    superfamily = scope.get_call(SUPERFAMILY_DEPTH)
    cath_label = cath.get_call(cath.depth)
    return {
        "ranges": [{"start": start + 1, "end": stop} for start, stop in domain.ranges],
        "class": SCOPE_CLASSES.get(scope.get_call(CLASS_DEPTH), UNASSIGNED),
        "class_confidence": round(scope.get_confidence(CLASS_DEPTH), CONFIDENCE_DIGITS),
        "fold": fold,
        "fold_confidence": round(scope.get_confidence(FOLD_DEPTH), CONFIDENCE_DIGITS),
        "fold_name": model.scope.hierarchy.get_name(fold),
        "superfamily": superfamily,
        "superfamily_name": model.scope.hierarchy.get_name(superfamily),
        "nearest_domain": scope.nearest_domain if fold != UNASSIGNED else "",
        "cath": cath_label,
        "cath_confidence": round(cath.get_confidence(max(cath.depth, CLASS_DEPTH)), CONFIDENCE_DIGITS),
        "cath_name": model.cath.hierarchy.get_name(cath_label),
        "cath_nearest_domain": cath.nearest_domain if cath.depth >= model.cath.hierarchy.fold_depth else "",
    }


def _list_runners_up(domain: DomainPrediction) -> list[dict[str, Any]]:
    """List the most probable folds other than the call."""
    ranking = domain.scope.rankings[FOLD_DEPTH - 1]
    first_rank = 1 if domain.scope.depth >= FOLD_DEPTH else 0
    return [
        {"fold": fold, "confidence": round(confidence, CONFIDENCE_DIGITS)}
        for fold, confidence in ranking[first_rank : first_rank + RUNNER_UP_COUNT]
        if confidence >= MIN_RUNNER_UP_CONFIDENCE
    ]
