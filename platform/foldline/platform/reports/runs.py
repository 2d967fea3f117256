"""The report of a stored evaluation or ranking. It shows whichever metrics and tables the run holds."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from foldline.platform.reports.metric_formats import METRIC_FORMATS, get_metric_format
from foldline.platform.reports.pages import TABLE_SCRIPTS, Tile, render_page
from foldline.platform.reports.run_panels import PLOTTED_TABLES, list_panels
from foldline.platform.reports.tables import MAX_TABLE_ROWS, build_table_section, format_heading
from foldline.storage.runs import Run

_RANKING_METHODS = {"svm-rfe": "SVM-RFE", "f-score": "F-score"}
_TABLE_TEXTS = {
    "rules": (
        "Rules",
        "rule",
        "Position i is the residue that is predicted. The probability is Laplace-corrected, on the training chains; "
        "support, accuracy and its Wilson interval are measured on held-out chains.",
    ),
    "per_class": ("Metrics for each class", "row", "Each class against all the others."),
    "ranking": (
        "Ranked features",
        "feature",
        "The mean rank is over the folds; selected is the fraction of folds that kept the feature.",
    ),
    "predictions": (
        "Held-out predictions",
        "prediction",
        "Each protein as predicted by a model that was not fitted on it.",
    ),
}
"""The title, the noun for a row, and the note of each known table, in the order in which they are shown."""
_PROVENANCE_TITLES = {
    "id": "Run",
    "created": "Created",
    "dataset": "Dataset",
    "dataset_checksum": "Dataset checksum",
    "task": "Task",
    "model": "Model",
    "excluded": "Excluded labels",
    "recipe": "Recipe",
    "features": "Features",
    "origins": "Sources of inputs",
    "method": "Ranking method",
    "parameters": "Parameters chosen most often",
    "seed": "Seed",
    "versions": "Libraries",
}


def render_run_report(run: Run) -> str:
    """Return the HTML report of ``run``."""
    provenance = {title: _format_value(run.info.get(key)) for key, title in _PROVENANCE_TITLES.items()}
    return render_page(
        "run.html",
        TABLE_SCRIPTS,
        info=run.info,
        tiles=list(_list_tiles(run.info)),
        panels=list_panels(run),
        tables=list(_list_tables(run)),
        provenance={title: text for title, text in provenance.items() if text},
    )


def _list_tiles(info: Mapping[str, Any]) -> Iterator[Tile]:
    metric = info.get("metric", "accuracy")
    metric_format = get_metric_format(metric)
    if info["kind"] == "rank":
        method = _RANKING_METHODS.get(info["method"], info["method"])
        yield Tile("Features selected", f"{info['top']:,}", f"by {method}")
    if info.get("best_score") is not None:
        best_score = metric_format.format_value(info["best_score"])
        yield Tile(f"Best {metric_format.title}", best_score, f"with the top {info['best_top']:,}")

    main_metric = metric if "score" in info else "accuracy"  # runs of release 0.1.0 have no `score`
    main_title = "Q3" if "q3" in info and main_metric == "accuracy" else get_metric_format(main_metric).title
    yield from _create_score_tile(main_title, main_metric, info)
    if info.get("unrelated"):
        count_text = f"n = {info['unrelated']['n']:,}"
        yield from _create_score_tile("Without a homolog in training", main_metric, info["unrelated"], count_text)
    for target, scores in (info.get("also") or {}).items():
        other_metric = scores.get("metric", main_metric)
        yield from _create_score_tile(f"{get_metric_format(other_metric).title} of {target}", other_metric, scores)
    for key in METRIC_FORMATS:
        if key != main_metric.replace("-", "_") and isinstance(info.get(key), int | float):
            key_format = get_metric_format(key)
            is_exact_match = key == "accuracy" and info.get("task") == "multilabel"
            remark = "with every label correct" if is_exact_match else key_format.remark
            yield Tile(key_format.title, key_format.format_value(info[key]), remark)

    if "chains" in info:
        yield Tile("Residues", f"{info['n']:,}", f"in {info['chains']:,} chains")
    elif info.get("n"):
        yield Tile("Proteins", f"{info['n']:,}", f"in {len(info['classes']):,} classes" if info.get("classes") else "")
    if info.get("overlap"):
        overlap = info["overlap"]
        remark = f"{overlap['expected']:.1f} by chance; Fisher's p = {overlap['p_value']:.2g}"
        yield Tile(f"Shared with {overlap['with']}", f"{overlap['shared']:,} of {overlap['top']:,}", remark)


def _create_score_tile(title: str, metric: str, scores: Mapping[str, Any], remark: str = "") -> Iterator[Tile]:
    """Yield a tile for a score and its interval, unless the score is undefined."""
    key = "score" if "score" in scores else "accuracy"
    if scores.get(key) is None:
        return
    metric_format = get_metric_format(metric)
    remarks = [remark] if remark else []
    if scores.get(f"{key}_interval"):
        lower_bound, upper_bound = map(metric_format.format_number, scores[f"{key}_interval"])
        remarks.insert(0, f"95% CI {lower_bound} to {upper_bound}")
    yield Tile(title, metric_format.format_value(scores[key]), "; ".join(remarks))


def _list_tables(run: Run) -> Iterator[dict[str, Any]]:
    for name in dict.fromkeys([*_TABLE_TEXTS, *run.tables]):
        if name not in run.tables or name in PLOTTED_TABLES:
            continue
        title, noun, note = _TABLE_TEXTS.get(name, (format_heading(name), "row", ""))
        frame = run.tables[name]
        if name == "per_class":
            frame = _merge_interval_columns(frame)
        elif name == "predictions":
            frame = _select_prediction_columns(frame)
        if len(frame) > MAX_TABLE_ROWS:
            note += f" `foldline runs show --table {name}` prints every row."
        yield build_table_section(name, frame, title, noun, note, digits={"mean_rank": 1})


def _merge_interval_columns(frame: pd.DataFrame) -> pd.DataFrame:
    for metric in ("sensitivity", "specificity"):
        if f"{metric}_low" in frame:
            bounds = frame[[f"{metric}_low", f"{metric}_high"]].round(3).to_numpy(float)
            intervals = ["" if np.isnan(lower) else f"{lower:.3f}–{upper:.3f}" for lower, upper in bounds]
            frame = frame.assign(**{f"{metric}_low": intervals}).drop(columns=f"{metric}_high")
            frame = frame.rename(columns={f"{metric}_low": f"{metric} 95% CI"})
    return frame


def _select_prediction_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """The columns for a reader, with the most important first."""
    if "correct" in frame and "scored" in frame:
        frame = frame.assign(accuracy=frame["correct"] / frame["scored"])
    if "scored" in frame:  # per residue: the tracks are too long for a table
        names = ["id", "accuracy", "rmse", "scored", "correct"]
    elif frame["predicted"].dtype.kind == "f":
        frame = frame.assign(residual=frame["label"] - frame["predicted"])
        names = ["id", "label", "predicted", "residual"]
    else:
        frame = frame.assign(result=np.where(frame["label"] == frame["predicted"], "right", "wrong"))
        other_names = frame.columns.difference(["fold", "repeat", "group"], sort=False)
        names = list(dict.fromkeys(["id", "label", "predicted", "result", *other_names]))
    names.append("fold")
    if "repeat" in frame and frame["repeat"].nunique() > 1:
        names.append("repeat")
    return frame[[name for name in names if name in frame]]


def _format_value(value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{name} {_format_value(item)}" for name, item in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(map(_format_value, value))
    if isinstance(value, float):
        return f"{value:g}"
    return "" if value is None else str(value)
