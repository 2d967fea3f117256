"""Choose a run's plots. Each follows from a table that the run holds, so a new task needs no code here."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from foldline.learn.statistics import compute_wilson_interval
from foldline.platform.reports import plots
from foldline.platform.reports.metric_formats import MetricFormat, get_metric_format
from foldline.platform.reports.pages import Panel
from foldline.platform.reports.palette import COLOUR_CYCLE, assign_colours
from foldline.storage.runs import Run

MAX_PLOTTED_CLASSES = 40
MAX_PLOTTED_POINTS = 2000
PLOTTED_TABLES = ("scores", "confusion", "roc", "precision_recall", "calibration", "grid", "top_k", "families")


def list_panels(run: Run) -> list[Panel]:
    """Return the plots of ``run``, with the wide ones first."""
    panels = [*_list_class_panels(run), *_list_prediction_panels(run), *_list_tuning_panels(run)]
    return sorted(panels, key=lambda panel: not panel.is_wide)


def _get_table(run: Run, name: str) -> Any:
    """The table ``name``, which is empty if the run lacks it."""
    return run.tables[name] if name in run.tables else pd.DataFrame()


def _list_class_panels(run: Run) -> Iterator[Panel]:
    all_classes = _get_table(run, "per_class")
    if all_classes.empty:
        return
    classes = all_classes.nlargest(MAX_PLOTTED_CLASSES, "n").sort_index()
    labels = classes["label"].tolist()
    is_wide = len(classes) > plots.MAX_NARROW_CLASSES
    subset_note = (
        f" The {len(classes)} largest of {len(all_classes):,} classes." if len(classes) < len(all_classes) else ""
    )
    caption = "Sensitivity is the true positive rate, and specificity the true negative rate. Sizes are in brackets."
    yield Panel("per-class", "Each class", plots.plot_per_class(classes), caption + subset_note, is_wide)

    cells = _get_table(run, "confusion")
    if not cells.empty:
        totals = cells.groupby("label")["count"].sum().reindex(labels, fill_value=0).tolist()
        cells = cells[cells["label"].isin(labels) & cells["predicted"].isin(labels)]
        counts = cells.pivot(index="label", columns="predicted", values="count").reindex(index=labels, columns=labels)
        svg = plots.plot_confusion_matrix(counts.fillna(0).astype(int), totals)
        yield Panel("confusion", "Confusion matrix", svg, f"Counts of held-out predictions.{subset_note}", is_wide)

    colours = assign_colours(labels)
    for name, title, area_key in (
        ("roc", "ROC", "auc"),
        ("precision_recall", "Precision and recall", "average_precision"),
    ):
        points = _get_table(run, name)
        if not points.empty:
            points = points[points["label"].isna() | points["label"].isin(labels)]
            areas = dict(zip(labels, classes[area_key], strict=True)) if area_key in classes else {}
            svg = plots.plot_class_curves(points, areas, run.info.get(area_key), colours)
            caption = f"Each class against the rest{'' if colours else ' (grey)'}, and their mean.{subset_note}"
            yield Panel(name.replace("_", "-"), title, svg, caption)

    bins = _get_table(run, "calibration")
    if not bins.empty and bins["n"].any():
        bins = bins[bins["n"] > 0]
        bounds = compute_wilson_interval((bins["accuracy"] * bins["n"]).round().to_numpy(), bins["n"].to_numpy())
        error = np.average((bins["accuracy"] - bins["confidence"]).abs(), weights=bins["n"])
        caption = f"On the diagonal, confidence equals accuracy. Expected calibration error: {error:.3f}."
        yield Panel("calibration", "Calibration", plots.plot_calibration(bins, *bounds), caption)


def _list_prediction_panels(run: Run) -> Iterator[Panel]:
    """Scatter and residual plots if the predictions are numbers, and tracks if they are per residue."""
    predictions = _get_table(run, "predictions").rename(columns={"true": "label"})  # its name in release 0.1.0
    if predictions.empty or not {"label", "predicted"} <= set(predictions):
        return
    if "scored" in predictions:
        has_classes = "correct" in predictions
        yield from _list_track_panels(run, predictions, has_classes)
        if not has_classes:
            values = [np.concatenate(predictions[name].to_numpy()) for name in ("label", "predicted")]
            yield from _list_regression_panels(values[0], values[1], run.info["target"], "residues")
    elif predictions["predicted"].dtype.kind == "f":
        values = [predictions[name].to_numpy(float) for name in ("label", "predicted")]
        yield from _list_regression_panels(values[0], values[1], run.info["target"], "predictions")


def _list_regression_panels(expected: Any, predicted: Any, target: str, noun: str) -> Iterator[Panel]:
    indices = np.flatnonzero(np.isfinite(expected) & np.isfinite(predicted))
    if not len(indices):
        return
    sample_note = ""
    if len(indices) > MAX_PLOTTED_POINTS:
        sample_note = f" A random sample of {MAX_PLOTTED_POINTS:,} of {len(indices):,} {noun}."
        indices = np.random.default_rng(0).choice(indices, MAX_PLOTTED_POINTS, replace=False)
    arguments = (expected[indices], predicted[indices], target)
    caption = "Held-out predictions. On the dashed line, a prediction is exact."
    yield Panel("scatter", "Predicted against true", plots.plot_scatter(*arguments), caption + sample_note)
    caption = "A trend shows bias, and a funnel an error that depends on the value."
    yield Panel("residuals", "Residuals", plots.plot_residuals(*arguments), caption + sample_note)


def _list_track_panels(run: Run, predictions: pd.DataFrame, has_classes: bool) -> Iterator[Panel]:
    proteins = predictions[predictions["scored"] > 0].drop_duplicates("id")
    if proteins.empty:
        return
    metric = get_metric_format("accuracy" if has_classes else "rmse")
    proteins = proteins.assign(score=proteins["correct"] / proteins["scored"] if has_classes else proteins["rmse"])
    proteins = proteins.sort_values("score", ascending=metric.is_loss, kind="stable")
    ranks = {len(proteins) // 2: "Median", len(proteins) - 1: "Worst", 0: "Best"}
    proteins = proteins.iloc[sorted(ranks)]
    titles = [
        f"{ranks[index]}: {plots.shorten_label(protein_id, 40)} ({metric.title} {metric.format_value(score)})"
        for index, protein_id, score in zip(sorted(ranks), proteins["id"], proteins["score"], strict=True)
    ]
    colours = None
    if has_classes:
        classes = run.info["classes"]
        cycled_colours = {name: COLOUR_CYCLE[index % len(COLOUR_CYCLE)] for index, name in enumerate(classes)}
        colours = assign_colours(classes) or cycled_colours
    svg = plots.plot_residue_tracks(proteins.assign(title=titles), colours)
    caption = "The held-out proteins with the best, median and worst score. Residues without a label are blank."
    yield Panel("tracks", "Per-residue tracks", svg, caption, is_wide=True)


def _list_tuning_panels(run: Run) -> Iterator[Panel]:
    metric = get_metric_format(run.info.get("metric", "accuracy"))
    binary_accuracies = run.info.get("binary")
    if binary_accuracies:
        percentages = [100 * accuracy for accuracy in binary_accuracies.values()]
        notes = [f"{percentage:.1f}" for percentage in percentages]
        svg = plots.plot_bars(list(binary_accuracies), percentages, notes, "Accuracy (%)")
        yield Panel("binary", "Binary classifiers", svg, "H is helix, E strand and C coil; ~H is all but helix.")

    grid = _get_table(run, "grid")
    if len(grid) > 1 and grid["score"].notna().any():
        yield _create_grid_panel(grid, metric)

    curve = _get_table(run, "top_k")
    if not curve.empty and curve["score"].notna().sum() > 1:
        caption = "The best point is chosen after the fact, so its score is slightly optimistic."
        if "score_sd" in curve:
            caption += " The band is one standard deviation across folds."
        yield Panel(
            "top-k", "Score by number of features", plots.plot_top_k(curve, metric, run.info.get("top")), caption
        )

    families = _get_table(run, "families")
    if not families.empty:
        families = families.sort_values("selected", ascending=False, kind="stable").head(MAX_PLOTTED_CLASSES)
        counts = zip(families["selected"], families["features"], strict=True)
        notes = [f"{round(selected_count, 1):,g} of {feature_count:,}" for selected_count, feature_count in counts]
        svg = plots.plot_bars(families["family"].tolist(), families["selected"], notes, "Features kept")
        yield Panel("families", "Features by family", svg, "How many of each family's features were kept.")


def _create_grid_panel(grid: pd.DataFrame, metric: MetricFormat) -> Panel:
    """Plot the two parameters with the most values. A cell has its best score over any other parameters."""
    parameters = [name for name in grid.columns if name not in ("score", "chosen")]
    grid = grid.astype(dict.fromkeys(parameters, object)).fillna(dict.fromkeys(parameters, "none"))
    varied_parameters = [name for name in parameters if grid[name].nunique() > 1] or parameters[:1]
    varied_parameters.sort(key=lambda name: -grid[name].nunique())
    grid = grid.assign(**{"": ""})  # the y axis of a grid with one parameter
    x_parameter, y_parameter = [*varied_parameters, ""][:2]
    cells = grid.groupby([y_parameter, x_parameter], sort=False)
    layout: Any = {
        "index": pd.Index(grid[y_parameter].drop_duplicates()),
        "columns": pd.Index(grid[x_parameter].drop_duplicates()),
    }
    scores = cells["score"].agg("min" if metric.is_loss else "max").unstack(sort=False).reindex(**layout)
    chosen_counts = cells["chosen"].sum().unstack(sort=False).reindex(**layout)
    caption = "The mean score in the inner folds. Tuning used it, so it is no estimate for new proteins. "
    caption += "Outlined: chosen in at least one outer fold."
    if len(varied_parameters) > 2:
        caption += f" A cell is the best over the other parameters ({', '.join(varied_parameters[2:])})."
    return Panel("grid", "Parameter grid", plots.plot_grid(scores, chosen_counts, metric), caption)
